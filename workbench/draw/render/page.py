"""The one HTML file in which a widget's own JavaScript runs with no kernel and no network."""

from html import escape

from workbench.draw.render.assets import linked_script, read_asset, script_json
from workbench.draw.render.svg import page_styles

_POLICY = "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src blob: data:"


def html_page(name: str, topic: str, script: str, data: object, still: str) -> str:
    """`script` reads `data`. `still` is the markup that a reader with no JavaScript sees."""
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(name)}: {topic}</title>
<style>{page_styles()}{read_asset("report.css")}</style>
</head>
<body>
<main id="report"><h1>{escape(name)}</h1>{still}</main>
<script type="application/json" id="trace">{script_json(data)}</script>
<script type="module">{linked_script(script)}</script>
</body>
</html>
"""
    return page.encode(errors="replace").decode()

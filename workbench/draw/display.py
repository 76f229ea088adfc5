"""How a module shows itself in a notebook's cell."""

from html import escape
from typing import Any

from workbench.draw.drawing import Drawing
from workbench.errors import WorkbenchError
from workbench.ir import IRModule

_MOST_LINES = 200
_COLUMN = "flex:1 1 280px;min-width:0;max-height:440px;overflow:auto;margin:0"
_THEME = (
    "--wb-bg:var(--jp-layout-color0,#fff);--wb-ink:var(--jp-ui-font-color0,#1f2328);"
    "--wb-muted:var(--jp-ui-font-color2,#59636e)"
)


def module_bundle(module: IRModule) -> dict[str, Any]:
    """Its text beside its graph."""
    lines = str(module).rstrip().split("\n")
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"… {len(lines) - _MOST_LINES:,} more lines; print(module) gives them all"]
    text = "\n".join(lines)
    try:
        drawing = Drawing(module)
        svg = drawing.svg()
    except WorkbenchError as error:
        return {"text/plain": f"{text}\n\n(no picture: {error})"}
    is_folded = any(card.form == "folded" for card in drawing.scene.cards)
    hint = "<small>wb.widgets.GraphView(module) unfolds the layers</small><br>" if is_folded else ""
    html = (
        f'<div style="display:flex;flex-wrap:wrap;gap:16px;{_THEME}">'
        f'<pre style="{_COLUMN};white-space:pre-wrap;word-break:normal;font-size:12px">{escape(text)}</pre>'
        f'<div style="{_COLUMN};text-align:center">{hint}{svg}</div></div>'
    )
    return {"text/plain": text, "image/svg+xml": svg, "text/html": html}

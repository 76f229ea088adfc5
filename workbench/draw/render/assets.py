"""The browser's side: the ES modules and CSS that the widgets and the HTML report share."""

import json
import re
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
_IMPORT = re.compile(r'from "\./([\w.-]+)";')  # A JSDoc `@import` has no semicolon, and may make a cycle.


@cache
def read_asset(name: str) -> str:
    """From the wheel's `_static`, or from the checkout under an editable install."""
    folder = _PACKAGE / "_static" if (_PACKAGE / "_static").is_dir() else _PACKAGE.parent / "widgets"
    return (folder / name).read_text(encoding="utf-8")


def linked_script(entry: str) -> str:
    """One ES module that carries `entry` and all that it imports, since neither host can serve them as files."""
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        if name not in sources:
            for imported in _IMPORT.findall(read_asset(name)):
                add(imported)
            sources[name] = read_asset(name)

    add(entry)
    return f"const sources = {script_json(sources)};\n{read_asset('link.js')}"


def script_json(value: object) -> str:
    """JSON that cannot close the `<script>` element that it stands in."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")

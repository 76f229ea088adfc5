"""A list of passes as the command line and test files write it: `FoldConstant,FuseOps{fuse_opt_level=0}`."""

import ast
import re
from typing import Any

from workbench.errors import PassError


def split_pipeline(text: str) -> list[str]:
    """The text of each pass."""
    parts = re.split(r",(?![^{}]*\})", text)  # Not at the commas between a pass's options.
    return [part.strip() for part in parts if part.strip()]


def name_and_options(text: str) -> tuple[str, dict[str, Any]]:
    """Of `NAME` or `NAME{option=value}`."""
    written = re.fullmatch(r"([^{}]+?)\s*(?:\{([^{}]*)\})?", text)
    if not written:
        raise PassError(f"cannot read {text}; write it as NAME or as NAME{{option=value}}")
    return written[1], _parse_options(written[1], written[2] or "")


def _parse_options(name: str, text: str) -> dict[str, Any]:
    """With spaces between them, as MLIR and xDSL write them, or with commas."""
    options = {}
    for option in filter(None, re.split(r"[\s,]+(?=[\w-]+\s*=)", text.strip())):
        key, _, value = map(str.strip, option.partition("="))
        if not value:
            raise PassError(f"write an option of {name} as NAME=VALUE, not as {option}")
        options[key.replace("-", "_")] = _parse_value(value)
    return options


def _parse_value(text: str) -> Any:
    """A Python literal, `true`, `false`, a bare word, or a list of them with commas between."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError):
        if "," in text or text.startswith("["):
            return [_parse_value(each.strip()) for each in text.strip("[]").split(",") if each.strip()]
        return text

"""Writes docs/api.md from the docstrings: `python -m tests.api_page`."""

import importlib
import inspect
import re
import textwrap
from enum import EnumType
from functools import cached_property
from types import FunctionType

from tests.examples import PAGES, ROOT
from tests.interface import PACKAGES, exports, members, signature, words_in_code

PAGE = ROOT / "docs" / "api.md"
INTRODUCTION = """# API reference

This page is generated from the docstrings by `python -m tests.api_page`. `wb` is `import workbench as wb`. A class
lists the methods and properties that the rest of the manual uses. [Operators](operators.md) lists the functions that
build operator calls, such as `wb.nn.conv2d`."""
# Hooks between parts of the package, whose names the manual uses for something else.
INTERNAL = {
    "open",
    "open_session",
    "replacement",
    "rewrite_function",
    "show",
    "unchecked",
    "Profile.of",
    "ExprPattern.names",
}


def docstring(subject):
    """Its own: neither a base class's, nor the signature that `dataclass` leaves in its place."""
    text = inspect.cleandoc(subject.__doc__ or "")
    return "" if re.match(r"\w+\(.*\)$", text) else text


def public():
    """Each function and class under its first name, with the methods and properties of it that the manual names."""
    shown = words_in_code([each for each in PAGES if each != PAGE], [])
    exported = {name: each for name, each in exports().items() if callable(each)}
    found = {}
    for name, subject in exported.items():
        is_alias = name.rpartition(".")[0] + f".{subject.__name__}" in exported.keys() - {name}
        if not is_alias and all(subject is not each for each, _ in found.values()):
            names = members(subject, exported.values()) if inspect.isclass(subject) else ()
            methods = [each for each in names if each in shown and is_public_method(subject, each)]
            found[name] = subject, {each: getattr(subject, each) for each in methods}
    return found


def is_public_method(cls, name):
    kinds = (FunctionType, property, cached_property, classmethod, staticmethod)
    is_internal = name in INTERNAL or f"{cls.__name__}.{name}" in INTERNAL
    return isinstance(inspect.getattr_static(cls, name, None), kinds) and not is_internal


def entry(name, subject, methods):
    # A node's provenance and what follows it are filled in for the user.
    parameters = re.sub(r"(, )?\*, provenance=.*", ")", signature(subject))
    call = f"`{subject.__name__}{parameters}`" if parameters not in ("", "()") else ""
    bullets = [f"`.{each}{signature(method)}` {docstring(method)}" for each, method in methods.items()]
    if isinstance(subject, EnumType):
        bullets = [f"`.{each}`" for each in subject.__members__]
    listing = "\n".join("-" + textwrap.indent(each, "  ")[1:] for each in bullets)
    return "\n\n".join(filter(None, [f"### {name.replace('workbench', 'wb', 1)}", call, docstring(subject), listing]))


def page():
    sections = {package: [] for package in PACKAGES.split()}
    for name, (subject, methods) in public().items():
        package = max((each for each in sections if name.startswith(f"{each}.")), key=len)
        sections[package].append(entry(name, subject, methods))
    parts = [INTRODUCTION, "\n".join(f"- [{each}](#{each.replace('.', '')})" for each in sections)]
    for package, entries in sections.items():
        parts += [f"## {package}", docstring(importlib.import_module(package)), *entries]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

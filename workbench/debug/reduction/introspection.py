"""What Python can tell of an object: its source, the names that it uses, and where it can be imported from."""

import ast
import dis
import inspect
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_PUBLIC_PACKAGES = ("", ".transform", ".analysis", ".op", ".backends", ".vm", ".vm.passes")


class Unwritable(Exception):
    """A value that cannot be written as Python source. The message says why."""


def import_path(value: Any) -> tuple[types.ModuleType, str] | None:
    """The module and name by which a script can import it. Our public names are preferred, since they are stable."""
    for owner in (value, getattr(value, "function", None), getattr(value, "fn", None)):
        home, name = sys.modules.get(getattr(owner, "__module__", "")), getattr(owner, "__name__", None)
        if home and isinstance(name, str) and _is_installed(home):
            ours = (sys.modules.get(f"workbench{each}") for each in _PUBLIC_PACKAGES)
            for module in (*(each for each in ours if each and name in each.__all__), home):
                if getattr(module, name, None) is value:
                    return module, name
    return None


def changed_options(maker: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any] | None:
    """Those of `maker`'s parameters that differ from their defaults. None if `options` lacks one."""
    parameters = inspect.signature(maker).parameters
    if not parameters.keys() <= options.keys():
        return None
    return {name: options[name] for name, each in parameters.items() if options[name] != each.default}


def _is_installed(module: types.ModuleType) -> bool:
    if module.__name__.partition(".")[0] in ("workbench", *sys.builtin_module_names):
        return True
    file = getattr(module, "__file__", None)
    return (
        module.__name__ != "__main__"
        and bool(file)
        and any(Path(str(file)).resolve().is_relative_to(each) for each in _LIBRARIES)
    )


def global_names(code: types.CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from global_names(constant)


def syntax_of(function: types.FunctionType) -> ast.FunctionDef | ast.Lambda:
    code = function.__code__
    try:
        module = ast.parse("".join(inspect.findsource(code)[0]))
    except (OSError, SyntaxError) as error:
        raise Unwritable(f"the source of {function.__name__} cannot be found") from error
    found: list[ast.FunctionDef | ast.Lambda] = [
        node
        for node in ast.walk(module)
        if isinstance(node, ast.Lambda if code.co_name == "<lambda>" else ast.FunctionDef)
        and isinstance(node, ast.Lambda | ast.FunctionDef)
        and min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
    ]
    if len(found) > 1:  # Several lambdas on one line.
        starts = {(line, column) for line, _, column, _ in code.co_positions()}
        found = [node for node in found if isinstance(node.body, ast.expr) and starts & set(_starts(node.body))]
    if not found:
        raise Unwritable(f"the source of {function.__name__} cannot be found")
    if any(isinstance(node, ast.Nonlocal) for node in ast.walk(found[0])) and code.co_freevars:
        raise Unwritable(f"{function.__name__} assigns to a variable of the function around it")
    return found[0]


def _starts(tree: ast.expr) -> Iterator[tuple[int, int]]:
    return ((each.lineno, each.col_offset) for each in ast.walk(tree) if isinstance(each, ast.expr))

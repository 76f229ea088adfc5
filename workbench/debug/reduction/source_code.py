"""Python text that makes a pass again in a fresh process, with whatever the user's own code needs copied in."""

import ast
import dis
import enum
import functools
import inspect
import sys
import sysconfig
import textwrap
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_MOST_OBJECTS = 5000
_LARGEST_ARRAY = 4096
_SET_BY_PYTHON = ("__module__", "__dict__", "__weakref__", "__doc__", "__annotations__", "_abc_impl")
_REBUILD = """def rebuild(cls, fields):
    instance = object.__new__(cls)
    vars(instance).update(fields)
    return instance"""


class Unwritable(Exception):
    """Its text names what has no source."""


class SourceWriter:
    """Values are written with `repr`, so a text among them, such as a name from a model, stays a text."""

    def __init__(self) -> None:
        self.imports: dict[str, None] = {}
        self.definitions: list[str] = []
        self._bound: dict[str, Any] = {}
        self._written = 0

    def expression(self, value: Any) -> str:
        self._written += 1
        if self._written > _MOST_OBJECTS:
            raise Unwritable("it holds too many objects")
        kind = type(value)
        if value is None or kind in (bool, int, str, bytes):
            return repr(value)
        if kind is float:
            return repr(value) if np.isfinite(value) else f"float({str(value)!r})"
        if kind in (list, tuple, set, frozenset):
            items = ", ".join(map(self.expression, value))
            return f"[{items}]" if kind is list else f"{kind.__name__}([{items}])"
        if kind in (dict, types.MappingProxyType):
            return "{" + ", ".join(f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items()) + "}"
        if isinstance(value, np.ndarray | np.generic) and value.size <= _LARGEST_ARRAY and value.dtype.kind in "biuf":
            return f"{self.expression(np.array)}({self.expression(value.tolist())}, {str(value.dtype)!r})"
        if isinstance(value, types.ModuleType):
            self.imports[f"import {value.__name__}"] = None
            return value.__name__
        return self._importable(value) or self._copied(value)

    def _importable(self, value: Any) -> str | None:
        """From the standard library, an installed package, or us."""
        if name := getattr(value, "global_key", None) if type(value).__name__ == "Op" else None:
            self.imports["import workbench"] = None
            return f"workbench.op.get({name!r})"
        for owner in (value, getattr(value, "function", None), getattr(value, "fn", None)):
            module, name = sys.modules.get(getattr(owner, "__module__", "")), getattr(owner, "__name__", None)
            if module and isinstance(name, str) and getattr(module, name, None) is value and _is_installed(module):
                return name if module.__name__ == "builtins" else f"{self.expression(module)}.{name}"
        return None

    def _copied(self, value: Any) -> str:
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, enum.Enum):
            return f"{self.expression(type(value))}({self.expression(value.value)})"
        if isinstance(value, types.MethodType):
            return f"{self.expression(value.__self__)}.{value.__name__}"
        if isinstance(value, functools.partial):
            parts = self.expression([value.func, *value.args]), self.expression(value.keywords)
            return "{}(*{}, **{})".format(self.expression(functools.partial), *parts)
        if (
            not hasattr(value, "__dict__")
            or inspect.getattr_static(type(value), "__new__") is not vars(object)["__new__"]
        ):
            raise Unwritable(f"it holds a {type(value).__name__}")
        if _is_made_by_default(value):
            return f"{self.expression(type(value))}()"
        if self._claim("rebuild", _REBUILD):
            self.definitions.append(_REBUILD)
        fields = {name: field for name, field in vars(value).items() if name != "__doc__"}
        return f"rebuild({self.expression(type(value))}, {self.expression(fields)})"

    def _function(self, function: types.FunctionType) -> str:
        if function.__name__ == "<lambda>":
            return f"({self._code(function)})"
        name = function.__code__.co_name
        if not self._claim(name, function, is_exact=False):
            return self._alias(name, function)
        self.definitions.append(self._code(function))
        return name

    def _alias(self, name: str, function: types.FunctionType) -> str:
        """A decorated function's name belongs to what the decorator made, which is defined after it."""
        if self._bound[name] is not function:
            if not any(each is function for each in getattr(self._bound[name], "__dict__", {}).values()):
                raise Unwritable(f"two things are named {name}")
            self.definitions.append(self._code(function))
        return name

    def _class(self, cls: type) -> str:
        # `function_pass` makes a class of the same name on top of the user's own.
        bases = ", ".join(map(self.expression, cls.__bases__))
        is_wrapper = any(base.__name__ == cls.__name__ for base in cls.__bases__)
        if self._claim(f"{cls.__name__}{'.wrapper' * is_wrapper}", cls):
            lines = []
            for name, member in vars(cls).items():
                if isinstance(member, staticmethod | classmethod | property):
                    function: Any = member.fget if isinstance(member, property) else member.__func__
                    lines.append(f"@{type(member).__name__}\n{self._code(function)}")
                elif isinstance(member, types.FunctionType) and member.__code__.co_name == name:
                    lines.append(self._code(member))
                elif name not in _SET_BY_PYTHON and not (name.startswith("__") and name.endswith("__")):
                    lines.append(f"{name} = {self.expression(member)}")
            body = textwrap.indent("\n\n".join(lines) or "pass", "    ")
            self.definitions.append(f"class {cls.__name__}({bases}):\n{body}")
        return cls.__name__

    def _code(self, function: types.FunctionType) -> str:
        """The function's own text, without decorators or annotations, once all that it refers to is defined."""
        tree = _syntax_of(function)
        for argument in ast.walk(tree.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        tree.args.defaults = [self._syntax(value) for value in function.__defaults__ or ()]
        named = function.__kwdefaults__ or {}
        tree.args.kw_defaults = [self._syntax(named[a.arg]) if a.arg in named else None for a in tree.args.kwonlyargs]
        if isinstance(tree, ast.FunctionDef):
            tree.decorator_list, tree.returns = [], None
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        used = {
            name: function.__globals__[name]
            for name in _global_names(function.__code__)
            if name in function.__globals__
        }
        for name, value in {
            **used,
            **{name: cell.cell_contents for name, cell in cells if name != "__class__"},
        }.items():
            self._define(name, value)
        return ast.unparse(tree)

    def _define(self, name: str, value: Any) -> None:
        if isinstance(value, types.ModuleType):
            if self._claim(name, value):
                self.imports[f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else "")] = None
        elif isinstance(value, types.FunctionType | type) and value.__name__ == name and not self._importable(value):
            self._copied(value)
        elif self._claim(name, value):
            self.definitions.append(f"{name} = {self.expression(value)}")

    def _syntax(self, value: Any) -> ast.expr:
        return ast.parse(self.expression(value), mode="eval").body

    def _claim(self, name: str, value: Any, is_exact: bool = True) -> bool:
        """Whether `name` is new. The script has one namespace, so it cannot mean two things."""
        if name not in self._bound:
            self._bound[name] = value
            return True
        if is_exact and self._bound[name] is not value:
            raise Unwritable(f"two things are named {name}")
        return False


def _is_installed(module: types.ModuleType) -> bool:
    if module.__name__.partition(".")[0] in ("workbench", *sys.builtin_module_names):
        return True
    file = getattr(module, "__file__", None)
    return (
        module.__name__ != "__main__"
        and bool(file)
        and any(Path(str(file)).resolve().is_relative_to(each) for each in _LIBRARIES)
    )


def _is_made_by_default(value: Any) -> bool:
    if not type(value).__module__.startswith("workbench."):
        return False
    try:
        return bool(vars(type(value)()) == vars(value))
    except (TypeError, ValueError):
        return False


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _syntax_of(function: types.FunctionType) -> ast.FunctionDef | ast.Lambda:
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

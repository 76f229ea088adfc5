"""Python text that makes a pass again in a fresh process, with whatever the user's own code needs copied in."""

import ast
import enum
import functools
import inspect
import textwrap
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from workbench.debug.reduction.introspection import Unwritable, changed_options, global_names, import_path, syntax_of
from workbench.ir import Op
from workbench.op import Namespace, register
from workbench.transform import FunctionPass, Pass, Rule, function_pass, module_pass
from workbench.transform.decorators import DecoratedPass

_MOST_OBJECTS = 5000
_MADE_FROM_ATTRIBUTES = ("workbench.transform.", "workbench.vm.passes.")  # These keep each option under its name.
_LARGEST_ARRAY = 4096
_SET_BY_PYTHON = ("__module__", "__dict__", "__weakref__", "__doc__", "__annotations__", "_abc_impl")
_REBUILD = """def rebuild(cls, fields):
    instance = object.__new__(cls)
    vars(instance).update(fields)
    return instance"""


class SourceWriter:
    """Values are written with `repr`, so a text among them, such as a name from a model, stays a text."""

    def __init__(self) -> None:
        self.imports: dict[str, None] = {}
        self.definitions: list[str] = []
        self._bound: dict[str, Any] = {}
        self._operators: set[Op] = set()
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
            return self._package(value.__name__)
        return self._importable(value) or self._ours(value) or self._copied(value)

    def define_operator(self, op: Op) -> None:
        """Register a user's own operator in the script."""
        if op.definition.is_built_in or op in self._operators:
            return
        self._operators.add(op)
        reference = op.definition.reference
        if not (source := self._importable(reference)):
            if not isinstance(reference, types.FunctionType) or reference.__name__ == "<lambda>":
                raise Unwritable(f"the operator {op} is not a function made with def")
            source = f"operator{len(self._operators)}"
            self.definitions.append(self._code(reference, as_operator=source))
        options = changed_options(register, {"name": op.name, **op.definition.options}) or {}
        self.definitions.append(f"{self._call(register, options)}({source})")

    def _package(self, name: str) -> str:
        self.imports[f"import {name}"] = None
        return name

    def _importable(self, value: Any) -> str | None:
        if (found := import_path(value)) is None:
            return None
        module, name = found
        return name if module.__name__ == "builtins" else f"{self.expression(module)}.{name}"

    def _ours(self, value: Any) -> str | None:
        """As a user would write it, so that the script runs whichever version of our code is installed."""
        if isinstance(value, Op):
            self.define_operator(value)
            return f"{self._package('workbench')}.op.get({value.name!r})"
        if isinstance(value, Namespace):
            return f"{self._package('workbench')}.op.{value}".removesuffix(".")
        if isinstance(value, DecoratedPass):
            maker = function_pass if isinstance(value, FunctionPass) else module_pass
            options = {"pass_func": value.fn, "name": value.name, "is_exact": value.is_exact}
            return self._call(maker, options)
        is_ours = isinstance(value, Pass | Rule) and type(value).__module__.startswith(_MADE_FROM_ATTRIBUTES)
        changed = changed_options(type(value), vars(value)) if is_ours else None
        return None if changed is None else self._call(type(value), changed)

    def _call(self, function: Callable[..., Any], options: Mapping[str, Any]) -> str:
        arguments = ", ".join(f"{name}={self.expression(value)}" for name, value in options.items())
        return f"{self.expression(function)}({arguments})"

    def _annotation(self, annotation: Any) -> str:
        origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in (typing.Union, types.UnionType):
            return f"{self.expression(typing)}.Union[{', '.join(map(self._annotation, parts))}]"
        if origin in (tuple, typing.Literal):
            return f"{self.expression(origin)}[{', '.join(map(self._annotation, parts))}]"
        return {...: "...", types.NoneType: "None"}.get(annotation) or self.expression(origin or annotation)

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

    def _code(self, function: types.FunctionType, as_operator: str = "") -> str:
        """The function's own text without decorators, once all that it refers to is defined.

        Only one that is written `as_operator`, under that name, keeps its annotations: they type its attributes.
        """
        tree = syntax_of(function)
        kept = inspect.get_annotations(function, eval_str=True) if as_operator else {}
        for argument in ast.walk(tree.args):
            if isinstance(argument, ast.arg):
                text = self._annotation(kept[argument.arg]) if argument.arg in kept else None
                argument.annotation = ast.parse(text, mode="eval").body if text else None
        tree.args.defaults = [self._syntax(value) for value in function.__defaults__ or ()]
        named = function.__kwdefaults__ or {}
        tree.args.kw_defaults = [self._syntax(named[a.arg]) if a.arg in named else None for a in tree.args.kwonlyargs]
        if isinstance(tree, ast.FunctionDef):
            tree.decorator_list, tree.returns, tree.name = [], None, as_operator or tree.name
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        used = {
            name: function.__globals__[name]
            for name in global_names(function.__code__)
            if name in function.__globals__ and name != "__name__"  # The script has its own, which starts it.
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

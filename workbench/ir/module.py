"""A module: named functions and data types. It alone is mutable, so whatever keeps one takes a snapshot."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from workbench.errors import WorkbenchError
from workbench.ir.adt import Constructor, TypeData
from workbench.ir.expr import Expr, Function, GlobalVar, TupleWrapper, as_expr
from workbench.ir.node import Node, node, note
from workbench.ir.scopes import free_vars
from workbench.ir.types import GlobalTypeVar


class _ByName(dict[str, Any]):
    """Keyed by name. As in Relay, a `GlobalVar` or a `GlobalTypeVar` finds the same entry."""

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, GlobalVar | GlobalTypeVar):
            return self[key.name_hint]
        raise KeyError(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(_name(key), value)

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(getattr(key, "name_hint", key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(getattr(key, "name_hint", key), default)


@node("relay.IRModule")
class IRModule(Node):
    """Functions and data types by name. `attrs` holds notes outside equality, such as a model's output names."""

    functions: dict[str, Function] = None  # type: ignore[assignment]
    type_definitions: dict[str, TypeData] = None  # type: ignore[assignment]
    attrs: dict[str, Any] = note(default_factory=dict, kw_only=True)

    rich_display: ClassVar[Callable[["IRModule"], dict[str, Any]] | None] = None  # Registered from above.
    _typed_contents: ClassVar[object] = None

    def __post_init__(self) -> None:
        functions, definitions = self.functions or {}, self.type_definitions or {}
        vars(self).update(functions=_ByName(), type_definitions=_ByName(), attrs=dict(self.attrs))
        for name, definition in definitions.items():
            self[name] = definition
        for name, function in functions.items():
            self[name] = function

    @classmethod
    def from_expr(
        cls,
        expr: Expr | TupleWrapper,
        functions: Mapping[Any, Function] | None = None,
        type_defs: Mapping[Any, TypeData] | None = None,
    ) -> "IRModule":
        """A module whose `main` is `expr`, or a function of its free variables if it is not a function."""
        module, body = cls(dict(functions or {}), dict(type_defs or {})), as_expr(expr)
        module["main"] = body if isinstance(body, Function) else Function(free_vars(body), body)
        return module

    def __getitem__(self, key: str | GlobalVar | GlobalTypeVar) -> Any:
        """A function, or a data type's definition."""
        name = _name(key)
        if name in self.functions and not isinstance(key, GlobalTypeVar):
            return self.functions[name]
        if name in self.type_definitions and not isinstance(key, GlobalVar):
            return self.type_definitions[name]
        known = ", ".join(sorted(self.type_definitions if isinstance(key, GlobalTypeVar) else self.functions))
        raise WorkbenchError(f"the module does not define {name}; it defines {known or 'nothing'}")

    def __setitem__(self, key: str | GlobalVar | GlobalTypeVar, value: Function | TypeData) -> None:
        name = _name(key)
        if isinstance(value, Function):
            self.functions[name] = value
        elif isinstance(value, TypeData):
            if value.header.name_hint != name:
                raise WorkbenchError(f"the definition of {value.header} cannot be stored as {name}")
            taken = {each.tag: each for each in self.constructors if each.belong_to.name_hint != name}
            for constructor in value.constructors:
                if other := taken.get(constructor.tag):
                    raise WorkbenchError(
                        f"the constructor {constructor.name_hint} clashes with {other.name_hint} of {other.belong_to}"
                    )
                taken[constructor.tag] = constructor
            self.type_definitions[name] = value
        else:
            raise WorkbenchError(f"a module holds functions and data types, and {name} is a {type(value).__name__}")

    def __contains__(self, key: str | GlobalVar | GlobalTypeVar) -> bool:
        in_functions = _name(key) in self.functions and not isinstance(key, GlobalTypeVar)
        return in_functions or (_name(key) in self.type_definitions and not isinstance(key, GlobalVar))

    __iter__ = None

    def get_global_var(self, name: str) -> GlobalVar:
        self[GlobalVar(name)]
        return GlobalVar(name)

    def get_global_vars(self) -> list[GlobalVar]:
        return [GlobalVar(name) for name in self.functions]

    def get_global_type_var(self, name: str) -> GlobalTypeVar:
        header: GlobalTypeVar = self[GlobalTypeVar(name)].header
        return header

    def get_global_type_vars(self) -> list[GlobalTypeVar]:
        return [definition.header for definition in self.type_definitions.values()]

    def get_type(self, name: str) -> tuple[GlobalTypeVar | Constructor, ...]:
        """A data type and then its constructors: `List, Cons, Nil = mod.get_type("List")`."""
        definition = self[GlobalTypeVar(name)]
        return (definition.header, *definition.constructors)

    def functions_items(self) -> list[tuple[GlobalVar, Function]]:
        """Each `GlobalVar` with its function, sorted by name."""
        return [(GlobalVar(name), self.functions[name]) for name in sorted(self.functions)]

    update_func = __setitem__

    @property
    def constructors(self) -> list[Constructor]:
        return [each for definition in self.type_definitions.values() for each in definition.constructors]

    def constructor(self, name_or_tag: str | int) -> Constructor:
        for constructor in self.constructors:
            if name_or_tag in (constructor.name_hint, constructor.tag):
                return constructor
        raise WorkbenchError(f"the module has no constructor {name_or_tag}")

    get_constructor = constructor

    def update(self, other: "IRModule") -> None:
        """Add all that `other` defines, replacing what has the same name."""
        for name, definition in other.type_definitions.items():
            self[name] = definition
        self.functions.update(other.functions)

    def snapshot(self) -> "IRModule":
        """A module that later changes to this one do not reach. The nodes are shared."""
        copy = self.replace()
        return copy.mark_typed() if self.is_typed else copy

    def with_functions(self, functions: Mapping[str, Function]) -> "IRModule":
        """A module with this one's data types and notes, and only these functions."""
        return self.replace(functions=dict(functions))

    def contents(self) -> tuple[object, ...]:
        """A key that is equal for two modules just when they hold the very same nodes."""
        return (*self.functions.items(), *self.type_definitions.items())

    @property
    def is_typed(self) -> bool:
        """Whether every node's type is known to be right: inference has run, and nothing was changed since."""
        return self._typed_contents == self.contents()

    def mark_typed(self) -> "IRModule":
        vars(self)["_typed_contents"] = self.contents()
        return self

    def astext(self, show_meta_data: bool = True) -> str:
        """Relay text. With the metadata, which holds the tensors, it parses back to an equal module."""
        from workbench.ir.printer import astext

        return astext(self, show_meta_data)

    def __str__(self) -> str:
        return self.astext(show_meta_data=False)

    __repr__ = __str__

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any] | None:
        return IRModule.rich_display(self) if IRModule.rich_display else None


Program = IRModule | Expr


def as_module(program: Program | TupleWrapper) -> IRModule:
    """`program` itself if it is a module, and otherwise a module with it as `main`."""
    if isinstance(program, IRModule):
        return program
    if not isinstance(program, Expr | TupleWrapper):
        raise WorkbenchError(f"a program is a module or an expression, not a {type(program).__name__}")
    return IRModule.from_expr(program)


def roots_of(program: Program) -> list[Expr]:
    """A module's functions, or the expression itself."""
    return list(program.functions.values()) if isinstance(program, IRModule) else [program]


def _name(key: str | GlobalVar | GlobalTypeVar) -> str:
    if isinstance(key, str):
        return key
    if not isinstance(key, GlobalVar | GlobalTypeVar):
        raise WorkbenchError(f"a module is indexed by name, not by {type(key).__name__}")
    return key.name_hint

"""Node classes declare their fields once; everything generic is derived from that declaration."""

import dataclasses
import typing
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from types import NoneType, UnionType
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

from workbench.errors import WorkbenchError


class Role(Enum):
    """What a field means to equality and to storage."""

    PLAIN = "plain"
    BINDER = "binder"  # Introduces the variables or constructors that it holds.
    DECLARATION = "declaration"  # Compared only where the node is introduced, not where it is used.
    HINT = "hint"  # Listed and stored, but outside equality.
    NOTE = "note"  # Stored, but neither listed nor compared.
    DERIVED = "derived"  # Neither stored, listed nor compared: it can be computed again.


class Field(NamedTuple):
    name: str
    role: Role
    annotation: Any
    is_required: bool


def binder(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that introduces variables, whose names then play no part in equality."""
    return dataclasses.field(default=default, metadata={"role": Role.BINDER})


def hint(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that is stored but plays no part in equality."""
    return dataclasses.field(default=default, compare=False, metadata={"role": Role.HINT})


def declaration() -> Any:
    return dataclasses.field(metadata={"role": Role.DECLARATION})


def note(*, default_factory: Callable[[], Any], kw_only: bool = True) -> Any:
    return dataclasses.field(
        default_factory=default_factory, kw_only=kw_only, compare=False, metadata={"role": Role.NOTE}
    )


def derived(*, default: Any = None, kw_only: bool = True) -> Any:
    return dataclasses.field(default=default, kw_only=kw_only, compare=False, metadata={"role": Role.DERIVED})


class Node:
    """An immutable record with reflection. Subclass it, and decorate the subclass with `node`."""

    type_key: ClassVar[str]
    declared_fields: ClassVar[tuple[Field, ...]] = ()
    sequence_fields: ClassVar[tuple[str, ...]] = ()

    is_variable: ClassVar[bool] = False  # Means nothing but which binder it refers to.
    is_scope: ClassVar[bool] = False  # What its fields bind ends with it.

    def __post_init__(self) -> None:
        for name in self.sequence_fields:
            value = getattr(self, name)
            if type(value) is not tuple and value is not None:
                object.__setattr__(self, name, tuple(value))

    @classmethod
    def fields_declared(cls) -> None:
        """Called as the class is registered, to derive more from its fields."""

    @property
    def has_identity(self) -> bool:
        """Whether using this node twice differs from using two equal copies."""
        return False

    @property
    def global_key(self) -> str | None:
        """The name by which a singleton is stored and found again."""
        return None

    @classmethod
    def from_global_key(cls, key: str) -> "Node":
        raise WorkbenchError(f"{cls.type_key} has no singleton named {key!r}")

    def equality_token(self) -> object | None:
        """A value that stands for this whole node in comparisons, where that is quicker than its fields."""
        return None

    def same_as(self, other: object) -> bool:
        """Relay's spelling of `self is other`."""
        return self is other

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        for field in self.declared_fields:
            if field.name not in changes:
                changes[field.name] = getattr(self, field.name)
        return type(self)(**changes)

    def __repr__(self) -> str:
        shown = (field.name for field in self.declared_fields if field.role not in (Role.NOTE, Role.DERIVED))
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # As a flat table, because pickle would recurse on the length of a chain.
        from workbench.ir.serialize import decode_graph, encode_graph

        return decode_graph, encode_graph(self)


class Term(Node):
    """A part of a program: an expression, a clause or a pattern. Its children are the terms in its fields."""

    child_fields: ClassVar[tuple[tuple[str, bool], ...]] = ()  # Each name, and whether it holds a sequence.

    @classmethod
    def fields_declared(cls) -> None:
        cls.child_fields = fields_holding(cls, Term)
        # Compiled, as dataclasses compile `__init__`: every traversal calls this once for each node.
        parts = "".join(f"{'*' if is_sequence else ''}self.{name}, " for name, is_sequence in cls.child_fields)
        cls.children = eval(f"lambda self: ({parts})")  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        Node.__post_init__(self)
        for child in self.children():
            if not isinstance(child, Term):
                raise WorkbenchError(f"a {type(self).__name__} is made of expressions, not of {type(child).__name__}")

    def children(self) -> tuple["Term", ...]:
        """The direct parts, binders included, in the order of evaluation."""
        return ()

    def with_children(self, children: Sequence["Term"], **changes: Any) -> Self:
        """This node over other children, with its provenance and type. The same object if nothing changes."""
        if not changes and self.children() == tuple(children):
            return self
        start = 0
        for name, is_sequence in self.child_fields:
            stop = start + (len(getattr(self, name)) if is_sequence else 1)
            changes[name] = tuple(children[start:stop]) if is_sequence else children[start]
            start = stop
        return self.replace(**changes)


NodeClass = TypeVar("NodeClass", bound=type[Node])
_classes: dict[str, type[Node]] = {}


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(binder, hint, declaration, note, derived))
def node(type_key: str, *, by_value: bool = False) -> Callable[[NodeClass], NodeClass]:
    """Register a `Node` subclass under `type_key`. Its annotations become its fields.

    With `by_value`, `==` and `hash` use the fields; otherwise they use identity.
    """

    def register(cls: NodeClass) -> NodeClass:
        if not issubclass(cls, Node):
            raise WorkbenchError(f"{type_key} must be a subclass of workbench.reflection.Node")
        earlier = _classes.get(type_key)
        # Running a notebook cell again defines the same class again.
        if earlier and (earlier.__module__, earlier.__qualname__) != (cls.__module__, cls.__qualname__):
            raise WorkbenchError(f"the type key {type_key} already belongs to {earlier.__qualname__}")
        dataclasses.dataclass(frozen=True, eq=by_value, repr=False)(cls)
        annotations = typing.get_type_hints(cls, localns={cls.__name__: cls})
        cls.type_key = type_key
        cls.declared_fields = tuple(
            Field(
                field.name,
                field.metadata.get("role", Role.PLAIN),
                annotations[field.name],
                field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING,
            )
            for field in dataclasses.fields(cls)  # type: ignore[arg-type]
        )
        cls.sequence_fields = tuple(field.name for field in cls.declared_fields if _is_sequence(field.annotation))
        cls.fields_declared()
        _classes[type_key] = cls
        return cls

    return register


def node_class(type_key: str) -> type[Node]:
    if type_key not in _classes:
        raise WorkbenchError(f"no node type is registered as {type_key}")
    return _classes[type_key]


def _options(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (UnionType, typing.Union)
    return typing.get_args(annotation) if is_union else (annotation,)


def _is_sequence(annotation: Any) -> bool:
    options = [option for option in _options(annotation) if option is not NoneType]
    return all((typing.get_origin(option) or option) in (Sequence, tuple, list) for option in options)


def fields_holding(cls: type[Node], base: type[Node]) -> tuple[tuple[str, bool], ...]:
    """The fields declared to hold a `base` or a sequence of them: each name, and whether it is a sequence."""
    found = []
    for field in cls.declared_fields:
        is_sequence = field.name in cls.sequence_fields
        held = next(iter(typing.get_args(field.annotation)), None) if is_sequence else field.annotation
        if isinstance(held, type) and issubclass(held, base):
            found.append((field.name, is_sequence))
    return tuple(found)


def conforms(value: object, annotation: Any) -> bool:
    """Whether `value` is what a field's annotation promises, as far as that can be told at run time."""
    options = _options(annotation)
    if len(options) > 1:
        return any(conforms(value, option) for option in options)
    kind, parameters = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind is typing.Literal:
        return value in parameters
    if kind in (Sequence, tuple, list):
        if not isinstance(value, tuple | list):
            return False
        if kind is tuple and parameters and parameters[-1] is not Ellipsis:
            return len(value) == len(parameters) and all(map(conforms, value, parameters))
        return not parameters or all(conforms(item, parameters[0]) for item in value)
    if kind in (Mapping, dict):
        return isinstance(value, Mapping) and all(
            conforms(item, parameters[1]) for item in value.values() if parameters
        )
    if kind is Any or not isinstance(kind, type):
        return True
    if issubclass(kind, Enum):
        return value in list(kind) or value in [member.value for member in kind]
    return isinstance(value, (int, float) if kind is float else kind)

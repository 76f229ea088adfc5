"""The operator node and its registry. The operators themselves are defined in `workbench.op`."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Flag, IntEnum, auto
from functools import cached_property
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.attrs import Attrs
from workbench.ir.dims import Dim
from workbench.ir.expr import Atom, Call, Expr, as_expr
from workbench.ir.node import derived, node
from workbench.ir.types import FuncType, Type, TypeRelation, TypeVar


class Fusion(IntEnum):
    """How an operator may be fused with its neighbours, from the most to the least freely."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCE = 3
    OUT_ELEMENTWISE_FUSABLE = 4
    OPAQUE = 8


class Effect(Flag):
    """What evaluating something may do besides giving a value."""

    NONE = 0
    ALLOCATE = auto()  # Makes a reference cell, so two evaluations give different values.
    READ = auto()
    WRITE = auto()
    EXTERNAL = auto()  # Random or opaque: never merged, dropped or reordered.
    FAIL = auto()
    DIVERGE = auto()


class RelationError(WorkbenchError):
    """Raised by a type relation to say which two things disagree."""


@dataclass(frozen=True)
class OpDefinition:
    """All that is known of an operator. See `workbench.op.register` for what each part means."""

    inputs: tuple[str, ...]
    is_variadic: bool
    attrs_class: type[Attrs]
    relation: Callable[..., Type]
    reference: Callable[..., Any]
    fusion: Fusion
    flops: Callable[..., Dim] | None
    effect: Effect
    may_fail: Callable[..., bool] | None
    is_foldable: bool
    doc: str
    domain: Callable[..., Any] | None = None
    values: Callable[..., Any] | None = None
    weight_shape: Callable[..., Any] | None = None
    expansion: Callable[..., Expr | None] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """What `register` was given, by name, so that the definition can be written out again."""

    @property
    def is_built_in(self) -> bool:
        return (getattr(self.reference, "__module__", None) or "").startswith("workbench.")


@node("relay.Op")
class Op(Atom):
    """A primitive operator: a singleton, stored by name. Calling it builds a `Call`."""

    name: str
    definition: OpDefinition = derived(kw_only=True)

    @property
    def attrs_class(self) -> type[Attrs]:
        return self.definition.attrs_class

    @property
    def fusion(self) -> Fusion:
        """Its fusion pattern, which says what `FuseOps` may group it with."""
        return self.definition.fusion

    @property
    def num_inputs(self) -> int:
        return len(self.definition.inputs)

    @property
    def op_type(self) -> FuncType:
        """The polymorphic type, constrained by the operator's relation."""
        params = [TypeVar(name) for name in (*self.definition.inputs, "result")]
        return FuncType(params[:-1], params[-1], params, [TypeRelation(self.name, params, self.num_inputs)])

    @cached_property
    def global_key(self) -> str:
        return self.name

    @classmethod
    def from_global_key(cls, key: str) -> "Op":
        return get_op(key)

    def equality_token(self) -> object:
        return self.name

    def __call__(self, /, *args: Any, **attrs: Any) -> Call:
        """Inputs first and then attributes, each by position or by name."""
        definition = self.definition
        count = len(args) if definition.is_variadic else self.num_inputs
        inputs = [*args[:count], *(attrs.pop(name) for name in definition.inputs[len(args) :] if name in attrs)]
        names = [each.name for each in definition.attrs_class.declared_fields]
        if len(inputs) < self.num_inputs or len(args) > count + len(names):
            raise WorkbenchError(f"{self.name} takes ({', '.join([*definition.inputs, *names])})")
        attrs.update(zip(names, args[count:], strict=False))
        # A quantised operator's numbers are scales and zero points, which have dtypes of their own.
        beside = inputs if definition.fusion is Fusion.BROADCAST and not self.name.startswith("qnn.") else ()
        return Call(self, [as_expr(value, beside) for value in inputs], attrs)

    def __str__(self) -> str:
        return self.name


_registry: dict[str, Op] = {}


def add_op(name: str, definition: OpDefinition) -> Op:
    _registry[name] = Op(name, definition=definition, provenance=None)
    return _registry[name]


def find_op(name: str) -> Op | None:
    return _registry.get(name)


def get_op(name: str) -> Op:
    """The operator with this name."""
    if name not in _registry:
        raise WorkbenchError(no_such_operator(name))
    return _registry[name]


def no_such_operator(name: str) -> str:
    close = difflib.get_close_matches(name, _registry, n=1)
    return f"there is no operator {name}" + (f"; did you mean {close[0]}?" if close else "")


def all_ops() -> list[Op]:
    """Every registered operator, by name."""
    return [_registry[name] for name in sorted(_registry)]

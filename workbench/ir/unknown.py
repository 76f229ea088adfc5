"""Calls of operators that a dump names and that we have no definition for."""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, NoReturn, Self

from workbench.errors import ExecutionError
from workbench.ir.attrs import Attrs
from workbench.ir.expr import Constant, Expr
from workbench.ir.node import Node, node
from workbench.ir.op import Effect, Fusion, Op, OpDefinition, RelationError, no_such_operator
from workbench.ir.types import Type

# Relay's operators are pure, but for these, which allocate, write into their arguments or call out.
_STATEFUL = ("vm.", "memory.", "debug", "call_lowered")
UNSUPPORTED_PREFIX = "unsupported."
"""Put before the name of one of our operators, in a call whose attributes it cannot take or the dump left out."""


@node("relay.attrs.UnknownOp")
class UnknownAttrs(Attrs):
    """The attributes as they were written, and the type that the dump gave the call, if it gave one."""

    written: Mapping[str, Any]
    result_type: Type | None = None

    @classmethod
    def make(cls, /, **values: Any) -> Self:
        return cls({name: _plain(value) for name, value in values.items()})

    def as_dict(self) -> dict[str, Any]:
        return dict(self.written)

    @cached_property
    def _key(self) -> str:
        return f"{sorted(self.written.items())!r} -> {self.result_type}"


def _plain(value: Any) -> Any:
    """Attributes are compared by their text, so a node among them is replaced by all that it holds."""
    if isinstance(value, Constant):
        return {"dtype": value.data.dtype.name, "data": _plain(value.data.tolist())}
    if isinstance(value, Node):
        return value.astext() if isinstance(value, Expr) else str(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return str(value) if isinstance(value, str) else value


@node("relay.UnknownOp")
class UnknownOp(Op):
    """An operator of which only the name is known. Its calls have the type that the dump printed, and cannot run."""

    @classmethod
    def from_global_key(cls, key: str) -> "UnknownOp":
        return unknown_op(key)


@node("relay.UnknownProcedure")
class UnknownProcedure(UnknownOp):
    """An unknown operator whose result is `()`. It can only be there for a side effect, so no pass drops its calls."""

    @classmethod
    def from_global_key(cls, key: str) -> UnknownOp:
        return unknown_op(key, is_procedure=True)


def _why_unknown(name: str) -> str:
    if not name.startswith(UNSUPPORTED_PREFIX):
        return no_such_operator(name)
    return f"{name.removeprefix(UNSUPPORTED_PREFIX)} has attributes that are not supported, or that the dump left out"


@cache
def unknown_op(name: str, is_procedure: bool = False) -> UnknownOp:
    """The stand-in for an operator that is not in the table. With `is_procedure`, it has side effects."""

    def relation(attrs: UnknownAttrs, *inputs: Type) -> Type:
        if attrs.result_type is None:
            raise RelationError(_why_unknown(name))
        return attrs.result_type

    def reference(*inputs: Any, **attrs: Any) -> NoReturn:
        raise ExecutionError(f"this call cannot run: {_why_unknown(name)}")

    definition = OpDefinition(
        inputs=(),
        is_variadic=True,
        attrs_class=UnknownAttrs,
        relation=relation,
        reference=reference,
        fusion=Fusion.OPAQUE,
        flops=lambda *ignored: 0,
        effect=Effect.EXTERNAL if is_procedure or name.startswith(_STATEFUL) else Effect.NONE,
        may_fail=lambda *ignored: True,
        is_foldable=False,
        doc="An operator that the workbench has no definition for.",
    )
    return (UnknownProcedure if is_procedure else UnknownOp)(name, definition=definition, provenance=None)

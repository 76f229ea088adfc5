"""What partial evaluation knows of a value, and the code that it leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.ir import (
    Constant,
    Expr,
    Function,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    Schedule,
    Tuple,
    Type,
    Var,
    is_static,
)
from workbench.transform.instantiate import Instance, is_polymorphic
from workbench.transform.lets import chain_lets, may_end_in_a_call, variable_for


@dataclass(frozen=True, eq=False)
class PartialValue:
    """`expr` stands for the value in the residual program. `known` is what else is known of it, if anything."""

    expr: Expr
    known: "Constant | StaticFields | StaticClosure | StaticCell | None" = None

    def literal(self) -> Expr:
        """A constant or a tuple of them if that is known, and otherwise `expr`."""
        if isinstance(self.known, StaticFields) and self.known.constructor is None:
            fields = [each.known for each in self.known.values if isinstance(each.known, Constant)]
            return Tuple(fields) if len(fields) == len(self.known.values) else self.expr
        return self.known if isinstance(self.known, Constant) else self.expr


@dataclass(frozen=True, eq=False)
class StaticFields:
    """A tuple, or what the constructor of this name has made."""

    values: Sequence[PartialValue]
    constructor: str | None = None


@dataclass(frozen=True, eq=False)
class StaticClosure:
    function: Function
    schedule: Schedule
    is_recursive: bool
    instance: Instance = field(default_factory=Instance)
    captured: dict[Expr, PartialValue] = field(default_factory=dict)


class StaticCell:
    """One reference. Its contents are in `Residual.store`."""


class Residual:
    """A block of the program that is being written. `depth` counts the undecided branches and closures around it."""

    def __init__(self, depth: int, store: dict[Any, PartialValue]) -> None:
        self.depth, self.store = depth, store
        self._lets: list[tuple[Var, Expr]] = []

    def emit(self, expr: Expr, type_: Type, name: str = "x") -> Var:
        return self.bind(variable_for(name, type_), expr)

    def bind(self, variable: Var, expr: Expr) -> Var:
        self._lets.append((variable, expr))
        return variable

    def coerced(self, value: PartialValue, type_: Type) -> PartialValue:
        """`value` with the dynamic type that it was declared with. Branches of different shapes may need that type."""
        if value.expr.known_type == type_ or is_static(type_) or is_polymorphic(type_):
            return value
        return PartialValue(self.emit(value.expr, type_), value.known)

    def close(self, result: PartialValue) -> Expr:
        if self._lets and self._lets[-1][0] is result.expr and may_end_in_a_call(self._lets[-1][1]):
            return chain_lets(self._lets[:-1], self._lets[-1][1])
        return chain_lets(self._lets, result.expr)


def fits(root: Pattern, subject: PartialValue, bound: dict[Var, PartialValue]) -> bool | None:
    """Whether `subject` fits the pattern, or None if too little is known. It fills `bound` on the way."""
    pending, is_decided = [(root, subject)], True
    while pending:
        pattern, value = pending.pop()
        if isinstance(pattern, PatternVar):
            bound[pattern.var] = value
        elif isinstance(pattern, PatternConstructor | PatternTuple):
            if not isinstance(value.known, StaticFields):
                is_decided = False
            elif isinstance(pattern, PatternConstructor) and pattern.constructor.name_hint != value.known.constructor:
                return False
            else:
                pending += zip(pattern.patterns, value.known.values, strict=True)
    return True if is_decided else None

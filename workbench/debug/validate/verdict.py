"""What is known of one step, and the evidence for it."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Literal, TypeGuard

import numpy as np

from workbench.debug.diff.differences import name_node
from workbench.debug.diff.regions import Region
from workbench.interpreter.values import Value, show_value
from workbench.ir import Array, Expr, TensorType
from workbench.numerics.comparison import gaps

if TYPE_CHECKING:
    from workbench.debug.tracing.step import Step

_INPUTS_SHOWN, _ELEMENTS_SHOWN = 6, 12
Kind = Literal["alpha_equal", "proved", "equivalent", "tested", "unchecked", "differs", "invalid", "crashed"]


class Cause(Enum):
    """Why a verdict is bad."""

    VALUES = auto()
    ROUNDING = auto()
    """The same on paper, but `after` overflows or loses precision."""
    FAILURE = auto()
    ILL_TYPED = auto()
    SIGNATURE = auto()
    REFUSED = auto()
    """By its own format's checker or runtime."""
    EXCEPTION = auto()


@dataclass(frozen=True)
class Parting:
    """A culprit's value on the counterexample, beside that of the node that stands for it after the step."""

    node: Expr
    counterpart: Expr | None = None
    before: Value | None = None
    after: Value | None = None
    error: float | None = None

    def describe(self) -> list[str]:
        """Both values, or of large ones the element at which they are furthest apart."""
        before, after = self.before, self.after
        if self.error is None:
            return []
        if _is_large(before) and _is_large(after) and before.shape == after.shape:
            place = tuple(map(int, np.unravel_index(gaps(before, after).argmax(), before.shape)))
            return [f"element {list(place)} of {TensorType.of(before)} was {before[place]!s} and is {after[place]!s}"]
        return [f"before: {_brief(before)}", f"after:  {_brief(after)}"]


@dataclass(frozen=True, repr=False, eq=False)
class Verdict:
    """Whether a step kept the program's meaning, with the evidence. docs/debugging.md lists the kinds and fields."""

    kind: Kind
    reason: str
    notes: list[str] = field(default_factory=list)
    """What is worth knowing, but is no finding."""
    counterexample: dict[str, Value] | None = None
    results: tuple[Value, Value | None] | None = None
    """What the two programs return for the counterexample. The second is None if `after` fails."""
    partings: list[Parting] = field(default_factory=list)
    node_errors: dict[Expr, float] = field(default_factory=dict)
    """On the counterexample, how far each node of `before` is from its counterpart."""
    largest_error: float | None = None
    """Over the inputs that count, relative to the size of the result."""
    trials: int = 0
    """How many inputs count: those on which `before` gave a meaningful result."""
    is_confirmed: bool = False
    """Whether the programs' own runtime shows the fault too, on the two as they were given."""
    cause: Cause | None = None
    function: str = "main"
    """The one that `counterexample` is for."""
    regions: list[Region] = field(default_factory=list)
    """What changed, cut where the two sides' values meet again. Empty if the whole was settled by its structure."""
    step: "Step | None" = None
    """The one that this is the verdict of."""

    @property
    def bad(self) -> bool:
        """Whether the kind is `differs`, `invalid` or `crashed`."""
        return self.kind in ("differs", "invalid", "crashed")

    @property
    def culprits(self) -> list[Expr]:
        """The nodes of `before` at which the values first diverge."""
        return [parting.node for parting in self.partings]

    def summary(self) -> dict[str, Any]:
        """As JSON can hold it. An error without bound is the text `"inf"`."""
        error = self.largest_error
        return {
            "kind": self.kind,
            "bad": self.bad,
            "reason": self.reason,
            "notes": self.notes,
            "trials": self.trials,
            "largest_error": "inf" if error == float("inf") else error,
            "culprits": [{"node": name_node(node), "origin": list(node.origin)} for node in self.culprits],
            "regions": [
                {"kind": each.kind, "reason": each.reason, "before": [name_node(node) for node in each.before]}
                for each in self.regions
            ],
            "counterexample": self.counterexample
            and {name: _brief(value) for name, value in self.counterexample.items()},
        }

    def __repr__(self) -> str:
        lines = [f"{self.kind}: {self.reason}"]
        for parting in self.partings:
            lines += [f"  at {name_node(parting.node)}", *(f"    {line}" for line in parting.describe())]
        inputs = list((self.counterexample or {}).items())
        lines += [f"  with {name} = {_brief(value)}" for name, value in inputs[:_INPUTS_SHOWN]]
        if len(inputs) > _INPUTS_SHOWN:
            lines.append(f"  and {len(inputs) - _INPUTS_SHOWN} more inputs")
        return "\n".join(lines + [f"  note: {note}" for note in self.notes])


def _is_large(value: Any) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and value.size > _ELEMENTS_SHOWN and value.dtype.kind not in "OUT"


def _brief(value: Value) -> str:
    if _is_large(value):
        return f"{TensorType.of(value)} from {value.min()!s} to {value.max()!s}"
    return show_value(value)

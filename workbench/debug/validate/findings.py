"""What differential testing has shown so far."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from workbench.debug.diff.regions import Region
from workbench.debug.validate.verdict import Cause
from workbench.inputs import Sample
from workbench.interpreter.values import Value
from workbench.numerics.comparison import Discrepancy, relative_error


@dataclass
class Finding:
    """An input on which `after` goes wrong."""

    sample: Sample
    cause: Cause
    reason: str
    results: tuple[Value, Value | None]
    """The second is None if `after` fails."""
    note: str | None = None
    where: Discrepancy | None = None
    """The elements at fault, unless it is a shape or a failure."""
    is_confirmed: bool = False
    regions: list[Region] = field(default_factory=list)
    """Those that are at fault on this input."""
    is_compiled: bool = False
    """Whether only the VM ran this input to its end, so that no inner values are known."""

    @cached_property
    def error(self) -> float:
        return math.inf if self.results[1] is None else relative_error(*self.results)


@dataclass
class Findings:
    faults: list[Finding] = field(default_factory=list)
    """The one that shows best comes first."""
    agreed: int = 0
    largest_error: float = 0.0
    notes: dict[str, None] = field(default_factory=dict)
    inconclusive: list[str] = field(default_factory=list)
    """Why some inputs did not count."""
    undecided: str | None = None
    """Why we cannot tell, even if other inputs agree."""

    def note(self, text: str | None) -> None:
        if text:
            self.notes[text] = None

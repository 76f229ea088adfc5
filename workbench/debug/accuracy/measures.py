"""How far some outputs are from the exact ones: by relative L2 error, and by the user's own metric."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import WorkbenchError
from workbench.interpreter.values import Value
from workbench.ir import Array
from workbench.numerics.comparison import tensors_in
from workbench.wording import first_line

Metric = Callable[[Any, Any], float]
"""Scores one sample from the exact result and the found one, each as `run` returns it."""


class Score(NamedTuple):
    """Ordered by the metric and then by L2, which settles the ties of a coarse metric."""

    error: float
    l2: float

    def times(self, factor: float) -> "Score":
        return Score(self.error * factor, self.l2 * factor)


class Loss(NamedTuple):
    """On one sample."""

    squares: Array
    """For each output, the sum of its squared errors and the sum of its squares."""
    shortfall: float
    """Of the metric, from what it gives for the exact result."""

    @property
    def damage(self) -> tuple[float, float]:
        return abs(self.shortfall), float(self.squares[:, 0].sum())


class Scorer:
    """With `by_worst_output`, the error is that of the output which suffers most, and not of all together."""

    def __init__(self, metric: Metric | None = None, by_worst_output: bool = False) -> None:
        self.metric, self._by_worst_output = metric, by_worst_output

    def loss(self, expected: Sequence[Value], found: Sequence[Value] | None) -> Loss:
        """`found` is None if the run failed."""
        pairs = zip(expected, [None] * len(expected) if found is None else found, strict=True)
        sums = np.array([squares(old, new) for old, new in pairs])
        if self.metric is None or found is None or np.isinf(sums[:, 0]).any():
            return Loss(sums, math.inf if self.metric else 0.0)
        if not math.isfinite(ideal := self._measured(expected, expected)):
            raise WorkbenchError(f"the metric must be finite for equal results, and it gives {ideal}")
        score = self._measured(expected, found)
        return Loss(sums, ideal - score if math.isfinite(score) else math.inf)

    def score(self, losses: Sequence[Loss]) -> Score:
        l2 = relative(sum(loss.squares.sum(axis=0) for loss in losses))
        if self.metric:
            return Score(abs(sum(loss.shortfall for loss in losses)) / len(losses), l2)
        return Score(max(output_errors([loss.squares for loss in losses])) if self._by_worst_output else l2, l2)

    def _measured(self, expected: Sequence[Value], found: Sequence[Value]) -> float:
        assert self.metric
        score = self.metric(*(each[0] if len(each) == 1 else tuple(each) for each in (expected, found)))
        try:
            return float(score)
        except (TypeError, ValueError) as error:
            raise WorkbenchError(f"the metric must give one number: {first_line(str(error))}") from error


def top1_agreement(expected: Any, found: Any) -> float:
    """A metric: the share of rows of the first output whose largest element is in the same place."""
    old, new = (next(tensors_in(each)) for each in (expected, found))
    return float(np.mean(old.argmax(axis=-1) == new.argmax(axis=-1)))


def squares(expected: Value, found: Value) -> Array:
    """The sum of the squared errors, and that of the squares. An infinity or a NaN counts only if one side has it."""
    old, new = list(tensors_in(expected)), [] if found is None else list(tensors_in(found))
    is_alike = [each.shape for each in old] == [each.shape for each in new]
    sums = sum((_squares(*pair) for pair in zip(old, new if is_alike else old, strict=True)), np.zeros(2))
    return sums if is_alike else np.array([math.inf, sums[1]])


def output_errors(samples: Sequence[Array]) -> list[float]:
    """From what `squares` gives for each output of each sample."""
    return list(map(relative, np.sum(samples, axis=0)))


def relative(sums: Any) -> float:
    """The relative L2 error, from what `squares` gives."""
    error, size = map(float, sums)
    return math.sqrt(error / size) if size else math.inf if error else 0.0


def _squares(expected: Array, found: Array) -> Array:
    if expected.dtype.kind in "OSU":
        return np.array([np.count_nonzero(expected != found), expected.size], np.float64)
    old, new = expected.astype(np.float64).ravel(), found.astype(np.float64).ravel()
    with np.errstate(all="ignore"):
        gaps = new - old
        sums = np.array([gaps @ gaps, old @ old])
        if not np.isfinite(sums).all():
            gaps, old = gaps[(old != new) & ~(np.isnan(old) & np.isnan(new))], old[np.isfinite(old)]
            sums = np.array([gaps @ gaps, old @ old])
    return np.where(np.isnan(sums), math.inf, sums)

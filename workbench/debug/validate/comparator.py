"""Telling a miscompile from rounding, element by element, given the results of two programs on one input.

An unequal element is no fault if `before` is undefined there, if `after` is the closer to the float64 value, or if
perturbing the roundings of the edited nodes moves it as far. What is left differs on paper. An element that is equal
on paper is still a fault if `after` overflows or loses precision where `before` does not.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench.analysis.dataflow import Dataflow
from workbench.debug.diff.differences import Diff, name_node
from workbench.debug.validate.verdict import Cause
from workbench.inputs import Sample
from workbench.interpreter.probes import Budget, DomainProbe, Run
from workbench.interpreter.rounding import Perturbation, RoundingProbe, excuse_noise, noise_of, rounding_unit
from workbench.interpreter.values import Value
from workbench.ir import UNKNOWN_DTYPE, Array, Expr, Op, leaf_types
from workbench.numerics.comparison import (
    Discrepancy,
    Mismatch,
    beyond_tolerance,
    gaps,
    tensors_in,
    unequal,
    working_magnitude,
)
from workbench.numerics.dtypes import element_type, is_float

_SCREEN_UNITS = 8
_POOLED_FROM = 1024  # Elements. A smaller tensor is cheap enough to have each one's own rounding measured.
_MARGIN = 4
_ROUNDS = 6
_INSTABILITY_UNITS = 16
_NEAR_OVERFLOW = 1 / 64
_USUAL_SHARE = 1e-2  # Of a result's usual size: near zero, a loss of relative precision harms no one.
_STAND_INS = (0, 101, -101)
_CHEAP_WORK = 10**7
_UNSTABLE = "They are equal on paper: `after` overflows or loses precision."


@dataclass
class Meter:
    """The work of all the runs made for one verdict. See `Run.work`."""

    work: int = 0


@dataclass
class Judgement:
    cause: Cause | None = None
    """None if they agree."""
    reason: str = ""
    note: str | None = None
    where: Discrepancy | None = None
    """The elements at fault, unless it is a shape."""
    is_excused: bool = False
    """Whether they agree only because `before` is undefined somewhere."""
    is_undefined: bool = False
    """Whether that is so of the whole result."""

    @property
    def is_lead(self) -> bool:
        """Whether a region that is judged so calls for a look at the whole programs."""
        return bool(self.cause or self.is_excused)


class Comparator:
    """For the two programs of a diff. `least_unit` judges them as if `before` had a lower precision."""

    def __init__(
        self,
        diff: Diff,
        draws: Sequence[Mapping[Expr, int]],
        meter: Meter,
        tolerance: float | None = None,
        least_unit: float = 0,
    ) -> None:
        self._diff, self._draws, self._tolerance = diff, draws, tolerance
        self._modules = [flow.module for flow in diff.flows]
        old, new = map(coarsest_unit, diff.flows)
        self.least_unit = max(least_unit, new if new > old > 0 else 0.0)
        self._unit = max(old, new)
        self._edited = diff.edited
        self._usual: list[float] = []
        self._meter = meter

    @cached_property
    def ends_in_edits(self) -> bool:
        """If not, an unchanged node may have damped a fault down to the size of rounding."""

        def ends(flow: Dataflow, edited: Collection[Expr]) -> bool:
            results = [port.source for port in flow.leaves(flow.module["main"].body)]
            return all(node in edited or node not in flow.operands for node in results)

        return any(map(ends, self._diff.flows, self._edited))

    def judge(
        self, sample: Sample, old: Value, new: Value, budget: Budget, is_strict: bool, names: tuple[str, ...] = ()
    ) -> Judgement:
        """Unless `is_strict`, what is as small as the rounding of one operator is accepted at once."""
        if not self._usual and not sample.is_adversarial:
            self._usual = [_usual_size(each) for each in tensors_in(old)]
        try:
            left = Discrepancy(old, new, lambda a, b: self._differs(a, b, is_strict))
        except Mismatch as mismatch:
            return self._judge_shapes(sample, budget, new, f"the result has {mismatch}")
        if left and not is_strict and self._tolerance is None and 0 < self._unit < rounding_unit("float16"):
            how = Perturbation(units=_SCREEN_UNITS, calls=self._edited[0])
            self._meter.work += excuse_noise(left, self._narrow, sample.values, budget, how, old)
        judgement = self.excuse_undefined(left, sample, budget)
        try:
            may_be_rounding = left and self._unit and self._tolerance is None
            if cause := self._weigh(left, sample, budget) if may_be_rounding else Cause.VALUES if left else None:
                note = _UNSTABLE if cause is Cause.ROUNDING else None
                return Judgement(cause, left.describe(names), note, left)
        except Mismatch:  # Rounding decides a shape, or whether it runs at all.
            return (
                Judgement(is_excused=True) if sample.is_adversarial else Judgement(Cause.VALUES, left.describe(names))
            )
        return judgement

    def _differs(self, old: Array, new: Array, is_strict: bool) -> Any:
        if self._tolerance is not None:
            return gaps(old, new) > self._tolerance * working_magnitude(old, unequal(old, new))
        if is_strict:
            return unequal(old, new)
        return beyond_tolerance(old, new, _SCREEN_UNITS * rounding_unit(old.dtype), old.size >= _POOLED_FROM)

    def excuse_undefined(self, left: Discrepancy, sample: Sample, budget: Budget) -> Judgement:
        """Where `before` overflows, computes 0/0 or leaves an operator's domain, `after` may give anything."""
        count = len(left)
        if not count:
            return Judgement()
        old, new = left.numbers(left.expected), left.numbers(left.found)
        if np.isfinite(old).all() and not self._has_domains:
            return Judgement()
        probe, varies = self._domain, np.zeros(count, bool)
        for probe.stand_in in _STAND_INS:
            run = self._count(probe.probe(sample.values, budget, is_checked=False))
            if probe.stand_in == _STAND_INS[0]:
                makes_nan, makes_infinity, outside = probe.makes_nan, probe.makes_infinity, probe.outside_domain
            if outside is None:
                break
            try:
                varies |= bool(run.error) or left.gaps(left.expected, run.result) > 0
            except Mismatch:
                varies[:] = True
        # The sign of a pole matters if ordinary inputs reach it, and not if only an adversarial zero does.
        is_mended = np.isinf(old) & (np.isfinite(new) | sample.is_adversarial)
        left.excuse(varies | (np.isnan(old) & (makes_nan or outside is not None)) | (is_mended & makes_infinity))
        if len(left) == count:
            return Judgement()
        where = f"outside the domain of {name_node(outside)}" if outside else "where the original overflows or has 0/0"
        total = sum(each.size for each in tensors_in(left.expected))
        return Judgement(None, f"it is {where}", f"They differ {where}.", None, True, count == total and not left)

    def _weigh(self, left: Discrepancy, sample: Sample, budget: Budget) -> Cause | None:
        """Leaves only the elements that are at fault."""
        exact, theirs = (self.wide(side, sample.values, budget) for side in (0, 1))
        is_float_element = left.by_tensor(lambda _, tensor: is_float(tensor.dtype)) > 0
        is_closer = left.gaps(left.found, exact) <= left.gaps(left.expected, exact)
        is_at_the_edge = self._wide[0].peak > _NEAR_OVERFLOW and not sample.is_given
        left.excuse(is_closer | (is_float_element & is_at_the_edge & ~np.isfinite(left.numbers(left.found))))
        if not left:
            return None
        edits = Perturbation(calls=None if self.least_unit else self._edited[0], least_unit=self.least_unit)
        sides = [(0, exact, edits), (1, theirs, Perturbation(calls=self._edited[1]))]
        on_paper = self._unexplained(left, left.gaps(exact, theirs), exact, sides, sample, budget)
        if on_paper.any():
            left.excuse(~on_paper)
            return Cause.VALUES
        sizes = self._sizes(left, exact)
        is_visible = left.gaps(left.found, exact) > 1.5 * math.sqrt(self._unit) * sizes
        left.excuse(~is_visible & (left.by_tensor(lambda _, tensor: is_float(tensor.dtype)) > 0))
        everything = Perturbation(units=_INSTABILITY_UNITS, least_unit=self.least_unit)
        errors = left.gaps(left.found, exact)
        is_worse = errors > _MARGIN * _INSTABILITY_UNITS * left.gaps(left.expected, exact)
        errors = np.where(is_worse, errors, 0)
        left.excuse(~self._unexplained(left, errors, exact, [(0, exact, everything)], sample, budget))
        return Cause.ROUNDING if left else None

    def _sizes(self, left: Discrepancy, exact: Value) -> Any:
        usual = left.by_tensor(lambda position, _: self._usual[position] if position < len(self._usual) else 0)
        return np.nan_to_num(np.abs(left.numbers(exact)), posinf=0) + usual

    def _unexplained(
        self,
        left: Discrepancy,
        errors: Array,
        exact: Value,
        sides: Sequence[tuple[int, Value, Perturbation]],
        sample: Sample,
        budget: Budget,
    ) -> Array:
        """Where `errors` exceed the noise. Each perturbation is tried both ways, so that it crosses any tie."""
        floor = left.by_tensor(lambda _, tensor: _underflow(tensor.dtype))
        noise = floor + self.least_unit * self._sizes(left, exact)
        start = self._meter.work
        for turn in range(2 * _ROUNDS):
            if not (errors > _MARGIN * noise).any():
                break
            if (
                turn >= 2
                and self._meter.work - start > _CHEAP_WORK
                and (errors > 64 * noise).sum() > min(100, len(left) / 10 + 2)
            ):
                break
            moves = np.zeros(len(left))
            for side, plain, how in sides:
                units = how.units * (-1) ** turn
                turned = Perturbation(2 * (turn // 2) + side, units, how.calls, how.least_unit)
                moves += noise_of(left, plain, self._count(self._wide[side].perturbed(sample.values, budget, turned)))
            noise = np.maximum(noise, moves)
        found: Array = errors > _MARGIN * noise
        return found

    def _judge_shapes(self, sample: Sample, budget: Budget, new: Value, reason: str) -> Judgement:
        """A shape that depends on values, such as the number of boxes kept, may depend on their rounding too."""
        if outside := self.outside_domain(sample, budget):
            return Judgement(None, f"it is outside the domain of {name_node(outside)}", None, None, True, True)
        for turn in range(2 * _ROUNDS if self._unit else 0):
            how = Perturbation(turn // 2, (-1) ** turn, self._edited[0], self.least_unit)
            run = self._count(self._wide[0].perturbed(sample.values, budget, how))
            if not run.error and _same_shapes(run.result, new):
                return Judgement(is_excused=True)
        return Judgement(Cause.VALUES, reason)

    def outside_domain(self, sample: Sample, budget: Budget) -> Expr | None:
        """The first call of `before` whose result means nothing on this input."""
        if self._has_domains:
            self._count(self._domain.probe(sample.values, budget, is_checked=False))
        return self._domain.outside_domain if self._has_domains else None

    def wide(
        self, side: int, values: Sequence[Value], budget: Budget, tampering: Mapping[Expr, Any] | None = None
    ) -> Value:
        """The result in float64. Raises `Mismatch` if there is none."""
        probe = self._wide[side]
        probe.tampering = tampering or {}
        run = self._count(probe.perturbed(values, budget, None))
        probe.tampering = {}
        if run.error:
            raise Mismatch(run.error.message)
        return run.result

    def _count(self, run: Run) -> Run:
        self._meter.work += 2 * run.work
        return run

    @cached_property
    def _wide(self) -> list[RoundingProbe]:
        return [RoundingProbe(*each) for each in zip(self._modules, self._draws, strict=True)]

    @cached_property
    def _narrow(self) -> RoundingProbe:
        return RoundingProbe(self._modules[0], self._draws[0], is_wide=False)

    @cached_property
    def _domain(self) -> DomainProbe:
        return DomainProbe(self._modules[0], self._draws[0])

    @cached_property
    def _has_domains(self) -> bool:
        operators = (expr for expr in self._diff.flows[0].exprs if isinstance(expr, Op))
        return any(op.definition.domain for op in operators)


def coarsest_unit(flow: Dataflow) -> float:
    """The rounding unit of the narrowest float that the program computes in, or 0 if it has none."""
    dtypes = float_dtypes(flow)
    return max((rounding_unit(each) for each in dtypes if element_type(each).bits >= 16), default=0.0)


def float_dtypes(flow: Dataflow) -> set[str]:
    types = leaf_types(expr.known_type for expr in flow.exprs if expr.known_type)
    dtypes = {getattr(each, "dtype", "") for each in types}
    return {"float32" if each == UNKNOWN_DTYPE else each for each in dtypes if is_float(each) or each == UNKNOWN_DTYPE}


def _same_shapes(left: Value, right: Value) -> bool:
    try:
        Discrepancy(left, right)
    except Mismatch:
        return False
    return True


def _underflow(dtype: Any) -> float:
    return element_type(dtype).smallest_normal * rounding_unit(dtype) if is_float(dtype) else 0.0


def _usual_size(tensor: Array) -> float:
    return _USUAL_SHARE * working_magnitude(tensor) if is_float(tensor.dtype) else 0.0

"""Judging each changed region on the values that `before` computes, and keeping the cut points true."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property

import numpy as np

from workbench.analysis.dataflow import Port
from workbench.debug.diff.cut_points import Sweep
from workbench.debug.diff.pair import ProgramPair, draws_in
from workbench.debug.diff.regions import Partition, Region
from workbench.debug.validate.comparator import Comparator, Judgement, Meter
from workbench.debug.validate.verdict import Cause
from workbench.inputs import Sample
from workbench.interpreter.probes import Budget, Probe
from workbench.interpreter.values import Value
from workbench.ir import Array, Constant, Expr
from workbench.numerics.comparison import Mismatch
from workbench.numerics.dtypes import is_float
from workbench.wording import first_line

Values = Mapping[Expr, Value]


class RegionTest:
    def __init__(self, region: Region, pair: ProgramPair, meter: Meter) -> None:
        self.region, self._pair, self._meter = region, pair, meter
        self.agreed = 0

    @cached_property
    def draws(self) -> list[Mapping[Expr, int]]:
        return [draws_in(each, self._pair.draws) for each in self.region.excerpts]

    @cached_property
    def comparator(self) -> Comparator:
        return Comparator(self.region.diff, self.draws, self._meter)

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self.region.excerpts[1].module, self.draws[1])

    @cached_property
    def needs(self) -> set[Expr]:
        """The nodes and parameters of `before` whose values `judge` reads."""
        ports = (*self.region.inputs, *(old for old, _ in self.region.outputs))
        return {port.source for port in ports if not isinstance(port.source, Constant)}

    def inputs(self, values: Values) -> list[Value]:
        return [port.pick(values[port.source]) for port in self.region.inputs]

    def judge(self, sample: Sample, values: Values, budget: Budget) -> Judgement:
        inputs = Sample(self.inputs(values), sample.style)
        run = self._probe.probe(inputs.values, budget, is_checked=False)
        self._meter.work += run.work
        if run.error:
            return Judgement(Cause.FAILURE, f"it now fails: {first_line(run.error.message)}")
        olds = [_value_at(old, values) for old, _ in self.region.outputs]
        old = olds[0] if len(olds) == 1 else tuple(olds)
        return self.comparator.judge(inputs, old, run.result, budget, not self.comparator.ends_in_edits)

    def injection(self, values: Values, budget: Budget) -> dict[Expr, "_Shift"]:
        """Tampering that gives `before` this region's fault, and nothing else of the step."""
        old, new = (self.comparator.wide(side, self.inputs(values), budget) for side in (0, 1))
        olds, news = ([each] if len(self.region.outputs) == 1 else each for each in (old, new))
        shifts: dict[Expr, _Shift] = {}
        for (port, _), was, now in zip(self.region.outputs, olds, news, strict=True):
            if not (isinstance(was, np.ndarray) and isinstance(now, np.ndarray) and was.shape == now.shape):
                raise Mismatch("a shape changed")
            shifts.setdefault(port.source, _Shift()).parts[port.path] = was, now
        return shifts


class _Shift:
    """Moves parts of a call's result as far as a region's fault does."""

    def __init__(self) -> None:
        self.parts: dict[tuple[int, ...], tuple[Array, Array]] = {}

    def __call__(self, result: Value, args: Sequence[Value], path: tuple[int, ...] = ()) -> Value:
        if isinstance(result, tuple):
            return tuple(self(part, args, (*path, index)) for index, part in enumerate(result))
        if path not in self.parts:
            return result
        was, now = self.parts[path]
        with np.errstate(all="ignore"):
            return np.asarray(np.where(was == now, result, result + (now - was) if is_float(was.dtype) else now))


def _value_at(port: Port, values: Values) -> Value:
    return port.source.data if isinstance(port.source, Constant) else port.pick(values[port.source])


class RegionTests:
    """The tests of a partition's regions. The partition is refined when an input shows that a cut point was false."""

    def __init__(self, pair: ProgramPair, partition: Partition, meter: Meter) -> None:
        self._pair, self._meter = pair, meter
        self.tests: dict[Region, RegionTest] = {}
        self._adopt(partition)

    def leads(
        self, sample: Sample, values: Values, budget: Budget, skipped: Container[Region]
    ) -> dict[Region, Judgement]:
        """The regions that do not plainly agree on this input, given the values of all of `before`'s nodes."""
        tests = [test for region, test in self.tests.items() if region not in skipped]
        return self.counted({test.region: test.judge(sample, values, budget) for test in tests})

    def counted(self, judgements: Mapping[Region, Judgement]) -> dict[Region, Judgement]:
        """Count those that agree. Gives the others, in the order of the program."""
        for region, each in judgements.items():
            self.tests[region].agreed += not each.cause and not each.is_undefined
        return {each: judgements[each] for each in self.tests if each in judgements and judgements[each].is_lead}

    def refine(self, values: Values, budget: Budget) -> bool:
        """Drop the cut points that do not hold on these values of all of `before`'s nodes. Whether any did not."""
        cuts = Sweep(self._pair, values, budget, self.partition.cuts).run()
        assert self.partition.cuts is not None
        if cuts.claims == self.partition.cuts.claims:
            return False
        self._adopt(Partition(self._pair, cuts))
        return True

    def _adopt(self, partition: Partition) -> None:
        """A region that is as it was keeps its proof and its count of trials."""

        def key(region: Region) -> object:
            return (*region.outputs, *region.inputs)

        earlier = {key(region): test for region, test in self.tests.items()}
        tests = [
            earlier.get(key(region)) or RegionTest(region, self._pair, self._meter) for region in partition.regions
        ]
        self.partition, self.tests = partition, {test.region: test for test in tests}
        partition.regions = list(self.tests)

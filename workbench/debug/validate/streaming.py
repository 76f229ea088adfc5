"""Judging regions while `before` runs, so that its inner values need not be kept."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from workbench.debug.diff.pair import ProgramPair
from workbench.debug.diff.regions import Region
from workbench.debug.validate.comparator import Judgement
from workbench.debug.validate.regional import RegionTest
from workbench.inputs import Sample
from workbench.interpreter.probes import Budget, Probe, Run
from workbench.interpreter.values import Closure, Value
from workbench.ir import Expr


class _Settled(Exception):
    """Every region agrees, so the rest of the program need not run. It carries the last region's value."""


class RegionStream(Probe):
    """Runs `before`, judges each region as soon as its values are there, and drops those that no other one needs."""

    def __init__(self, pair: ProgramPair) -> None:
        super().__init__(pair.before.flow.module, pair.draws)
        self._top = pair.before
        self._waiting: dict[Expr, list[RegionTest]] = {}
        self._values: dict[RegionTest, dict[Expr, Value]] = {}

    def judge(
        self,
        sample: Sample,
        budget: Budget,
        tests: Iterable[RegionTest],
        region_budget: Callable[[Run], Budget],
        may_stop: bool,
    ) -> tuple[Run, dict[Region, Judgement]]:
        """If it `may_stop` and every region agrees, the run ends with the last of them, whose value is its result."""
        self._sample, self._region_budget, self._may_stop = sample, region_budget, may_stop
        self._values = {test: {} for test in tests}
        self._judgements: dict[Region, Judgement] = {}
        for test in self._values:
            for node in test.needs:
                self._waiting.setdefault(node, []).append(test)
        try:
            run = self.probe(sample.values, budget)
            if not run.error:  # A call that ends its block is not observed.
                self._may_stop, self.current = False, replace(run, result=None)
                self._deliver(self._top.main.body, run.result)
                assert not self._values
        except _Settled as settled:
            run = replace(self.current, result=settled.args[0])
        finally:
            self._waiting, self._values = {}, {}
        return run, self._judgements

    def call(self, closure: Closure, args: list[Value]) -> Value:
        self._judge_complete(list(self._values))
        for param, value in zip(self._top.main.params, args, strict=True):
            self._deliver(param, value)
        return super().call(closure, args)

    def observe(self, node: Expr, value: Value) -> None:
        super().observe(node, value)
        if self._waiting and node in self._top.spine:
            self._deliver(node, value)

    def _deliver(self, expr: Expr, value: Value) -> None:
        port = self._top.flow.port(expr)
        if port.path or port.source not in self._waiting:
            return
        for test in (tests := self._waiting.pop(port.source)):
            self._values[test][port.source] = value
        self._judge_complete(tests)
        if self._may_stop and not self._values and not any(each.is_lead for each in self._judgements.values()):
            raise _Settled(value)

    def _judge_complete(self, tests: Iterable[RegionTest]) -> None:
        for test in tests:
            if len(self._values[test]) == len(test.needs):
                budget = self._region_budget(self.current)
                self._judgements[test.region] = test.judge(self._sample, self._values.pop(test), budget)

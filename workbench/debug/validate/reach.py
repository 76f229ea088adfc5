"""Noting which outcomes of a program's comparisons the inputs have reached, and steering to the others."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from workbench.debug.diff.pair import ProgramPair
from workbench.debug.diff.regions import Region
from workbench.inputs import Sample
from workbench.inputs.roles import InputRole
from workbench.inputs.steering import Threshold, steer, thresholds_of
from workbench.interpreter.probes import Budget, Probe
from workbench.interpreter.values import Value
from workbench.ir import Expr

_HOPS = 4
_WORK_ALLOWED = 5 * 10**8
_RUNS = range(24, 601)  # For one threshold. Fewer are not worth starting on.


class Reach:
    """The thresholds in and near the changed regions come first."""

    def __init__(self, pair: ProgramPair, regions: Sequence[Region]) -> None:
        self._pair, flow = pair, pair.before.flow
        near = [node for region in regions for node in (*region.before, *region.after)]
        frontier = [*near, *(port.source for region in regions for port in region.inputs)]
        for _ in range(_HOPS):
            near += frontier
            operands = (port.source for node in frontier for port in flow.operands.get(node, ()))
            readers = (user for node in frontier for user, _ in flow.users.get(node, ()))
            frontier = list(dict.fromkeys([*operands, *readers]).keys() - set(near)) if len(near) < 256 else []
            frontier.sort(key=lambda node: pair.before.position.get(node, -1))
        nodes = [
            node for node in dict.fromkeys(near) if node not in pair.before.derived and node not in pair.after.derived
        ]
        users = {**flow.users, **pair.after.flow.users}
        self._of_call = {node: thresholds_of(node, (user for user, _ in users.get(node, ()))) for node in nodes}
        self._nearest: dict[Threshold, list[tuple[float, Sample]]] = {
            each: [] for thresholds in self._of_call.values() for each in thresholds
        }
        """For each outcome that is not reached yet, the ordinary sample and the sample that came nearest to it."""

    @contextmanager
    def watching(self, sample: Sample, *probes: Probe) -> Iterator[None]:
        hooks: dict[Expr, Any] = {each.call: partial(self._note, sample, each.call) for each in self._nearest}
        try:
            for probe in probes:
                probe.tampering = hooks
            yield
        finally:
            for probe in probes:
                probe.tampering = {}

    def steered(
        self, roles: Sequence[InputRole], budget: Callable[[Sample], Budget], work_per_run: int
    ) -> Iterator[Sample]:
        """An input for each outcome that none has reached, as far as one is found."""
        self._runs_left = _WORK_ALLOWED // max(work_per_run, 1)
        for threshold in list(self._nearest):
            top = self._pair.before if threshold.call in self._pair.before.flow.operands else self._pair.after
            probe = Probe(top.flow.module, self._pair.draws)
            for _, start in list(self._nearest.get(threshold, ())):
                if threshold in self._nearest and (runs := min(self._runs_left // 3, _RUNS[-1])) in _RUNS:
                    distance = partial(self._distance, probe, threshold, budget(start))
                    if values := steer(start.values, roles, distance, runs):
                        yield Sample(values, "steered")

    def _distance(self, probe: Probe, threshold: Threshold, budget: Budget, values: list[Value]) -> float:
        distances = [math.inf]

        def note(result: Value, args: list[Value]) -> Value:
            distances.append(threshold.distance(args))
            return result

        self._runs_left -= 1
        probe.tampering = {threshold.call: note}
        probe.probe(values, budget, is_checked=False)
        return min(distances)

    def _note(self, sample: Sample, call: Expr, result: Value, args: list[Value]) -> Value:
        for threshold in (each for each in self._of_call[call] if each in self._nearest):
            distance, nearest = threshold.distance(args), self._nearest[threshold]
            if distance < 0:
                del self._nearest[threshold]
            elif not nearest or distance < nearest[-1][0]:
                nearest[1 if sample.is_adversarial else 0 :] = [(distance, sample)]
        return result

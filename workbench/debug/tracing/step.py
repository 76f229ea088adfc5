"""One step of a trace. All that is costly about it is worked out on first use, and kept."""

import statistics
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.analysis import op_counts, total_cost
from workbench.debug.accuracy.lowering import lowers_precision
from workbench.debug.diff.differences import Diff
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.event import Event
from workbench.debug.validate.verdict import Verdict
from workbench.errors import TypeCheckError, WorkbenchError
from workbench.inputs import ordinary_inputs
from workbench.ir import ANY, Constant, Dim, Expr, IRModule
from workbench.transform import RulePass

if TYPE_CHECKING:
    from workbench.debug.accuracy.measures import Metric
    from workbench.debug.accuracy.report import AccuracyReport
    from workbench.debug.accuracy.samples import Data
    from workbench.debug.tracing.trace import Trace

_TIMING_SECONDS = 0.3


class Size(NamedTuple):
    """Calls of operators, their arithmetic, and the bytes that they move. Of dynamic shapes, these are formulas."""

    calls: int
    flops: Dim
    bytes: Dim


class Change(NamedTuple):
    """What a step did to the operator counts, and the program's size before and after it."""

    ops: dict[str, int]
    """For each operator whose count changed, by how much."""
    before: Size
    after: Size


class Step:
    """One run of one pass in a `Trace`. Its `name` is the pass's, and `seconds` is the time that the pass took."""

    def __init__(self, trace: "Trace", index: int, end: int, event: Event) -> None:
        self.trace, self.index, self._end, self.event = trace, index, end, event
        self.name, self.seconds = event.name, event.seconds
        self.traceback = event.failure.traceback if event.failure else None
        self._verdict: Verdict | None = None
        self._lock = threading.Lock()

    @property
    def before(self) -> IRModule:
        """The module that the pass was given."""
        return self.snapshots[0].module.snapshot()

    @property
    def after(self) -> IRModule:
        """The same as `before` if the pass gave nothing that can be read. It has no types if it is ill-typed."""
        return self.snapshots[1].module.snapshot()

    @property
    def has_result(self) -> bool:
        """False if the pass crashed, or its result cannot be read."""
        return not (self.event.failure or self.snapshots[1].is_stand_in)

    @property
    def error(self) -> TypeCheckError | None:
        """Why `after` is ill-typed. Its `node` is one of `after`'s."""
        self.snapshots[1].verify()
        return self.snapshots[1].type_error

    @property
    def can_reduce(self) -> bool:
        """Whether `reduce` has what it needs, if the step is bad: the pass to run again, or both programs."""
        has_both = not self.event.failure and (self.has_result or self.snapshots[1].artefact is not None)
        return not self.event.is_interrupt and (self.event.applied is not None or has_both)

    @property
    def snapshots(self) -> tuple[Snapshot, Snapshot]:
        """The two versions of the program, each with the user's own artefact, such as an ONNX model."""
        return self.trace.snapshots[self.index], self.trace.snapshots[self._end]

    @cached_property
    def is_noop(self) -> bool:
        """Whether the pass ran and left the program as it was, but for names."""
        before, after = self.snapshots
        return not self.event.failure and (before is after or after.is_same_as(before))

    @cached_property
    def diff(self) -> Diff:
        """The nodes that were added, removed and changed."""
        return Diff(*(snapshot.flow for snapshot in self.snapshots))

    def carry(self, nodes: list[Expr], is_forward: bool) -> list[Expr]:
        """The nodes on the other side of this step that stand for these."""
        if self.snapshots[0] is self.snapshots[1] or not nodes:
            return nodes
        follow = self.diff.forward if is_forward else self.diff.backward
        found = list(dict.fromkeys(each for node in nodes for each in follow(node)))
        return [each for each in found if not isinstance(each, Constant)] or found

    @property
    def has_verdict(self) -> bool:
        """Whether `verdict` is known already."""
        return self._verdict is not None

    @property
    def verdict(self) -> Verdict:
        """The result of translation validation. It is computed on first use."""
        with self._lock:
            if self._verdict is None:
                run = self.trace.tool_runs.get(self.index) if self._end == self.index + 1 else None
                verdict = run[0].judge(run[1], self._on_its_own) if run else self._on_its_own()
                self._verdict = replace(verdict, step=self)
            return self._verdict

    def _on_its_own(self) -> Verdict:
        return self.event.judge(*self.snapshots, self.trace.settings, lambda: self.diff)

    def take_over(self, twin: "Step") -> None:
        """Keep what was worked out for a step between the same two snapshots."""
        self._verdict = twin._verdict
        vars(self).update({name: vars(twin)[name] for name in ("diff", "change") if name in vars(twin)})

    @cached_property
    def change(self) -> Change:
        """The change in operator counts, FLOPs and bytes."""
        counts = op_counts(self.before), op_counts(self.after)
        deltas = {name: counts[1][name] - counts[0][name] for name in sorted(counts[0] | counts[1])}
        sizes = (_size(snapshot, each) for snapshot, each in zip(self.snapshots, counts, strict=True))
        return Change({name: delta for name, delta in deltas.items() if delta}, *sizes)

    @cached_property
    def lowers_precision(self) -> bool:
        """Whether it converts to a narrower float or quantises, in a format for which `accuracy` can be asked."""
        return lowers_precision(*self.snapshots)

    def accuracy(self, data: "Data | None" = None, *, metric: "Metric | None" = None) -> "AccuracyReport":
        """`wb.accuracy` of the two programs. `data` defaults to the trace's inputs, or else to a generated one."""
        from workbench.debug.accuracy.report import accuracy

        before, after = self.snapshots
        if data is None:
            data = [each.values for each in self.trace.settings.samples_for(before)] or [ordinary_inputs(before.flow)]
        return accuracy(before, after, data, metric=metric)

    def measure(self) -> tuple[float, float]:
        """The seconds that `before` and `after` take in the VM, each as it stands, with no further passes."""
        before, after = self.snapshots
        values = ordinary_inputs(before.flow, self.trace.settings.samples_for(before))
        inputs = dict(zip(before.convention.inputs, values, strict=True))
        for snapshot in (before, after):
            if snapshot.run_seconds is None:
                names = snapshot.sources_among(list(inputs)) or ()
                snapshot.run_seconds = _run_seconds(snapshot.module, [inputs[name] for name in names])
        assert before.run_seconds is not None and after.run_seconds is not None
        return before.run_seconds, after.run_seconds

    @property
    def rules(self) -> Counter[str]:
        """How often each rule fired. It is empty unless the pass is made of rules."""
        return Counter(rewrite.rule.name for rewrite in self._rewrites)

    def rewrites(self) -> "Trace":
        """This step as a trace of its own, with a step for each time that a rule fired."""
        return self._rewrite_trace

    @cached_property
    def _rewrites(self) -> list[Any]:
        applied = self.event.applied
        if not isinstance(applied, RulePass) or self.event.failure or self.is_noop:
            return []
        return list(applied.record(self.before))

    @cached_property
    def _rewrite_trace(self) -> "Trace":
        rewrites = self._rewrites
        snapshots = _LazySnapshots(self.snapshots[0], rewrites)
        events = [Event(rewrite.rule.name) for rewrite in rewrites]
        return type(self.trace)(self.name, snapshots, events, self.trace.settings)

    def summary(self) -> dict[str, Any]:
        """The step as data for JSON. This computes the verdict."""
        diff, change = self.diff, self.change
        return {
            "name": self.name,
            "seconds": self.seconds,
            "verdict": self.verdict.summary(),
            "diff": {"added": len(diff.added), "removed": len(diff.removed), "changed": len(diff.changed)},
            "ops": change.ops,
            **{
                side: {name: each if isinstance(each, int) else str(each) for name, each in size._asdict().items()}
                for side, size in [("before", change.before), ("after", change.after)]
            },
            "traceback": self.traceback,
        }

    def __repr__(self) -> str:
        return f"<Step {self.index} {self.name}{f': {self._verdict.kind}' if self._verdict else ''}>"


class _LazySnapshots(Sequence[Snapshot]):
    """A pass may fire thousands of rules, and few of the programs in between are ever looked at."""

    def __init__(self, first: Snapshot, rewrites: list[Any]) -> None:
        self._rewrites, self._made = rewrites, {0: first}

    def __len__(self) -> int:
        return len(self._rewrites) + 1

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if index not in self._made:
            try:
                self._made[index] = Snapshot.of_module(self._rewrites[index - 1].unchecked)
            except WorkbenchError as error:
                self._made[index] = Snapshot(
                    self._made[0].module, type_error=TypeCheckError(str(error)), is_stand_in=True
                )
        return self._made[index]


def _size(snapshot: Snapshot, counts: Counter[str]) -> Size:
    cost = (ANY, ANY) if snapshot.type_error else total_cost(snapshot.module)
    return Size(counts.total(), *cost)


def _run_seconds(module: IRModule, inputs: list[Any]) -> float:
    from workbench import vm

    machine = vm.VirtualMachine(vm.compile(module, passes=[]))
    machine.invoke("main", *inputs)  # The first run compiles kernels.
    times: list[float] = []
    while len(times) < 3 or (sum(times) < _TIMING_SECONDS and len(times) < 200):
        start = time.perf_counter()
        machine.invoke("main", *inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)

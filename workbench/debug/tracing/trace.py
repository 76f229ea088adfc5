"""A trace: every version of a program on its way through some passes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.debug.frontend import Subject
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.event import Event
from workbench.debug.tracing.running import Progress, in_runs, run_passes
from workbench.debug.tracing.step import Step
from workbench.debug.tracing.storage import save_trace
from workbench.debug.tracing.tool_runs import tool_runs
from workbench.debug.validate.settings import Samples, Settings, settings_for
from workbench.debug.validate.verdict import Verdict
from workbench.debug.weights import WeightPool
from workbench.errors import WorkbenchError
from workbench.ir import Expr, IRModule
from workbench.transform import Pass
from workbench.transform.manager import flatten_passes

if TYPE_CHECKING:
    from workbench.backends import Backend

Passes = Pass | Iterable[Pass | Iterable[Pass]]


class Trace:
    """Make one with `trace`, `load_trace` or `Trace.of_pair`. Verdicts and diffs are worked out on first use."""

    def __init__(
        self,
        name: str,
        snapshots: Sequence[Snapshot],
        events: Sequence[Event],
        settings: Settings,
        passes: list[Pass] | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        self.name, self.snapshots, self.settings, self.notes = name, snapshots, settings, list(notes)
        self.passes = passes
        """All the passes that were asked for, run or not. None if the trace came from files."""
        self.steps = [Step(self, index, index + 1, event) for index, event in enumerate(events)]
        self.tool_runs = tool_runs(snapshots, events, settings)
        self._between: dict[tuple[int, int], Step] = {}

    @classmethod
    def of_pair(
        cls, before: Subject, after: Subject, inputs: Samples = None, tolerance: float | None = None
    ) -> "Trace":
        """A trace whose one step leads from `before` to `after`."""
        pool = WeightPool()
        first = Snapshot.open(before, pool, inputs=inputs)
        settings = settings_for(first, inputs, tolerance)
        second = Snapshot.open(after, pool, first, inputs)
        event = Event(f"{first.name or 'before'} → {second.name or 'after'}")
        return cls(first.name or "program", [first, second], [event], settings)

    @classmethod
    def of_backends(
        cls, name: str, program: Snapshot, reference: "Backend | str", suspect: "Backend | str", settings: Settings
    ) -> "Trace":
        """A trace whose one step leads from the program on one backend to the same program on another."""
        from workbench.backends.backend import as_backend

        pair = as_backend(reference), as_backend(suspect)
        event = Event(" → ".join(each.name for each in pair))
        return cls(name, [replace(program, backend=each) for each in pair], [event], settings)

    @classmethod
    def of_passes(
        cls,
        name: str,
        first: Snapshot,
        passes: Passes,
        settings: Settings,
        progress: Progress | None = None,
        pool: WeightPool | None = None,
    ) -> "Trace":
        flat = flat_passes(passes)
        snapshots, events = run_passes(first, flat, pool or WeightPool.holding(first.module), progress)
        left = len(flat) - sum(event.applied is not None for event in events)
        notes = [f"The last {left} of the passes could not be run."] if left else []
        return cls(name, snapshots, events, settings, flat, notes)

    @property
    def modules(self) -> list[IRModule]:
        """The program before each step, and after the last."""
        return [snapshot.module.snapshot() for snapshot in self.snapshots]

    @property
    def first_bad(self) -> Step | None:
        """The first step whose verdict is bad. Those after it are left unjudged."""
        return next((step for step in self.steps if step.verdict.bad), None)

    @property
    def was_interrupted(self) -> bool:
        return any(step.event.is_interrupt for step in self.steps)

    @property
    def is_pair(self) -> bool:
        """Whether it is two programs, with no pass between them."""
        return self.passes is None and len(self.steps) == 1 and self.steps[0].has_result

    def swapped(self) -> "Trace":
        """The same pair of programs, the other way round."""
        if not self.is_pair or self.snapshots[1].type_error:
            raise WorkbenchError("only a pair of sound programs can be swapped")
        names = self.steps[0].name.split(" → ")
        return Trace(
            self.snapshots[1].name or self.name, self.snapshots[::-1], [Event(" → ".join(names[::-1]))], self.settings
        )

    def with_inputs(self, inputs: Samples, tolerance: float | None = None) -> "Trace":
        """The same steps, to be judged afresh on other inputs. No pass is run again."""
        settings = settings_for(self.snapshots[0], inputs, self.settings.tolerance if tolerance is None else tolerance)
        return Trace(self.name, self.snapshots, [step.event for step in self.steps], settings, self.passes, self.notes)

    def between(self, start: int, end: int) -> Step:
        """One step from `modules[start]` to `modules[end]`."""
        start, end = self._position(start), self._position(end)
        if end == start + 1:
            return self.steps[start]
        names = [self.steps[index - 1].name if index else "start" for index in (start, end)]
        return self._between.setdefault((start, end), Step(self, start, end, Event(" → ".join(names))))

    def follow(self, node: Expr, at: int | None = None) -> list[list[Expr]]:
        """For each of `modules`, the nodes that stand for this one of `modules[at]`, or of the first that has it."""
        if at is None:
            at = next((index for index, each in enumerate(self.snapshots) if node in each.flow.exprs), None)
            if at is None:
                raise WorkbenchError(f"{node!r} is in none of this trace's modules; take it from a step's own")
        at = self._position(at)
        found = {at: [node]}
        for index in range(at, len(self.steps)):
            found[index + 1] = self.steps[index].carry(found[index], is_forward=True)
        for index in reversed(range(at)):
            found[index] = self.steps[index].carry(found[index + 1], is_forward=False)
        return [found[index] for index in range(len(self.snapshots))]

    def retrace(self, passes: Passes, progress: Progress | None = None) -> "Trace":
        """The same program and inputs through other passes. Steps are reused for as long as the passes agree."""
        flat, kept, used, agreed = flat_passes(passes), 0, 0, 0
        ends = set(accumulate(map(len, in_runs(flat)))) & set(accumulate(map(len, in_runs(self.passes or ()))))
        for position, step in enumerate(self.steps):
            if step.event.failure or step.snapshots[1].type_error or (self.passes is None):
                break
            if step.event.applied is not None:
                if flat[agreed : agreed + 1] != [step.event.applied]:
                    break
                agreed += 1
                if agreed in ends:  # A tool's run is judged as a whole, so it is kept only as a whole.
                    kept, used = position + 1, agreed
        rest = Trace.of_passes(self.name, self.snapshots[kept], flat[used:], self.settings, progress)
        snapshots = [*(self.snapshots[index] for index in range(kept)), *rest.snapshots]
        events = [step.event for step in self.steps[:kept] + rest.steps]
        joined = Trace(self.name, snapshots, events, self.settings, flat, rest.notes)
        for old, new in zip(self.steps[:kept], joined.steps, strict=False):
            new.take_over(old)
        return joined

    def save(self, path: str | os.PathLike[str], *, copy_weights: bool = True) -> None:
        """Save it as a `.wbir` archive, in which each weight is stored once. `load_trace` opens it.

        Without `copy_weights`, it refers to the weights that are mapped from your own data files.
        """
        events = [step.event for step in self.steps]
        save_trace(Path(path), self.name, self.snapshots, events, self.settings, self.notes, copy_weights)

    def summary(self) -> dict[str, Any]:
        """The trace as data for JSON. This computes every verdict."""
        bad = self.first_bad
        steps = [step.summary() for step in self.steps]
        return {"name": self.name, "first_bad": bad and bad.index, "notes": self.notes, "steps": steps}

    def __repr__(self) -> str:
        return f"<Trace of {self.name}: {len(self.steps)} steps>"

    def __str__(self) -> str:
        """A line for each step, and the details of the first bad one. This works out every verdict."""
        return "\n".join(self.lines())

    def lines(self) -> Iterator[str]:
        """The text that `str` gives, as each verdict comes in."""
        width = max((len(step.name) for step in self.steps), default=0)
        for step in self.steps:
            verdict, start = step.verdict, f"{step.index + 1:>3}  {step.name:<{width}}"
            if verdict.kind in ("alpha_equal", "crashed"):
                yield f"{start}  {verdict.kind}"
            else:
                counts = f"+{len(step.diff.added)} -{len(step.diff.removed)} ~{len(step.diff.changed)}"
                yield f"{start}  {verdict.kind:<10}  {counts:<12}  {verdict.reason.splitlines()[0]}"
            yield from (f"       note: {note}" for note in verdict.notes if not verdict.bad)
        if bad := self.first_bad:
            yield f"\nThe first bad step is {bad.name}.\n{bad.verdict}\n{bad.traceback or ''}".rstrip()
        yield from (f"note: {note}" for note in self.notes)

    def _position(self, index: int) -> int:
        if not -len(self.snapshots) <= index < len(self.snapshots):
            raise WorkbenchError(f"this trace has modules 0 to {len(self.steps)}, and no module {index}")
        return index % len(self.snapshots)


def trace(
    program: Subject,
    passes: Passes,
    inputs: Samples = None,
    *,
    tolerance: float | None = None,
    progress: Progress | None = None,
) -> Trace:
    """Run the passes one by one, and keep every version of the program.

    `inputs` is one sample or a list of them, each by position or a dict by name. `tolerance` is the largest error
    to accept, relative to the size of the result. `progress` is called with the name of each pass as it starts.
    """
    flat, pool = flat_passes(passes), WeightPool()
    first = Snapshot.open(program, pool, inputs=inputs)
    settings = settings_for(first, inputs, tolerance)
    return Trace.of_passes(first.name or "program", first, flat, settings, progress, pool)


def compare(before: Subject, after: Subject, inputs: Samples = None, *, tolerance: float | None = None) -> Verdict:
    """Whether `after` is still the same program as `before`."""
    return Trace.of_pair(before, after, inputs, tolerance).steps[0].verdict


def compare_backends(
    program: Subject,
    reference: "Backend | str",
    suspect: "Backend | str",
    inputs: Samples = None,
    *,
    tolerance: float | None = None,
) -> Verdict:
    """Whether the program gives on `suspect` what it gives on `reference`. Each is a backend or the name of one."""
    first = Snapshot.open(program, inputs=inputs)
    settings = settings_for(first, inputs, tolerance)
    return Trace.of_backends(first.name or "program", first, reference, suspect, settings).steps[0].verdict


def assert_same_program(
    program: Subject,
    after: "Subject | Passes",
    inputs: Samples = None,
    *,
    tolerance: float | None = None,
    allow_unchecked: bool = False,
) -> None:
    """For a test suite: fail unless `after`, a program or some passes, is shown to keep the results of `program`."""
    __tracebackhide__ = True
    if isinstance(after, Pass | list | tuple | type):
        traced = trace(program, after, inputs, tolerance=tolerance)  # type: ignore[arg-type]
    else:
        traced = Trace.of_pair(program, after, inputs, tolerance)
    for step in traced.steps:
        if step.verdict.bad or (step.verdict.kind == "unchecked" and not allow_unchecked):
            raise AssertionError(f"{step.name}: {step.verdict}\n{step.traceback or ''}".rstrip())


def flat_passes(passes: Passes) -> list[Pass]:
    """Flatten nested lists, so that an optimiser's list of steps can stand among other passes."""
    if not isinstance(passes, Iterable) or isinstance(passes, str):
        return flatten_passes([passes])
    return [step for each in passes for step in flat_passes(each)]

"""The smallest failing case so far, the test of a smaller one, and ways to propose them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from workbench.debug.frontend import Subject
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.event import Event
from workbench.debug.tracing.running import Progress, as_called, in_runs, run_passes
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.verdict import Verdict
from workbench.debug.weights import WeightPool
from workbench.errors import LimitError, WorkbenchError
from workbench.interpreter.probes import Budget, Probe, Run
from workbench.interpreter.values import Value, map_tensors
from workbench.ir import Array
from workbench.numerics.dtypes import is_float
from workbench.transform import Pass
from workbench.wording import count_text

Item = TypeVar("Item")
NamedInputs = dict[str, Value]
Resize = Callable[[str, Sequence[int]], tuple[int, ...]]
_TRIALS_AFTER_RESIZING = 8


def failure_key(event: Event, verdict: Verdict) -> Hashable:
    """Equal for two failures of one pass that look like the same fault."""
    return verdict.kind, verdict.cause, verdict.function, event.failure and event.failure.cause


@dataclass(frozen=True)
class Case:
    """A program and some passes, of which the last goes wrong. With a `second` program, it is a pair and has none."""

    first: Snapshot
    inputs: NamedInputs | None
    """None if the program cannot be run."""
    passes: Sequence[Pass] = ()
    second: Snapshot | None = None
    tolerance: float | None = None
    whole_run: Pass | None = None
    """If the last pass is a step of an outside tool: the run that the user asked for, which goes wrong too."""
    backends: tuple[Any, Any] | None = None
    """In place of passes: a reference, and a suspect that runs the program wrongly."""

    def as_called(self) -> "Case":
        """With each outside tool called once, and the last as the user called it."""
        passes = as_called(self.passes)
        return replace(self, passes=[*passes[:-1], self.whole_run] if self.whole_run else passes, whole_run=None)

    def describe_size(self) -> str:
        nodes = count_text(self.first.frontend.count_nodes(self.first), "node")
        if self.second:
            return f"{nodes} against {self.second.frontend.count_nodes(self.second)}"
        if self.backends:
            return nodes
        return f"{nodes}, {count_text(len(self.passes), 'pass')}"


class Search:
    """Holds the smallest `case` so far. A front end offers it others, and it takes each that fails in the same way."""

    def __init__(self, case: Case, event: Event, verdict: Verdict, progress: Progress | None) -> None:
        self.case, self.verdict, self.changes = case, verdict, 0
        self._key, self._progress = failure_key(event, verdict), progress
        self._settings = Settings(tolerance=case.tolerance, budget=_budget_near(case), is_thorough=False)
        self._must_pass_checker = case.first.complaint is None

    def try_program(self, program: Subject, inputs: NamedInputs | None, is_resized: bool = False) -> bool:
        return self.try_pair(program, None, inputs, _TRIALS_AFTER_RESIZING if is_resized else 0)

    def try_pair(self, before: Subject, after: Subject | None, inputs: NamedInputs | None, generated: int = 0) -> bool:
        try:
            first = Snapshot.open(before, pool := WeightPool())
            second = None if after is None else Snapshot.open(after, pool, first)
        except WorkbenchError:
            return False
        if self._must_pass_checker and first.complaint:
            return False
        if inputs is not None:
            names = [*first.convention.inputs, *(name for name in first.convention.defaults if name in inputs)]
            inputs = {name: inputs[name] for name in names}
        return self.try_case(replace(self.case, first=first, second=second, inputs=inputs), generated)

    def try_passes(self, passes: Sequence[Pass]) -> bool:
        return self.try_case(replace(self.case, passes=passes))

    def shrink_passes(self) -> None:
        earlier, guilty = self.case.passes[:-1], self.case.passes[-1:]
        minimise(list(range(len(earlier))), lambda kept: self.try_passes([*(earlier[each] for each in kept), *guilty]))

    def simplify_inputs(self) -> None:
        """Round numbers are easier to follow by hand."""
        for decimals in (0, 2) if self.case.inputs else ():
            rounded = {name: _rounded(value, decimals) for name, value in (self.case.inputs or {}).items()}
            if self.try_case(replace(self.case, inputs=rounded)):
                return

    def try_case(self, case: Case, generated: int = 0) -> bool:
        """`generated` inputs are tried besides the case's own."""
        settings = replace(self._settings, given=[] if case.inputs is None else [case.inputs], most_trials=generated)
        if not (last := _last_step(case, as_called(case.passes), settings)):
            return False
        before, event, verdict = last
        if failure_key(event, verdict) != self._key or self.verdict.is_confirmed > verdict.is_confirmed:
            return False
        if case.inputs is not None:
            case = replace(case, inputs={**case.inputs, **counterexample_by(list(case.inputs), before, verdict)})
            settings = replace(settings, given=[case.inputs or {}], most_trials=0)
        if case.whole_run and not _is_bad(case, case.as_called().passes, settings):
            return False
        has_earlier_steps = case.passes and len(in_runs(case.passes)[-1]) > 1
        if has_earlier_steps and not event.failure and _is_bad(case, as_called(case.passes[:-1]), settings):
            return False  # The fault is no longer the last step's own.
        self.case = case
        self.changes += 1
        if self._progress:
            self._progress(case.describe_size())
        return True


def _last_step(case: Case, passes: Sequence[Pass], settings: Settings) -> tuple[Snapshot, Event, Verdict] | None:
    """The program before it, what happened, and the verdict. None if the passes do not get that far."""
    snapshots, events = run_passes(case.first, passes, WeightPool())
    if case.second:
        snapshots, events = [case.first, case.second], [Event("")]
    if case.backends:
        snapshots, events = [replace(case.first, backend=each) for each in case.backends], [Event("")]
    if events[-1].is_interrupt:
        raise KeyboardInterrupt
    if sum(event.applied is not None for event in events) < len(passes):
        return None
    return snapshots[-2], events[-1], events[-1].judge(snapshots[-2], snapshots[-1], settings)


def _is_bad(case: Case, passes: Sequence[Pass], settings: Settings) -> bool:
    last = _last_step(case, passes, settings)
    return last is not None and last[2].bad


def _budget_near(case: Case) -> Budget:
    """A smaller program may loop forever, so each gets only a few times the steps that the original took."""
    first, run = case.first, Run()
    if case.inputs is not None:
        run = Probe(first.module).probe([case.inputs[name] for name in first.convention.inputs], Budget.in_full())
    if isinstance(run.error, LimitError):  # Only the VM ran it to its end.
        return replace(Budget.in_full(), steps=4 * len(first.flow.exprs))
    return Budget(4 * (run.steps + len(first.flow.exprs)), 4 * run.dynamic_bytes + 2**24)


def counterexample_by(names: list[str], before: Snapshot, verdict: Verdict) -> NamedInputs:
    """The verdict's counterexample, keyed by `names`, the inputs of the trace's first program. It may be partial."""
    if verdict.counterexample is None or verdict.function != "main":
        return {}
    own, found = before.convention.inputs, verdict.counterexample
    sources = before.sources_among([name for name in names if name not in before.convention.defaults]) or ()
    overridden = {name: value for name, value in found.items() if name in before.convention.defaults}
    return {source: found[name] for source, name in zip(sources, own, strict=False)} | overridden


def minimise(items: list[Item], holds: Callable[[list[Item]], bool]) -> list[Item]:
    """Drop ever smaller runs of items while the rest still `holds`, until no single one can go."""
    size = len(items)
    while items:
        count, start = len(items), 0
        while start < len(items):
            rest = items[:start] + items[start + size :]
            if holds(rest):
                items = rest
            else:
                start += size
        if size == 1 and len(items) == count:
            break
        size = max(min(size, len(items)) // 2, 1)
    return items


def neighbourhoods(seeds: set[Item], neighbours: Mapping[Item, set[Item]]) -> Iterator[set[Item]]:
    """The seeds, and then all within 1, 2, 4 … edges of them, while that is no more than half of the graph."""
    reached, frontier, radius = set(seeds), set(seeds), 0
    while frontier and 2 * len(reached) <= max(len(neighbours), 8):
        if radius & (radius - 1) == 0:
            yield set(reached)
        frontier = {other for item in frontier for other in neighbours[item]} - reached
        reached |= frontier
        radius += 1


def resizings(
    inputs: Mapping[str, Sequence[int]], weights: Sequence[Sequence[int]]
) -> Iterator[tuple[Resize, dict[int, int]]]:
    """Ways to make tensors smaller, each with the sizes that it changes throughout.

    Either one size changes wherever it appears, as channels must, or one axis of one input does.
    """
    sizes = sorted({size for shape in (*inputs.values(), *weights) for size in shape}, reverse=True)
    for size in sizes:
        for smaller in _smaller(size):
            yield _everywhere({size: smaller}), {size: smaller}
    for name, shape in inputs.items():
        for axis, size in enumerate(shape):
            for smaller in _smaller(size):
                yield _on_axis(name, axis, smaller), {}


def _smaller(size: int) -> list[int]:
    return [each for each in dict.fromkeys((1, 2, 4, size // 2)) if 0 < each < size]


def _everywhere(sizes: dict[int, int]) -> Resize:
    return lambda name, shape: tuple(sizes.get(size, size) for size in shape)


def _on_axis(target: str, axis: int, size: int) -> Resize:
    return lambda name, shape: (*shape[:axis], size, *shape[axis + 1 :]) if name == target else tuple(shape)


def cropped(array: Array, shape: Sequence[int]) -> Array:
    return np.array(array[tuple(slice(size) for size in shape)])


def _rounded(value: Value, decimals: int) -> Value:
    def rounded(leaf: Any) -> Any:
        if not (isinstance(leaf, np.ndarray) and is_float(leaf.dtype)):
            return leaf
        return np.asarray(leaf.astype(np.float64).round(decimals) + 0.0).astype(leaf.dtype)

    return map_tensors(value, rounded)

"""The smallest failing case so far, the test of a smaller one, and ways to propose them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from workbench.debug.experiment import ROUNDING_NOTE
from workbench.debug.probe import Budget, Probe, Run
from workbench.debug.running import Progress, run_passes
from workbench.debug.second_opinion import checker_complaint
from workbench.debug.settings import Settings
from workbench.debug.snapshot import Snapshot, Subject
from workbench.debug.step import Event, judge
from workbench.debug.stored_model import WeightPool
from workbench.debug.verdict import Verdict
from workbench.errors import WorkbenchError
from workbench.interpreter.values import Value, map_tensors
from workbench.ir import Array
from workbench.transform import Pass
from workbench.wording import count_text

Item = TypeVar("Item")
NamedInputs = dict[str, Value]
Resize = Callable[[str, Sequence[int]], tuple[int, ...]]
_TRIALS_AFTER_RESIZING = 8


def failure_key(event: Event, verdict: Verdict) -> Hashable:
    """Equal for two failures of one pass that look like the same fault."""
    if event.failure:
        return verdict.kind, event.failure.cause
    if verdict.kind == "invalid":
        return verdict.kind, verdict.reason.partition(":")[0]
    now_fails = verdict.results is not None and verdict.results[1] is None
    return verdict.kind, now_fails, verdict.is_confirmed, ROUNDING_NOTE in verdict.notes


class Search:
    """The last of `passes` is the guilty one. `inputs` is None if the program cannot be run."""

    def __init__(
        self,
        first: Snapshot,
        inputs: NamedInputs | None,
        passes: list[Pass],
        key: Hashable,
        settings: Settings,
        progress: Progress | None,
    ) -> None:
        self.first, self.inputs, self.passes = first, inputs, passes
        self.changes = 0
        self._key, self._progress = key, progress
        self._settings = replace(settings, budget=_budget_near(first, inputs))
        self._must_pass_checker = first.model is not None and checker_complaint(first.model) is None

    def try_program(self, program: Subject, inputs: NamedInputs | None, is_resized: bool = False) -> bool:
        """Take this program as the new best if it fails in the same way."""
        try:
            first = Snapshot.open(program, WeightPool())
        except WorkbenchError:
            return False
        if self._must_pass_checker and first.model and checker_complaint(first.model):
            return False
        if inputs is not None:
            inputs = {name: inputs[name] for name in first.input_names()}
        return self._try(first, inputs, self.passes, _TRIALS_AFTER_RESIZING if is_resized else 0)

    def try_passes(self, passes: list[Pass]) -> bool:
        return self._try(self.first, self.inputs, passes, 0)

    def shrink_passes(self) -> None:
        *earlier, guilty = self.passes
        minimise(list(range(len(earlier))), lambda kept: self.try_passes([*(earlier[each] for each in kept), guilty]))

    def simplify_inputs(self) -> None:
        """Round numbers are easier to follow by hand."""
        for decimals in (0, 2) if self.inputs else ():
            rounded = {name: _rounded(value, decimals) for name, value in (self.inputs or {}).items()}
            if self._try(self.first, rounded, self.passes, 0):
                return

    def _try(self, first: Snapshot, inputs: NamedInputs | None, passes: list[Pass], made_up: int) -> bool:
        snapshots, events = run_passes(first, passes, WeightPool())
        if events[-1].is_interrupt:
            raise KeyboardInterrupt
        if sum(event.applied is not None for event in events) < len(passes):
            return False
        settings = replace(self._settings, given=[] if inputs is None else [inputs], most_trials=made_up)
        verdict = judge(events[-1], snapshots[-2], snapshots[-1], settings)
        if failure_key(events[-1], verdict) != self._key:
            return False
        if inputs is not None:
            inputs = {**inputs, **counterexample_by(list(inputs), snapshots[-2], verdict)}
        self.first, self.inputs, self.passes = first, inputs, passes
        self.changes += 1
        if self._progress:
            self._progress(describe_size(first, passes))
        return True


def _budget_near(first: Snapshot, inputs: NamedInputs | None) -> Budget:
    """Many a smaller program never ends, so none gets much more than the original needed."""
    run = Run() if inputs is None else Probe(first.module).probe(list(inputs.values()), Budget.in_full())
    return Budget(4 * (run.steps + len(first.flow.exprs)), 4 * run.dynamic_bytes + 2**24)


def counterexample_by(names: list[str], before: Snapshot, verdict: Verdict) -> NamedInputs:
    """As much of it as there is, by the names of the first program's inputs."""
    if verdict.counterexample is None:
        return {}
    return dict(zip(before.sources_among(names) or (), verdict.counterexample.values(), strict=False))


def count_nodes(snapshot: Snapshot) -> int:
    """Of the ONNX graph if there is one, and otherwise the nodes that compute something."""
    if snapshot.model:
        import onnx

        return len(onnx.load_from_string(snapshot.model.skeleton).graph.node)
    return len(snapshot.flow.nodes) - len(snapshot.module.functions)


def describe_size(snapshot: Snapshot, passes: Sequence[Pass]) -> str:
    return f"{count_text(count_nodes(snapshot), 'node')}, {count_text(len(passes), 'pass')}"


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
        is_float = isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"
        return np.asarray(leaf.astype(np.float64).round(decimals) + 0.0, leaf.dtype) if is_float else leaf

    return map_tensors(value, rounded)

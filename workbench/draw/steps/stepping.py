"""A place in a trace, and the ways to move from it. The stepper and the HTML report both show this."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from workbench.draw.graph.building import graph_of
from workbench.draw.graph.graph import Graph
from workbench.draw.graph.labels import seconds_text, shorten
from workbench.draw.inspector import Json
from workbench.draw.steps.changes import Side, StepGraphs, compare_graphs
from workbench.draw.steps.evidence import backend_names, rail_row, step_facts, verdict_state
from workbench.draw.steps.step_view import StepView
from workbench.errors import WorkbenchError
from workbench.ir import Expr, IRModule
from workbench.transform import Pass

if TYPE_CHECKING:
    from workbench.debug import Step, Trace

_COMPARISONS_KEPT = 8
_LARGE = 5000


@dataclass(frozen=True)
class PipelineEntry:
    """A pass of the pipeline, which may be switched off."""

    step: Pass
    is_on: bool = True
    key: int = field(default_factory=count().__next__, compare=False)


class Stepping:
    """`view` shows the snapshots `span`, which are those around one step unless two others are compared."""

    def __init__(self, trace: "Trace", index: int | None = None, on_demand: bool = False) -> None:
        """With `on_demand`, only the step in sight is looked at: a pass may have thousands of rewrites."""
        if not trace.steps:
            raise WorkbenchError("this trace has no steps; give it at least one pass")
        self.entries = None if trace.passes is None else [PipelineEntry(each) for each in trace.passes]
        self.whole, self.color_by, self.on_demand = False, "none", on_demand
        self._counted: set[Step] = set()
        self._timings: dict[Step, tuple[float, float]] = {}
        self._graphs: WeakValueDictionary[tuple[object, ...], Graph] = WeakValueDictionary()
        self._comparisons: dict[Step, StepGraphs] = {}
        self.side: Side = "before"
        self._trail: dict[int, list[Expr]] = {}  # By snapshot, what stands for the selected node.
        self._start(trace, index)

    @property
    def step(self) -> "Step":
        return self.view.step

    @property
    def selection(self) -> Expr | None:
        return self.view.drawings[self.side].selection

    def go_to(self, index: int) -> None:
        """Show one step. The selection follows its node there."""
        if not -len(self.trace.steps) <= index < len(self.trace.steps):
            raise WorkbenchError(f"there is no step {index}; the trace has {len(self.trace.steps)}")
        index %= len(self.trace.steps)
        self.compare(index, index + 1)

    def compare(self, first: int, last: int) -> None:
        """Show two snapshots: 0 is the input, and `n` the program after `n` steps."""
        if not 0 <= first < last <= len(self.trace.steps):
            raise WorkbenchError(
                f"cannot compare {first} with {last}: choose two of 0 to {len(self.trace.steps)}, in order"
            )
        step = self.trace.steps[first] if last == first + 1 else self.trace.between(first, last)
        self.view, self.span = StepView(step, self.whole, self._comparison_of(step)), (first, last)
        self.color(self.color_by)
        if self._trail:
            for drawing, at in zip(self.view.drawings.values(), self.span, strict=True):
                drawing.select(
                    next((node for node in self._followed_to(at)[::-1] if node in drawing.graph.place), None)
                )
            self.side = "before" if self.view.after.selection is None else "after"

    def go_to_first_bad(self) -> "Step | None":
        """Check steps until one is bad, and show its culprit."""
        bad = self.trace.first_bad
        if bad:
            self._trail = {}
            self.go_to(self.trace.steps.index(bad))
        return bad

    def select(self, side: Side, node: Expr | None) -> None:
        self.view.select(side, node)
        self.side, self._trail = side, {} if node is None else {self.span[side == "after"]: [node]}

    def show_whole(self, whole: bool) -> None:
        self.whole = whole
        self.view.show_whole(whole)

    def color(self, by: str) -> None:
        for drawing in self.view.drawings.values():
            drawing.color_by = by
        self.color_by = by

    def measure(self) -> tuple[float, float]:
        """The seconds that the VM takes to run the program, before and after this step."""
        self._timings[self.step] = self.step.measure()
        return self._timings[self.step]

    def retrace(self, entries: Sequence[PipelineEntry], show: PipelineEntry | None = None) -> None:
        """Run another pipeline. If that fails, this one stays."""
        passes = [entry.step for entry in entries if entry.is_on]
        if not passes:
            raise WorkbenchError("at least one pass must stay on")
        trace = self.trace.retrace(passes)
        wanted, self.entries = show.step.name if show else self.step.name, list(entries)
        same = [at for at, step in enumerate(trace.steps) if step.name == wanted]
        near = self.span[1] if show else self.span[0]
        self._start(trace, min(same, key=lambda at: abs(at - near), default=min(near, len(trace.steps) - 1)))

    def next_chore(self) -> Callable[[], object] | None:
        """The most pressing work that can be done ahead, on any thread: drawings nearby, then sizes, then verdicts."""
        last = self.span[1]
        ahead = self.trace.steps[last : last + 1]
        if not self.on_demand:
            ahead += [step for step in self.trace.steps[last:] if not step.is_noop][:1]
        steps = [self.step] if self.on_demand else [self.step, *self.trace.steps]
        chores: Iterator[Callable[[], object]] = chain(
            (partial(self._comparison_of, step) for step in ahead if step not in self._comparisons),
            (partial(self._count, step) for step in steps if step not in self._counted),
            (partial(getattr, step, "verdict") for step in steps if not step.has_verdict),
        )
        return next(chores, None)

    def rail_state(self) -> list[Json]:
        """A row for each step and for each pass. Most are both, but a pass may be off, and a step may be an export."""
        rows: list[Json] = []
        waiting = list(enumerate(self.entries or ()))

        def add_unrun(number: int) -> None:
            for at, entry in waiting[:number]:
                rows.append(
                    {
                        "name": shorten(entry.step.name, 80),
                        "step": None,
                        "entry": at,
                        "key": entry.key,
                        "isOn": entry.is_on,
                    }
                )
            del waiting[:number]

        for index, step in enumerate(self.trace.steps):
            is_noop = not self.on_demand and step.is_noop
            row = {
                **rail_row(step, step in self._counted),
                "step": index,
                "entry": None,
                "isOn": True,
                "isNoop": is_noop,
            }
            following = next((at for at, (_, entry) in enumerate(waiting) if entry.is_on), None)
            if following is not None and waiting[following][1].step.name == step.name:
                add_unrun(following)
                at, entry = waiting.pop(0)
                row.update(entry=at, key=entry.key)
            rows.append(row)
        add_unrun(len(waiting))
        return rows

    def step_state(self) -> Json:
        step, is_sized = self.step, self.step in self._counted and not self.step.is_noop
        facts = step_facts(step) if is_sized else []
        if step in self._timings:
            facts.append("runs in {} → {}".format(*map(seconds_text, self._timings[step])))
        if step.has_verdict and step.verdict.largest_error:
            facts.append(f"largest error {step.verdict.largest_error:.2g}")
        return {
            "name": shorten(step.name, 120),
            "span": list(self.span),
            "facts": facts,
            "rules": [[shorten(name, 60), times] for name, times in step.rules.items()] if is_sized else [],
            "verdict": verdict_state(step),
            "change": self.view.change,
            "hasResult": step.has_result,
            "backends": backend_names(step),
            "groups": [group._asdict() for group in self.view.groups],
            "isNoop": step.is_noop,
            "side": self.side,
            "whole": self.whole,
            "onDemand": self.on_demand,
        }

    def _start(self, trace: "Trace", index: int | None) -> None:
        self.trace = trace
        self._trail = {}
        self.go_to(self._opening_step() if index is None else index)

    def _followed_to(self, snapshot: int) -> list[Expr]:
        """As `Trace.follow`, but with no diff of a step that is not on the way."""
        for at in range(max(self._trail), snapshot):
            self._trail[at + 1] = self.trace.steps[at].carry(self._trail[at], is_forward=True)
        for at in reversed(range(snapshot, min(self._trail))):
            self._trail[at] = self.trace.steps[at].carry(self._trail[at + 1], is_forward=False)
        return self._trail[snapshot]

    def _opening_step(self) -> int:
        steps = self.trace.steps
        for step in steps:
            if step.has_verdict and step.verdict.bad:
                return step.index
        if len(self._comparison_of(steps[0]).before.items) > _LARGE:
            return 0  # The first diff would keep the user waiting.
        return next((step.index for step in steps if not step.is_noop), 0)

    def _count(self, step: "Step") -> None:
        if not step.is_noop:
            _ = step.change, step.rules
        self._counted.add(step)

    def _comparison_of(self, step: "Step") -> StepGraphs:
        known = self._comparisons.pop(step, None)  # So that it becomes the most recent.
        found = self._comparisons[step] = known or compare_graphs(step, self._graph_of)
        for old in list(self._comparisons)[:-_COMPARISONS_KEPT]:
            self._comparisons.pop(old, None)
        return found

    def _graph_of(self, module: IRModule) -> Graph:
        """One step's `after` is the next one's `before`."""
        key = module.contents()
        return self._graphs.get(key) or self._graphs.setdefault(key, graph_of(module))

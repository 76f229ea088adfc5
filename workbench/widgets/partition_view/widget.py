"""The partition view: its ticks, and the regions and transfers that follow from them."""

from collections.abc import Iterable
from typing import Any

import traitlets

from workbench.analysis import infer_types, op_counts
from workbench.backends import Backend, Hybrid
from workbench.backends.layout import BackendRegion, PartitionedModule, Transfer
from workbench.backends.report import Report
from workbench.draw import Drawing, Mark
from workbench.draw.graph.labels import amount_text, seconds_text, shape_text
from workbench.draw.inspector import Json
from workbench.draw.render.coloring import BACKEND_TONES
from workbench.interpreter.arguments import Inputs
from workbench.ir import Call, Dim, Expr, paused_gc, post_order, roots_of
from workbench.widgets.base import Subject, Widget, action, is_large, read_program
from workbench.widgets.inputs import InputChoices
from workbench.widgets.jobs import Jobs
from workbench.widgets.partition_view.assignment import Assignment

_MOST_ROWS = 500


class PartitionView(Widget):
    """Tick the operators that each backend may take, and see the regions and transfers. `hybrid` is the outcome.

    A call goes to the first of `backends` that has it ticked. `inputs` are for `run`, and are generated if not given.
    """

    script = "partition_view.js"

    _ticks: Any = traitlets.Dict().tag(sync=True)
    _partition: Any = traitlets.Dict().tag(sync=True)
    _chosen: Any = traitlets.Int(-1).tag(sync=True)

    def __init__(
        self,
        program: Subject,
        backends: Iterable[Backend | str] | None = None,
        inputs: Inputs | None = None,
        *,
        height: int = 540,
    ) -> None:
        module = infer_types(read_program(program))
        self.assignment = Assignment(module, backends)
        self._inputs, self._is_large = InputChoices(module, inputs), is_large(module)
        self._layout: PartitionedModule | None = None  # What is drawn.
        self._calls: list[Call] = []  # The call of each of its regions.
        self._jobs = Jobs(self, self._publish_ticks)
        super().__init__(height=height)
        if self._is_large:  # The browser asks for the regions once it has painted the program.
            self.show(Drawing(module))
            self._publish_ticks()
        else:
            self._follow_ticks()

    @property
    def hybrid(self) -> Hybrid:
        """The `Hybrid` backend for the operators that are ticked."""
        return self.assignment.hybrid

    @property
    def regions(self) -> list[BackendRegion]:
        """The subgraphs that each run on one backend."""
        return self.assignment.layout.regions

    @property
    def transfers(self) -> list[Transfer]:
        """The copies of tensors between backends."""
        return self.assignment.layout.transfers

    @action
    def tick(self, backend: str, operators: str | Iterable[str], is_ticked: bool = True) -> None:
        """Allow or forbid one operator, or several, on the backend with this label."""
        self.assignment.tick(backend, operators, is_ticked)
        self._follow_ticks()

    @action(busy="Compiling and running…")
    def run(self) -> Report:
        """Check every region against the interpreter, then time each."""
        self._jobs.perform("Partitioning…", self._redraw)
        self._partition = {**self._partition, "verdict": "", "times": []}
        values = self._inputs.values()
        compiled = self.hybrid.compile(self.assignment.module)
        compiled.check(*values)
        report = compiled.report(*values)
        seconds = [sum(report.seconds[region]) for region in compiled.regions]
        verdict = f"Agrees with the interpreter; {seconds_text(sum(seconds))} in the regions"
        self._partition = {**self._partition, "verdict": verdict, "times": [*map(seconds_text, seconds[:_MOST_ROWS])]}
        return report

    def selected(self, pane: str, expr: Expr | None) -> None:
        holders = (at for at, call in enumerate(self._calls) if expr is call or expr in post_order(call.op))
        self._chosen = next(holders, -1)

    @action
    def _select_row(self, index: int, is_region: bool) -> None:
        with self._lock:
            self.require_seen()
            assert self._layout is not None
            drawing = self.drawings["graph"]
            node = self._calls[index] if is_region else self._layout.transfers[index].node
            drawing.select(node if node in drawing.graph.place else None)
            self.show(drawing)
            self.selected("graph", node)

    @action
    def _follow_ticks(self) -> None:
        (self._jobs.add if self._is_large else self._jobs.perform)("Partitioning…", self._redraw)

    @paused_gc()
    def _redraw(self) -> None:
        layout = self.assignment.layout
        if layout is self._layout:
            return
        roots = roots_of(layout.module)
        call_of = {term.op: term for root in roots for term in post_order(root) if isinstance(term, Call)}
        calls = [call_of[region.function] for region in layout.regions]
        earlier = self._layout and self.drawings["graph"]
        drawing = earlier.redraw(layout.module) if earlier else Drawing(layout.module, color_by="backend")
        drawing.backends = list(self.assignment.backends)
        drawing.marks = {
            call: Mark(badge=region.name, note=region.reason)
            for call, region in zip(calls, layout.regions, strict=True)
        }
        table = _partition_table(layout, self._layout or layout, self._tones)
        with self._lock, self.hold_sync():
            self._layout, self._calls, self._chosen, self._partition = layout, calls, -1, table
            self.show(drawing)

    @property
    def _tones(self) -> dict[str, str]:
        return {label: BACKEND_TONES[at % len(BACKEND_TONES)] for at, label in enumerate(self.assignment.backends)}

    def _publish_ticks(self) -> None:
        assignment = self.assignment
        with self._lock:
            self._ticks = {
                "operators": [{"name": name, "count": len(calls)} for name, calls in sorted(assignment.calls.items())],
                "backends": [
                    {
                        "label": label,
                        "tone": tone,
                        "possible": sorted(assignment.possible[label]),
                        "ticked": sorted(assignment.ticks[label]),
                    }
                    for label, tone in self._tones.items()
                ],
                "isPartitioning": bool(self._jobs.activities),
            }


def _partition_table(layout: PartitionedModule, earlier: PartitionedModule, tones: dict[str, str]) -> Json:
    counts = [op_counts(region.function) for region in layout.regions]
    taken: dict[str, set[str]] = {label: set() for label in tones}
    for region, count in zip(layout.regions, counts, strict=True):
        taken[region.label].update(count)
    return {
        "taken": {label: sorted(names) for label, names in taken.items()},
        "totals": [*map(_total, ("regions", "transfers", "moved"), _totals(layout), _totals(earlier))],
        "regions": [
            {
                "name": region.name,
                "label": region.label,
                "tone": tones[region.label],
                "operators": ", ".join(name if n == 1 else f"{n}× {name}" for name, n in counts[at].most_common()),
                "reason": region.reason,
            }
            for at, region in enumerate(layout.regions[:_MOST_ROWS])
        ],
        "transfers": [
            {"route": f"{each.source} → {each.target}", "shape": shape_text(each.type), "size": _size(each.bytes)}
            for each in layout.transfers[:_MOST_ROWS]
        ],
    }


def _totals(layout: PartitionedModule) -> tuple[int, int, Dim]:
    return len(layout.regions), len(layout.transfers), sum(each.bytes for each in layout.transfers)


def _size(size: Dim) -> str:
    return amount_text(size, "B")


def _total(name: str, now: Dim, earlier: Dim) -> Json:
    text = _size if name == "moved" else str
    change = now - earlier
    return {
        "name": name.removesuffix("s") if now == 1 else name,
        "text": text(now),
        "change": f"{'+' if change > 0 else '−'}{text(abs(change))}" if isinstance(change, int) and change else "",
    }

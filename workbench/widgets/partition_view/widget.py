"""Splitting a program over backends by ticking operators."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import traitlets

from workbench.analysis import infer_types, op_counts
from workbench.backends import Backend, Hybrid
from workbench.backends.layout import Region, Transfer
from workbench.backends.report import Report
from workbench.draw import Drawing, Mark
from workbench.draw.graph.labels import amount_text, seconds_text, shape_text
from workbench.draw.inspector import Json
from workbench.draw.render.coloring import BACKEND_TONES
from workbench.interpreter.arguments import Inputs
from workbench.ir import Call, Dim, Expr, IRModule, Program, post_order, roots_of
from workbench.widgets.base import Widget, action
from workbench.widgets.inputs import InputChoices
from workbench.widgets.partition_view.assignment import Assignment

_MOST_ROWS = 500


class PartitionView(Widget):
    """Tick the operators that each backend may take, and see the regions and transfers. `hybrid` is the outcome.

    A call goes to the first of `backends` that has it ticked. `inputs` are for `run`, and are made up if not given.
    """

    script = "partition_view.js"
    styles = ("studio.css", "partition_view.css")

    _partition: Any = traitlets.Dict().tag(sync=True)
    _chosen: Any = traitlets.Int(-1).tag(sync=True)

    def __init__(
        self,
        program: Program,
        backends: Iterable[Backend | str] | None = None,
        inputs: Inputs | None = None,
        *,
        height: int = 540,
    ) -> None:
        module = infer_types(program)
        self._inputs = InputChoices(module, inputs)
        super().__init__(height=height)
        self.open_with(module, "Partitioning…", lambda: self._assign(module, backends))

    @property
    def assignment(self) -> Assignment:
        self.finish_opening()
        return self._assignment

    @property
    def hybrid(self) -> Hybrid:
        return self.assignment.hybrid

    @property
    def regions(self) -> list[Region]:
        return self.assignment.layout.regions

    @property
    def transfers(self) -> list[Transfer]:
        return self.assignment.layout.transfers

    @action(busy="Partitioning…")
    def tick(self, backend: str, operators: str | Iterable[str], is_ticked: bool = True) -> None:
        """Allow or forbid one operator, or several, on the backend with this label."""
        earlier = self._totals()
        self.assignment.tick(backend, operators, is_ticked)
        self._earlier = earlier
        self._redraw()

    @action(busy="Compiling and running…")
    def run(self) -> Report:
        """Check every region against the interpreter, then time each."""
        values = self._inputs.values()
        compiled = self.hybrid.compile(self.assignment.module)
        compiled.check(*values)
        report = compiled.report(*values)
        self._publish([sum(report.seconds[region]) for region in compiled.regions])
        return report

    def selected(self, pane: str, expr: Expr | None) -> None:
        holders = (at for at, call in enumerate(self._calls) if expr is call or expr in post_order(call.op))
        self._chosen = next(holders, -1)

    @action
    def _select_region(self, index: int) -> None:
        self._select(self._calls[index])

    @action
    def _select_transfer(self, index: int) -> None:
        self._select(self.transfers[index].node)

    def _assign(self, module: IRModule, backends: Iterable[Backend | str] | None) -> None:
        self._assignment = Assignment(module, backends)
        self._earlier = self._totals()
        self._redraw()

    def _select(self, node: Expr | None) -> None:
        drawing = self.drawings["graph"]
        drawing.select(node if node in drawing.graph.place else None)
        self.show(drawing)
        self.selected("graph", node)

    def _totals(self) -> tuple[int, int, Dim]:
        return len(self.regions), len(self.transfers), sum(each.bytes for each in self.transfers)

    def _redraw(self) -> None:
        module, earlier = self.assignment.layout.module, self.drawings.get("graph")
        call_of = {term.op: term for root in roots_of(module) for term in post_order(root) if isinstance(term, Call)}
        self._calls = [call_of[region.function] for region in self.regions]
        drawing = earlier.redraw(module) if earlier else Drawing(module, color_by="backend")
        drawing.backends = list(self.assignment.backends)
        drawing.marks = {
            call: Mark(badge=region.name, note=region.reason)
            for call, region in zip(self._calls, self.regions, strict=True)
        }
        with self.hold_sync():
            self._chosen = -1
            self.show(drawing)
            self._publish()

    def _publish(self, seconds: list[float] | None = None) -> None:
        assignment = self.assignment
        tones = {label: BACKEND_TONES[at % len(BACKEND_TONES)] for at, label in enumerate(assignment.backends)}
        counts = [op_counts(region.function) for region in self.regions]
        taken: dict[str, Counter[str]] = {label: Counter() for label in tones}
        for region, count in zip(self.regions, counts, strict=True):
            taken[region.label].update(count)
        self._partition = {
            "operators": [{"name": name, "count": len(calls)} for name, calls in sorted(assignment.calls.items())],
            "backends": [
                {
                    "label": label,
                    "tone": tone,
                    "possible": sorted(assignment.possible[label]),
                    "ticked": sorted(assignment.ticks[label]),
                    "taken": sorted(taken[label]),
                }
                for label, tone in tones.items()
            ],
            "totals": [*map(_total, ("regions", "transfers", "moved"), self._totals(), self._earlier)],
            "regions": [
                {
                    "name": region.name,
                    "label": region.label,
                    "tone": tones[region.label],
                    "operators": ", ".join(name if n == 1 else f"{n}× {name}" for name, n in counts[at].most_common()),
                    "reason": region.reason,
                    "time": seconds_text(seconds[at]) if seconds else "",
                }
                for at, region in enumerate(self.regions[:_MOST_ROWS])
            ],
            "transfers": [
                {"route": f"{each.source} → {each.target}", "shape": shape_text(each.type), "size": _size(each.bytes)}
                for each in self.transfers[:_MOST_ROWS]
            ],
            "verdict": f"Agrees with the interpreter; {seconds_text(sum(seconds))} in regions" if seconds else "",
        }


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

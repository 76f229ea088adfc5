"""One step as two drawings, opened where it changed something."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.draw.drawing import Drawing
from workbench.draw.graph.labels import shorten
from workbench.draw.graph.parts import items_of
from workbench.draw.inspector import Json
from workbench.draw.render.coloring import Mark
from workbench.draw.render.svg import side_by_side
from workbench.draw.steps.changes import SIDES, Comparison, Side, compare_graphs, paginate
from workbench.draw.steps.evidence import partings_of
from workbench.draw.steps.listings import Numbered, near_changes, paired_lines
from workbench.errors import WorkbenchError
from workbench.ir import Expr, paused_gc

if TYPE_CHECKING:
    from workbench.debug import Step

_MOST_LINES = 2500
_LONGEST_LINE = 600
_CONTEXT = 3
_MOST_REGROUPED = 24
_WEIGHT = re.compile(r"meta\[relay\.Constant\]\[(\d+)\](?: /\* ty=Tensor\[\(([\d, ]*)\), (\w+)\] \*/)?")
_REMOVED, _ADDED = Mark("red", "− removed"), Mark("green", "+ added")


class StepView:
    """The drawings `before` and `after`, with the step's `changes` marked, and its culprits once it has a verdict."""

    @paused_gc()
    def __init__(self, step: "Step", whole: bool = False, comparison: Comparison | None = None) -> None:
        self.step = step
        comparison = comparison or compare_graphs(step)
        graphs, self.changes = (comparison.before, comparison.after), comparison.changes
        self.before, self.after = (Drawing(graph, color_by="none", focus=()) for graph in graphs)
        self.drawings: dict[Side, Drawing] = {"before": self.before, "after": self.after}
        self.pages = paginate(self.changes)
        self.change = 0
        """The index of the change that is pointed at."""
        self._whole, self._shows_verdict = whole, False
        self._page: range | None = None
        if not step.is_noop:
            self._mark_changes()
        if whole or not self.changes:
            self.show_whole(whole)
        self.go_to_change(0)
        self.show_verdict()

    def go_to_change(self, index: int) -> None:
        """Point at a change, and bring it into sight. Past either end it starts again from the other."""
        if not self.changes:
            return
        self.change = index % len(self.changes)
        page = next(each for each in self.pages if self.change in each)
        for side, drawing in self.drawings.items():
            if page != self._page and not self._whole:
                drawing.focus([node for at in page for node in self._around(at, side)])
            drawing.current = self._around(self.change, side)
            for node in drawing.current:
                drawing.reveal(node)
        self._page = page

    def show_whole(self, whole: bool) -> None:
        """Both programs in full, folded into layers; or only the neighbourhood of the changes."""
        self._whole, self._page = whole, None
        for drawing in self.drawings.values():
            if whole or not self.changes:
                drawing.focus(None)
        self.go_to_change(self.change)
        for drawing in self.drawings.values():
            drawing.select(drawing.selection)

    def show_verdict(self) -> bool:
        """If the verdict has come since the last call, mark its culprits and say so."""
        if self._shows_verdict or not self.step.has_verdict:
            return False
        self._shows_verdict, verdict = True, self.step.verdict
        self.before.errors = dict(verdict.node_errors)
        if verdict.node_errors:
            matching = self.step.diff.matching
            self.after.errors = {matching[old]: error for old, error in verdict.node_errors.items() if old in matching}
        for parting in verdict.partings:
            # A removed node's counterpart may be only its operand, which has done nothing wrong.
            twin = parting.counterpart
            is_bystander = twin not in self.after.marks and self.step.diff.matching.get(parting.node) is not twin
            for drawing, node in ((self.before, parting.node), (self.after, None if is_bystander else twin)):
                if node is not None:
                    earlier = drawing.marks.get(node, Mark())
                    badge = ", ".join(filter(None, ("✕ culprit", earlier.badge.lstrip("+−~ "))))
                    drawing.marks[node] = Mark("red", badge, earlier.note or "the values first part here", ring=True)
        if self.change == 0 and self.before.selection is self.after.selection is None:
            self.go_to_culprit()
        return True

    def go_to_culprit(self, index: int = 0) -> None:
        """Point at the node where the values first part, if the verdict names one."""
        for parting in partings_of(self.step)[index : index + 1]:
            sought = {parting.node, parting.counterpart}
            for at, change in enumerate(self.changes):
                if sought & {*change.before, *change.after}:
                    self.go_to_change(at)
                    break
            for drawing, node in ((self.before, parting.node), (self.after, parting.counterpart)):
                if node in drawing.graph.place:
                    drawing.reveal(node)
                    drawing.current = [node, *drawing.current]

    def select(self, side: Side, node: Expr | None) -> None:
        """Select a node of one side, and on the other what stands for it."""
        if side not in SIDES:
            raise WorkbenchError(f"a side is 'before' or 'after', not {side!r}")
        if node is not self.drawings[side].selection:
            self.drawings[side].select(node)
        other = self.after if side == "before" else self.before
        other.select(next(iter(self.counterparts(side, node)), None) if node else None)

    def counterparts(self, side: Side, node: Expr) -> list[Expr]:
        """What stands on the other side for a node of `side`."""
        if self.step.is_noop and self.before.graph is self.after.graph:
            return [node]
        found = self.step.diff.forward(node) if side == "before" else self.step.diff.backward(node)
        place = (self.after if side == "before" else self.before).graph.place
        return sorted((each for each in found if each in place), key=lambda each: -items_of(place[each])[-1].index)

    def svg(self) -> str:
        """The two drawings side by side under a headline, as one SVG document."""
        verdict = f"{self.step.verdict.kind}: {self.step.verdict.reason}" if self.step.has_verdict else ""
        return side_by_side(
            shorten(self.step.name, 60),
            shorten(verdict, 110),
            {side.title(): drawing.picture_state()["svg"] for side, drawing in self.drawings.items()},
        )

    def _repr_svg_(self) -> str:
        return self.svg()

    @cached_property
    def text_state(self) -> Json:
        """Rows of `[before, after]`, each `[number, text, id, change]` or None. A number stands for lines left out."""
        change_of = {
            (side, node): at
            for at, change in enumerate(self.changes)
            for side in SIDES
            for node in getattr(change, side)
        }

        def cell(side: Side, numbered: Numbered | None) -> list[object] | None:
            if numbered is None:
                return None
            number, line = numbered
            place = self.drawings[side].graph.place
            node = next((each for each in line.nodes if each in place), None)
            id_ = node and items_of(place[node])[-1].id
            return [
                number,
                shorten(_WEIGHT.sub(_weight_text, line.text), _LONGEST_LINE),
                id_,
                change_of.get((side, node)),
            ]

        pairs = paired_lines(self.step)
        near = near_changes(pairs, _CONTEXT) if len(pairs) > _MOST_LINES else range(len(pairs))
        rows: list[int | list[object]] = []
        for at, pair in enumerate(pairs):
            if (at in near or not near) and len(rows) < _MOST_LINES:
                rows.append([cell("before", pair.before), cell("after", pair.after), pair.is_same])
            elif rows and isinstance(rows[-1], int):
                rows[-1] += 1
            else:
                rows.append(1)
        return {"rows": rows}

    def _mark_changes(self) -> None:
        diff = self.step.diff
        self.before.marks.update(dict.fromkeys(diff.removed, _REMOVED))
        self.after.marks.update(dict.fromkeys(diff.added, _ADDED))
        for old, new in diff.changed:
            self.before.marks[old] = self.after.marks[new] = Mark("amber", "~ changed", diff.explain(old, new))

    def _around(self, index: int, side: Side) -> list[Expr]:
        """A change's nodes on one side, or where it has none, the place where it happened."""
        own: list[Expr] = getattr(self.changes[index], side)
        if own:
            return own
        other: Side = "after" if side == "before" else "before"
        place = self.drawings[other].graph.place
        edited = [item for node in getattr(self.changes[index], other) for item in items_of(place[node])]
        regrouped = [item.node for item in edited if item.node not in self.drawings[other].marks][:_MOST_REGROUPED]
        inputs = [each.source.node for each in edited[0].inputs if each.source]
        for nodes in (regrouped, [edited[-1].node], inputs):
            if found := [twin for node in nodes for twin in self.counterparts(other, node)[:1]]:
                return list(dict.fromkeys(found))
        return [item.node for item in self.drawings[side].graph.items[-1:]]


def _weight_text(found: re.Match[str]) -> str:
    """Relay's notation for a weight would fill half the line."""
    index, dims, dtype = found.groups()
    shape = f"⟨{dims.replace(', ', '×')}{'' if dtype == 'float32' else f' {dtype}'}⟩" if dtype else ""
    return f"meta[{index}]{shape}"

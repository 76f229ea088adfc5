"""One step as two drawings, opened where it changed something."""

from functools import cached_property
from typing import TYPE_CHECKING

from workbench.draw.drawing import Drawing
from workbench.draw.graph.labels import shorten
from workbench.draw.graph.parts import items_of, last_item
from workbench.draw.inspector import Json
from workbench.draw.render.coloring import Mark, type_error_mark
from workbench.draw.render.svg import side_by_side
from workbench.draw.steps.changes import SIDES, Side, StepGraphs, compare_graphs, paginate
from workbench.draw.steps.evidence import backend_names, partings_of
from workbench.draw.steps.groups import group_changes
from workbench.draw.steps.text_view import TextView
from workbench.errors import WorkbenchError
from workbench.ir import Expr, paused_gc

if TYPE_CHECKING:
    from workbench.debug import Step

_MOST_REGROUPED = 24
_REMOVED, _ADDED = Mark("red", "− removed"), Mark("green", "+ added")


class StepView:
    """The drawings `before` and `after`, with the step's `changes` marked, and its culprits once it has a verdict."""

    @paused_gc()
    def __init__(self, step: "Step", whole: bool = False, comparison: StepGraphs | None = None) -> None:
        self.step = step
        self._comparison = comparison = comparison or compare_graphs(step)
        graphs, self.changes = (comparison.before, comparison.after), comparison.changes
        self.before, self.after = (Drawing(graph, color_by="none", focus=()) for graph in graphs)
        self.drawings: dict[Side, Drawing] = {"before": self.before, "after": self.after}
        self.pages = paginate(self.changes)
        self.groups = group_changes(comparison, step.verdict if step.has_verdict else None)
        """The changes that are alike, the worst first."""
        self.change = 0
        """The index of the change that is pointed at."""
        self._whole, self._shows_verdict = whole, False
        self._page: range | None = None
        if not step.is_noop:
            self._mark_changes()
        if whole or not self.changes:
            self.show_whole(whole)
        self.go_to_change(self.groups[0].changes[0] if self.groups else 0)
        self._opening = self.change
        self.show_verdict()
        if (error := self.after.graph.type_error) and isinstance(error.node, Expr):
            self._point_at(None, error.node)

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
        self.groups = group_changes(self._comparison, verdict)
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
                    drawing.marks[node] = Mark("red", badge, earlier.note or "the values diverge here", ring=True)
        if verdict.kind == "invalid" and (error := self.step.error) and isinstance(error.node, Expr):
            self.after.marks[error.node] = type_error_mark(error)  # The pass may have left types that hide it.
            self._point_at(None, error.node)
        if self.change == self._opening and self.before.selection is self.after.selection is None:
            self.go_to_culprit()
        return True

    def go_to_culprit(self, index: int = 0) -> None:
        """Point at the node where the values diverge, if the verdict names one."""
        for parting in partings_of(self.step)[index : index + 1]:
            self._point_at(parting.node, parting.counterpart)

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
        return sorted((each for each in found if each in place), key=lambda each: -last_item(place[each]).index)

    def svg(self) -> str:
        """The two drawings side by side under a headline, as one SVG document."""
        verdict = f"{self.step.verdict.kind}: {self.step.verdict.reason}" if self.step.has_verdict else ""
        headings = [f"On {name}" for name in backend_names(self.step)] or ["Before", "After"]
        drawings = list(self.drawings.values())[: 1 + self.step.has_result]
        return side_by_side(
            shorten(self.step.name, 60),
            shorten(verdict, 110),
            [(heading, each.picture_state()["svg"]) for heading, each in zip(headings, drawings, strict=False)],
        )

    def _repr_svg_(self) -> str:
        return self.svg()

    @property
    def text_state(self) -> Json:
        """The text view, which always holds the lines of the selection and of the change that is pointed at."""
        for side, drawing in self.drawings.items():
            self._text.include(side, [drawing.selection, *drawing.current])
        return self._text.state()

    @cached_property
    def _text(self) -> TextView:
        return TextView(self.step, self._comparison)

    def _mark_changes(self) -> None:
        diff = self.step.diff
        self.before.marks.update(dict.fromkeys(diff.removed, _REMOVED))
        self.after.marks.update(dict.fromkeys(diff.added, _ADDED))
        for old, new in diff.changed:
            self.before.marks[old] = self.after.marks[new] = Mark("amber", "~ changed", diff.explain(old, new))
        for side, drawing in self.drawings.items():
            drawing.change_sites = [self._around(at, side)[-1] for at in range(len(self.changes))]

    def _point_at(self, old: Expr | None, new: Expr | None) -> None:
        for at, change in enumerate(self.changes):
            if old in change.before or new in change.after:
                self.go_to_change(at)
                break
        for drawing, node in ((self.before, old), (self.after, new)):
            if node is not None and node in drawing.graph.place:
                drawing.reveal(node)
                drawing.current = [node, *drawing.current]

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

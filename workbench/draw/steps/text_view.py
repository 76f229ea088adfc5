"""The stepper's text view as plain data."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from workbench.draw.graph.labels import shorten
from workbench.draw.graph.parts import last_item
from workbench.draw.inspector import Json
from workbench.draw.steps.changes import SIDES, Side, StepGraphs
from workbench.draw.steps.listings import Numbered, near_changes, paired_lines
from workbench.ir import Expr

if TYPE_CHECKING:
    from workbench.debug import Step

_MOST_LINES = 2500
_LONGEST_LINE = 600
_CONTEXT = 3
_WEIGHT = re.compile(r"meta\[relay\.Constant\]\[(\d+)\](?: /\* ty=Tensor\[\(([\d, ]*)\), (\w+)\] \*/)?")


class TextView:
    """Of a long text it holds the first changes, and the lines that have been asked for."""

    def __init__(self, step: "Step", comparison: StepGraphs) -> None:
        self._pairs = paired_lines(step)
        self._places = {"before": comparison.before.place, "after": comparison.after.place}
        self._change_of = {
            (side, node): at
            for at, change in enumerate(comparison.changes)
            for side in SIDES
            for node in getattr(change, side)
        }
        self._row_of = {
            (side, node): at
            for at, pair in enumerate(self._pairs)
            for side, numbered in zip(SIDES, pair, strict=True)
            for node in (numbered[1].nodes if numbered else ())
        }
        near = sorted(near_changes(self._pairs, _CONTEXT)) if len(self._pairs) > _MOST_LINES else []
        self._shown = set(near[:_MOST_LINES] or range(_MOST_LINES))
        self._state: Json | None = None

    def include(self, side: Side, nodes: Iterable[Expr | None]) -> None:
        for node in nodes:
            at = self._row_of.get((side, node)) if node else None
            if at is not None and at not in self._shown:
                self._shown.update(range(at - _CONTEXT, at + _CONTEXT + 1))
                self._state = None

    def state(self) -> Json:
        """Rows of `[before, after, is_same]`. A side is `[number, text, id, change]` or None.

        A number in place of a row stands for lines left out.
        """
        if self._state is None:
            rows: list[int | list[object]] = []
            for at, pair in enumerate(self._pairs):
                if at in self._shown:
                    rows.append([self._cell("before", pair.before), self._cell("after", pair.after), pair.is_same])
                elif rows and isinstance(rows[-1], int):
                    rows[-1] += 1
                else:
                    rows.append(1)
            self._state = {"rows": rows}
        return self._state

    def _cell(self, side: Side, numbered: Numbered | None) -> list[object] | None:
        if numbered is None:
            return None
        number, line = numbered
        place = self._places[side]
        node = next((each for each in line.nodes if each in place), None)
        text = shorten(_WEIGHT.sub(_weight_text, line.text), _LONGEST_LINE)
        return [number, text, node and last_item(place[node]).id, self._change_of.get((side, node))]


def _weight_text(found: re.Match[str]) -> str:
    """Relay's notation for a weight would fill half the line."""
    index, dims, dtype = found.groups()
    shape = f"⟨{dims.replace(', ', '×')}{'' if dtype == 'float32' else f' {dtype}'}⟩" if dtype else ""
    return f"meta[{index}]{shape}"

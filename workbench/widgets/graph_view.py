"""A program's graph to explore."""

import os
from collections.abc import Mapping
from typing import Any

import traitlets

from workbench.debug.frontend import is_foreign
from workbench.draw import Drawing, Mark
from workbench.formats.atomic import InputFiles
from workbench.ir import Expr, IRModule, Program
from workbench.widgets.base import Widget, read_program


class GraphView(Widget):
    """Pan, zoom, fold, search and inspect a module, an expression or a file. The options are those of `Drawing`.

    `selection` is the selected node: read it, set it, or `observe` it.
    """

    script = "graph_view.js"

    selection: Any = traitlets.Any(None)

    def __init__(
        self,
        program: Program | Drawing | str | os.PathLike[str],
        *,
        color_by: str = "kind",
        marks: Mapping[Expr, Mark] | None = None,
        times: Mapping[Expr, float] | None = None,
        errors: Mapping[Expr, float] | None = None,
        layers: str = "scope",
        height: int = 560,
    ) -> None:
        self._files = InputFiles()
        if not isinstance(program, Drawing) and (isinstance(program, str | os.PathLike) or is_foreign(program)):
            with self._files:
                program = read_program(program)
        if not isinstance(program, Drawing):
            program = Drawing(program, color_by=color_by, marks=marks, times=times, errors=errors, layers=layers)
        super().__init__(height=height)
        self.show(program)
        self.selection = program.selection
        if program.graph.type_error:
            self.error = str(program.graph.type_error)

    @property
    def drawing(self) -> Drawing:
        """What is shown. After changing it, call `show(view.drawing)`."""
        return self.drawings["graph"]

    @property
    def module(self) -> IRModule:
        """The program that is shown."""
        return self.drawing.module

    @module.setter
    def module(self, program: Program) -> None:
        self.show(self.drawing.redraw(program))
        self.selection = self.drawing.selection
        self.error = str(self.drawing.graph.type_error or "")

    @property
    def color_by(self) -> str:
        """What the nodes' colours show."""
        return self.drawing.color_by

    @color_by.setter
    def color_by(self, name: str) -> None:
        self.color_pane("graph", name)

    def search(self, text: str) -> list[Expr]:
        """The nodes that the search field would list."""
        return self.drawing.search(text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what is in sight as `.svg`, `.png` or `.dot`."""
        with self._files:
            self.drawing.save(path)

    def selected(self, pane: str, expr: Expr | None) -> None:
        self.selection = expr

    @traitlets.validate("selection")
    def _select(self, proposal: Any) -> Any:
        if proposal.value is not self.drawing.selection:
            self.drawing.select(proposal.value)
            self.show(self.drawing)
        return proposal.value

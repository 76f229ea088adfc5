"""All the widgets around one program."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ipywidgets
import traitlets

from workbench.debug import Step, Trace
from workbench.debug.frontend import is_foreign
from workbench.errors import WorkbenchError
from workbench.formats.atomic import InputFiles
from workbench.formats.files import SAVED_EXTENSIONS, module_download
from workbench.ir import IRModule, Program, as_module
from workbench.widgets.accuracy_view import AccuracyView
from workbench.widgets.base import Widget, action
from workbench.widgets.builder.widget import Builder
from workbench.widgets.graph_view import GraphView
from workbench.widgets.partition_view.widget import PartitionView
from workbench.widgets.pass_stepper import PassStepper
from workbench.widgets.project import EXAMPLES, Project
from workbench.widgets.still import display_with_still
from workbench.widgets.uploads import UploadingWidget, download_reply
from workbench.widgets.vm_panel.widget import VMPanel

TABS = ("Graph", "Build", "Passes", "Run", "Backends", "Accuracy")


class Workbench(ipywidgets.VBox):  # type: ignore[misc]
    """Look at, edit, trace, run and split one program: a module, an expression or a file. With none, build one.

    What is changed under Build is what the other tabs show. `view` is the widget of the tab that is open.
    """

    def __init__(self, program: Program | Trace | str | os.PathLike[str] | None = None, *, height: int = 560) -> None:
        self._input_files = InputFiles()
        with self._input_files:
            project = _as_project(program)
        self._height, self._views = height, dict[str, Any]()
        self._bar = _Bar(self)
        super().__init__([self._bar])
        self.add_class("wb-bench")
        self._open(project, "Graph" if project.module.functions else "Build")

    @property
    def module(self) -> IRModule:
        """The current program, with the edits made under Build."""
        self._take_edits()
        return self._project.module.snapshot()

    @module.setter
    def module(self, program: Program) -> None:
        self.load(program)

    @property
    def view(self) -> Widget | None:
        """None if the tab cannot show this program, and then the bar says why."""
        return self._views.get(self._tab)

    @property
    def tab(self) -> str:
        """The name of the open tab."""
        return self._tab

    @tab.setter
    def tab(self, name: str) -> None:
        if name not in TABS:
            raise WorkbenchError(f"there is no tab {name!r}; there are: {', '.join(TABS)}")
        self._take_edits()
        self._tab: str = name
        self._bar.error = ""
        self._bar.state = {"name": self._project.name, "pipeline": self._pipeline, "pipelines": self._project.pipelines}
        self._bar.tab = name
        with self._bar.reporting(WorkbenchError):
            if name not in self._views:
                self._views[name] = self._make_view(name)
        self.children = [self._bar, *filter(None, [self.view])]

    def load(self, program: Program | Trace | str | os.PathLike[str]) -> None:
        """Take another program, or a saved trace."""
        with self._input_files:
            project = _as_project(program)
        self._open(project)

    def close(self) -> None:
        """Close the widget and all its tabs."""
        for widget in [*self._views.values(), self._bar] if self.comm else ():
            widget.close()
        super().close()

    def _open(self, project: Project, tab: str | None = None) -> None:
        # The Builder stays, so that Undo there brings back what was built before.
        if builder := self._views.get("Build"):
            with suppress(WorkbenchError):  # Then the text stays in its pane.
                builder.take_typed_text()
            builder.editor.load(project.module, project)
            self._revision = builder.editor.revision
            builder.refresh()
        self._adopt(project)
        self.tab = "Passes" if project.saved_trace else tab or self._tab

    def _adopt(self, project: Project) -> None:
        self._project, self._pipeline = project, project.pipelines[0]
        self._discard(*(name for name in TABS if name != "Build"))

    def _take_edits(self) -> None:
        builder = self._views.get("Build")
        if builder and (revision := builder.editor.revision) is not self._revision:
            self._revision, origin = revision, revision.origin or self._project
            self._adopt(Project(origin.name, builder.module) if revision.is_edited or not revision.origin else origin)

    def _take_typed_text(self) -> None:
        if builder := self._views.get("Build"):
            builder.take_typed_text()

    def _show_name(self, _change: object) -> None:
        if origin := self._views["Build"].editor.revision.origin:
            self._bar.state = {**self._bar.state, "name": origin.name}

    def _file(self, suffix: str) -> tuple[str, bytes]:
        """The name and contents of a download, with the Builder's unused nodes if the format can hold them."""
        module, name = self.module, Path(self._project.name).stem + suffix
        builder = self._views.get("Build")
        if builder and builder.editor.draft.all_loose:
            module = builder.editor.module_for(name)
        return module_download(module, name)

    def _discard(self, *names: str) -> None:
        stale = [self._views.pop(name) for name in names if name in self._views]
        self.children = [child for child in self.children if child not in stale]
        for view in stale:
            view.close()

    def _choose_pipeline(self, name: str) -> None:
        self._pipeline = name
        self._discard("Passes")
        self.tab = "Passes"

    def _open_accuracy(self, step: Step) -> None:
        view = AccuracyView(step, height=self._height)
        self._discard("Accuracy")
        self._views["Accuracy"] = view
        self.tab = "Accuracy"

    def _make_view(self, name: str) -> Widget:
        module = self._project.module
        if name == "Build":
            builder = Builder(module, height=self._height)
            self._revision = builder.editor.revision
            self._revision.origin, builder._input_files = self._project, self._input_files
            builder.observe(self._show_name, "_program")
            return builder
        if not module.functions:
            raise WorkbenchError("there is no program yet: build one, upload one, or choose an example")
        if name == "Passes":
            stepper = PassStepper(
                self._project.trace(self._pipeline), on_accuracy=self._open_accuracy, height=self._height
            )
            stepper.on_swap = lambda swapped: self._open(Project.of_trace(swapped))
            return stepper
        if name == "Accuracy":
            return AccuracyView(self._project.lowering_step(), height=self._height)
        makers: dict[str, Callable[..., Widget]] = {"Graph": GraphView, "Run": VMPanel, "Backends": PartitionView}
        return makers[name](module, height=self._height)

    def __repr__(self) -> str:
        return "<Workbench>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        picture = self.view.picture() if self.view else ""
        return {**super()._repr_mimebundle_(**options), **({"image/svg+xml": picture} if picture else {})}

    def _ipython_display_(self) -> None:
        display_with_still(self._repr_mimebundle_(), {})


class _Bar(UploadingWidget):
    script = "bench.js"

    tab = traitlets.Unicode().tag(sync=True)
    state: Any = traitlets.Dict().tag(sync=True)
    menus: Any = traitlets.Dict().tag(sync=True)

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        super().__init__(menus={"tabs": TABS, "examples": list(EXAMPLES), "formats": SAVED_EXTENSIONS})

    @action(busy="Opening…")
    def choose_tab(self, name: str) -> None:
        if name != "Build":
            self._bench._take_typed_text()
        self._bench.tab = name

    @action(busy="Running the passes…")
    def choose_pipeline(self, name: str) -> None:
        self._bench._choose_pipeline(name)

    @action(busy="Opening…")
    def open_example(self, title: str) -> None:
        self._bench._open(Project.example(title))

    @action(busy="Opening…")
    def open_upload(self, names: list[str]) -> None:
        with self.uploaded(names) as paths:
            project = Project.open(paths)
        self._bench._open(project)

    @action(busy="Saving…")
    def download(self, suffix: str) -> dict[str, str]:
        self._bench._take_typed_text()
        return download_reply(*self._bench._file(suffix))


def _as_project(program: Program | Trace | str | os.PathLike[str] | None) -> Project:
    if isinstance(program, str | os.PathLike):
        return Project.open([program])
    if is_foreign(program):
        return Project.of_model(program)
    if isinstance(program, Trace):
        return Project.of_trace(program)
    return Project("program", IRModule() if program is None else as_module(program).snapshot())

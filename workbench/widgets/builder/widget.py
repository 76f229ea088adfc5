"""The Builder: its graph, text pane and toolbar, and the draft that it keeps."""

import itertools
import os
from pathlib import Path
from typing import Any

import traitlets

from workbench.draw import Drawing, Mark
from workbench.draw.inspector import Json
from workbench.errors import WorkbenchError
from workbench.formats.atomic import InputFiles
from workbench.formats.files import SAVED_EXTENSIONS, save_module
from workbench.interpreter import Interpreter
from workbench.ir import Expr, IRModule, Program
from workbench.widgets.base import Subject, Widget, action, read_program
from workbench.widgets.builder.editor import Editor
from workbench.widgets.builder.history import Revision
from workbench.widgets.builder.node_forms import Values, text_field
from workbench.widgets.builder.palette import operator_palette
from workbench.widgets.builder.recovery import Recovery
from workbench.widgets.builder.side_panel import SidePanel
from workbench.widgets.inputs import InputChoices, value_sections
from workbench.widgets.jobs import Jobs

_MOST_STEPS = 500_000  # The Run button has no Stop, so a long run belongs in the VM panel.
_TYPED = "typed_text"  # Among the `attrs` of a kept draft.


class Builder(Widget):
    """Build a program with no code, from nothing or from a module, an expression or a file. `module` is the result.

    `editor` does the same from Python. After using it, call `refresh`.
    """

    script = "builder.js"

    _palette: Any = traitlets.List().tag(sync=True)
    _form: Any = traitlets.Dict().tag(sync=True)
    _program: Any = traitlets.Dict().tag(sync=True)
    _typed: Any = traitlets.Dict().tag(sync=True)  # Text that is not applied yet, and the revision that it began from.
    _offered: Any = traitlets.Float(None, allow_none=True).tag(sync=True)

    def __init__(self, program: Subject | None = None, *, height: int = 600) -> None:
        self._input_files = InputFiles()
        with self._input_files:
            module = IRModule() if program is None else read_program(program)
        self.editor = Editor(module)
        self.result: Any = None
        """What the Run button last computed."""
        self._panel = SidePanel(self.editor, self._show_form, self._redraw)
        self._revisions: dict[int, Revision] = {}  # By number, those whose text the browser has been given.
        self._saved_as: str | None = None
        self._recovery: Recovery | None = None
        self._to_keep: list[IRModule] = []
        self._jobs = Jobs(self, lambda: None)
        super().__init__(height=height, _palette=operator_palette())
        self.open_with(module, "Listing the program…", self._begin_showing)

    @property
    def module(self) -> IRModule:
        """The program, without nodes that lead to no output. Setting it is an edit, which can be undone."""
        return self.editor.module

    @module.setter
    def module(self, program: Program) -> None:
        self.editor.load(program)
        self.refresh()

    @action
    def python(self) -> str:
        """The Python that builds `module`."""
        return self.editor.python()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program in the format that the extension names. Unused nodes are kept if the format can."""
        with self._input_files:
            save_module(self.editor.module_for(path), path)

    def refresh(self, selection: Expr | None = None) -> None:
        """Show what `editor` holds now."""
        self._panel.close_form()
        self._redraw(selection)

    @action
    def undo(self) -> None:
        """Undo the last edit."""
        self.editor.undo()
        self.refresh()

    @action
    def redo(self) -> None:
        self.editor.redo()
        self.refresh()

    @action(busy="Parsing…")
    def apply_text(self, text: str) -> bool:
        """Take the program that the text pane holds. Text that does not parse changes nothing."""
        self.editor.apply_text(text, self._revisions.get(self._typed.get("base")))
        self._typed = {}
        self.refresh()
        return True

    def take_typed_text(self) -> None:
        """Apply what was typed in the text pane, before the program is used. Refused if that would undo an edit."""
        if self._typed and self._typed["base"] != self.editor.revision.number:
            raise WorkbenchError("the text and the graph were both edited: press Apply to keep the text, or Revert")
        if self._typed:
            self.apply_text(self._typed["text"])

    @action(busy="Running…")
    def run(self) -> None:
        """Run `module` on random inputs with the interpreter, and show the `result`."""
        self.take_typed_text()
        self.refresh()
        module = self.module
        inputs = InputChoices(module)
        values = inputs.values()
        self.result = Interpreter(module, _MOST_STEPS).run(values)
        used = value_sections(tuple(values), [f"Random input {name}" for name in inputs.names]) if values else []
        self._panel.show({"title": "Result", "sections": [*value_sections(self.result), *used], "isResult": True})

    def selected(self, pane: str, expr: Expr | None) -> None:
        self._panel.click(expr)

    @action
    def _type_text(self, text: str | None, base: int = 0) -> None:
        self._typed = {} if text is None else {"text": text, "base": base}

    @action
    def _open_function(self, name: str) -> None:
        self.editor.open_function(name)
        self.refresh()

    @action
    def _begin(self, what: str) -> None:
        self._panel.begin(what)

    @action
    def _begin_saving(self) -> None:
        names = (f"program{f'-{number}' * (number > 1)}.wbir" for number in itertools.count(1))
        name = self._saved_as or next(each for each in names if not os.path.lexists(each))
        fields = [text_field("file", name), text_field("if it exists", "stop", choices=["stop", "replace it"])]
        doc = f"It goes in the notebook's folder. The extension sets the format: {', '.join(SAVED_EXTENSIONS)}."
        form = {"title": "Save the program", "doc": doc, "fields": fields, "submit": "Save file"}
        self._panel.show(form, self._save_as)

    @action
    def _cancel(self) -> None:
        self.refresh()

    @action
    def _use_form(self, subject: int | None, use: str, args: dict[str, Any]) -> None:
        self._panel.use(subject, use, args)

    @action
    def _answer_offer(self, is_wanted: bool, offered: float) -> None:
        if not self._recovery or offered != self._recovery.offered:
            return
        if is_wanted:
            module = self._recovery.read_offered()
            typed = module.attrs.pop(_TYPED, None)
            self.module = module
            self._type_text(typed, self.editor.revision.number)
        else:
            self._recovery.discard_offered()
        self._offered = self._recovery.offered

    def _save_as(self, values: Values) -> None:
        name = values["file"].strip()
        path = Path(name).expanduser()
        self._input_files.check(path)
        if os.path.lexists(path) and name != self._saved_as and values["if it exists"] != "replace it":
            raise WorkbenchError(f'{name} exists already: choose another name, or set "if it exists" to "replace it"')
        self.take_typed_text()
        self.save(path)
        self._saved_as = name
        self.refresh()
        self._panel.show({"title": "Saved", "doc": f"It is in {path.resolve().parent}. Builder({name!r}) opens it."})

    def _begin_showing(self) -> None:
        self.refresh()
        self._recovery = Recovery(self._program["text"])
        self._offered = self._recovery.offered

    def _redraw(self, selection: Expr | None) -> None:
        editor, earlier = self.editor, self.drawings.get("graph")
        draft, revision = editor.draft, editor.revision
        drawing = earlier.redraw(draft.shown) if earlier else Drawing(draft.shown)
        drawing.marks = {node: Mark(badge="unused", note="It leads to no output.") for node in draft.all_loose}
        error = drawing.graph.type_error
        chosen = draft.value_of(selection) if selection else error and error.node
        drawing.select(chosen if isinstance(chosen, Expr) and chosen in drawing.graph.place else None)
        self.result, self._revisions[revision.number] = None, revision
        with self.hold_sync():
            self.show(drawing)
            self._program = {
                "text": editor.text,
                "revision": revision.number,
                "canUndo": editor.can_undo,
                "canRedo": editor.can_redo,
                "functions": sorted(draft.source.functions),
                "function": draft.name,
                "isEmpty": not (draft.variables or draft.outputs or draft.loose) and len(draft.source.functions) == 1,
                # No line number, since the text may have been edited. The node is marked instead.
                "error": ": ".join(filter(None, [error.message.splitlines()[0], error.detail])) if error else "",
                "types": {
                    name: str(getattr(drawing.graph.type_of(function), "ret_type", ""))
                    for name, function in draft.shown.functions.items()
                },
            }
            # An error in another function is only pointed out, so that the next node still goes into this one.
            self._panel.follow(drawing, drawing.selection if selection or drawing.selection in draft.nodes else None)

    def _show_form(self, form: Json) -> None:
        self._program, self._form = {**self._program, "function": self.editor.draft.name}, form

    def _receive(self, *message: Any) -> None:
        """Keep a draft after each edit made in the browser. An edit made by a cell needs none: the cell can rerun."""
        before = self.editor.revision, self._typed
        super()._receive(*message)
        if self._recovery and before != (self.editor.revision, self._typed):
            module = self.editor.draft.saved
            if self._typed:
                module.attrs[_TYPED] = self.editor.edited_text.portable(self._typed["text"])
            self._to_keep[:] = [module]
            self._jobs.add("Keeping a draft…", self._keep_draft)

    def _keep_draft(self) -> None:
        try:
            if self._recovery and self._to_keep:
                self._recovery.keep(self._to_keep.pop())
        except WorkbenchError:
            self._recovery = None  # So that the error is shown only once.
            raise

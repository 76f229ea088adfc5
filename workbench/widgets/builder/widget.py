"""The Builder: what is selected, being added or typed, and the actions that edit the program."""

import itertools
import os
from pathlib import Path
from typing import Any

import traitlets

from workbench.draw import Drawing, Mark
from workbench.errors import WorkbenchError
from workbench.formats.atomic import InputFiles
from workbench.formats.files import save_module
from workbench.interpreter import Interpreter
from workbench.ir import Expr, IRModule, Program, TensorType, TupleGetItem, Var
from workbench.widgets import forms
from workbench.widgets.base import Subject, Widget, action, read_program
from workbench.widgets.builder.editor import Editor, Revision
from workbench.widgets.builder.node_forms import NEW_WEIGHTS, NewNode, NodeForms, text_field
from workbench.widgets.builder.palette import operator_palette
from workbench.widgets.builder.recipes import Recipe, arguments
from workbench.widgets.builder.recovery import Recovery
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
        self._adding: NewNode | str | None = None  # A node, "input", "constant", "function", or "file" to save.
        self._edited: Expr | None = None  # The node whose form is open, or was before a new one's.
        self._slot: int | None = None  # The argument that the next click on a node chooses.
        self._form_number = self._subject = 0
        self._last_use: object = None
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
        """Write the program in the format that the extension names. All but `.onnx` keep the unused nodes."""
        with self._input_files:
            save_module(self.module if Path(path).suffix.lower() == ".onnx" else self.editor.draft.saved, path)

    def refresh(self, selection: Expr | None = None) -> None:
        """Show what `editor` holds now."""
        self._subject += 1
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
            raise WorkbenchError("the text and the graph were both edited: press Apply for the text, or Revert")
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
        self._set_form({"title": "Result", "sections": [*value_sections(self.result), *used], "isResult": True})

    def selected(self, pane: str, expr: Expr | None) -> None:
        if self._slot is None:
            self._subject += 1
            self._adding = None
            self._edit(expr)
            return self._show_form()
        if expr is None:
            return
        value = self._forms.card_of(expr)[-1]
        if not self.editor.is_usable(value):
            raise WorkbenchError(f"that cannot be an argument: click a value of @{self.editor.draft.name}")
        if isinstance(self._adding, NewNode):
            self._fill_slot(self._slot, value)
        else:
            self._redraw(self.editor.set_argument(self._node, self._slot, value))

    @action
    def _type_text(self, text: str | None, base: int = 0) -> None:
        self._typed = {} if text is None else {"text": text, "base": base}

    @action
    def _open_function(self, name: str) -> None:
        self.editor.open_function(name)
        self.refresh()

    @action
    def _begin(self, what: str) -> None:
        """Open the form for a new `"input"`, `"constant"`, `"function"`, `"file"`, or node of the palette."""
        self._slot, self._subject = None, self._subject + 1
        if what in ("input", "constant", "function", "file"):
            self._adding = what
            return self._show_form()
        draft = self.editor.draft
        recipe = Recipe.named(what, draft.module)
        likely = [self._edited and self._forms.card_of(self._edited)[-1], *draft.outputs[-1:], *draft.inputs[-1:]]
        first = next((each for each in likely if each and self.editor.is_usable(each)), None)
        self._adding = NewNode(recipe, [first, *[None] * len(recipe.ports)][: len(recipe.ports)])
        self._advance_slot()
        self._show_form()

    @action
    def _cancel(self) -> None:
        self.refresh()

    @action
    def _use_form(self, subject: int | None, use: str, args: dict[str, Any]) -> None:
        """A control of the form that was about `subject`, or with None of whichever is open."""
        is_repeat, self._last_use = self._last_use == (subject, use, args), (subject, use, args)
        if subject not in (None, self._subject):
            if is_repeat:  # A double click.
                return
            raise WorkbenchError("that form had just closed, so the click did nothing")
        uses = (self._submit, self._choose_slot, self._use_new_weights, self._bind, self._bind_input, self._delete)
        {each.__name__[1:]: each for each in (*uses, self._take_field, self._set_output)}[use](**args)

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

    def _choose_slot(self, index: int) -> None:
        self._slot = None if index == self._slot and not self._adding else index
        self._show_form(is_new=False)

    def _use_new_weights(self, index: int) -> None:
        self._fill_slot(index, NEW_WEIGHTS)

    def _submit(self, values: dict[str, str]) -> None:
        if self._adding == "file":
            return self._save_as(values["file"].strip(), values["if it exists"] == "replace it")
        if not self._adding and values == {each["name"]: each["text"] for each in self._form["fields"]}:
            return
        with self.editor.one_step():
            node = self._forms.add(self._adding, values) if self._adding else self._forms.update(self._node, values)
        self._subject += bool(self._adding)
        self._redraw(node)

    def _bind(self, name: str) -> None:
        self._redraw(self.editor.bind(self._value, name))

    def _bind_input(self, contents: str) -> None:
        node = self._node
        if not (isinstance(node, Var) and isinstance(type_ := node.type_annotation, TensorType)):
            raise WorkbenchError("only an input that is a tensor can be bound to a constant")
        values = forms.make_tensor(contents, type_.dims, type_.dtype, self._forms.seed)
        self.refresh(self.editor.bind_input(node, values))

    def _take_field(self, index: int) -> None:
        self.refresh(self.editor.add_field(self._node, index))

    def _set_output(self, is_output: bool) -> None:
        value, draft = self._value, self.editor.draft
        others = [each for each in draft.outputs if draft.value_of(each) is not value]
        self.editor.set_outputs([*others, value] if is_output else others)
        self._redraw(value)

    def _delete(self) -> None:
        if self._form.get("isFunction"):
            self.editor.delete_function()
        elif "node" in self._form:
            # All of a card goes: from its value, back along the first arguments that are on it too.
            card, node = self._forms.card_of(self._node), self._value
            with self.editor.one_step():
                while node in card:
                    self.editor.delete(node)
                    card.remove(node)
                    node = next(iter(arguments(node)), node)
        else:
            return
        self.refresh()

    def _save_as(self, name: str, may_replace: bool) -> None:
        path = Path(name).expanduser()
        self._input_files.check(path)
        if os.path.lexists(path) and name != self._saved_as and not may_replace:
            raise WorkbenchError(f"{name} exists already: choose another name, or to replace it")
        self.take_typed_text()
        self.save(path)
        self._saved_as = name
        self.refresh()
        self._set_form({"title": "Saved", "doc": f"It is in {path.resolve().parent}. Builder({name!r}) opens it."})

    @property
    def _node(self) -> Expr:
        if self._edited is None:
            raise WorkbenchError("select a node first")
        return self._edited

    @property
    def _value(self) -> Expr:
        return self._forms.card_of(self._node)[-1]

    @property
    def _forms(self) -> NodeForms:
        return NodeForms(self.editor, self.drawings["graph"])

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
        self._adding, self._slot, self.result, self._revisions[revision.number] = None, None, None, revision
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
                # Without its place, which is in a text that may since have been edited: the node is marked instead.
                "error": ": ".join(filter(None, [error.message.splitlines()[0], error.detail])) if error else "",
                "types": {
                    name: str(getattr(drawing.graph.type_of(function), "ret_type", ""))
                    for name, function in draft.shown.functions.items()
                },
            }
            # An error in another function is only pointed out, so that the next node still goes into this one.
            self._edit(drawing.selection if selection or drawing.selection in draft.nodes else None)
            self._show_form()

    def _edit(self, node: Expr | None) -> None:
        """Make `node` the subject of the form, and its function the one that is edited."""
        card = self._forms.card_of(node) if node else []
        # A card that shows one field of a call has the call's attributes.
        self._edited = node.tuple_value if isinstance(node, TupleGetItem) and node.tuple_value in card else node
        if node is not None and (name := self.editor.draft.function_of(node)) != self.editor.draft.name:
            self.editor.open_function(name)
            self._program = {**self._program, "function": name}

    def _fill_slot(self, index: int, node: Expr) -> None:
        assert isinstance(self._adding, NewNode)
        self._adding.args[index : index + 1] = [node]
        self._advance_slot(after=index)
        self._show_form(is_new=False)

    def _advance_slot(self, after: int = -1) -> None:
        assert isinstance(self._adding, NewNode)
        args = self._adding.args
        if None not in args and self._adding.recipe.takes_more:
            args.append(None)
        empty = sorted((at <= after, at) for at, arg in enumerate(args) if arg is None)
        self._slot = empty[0][1] if empty else 0 if args else None

    def _set_form(self, form: dict[str, Any], is_new: bool = True) -> None:
        """While `number` stays the same, the browser keeps what was typed into the fields."""
        self._form_number += is_new
        self._form = {"number": self._form_number, "subject": self._subject, **form}

    def _show_form(self, is_new: bool = True) -> None:
        if self._adding == "file":
            names = (f"program{f'-{number}' * (number > 1)}.wbir" for number in itertools.count(1))
            name = self._saved_as or next(each for each in names if not os.path.lexists(each))
            fields = [text_field("file", name), text_field("if it exists", "stop", choices=["stop", "replace it"])]
            doc = "As .wbir, .relay or .onnx, in the notebook's folder."
            self._set_form({"title": "Save the program", "doc": doc, "fields": fields, "submit": "Save file"})
        elif self._adding:
            self._set_form(self._forms.new_form(self._adding, self._slot), is_new)
        else:
            self._set_form(self._forms.form(self._edited, self._slot) if self._edited else {}, is_new)

    def _receive(self, *message: Any) -> None:
        """What was done in the browser is kept as a draft. What a cell does, it can do again."""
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
            self._recovery = None  # It is said once.
            raise

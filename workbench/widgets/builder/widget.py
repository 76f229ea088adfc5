"""Building a program by clicking."""

from dataclasses import dataclass, field
from typing import Any

import traitlets

from workbench.draw import Drawing, Mark
from workbench.draw.graph.labels import node_title, shape_text, shorten
from workbench.draw.inspector import Json
from workbench.errors import WorkbenchError
from workbench.interpreter import Interpreter
from workbench.ir import DTYPES, Call, Constant, Expr, IRModule, Op, Program, TensorType, TupleType, Type, Var, get_op
from workbench.widgets import forms
from workbench.widgets.base import Widget, action
from workbench.widgets.builder.editor import Editor, arguments
from workbench.widgets.builder.palette import fitting_weights, operator_palette, summary
from workbench.widgets.inputs import InputChoices, value_sections

_MOST_STEPS = 500_000  # The Run button has no Stop, so a long run belongs in the VM panel.
_UNCHANGED = "as they are"
_NEW_WEIGHTS = Var("new weights")  # Stands in a slot until the call is added, when its attributes are known.


@dataclass
class _NewCall:
    op: Op
    args: list[Expr | None] = field(default_factory=list)


class Builder(Widget):
    """Build a program with no code, from nothing or from `program`. `module` is the result.

    `editor` does the same from Python. After using it, call `refresh`.
    """

    script = "builder.js"
    styles = ("studio.css", "builder.css")

    _palette: Any = traitlets.List().tag(sync=True)
    _form: Any = traitlets.Dict().tag(sync=True)
    _program: Any = traitlets.Dict().tag(sync=True)

    def __init__(self, program: Program | None = None, *, height: int = 600) -> None:
        self.editor = Editor(program)
        self.result: Any = None
        """What the Run button last computed."""
        self._adding: _NewCall | str | None = None  # A call, "input" or "constant".
        self._edited: Expr | None = None  # The node whose form is open, or was before a new one's.
        self._slot: int | None = None  # The argument that the next click on a node chooses.
        self._form_number = 0
        super().__init__(height=height, _palette=operator_palette())
        self.open_with(IRModule() if program is None else program, "Listing the program…", self.refresh)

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

    def refresh(self, selection: Expr | None = None) -> None:
        """Show what `editor` holds now."""
        editor, earlier = self.editor, self.drawings.get("graph")
        draft = editor.draft
        drawing = earlier.redraw(draft.shown) if earlier else Drawing(draft.shown)
        drawing.marks = {node: Mark(badge="unused", note="It leads to no output.") for node in draft.loose}
        error = drawing.graph.type_error
        chosen = draft.value_of(selection) if selection else error and error.node
        drawing.select(chosen if isinstance(chosen, Expr) and chosen in drawing.graph.place else None)
        self._adding, self._edited, self._slot, self.result = None, drawing.selection, None, None
        with self.hold_sync():
            self.show(drawing)
            self._program = {
                "text": editor.text,
                "canUndo": editor.can_undo,
                "canRedo": editor.can_redo,
                "isEmpty": not (draft.variables or draft.outputs or draft.loose) and len(draft.source.functions) == 1,
                # Without its place, which is in a text that may since have been edited: the node is marked instead.
                "error": ": ".join(filter(None, [error.message.splitlines()[0], error.detail])) if error else "",
                "type": str(getattr(drawing.graph.type_of(draft.shown["main"]), "ret_type", "")),
            }
            self._show_form()

    @action
    def undo(self) -> None:
        self.editor.undo()
        self.refresh()

    @action
    def redo(self) -> None:
        self.editor.redo()
        self.refresh()

    @action(busy="Parsing…")
    def apply_text(self, text: str) -> bool:
        """Take the program that the text pane holds. Text that does not parse changes nothing."""
        self.editor.apply_text(text)
        self.refresh()
        return True

    @action(busy="Running…")
    def run(self) -> None:
        """Run `module` on random inputs with the interpreter, and show the `result`."""
        module = self.module
        inputs = InputChoices(module)
        values = inputs.values()
        result = Interpreter(module, _MOST_STEPS).run(values)
        self.refresh()
        self.result = result
        used = value_sections(tuple(values), [f"Random input {name}" for name in inputs.names]) if values else []
        self._set_form(title="Result", sections=[*value_sections(result), *used])

    def selected(self, pane: str, expr: Expr | None) -> None:
        if self._slot is None:
            self._adding, self._edited = None, expr
            self._show_form()
        elif expr and not self.editor.is_usable(expr):
            raise WorkbenchError("that cannot be an argument: click a node of @main, outside any function or branch")
        elif expr and isinstance(self._adding, _NewCall):
            self._fill_slot(self._slot, expr)
        elif expr and isinstance(self._edited, Call):
            self.refresh(self.editor.set_argument(self._edited, self._slot, expr))

    @action
    def _begin(self, what: str) -> None:
        """Open the form for a new `"input"`, `"constant"` or call of the operator with this name."""
        self._slot = None
        if what in ("input", "constant"):
            self._adding = what
            return self._show_form()
        op, draft = get_op(what), self.editor.draft
        likely = [self._edited, *draft.outputs[-1:], *draft.inputs[-1:]]
        first = next((each for each in likely if each and self.editor.is_usable(each)), None)
        self._adding = _NewCall(op, [first, *[None] * (op.num_inputs - 1)][: op.num_inputs])
        self._advance_slot()
        self._show_form()

    @action
    def _cancel(self) -> None:
        self.refresh()

    @action
    def _choose_slot(self, index: int) -> None:
        self._slot = None if index == self._slot and not self._adding else index
        self._show_form(is_new=False)

    @action
    def _use_new_weights(self, index: int) -> None:
        self._fill_slot(index, _NEW_WEIGHTS)

    @action
    def _submit(self, values: dict[str, str]) -> None:
        editor, adding = self.editor, self._adding
        with editor.one_step():
            if isinstance(adding, _NewCall):
                node: Expr = self._add_call(adding, forms.read_attributes(adding.op, values))
            elif adding == "input":
                node = editor.add_input(values["name"], forms.read_shape(values["shape"]), values["dtype"])
            elif adding == "constant":
                node = editor.add_constant(values["name"], self._tensor(values))
            else:
                node = self._update(self._node, values)
        self.refresh(node)

    @action
    def _bind(self, name: str) -> None:
        self.refresh(self.editor.bind(self._node, name))

    @action
    def _bind_input(self, contents: str) -> None:
        node = self._node
        if not (isinstance(node, Var) and isinstance(type_ := node.type_annotation, TensorType)):
            raise WorkbenchError("only an input that is a tensor can be bound to a constant")
        self.refresh(self.editor.bind_input(node, forms.make_tensor(contents, type_.dims, type_.dtype, self._seed)))

    @action
    def _take_field(self, index: int) -> None:
        self.refresh(self.editor.add_field(self._node, index))

    @action
    def _set_output(self, is_output: bool) -> None:
        node, draft = self._node, self.editor.draft
        others = [each for each in draft.outputs if draft.value_of(each) is not node]
        self.editor.set_outputs([*others, node] if is_output else others)
        self.refresh(node)

    @action
    def _delete(self) -> None:
        self.editor.delete(self._node)
        self.refresh()

    @property
    def _node(self) -> Expr:
        if self._edited is None:
            raise WorkbenchError("select a node first")
        return self._edited

    @property
    def _seed(self) -> int:
        return len(self.editor.draft.nodes)

    def _fill_slot(self, index: int, node: Expr) -> None:
        assert isinstance(self._adding, _NewCall)
        self._adding.args[index : index + 1] = [node]
        self._advance_slot()
        self._show_form(is_new=False)

    def _advance_slot(self) -> None:
        assert isinstance(self._adding, _NewCall)
        op, args = self._adding.op, self._adding.args
        if None not in args and (op.definition.is_variadic or forms.takes_tuple(op)):
            args.append(None)
        self._slot = args.index(None) if None in args else 0 if args else None

    def _add_call(self, new: _NewCall, attrs: dict[str, Any]) -> Call:
        op, args, types = new.op, list[Expr](), list[Type]()
        for index, arg in enumerate(new.args):
            if arg is _NEW_WEIGHTS:
                weights = fitting_weights(op, op.attrs_class.make(**attrs), types, self._seed)
                args.append(self.editor.add_constant(self.editor.free_name([_port(op, index)]), weights))
                types.append(TensorType.of(weights))
            elif arg is not None:
                args.append(arg)
                types.append(self.drawings["graph"].graph.type_of(arg) or TensorType(None))
            elif index < op.num_inputs:
                raise WorkbenchError(f"{op} needs its {_port(op, index)}: click a node in the graph")
        return self.editor.add_call(op, *args, **attrs)

    def _update(self, node: Expr, values: dict[str, str]) -> Expr:
        if isinstance(node, Var):
            return self.editor.set_input(node, values["name"], forms.read_shape(values["shape"]), values["dtype"])
        if isinstance(node, Constant):
            if values["values"] != _UNCHANGED:
                return self.editor.set_constant(node, self._tensor(values))
            if forms.read_shape(values["shape"]) != list(node.data.shape):
                raise WorkbenchError("a new shape needs new values: choose some from the menu, or type them")
            return self.editor.set_constant(node, node.data.astype(values["dtype"]))
        assert isinstance(node, Call) and isinstance(node.op, Op)
        return self.editor.set_attributes(node, **forms.read_attributes(node.op, values))

    def _tensor(self, values: dict[str, str]) -> Any:
        return forms.make_tensor(
            values["values"].strip(), forms.read_shape(values["shape"]), values["dtype"], self._seed
        )

    def _set_form(self, is_new: bool = True, **form: Any) -> None:
        """While `number` stays the same, the browser keeps what was typed into the fields."""
        self._form_number += is_new
        self._form = {"number": self._form_number, **form}

    def _show_form(self, is_new: bool = True) -> None:
        adding = self._adding
        if isinstance(adding, _NewCall):
            slots = self._slots(adding.op, adding.args)
            form = {"doc": summary(adding.op), "slots": slots, "fields": forms.attribute_form(adding.op)}
            self._set_form(is_new, title=f"New {adding.op}", submit="Add", **form)
        elif adding == "input":
            fields = [_field("name", self.editor.free_name("xyz")), *_type_fields(TensorType((1, 4)))]
            self._set_form(
                title="New input", doc="A dimension may be a name, such as batch.", submit="Add", fields=fields
            )
        elif adding == "constant":
            fields = [_field("name", self.editor.free_name("w")), *_tensor_fields(TensorType((8, 4)), "random")]
            self._set_form(title="New constant", submit="Add", fields=fields)
        else:
            self._set_form(is_new, **(self._node_form(self._edited) if self._edited else {}))

    def _node_form(self, node: Expr) -> Json:
        draft, type_ = self.editor.draft, self.drawings["graph"].graph.type_of(node)
        form: Json = {"title": self._title(node), "type": str(type_ or ""), "doc": "Edit it in the text."}
        is_input = node in draft.inputs
        if isinstance(node, Call) and isinstance(node.op, Op):
            fields = forms.attribute_form(node.op, node.attrs)
            form |= {"doc": "", "slots": self._slots(node.op, list(arguments(node))), "fields": fields}
        elif isinstance(node, Constant):
            text = str(node.data[()]) if node.data.ndim == 0 else _UNCHANGED
            sections = value_sections(node.data, ["Values"])
            form |= {"doc": "", "fields": _tensor_fields(TensorType.of(node.data), text), "sections": sections}
        elif isinstance(node, Var) and is_input and isinstance(type_, TensorType):
            form |= {"doc": "", "fields": [_field("name", node.name_hint), *_type_fields(type_)]}
            form["fills"] = forms.FILLS if type_.is_static else None
        if form.get("fields"):
            form["submit"] = "Update"
        if self.editor.is_usable(node):
            named = draft.variable_of(node)
            form["node"] = {
                "isOutput": self.editor.is_output(node),
                "name": None if is_input else named.name_hint if named else self.editor.free_name("h"),
                "isNamed": named is not None,
                "fieldCount": len(type_.fields) if isinstance(type_, TupleType) else 0,
            }
        return form

    def _slots(self, op: Op, args: list[Any]) -> list[Json]:
        def text(arg: Expr | None) -> str:
            if arg is None or arg is _NEW_WEIGHTS:
                return "new weights" if arg else ""
            return f"{self._title(arg)}  {shape_text(self.drawings['graph'].graph.type_of(arg))}"

        return [
            {
                "name": _port(op, index),
                "text": text(arg),
                "isActive": index == self._slot,
                "offersWeights": arg is None and 0 < index < op.num_inputs,
            }
            for index, arg in enumerate(args)
        ]

    def _title(self, node: Expr) -> str:
        named = self.editor.draft.variable_of(node)
        if isinstance(node, Constant):
            return shorten(f"%{named.name_hint}", 40) if named else "constant"
        return shorten(node_title(node), 40)


def _port(op: Op, index: int) -> str:
    names = op.definition.inputs
    return names[index] if index < len(names) and not forms.takes_tuple(op) else f"item {index + 1}"


def _field(name: str, text: str, **more: Any) -> Json:
    return {"name": name, "text": text, "choices": None, "hint": "", **more}


def _type_fields(type_: TensorType) -> list[Json]:
    return [_field("shape", forms.write_shape(type_), hint="a scalar"), _field("dtype", type_.dtype, choices=DTYPES)]


def _tensor_fields(type_: TensorType, values: str) -> list[Json]:
    return [*_type_fields(type_), _field("values", values, hint="0.5 or [1, 2]", suggestions=forms.FILLS)]

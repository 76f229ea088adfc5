"""What the Builder's side panel holds for each kind of node, and the edit that a filled form stands for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.draw import Drawing
from workbench.draw.graph.labels import node_title, shape_text, shorten
from workbench.draw.graph.parts import Item
from workbench.draw.inspector import Json
from workbench.errors import WorkbenchError
from workbench.ir import DTYPES, Call, Constant, Expr, Function, Op, TensorType, TupleType, Type, Var, const
from workbench.widgets import forms
from workbench.widgets.builder.editor import Editor
from workbench.widgets.builder.palette import fitting_weights
from workbench.widgets.builder.recipes import Recipe, arguments
from workbench.widgets.inputs import value_sections

NEW_WEIGHTS = Var("new weights")  # Stands in a slot until the call is added, when its attributes are known.
_UNCHANGED = "as they are"
_NUMBER = "number for "  # With a port's name, that of the field in which an argument is typed instead of clicked.

Values = Mapping[str, str]


@dataclass
class NewNode:
    recipe: Recipe
    args: list[Expr | None] = field(default_factory=list)


class NodeForms:
    """For the program of `editor`, as `drawing` shows it."""

    def __init__(self, editor: Editor, drawing: Drawing) -> None:
        self._editor, self._drawing, self._type_of = editor, drawing, drawing.graph.type_of
        self.seed = len(editor.draft.nodes)

    def card_of(self, node: Expr) -> list[Expr]:
        """The nodes on the card of `node`. The last is the value that the card's wire carries."""
        part = self._drawing.graph.place.get(node)
        if not isinstance(part, Item) or node not in (part.node, part.projection):
            return [node]
        is_folded = part.parent.kind == "origin" and self._drawing.scene.holder(part) != part.id
        items = [each for each in part.parent.children if isinstance(each, Item)] if is_folded else [part]
        return [each for item in items for each in (item.node, item.projection) if each is not None]

    def new_form(self, what: NewNode | str, slot: int | None) -> Json:
        """For a node, or for a new `"input"`, `"constant"` or `"function"`."""
        free_name = self._editor.free_name
        if isinstance(what, NewNode):
            recipe, doc = what.recipe, what.recipe.doc
            fields = forms.attribute_form(recipe.op) if recipe.op else []
            slots = self._slots(recipe, what.args, slot, is_new=True)
            return {"title": f"New {recipe.name}", "doc": doc, "submit": "Add", "slots": slots, "fields": fields}
        if what == "input":
            doc = "A dimension may be a name, such as batch."
            fields = [text_field("name", free_name("xyz")), *_type_fields(TensorType((1, 4)))]
        elif what == "constant":
            doc, fields = "", [text_field("name", free_name("w")), *_tensor_fields(TensorType((8, 4)), "random")]
        else:
            doc = "It starts with one input, and returns that. To call it, pick it from the list of operators."
            name = self._editor.free_function_name()
            fields = [text_field("name", name), text_field("input", "n"), *_type_fields(TensorType((), "int32"))]
            fields.append(_result_field("int32"))
        return {"title": f"New {what}", "doc": doc, "submit": "Add", "fields": fields}

    def add(self, what: NewNode | str, values: Values) -> Expr:
        editor = self._editor
        if isinstance(what, NewNode):
            return self._add_node(what, values)
        if what == "constant":
            return editor.add_constant(values["name"], self._tensor(values))
        shape = forms.read_shape(values["shape"])
        if what == "input":
            return editor.add_input(values["name"], shape, values["dtype"])
        editor.add_function(values["name"], forms.read_type(values["returns"]))
        return editor.add_input(values["input"], shape, values["dtype"])

    def form(self, node: Expr, slot: int | None) -> Json:
        draft, value = self._editor.draft, self.card_of(node)[-1]
        type_, is_input = self._type_of(node), node in draft.inputs
        form: Json = {"title": self._title(node), "type": str(self._type_of(value) or ""), "doc": ""}
        if recipe := Recipe.of(node, draft.module):
            missing = [None] * (len(recipe.ports) - len(arguments(node)))
            form["slots"] = self._slots(recipe, [*arguments(node), *missing], slot, is_new=False)
            form["fields"] = forms.attribute_form(recipe.op, node.attrs) if recipe.op and isinstance(node, Call) else []
        elif isinstance(node, Constant):
            text = str(node.data[()]) if node.data.ndim == 0 else _UNCHANGED
            form["fields"] = _tensor_fields(TensorType.of(node.data), text)
            form["sections"] = value_sections(node.data, ["Values"])
        elif isinstance(node, Var) and is_input and isinstance(type_, TensorType):
            form["fields"] = [text_field("name", node.name_hint), *_type_fields(type_)]
            form["fills"] = forms.FILLS if type_.is_static else None
        elif isinstance(node, Function) and node is draft.shown[draft.name] and draft.name != "main":
            fields = [text_field("name", draft.name), _result_field(str(node.ret_type or ""))]
            return {**form, "title": f"@{draft.name}", "fields": fields, "submit": "Update", "isFunction": True}
        else:
            form["doc"] = "Edit this node in the text pane."
        if form.get("fields"):
            form["submit"] = "Update"
        if self._editor.is_usable(value):
            named = draft.variable_of(value)
            form["node"] = {
                "isOutput": self._editor.is_output(value),
                "name": None if is_input else named.name_hint if named else self._editor.free_name("h"),
                "isNamed": named is not None,
                "fieldCount": len(type_.fields) if isinstance(type_, TupleType) else 0,
            }
        return form

    def update(self, node: Expr, values: Values) -> Expr:
        editor = self._editor
        if isinstance(node, Var):
            return editor.set_input(node, values["name"], forms.read_shape(values["shape"]), values["dtype"])
        if isinstance(node, Function):
            editor.set_function(values["name"], forms.read_type(values["returns"]))
            return editor.draft.shown.functions[editor.draft.name]
        if isinstance(node, Constant):
            if values["values"] != _UNCHANGED:
                return editor.set_constant(node, self._tensor(values))
            shape = TensorType(forms.read_shape(values["shape"])).concrete_shape
            if math.prod(shape) != node.data.size:
                raise WorkbenchError("this shape has a different number of elements: choose or type new values")
            return editor.set_constant(node, node.data.astype(values["dtype"]).reshape(shape))
        assert isinstance(node, Call) and isinstance(node.op, Op)
        return editor.set_attributes(node, **forms.read_attributes(node.op, values))

    def _add_node(self, new: NewNode, values: Values) -> Expr:
        recipe, editor, args, types = new.recipe, self._editor, list[Expr](), list[Type]()
        texts = {name: text for name, text in values.items() if not name.startswith(_NUMBER)}
        attrs = forms.read_attributes(recipe.op, texts) if recipe.op else {}
        for index, arg in enumerate(new.args):
            port = recipe.port(index)
            if number := values.get(_NUMBER + port, "").strip():
                arg = const(forms.read_literal(number, f"the {port}"), self._dtype_for(new, index))
            elif arg is NEW_WEIGHTS and recipe.op:
                weights = fitting_weights(recipe.op, recipe.op.attrs_class.make(**attrs), types, self.seed)
                args.append(editor.add_constant(editor.free_name([port]), weights))
                types.append(TensorType.of(weights))
                continue
            if arg is not None:
                args.append(arg)
                types.append(self._type_of(arg) or TensorType(None))
            elif index < len(recipe.ports):
                raise WorkbenchError(f"{recipe.name} needs its {port}: click a node in the graph")
        if recipe.name in ("if", "tuple"):
            return editor.add_if(*args) if recipe.name == "if" else editor.add_tuple(*args)
        return editor.add_call(recipe.op or recipe.name, *args, **attrs)

    def _dtype_for(self, new: NewNode, index: int) -> str | None:
        """A typed number takes the dtype of its parameter, or of the operand or branch beside it."""
        name, beside = new.recipe.name, new.args
        if name.startswith("@"):
            beside = [self._editor.draft.shown[name[1:]].params[index]]
        elif name in ("if", "tuple", "where"):
            beside = beside[1:] if index and name != "tuple" else []
        types = (self._type_of(each) for each in beside if each is not None)
        return next((each.dtype for each in types if isinstance(each, TensorType)), None)

    def _slots(self, recipe: Recipe, args: Sequence[Expr | None], active: int | None, is_new: bool) -> list[Json]:
        def text(arg: Expr | None) -> str:
            if arg is None or arg is NEW_WEIGHTS:
                return "new weights" if arg else ""
            return f"{self._title(arg)}  {shape_text(self._type_of(arg))}"

        return [
            {
                "name": recipe.port(index),
                "text": text(arg),
                "isActive": index == active,
                "offersWeights": bool(recipe.op) and arg is None and 0 < index < len(recipe.ports),
                "numberField": _NUMBER + recipe.port(index) if is_new and (arg is None or index == active) else None,
            }
            for index, arg in enumerate(args)
        ]

    def _title(self, node: Expr) -> str:
        named = self._editor.draft.variable_of(node)
        if isinstance(node, Constant) and (named or node.data.ndim):
            return shorten(f"%{named.name_hint}", 40) if named else "constant"
        return shorten(node_title(node), 40)

    def _tensor(self, values: Values) -> Any:
        shape = forms.read_shape(values["shape"])
        return forms.make_tensor(values["values"].strip(), shape, values["dtype"], self.seed)


def text_field(name: str, text: str, **more: Any) -> Json:
    return {"name": name, "text": text, "choices": None, "hint": "", **more}


def _result_field(text: str) -> Json:
    return text_field(
        "returns", text, hint="inferred", suggestions=["int32", "float32", "bool", "Tensor[(4), float32]"]
    )


def _type_fields(type_: TensorType) -> list[Json]:
    shape = text_field("shape", forms.write_shape(type_), hint="a scalar")
    return [shape, text_field("dtype", type_.dtype, choices=DTYPES)]


def _tensor_fields(type_: TensorType, values: str) -> list[Json]:
    return [*_type_fields(type_), text_field("values", values, hint="0.5 or [1, 2]", suggestions=forms.FILLS)]

"""The Builder's side panel: which form is open, and the edit that each of its controls makes."""

from collections.abc import Callable
from typing import Any

from workbench.draw import Drawing
from workbench.draw.inspector import Json
from workbench.errors import WorkbenchError
from workbench.ir import Expr, TensorType, TupleGetItem, Var
from workbench.widgets import forms
from workbench.widgets.builder.editor import Editor
from workbench.widgets.builder.node_forms import NEW_WEIGHTS, NewNode, NodeForms, Values
from workbench.widgets.builder.recipes import Recipe, arguments

_CONTROLS = ("submit", "choose_slot", "use_new_weights", "bind", "bind_input", "take_field", "set_output", "delete")


class SidePanel:
    """It gives `publish` each form to show. After an edit it calls `redraw` with the node to select.

    Each form has a `subject` number, which changes when the panel turns to something else. The browser sends that
    number with each click, so a click on a form that has since closed is recognised.
    """

    def __init__(self, editor: Editor, publish: Callable[[Json], None], redraw: Callable[[Expr | None], None]) -> None:
        self._editor, self._publish, self._redraw = editor, publish, redraw
        self._drawing: Drawing | None = None
        self._adding: NewNode | str | None = None  # A node, "input", "constant" or "function".
        self._edited: Expr | None = None  # The selected node. It stays while a new node's form is open.
        self._slot: int | None = None  # The argument that the next click on a node chooses.
        self._on_submit: Callable[[Values], None] | None = None  # For a form that is not about a node.
        self._form: Json = {}
        self._number = self._subject = 0
        self._last_use: object = None

    def close_form(self) -> None:
        """Refuse any further click on the form that is open."""
        self._subject += 1

    def follow(self, drawing: Drawing, node: Expr | None) -> None:
        """The program has been drawn again, with `node` selected."""
        self._drawing = drawing
        self._edit(node)

    def show(self, form: Json, on_submit: Callable[[Values], None] | None = None) -> None:
        """Open a form that is not about a node."""
        self.close_form()
        self._adding, self._slot, self._on_submit = None, None, on_submit
        self._set_form(form)

    def begin(self, what: str) -> None:
        """Open the form for a new `"input"`, `"constant"`, `"function"`, or node of the palette."""
        self.close_form()
        self._slot = self._on_submit = None
        if what in ("input", "constant", "function"):
            self._adding = what
            return self._show_form()
        draft = self._editor.draft
        recipe = Recipe.named(what, draft.module)
        likely = [self._edited and self._value, *draft.outputs[-1:], *draft.inputs[-1:]]
        first = next((each for each in likely if each and self._editor.is_usable(each)), None)
        self._adding = NewNode(recipe, [first, *[None] * len(recipe.ports)][: len(recipe.ports)])
        self._advance_slot()
        self._show_form()

    def click(self, node: Expr | None) -> None:
        """A click in the graph chooses an argument if the form waits for one. Otherwise it opens the node's form."""
        if self._slot is None:
            self.close_form()
            return self._edit(node)
        if node is None:
            return
        value = self._forms.card_of(node)[-1]
        if not self._editor.is_usable(value):
            raise WorkbenchError(f"that node cannot be an argument here: click a value of @{self._editor.draft.name}")
        if isinstance(self._adding, NewNode):
            self._fill_slot(self._slot, value)
        else:
            self._redraw(self._editor.set_argument(self._node, self._slot, value))

    def use(self, subject: int | None, control: str, args: dict[str, Any]) -> None:
        """Use a control of the form with this `subject`, or with None of whichever form is open."""
        is_repeat, self._last_use = self._last_use == (subject, control, args), (subject, control, args)
        if subject not in (None, self._subject):
            if is_repeat:  # A double click.
                return
            raise WorkbenchError("that form had already closed, so the click was ignored")
        if control not in _CONTROLS:
            raise WorkbenchError(f"a form has no control named {control}")
        getattr(self, f"_{control}")(**args)

    def _submit(self, values: Values) -> None:
        if self._on_submit:
            return self._on_submit(values)
        if not self._adding and values == {each["name"]: each["text"] for each in self._form["fields"]}:
            return
        with self._editor.one_step():
            node = self._forms.add(self._adding, values) if self._adding else self._forms.update(self._node, values)
        if self._adding:
            self.close_form()
        self._redraw(node)

    def _choose_slot(self, index: int) -> None:
        self._slot = None if index == self._slot and not self._adding else index
        self._show_form(is_new=False)

    def _use_new_weights(self, index: int) -> None:
        self._fill_slot(index, NEW_WEIGHTS)

    def _bind(self, name: str) -> None:
        self._redraw(self._editor.bind(self._value, name))

    def _bind_input(self, contents: str) -> None:
        node = self._node
        if not (isinstance(node, Var) and isinstance(type_ := node.type_annotation, TensorType)):
            raise WorkbenchError("only an input that is a tensor can be bound to a constant")
        values = forms.make_tensor(contents, type_.dims, type_.dtype, self._forms.seed)
        self._turn_to(self._editor.bind_input(node, values))

    def _take_field(self, index: int) -> None:
        self._turn_to(self._editor.add_field(self._node, index))

    def _set_output(self, is_output: bool) -> None:
        value, draft = self._value, self._editor.draft
        others = [each for each in draft.outputs if draft.value_of(each) is not value]
        self._editor.set_outputs([*others, value] if is_output else others)
        self._redraw(value)

    def _delete(self) -> None:
        if self._form.get("isFunction"):
            self._editor.delete_function()
        elif "node" in self._form:
            # A card may hold several nodes. Delete its value, and then each first argument that is on the card too.
            card, node = self._forms.card_of(self._node), self._value
            with self._editor.one_step():
                while node in card:
                    self._editor.delete(node)
                    card.remove(node)
                    node = next(iter(arguments(node)), node)
        else:
            return
        self._turn_to(None)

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
        assert self._drawing is not None
        return NodeForms(self._editor, self._drawing)

    def _turn_to(self, node: Expr | None) -> None:
        self.close_form()
        self._redraw(node)

    def _edit(self, node: Expr | None) -> None:
        """Open the form of `node`, and open the function that holds it."""
        card = self._forms.card_of(node) if node else []
        # A card that shows one field of a call has the call's attributes.
        self._edited = node.tuple_value if isinstance(node, TupleGetItem) and node.tuple_value in card else node
        self._adding = self._slot = self._on_submit = None
        if node is not None and (name := self._editor.draft.function_of(node)) != self._editor.draft.name:
            self._editor.open_function(name)
        self._show_form()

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

    def _show_form(self, is_new: bool = True) -> None:
        if self._adding:
            self._set_form(self._forms.new_form(self._adding, self._slot), is_new)
        else:
            self._set_form(self._forms.form(self._edited, self._slot) if self._edited else {}, is_new)

    def _set_form(self, form: Json, is_new: bool = True) -> None:
        """While `number` stays the same, the browser keeps the values that it last sent in the fields."""
        self._number += is_new
        self._form = {"number": self._number, "subject": self._subject, **form}
        self._publish(self._form)

"""Editing a program one small step at a time. The Builder is the user interface to it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from workbench.analysis import infer_types
from workbench.draw.python_source import python_source
from workbench.errors import TypeCheckError, WorkbenchError
from workbench.formats.atomic import FilePath
from workbench.formats.files import keeps_unused_code
from workbench.ir import (
    Call,
    Constant,
    Expr,
    GlobalVar,
    If,
    IRModule,
    Op,
    Program,
    Tuple,
    TupleGetItem,
    Type,
    Var,
    as_module,
    const,
    describe,
    get_op,
    var,
)
from workbench.widgets.builder import edits
from workbench.widgets.builder.draft import Draft
from workbench.widgets.builder.history import History, Revision
from workbench.widgets.builder.recipes import arguments, with_arguments
from workbench.widgets.builder.text import EditedText
from workbench.widgets.forms import takes_tuple

Shape = Sequence[int | str | None]
Node = TypeVar("Node", bound=Expr)


class Editor(History):
    """Edits one function at a time, at first `main`.

    An edit that causes a type error is kept, and `error` says where it is. An edit that is refused changes nothing.
    Nodes are immutable, so an edit returns the node that it made, and rebuilds the nodes that use it.
    """

    def __init__(self, program: Program | None = None) -> None:
        super().__init__(Revision(edits.first_draft(IRModule() if program is None else as_module(program))))
        self._text: tuple[Revision, EditedText] | None = None

    @property
    def draft(self) -> Draft:
        return self.revision.draft

    @property
    def module(self) -> IRModule:
        """The program without its loose nodes, typed if it can be."""
        try:
            return infer_types(self.draft.module)
        except TypeCheckError:
            return self.draft.module.snapshot()

    def module_for(self, path: FilePath) -> IRModule:
        """What to save under this name: with the loose nodes, if its format can hold them."""
        return self.draft.saved if keeps_unused_code(path) else self.module

    @property
    def error(self) -> TypeCheckError | None:
        """The first type error, among the loose nodes too. Its `node` is the one at fault."""
        return self.draft.type_error

    @property
    def text(self) -> str:
        """Relay text, in which loose nodes are unused lets."""
        return self.edited_text.text

    @property
    def edited_text(self) -> EditedText:
        if self._text is None or self._text[0] is not self.revision:
            self._text = self.revision, EditedText(self.draft.shown, self.revision.constants)
        return self._text[1]

    def python(self) -> str:
        """The Python that builds `module`."""
        return python_source(self.draft.module)

    def load(self, program: Program, origin: Any = None) -> None:
        """Take another program. Like any edit, this can be undone."""
        self._append(Revision(edits.first_draft(as_module(program)), origin))

    def apply_text(self, text: str, base: Revision | None = None) -> None:
        """Replace the program by parsing `text`, which is an edit of `self.text`, or of the text of `base`."""
        base = base or self.revision
        earlier = self.edited_text if base is self.revision else EditedText(base.draft.shown, base.constants)
        draft = Draft.of(earlier.read(text), base.draft.loose_names)
        is_there = self.draft.name in draft.source.functions
        self._append(replace(base, draft=draft.opened(self.draft.name) if is_there else draft, is_edited=True))

    def open_function(self, name: str) -> None:
        """Make the next edits in this function. This is not a step of undo."""
        self.draft.source[GlobalVar(name)]
        self.revision.draft = self.draft.opened(name)

    def add_function(self, name: str, result_type: Type | None = None) -> None:
        """Add a function with no inputs, and open it. With no `result_type`, its return type is inferred."""
        self._push(edits.add_function(self.draft, self._new_function_name(name), result_type))

    def set_function(self, name: str, result_type: Type | None) -> None:
        """Rename the open function, in its calls too, and set its return type. With None, that is inferred."""
        self._push(edits.redeclare_function(self.draft, self._new_function_name(name, self.draft.name), result_type))

    def delete_function(self) -> None:
        """Remove the open function, and open `main`. This is refused while another function calls it."""
        self._push(edits.delete_function(self.draft))

    def free_function_name(self) -> str:
        names = ("f", "g", *(f"f{number}" for number in range(2, len(self.draft.source.functions) + 2)))
        return next(name for name in names if name not in self.draft.source.functions)

    def free_name(self, stems: Sequence[str]) -> str:
        """The first of `stems` that no variable has, or else the first stem with a number."""
        numbered = (f"{stems[0]}{number}" for number in count(2))
        unused = [stem for stem in stems if stem not in self.draft.names]
        return unused[0] if unused else next(name for name in numbered if name not in self.draft.names)

    def add_input(self, name: str, shape: Shape, dtype: str = "float32") -> Var:
        """Add a parameter to the open function, and return its variable."""
        new = var(self._new_name(name), shape=shape, dtype=dtype)
        self._commit(replace(self.draft, inputs=(*self.draft.inputs, new), outputs=self.draft.outputs or (new,)))
        return new

    def add_constant(self, name: str, value: Any) -> Var:
        """Bind a constant to a name, and return its variable."""
        new = Var(self._new_name(name))
        draft = self.draft
        self._commit(replace(draft, lets=(*draft.lets, (new, const(value))), outputs=draft.outputs or (new,)))
        return new

    def add_call(self, op: str | Op, *args: Expr, **attrs: Any) -> Call:
        """Apply an operator, or a function as `"@name"`. `concatenate` and its like take their tensors one by one."""
        inputs = [self._operand(arg) for arg in args]
        if isinstance(op, str) and op.startswith("@"):
            self.draft.source[callee := GlobalVar(op[1:])]
            return self._add(Call(callee, inputs), inputs)
        op = get_op(op) if isinstance(op, str) else op
        if takes_tuple(op) and inputs and not (len(inputs) == 1 and isinstance(self.draft.value_of(inputs[0]), Tuple)):
            call = Call(op, [Tuple(inputs)], attrs)
        elif len(inputs) == op.num_inputs or (op.definition.is_variadic and len(inputs) > op.num_inputs):
            call = Call(op, inputs, attrs)
        else:
            raise WorkbenchError(f"{op} takes ({', '.join(op.definition.inputs)}), and {len(inputs)} nodes were given")
        return self._add(call, inputs)

    def add_if(self, cond: Expr, true_branch: Expr, false_branch: Expr) -> If:
        """A node that only one branch uses, and that has no name, is computed only when that branch is taken."""
        inputs = [self._operand(each) for each in (cond, true_branch, false_branch)]
        return self._add(If(inputs[0], inputs[1], inputs[2]), inputs)

    def add_tuple(self, *fields: Expr) -> Tuple:
        """Add a tuple of these nodes, and return it."""
        inputs = [self._operand(each) for each in fields]
        return self._add(Tuple(inputs), inputs)

    def add_field(self, node: Expr, index: int) -> TupleGetItem:
        """Take one of the results of a node that has several."""
        whole = self._operand(node)
        return self._add(TupleGetItem(whole, index), [whole])

    def set_attributes(self, call: Call, **attrs: Any) -> Call:
        if not isinstance(call, Call) or not isinstance(call.op, Op):
            raise WorkbenchError(f"{describe(call)} is not a call of an operator, so it has no attributes")
        new = call.replace(attrs={**call.attrs.as_dict(), **attrs}, known_type=None)
        self._replace(call, new)
        return new

    def set_argument(self, call: Expr, index: int, node: Expr) -> Expr:
        """Wire `node` to an argument of a call, an `if` or a tuple. What was there stays, loose if need be."""
        args, operand = list(arguments(call)), self._operand(node)
        is_missing = isinstance(call, Call) and isinstance(call.op, GlobalVar) and index == len(args)
        if not (0 <= index < len(args) or is_missing):  # A function may have gained an input since it was called.
            raise WorkbenchError(f"{describe(call)} has no argument {index}")
        if operand in self.draft.dependents(call):
            raise WorkbenchError(f"{describe(node, depth=1)} is computed from this call, so it cannot be its argument")
        self._operand(call)
        old, args[index : index + 1] = args[index : index + 1], [operand]
        new = with_arguments(call, args)
        self._replace(call, new, set_free=old)
        return new

    def set_input(self, node: Var, name: str, shape: Shape | None, dtype: str = "float32") -> Var:
        """Rename an input and give it another tensor type. With no `shape`, it keeps its type."""
        name = self._new_name(name, node)
        new = node.replace(name_hint=name) if shape is None else var(name, shape=shape, dtype=dtype)
        self._replace(node, new)
        return new

    def set_constant(self, node: Expr, value: Any) -> Constant:
        old, new = self.draft.value_of(node), const(value)
        if not isinstance(old, Constant):
            raise WorkbenchError(f"{describe(node)} is not a constant")
        new = new.replace(provenance=old.provenance, value_name=old.value_name)
        self._replace(old, new)
        return new

    def bind(self, node: Expr, name: str) -> Var:
        """Give a node a name with a `let`, or another name if it has one."""
        named = self.draft.variable_of(node)
        if named is not None:
            new = named.replace(name_hint=self._new_name(name, named))
            self._replace(named, new)
            return new
        new = Var(self._new_name(name))
        draft = self.draft.substituted({self._operand(node): new})
        self._commit(replace(draft, lets=(*draft.lets, (new, node))))
        return new

    def bind_input(self, node: Var, value: Any) -> Constant:
        """Turn an input into a constant with the same name, as when trained weights are fixed."""
        draft, constant = self.draft, const(value)
        if node not in draft.inputs:
            raise WorkbenchError(f"{describe(node)} is not an input of @{draft.name}")
        inputs = tuple(each for each in draft.inputs if each is not node)
        draft = replace(draft, inputs=inputs, lets=((node, constant), *draft.lets))
        self._commit(draft.substituted({node: Var(node.name_hint)}))
        return constant

    def delete(self, node: Expr) -> None:
        """Remove a node, and wire its users to its first argument, or an `if`'s to its first branch.

        With no argument, its users are removed too.
        """
        self._push(edits.delete_node(self.draft, self._operand(node)))

    def set_outputs(self, nodes: Sequence[Expr]) -> None:
        """Choose the result: one node, or several as a tuple. The former outputs stay as loose nodes."""
        draft = self.draft
        self._commit(replace(draft, outputs=tuple(map(self._operand, nodes)), loose=(*draft.loose, *draft.outputs)))

    def is_output(self, node: Expr) -> bool:
        return (self.draft.variable_of(node) or node) in self.draft.outputs

    def is_usable(self, node: Expr) -> bool:
        """Whether a new node may take this one: it is in the open function, and uses no variable of an inner scope."""
        return node in self.draft.nodes and self.draft.is_in_scope(node)

    def _add(self, node: Node, inputs: list[Expr]) -> Node:
        self._push(edits.add_node(self.draft, node, inputs))
        return node

    def _replace(self, old: Expr, new: Expr, set_free: Sequence[Expr] = ()) -> None:
        self._push(edits.replace_node(self.draft, old, new, set_free))

    def _new_function_name(self, name: str, own: str = "") -> str:
        name = name.strip().removeprefix("@")
        if not name or (name in self.draft.source.functions and name != own):
            raise WorkbenchError(f"the name {name} is taken" if name else "a name cannot be empty")
        return name

    def _operand(self, node: Expr) -> Expr:
        """How a new node must refer to `node`: by its variable, if it has one."""
        if not isinstance(node, Constant) and node not in self.draft.nodes:
            raise edits.unknown_node(node)
        if not self.draft.is_in_scope(node):
            raise WorkbenchError(f"{describe(node)} uses a variable of an inner scope; edit it in the text")
        return self.draft.variable_of(node) or node

    def _new_name(self, name: str, owner: Var | None = None) -> str:
        name = name.strip().removeprefix("%")
        if not name:
            raise WorkbenchError("a name cannot be empty")
        if name in self.draft.names and name != (owner and owner.name_hint):
            raise WorkbenchError(f"the name {name} is taken")
        return name

    def _commit(self, draft: Draft) -> None:
        self._push(draft.tidied())

    def _push(self, draft: Draft) -> None:
        self._append(replace(self.revision, draft=draft, is_edited=True))

"""A program that is changed one small step at a time, with undo and redo. The Builder is a face for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from workbench.analysis import infer_types
from workbench.draw.python_source import python_source
from workbench.errors import TypeCheckError, WorkbenchError
from workbench.formats import parse
from workbench.ir import (
    Atom,
    Call,
    Constant,
    Expr,
    Function,
    IRModule,
    Op,
    Program,
    Tuple,
    TupleGetItem,
    Var,
    as_module,
    const,
    describe,
    free_vars,
    get_op,
    operands,
    var,
)
from workbench.ir.printer import Listing, listing
from workbench.widgets.builder.draft import Draft
from workbench.widgets.forms import takes_tuple

Shape = Sequence[int | str | None]


class Editor:
    """Edits `main`. An edit that makes a type error stands, and `error` says where. A refused one changes nothing.

    Nodes are immutable, so an edit gives the node that it made, and the nodes after it are made anew too.
    """

    def __init__(self, program: Program | None = None) -> None:
        self._history = [Draft.of(IRModule() if program is None else _with_open_lets(as_module(program)))]
        self._position = 0

    @property
    def draft(self) -> Draft:
        return self._history[self._position]

    @property
    def module(self) -> IRModule:
        """The program without its loose nodes, typed if it can be."""
        try:
            return infer_types(self.draft.module)
        except TypeCheckError:
            return self.draft.module.snapshot()

    @property
    def error(self) -> TypeCheckError | None:
        """The first type error, among the loose nodes too. Its `node` is the one at fault."""
        try:
            infer_types(self.draft.shown)
        except TypeCheckError as error:
            return error
        return None

    @property
    def text(self) -> str:
        """Relay text, in which loose nodes are unused lets."""
        return self._listing().text

    def python(self) -> str:
        """The Python that builds `module`."""
        return python_source(self.draft.module)

    @property
    def can_undo(self) -> bool:
        return self._position > 0

    @property
    def can_redo(self) -> bool:
        return self._position < len(self._history) - 1

    def undo(self) -> None:
        self._position -= self.can_undo

    def redo(self) -> None:
        self._position += self.can_redo

    @contextmanager
    def one_step(self) -> Iterator[None]:
        """The edits in a `with` block are undone together, and if it raises none of them stands."""
        history, position = list(self._history), self._position
        try:
            yield
        finally:
            edited, self._history, self._position = self.draft, history, position
        if edited is not self.draft:
            self._push(edited)

    def load(self, program: Program) -> None:
        """Take another program. Like any edit, this can be undone."""
        self._push(Draft.of(_with_open_lets(as_module(program))))

    def apply_text(self, text: str) -> None:
        """Take the program that `text` writes. Its `meta[relay.Constant][i]` are those of `self.text`."""
        module = parse(text, "text", self._listing().constants)
        self._push(Draft.of(module, self.draft.loose_names))

    def free_name(self, stems: Sequence[str]) -> str:
        """The first of `stems` that no variable has, or else the first stem with a number."""
        numbered = (f"{stems[0]}{number}" for number in count(2))
        unused = [stem for stem in stems if stem not in self.draft.names]
        return unused[0] if unused else next(name for name in numbered if name not in self.draft.names)

    def add_input(self, name: str, shape: Shape, dtype: str = "float32") -> Var:
        new = var(self._new_name(name), shape=shape, dtype=dtype)
        self._commit(replace(self.draft, inputs=(*self.draft.inputs, new), outputs=self.draft.outputs or (new,)))
        return new

    def add_constant(self, name: str, value: Any) -> Var:
        new = Var(self._new_name(name))
        draft = self.draft
        self._commit(replace(draft, lets=(*draft.lets, (new, const(value))), outputs=draft.outputs or (new,)))
        return new

    def add_call(self, op: str | Op, *args: Expr, **attrs: Any) -> Call:
        """Apply an operator to nodes of `main`. `concatenate` and its like take their tensors one by one."""
        op = get_op(op) if isinstance(op, str) else op
        inputs = [self._operand(arg) for arg in args]
        if takes_tuple(op) and inputs and not (len(inputs) == 1 and isinstance(self.draft.value_of(inputs[0]), Tuple)):
            call = Call(op, [Tuple(inputs)], attrs)
        elif len(inputs) == op.num_inputs or (op.definition.is_variadic and len(inputs) > op.num_inputs):
            call = Call(op, inputs, attrs)
        else:
            raise WorkbenchError(f"{op} takes ({', '.join(op.definition.inputs)}), and {len(inputs)} nodes were given")
        self._add(call, inputs)
        return call

    def add_field(self, node: Expr, index: int) -> TupleGetItem:
        """Take one of the results of a node that has several."""
        field = TupleGetItem(self._operand(node), index)
        self._add(field, [field.tuple_value])
        return field

    def set_attributes(self, call: Call, **attrs: Any) -> Call:
        if not isinstance(call, Call) or not isinstance(call.op, Op):
            raise WorkbenchError(f"{describe(call)} is not a call of an operator, so it has no attributes")
        new = call.replace(attrs={**call.attrs.as_dict(), **attrs}, known_type=None)
        self._replace(call, new)
        return new

    def set_argument(self, call: Call, index: int, node: Expr) -> Call:
        """Wire `node` to one of the call's `arguments`. What was there stays, as a loose node if need be."""
        args, operand = list(arguments(call)), self._operand(node)
        if not 0 <= index < len(args):
            raise WorkbenchError(f"{describe(call)} has no argument {index}")
        if operand in self.draft.dependents(call):
            raise WorkbenchError(f"{describe(node, depth=1)} is computed from this call, so it cannot be its argument")
        self._operand(call)
        old, args[index] = args[index], operand
        new = call.replace(args=[Tuple(args)] if _is_packed(call) else args, known_type=None)
        self._replace(call, new, set_free=[old])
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
            raise WorkbenchError(f"{describe(node)} is not an input of @main")
        inputs = tuple(each for each in draft.inputs if each is not node)
        draft = replace(draft, inputs=inputs, lets=((node, constant), *draft.lets))
        self._commit(draft.substituted({node: Var(node.name_hint)}))
        return constant

    def delete(self, node: Expr) -> None:
        """Remove a node, and wire its users to its first argument. With none, its users are removed too."""
        draft, operand = self.draft, self._operand(node)
        value = draft.value_of(operand)
        parts = () if isinstance(value, Atom) else arguments(value) if isinstance(value, Call) else operands(value)
        gone = {operand} if parts else draft.dependents(operand)
        users = (each for each in draft.nodes if each in gone and isinstance(each, Call | Tuple))
        set_free = parts or [part for each in users for part in operands(each) if not isinstance(part, Atom)]
        draft = replace(
            draft,
            inputs=tuple(each for each in draft.inputs if each not in gone),
            lets=tuple(pair for pair in draft.lets if pair[0] not in gone),
            outputs=tuple(each for each in draft.outputs if parts or each not in gone),
            loose=tuple(each for each in (*draft.loose, *set_free) if each not in gone and self._is_in_reach(each)),
        )
        self._commit(draft.substituted({operand: parts[0]}) if parts else draft)

    def set_outputs(self, nodes: Sequence[Expr]) -> None:
        """Choose the result: one node, or several as a tuple. The former outputs stay as loose nodes."""
        draft = self.draft
        self._commit(replace(draft, outputs=tuple(map(self._operand, nodes)), loose=(*draft.loose, *draft.outputs)))

    def is_output(self, node: Expr) -> bool:
        return (self.draft.variable_of(node) or node) in self.draft.outputs

    def is_usable(self, node: Expr) -> bool:
        """Whether a new node may take this one: it is in `main`, and uses no variable of an inner scope."""
        return node in self.draft.nodes and self._is_in_reach(node)

    def _listing(self) -> Listing:
        return listing(self.draft.shown, show_types=False)

    def _add(self, node: Expr, inputs: list[Expr]) -> None:
        """A new node takes the place of an output that it uses, so that a chain needs no choosing of outputs."""
        draft = self.draft
        outputs = draft.outputs
        if all(isinstance(draft.value_of(each), Atom) for each in outputs) and len(outputs) <= 1:
            outputs = (node,)
        elif used := [at for at, each in enumerate(outputs) if each in inputs]:
            outputs = tuple(node if at == used[0] else each for at, each in enumerate(outputs) if at not in used[1:])
        self._commit(replace(draft, outputs=outputs, loose=(*draft.loose, node)))

    def _replace(self, old: Expr, new: Expr, set_free: Sequence[Expr] = ()) -> None:
        draft = self.draft.substituted({old: new})
        if new not in draft.nodes and draft.source.contents() == self.draft.source.contents():
            raise _not_here(old)
        self._commit(replace(draft, loose=(*draft.loose, *set_free)))

    def _operand(self, node: Expr) -> Expr:
        """How a new node must refer to `node`: by its variable, if it has one."""
        if not isinstance(node, Constant) and node not in self.draft.nodes:
            raise _not_here(node)
        if not self._is_in_reach(node):
            raise WorkbenchError(f"{describe(node)} uses a variable of an inner scope; edit it in the text")
        return self.draft.variable_of(node) or node

    def _is_in_reach(self, node: Any) -> bool:
        return set(free_vars(node)) <= set(self.draft.variables)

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
        self._position += 1
        self._history[self._position :] = [draft]


def arguments(call: Call) -> Sequence[Expr]:
    """A call's arguments, with those of `concatenate` and its like taken out of their tuple."""
    return operands(call.args[0]) if _is_packed(call) else call.args


def _is_packed(call: Call) -> bool:
    return isinstance(call.op, Op) and takes_tuple(call.op) and len(call.args) == 1 and isinstance(call.args[0], Tuple)


def _not_here(node: Expr) -> WorkbenchError:
    return WorkbenchError(f"{describe(node)} is not in @main, or an edit has since replaced it")


def _with_open_lets(module: IRModule) -> IRModule:
    """Without the annotations that inference wrote on lets, which would contradict any change of shape."""
    if not module.is_typed:
        return module
    draft = Draft.of(module)
    inferred = [
        name
        for name, value in draft.lets
        if name.type_annotation == value.known_type and not isinstance(value, Function)
    ]
    return draft.substituted({each: each.replace(type_annotation=None) for each in inferred}).module

"""A program as the things that get drawn: items joined by their inputs, inside nested groups."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from workbench.analysis import Effects, infer_types
from workbench.analysis.annotate import retyped
from workbench.analysis.effects import STATEFUL
from workbench.draw.kinds import importance
from workbench.errors import TypeCheckError
from workbench.ir import (
    Atom,
    Binding,
    Block,
    Call,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    Let,
    Match,
    Op,
    RefCreate,
    RefRead,
    RefWrite,
    Schedule,
    TensorType,
    Term,
    Tuple,
    TupleGetItem,
    Type,
    Var,
    describe,
    operands,
    paused_gc,
    post_order,
    use_counts,
)
from workbench.ir.trampoline import Task, run_task

Role = Literal["step", "input", "value", "closure", "result"]
GroupKind = Literal["module", "library", "function", "branch", "fused", "origin", "layer", "gap"]

_DEEPEST_BOX = 24  # What is nested deeper is drawn in the box around it.
_MOST_INPUTS = 8  # A function with more parameters is taken to receive its weights that way.


@dataclass(eq=False, slots=True)
class Group:
    """Items that can be folded into one card. `node` is what a click on it selects."""

    id: str
    kind: GroupKind
    title: str
    parent: "Group | None"
    node: Expr | None = None
    children: list["Item | Group"] = field(default_factory=list)
    depth: int = 0


class Input(NamedTuple):
    """An operand. With no `source` it is written inside its user, as a weight is."""

    port: str
    node: Expr
    source: "Item | None"


@dataclass(eq=False, slots=True)
class Item:
    """One value of the program."""

    node: Expr
    role: Role
    parent: Group
    inputs: list[Input]
    index: int = -1
    name: str = ""  # Of the variable that a let binds it to.
    projection: TupleGetItem | None = None  # The only field of its result that is used.
    has_effect: bool = False
    after: "Item | None" = None  # The effect that must come before this one.

    @property
    def id(self) -> str:
        return f"n{self.index}"


Part = Item | Group


def items_of(part: Part) -> list[Item]:
    """The items in and under `part`, in order."""
    found, stack = [], [part]
    while stack:
        current = stack.pop()
        if isinstance(current, Item):
            found.append(current)
        else:
            stack += reversed(current.children)
    return found


def groups_around(part: Part) -> list[Group]:
    """From the innermost out."""
    groups, current = [], part.parent
    while current:
        groups.append(current)
        current = current.parent
    return groups


class Graph:
    """The items of a module, each after its inputs. It holds the module's own nodes, typed or not."""

    @paused_gc()
    def __init__(self, module: IRModule) -> None:
        self.module = module.snapshot()
        self.items: list[Item] = []
        self.groups: list[Group] = []
        self.root = Group("root", "module", "", None)
        self.place: dict[Expr, Part] = {}
        """Where each node is drawn. A weight is drawn in its first user."""
        self.type_error: TypeCheckError | None = None
        self._twins: dict[Term, Any] = {}
        self._typed_module = self._infer()
        self._add_functions()
        self._group_by_origin()

    def typed(self, node: Expr) -> Expr:
        """`node` as it is in the typed copy of the module."""
        twin: Expr = self._twins.get(node, node)
        return twin

    def type_of(self, node: Expr) -> Type | None:
        return self.typed(node).known_type or getattr(node, "type_annotation", None)

    @cached_property
    def effects(self) -> Effects:
        return Effects(self._typed_module)

    @cached_property
    def users(self) -> dict[Item, list[Item]]:
        users: dict[Item, list[Item]] = {item: [] for item in self.items}
        for item in self.items:
            for each in item.inputs:
                if each.source:
                    users[each.source].append(item)
        return users

    def new_group(self, kind: GroupKind, title: str, parent: Group, node: Expr | None = None) -> Group:
        if parent.depth >= _DEEPEST_BOX:
            return parent
        self.groups.append(Group(f"g{len(self.groups)}", kind, title, parent, node, depth=parent.depth + 1))
        parent.children.append(self.groups[-1])
        return self.groups[-1]

    def add(self, item: Item) -> Item:
        item.index = len(self.items)
        self.items.append(item)
        item.parent.children.append(item)
        for each in item.inputs:
            if each.source is None:
                self.place.setdefault(each.node, item)
        return item

    def _infer(self) -> IRModule:
        if self.module.is_typed:
            return self.module
        try:
            typed = infer_types(self.module)
        except TypeCheckError as error:
            self.type_error = error
            self._type_what_can_be()
            return self.module
        pairs: list[tuple[Term, Term]] = [(old, typed.functions[name]) for name, old in self.module.functions.items()]
        while pairs:
            old, new = pairs.pop()
            if old is not new and old not in self._twins:
                self._twins[old] = new
                pairs += zip(old.children(), new.children(), strict=True)
        return typed

    def _type_what_can_be(self) -> None:
        """In an ill-typed program, the operators that lead up to the error still have types."""
        for function in self.module.functions.values():
            order = post_order(function)
            values = {term.var: term.value for term in order if isinstance(term, Let)}
            for term in order:
                if isinstance(term, Var) and term.type_annotation:
                    self._twins[term] = term.replace(known_type=term.type_annotation)
                elif isinstance(term, Call | Tuple | TupleGetItem):
                    children = [values.get(child, child) for child in term.children()]  # type: ignore[call-overload]
                    twins = [self._twins.get(child, child) for child in children]
                    self._twins[term] = retyped(term.with_children(twins, known_type=None))
            self._twins.update({variable: self.typed(value) for variable, value in values.items()})

    def _add_functions(self) -> None:
        functions = self.module.functions
        pending = ["main"] if "main" in functions else list(functions)
        for name in pending:  # Grows as callees are found.
            is_alone = list(functions) == ["main"]
            box = self.root if is_alone else self.new_group("function", f"@{name}", self.root, functions[name])
            callees = _FunctionWalk(self, functions[name], box).callees
            pending += [callee for callee in callees if callee in functions and callee not in pending]
        if unused := [name for name in functions if name not in pending]:
            library = self.new_group("library", "not called from @main", self.root)
            for name in unused:
                _FunctionWalk(self, functions[name], self.new_group("function", f"@{name}", library, functions[name]))

    def _group_by_origin(self) -> None:
        """The calls that one ONNX node became are one group."""
        same_origin: dict[tuple[Group, tuple[str, ...]], list[Item]] = {}
        for item in self.items:
            if item.role == "step" and item.parent.kind != "fused" and (origin := item.node.origin):
                same_origin.setdefault((item.parent, origin), []).append(item)
        regrouped: dict[Group, dict[Part, Group]] = {}
        for (box, origin), members in same_origin.items():
            if len(members) > 1:
                main = max(members, key=lambda member: importance(member.node))
                group = Group(f"g{len(self.groups)}", "origin", ", ".join(origin), box, main.node, [*members])
                self.groups.append(group)
                regrouped.setdefault(box, {})[members[-1]] = group
                for member in members:
                    member.parent = group
        for box, ends in regrouped.items():
            box.children = [ends.get(child, child) for child in box.children if child in ends or child.parent is box]


class _FunctionWalk:
    """Adds the items of one global function to a graph."""

    def __init__(self, graph: Graph, function: Function, box: Group) -> None:
        self.callees: dict[str, None] = {}
        self._graph, self._function = graph, function
        self._schedule = Schedule(function)
        self._values: dict[Expr, Item | Expr] = {}
        self._last_effect: dict[Block, Item] = {}
        self._may_have_effects = len(graph.module.functions) > 1 or any(
            isinstance(node, RefCreate | RefRead | RefWrite) for node in self._schedule.home
        )
        run_task(self._global_function(function, box))

    @cached_property
    def _uses(self) -> Counter[Term]:
        return use_counts(self._function)

    def _global_function(self, function: Function, box: Group) -> Task[None]:
        body = self._schedule.body(function)
        weights = set(filter(self._is_weight, function.params[1:] if len(function.params) > _MOST_INPUTS else ()))
        for param in function.params:
            if param not in weights:
                self._define(param, Item(param, "input", box, []))
        if unused := [param for param in function.params if param in weights and self._uses[param] == 1]:
            is_many = len(unused) > _MOST_INPUTS
            group = self._graph.new_group("library", "unused parameters", box) if is_many else box
            for param in unused:
                self._define(param, Item(param, "input", group, []))
        yield self._block(body, box)
        result = self._graph.add(Item(function, "result", box, [self._input("", body.result)]))
        self._graph.place[function] = box if box.node is function else result

    def _is_weight(self, param: Var) -> bool:
        type_ = self._graph.type_of(param)
        return isinstance(type_, TensorType) and "float" in type_.dtype and type_.is_static

    def _define(self, node: Expr, item: Item) -> Item:
        self._values[node] = self._graph.place[node] = self._graph.add(item)
        return item

    def _alias(self, node: Expr, value: Item | Expr) -> None:
        self._values[node] = value
        if isinstance(value, Item):
            self._graph.place.setdefault(node, value)

    def _input(self, port: str, node: Expr) -> Input:
        value = self._values.get(node, node)
        if not isinstance(value, Item):
            if isinstance(value, GlobalVar):
                self.callees[value.name_hint] = None
            return Input(port, value, None)
        # A function that is still being added is calling itself, and a wire would only loop back.
        return Input(port, node, value if value.index >= 0 else None)

    def _block(self, block: Block, box: Group) -> Task[None]:
        calls = [step for step in block.steps if isinstance(step, Call)]
        fused = {call.op for call in calls if self._is_fused(call)}
        packed = {call.args[0] for call in calls if self._is_packed(call)}
        for step in block.steps:
            if isinstance(step, Binding):
                self._bind(step.let, box)
            elif isinstance(step, Call) and step.op in fused:
                yield self._fused_call(step, box)
            elif isinstance(step, Function):
                if step not in fused:
                    yield self._closure(step, box)
            elif isinstance(step, If | Match):
                yield self._branches(step, block, box)
            elif isinstance(step, Let):
                self._alias(step, self._values.get(step.body, step.body))
            elif step not in packed and not self._merge_projection(step):
                item = self._define(step, Item(step, "step", box, self._inputs_of(step)))
                if isinstance(step, Call) and step.args and step.args[0] in packed:
                    self._graph.place[step.args[0]] = item
                self._note_effect(item, block)

    def _is_fused(self, call: Call) -> bool:
        """Whether the callee is drawn in place, with the arguments wired straight to its operators."""
        callee = call.op
        if not (isinstance(callee, Function) and callee.is_primitive):
            return False
        return len(callee.params) == len(call.args) and self._uses[callee] == 1

    def _is_packed(self, call: Call) -> bool:
        """Whether the argument is a tuple that only lists the operands, as for concatenate."""
        is_tuple = len(call.args) == 1 and isinstance(call.args[0], Tuple)
        return is_tuple and isinstance(call.op, Op) and self._uses[call.args[0]] == 1

    def _bind(self, let: Let, box: Group) -> None:
        value = self._values.get(let.value)
        if isinstance(let.value, Atom) or not isinstance(value, Item) or value.name:
            value = self._graph.add(Item(let.value, "value", box, [self._input("", let.value)]))
        value.name = let.var.name_hint
        self._alias(let.var, value)
        self._graph.place[let] = value

    def _merge_projection(self, step: Expr) -> bool:
        if not (isinstance(step, TupleGetItem) and isinstance(step.tuple_value, Call)):
            return False
        source = self._values.get(step.tuple_value)
        if not isinstance(source, Item) or source.node is not step.tuple_value or self._uses[step.tuple_value] > 1:
            return False
        source.projection = step
        self._alias(step, source)
        return True

    def _inputs_of(self, step: Expr) -> list[Input]:
        if isinstance(step, Call) and isinstance(step.op, Op):
            if self._is_packed(step):
                return self._inputs_of(step.args[0])
            names = step.op.definition.inputs
            return [self._input(names[at] if at < len(names) else str(at), arg) for at, arg in enumerate(step.args)]
        if isinstance(step, Call):
            callee = [] if isinstance(step.op, Constructor) else [self._input("callee", step.op)]
            return callee + [self._input(str(at), arg) for at, arg in enumerate(step.args)]
        if isinstance(step, Tuple):
            return [self._input(str(at), each) for at, each in enumerate(step.fields)]
        ports = ("ref", "value") if isinstance(step, RefWrite) else ()
        return [self._input(ports[at] if ports else "", each) for at, each in enumerate(operands(step))]

    def _note_effect(self, item: Item, block: Block) -> None:
        if not self._may_have_effects:
            return
        if isinstance(item.node, If | Match):
            item.has_effect = any(inner in self._last_effect for inner in self._schedule.blocks_of[item.node])
        elif not isinstance(getattr(item.node, "op", None), Op):
            item.has_effect = bool(self._graph.effects.own(self._graph.typed(item.node)) & STATEFUL)
        if item.has_effect:
            item.after, self._last_effect[block] = self._last_effect.get(block), item

    def _fused_call(self, call: Call, box: Group) -> Task[None]:
        function = call.op
        assert isinstance(function, Function)
        group = self._graph.new_group("fused", str(function.attrs.get("Compiler") or "fused"), box, call)
        for param, arg in zip(function.params, call.args, strict=True):
            self._alias(param, self._values.get(arg, arg))
        body = self._schedule.body(function)
        yield self._block(body, group)
        result = self._result_inside(body, group)
        self._values[call] = result
        self._graph.place[call] = self._graph.place[function] = group if group.node is call else result

    def _closure(self, function: Function, box: Group) -> Task[None]:
        variable = self._schedule.recursive_var.get(function)
        group = self._graph.new_group("function", f"fn %{variable.name_hint}" if variable else "fn", box, function)
        closure = Item(function, "closure", group, [])
        if variable:
            self._values[variable] = closure
        for param in function.params:
            self._define(param, Item(param, "input", group, []))
        body = self._schedule.body(function)
        yield self._block(body, group)
        closure.inputs.append(self._input("returns", body.result))
        self._define(function, closure)

    def _branches(self, step: If | Match, block: Block, box: Group) -> Task[None]:
        if isinstance(step, If):
            tested, titles, ports = self._input("cond", step.cond), ["then", "else"], ["then", "else"]
        else:
            tested = self._input("data", step.data)
            titles = [f"case {describe(clause.lhs, depth=4)}" for clause in step.clauses]
            ports = [f"case {at + 1}" for at in range(len(titles))]
        inputs = [tested]
        for inner, title, port in zip(self._schedule.blocks_of[step], titles, ports, strict=True):
            group = self._graph.new_group("branch", title, box, step)
            for variable in inner.params:
                self._define(variable, Item(variable, "input", group, [tested._replace(port="part of")]))
            yield self._block(inner, group)
            inputs.append(Input(port, inner.result, self._result_inside(inner, group)))
        self._note_effect(self._define(step, Item(step, "step", box, inputs)), block)

    def _result_inside(self, block: Block, group: Group) -> Item:
        """The item that carries a block's value out of its box, which is then never empty."""
        result = self._input("", block.result)
        if result.source and group in groups_around(result.source):
            return result.source
        return self._graph.add(Item(result.node, "value", group, [result]))

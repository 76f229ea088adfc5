"""Deciding how each step of a function is drawn."""

from collections import Counter
from functools import cached_property

from workbench.analysis.effects import STATEFUL
from workbench.draw.graph.graph import Graph
from workbench.draw.graph.parts import Input, Item, NodeGroup, groups_around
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
    Var,
    describe,
    operands,
    use_counts,
)
from workbench.ir.trampoline import Task, run_task
from workbench.numerics.dtypes import is_float

_MOST_INPUTS = 8  # A function with more parameters is taken to receive its weights that way.


class FunctionWalk:
    """Adds the items of one global function to a graph."""

    def __init__(self, graph: Graph, function: Function, box: NodeGroup) -> None:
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

    def _global_function(self, function: Function, box: NodeGroup) -> Task[None]:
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
        return isinstance(type_, TensorType) and is_float(type_.dtype) and type_.is_static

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

    def _block(self, block: Block, box: NodeGroup) -> Task[None]:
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

    def _bind(self, let: Let, box: NodeGroup) -> None:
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

    def _fused_call(self, call: Call, box: NodeGroup) -> Task[None]:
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

    def _closure(self, function: Function, box: NodeGroup) -> Task[None]:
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

    def _branches(self, step: If | Match, block: Block, box: NodeGroup) -> Task[None]:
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

    def _result_inside(self, block: Block, group: NodeGroup) -> Item:
        """The item that carries a block's value out of its box, which is then never empty."""
        result = self._input("", block.result)
        if result.source and group in groups_around(result.source):
            return result.source
        return self._graph.add(Item(result.node, "value", group, [result]))

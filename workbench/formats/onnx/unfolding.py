"""Symbolic execution for export. It removes functions, tuples, references and data types from a program.

Only `if` and tail recursion remain, as If and Loop.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx import GraphProto, NodeProto, helper

from workbench.errors import FormatError
from workbench.formats.onnx.exporters import GraphValue, GraphWriter, Inexpressible, value_infos
from workbench.formats.onnx.graphs import live_nodes
from workbench.interpreter.evaluate import fits
from workbench.interpreter.values import Closure, ConstructorValue, flattened
from workbench.ir import (
    Binding,
    Block,
    Call,
    Constant,
    Constructor,
    Effect,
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
    Tuple,
    TupleGetItem,
    Type,
    describe,
    operands,
    scalar_type,
    without_values,
)
from workbench.ir.trampoline import run_task
from workbench.ir.types import UnknownRank
from workbench.op.result_type import common_tensor_type

Value = Any  # A Tensor, a tuple, a Closure, a ConstructorValue or a _Cell.
_Task = Generator[Any, Any, Value]
_DEEPEST_SUBGRAPH = 30  # Protobuf reads messages nested 100 deep, and a subgraph takes three.
_DEEPEST_CALL = 20_000
_UNREACHED = object()
"""The value of a path that cannot be taken: one that goes round again, after the loop has ended."""


@dataclass
class _RefCell:
    value: Value
    graph: object
    """The nodes of the graph that made it. A write from a subgraph of that may or may not happen."""


@dataclass(frozen=True)
class _TailLoop:
    """A tail-recursive function that is being written as a Loop.

    In the Loop's body, each exit gives the loop condition and the next arguments. After the Loop, the function is
    written once more on the last arguments, for its result.
    """

    closure: Closure
    args: tuple[Value, ...]
    is_over: bool


class _Recursion(Exception):
    """The `outer` call has led, under an `if`, to an `inner` call of the same function. So it cannot be inlined."""

    def __init__(self, outer: Expr, inner: Expr) -> None:
        self.outer, self.inner = outer, inner


def refusal(node: Expr, reason: object) -> FormatError:
    place = f" at {node.span}" if node.span else f" (from {', '.join(node.origin)})" if node.origin else ""
    return FormatError(f"ONNX cannot express {describe(node)}{place}: {reason}")


def leaves(value: Value) -> list[GraphValue]:
    """The tensors of nested tuples, in order."""
    if isinstance(value, tuple):
        return [leaf for each in value for leaf in leaves(each)]
    if not isinstance(value, GraphValue):
        kind = {Closure: "function", _RefCell: "reference"}.get(type(value), "value of a data type")
        raise Inexpressible(f"it gives a {kind}, and a graph gives only tensors")
    return [value]


def _tensors(value: Value) -> list[GraphValue]:
    return [leaf for leaf in flattened(value) if isinstance(leaf, GraphValue)]


def _rebuilt(like: Value, tensors: Iterator[GraphValue]) -> Value:
    if isinstance(like, tuple):
        return tuple(_rebuilt(each, tensors) for each in like)
    return next(tensors) if isinstance(like, GraphValue) else like


def _is_alike(left: Value, right: Value) -> bool:
    """Whether the two differ in their tensors only."""
    if isinstance(left, tuple) and isinstance(right, tuple):
        return len(left) == len(right) and all(map(_is_alike, left, right))
    return left is right or (isinstance(left, GraphValue) and isinstance(right, GraphValue))


def _covering(left: Type, right: Type) -> Type:
    return common_tensor_type(left, right) if isinstance(left, TensorType) and isinstance(right, TensorType) else left


def unfold(module: IRModule, args: Sequence[Value], new_writer: Callable[[], GraphWriter]) -> tuple[GraphWriter, Value]:
    """The nodes and the result of `main`. On finding a new recursion, it restarts and writes that as a Loop."""
    loops: set[Expr] = set()
    while True:
        writer = new_writer()
        try:
            return writer, _Unfolder(module, writer, loops).run(args)
        except _Recursion as recursion:
            if recursion.outer in loops:
                raise refusal(recursion.inner, "only recursion in tail position can become a Loop") from None
            loops.add(recursion.outer)


class _Unfolder:
    def __init__(self, module: IRModule, writer: GraphWriter, loops: set[Expr]) -> None:
        self._module, self._g, self._loops = module, writer, loops
        self._globals: dict[str, Closure] = {}
        self._entered: dict[Function, list[tuple[Expr, int]]] = {}  # The calls under way, and the subgraphs then open.
        self._subgraphs = self._calls = 0

    def run(self, args: Sequence[Value]) -> Value:
        main = self._global("main")
        return run_task(self._call(main.function, main, tuple(args), None))

    def _global(self, name: str) -> Closure:
        if name not in self._globals:
            function = self._module.functions[name]
            self._globals[name] = Closure(function, Schedule(function), {})
        return self._globals[name]

    def _call(self, call: Expr, closure: Closure, args: tuple[Value, ...], loop: _TailLoop | None) -> _Task:
        """`loop` is given where the call is the last thing that an iteration does."""
        function = closure.function
        if loop and function is loop.closure.function and _is_same_closure(closure, loop.closure):
            if not _is_alike(args, loop.args):
                raise refusal(call, "a loop can carry only tensors")
            return _UNREACHED if loop.is_over else (self._g.constant(True), args)
        entered = self._entered.setdefault(function, [])
        if entered and entered[-1][1] < self._subgraphs:
            raise _Recursion(entered[-1][0], call)
        if self._calls > _DEEPEST_CALL:
            raise refusal(call, "its recursion does not end")
        entered.append((call, self._subgraphs))
        self._calls += 1
        if call in self._loops or function in self._loops:
            value = self._ended((yield self._loop(call, closure, args)), loop)
        else:
            value = yield self._body(closure, args, loop)
        entered.pop()
        self._calls -= 1
        return value

    def _body(self, closure: Closure, args: Sequence[Value], loop: _TailLoop | None) -> _Task:
        environment = dict(closure.captured)
        environment.update(zip(closure.function.params, args, strict=True))
        return self._block(closure.schedule.body(closure.function), closure.schedule, environment, loop)

    def _ended(self, value: Value, loop: _TailLoop | None) -> Value:
        return (self._g.constant(False), loop.args) if loop and not loop.is_over else value

    def _block(self, block: Block, schedule: Schedule, environment: dict[Expr, Value], loop: _TailLoop | None) -> _Task:
        effects = []
        for step in block.steps:
            inputs = [environment[each] if each in environment else self._atom(each) for each in operands(step)]
            if isinstance(step, Binding):
                environment[step.let.var] = inputs[0]
                continue
            tail = loop if step is block.tail else None
            if isinstance(step, Call) and isinstance(inputs[0], Closure):
                value = yield self._call(step, inputs[0], tuple(inputs[1:]), tail)
            elif isinstance(step, If):
                value = yield self._if(step, inputs[0], schedule, environment, tail)
            elif isinstance(step, Match):
                chosen = next(
                    (i for i, each in enumerate(step.clauses) if fits(each.lhs, inputs[0], environment)), None
                )
                if chosen is None:
                    raise refusal(step, "no clause matches")
                value = yield self._block(schedule.blocks_of[step][chosen], schedule, environment, tail)
            else:
                value, tail = self._step(step, inputs, schedule, environment), None
                effects += [step] if isinstance(step, Call) and _is_random(step) else []
            if tail:
                if effects and isinstance(step, If) and tail.is_over and value is not _UNREACHED:
                    raise refusal(effects[0], "a Loop would draw its random numbers again after deciding to stop")
                return value
            environment[step] = value
            self._g.suggest_name(value, step.value_name)
        return self._ended(environment[block.result] if block.result in environment else self._atom(block.result), loop)

    def _atom(self, atom: Expr) -> Value:
        if isinstance(atom, Constant):
            return self._g.constant(atom.data, name=atom.value_name)
        if isinstance(atom, GlobalVar):
            return self._global(atom.name_hint)
        if not isinstance(atom, Op | Constructor):
            raise refusal(atom, "its data was left out of this dump")
        return atom

    def _step(self, step: Expr, inputs: list[Value], schedule: Schedule, environment: dict[Expr, Value]) -> Value:
        match step:
            case Call() if isinstance(inputs[0], Constructor):
                return ConstructorValue(inputs[0], inputs[1:])
            case Call():
                self._g.provenance = step.provenance
                try:
                    return self._g.call(inputs[0].name, step.attrs, inputs[1:])
                except (Inexpressible, UnknownRank) as reason:
                    raise refusal(step, reason) from None
            case Let():
                return inputs[0]
            case Tuple():
                return tuple(inputs)
            case TupleGetItem():
                return inputs[0][step.index]
            case Function():
                closure, itself = Closure(step, schedule, {}), schedule.recursive_var.get(step)
                closure.captured.update(
                    {each: closure if each is itself else environment[each] for each in schedule.captures(step)}
                )
                if itself in closure.captured and isinstance(schedule.body(step).tail, If):
                    self._loops.add(step)  # An evident loop. Noting it now saves a restart.
                return closure
            case RefCreate():
                return _RefCell(inputs[0], self._g.nodes)
            case RefRead():
                return inputs[0].value
            case RefWrite() if inputs[0].graph is self._g.nodes:
                inputs[0].value = inputs[1]
                return ()
        raise refusal(step, "a branch or a loop cannot write to a reference from outside it")

    def _nested(self, node: Expr, task: _Task) -> Generator[Any, Any, tuple[list[NodeProto], Value]]:
        if self._subgraphs >= _DEEPEST_SUBGRAPH:
            raise refusal(node, f"a model cannot nest more than {_DEEPEST_SUBGRAPH} subgraphs")
        self._subgraphs += 1
        with self._g.subgraph() as nodes:
            value = yield task
        self._subgraphs -= 1
        return nodes, value

    def _if(
        self,
        step: If,
        condition: GraphValue,
        schedule: Schedule,
        environment: dict[Expr, Value],
        loop: _TailLoop | None,
    ) -> _Task:
        branches = []
        for block in schedule.blocks_of[step]:
            branches.append((yield from self._nested(step, self._block(block, schedule, environment, loop))))
        reached = [(nodes, value) for nodes, value in branches if value is not _UNREACHED]
        if len(reached) < 2:
            self._g.nodes.extend(node for nodes, _ in reached for node in nodes)
            return reached[0][1] if reached else _UNREACHED
        (_, first), (_, second) = branches
        if not _is_alike(first, second):
            raise refusal(step, "its branches can give only tensors")
        pairs = list(zip(_tensors(first), _tensors(second), strict=True))
        merged = [a if a.name == b.name else GraphValue(self._g.fresh(), _covering(a.type, b.type)) for a, b in pairs]
        chosen = [index for index, (a, b) in enumerate(pairs) if a.name != b.name]
        if chosen:
            graphs = {
                name: self._graph(nodes, [], [pairs[index][side] for index in chosen])
                for side, (name, (nodes, _)) in enumerate(zip(("then_branch", "else_branch"), branches, strict=True))
            }
            self._g.provenance = step.provenance
            self._g.append(helper.make_node("If", [condition.name], [merged[index].name for index in chosen], **graphs))
        return _rebuilt(first, iter(merged))

    def _loop(self, call: Expr, closure: Closure, args: tuple[Value, ...]) -> _Task:
        g, initial = self._g, _tensors(args)
        if not initial:
            raise refusal(call, "a Loop must carry a tensor")
        types = [without_values(each.type) for each in initial]
        while True:
            carried = [GraphValue(g.fresh(), each) for each in types]
            inside = _TailLoop(closure, _rebuilt(args, iter(carried)), is_over=False)
            nodes, (goes_on, following) = yield from self._nested(call, self._body(closure, inside.args, inside))
            wider = [_covering(each, new.type) for each, new in zip(types, _tensors(following), strict=True)]
            if wider == types:
                break
            types = wider
        given = [GraphValue(g.fresh(), scalar_type(dtype)) for dtype in ("int64", "bool")]
        outputs = [replace(each, type=type_) for each, type_ in zip(_tensors(following), types, strict=True)]
        body = self._graph(nodes, [*given, *carried], [goes_on, *outputs])
        last = [GraphValue(g.fresh(), each) for each in types]
        g.provenance = call.provenance
        inputs = ["", g.constant(True).name, *(each.name for each in initial)]
        g.append(helper.make_node("Loop", inputs, [each.name for each in last], body=body))
        after = _TailLoop(closure, _rebuilt(args, iter(last)), is_over=True)
        if (result := (yield self._body(closure, after.args, after))) is _UNREACHED:
            raise refusal(call, "its recursion does not end")
        return result

    def _graph(self, nodes: list[NodeProto], inputs: Sequence[GraphValue], outputs: Sequence[GraphValue]) -> GraphProto:
        """A subgraph's outputs must be distinct, and made by its own nodes."""
        unclaimed, results = {name for node in nodes for name in node.output}, []
        for output in outputs:
            name = output.name if output.name in unclaimed else self._g.fresh()
            if name != output.name:
                nodes.append(helper.make_node("Identity", [output.name], [name]))
            unclaimed.discard(name)
            results.append(replace(output, name=name))
        kept, _ = live_nodes(nodes, [each.name for each in results])
        return helper.make_graph(kept, self._g.fresh("graph"), value_infos(inputs), value_infos(results))


def _is_same_closure(left: Closure, right: Closure) -> bool:
    return left is right or all(value is right.captured[key] for key, value in left.captured.items())


def _is_random(call: Call) -> bool:
    return isinstance(call.op, Op) and call.op.definition.effect is Effect.EXTERNAL and call.op_name != "opaque"

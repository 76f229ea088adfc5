"""Partial evaluation: running a program as far as is possible without its inputs."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from workbench.analysis.call_graph import call_graph, recursive_functions
from workbench.analysis.effects import OBSERVABLE
from workbench.ir import (
    Binding,
    Block,
    Call,
    Constant,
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
    Tuple,
    TupleGetItem,
    Type,
    Var,
    building_from,
    clone,
    operands,
    substitute,
)
from workbench.ir.trampoline import Task, run_task
from workbench.transform.instantiate import Instance
from workbench.transform.manager import Pass, PassContext, is_optimisable, map_functions
from workbench.transform.partial_values import PartialValue, Residual, StaticCell, StaticClosure, StaticFields, fits
from workbench.transform.passes.dead_code import DeadCodeElimination
from workbench.transform.passes.fold_constant import folded
from workbench.transform.purity import Purity, unless_sizes_clash


class PartialEvaluate(Pass):
    """Partial evaluation of operators on constants, calls of known functions, branches, matches and references.

    Recursion is unrolled while known values decide it. Each global may spend `max_steps` steps in inlined calls,
    and as many again inside the closures that it makes.
    """

    opt_level = 1

    def __init__(self, max_steps: int = 10_000) -> None:
        self.max_steps = max_steps

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        evaluator = _Evaluator(module)
        evaluated = map_functions(module, lambda name, function: evaluator.specialise(name, self.max_steps))
        if evaluated is module:
            return module
        # The evaluator gives every step a let, needed or not.
        tidy = DeadCodeElimination(inline_once=True).unchecked(unless_sizes_clash(module, evaluated))
        return map_functions(module, lambda name, old: old if evaluated[name] is old else tidy[name])


@dataclass
class _Activation:
    """One activation of a function."""

    closure: StaticClosure
    instance: Instance
    values: dict[Expr, PartialValue]

    def type_of(self, expr: Expr) -> Type:
        return self.instance.type_of(expr.checked_type)


class _Evaluator:
    def __init__(self, module: IRModule) -> None:
        self._module, self._purity = module, Purity(module)
        self._recursive_globals = recursive_functions(call_graph(module))
        self._recursive_closures: set[Function] = set()
        self._globals: dict[str, StaticClosure] = {}
        self._entered_at: dict[Function, list[int]] = {}  # The residual depth of each activation under way.
        self._inlined_calls = self._open_closures = 0
        self._steps_left = [0, 0]  # Outside closures and inside them, so that many closures cannot starve the rest.
        self._has_progressed = False

    def specialise(self, name: str, max_steps: int) -> Function:
        self._steps_left, self._has_progressed = [max_steps, max_steps], False
        closure = self._global(name)
        result: Function = run_task(self._residual_function(closure, depth=0))
        return result if self._has_progressed else closure.function

    def _global(self, name: str) -> StaticClosure:
        if name not in self._globals:
            function = self._module.functions[name]
            self._globals[name] = StaticClosure(
                function, schedule := Schedule(function), name in self._recursive_globals
            )
            self._recursive_closures |= schedule.recursive_closures()
        return self._globals[name]

    def _value(self, expr: Expr, frame: _Activation) -> PartialValue:
        if expr in frame.values:
            return frame.values[expr]
        if isinstance(expr, GlobalVar):
            return PartialValue(expr, self._global(expr.name_hint))
        return PartialValue(expr, expr if isinstance(expr, Constant) else None)

    def _entered(self, block: Block, frame: _Activation, out: Residual) -> Task[PartialValue]:
        """`_block`, as a task of its own, since blocks and inlined calls nest to any depth."""
        result: PartialValue = yield self._block(block, frame, out)
        return result

    def _block(self, block: Block, frame: _Activation, out: Residual) -> Task[PartialValue]:
        self._steps_left[bool(self._open_closures)] -= (len(block.steps) + 1) * bool(self._inlined_calls)
        for step, after in zip_longest(block.steps, block.steps[1:]):
            inputs = [self._value(each, frame) for each in operands(step)]
            if isinstance(step, Binding):
                frame.values[step.let.var] = out.coerced(inputs[0], frame.type_of(step.let.var))
                continue
            name = after.let.var.name_hint if isinstance(after, Binding) else "x"
            value = yield from self._step(step, inputs, frame, out, name)
            frame.values[step] = out.coerced(value, frame.type_of(step))
        return self._value(block.result, frame)

    def _step(
        self, step: Expr, inputs: list[PartialValue], frame: _Activation, out: Residual, name: str
    ) -> Task[PartialValue]:
        if isinstance(step, Let):
            return inputs[0]
        if isinstance(step, Function):
            return (yield from self._closure(step, frame, out, name))
        decided = yield from self._decided(step, inputs, frame, out)
        if decided is not None:
            self._has_progressed = True
            return decided
        parts: list[Any] = [each.expr for each in inputs]
        if isinstance(step, If | Match):
            parts += yield from self._residual_branches(step, frame, out)
        # Always a new node, since two activations must not share an effect.
        variable = out.emit(step.with_children(parts, known_type=step.known_type), frame.type_of(step), name)
        return PartialValue(variable, self._learn(step, inputs, out))

    def _decided(
        self, step: Expr, inputs: list[PartialValue], frame: _Activation, out: Residual
    ) -> Task[PartialValue | None]:
        """The step's value, if what is known settles how to get it. Otherwise None."""
        subject = inputs[0].known if inputs else None
        blocks = frame.closure.schedule.blocks_of.get(step, [])
        if isinstance(step, TupleGetItem) and isinstance(subject, StaticFields):
            return subject.values[step.index]
        if isinstance(step, RefRead):
            return out.store.get(subject)
        if isinstance(step, If) and isinstance(subject, Constant) and subject.data.ndim == 0:
            return (yield from self._entered(blocks[0 if subject.data else 1], frame, out))
        for clause, block in zip(step.clauses, blocks, strict=True) if isinstance(step, Match) else ():
            bound: dict[Var, PartialValue] = {}
            if (is_fit := fits(clause.lhs, inputs[0], bound)) is None:
                return None
            if is_fit:
                frame.values.update({each: out.coerced(value, frame.type_of(each)) for each, value in bound.items()})
                return (yield from self._entered(block, frame, out))
        if isinstance(step, Call) and isinstance(step.op, Op):
            with building_from(step.provenance):
                result = folded(step.with_children([each.literal() for each in inputs]))
            return None if isinstance(result, Call) else self._literal(result, out)
        if (
            isinstance(step, Call)
            and isinstance(subject, StaticClosure)
            and self._may_inline(step, subject, inputs[1:], out)
        ):
            return (yield from self._inline(step, subject, inputs[1:], frame, out))
        return None

    def _literal(self, literal: Any, out: Residual) -> PartialValue:
        if isinstance(literal, Constant):
            return PartialValue(literal, literal)
        return PartialValue(
            out.emit(literal, literal.checked_type), StaticFields([self._literal(each, out) for each in literal.fields])
        )

    def _learn(self, step: Expr, inputs: list[PartialValue], out: Residual) -> StaticFields | StaticCell | None:
        """What is known of a step that is left in the program. It also notes what the step does to references."""
        if isinstance(step, Tuple):
            return StaticFields(inputs)
        if isinstance(step, Call) and isinstance(inputs[0].expr, Constructor):
            return StaticFields(inputs[1:], inputs[0].expr.name_hint)
        if isinstance(step, RefCreate):
            out.store[cell := StaticCell()] = inputs[0]
            return cell
        if isinstance(step, RefWrite) and isinstance(inputs[0].known, StaticCell):
            out.store[inputs[0].known] = inputs[1]
        elif out.store:
            effects = self._purity.effects
            if (effects.of(step) if isinstance(step, If | Match) else effects.own(step)) & OBSERVABLE:
                out.store.clear()
        return None

    def _may_inline(self, call: Call, callee: StaticClosure, args: list[PartialValue], out: Residual) -> bool:
        function = callee.function
        is_spent = self._steps_left[bool(self._open_closures)] <= 0
        if is_spent or not is_optimisable(function) or len(call.type_args) != len(function.type_params):
            return False
        if depths := self._entered_at.get(function):
            return depths[-1] == out.depth  # Past a branch that is not decided, unrolling need never end.
        return not callee.is_recursive or any(arg.known is not None for arg in args)

    def _inline(
        self, call: Call, callee: StaticClosure, args: list[PartialValue], caller: _Activation, out: Residual
    ) -> Task[PartialValue]:
        type_args = [caller.instance.type_of(each) for each in call.type_args]
        instance = callee.instance.entering(callee.function, type_args, [arg.expr.known_type for arg in args])
        frame = _Activation(callee, instance, dict(callee.captured))
        for param, arg in zip(callee.function.params, args, strict=True):
            frame.values[param] = out.coerced(arg, frame.type_of(param))
        self._inlined_calls += 1
        result = yield from self._body(frame, out, entered_at=out.depth)
        self._inlined_calls -= 1
        return result

    def _body(self, frame: _Activation, out: Residual, entered_at: int) -> Task[PartialValue]:
        function = frame.closure.function
        self._entered_at.setdefault(function, []).append(entered_at)
        result = yield from self._entered(frame.closure.schedule.body(function), frame, out)
        self._entered_at[function].pop()
        return result

    def _closure(self, function: Function, frame: _Activation, out: Residual, name: str) -> Task[PartialValue]:
        schedule = frame.closure.schedule
        if function.is_primitive:
            return PartialValue(
                clone(function, {each: frame.values[each].expr for each in schedule.captures(function)})
            )
        closure = StaticClosure(function, schedule, function in self._recursive_closures, frame.instance)
        type_ = frame.type_of(function)
        variable = Var(name, type_, known_type=type_, provenance=function.provenance)
        value, itself = PartialValue(variable, closure), schedule.recursive_var.get(function)
        closure.captured.update(
            {each: value if each is itself else frame.values[each] for each in schedule.captures(function)}
        )
        self._open_closures += 1
        out.bind(variable, (yield self._residual_function(closure, out.depth)))
        self._open_closures -= 1
        return value

    def _residual_function(self, closure: StaticClosure, depth: int) -> Task[Function]:
        """The function with its body evaluated for unknown arguments, at a time when nothing is known of any cell."""
        function, instance, out = closure.function, closure.instance, Residual(depth + 1, {})
        params = [instance.variable(param) for param in function.params]
        values = dict(closure.captured)
        values.update(zip(function.params, map(PartialValue, params), strict=True))
        result = yield from self._body(_Activation(closure, instance, values), out, entered_at=depth)
        ret_type = function.ret_type and instance.type_of(function.ret_type)
        return function.replace(params=params, body=out.close(result), ret_type=ret_type)

    def _residual_branches(self, step: If | Match, frame: _Activation, out: Residual) -> Task[list[Any]]:
        branches: list[Any] = []
        for index, block in enumerate(frame.closure.schedule.blocks_of[step]):
            fresh = {each: frame.instance.variable(each) for each in block.params}
            frame.values.update({old: PartialValue(new) for old, new in fresh.items()})
            inner = Residual(out.depth + 1, dict(out.store))
            body = inner.close((yield from self._entered(block, frame, inner)))
            if isinstance(step, Match):
                clause: Any = step.clauses[index]
                body = clause.with_children([substitute(clause.lhs, fresh), body])
            branches.append(body)
        return branches

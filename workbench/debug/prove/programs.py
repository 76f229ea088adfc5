"""Reading a pure function as terms. Branches and loops are matched by their structure, and their bodies by theory."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from workbench.analysis.dataflow import is_group, pattern_shape
from workbench.analysis.narrowing import Narrowing
from workbench.debug.prove.calls import CallReader, Symbolic, leaves, type_of
from workbench.debug.prove.layouts import Move, NoProof
from workbench.debug.prove.rules import TypedTerm
from workbench.debug.prove.terms import TensorTerm
from workbench.ir import (
    Binding,
    Block,
    Call,
    Constant,
    Constructor,
    Expr,
    Function,
    FuncType,
    GlobalVar,
    If,
    IRModule,
    Let,
    Match,
    Op,
    Pattern,
    PatternVar,
    Schedule,
    Tuple,
    TupleGetItem,
    Var,
    operands,
    scalar_type,
    types_within,
)
from workbench.numerics.dtypes import DTYPES

_DEEPEST = 40  # Blocks within blocks.
_MOST_STEPS = 50_000
Values = dict[Expr, Symbolic]


class ProgramReader:
    def __init__(self, module: IRModule, calls: CallReader) -> None:
        if Narrowing(module).has_checks:
            raise NoProof("it has an annotation that is checked as it runs")
        self._module, self._calls, self._terms = module, calls, calls.terms
        self._entered: dict[str, TypedTerm] = {}
        """The global functions being read, each with what stands for it within itself."""
        self._groups: dict[TensorTerm, tuple[Function, Schedule, Values]] = {}
        self._level = self._depth = self._steps = 0

    def run(self, args: Sequence[Symbolic]) -> tuple[Symbolic, set[Hashable]]:
        """The result of `main`, and its obligations."""
        main = self._module["main"]
        schedule = Schedule(main)
        for param in main.params:
            _refuse_functions(param)
        return self._apart(
            lambda: self._block(schedule.body(main), schedule, dict(zip(main.params, args, strict=True)))
        )

    def _apart(self, read: Callable[[], Symbolic]) -> tuple[Symbolic, set[Hashable]]:
        outer, self._terms.obligations = self._terms.obligations, set()
        result = read()
        inner, self._terms.obligations = self._terms.obligations, outer
        return result, inner

    def _block(self, block: Block, schedule: Schedule, values: Values) -> Symbolic:
        self._depth, self._steps = self._depth + 1, self._steps + len(block.steps) + 1
        if self._depth > _DEEPEST or self._steps > _MOST_STEPS:
            raise NoProof("it is too large, or nested too deeply")
        for step in block.steps:
            inputs = [self._value(each, values) for each in operands(step)]
            if isinstance(step, Binding):
                values[step.let.var] = inputs[0]
            else:
                values[step] = self._step(step, inputs, schedule, values)
        self._depth -= 1
        return self._value(block.result, values)

    def _value(self, expr: Expr, values: Values) -> Symbolic:
        if expr in values:
            return values[expr]
        if isinstance(expr, Constant):
            return values.setdefault(expr, self._calls.constant(expr.data))
        if isinstance(expr, Op | Constructor):
            return self._named(("callee", expr if isinstance(expr, Op) else expr.name_hint))
        if not isinstance(expr, GlobalVar):
            raise NoProof("it uses a value that is not known")
        if expr.name_hint in self._entered:
            return self._entered[expr.name_hint]
        function = self._module.functions[expr.name_hint]
        self._entered[expr.name_hint] = self._named(("itself", self._level + 1))
        found = self._function(function, Schedule(function), {}, may_inline=False)
        del self._entered[expr.name_hint]
        return found

    def _named(self, head: tuple[Hashable, ...], args: Sequence[TensorTerm] = ()) -> TypedTerm:
        """A value that is no tensor."""
        return TypedTerm(self._terms.make("opaque", head, args, "", 0), None)

    def _step(self, step: Expr, inputs: list[Symbolic], schedule: Schedule, values: Values) -> Symbolic:
        match step:
            case Call(op=Op()):
                return self._calls.read(step.op, step.attrs, inputs[1:])  # type: ignore[arg-type]
            case Call():
                return self._call(step, inputs[0].term, inputs[1:])
            case Let():
                return inputs[0]
            case Tuple():
                return tuple(inputs)
            case TupleGetItem() if not isinstance(inputs[0], TypedTerm):
                return inputs[0][step.index]
            case Function():
                return self._function(step, schedule, values, may_inline=True)
            case If() | Match():
                return self._branches(step, inputs[0], schedule, values)
        raise NoProof("it uses references")

    def _call(self, call: Call, callee: TensorTerm, args: Sequence[Symbolic]) -> Symbolic:
        if callee in self._groups:
            function, schedule, captured = self._groups[callee]
            return self._block(
                schedule.body(function), schedule, captured | dict(zip(function.params, args, strict=True))
            )
        head, parts = _flattened(tuple(args))
        if not isinstance(call.op, Constructor):
            self._terms.obligations.add(("returns", head, callee, *map(self._terms.settled, parts)))
        return self._calls.opaque(("call", head), [callee, *parts], call.checked_type, trusts_names=False)

    def _function(self, function: Function, schedule: Schedule, values: Values, may_inline: bool) -> TypedTerm:
        """A parameter is named by how deep its function lies, so two that differ only in names are one term."""
        itself = schedule.recursive_var.get(function)
        if may_inline and is_group(function) and itself not in schedule.captures(function):
            group = self._named((object(),))
            self._groups[group.term] = function, schedule, dict(values)
            return group
        self._level += 1
        types = tuple(param.checked_type for param in function.params)
        for index, param in enumerate(function.params):
            values[param] = self._calls.opaque(
                ("parameter", self._level, types, index), (), types[index], trusts_names=False
            )
        if itself:
            values[itself] = self._named(("itself", self._level))
        result, obligations = self._apart(lambda: self._block(schedule.body(function), schedule, values))
        head, parts = _flattened(result)
        self._level -= 1
        return self._named(("function", self._level, types, head, frozenset(obligations)), parts)

    def _branches(self, step: If | Match, subject: Symbolic, schedule: Schedule, values: Values) -> Symbolic:
        blocks, (its_head, its_parts) = schedule.blocks_of[step], _flattened(subject)
        is_total = isinstance(step, If) and subject.type == scalar_type("bool")
        if is_total and subject.term.number is not None:
            return self._block(blocks[0 if subject.term.number else 1], schedule, values)
        cases = tuple(pattern_shape(each.lhs) for each in step.clauses) if isinstance(step, Match) else None
        for index, clause in enumerate(getattr(step, "clauses", ())):
            for var, place in _places(clause.lhs):
                _refuse_functions(var)
                field = "field", its_head, pattern_shape(clause.lhs), index, place
                values[var] = self._calls.opaque(field, its_parts, var.checked_type, trusts_names=False)
        outcomes = [self._apart(lambda block=block: self._block(block, schedule, values)) for block in blocks]  # type: ignore[misc]
        obligations = tuple(frozenset(each) for _, each in outcomes)
        if any(obligations) or not is_total:
            self._terms.obligations.add(
                ("branches", cases, obligations, its_head, *map(self._terms.settled, its_parts))
            )
        results = tuple(each for each, _ in outcomes)
        if is_total and not any(obligations) and type_of(results[0]) == type_of(results[1]):
            with_type = [
                getattr(each.type, "dtype", None) in DTYPES and each.type.shape is not None for each in leaves(results)
            ]
            if all(with_type):
                return self._selected(subject.term, *results)
        head, parts = _flattened((subject, *results))
        return self._calls.opaque(("choice", cases, head), parts, step.checked_type, trusts_names=False)

    def _selected(self, condition: TensorTerm, first: Symbolic, second: Symbolic) -> Symbolic:
        if not isinstance(first, TypedTerm):
            return tuple(self._selected(condition, *pair) for pair in zip(first, second, strict=True))
        type_: Any = type(first.type)(first.shape, first.type.dtype)
        if first.term.size == 0:
            return first
        spread = self._terms.move(condition, Move.broadcasting((), (first.term.size,)))
        return TypedTerm(
            self._terms.pointwise("where", [spread, first.term, second.term], ["bool", *[type_.dtype] * 3]), type_
        )


def _flattened(value: Symbolic) -> tuple[Hashable, list[TensorTerm]]:
    """What its terms leave unsaid, which is their shapes and the tuples that they are in, and the terms."""

    def frame(part: Symbolic) -> Hashable:
        if isinstance(part, TypedTerm):
            return getattr(part.type, "dtype", ""), getattr(part.type, "shape", None)
        return tuple, *map(frame, part)

    return frame(value), [each.term for each in leaves(value)]


def _places(pattern: Pattern, path: tuple[int, ...] = ()) -> list[tuple[Var, tuple[int, ...]]]:
    """Each variable of a pattern, and where it is."""
    if isinstance(pattern, PatternVar):
        return [(pattern.var, path)]
    parts = enumerate(getattr(pattern, "patterns", ()))
    return [each for index, part in parts for each in _places(part, (*path, index))]


def _refuse_functions(var: Var) -> None:
    if any(isinstance(each, FuncType) for each in types_within(var.checked_type)):
        raise NoProof("it is given a function, which may have effects")

"""Evaluating a function symbolically, to terms in which lets, sharing, dead code and fusion have left no mark.

A term is a number, and equal terms have one number. Writes and external calls thread a term for the state, so
their order counts, while a read or an allocation only depends on that term, and vanishes if nothing uses it.
Whatever might fail or never end is also noted in the branch or function where it runs.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from workbench.analysis.dataflow import is_group, pattern_shape
from workbench.analysis.effects import OBSERVABLE, Effects
from workbench.analysis.narrowing import Narrowing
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
    Pattern,
    PatternConstructor,
    PatternVar,
    RefCreate,
    RefRead,
    RefWrite,
    Schedule,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    operands,
    scalar_type,
)
from workbench.ir.trampoline import Task, run_task

_INLINING_ALLOWANCE = 50  # Steps for each step of the text: nested groups could grow without bound.
_BOOL = scalar_type("bool")


class NoNormalForm(Exception):
    """The program holds something that no proof can be made about."""


class TermTable:
    """A table of terms. Each has a head, and parts that are terms."""

    def __init__(self) -> None:
        self.rows: list[tuple[Any, tuple[int, ...]]] = []
        self._numbers: dict[tuple[Hashable, tuple[int, ...]], int] = {}

    def make(self, head: Hashable, *parts: int) -> int:
        row = (head, parts)
        number = self._numbers.setdefault(row, len(self.rows))
        if number == len(self.rows):
            self.rows.append(row)
        return number


@dataclass(eq=False)
class FunctionScope:
    """The body of a function that is not inlined. It owns its parameters and the cells that it allocates."""

    parent: "FunctionScope | None"
    term: int = -1


class Param(NamedTuple):
    scope: FunctionScope
    position: int | str


class Lambda(NamedTuple):
    scope: FunctionScope
    types: tuple[Type | None, ...]


class Allocation(NamedTuple):
    scope: FunctionScope
    serial: int


@dataclass(eq=False)
class Guarded:
    """What runs whenever a branch is taken or a function is called. `guard` is the term that says which."""

    scope: FunctionScope
    guard: int = -1
    is_function: bool = False
    runs: dict[int, Call | None] = field(default_factory=dict)
    """Each term that is computed here, with the call if it is an operator's, which may be unable to fail."""
    inner: list["Guarded"] = field(default_factory=list)


class _FunctionGroup(NamedTuple):
    function: Function
    schedule: Schedule
    captured: dict[Expr, int]


_Outcome = tuple[int, int]  # A block's value, and the state after it.
_Frame = Task[_Outcome]


class Normaliser:
    """`assumed` is added to the effects of each call whose callee may be any function."""

    def __init__(self, module: IRModule, effects: Effects, assumed: Effect) -> None:
        self.terms = TermTable()
        self.globals_used: set[str] = set()
        self.module, self._effects, self._assumed = module, effects, assumed
        self._groups: dict[int, _FunctionGroup] = {}
        self._schedules: dict[Function, Schedule] = {}
        self._serials = count()
        self._allowance = 0
        self._narrowing = Narrowing(module)
        self._signature: Hashable = None

    def normalise(self, name: str) -> Guarded:
        """What a global function runs. Its guard is the function's term."""
        function = self.module.functions[name]
        self._signature = tuple(param.known_type for param in function.params)
        guarded = Guarded(FunctionScope(None), is_function=True)
        run_task(self._function(function, self._schedule(function), {}, guarded))
        return guarded

    def _schedule(self, function: Function) -> Schedule:
        if function not in self._schedules:
            self._schedules[function] = schedule = Schedule(function)
            self._allowance += _INLINING_ALLOWANCE * (len(schedule.home) + len(schedule.blocks))
        return self._schedules[function]

    def _function(self, function: Function, schedule: Schedule, values: dict[Expr, int], guarded: Guarded) -> _Frame:
        make, scope = self.terms.make, guarded.scope
        values.update({param: make(Param(scope, index)) for index, param in enumerate(function.params)})
        if itself := schedule.recursive_var.get(function):
            values[itself] = make(Param(scope, "itself"))
        result, state = yield self._block(
            schedule.body(function), schedule, values, guarded, make(Param(scope, "state"))
        )
        self._check(function, function.ret_type, [result], guarded)
        # What a global function accepts is compared apart, since it may widen.
        types = tuple(param.known_type if scope.parent else None for param in function.params)
        scope.term = guarded.guard = make(Lambda(scope, types), result, state)
        return scope.term, state

    def _block(self, block: Block, schedule: Schedule, values: dict[Expr, int], guarded: Guarded, state: int) -> _Frame:
        self._allowance -= len(block.steps) + 1
        if self._allowance < 0:
            raise NoNormalForm
        for step in block.steps:
            inputs = [values[each] if each in values else self._atom(each) for each in operands(step)]
            if isinstance(step, Binding):
                values[step.let.var] = inputs[0]
                self._check(step.let, step.let.var.known_type, inputs, guarded)
            elif isinstance(step, If | Match):
                self._check(step, None, (), guarded)
                values[step], state = yield self._branches(step, inputs[0], schedule, values, guarded, state)
            elif isinstance(step, Function):
                values[step] = (yield self._closure(step, schedule, values, guarded))[0]
            elif isinstance(step, Call) and inputs[0] in self._groups:
                function, its_schedule, captured = self._groups[inputs[0]]
                inside = captured.copy()
                inside.update(zip(function.params, inputs[1:], strict=True))
                self._check(step, tuple(param.known_type for param in function.params), inputs[1:], guarded)
                values[step], state = yield self._block(
                    its_schedule.body(function), its_schedule, inside, guarded, state
                )
                self._check(function, function.ret_type, [values[step]], guarded)
            else:
                values[step], state = self._step(step, inputs, guarded, state)
        return values[block.result] if block.result in values else self._atom(block.result), state

    def _check(self, site: Expr, declared: Hashable, terms: Sequence[int], guarded: Guarded) -> None:
        """An annotation that says more than inference did is checked as the program runs, and may fail."""
        if self._narrowing.is_deferred or (isinstance(site, Match) and self._narrowing.is_checked(site)):
            raise NoNormalForm
        if self._narrowing.is_checked(site):  # What its names mean depends on the parameters.
            guarded.runs[self.terms.make(("has type", declared, self._signature), *terms)] = None

    def _closure(self, function: Function, schedule: Schedule, values: dict[Expr, int], guarded: Guarded) -> _Frame:
        captures = schedule.captures(function)
        if is_group(function) and schedule.recursive_var.get(function) not in captures:
            return self._group(_FunctionGroup(function, schedule, {each: values[each] for each in captures})), -1
        guarded.inner.append(Guarded(FunctionScope(guarded.scope), is_function=True))
        outcome: _Outcome = yield self._function(function, schedule, values, guarded.inner[-1])
        return outcome

    def _group(self, group: _FunctionGroup) -> int:
        """A group is inlined where it is called. If it is used in any other way, its term equals no other."""
        term = self.terms.make(object())
        self._groups[term] = group
        return term

    def _branches(
        self, step: If | Match, subject: int, schedule: Schedule, values: dict[Expr, int], guarded: Guarded, state: int
    ) -> _Frame:
        make = self.terms.make
        shapes = [pattern_shape(clause.lhs) for clause in step.clauses] if isinstance(step, Match) else [True, False]
        guard, branches, outcomes = subject, [], []
        for index, (shape, block) in enumerate(zip(shapes, schedule.blocks_of[step], strict=True)):
            guard = make(("case", shape), guard)  # A clause is taken only if those before it do not fit.
            if isinstance(step, Match):
                self._bind(step.clauses[index].lhs, subject, values)
            branches.append(Guarded(guarded.scope, guard))
            outcomes.append((yield self._block(block, schedule, values, branches[-1], state)))
        if not outcomes:
            raise NoNormalForm
        guarded.inner += branches
        for term, call in branches[0].runs.items():
            if all(term in other.runs for other in branches[1:]):
                guarded.runs.setdefault(term, call)
        if not (step.complete if isinstance(step, Match) else step.cond.known_type == _BOOL):
            guarded.runs[make("some case fits", guard)] = None
        results, states = zip(*outcomes, strict=True)
        return self._choice(guard, results), self._choice(guard, states)

    def _choice(self, cases: int, terms: Iterable[int]) -> int:
        first, *others = terms
        return first if all(other == first for other in others) else self.terms.make("choice", cases, first, *others)

    def _bind(self, root: Pattern, subject: int, values: dict[Expr, int]) -> None:
        pending = [(root, subject)]
        while pending:
            pattern, term = pending.pop()
            if isinstance(pattern, PatternVar):
                values[pattern.var] = term
            for index, part in enumerate(getattr(pattern, "patterns", ())):
                if isinstance(pattern, PatternConstructor):
                    pending.append((part, self.terms.make(("field", pattern.constructor.name_hint, index), term)))
                else:
                    pending.append((part, self._item(term, index, len(pattern.children()))))

    def _step(self, step: Expr, inputs: list[int], guarded: Guarded, state: int) -> _Outcome:
        make = self.terms.make
        match step:
            case Call():
                return self._call(step, inputs, guarded, state)
            case Let():
                return inputs[0], state
            case Tuple():
                return self._tuple(inputs), state
            case TupleGetItem(tuple_value=Expr(known_type=TupleType(fields=fields))):
                return self._item(inputs[0], step.index, len(fields)), state
            case RefCreate():
                return make(Allocation(guarded.scope, next(self._serials)), make("ref", *inputs)), state
            case RefRead():
                return make("read", state, *inputs), state
            case RefWrite():
                return make("tuple"), make("write", state, *inputs)
        raise NoNormalForm

    def _call(self, call: Call, inputs: list[int], guarded: Guarded, state: int) -> _Outcome:
        make, is_operator = self.terms.make, isinstance(call.op, Op)
        term = make(("call", call.attrs if is_operator else None), *inputs)
        if isinstance(call.op, Constructor):
            return term, state
        effect = call.op.definition.effect if isinstance(call.op, Op) else self._effects.own(call)
        if effect and Effect.DIVERGE in effect:
            effect |= self._assumed
        if effect and effect & (OBSERVABLE | Effect.READ):
            term = make("in state", term, state)
        guarded.runs.setdefault(term, call if is_operator and not effect else None)
        if effect and effect & OBSERVABLE:
            return make("result", term), term
        if effect and effect & Effect.ALLOCATE:
            return make(Allocation(guarded.scope, next(self._serials)), term), state
        return term, state

    def _item(self, term: int, index: int, size: int) -> int:
        head, parts = self.terms.rows[term]
        return parts[index] if head == "tuple" else self.terms.make(("item", index, size), term)

    def _tuple(self, fields: list[int]) -> int:
        """A tuple that is put together from all the fields of another is that other."""
        rows = [self.terms.rows[each] for each in fields]
        if rows and all(row == (("item", index, len(rows)), rows[0][1]) for index, row in enumerate(rows)):
            return rows[0][1][0]
        return self.terms.make("tuple", *fields)

    def _atom(self, atom: Expr) -> int:
        if isinstance(atom, Constant):
            return self.terms.make(("constant", atom.digest))
        if isinstance(atom, Op):
            return self.terms.make(("operator", atom.name))
        if isinstance(atom, Constructor):
            return self.terms.make(("constructor", atom.name_hint))
        if not isinstance(atom, GlobalVar):
            raise NoNormalForm
        function = self.module.functions[atom.name_hint]
        if is_group(function):
            return self._group(_FunctionGroup(function, self._schedule(function), {}))
        self.globals_used.add(atom.name_hint)
        return self.terms.make(("global", atom.name_hint))

"""The reference semantics: what every pass must keep, and what every other executor must give."""

from collections.abc import Generator
from typing import Any

import numpy as np

from workbench.analysis import infer_types
from workbench.errors import ExecutionError, LimitError
from workbench.interpreter.arguments import Inputs, bind_arguments
from workbench.interpreter.checks import with_checks
from workbench.interpreter.memory import MemoryMeter
from workbench.interpreter.operators import apply_op, located
from workbench.interpreter.values import Closure, ConstructorValue, Reference, Value, owned_result, show_value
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
    Let,
    Match,
    MissingConstant,
    Op,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    Program,
    RefCreate,
    RefRead,
    RefWrite,
    Schedule,
    Step,
    Tuple,
    TupleGetItem,
    operands,
    paused_gc,
)
from workbench.limits import limits
from workbench.numerics.mapping import RecheckedFiles

Environment = dict[Expr, Value]
# To enter a block, a frame yields it to the driver, which keeps the stack: so Python's own never grows.
_Entry = tuple[Block, Schedule, Environment, bool]
_Frame = Generator[_Entry, Value, Value]


class Interpreter:
    """Runs a module's functions. With `max_steps`, a run that takes more steps raises `LimitError`.

    Override `apply_op` to change how operators run, `make_closure` to change what a function evaluates to,
    and `observe` to see each node's value.
    """

    def __init__(self, program: Program, max_steps: int | None = None) -> None:
        self.module, self.max_steps = infer_types(program), max_steps
        self._checked, self._originals = with_checks(self.module)
        self._memory = MemoryMeter()
        self._globals: dict[str, Value] = {}
        self._last_uses: dict[Block, dict[Step, list[Expr]]] = {}

    def run(self, inputs: Inputs = (), entry: str = "main") -> Value:
        """The entry's result, which belongs to the caller."""
        args = bind_arguments(self.module, self.module[GlobalVar(entry)], inputs)
        self._memory.start()
        return owned_result(self.call(self.function(entry), args))

    def call(self, closure: Closure, args: list[Value]) -> Value:
        """Apply a function to values that are known to suit it."""
        with RecheckedFiles():
            return self._drive(closure, args)

    def _drive(self, closure: Closure, args: list[Value]) -> Value:
        budget = [self.max_steps or float("inf")]
        stack = [(self._frame(*self._entry(closure, args), budget), 1)]
        value = None
        while stack:
            frame, depth = stack[-1]
            try:
                block, schedule, environment, is_tail = frame.send(value)
            except StopIteration as stop:
                stack.pop()
                value = stop.value
                continue
            self._memory.count_block()
            is_call = isinstance(block.owner, Function)
            if is_tail:
                stack.pop()
            elif is_call:
                depth += 1
                if depth > limits.call_depth:
                    raise LimitError(f"the recursion is too deep, and may be endless: {limits.explain('call_depth')}")
            stack.append((self._frame(block, schedule, environment, budget), depth))
            value = None
        return value

    def apply_op(self, call: Call, args: list[Value]) -> Value:
        result = apply_op(call, args, self._memory.held_bytes)
        self._memory.track(result)
        return result

    def make_closure(self, closure: Closure) -> Value:
        """What a function evaluates to: the closure, or any Python callable on values to stand in for it."""
        return closure

    def observe(self, node: Expr, value: Value) -> None:
        """Called with the value of each step, except an `if`, a `match` or an unfused call that ends its block."""

    def condition(self, value: Value) -> Value:
        """The array that an `if` or an annotation's check tests, for a subclass whose tensors are not arrays."""
        return value

    def function(self, name: str) -> Value:
        """The value of a global function."""
        if name not in self._globals:
            function = self._checked.functions[name]
            with paused_gc():
                self._globals[name] = self.make_closure(Closure(function, Schedule(function), {}))
        return self._globals[name]

    def _entry(self, closure: Closure, args: list[Value]) -> tuple[Block, Schedule, Environment]:
        environment = closure.captured.copy()
        environment.update(zip(closure.function.params, args, strict=True))
        return closure.schedule.body(closure.function), closure.schedule, environment

    def _frame(self, block: Block, schedule: Schedule, environment: Environment, budget: list[float]) -> _Frame:
        budget[0] -= len(block.steps) + 1
        if budget[0] < 0:
            raise LimitError(f"the program did not end within {self.max_steps:,} steps")
        last_uses, tail = self._last_uses_in(block, schedule), block.tail
        for step in block.steps:
            inputs = [environment[each] if each in environment else self._atom(each) for each in operands(step)]
            for finished in last_uses.get(step, ()):
                del environment[finished]
            if isinstance(step, Binding):
                environment[step.let.var] = inputs[0]
                continue
            if isinstance(step, Call) and isinstance(inputs[0], Closure):
                is_tail = step is tail and not inputs[0].function.is_primitive
                value = yield *self._entry(inputs[0], inputs[1:]), is_tail
            elif isinstance(step, If | Match):
                subject = self.condition(inputs[0]) if isinstance(step, If) else inputs[0]
                chosen = schedule.blocks_of[step][_choose(step, subject, environment)]
                value = yield chosen, schedule, environment, step is tail
            else:
                value = self._evaluate(step, inputs, schedule, environment)
            environment[step] = value
            if original := self._originals.get(step, step):
                self.observe(original, value)
        return environment[block.result] if block.result in environment else self._atom(block.result)

    def _evaluate(self, step: Expr, inputs: list[Value], schedule: Schedule, environment: Environment) -> Value:
        match step:
            case Call():
                callee, *args = inputs
                if isinstance(callee, Op):
                    original = self._originals.get(step, step)
                    return self.apply_op(original, args) if original else apply_op(step, [*map(self.condition, args)])
                return ConstructorValue(callee, args) if isinstance(callee, Constructor) else callee(*args)
            case Let():
                return inputs[0]
            case Tuple():
                return tuple(inputs)
            case TupleGetItem():
                return inputs[0][step.index]
            case Function():
                closure = Closure(step, schedule, {})
                value, itself = self.make_closure(closure), schedule.recursive_var.get(step)
                closure.captured.update(
                    {each: value if each is itself else environment[each] for each in schedule.captures(step)}
                )
                return value
            case RefCreate():
                return Reference(inputs[0])
            case RefRead():
                return inputs[0].value
            case RefWrite():
                inputs[0].value = inputs[1]
                return ()
        raise located(ExecutionError(f"a {type(step).__name__} cannot be evaluated"), step)

    def _atom(self, atom: Expr) -> Value:
        if isinstance(atom, Constant):
            return atom.data
        if isinstance(atom, GlobalVar):
            return self.function(atom.name_hint)
        if isinstance(atom, MissingConstant):
            raise missing_data_error(atom)
        return atom

    def _last_uses_in(self, block: Block, schedule: Schedule) -> dict[Step, list[Expr]]:
        """For each step, the values that nothing needs after it, so that a deep network's tensors are freed."""
        if block not in self._last_uses:
            self._find_last_uses(schedule)
        return self._last_uses[block]

    @paused_gc()
    def _find_last_uses(self, schedule: Schedule) -> None:
        last: dict[Expr, tuple[Block, Step] | None] = {}
        for each in schedule.blocks:
            for step in each.steps:
                last.update(
                    (used, (each, step) if schedule.home.get(used) is each else None) for used in operands(step)
                )
            last[each.result] = None
            self._last_uses[each] = {}
        for used, place in last.items():  # Inner blocks come later, so a use in one has kept the value.
            if place:
                self._last_uses[place[0]].setdefault(place[1], []).append(used)


def missing_data_error(constant: MissingConstant) -> ExecutionError:
    message = f"the data of meta[relay.Constant][{constant.index}] was left out of this dump"
    return located(
        ExecutionError(message, detail="print the module with astext(show_meta_data=True) to keep it"), constant
    )


def _choose(step: If | Match, subject: Any, environment: Environment) -> int:
    """The index of the block to enter. A clause's variables are bound on the way."""
    if isinstance(step, If):
        if not isinstance(subject, np.ndarray) or subject.shape != () or subject.dtype != bool:
            raise located(ExecutionError(f"a condition must be one bool, not {show_value(subject)}"), step)
        return 0 if subject else 1
    for index, clause in enumerate(step.clauses):
        if fits(clause.lhs, subject, environment):
            return index
    raise located(ExecutionError(f"no clause matches {show_value(subject)}"), step)


def fits(root: Pattern, subject: Value, environment: Environment) -> bool:
    pending = [(root, subject)]
    while pending:
        pattern, value = pending.pop()
        if isinstance(pattern, PatternVar):
            environment[pattern.var] = value
        elif isinstance(pattern, PatternTuple):
            pending += zip(pattern.patterns, value, strict=True)
        elif isinstance(pattern, PatternConstructor):
            if pattern.constructor.name_hint != value.constructor.name_hint:
                return False
            pending += zip(pattern.patterns, value.fields, strict=True)
    return True

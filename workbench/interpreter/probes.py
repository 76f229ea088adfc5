"""Interpreters that run a program under a budget and watch it, or tamper with its values."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import ExecutionError, LimitError
from workbench.interpreter.arguments import bind_arguments
from workbench.interpreter.evaluate import Interpreter
from workbench.interpreter.operators import apply_op, concrete_result_type, located
from workbench.interpreter.reuse import results
from workbench.interpreter.shelf import Shelf
from workbench.interpreter.values import Value, map_tensors
from workbench.ir import Call, Effect, Expr, IRModule, Op, is_static, tensor_types
from workbench.limits import limits
from workbench.numerics.comparison import tensors_in
from workbench.numerics.dtypes import is_float

_VALUES_KEPT = 32  # For each node, of a loop's many.
_FUEL_PER_STEP = 2_000  # The VM does this much in the time of one step of the interpreter.
BYTES_PER_STEP = 30_000  # A step of the interpreter takes about as long as moving this much data.


@dataclass(frozen=True)
class Budget:
    steps: int
    bytes: int
    """Of tensors that the text does not account for: those of dynamic shape, and those made again by a loop."""
    fuel: int = 0
    """For the VM to try with, once the interpreter has run out."""

    @classmethod
    def in_full(cls) -> "Budget":
        return cls(limits.check_steps, limits.check_bytes, limits.check_steps * _FUEL_PER_STEP)

    def times(self, factor: int) -> "Budget":
        return Budget(self.steps * factor, self.bytes * factor, self.fuel * factor)


@dataclass
class Run:
    result: Value = None
    error: ExecutionError | None = None
    steps: int = 0
    dynamic_bytes: int = 0
    work: int = 0
    """An estimate of the time taken that is the same on every machine, in bytes moved."""


def bytes_moved(args: Sequence[Value], result: Value) -> int:
    return sum(each.nbytes for each in (*args, result) if isinstance(each, np.ndarray))


def is_random(node: Expr) -> bool:
    """Whether this call draws numbers that its attribute `seed` can fix."""
    if not (isinstance(node, Call) and isinstance(node.op, Op)):
        return False
    return node.op.definition.effect is Effect.EXTERNAL and hasattr(node.attrs, "seed")


class Probe(Interpreter):
    """Runs `main` of a typed module many times. A failure is part of the answer.

    Random operators draw the same numbers on every run. Two that have one number in `draws` draw the same as each
    other, in this program or another. `tampering` changes the results of some calls.
    """

    def __init__(self, module: IRModule, draws: Mapping[Expr, int] | None = None) -> None:
        super().__init__(module)
        self.current, self._budget = Run(), Budget(0, 0)
        self.tampering: Mapping[Expr, Callable[[Value, list[Value]], Value]] = {}
        self._draws = dict(draws or {})
        self._times_run: Counter[Call] = Counter()

    def probe(self, args: Sequence[Value], budget: Budget, is_checked: bool = True) -> Run:
        """Unless `is_checked`, the arguments are taken to suit the parameters."""
        self.current, self._budget, self.max_steps = Run(), budget, budget.steps
        self._times_run.clear()
        self._memory.start()
        try:
            is_checked &= not any(map(callable, args))  # A generated function is no value that a caller could pass.
            bound = bind_arguments(self.module, self.module["main"], args) if is_checked else list(args)
            self.current.result = self.call(self.function("main"), bound)
        except ExecutionError as error:
            self.current.error = error.with_traceback(None)  # The frames hold every live tensor.
        run, self.current = self.current, Run()  # A probe at rest holds no tensor.
        run.work += run.steps * BYTES_PER_STEP
        return run

    def observe(self, node: Expr, value: Value) -> None:
        self.current.steps += 1

    def apply_op(self, call: Call, args: list[Value]) -> Value:
        if call in self._times_run or not is_static(call.checked_type):
            self._charge(call, args)
        self._times_run[call] += 1
        result = self.evaluate(call, args)
        self.current.work += bytes_moved(args, result)
        return self.tampering[call](result, args) if call in self.tampering else result

    def evaluate(self, call: Call, args: list[Value]) -> Value:
        return results.of(call, args, lambda: apply_op(self.seeded(call), args))

    def evaluate_once(self, call: Call, args: list[Value]) -> Value:
        """Outside any run, but with the random numbers that its first evaluation in a run would draw."""
        self._times_run[call] = 1
        return self.evaluate(call, args)

    def seeded(self, call: Call) -> Call:
        if not is_random(call) or call.attrs.seed is not None:
            return call
        number = self._draws.setdefault(call, -1 - len(self._draws))
        return call.replace(attrs=call.attrs.replace(seed=float(number * 2**20 + self._times_run[call])))

    def _charge(self, call: Call, args: list[Value]) -> None:
        sizes = [each.nbytes for each in tensor_types(self._result_type(call, args)) or ()]
        self.current.dynamic_bytes += sum(size for size in sizes if isinstance(size, int))
        if self.current.dynamic_bytes > self._budget.bytes:
            raise located(LimitError(f"the program makes too much data: {limits.explain('check_bytes')}"), call)

    def _result_type(self, call: Call, args: list[Value]) -> Any:
        return concrete_result_type(call, args)


class Recorder(Probe):
    """Keeps the first values of each node, or of the `watched` ones, each with the time at which it was made."""

    watched: set[Expr] | None = None

    def probe(self, args: Sequence[Value], budget: Budget, is_checked: bool = True) -> Run:
        self.values: dict[Expr, list[tuple[int, Value]]] = defaultdict(list)
        self._shelf = Shelf()
        self.last = super().probe(args, budget, is_checked)
        return self.last

    def observe(self, node: Expr, value: Value) -> None:
        super().observe(node, value)
        if (self.watched is None or node in self.watched) and len(self.values[node]) < _VALUES_KEPT:
            self.values[node].append((self.current.steps, self._shelf.kept(value)))


class DomainProbe(Probe):
    """Notes where a run leaves the real numbers, and puts `stand_in` in place of each element that means nothing."""

    stand_in = 0

    def probe(self, args: Sequence[Value], budget: Budget, is_checked: bool = True) -> Run:
        self.outside_domain: Call | None = None
        """The first call that got operands for which its result means nothing."""
        self.makes_nan = self.makes_infinity = False
        return super().probe(args, budget, is_checked)

    def evaluate(self, call: Call, args: list[Value]) -> Value:
        result = super().evaluate(call, args)
        # An attribute may hold an infinity too, as a pad value does.
        given = (*args, *(np.array(each) for each in call.attrs.as_dict().values() if isinstance(each, float)))
        self.makes_nan |= _holds(np.isnan, result) and not _holds(np.isnan, given)
        self.makes_infinity |= _holds(np.isinf, result) and not _holds(np.isinf, given)
        assert isinstance(call.op, Op)
        with np.errstate(all="ignore"):
            is_meaningful = call.op.definition.domain is None or call.op.definition.domain(call.attrs, *args)
        if np.all(is_meaningful):
            return result
        self.outside_domain = self.outside_domain or call
        stand_in = np.array(self.stand_in)
        return map_tensors(result, lambda each: np.where(is_meaningful, each, stand_in.astype(each.dtype)))


def _holds(test: Callable[[Any], Any], value: Value) -> bool:
    return any(test(each).any() for each in tensors_in(value) if is_float(each.dtype))

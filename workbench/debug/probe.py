"""Interpreters that run a program under a budget and watch it: plainly, in float64, or recording every value."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.debug.distance import magnitude, tensors_in
from workbench.errors import ExecutionError, LimitError
from workbench.interpreter import Interpreter
from workbench.interpreter.operators import apply_op, concrete_result_type, located
from workbench.interpreter.values import Value, map_tensors
from workbench.ir import (
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    UNKNOWN_DTYPE,
    Array,
    Call,
    Effect,
    Expr,
    IRModule,
    Op,
    is_static,
    tensor_types,
)
from workbench.limits import limits

_JITTER = 4  # In units of the last place.
_VALUES_KEPT = 32  # For each node, of a loop's many.
_BYTES_PER_STEP = 30_000  # A step of the interpreter takes about as long as moving this much data.


@dataclass(frozen=True)
class Budget:
    steps: int
    bytes: int
    """Of tensors that the text does not account for: those of dynamic shape, and those made again by a loop."""

    @classmethod
    def in_full(cls) -> "Budget":
        return cls(limits.check_steps, limits.check_bytes)

    def times(self, factor: int) -> "Budget":
        return Budget(self.steps * factor, self.bytes * factor)


@dataclass
class Run:
    result: Value = None
    error: ExecutionError | None = None
    outside_domain: Call | None = None
    """The first call that got inputs for which its result means nothing."""
    steps: int = 0
    dynamic_bytes: int = 0
    work: int = 0
    """An estimate of the time taken that is the same on every machine, in bytes moved."""
    peak: float = 0.0
    """In float64 only: the largest value, as a part of the largest that its own dtype could hold."""


class Probe(Interpreter):
    """Runs `main` of a typed module many times. A failure is part of the answer."""

    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self.current, self._budget = Run(), Budget(0, 0)
        self._has_run: set[Call] = set()

    def probe(self, args: Sequence[Value], budget: Budget) -> Run:
        self.current, self._budget, self.max_steps = Run(), budget, budget.steps
        self._has_run.clear()
        try:
            self.current.result = self.run(args)
        except ExecutionError as error:
            self.current.error = error.with_traceback(None)  # The frames hold every live tensor.
        self.current.work += self.current.steps * _BYTES_PER_STEP
        return self.current

    def observe(self, node: Expr, value: Value) -> None:
        self.current.steps += 1

    def apply_op(self, call: Call, args: list[Value]) -> Value:
        run = self.current
        if call in self._has_run or not is_static(call.checked_type):
            self._charge(call, args)
        self._has_run.add(call)
        result = self.evaluate(call, args)
        if run.outside_domain is None and not np.all(_within_domain(call, args)):
            run.outside_domain = call
        run.work += sum(each.nbytes for each in (*args, result) if isinstance(each, np.ndarray))
        return result

    def evaluate(self, call: Call, args: list[Value]) -> Value:
        return apply_op(call, args)

    def _charge(self, call: Call, args: list[Value]) -> None:
        sizes = [each.nbytes for each in tensor_types(self._result_type(call, args)) or ()]
        self.current.dynamic_bytes += sum(size for size in sizes if isinstance(size, int))
        if self.current.dynamic_bytes > self._budget.bytes:
            raise located(LimitError(f"the program makes too much data: {limits.explain('check_bytes')}"), call)

    def _result_type(self, call: Call, args: list[Value]) -> Any:
        return concrete_result_type(call, args)


class WideProbe(Probe):
    """Carries every float as a float64, to show what the program means apart from its rounding.

    With a `seed`, each result that its own dtype could not hold exactly is moved at random by a few units in the
    last place of that dtype. That shows how much of the result rounding decides.
    """

    def __init__(self, module: IRModule, seed: int | None = None) -> None:
        super().__init__(module)
        self._random = None if seed is None else np.random.default_rng(seed)

    def evaluate(self, call: Call, args: list[Value]) -> Value:
        assert isinstance(call.op, Op)
        is_external = call.op.definition.effect is Effect.EXTERNAL
        if is_external or _narrows(call):
            result = apply_op(call, _narrowed(call, args))
        else:
            try:
                result = apply_op(_widened(call), [map_tensors(arg, _to_float64) for arg in args])
            except ExecutionError:  # Some operators are defined for narrow floats only.
                result = apply_op(call, _narrowed(call, args))
        dtypes = iter(each.dtype for each in tensor_types(call.checked_type) or ())
        return _map_leaves(result, lambda leaf: self._finish(leaf, next(dtypes, UNKNOWN_DTYPE), is_external))

    def _result_type(self, call: Call, args: list[Value]) -> Any:
        return concrete_result_type(call, _narrowed(call, args))

    def _finish(self, leaf: Any, dtype: str, is_inexact: bool) -> Any:
        if not _is_float(leaf):
            return leaf
        wide, own = _to_float64(leaf), np.finfo(dtype if dtype in FLOAT_DTYPES else "float32")
        self.current.peak = max(self.current.peak, magnitude(wide) / float(own.max))
        if self._random is None:
            return wide
        with np.errstate(all="ignore"):
            is_rounded = (wide.astype(np.float32 if own.bits == 64 else own.dtype) != wide) | is_inexact
            shift = self._random.uniform(-_JITTER, _JITTER, wide.shape) * float(own.eps)
            return np.asarray(wide * (1 + shift * is_rounded))


class StandInProbe(Probe):
    """Puts a number in place of each element that means nothing, to show whether the program uses any of them."""

    def __init__(self, module: IRModule, stand_in: int) -> None:
        super().__init__(module)
        self._stand_in = np.array(stand_in)

    def evaluate(self, call: Call, args: list[Value]) -> Value:
        result, is_meaningful = apply_op(call, args), _within_domain(call, args)
        if np.all(is_meaningful):
            return result
        return map_tensors(result, lambda each: np.where(is_meaningful, each, self._stand_in.astype(each.dtype)))


class Recorder(Probe):
    """Keeps the first values of each node, each with the time at which it was made."""

    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self.values: dict[Expr, list[tuple[int, Value]]] = defaultdict(list)

    def observe(self, node: Expr, value: Value) -> None:
        super().observe(node, value)
        if len(self.values[node]) < _VALUES_KEPT:
            self.values[node].append((self.current.steps, value))


def has_floats(value: Value) -> bool:
    return any(map(_is_float, tensors_in(value)))


def _within_domain(call: Call, args: list[Value]) -> Any:
    assert isinstance(call.op, Op)
    if (domain := call.op.definition.domain) is None:
        return True
    with np.errstate(all="ignore"):
        return domain(call.attrs, *args)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"


def _to_float64(leaf: Any) -> Any:
    return leaf.astype(np.float64, copy=False) if _is_float(leaf) else leaf


def _map_leaves(value: Value, fn: Any) -> Value:
    """Unlike `map_tensors`, this calls `fn` for each place, even where two hold one array."""
    return tuple(_map_leaves(each, fn) for each in value) if isinstance(value, tuple) else fn(value)


def _narrowed(call: Call, args: list[Value]) -> list[Value]:
    """The arguments in the dtypes that the program gives them."""
    dtypes = iter(each.dtype for arg in call.args for each in tensor_types(arg.checked_type) or ())

    def narrow(leaf: Array) -> Array:
        dtype = next(dtypes, UNKNOWN_DTYPE) if isinstance(leaf, np.ndarray) else UNKNOWN_DTYPE
        with np.errstate(all="ignore"):
            return leaf.astype(dtype if dtype in FLOAT_DTYPES else "float32", copy=False) if _is_float(leaf) else leaf

    return [_map_leaves(arg, narrow) for arg in args]


def _narrows(call: Call) -> bool:
    """Whether this is a cast that drops precision on purpose, which is part of the program's meaning."""
    if call.op_name not in ("cast", "cast_like"):
        return False
    source, target = (getattr(each.checked_type, "dtype", None) for each in (call.args[0], call))
    if target not in FLOAT_DTYPES:
        return False
    return source in INTEGER_DTYPES or source in FLOAT_DTYPES[FLOAT_DTYPES.index(target) + 1 :]


def _widened(call: Call) -> Call:
    changes = {name: "float64" for name in ("dtype", "out_dtype") if getattr(call.attrs, name, None) in FLOAT_DTYPES}
    return call.replace(attrs=call.attrs.replace(**changes)) if changes else call

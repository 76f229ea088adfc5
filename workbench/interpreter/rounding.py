"""Measuring what rounding does to a program: running it in float64, and with its roundings perturbed."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from workbench.errors import ExecutionError
from workbench.interpreter.operators import apply_op, concrete_result_type
from workbench.interpreter.probes import Budget, Probe, Run
from workbench.interpreter.reuse import results
from workbench.interpreter.values import Value, flattened
from workbench.ir import Array, Call, Constant, Effect, Expr, IRModule, Op, leaf_types
from workbench.numerics.comparison import Discrepancy, Mismatch, beyond_tolerance, magnitude
from workbench.numerics.dtypes import element_type, is_float, is_integer

FINEST_UNIT = 2.0**-40
_LARGEST_ROUND_NUMBER = 256
_FEW_ELEMENTS = 64
_NOISE_PERIOD = 65_521  # Drawing noise afresh for each weight would take longer than the run.
_NARROW_RUNS = 6
_EXECUTOR_UNITS = 8
_APPROXIMATION = 2e-6
_JUMP_MARGIN = 1.25  # Where noise flips a comparison, it also moves both values between which the result jumps.
_CASTS = ("cast", "cast_like")
# Each element of the result is one of an operand's, or a whole number.
_EXACT = frozenset([
    *_CASTS, "abs", "ceil", "clip", "floor", "max", "maximum", "min", "minimum", "negative", "nn.max_pool1d",
    "nn.max_pool2d", "nn.max_pool3d", "nn.pad", "nn.relu", "round", "round_even", "sign", "topk", "trunc", "where",
])  # fmt: skip
# Their error is small beside 1 but not beside a result near 0. Runtimes use polynomials, and a norm's bias may cancel.
_APPROXIMATED = frozenset([
    "cos", "erf", "exp", "expm1", "log", "log1p", "nn.gru", "nn.log_softmax", "nn.lstm", "nn.rnn", "nn.softmax",
    "sigmoid", "sin", "tanh", "nn.group_norm", "nn.instance_norm", "nn.layer_norm",
])  # fmt: skip
_SATURATING = ("erf", "sigmoid", "tanh")  # An approximation of one may reach its limit exactly.
_UNDERFLOWING = ("exp", "nn.softmax", "sigmoid")  # Positive on paper, but 0 or subnormal even in float64.


def rounding_unit(dtype: Any) -> float:
    """The relative error to expect of one operator. Narrow floats are summed in float32 and rounded once."""
    if not is_float(dtype):
        return 0.0
    entry = element_type(dtype)
    return max(entry.epsilon * (4 if entry.bits >= 32 else 1), FINEST_UNIT)


@dataclass(frozen=True)
class Perturbation:
    """Moves the operands and results of float arithmetic at random, as another order of evaluation might."""

    seed: int = 0
    units: float = 1
    """How far, in rounding units. The same seed with the opposite sign moves every element the other way."""
    calls: Container[Expr] | None = None
    """Those to perturb, or None for all."""
    least_unit: float = 0.0
    """To judge a program as if it ran in a lower precision."""
    approximation: float = 0.0
    """The absolute error of each transcendental function."""


class RoundingProbe(Probe):
    """If `is_wide`, carries every float as a float64, to show what the program means apart from its rounding."""

    def __init__(self, module: IRModule, draws: Mapping[Expr, int] | None = None, is_wide: bool = True) -> None:
        super().__init__(module, draws)
        self._is_wide = is_wide
        self._perturbation: Perturbation | None = None
        self.peak = 0.0
        """The largest value of the last plain run, as a part of the largest that its own dtype could hold."""

    def perturbed(self, args: Sequence[Value], budget: Budget, perturbation: Perturbation | None) -> Run:
        self._perturbation = perturbation
        self._random = np.random.default_rng(perturbation.seed if perturbation else 0)
        self.peak = self.peak if perturbation else 0.0
        return self.probe(args, budget, is_checked=False)

    def evaluate(self, call: Call, args: list[Value]) -> Value:
        assert isinstance(call.op, Op)
        how, is_external = self._perturbation, call.op.definition.effect is Effect.EXTERNAL
        if how is None or not _rounds(call):
            result = self._apply(self.seeded(call), args, is_external)
            for leaf, dtype in zip(flattened(result) if how is None else (), _dtypes_of(call), strict=False):
                if _is_float_tensor(leaf):
                    self.peak = max(self.peak, magnitude(leaf) / element_type(dtype).highest)
            return result
        floats = [each.flat[:_FEW_ELEMENTS] for each in flattened(tuple(args)) if _is_float_tensor(each)]
        is_exact = all(_is_round(each).all() for each in floats)
        if how.calls is not None and call not in how.calls:
            # float64's own rounding counts everywhere, or a sum that cancels would have no noise at all.
            result = self._apply(self.seeded(call), args, is_external)
            return self._moved(result, repeat(FINEST_UNIT), spares_round=is_exact) if self._is_wide else result
        if not is_external:  # What we cannot see into may compare its operands with a threshold.
            # Moving a product's other operand shows as much as moving its weights would, at less cost.
            is_weight = [
                at > 0 and isinstance(arg, Constant) and arg.data.size > _NOISE_PERIOD
                for at, arg in enumerate(call.args)
            ]
            args = [
                value if skipped else self._moved(value, _units(how, arg), spares_round=True)
                for arg, value, skipped in zip(call.args, args, is_weight, strict=True)
            ]
        plain = self._apply(self.seeded(call), args, is_external)
        result = self._moved(plain, _units(how, call), spares_round=is_exact)
        if call.op_name in _UNDERFLOWING and self._is_wide:
            result = np.asarray(result + np.finfo(np.float64).smallest_subnormal)
        if how.approximation and call.op_name in _APPROXIMATED:
            shift = how.approximation * np.sign(how.units)
            result = _map_leaves(result, lambda leaf: self._shifted(leaf, shift))
            if shift < 0 and call.op_name in _SATURATING:
                result = np.where(np.abs(plain - np.rint(plain)) <= -shift, np.rint(plain), result)
        return result

    def _shifted(self, leaf: Array, shift: float) -> Array:
        signs = self._random.choice(np.array([-1, 1], np.float32), leaf.shape)
        return np.asarray(leaf + signs * shift).astype(leaf.dtype, copy=False)

    def _apply(self, call: Call, args: list[Value], is_external: bool) -> Value:
        if not self._is_wide:
            return results.of(call, args, lambda: apply_op(call, args))
        if not is_external and not _narrows(call):
            try:
                return results.of(call, args, lambda: _in_float64(call, args), "float64")
            except ExecutionError:
                pass  # Some operators are defined for narrow floats only.
        return _widened(apply_op(call, _narrowed(call, args)))

    def _result_type(self, call: Call, args: list[Value]) -> Any:
        return concrete_result_type(call, _narrowed(call, args))

    def _moved(self, value: Value, units: Iterator[float], spares_round: bool) -> Value:
        def moved(leaf: Any) -> Any:
            unit = next(units)
            if not _is_float_tensor(leaf):
                return leaf
            start = self._random.integers(_NOISE_PERIOD)
            noise = np.resize(_noise()[start : start + min(leaf.size, _NOISE_PERIOD)], leaf.shape)
            numbers = leaf.astype(np.float64 if self._is_wide or leaf.itemsize > 4 else np.float32, copy=False)
            with np.errstate(all="ignore"):
                if spares_round and (leaf.size <= _FEW_ELEMENTS or _is_round(numbers.flat[:_FEW_ELEMENTS]).all()):
                    noise = noise * ~_is_round(numbers)
                result = np.asarray(numbers * (1 + noise.astype(numbers.dtype, copy=False) * unit))
                return result if self._is_wide else result.astype(leaf.dtype, copy=False)

        return _map_leaves(value, moved)


def excuse_noise(
    left: Discrepancy,
    probe: RoundingProbe,
    args: Sequence[Value],
    budget: Budget,
    how: Perturbation,
    plain: Value,
    margin: float = 1,
) -> int:
    """Excuse the elements that perturbing the program moves as far from its `plain` result. Gives the work done."""
    work = 0
    for seed in range(_NARROW_RUNS):
        if left:
            run = probe.perturbed(args, budget, replace(how, seed=seed // 2, units=how.units * (-1) ** seed))
            left.excuse(left.gaps(left.expected, left.found) <= margin * noise_of(left, plain, run))
            work += run.work
    return work


def noise_of(left: Discrepancy, plain: Value, perturbed: Run) -> Array:
    """How far a perturbation moved each element. One that broke the run, or changed a shape, shows nothing."""
    try:
        found: Array = np.zeros(len(left)) if perturbed.error else left.gaps(plain, perturbed.result)
    except Mismatch:
        found = np.zeros(len(left))
    return found


def difference_beyond_rounding(
    module: IRModule, args: Sequence[Value], expected: Value, found: Value, tolerance: float
) -> str | None:
    """How two executors' results for one program differ, past `tolerance` and past what its conditioning explains."""

    def differs(left: Array, right: Array) -> Array:
        own = max(tolerance, _EXECUTOR_UNITS * rounding_unit(left.dtype))
        mask: Array = beyond_tolerance(left, right, own, is_pooled=True)
        return mask

    try:
        left = Discrepancy(expected, found, differs)
    except Mismatch as mismatch:
        return f"the result has {mismatch}"
    if left:
        probe, budget = RoundingProbe(module, is_wide=False), Budget.in_full()
        if not (plain := probe.perturbed(args, budget, None)).error:
            how = Perturbation(units=4 * _EXECUTOR_UNITS, approximation=_APPROXIMATION)
            excuse_noise(left, probe, args, budget, how, plain.result, _JUMP_MARGIN)
    return left.describe() if left else None


@cache
def _noise() -> Array:
    return np.random.default_rng(0).uniform(-1, 1, 2 * _NOISE_PERIOD).astype(np.float32)


def _is_round(numbers: Array) -> Any:
    """An exponent, a count or a scale of 0.5 is exact, and means something else once it is moved."""
    with np.errstate(all="ignore"):
        return (np.rint(numbers * 4) == numbers * 4) & (np.abs(numbers) <= _LARGEST_ROUND_NUMBER)


def _units(how: Perturbation, *exprs: Expr) -> Iterator[float]:
    return (max(rounding_unit(dtype), how.least_unit) * how.units for dtype in _dtypes_of(*exprs))


def _rounds(call: Call) -> bool:
    """Whether it does arithmetic with a float result. A cast's rounding is its meaning, and a comparison is exact."""
    assert isinstance(call.op, Op)
    if call.op_name in _EXACT or call.op.definition.options["moves_data"]:
        return False
    return any(is_float(getattr(each, "dtype", "")) for each in leaf_types([call.checked_type]))


def _dtypes_of(*exprs: Expr) -> Iterator[str]:
    """For each leaf of their values. Only those of floats matter, and float32 stands in for what is not known."""
    for each in leaf_types(expr.checked_type for expr in exprs):
        yield dtype if is_float(dtype := getattr(each, "dtype", "")) else "float32"
    while True:
        yield "float32"


def _is_float_tensor(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and is_float(leaf.dtype)


def _map_leaves(value: Value, fn: Callable[[Any], Any]) -> Value:
    """Unlike `map_tensors`, this calls `fn` for each place, even where two hold one array."""
    return tuple(_map_leaves(each, fn) for each in value) if isinstance(value, tuple) else fn(value)


def _widened(value: Value) -> Value:
    return _map_leaves(value, lambda leaf: leaf.astype(np.float64, copy=False) if _is_float_tensor(leaf) else leaf)


def _in_float64(call: Call, args: list[Value]) -> Value:
    return _widened(apply_op(_with_wide_attrs(call), list(map(_widened, args))))


def _narrowed(call: Call, args: list[Value]) -> list[Value]:
    """The arguments in the dtypes that the program gives them."""
    dtypes = _dtypes_of(*call.args)

    def narrow(leaf: Any) -> Any:
        dtype = next(dtypes)
        with np.errstate(all="ignore"):
            return leaf.astype(dtype, copy=False) if _is_float_tensor(leaf) else leaf

    return [_map_leaves(arg, narrow) for arg in args]


def _narrows(call: Call) -> bool:
    """Whether this drops precision on purpose, which is part of the program's meaning."""
    if call.op_name not in _CASTS:
        return call.op_name == "reinterpret"
    source, target = (getattr(each.checked_type, "dtype", "") for each in (call.args[0], call))
    return is_float(target) and (is_integer(source) or rounding_unit(target) > rounding_unit(source) > 0)


def _with_wide_attrs(call: Call) -> Call:
    changes = {name: "float64" for name in ("dtype", "out_dtype") if is_float(getattr(call.attrs, name, ""))}
    return call.replace(attrs=call.attrs.replace(**changes)) if changes else call

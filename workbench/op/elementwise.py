"""Operators that work element by element, with broadcasting. Integers wrap."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.errors import ExecutionError
from workbench.ir import (
    ANY,
    DTYPES,
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    UNKNOWN_DTYPE,
    Array,
    Attrs,
    DType,
    DynamicDim,
    Expr,
    Fusion,
    Op,
    TensorType,
    dim_max,
    dim_min,
)
from workbench.op.define import register
from workbench.op.expansion import call
from workbench.op.formulas import formula as real_formula
from workbench.op.relations import (
    NUMBER_DTYPES,
    agree,
    broadcast_type,
    known_ints,
    like_first,
    no_flops,
    require_dtype,
    same_dtype,
)
from workbench.op.values import elementwise_values, formula_equal, formula_less, formula_quotient, formula_where

_BOOL = ("bool",)
_BITS = (*INTEGER_DTYPES, "bool")


def unary(
    name: str,
    fn: Callable[[Array], Any],
    dtypes: tuple[str, ...] = FLOAT_DTYPES,
    gives: str | None = None,
    **options: Any,
) -> Op:
    """Define an operator of one input whose dtype is among `dtypes`."""

    def relation(attrs: Attrs, data: TensorType) -> TensorType:
        require_dtype(data, dtypes)
        return TensorType(data.shape, gives or data.dtype)

    return register(name, relation, fusion=Fusion.ELEMENTWISE, **options)(lambda data: fn(data))


def binary(
    name: str,
    fn: Callable[[Array, Array], Any],
    dtypes: tuple[str, ...] = NUMBER_DTYPES,
    gives: str | None = None,
    formula: Callable[[Any, Any], Any] | None = None,
    **options: Any,
) -> Op:
    """Define a broadcasting operator of two inputs. `formula` is what it does to symbolic dimensions."""

    def relation(attrs: Attrs, lhs: TensorType, rhs: TensorType) -> TensorType:
        dtype = same_dtype(lhs, rhs)
        require_dtype(lhs, dtypes)
        require_dtype(rhs, dtypes)
        return broadcast_type(gives or dtype, lhs, rhs)

    values = elementwise_values(formula) if formula else None
    return register(name, relation, fusion=Fusion.BROADCAST, values=values, **options)(lambda lhs, rhs: fn(lhs, rhs))


def _checked_divisor(divisor: Array, dividend: Array) -> Array:
    if divisor.dtype.kind != "f" and dividend.size and not divisor.all():
        raise ExecutionError("integer division by zero")
    return divisor


def _may_divide_by_zero(attrs: Attrs, lhs: TensorType, rhs: TensorType) -> bool:
    return rhs.dtype not in FLOAT_DTYPES and 0 in (known_ints(rhs) or [0])


def _divide(lhs: Array, rhs: Array) -> Any:
    if lhs.dtype.kind == "f":
        return lhs / rhs
    return (lhs - np.fmod(lhs, _checked_divisor(rhs, lhs))) // rhs


def _floor_divide(lhs: Array, rhs: Array) -> Any:
    return np.floor(lhs / rhs) if lhs.dtype.kind == "f" else lhs // _checked_divisor(rhs, lhs)


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # A negative power truncates to 0, except of 1 and -1.
    return np.where(
        exponent < 0, np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0), base ** np.maximum(exponent, 0)
    )


def _round_half_away(data: Array) -> Any:
    if data.dtype.kind != "f":
        return data
    whole = np.trunc(data)
    return np.where(np.abs(data - whole) >= 0.5, whole + np.sign(data), whole)


def _on_floats(fn: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda data: fn(data) if data.dtype.kind == "f" else data


def error_function(data: Array) -> Array:
    """`erf`, which NumPy lacks."""
    exact = np.fromiter(map(math.erf, data.ravel().tolist()), np.float64, data.size)
    return exact.reshape(data.shape).astype(data.dtype)


def logistic(data: Array) -> Any:
    small = np.exp(-np.abs(data))  # Never overflows.
    return np.where(data < 0, small, 1) / (1 + small)


def _is_nonnegative(attrs: Attrs, data: Array) -> Any:
    return ~(data < 0)


def _within_one(attrs: Attrs, data: Array) -> Any:
    return ~(np.abs(data) > 1)


def _shift_fits(attrs: Attrs, data: Array, shift: Array) -> Any:
    return (shift >= 0) & (shift < 8 * data.itemsize)


def _has_real_power(attrs: Attrs, base: Array, exponent: Array) -> Any:
    return ~(exponent < 0 if base.dtype.kind != "f" else (base < 0) & (exponent != np.floor(exponent)))


def _negated(formula: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda lhs, rhs: ANY if isinstance(found := formula(lhs, rhs), DynamicDim) else not found


add = binary("add", np.add, formula=operator.add)
subtract = binary("subtract", np.subtract, formula=operator.sub)
multiply = binary("multiply", np.multiply, formula=operator.mul)
divide = binary("divide", _divide, formula=formula_quotient, may_fail=_may_divide_by_zero)
floor_divide = binary("floor_divide", _floor_divide, formula=formula_quotient, may_fail=_may_divide_by_zero)
mod = binary(
    "mod",
    lambda lhs, rhs: np.fmod(lhs, _checked_divisor(rhs, lhs)),
    formula=lambda lhs, rhs: lhs - formula_quotient(lhs, rhs) * rhs,
    may_fail=_may_divide_by_zero,
)
floor_mod = binary(
    "floor_mod",
    lambda lhs, rhs: np.mod(lhs, _checked_divisor(rhs, lhs)),
    formula=lambda lhs, rhs: lhs - formula_quotient(lhs, rhs) * rhs,
    may_fail=_may_divide_by_zero,
)
power = binary("power", _power, domain=_has_real_power)
maximum = binary("maximum", np.maximum, DTYPES, formula=dim_max)
minimum = binary("minimum", np.minimum, DTYPES, formula=dim_min)

equal = binary("equal", np.equal, DTYPES, "bool", formula_equal)
not_equal = binary("not_equal", np.not_equal, DTYPES, "bool", _negated(formula_equal))
less = binary("less", np.less, DTYPES, "bool", formula_less)
greater_equal = binary("greater_equal", np.greater_equal, DTYPES, "bool", _negated(formula_less))
greater = binary("greater", np.greater, DTYPES, "bool", lambda lhs, rhs: formula_less(rhs, lhs))
less_equal = binary("less_equal", np.less_equal, DTYPES, "bool", _negated(lambda lhs, rhs: formula_less(rhs, lhs)))

logical_and = binary("logical_and", np.logical_and, _BOOL)
logical_or = binary("logical_or", np.logical_or, _BOOL)
logical_xor = binary("logical_xor", np.logical_xor, _BOOL)
logical_not = unary("logical_not", np.logical_not, _BOOL)
bitwise_and = binary("bitwise_and", np.bitwise_and, _BITS)
bitwise_or = binary("bitwise_or", np.bitwise_or, _BITS)
bitwise_xor = binary("bitwise_xor", np.bitwise_xor, _BITS)
bitwise_not = unary("bitwise_not", np.invert, _BITS)
left_shift = binary("left_shift", np.left_shift, INTEGER_DTYPES, domain=_shift_fits)
right_shift = binary("right_shift", np.right_shift, INTEGER_DTYPES, domain=_shift_fits)

negative = unary("negative", np.negative, NUMBER_DTYPES, values=elementwise_values(operator.neg))
unary("abs", np.abs, NUMBER_DTYPES)
unary("sign", np.sign, NUMBER_DTYPES)
unary("ceil", _on_floats(np.ceil), NUMBER_DTYPES)
unary("floor", _on_floats(np.floor), NUMBER_DTYPES)
unary("trunc", _on_floats(np.trunc), NUMBER_DTYPES)
unary("round", _round_half_away, NUMBER_DTYPES)
unary("copy", lambda data: data, DTYPES, moves_data=True)
unary("exp", np.exp)
unary("log", np.log, domain=_is_nonnegative)
unary("sqrt", np.sqrt, domain=_is_nonnegative)
unary("rsqrt", lambda data: 1 / np.sqrt(data), domain=_is_nonnegative)
unary("sin", np.sin)
unary("cos", np.cos)
unary("tanh", np.tanh)
unary("tan", np.tan)
unary("asin", np.arcsin, domain=_within_one)
unary("acos", np.arccos, domain=_within_one)
unary("atan", np.arctan)
unary("sinh", np.sinh)
unary("cosh", np.cosh)
unary("asinh", np.arcsinh)
unary("acosh", np.arccosh, domain=lambda attrs, data: ~(data < 1))
unary("atanh", np.arctanh, domain=_within_one)
unary("log1p", np.log1p, domain=lambda attrs, data: ~(data < -1))
unary("expm1", np.expm1)
unary("round_even", np.rint)
unary("erf", error_function)
unary("sigmoid", logistic)
unary("isnan", np.isnan, gives="bool")
unary("isinf", np.isinf, gives="bool")
unary("nn.relu", lambda data: np.maximum(data, data.dtype.type(0)), NUMBER_DTYPES)


@real_formula("rsqrt")
def _rsqrt_formula(data: Expr) -> Expr:
    return call("divide", 1, call("sqrt", data))


@real_formula("sigmoid")
def _sigmoid_formula(data: Expr) -> Expr:
    return call("divide", 1, call("add", call("exp", call("negative", data)), 1))


def convert(data: Array, dtype: Any) -> Array:
    """A cast. Floats truncate towards zero and saturate at the integer's bounds, and NaN becomes 0."""
    if data.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return data.astype(dtype, copy=False)
    bounds, wide = np.iinfo(dtype), data.astype(np.float64)
    is_high, is_low = wide >= float(bounds.max), wide <= float(bounds.min)
    result = np.where(is_high | is_low | np.isnan(wide), 0, wide).astype(dtype)
    result[is_high], result[is_low] = bounds.max, bounds.min
    return result


def _is_representable(data: Array, dtype: Any) -> Any:
    if data.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return True
    wide = data.astype(np.float64)
    return (wide > np.iinfo(dtype).min - 1.0) & (wide < np.iinfo(dtype).max + 1.0)


def _cast_values(attrs: Attrs, data: TensorType) -> Any:
    if data.value is None or data.dtype not in INTEGER_DTYPES or attrs.dtype not in ("int32", "int64"):
        return None
    bounds = np.iinfo(attrs.dtype)
    return [item if isinstance(item, DynamicDim) or bounds.min <= item <= bounds.max else ANY for item in data.value]


@register(
    "cast",
    lambda attrs, data: TensorType(data.shape, attrs.dtype),
    fusion=Fusion.ELEMENTWISE,
    values=_cast_values,
    domain=lambda attrs, data: _is_representable(data, attrs.dtype),
)
def cast(data: Array, *, dtype: DType) -> Array:
    return convert(data, dtype)


@register(
    "cast_like",
    lambda attrs, data, like: TensorType(data.shape, like.dtype),
    fusion=Fusion.ELEMENTWISE,
    domain=lambda attrs, data, like: _is_representable(data, like.dtype),
)
def cast_like(data: Array, dtype_like: Array) -> Array:
    return convert(data, dtype_like.dtype)


def _reinterpret_type(attrs: Attrs, data: TensorType) -> TensorType:
    if data.dtype != UNKNOWN_DTYPE:
        agree(np.dtype(data.dtype).itemsize, np.dtype(attrs.dtype).itemsize, "the bytes of the two dtypes")
    return TensorType(data.shape, attrs.dtype)


@register("reinterpret", _reinterpret_type, fusion=Fusion.ELEMENTWISE, flops=no_flops)
def reinterpret(data: Array, *, dtype: DType) -> Array:
    """The same bits as another dtype of the same width."""
    return data.view(np.uint8) != 0 if dtype == "bool" else data.view(dtype)


@register("clip", like_first, fusion=Fusion.ELEMENTWISE)
def clip(a: Array, *, a_min: float, a_max: float) -> Any:
    """`maximum(minimum(a, a_max), a_min)`."""
    low, high = convert(np.array([a_min, a_max]), a.dtype)
    return np.maximum(np.minimum(a, high), low)


def _where_type(attrs: Attrs, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    return broadcast_type(same_dtype(x, y), condition, x, y)


@register("where", _where_type, fusion=Fusion.BROADCAST, values=elementwise_values(formula_where))
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)

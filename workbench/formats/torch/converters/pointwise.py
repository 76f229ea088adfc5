"""Operators that work element by element, with PyTorch's promotion of dtypes."""

import math
from typing import Any

from workbench.formats.onnx.converters.build import HALF_DTYPES, call, cast, is_float, vector
from workbench.formats.torch.converters.registry import FakeCall, Operand, as_tensor, converts
from workbench.ir import Expr

_SAME_NAME = "abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 rsqrt sigmoid sign sin"
_UNARY = {name: name for name in f"{_SAME_NAME} sinh sqrt tan tanh".split()} | {"neg": "negative", "relu": "nn.relu"}
_ROUNDING = {"ceil": "ceil", "floor": "floor", "trunc": "trunc", "round.default": "round_even"}
_BINARY = {
    **{"mul": "multiply", "true_divide": "divide", "floor_divide": "floor_divide", "remainder": "floor_mod"},
    **{"fmod": "trunc_mod", "maximum": "maximum", "minimum": "minimum", "max.other": "maximum", "min.other": "minimum"},
    **{"clamp_min": "maximum", "clamp_max": "minimum", "bitwise_xor __xor__": "bitwise_xor"},
    **{"bitwise_and __and__": "bitwise_and", "bitwise_or __or__": "bitwise_or"},
}
_ON_TRUTH_VALUES = {
    **dict.fromkeys(("add", "maximum", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "bitwise_and"), "logical_and"),
    "bitwise_xor": "logical_xor",
}
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
_COMPARISONS |= {"ge": "greater_equal"}


def binary(name: str, dtype: str, left: Operand, right: Operand) -> Expr:
    """In half precision PyTorch keeps a Python number as float32."""
    numbers = [each for each in (left, right) if not isinstance(each, Expr)]
    if dtype in HALF_DTYPES and any(float(as_tensor(each, dtype).data) != each for each in numbers):  # type: ignore[attr-defined]
        dtype = "float32"
    return call(
        _ON_TRUTH_VALUES.get(name, name) if dtype == "bool" else name, *(as_tensor(e, dtype) for e in (left, right))
    )


def scaled(x: Operand, factor: Operand, dtype: str) -> Operand:
    if not isinstance(factor, Expr) and factor == 1:
        return x
    is_constant = not isinstance(x, Expr) and not isinstance(factor, Expr)
    return x * factor if is_constant else binary("multiply", dtype, x, factor)


def _define_tables() -> None:
    def unary(name: str) -> Any:
        return lambda out, x: call(name, cast(x, out.dtype))

    def rounding(name: str) -> Any:
        return lambda out, x: call(name, x) if is_float(x) else x

    def arithmetic(name: str) -> Any:
        return lambda out, left, right: binary(name, out.dtype, left, right)

    def comparison(name: str) -> Any:
        return lambda out, left, right: call(name, as_tensor(left, out.promoted), as_tensor(right, out.promoted))

    def logical(name: str) -> Any:
        return lambda out, *operands: call(name, *(cast(each, "bool") for each in operands))

    def test(name: str) -> Any:
        return lambda out, x: call(name, x if is_float(x) else cast(x, "float32"))

    for maker, table in (
        (unary, _UNARY),
        (rounding, _ROUNDING),
        (arithmetic, _BINARY),
        (comparison, _COMPARISONS),
        (logical, {f"logical_{name}": f"logical_{name}" for name in ("and", "or", "xor", "not")}),
        (test, {name: name for name in ("isnan", "isinf", "isfinite")}),
    ):
        for theirs, ours in table.items():
            converts(theirs)(maker(ours))


_define_tables()


@converts("add")
def add(out: FakeCall, left: Operand, right: Operand, alpha: Operand = 1) -> Expr:
    return binary("add", out.dtype, left, scaled(right, alpha, out.dtype))


@converts("sub")
def subtract(out: FakeCall, left: Operand, right: Operand, alpha: Operand = 1) -> Expr:
    return binary("subtract", out.dtype, left, scaled(right, alpha, out.dtype))


@converts("rsub")
def subtract_from(out: FakeCall, left: Operand, right: Operand, alpha: Operand = 1) -> Expr:
    return subtract(out, right, left, alpha)


@converts("div")
def divide(out: FakeCall, left: Operand, right: Operand, rounding: str | None = None) -> Expr:
    return binary({None: "divide", "floor": "floor_divide", "trunc": "trunc_divide"}[rounding], out.dtype, left, right)


@converts("reciprocal")
def reciprocal(out: FakeCall, x: Expr) -> Expr:
    return binary("divide", out.dtype, 1, x)


@converts("pow")
def power(out: FakeCall, base: Operand, exponent: Operand) -> Expr:
    """PyTorch multiplies for small whole exponents, and takes a root for a half."""
    if isinstance(exponent, Expr) or exponent not in (2, 3, 0.5):
        return binary("power", out.dtype, base, exponent)
    base = as_tensor(base, out.dtype)
    if exponent == 0.5:
        return call("sqrt", base)
    square = call("multiply", base, base)
    return square if exponent == 2 else call("multiply", square, base)


@converts("prims::fma")
def multiply_add(out: FakeCall, left: Operand, right: Operand, addend: Operand) -> Expr:
    return binary("add", out.dtype, binary("multiply", out.dtype, left, right), addend)


@converts("bitwise_not")
def invert(out: FakeCall, x: Expr) -> Expr:
    return call("logical_not" if out.dtype == "bool" else "bitwise_not", x)


@converts("clamp clip hardtanh")
def clamp(out: FakeCall, x: Expr, low: Operand, high: Operand) -> Expr:
    x = cast(x, out.dtype)
    if is_float(x) and all(isinstance(each, int | float) for each in (low, high)) and low <= high:
        return call("clip", x, a_min=float(low), a_max=float(high))
    for name, bound in (("maximum", low), ("minimum", high)):
        x = x if bound is None else call(name, x, as_tensor(bound, out.dtype))
    return x


@converts("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(out: FakeCall, condition: Expr, chosen: Operand, other: Operand) -> Expr:
    return call("where", cast(condition, "bool"), as_tensor(chosen, out.dtype), as_tensor(other, out.dtype))


@converts("masked_fill")
def masked_fill(out: FakeCall, x: Expr, mask: Expr, value: Operand) -> Expr:
    return where(out, mask, value, x)


@converts("leaky_relu")
def leaky_relu(out: FakeCall, x: Expr, slope: float) -> Expr:
    return call("nn.leaky_relu", x, alpha=float(slope))


@converts("silu", widens=True)
def silu(out: FakeCall, x: Expr) -> Expr:
    return call("multiply", x, call("sigmoid", x))


@converts("gelu", widens=True)
def gelu(out: FakeCall, x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":
        cubic = call("add", x, call("multiply", call("multiply", call("multiply", x, x), x), 0.044715))
        gate = call("tanh", call("multiply", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = call("erf", call("multiply", x, math.sqrt(0.5)))
    return call("multiply", call("multiply", x, 0.5), call("add", gate, 1))


@converts("to _to_copy type_as prims::convert_element_type")
def to_dtype(out: FakeCall, x: Expr) -> Expr:
    return cast(x, out.dtype)


@converts("clone contiguous prims::inductor_force_stride_order")
def clone(out: FakeCall, x: Expr) -> Expr:
    """It is a node, so that a pass which removes it has a diff."""
    return call("copy", x)


@converts("lift_fresh_copy alias detach positive")
def same_values(out: FakeCall, x: Expr) -> Expr:
    return x


def _noise(name: str, out: FakeCall) -> Expr:
    return call(name, vector(*out.shape), dtype="float64" if out.dtype == "float64" else "float32")


@converts("rand rand_like")
def uniform(out: FakeCall) -> Expr:
    return _noise("random_uniform", out)


@converts("randn randn_like")
def normal(out: FakeCall) -> Expr:
    return _noise("random_normal", out)


@converts("prims::inductor_random")
def inductor_random(out: FakeCall, shape: Any, seed: Expr, kind: str) -> Expr:
    return uniform(out) if kind == "rand" else normal(out)


@converts("bernoulli.p")
def bernoulli(out: FakeCall, x: Expr, chance: float) -> Expr:
    """As Inductor draws it, so that the two can be given the same draws."""
    return call("less", uniform(out), chance)

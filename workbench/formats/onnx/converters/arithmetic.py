"""Elementwise operators, reductions and random numbers."""

from functools import partial, reduce
from typing import Any

import numpy as np

from workbench.formats.onnx.converters.build import (
    HALF_DTYPES,
    Unsupported,
    along,
    call,
    cast,
    count_up,
    dtype_named,
    dtype_of,
    ints,
    is_float,
    literal,
    reshaped,
    shape_of,
    size_of,
    static_if_known,
    tensor,
    vector,
)
from workbench.formats.onnx.converters.registry import NodeSite, converts, noise
from workbench.ir import UNKNOWN_DTYPE, Expr
from workbench.numerics import dtypes

RENAMED = {
    **{
        name: name.lower()
        for name in [
            "Abs",
            "Acos",
            "Acosh",
            "Add",
            "Asin",
            "Asinh",
            "Atan",
            "Atanh",
            "Ceil",
            "Cos",
            "Cosh",
            "Det",
            "Equal",
            "Erf",
            "Exp",
            "Expm1",
            "Floor",
            "Greater",
            "IsNaN",
            "Less",
            "Log",
            "Log1p",
            "Sigmoid",
            "Sign",
            "Sin",
            "Sinh",
            "Sqrt",
            "Tan",
            "Tanh",
        ]
    },
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Div": "divide",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "MatMul": "matmul",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Relu": "nn.relu",
    "Round": "round_even",
    "Sub": "subtract",
    "Where": "where",
    "Xor": "logical_xor",
}
"""The ONNX operators that are one of ours under another name."""


def _renamed(name: str, /, *inputs: Expr) -> Expr:
    return call(name, *inputs)


def _chained(name: str, /, first: Expr, *rest: Expr) -> Expr:
    return reduce(partial(call, name), rest, first) if rest else call("copy", first)


for _op_type, _name in RENAMED.items():
    converts(_op_type)(partial(_renamed, _name))
for _op_type, _name in {"Sum": "add", "Max": "maximum", "Min": "minimum"}.items():
    converts(_op_type)(partial(_chained, _name))


@converts("Mean")
def mean(*inputs: Expr) -> Expr:
    return call("divide", reduce(partial(call, "add"), inputs), len(inputs))


@converts("Reciprocal")
def reciprocal(x: Expr) -> Expr:
    return call("divide", 1, x)


@converts("Pow")
def power(base: Expr, exponent: Expr) -> Expr:
    dtype = tensor(base).dtype
    if dtype == UNKNOWN_DTYPE:
        return call("power", base, call("cast_like", exponent, base))
    other = tensor(exponent).dtype
    if dtypes.is_float(other) and not is_float(base):
        return cast(call("power", cast(base, "float64"), cast(exponent, "float64")), dtype)
    if dtype in HALF_DTYPES and other != dtype:  # The exponent may not fit the base's type.
        return cast(call("power", cast(base, "float32"), cast(exponent, "float32")), dtype)
    return call("power", base, cast(exponent, dtype))


@converts("Mod")
def mod(a: Expr, b: Expr, *, fmod: int = 0) -> Expr:
    return call({0: "floor_mod", 1: "mod"}[fmod], a, b)


@converts("BitShift")
def bit_shift(x: Expr, y: Expr, *, direction: str) -> Expr:
    return call({"LEFT": "left_shift", "RIGHT": "right_shift"}[direction], x, y)


@converts("IsInf")
def is_inf(x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    if detect_negative and detect_positive:
        return call("isinf", x)
    return call("equal", x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


def clamped_to(x: Expr, dtype: str) -> Expr:
    """Floats, brought within the finite values of `dtype`."""
    bounds = dtypes.element_type(dtype)
    return call("clip", x, a_min=bounds.lowest, a_max=bounds.highest)


def _cast(x: Expr, dtype: str, site: NodeSite, saturate: int) -> Expr:
    if dtypes.STRING_DTYPE in (tensor(x).dtype, dtype):
        raise Unsupported
    if saturate and dtype.startswith("float8") and tensor(x).dtype != dtype:
        x = x if tensor(x).dtype == "float64" else cast(x, "float32")
        clamped = clamped_to(x, dtype)
        keeps_infinity = dtype.endswith("fnuz") and site.opset < 24  # The cast then makes it NaN.
        x = call("where", call("isinf", x), x, clamped) if keeps_infinity else clamped
    return call("cast", x, dtype=dtype) if site.is_users else cast(x, dtype)


@converts("Cast")
def cast_to(x: Expr, *, to: int, site: NodeSite, saturate: int = 1, round_mode: str = "up") -> Expr:
    """`round_mode` concerns only float8e8m0, which we do not model."""
    return _cast(x, dtype_named(to), site, saturate)


@converts("CastLike")
def cast_like(x: Expr, like: Expr, *, site: NodeSite, saturate: int = 1, round_mode: str = "up") -> Expr:
    if tensor(like).dtype == UNKNOWN_DTYPE:
        return call("cast_like", x, like)
    return _cast(x, dtype_of(like), site, saturate)


@converts("BitCast")
def bit_cast(x: Expr, *, to: int) -> Expr:
    return call("reinterpret", x, dtype=dtype_named(to))


@converts("Clip")
def clip(
    x: Expr,
    low: Expr | None = None,
    high: Expr | None = None,
    *,
    site: NodeSite,
    min: float | None = None,
    max: float | None = None,
) -> Expr:
    """Where the bounds cross, ONNX gives the upper one and Relay the lower."""
    if site.opset < 11:
        largest = dtypes.element_type("float32").highest
        min, max = -largest if min is None else min, largest if max is None else max
    given: list[Any] = [low or min, high or max]
    bounds = [each.item() if (each := literal(bound)) is not None else bound for bound in given]
    lowest, highest = (
        bound if bound is not None else limit for bound, limit in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    is_literal = not any(isinstance(bound, Expr) for bound in bounds)
    if is_literal and lowest <= highest and float(lowest) == lowest and float(highest) == highest:
        return call("clip", x, a_min=lowest, a_max=highest)
    for name, bound in zip(("maximum", "minimum"), given, strict=True):
        if bound is not None:
            x = call(name, x, reshaped(bound) if isinstance(bound, Expr) else bound)
    return x


@converts("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float = 0.01) -> Expr:
    return call("nn.leaky_relu", x, alpha=alpha)


@converts("Softplus")
def softplus(x: Expr) -> Expr:
    """ONNX's own body overflows."""
    return call("add", call("nn.relu", x), call("log1p", call("exp", call("negative", call("abs", x)))))


def _reduction(
    kind: str,
    /,
    data: Expr,
    computed: Expr | None = None,
    *,
    axes: Any = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Expr:
    options = {"kind": kind, "keepdims": keepdims, "empty_is_all": not noop_with_empty_axes}
    return static_if_known(call("dyn.reduce", data, computed or ints(axes), **options))


def _reduction_between(
    before: str | None, after: str | None, /, data: Expr, axes_input: Expr | None = None, **attributes: Any
) -> Expr:
    """A sum between two elementwise operators. ONNX's function bodies for these are valid only from opset 18."""
    if after and not is_float(data):
        wide = _reduction_between(before, after, cast(data, "float64"), axes_input, **attributes)
        return cast(wide, dtype_of(data))
    inner = call("multiply", data, data) if before == "square" else call(before, data) if before else data
    total = _reduction("sum", inner, axes_input, **attributes)
    return call(after, total) if after else total


for _kind in ("sum", "mean", "prod", "max", "min"):
    converts(f"Reduce{_kind.title()}")(partial(_reduction, _kind))
converts("ReduceL1")(partial(_reduction_between, "abs", None))
converts("ReduceL2")(partial(_reduction_between, "square", "sqrt"))
converts("ReduceLogSum")(partial(_reduction_between, None, "log"))
converts("ReduceSumSquare")(partial(_reduction_between, "square", None))


@converts("ReduceLogSumExp")
def log_sum_exp(data: Expr, axes_input: Expr | None = None, *, keepdims: int = 1, **attributes: Any) -> Expr:
    def over_axes(kind: str, values: Expr, keep: int) -> Expr:
        return _reduction(kind, values, axes_input, keepdims=keep, **attributes)

    values = cast(data, "float32" if dtype_of(data) in (*HALF_DTYPES, "float32") else "float64")
    largest = over_axes("max", values, 1)
    shift = call("where", call("isinf", largest), 0, largest)
    total = over_axes("sum", call("exp", call("subtract", values, shift)), keepdims)
    return cast(call("add", call("log", total), shift if keepdims else over_axes("sum", shift, 0)), dtype_of(data))


def _arg_reduction(name: str, /, data: Expr, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Expr:
    return cast(call(name, data, axis=axis, keepdims=keepdims, select_last_index=select_last_index), "int64")


def _cumulative(kind: str, /, x: Expr, axis: Expr, *, exclusive: int = 0, reverse: int = 0) -> Expr:
    return static_if_known(call("dyn.cumulative", x, axis, kind=kind, exclusive=exclusive, reverse=reverse))


converts("ArgMax")(partial(_arg_reduction, "argmax"))
converts("ArgMin")(partial(_arg_reduction, "argmin"))
converts("CumSum")(partial(_cumulative, "sum"))
converts("CumProd")(partial(_cumulative, "prod"))


def hardmax(x: Expr, axis: int) -> Expr:
    positions = along(count_up(size_of(x, axis)), axis, tensor(x).rank)
    return cast(call("equal", positions, _arg_reduction("argmax", x, axis=axis)), dtype_of(x))


@converts("Einsum")
def einsum(*inputs: Expr, equation: str) -> Expr:
    return call("einsum", list(inputs), equation=equation)


def _random(
    name: str, /, like: Expr | None = None, *, site: NodeSite, shape: Any = None, dtype: int = 0, **attributes: Any
) -> Expr:
    if (like is None) == (shape is None):
        raise Unsupported
    element = dtype_named(dtype) if dtype else dtype_of(like) if like else "float32"
    return noise(site, name, shape_of(like) if like else ints(shape), dtype=element, **attributes)


converts("RandomNormal", "RandomNormalLike")(partial(_random, "random_normal"))
converts("RandomUniform", "RandomUniformLike")(partial(_random, "random_uniform"))


@converts("Multinomial")
def multinomial(
    logits: Expr, *, site: NodeSite, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Expr:
    """Each draw gives the number of classes whose running total it reaches. The last is left out against rounding."""
    totals = call("cumsum", call("nn.softmax", cast(logits, "float64")), axis=1)
    bounds = call("expand_dims", call("strided_slice", totals, begin=[0], end=[-1], axes=[1]), axis=1)
    draws = noise(site, "random_uniform", vector(size_of(logits, 0), sample_size, 1), dtype="float64", seed=seed)
    return call("sum", cast(call("greater_equal", draws, bounds), dtype_named(dtype)), axis=2)


@converts("Bernoulli")
def bernoulli(chance: Expr, *, site: NodeSite, dtype: int = 0, seed: float | None = None) -> Expr:
    """ONNX's own body gives 1 with the opposite probability."""
    draws = call("less", _random("random_uniform", chance, site=site, seed=seed), chance)
    return cast(draws, dtype_named(dtype) if dtype else dtype_of(chance))

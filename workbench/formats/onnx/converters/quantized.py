"""Quantisation, as the arithmetic that defines it."""

from typing import Any

from workbench.formats.onnx.converters.arithmetic import clamped_to
from workbench.formats.onnx.converters.build import (
    call,
    cast,
    count_up,
    dtype_named,
    dtype_of,
    reshaped,
    size_of,
    tensor,
)
from workbench.formats.onnx.converters.layers import per_channel
from workbench.formats.onnx.converters.registry import converts
from workbench.formats.onnx.converters.windows import conv
from workbench.ir import Expr
from workbench.numerics import dtypes


def spread(parameter: Expr, data: Expr, axis: int, block_size: int = 0) -> Expr:
    """A scale or zero point for a tensor, an axis or blocks, shaped to broadcast against `data`."""
    if tensor(parameter).size == 1:
        return reshaped(parameter)
    if not block_size:
        return per_channel(parameter, data, axis)
    return call("take", parameter, call("divide", count_up(size_of(data, axis)), block_size), axis=axis, mode="fast")


def _centred(data: Expr, zero_point: Expr | None, axis: int, block_size: int = 0) -> Expr:
    dtype = "float32" if dtypes.is_float(tensor(data).dtype) else "int32"
    wide = cast(data, dtype)
    return call("subtract", wide, cast(spread(zero_point, data, axis, block_size), dtype)) if zero_point else wide


def saturated(steps: Expr, zero_point: Expr | None, dtype: str, saturate: int = 1) -> Expr:
    """The nearest of the dtype's values to this many steps from the zero point."""
    rounded = cast(steps if dtypes.is_float(dtype) else call("round_even", steps), "float32")
    shifted = call("add", rounded, cast(zero_point, "float32")) if zero_point else rounded
    return cast(clamped_to(shifted, dtype) if saturate or not dtype.startswith("float8") else shifted, dtype)


@converts("QuantizeLinear")
def quantize(
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Expr:
    dtype = dtype_of(zero_point) if zero_point else dtype_named(output_dtype) if output_dtype else "uint8"
    working = dtype_named(precision) if precision else dtype_of(scale)
    steps = call("divide", cast(x, working), cast(spread(scale, x, axis, block_size), working))
    return saturated(steps, zero_point and spread(zero_point, x, axis, block_size), dtype, saturate)


@converts("DequantizeLinear")
def dequantize(
    x: Expr, scale: Expr, zero_point: Expr | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Expr:
    steps = cast(_centred(x, zero_point, axis, block_size), "float32")
    result = call("multiply", steps, cast(spread(scale, x, axis, block_size), "float32"))
    return cast(result, dtype_named(output_dtype) if output_dtype else dtype_of(scale))


@converts("DynamicQuantizeLinear")
def dynamic_quantize(x: Expr) -> list[Expr]:
    """ONNX's own body divides by zero when all the data is zero."""
    low, high = call("minimum", call("min", x), 0), call("maximum", call("max", x), 0)
    scale = call("where", call("equal", high, low), 1, call("divide", call("subtract", high, low), 255))
    zero_point = saturated(call("divide", call("negative", low), scale), None, "uint8")
    return [saturated(call("divide", x, scale), zero_point, "uint8"), scale, zero_point]


@converts("MatMulInteger")
def matmul_integer(a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None) -> Expr:
    return call("matmul", _centred(a, a_zero, -2), _centred(b, b_zero, -1))


@converts("ConvInteger")
def conv_integer(x: Expr, weight: Expr, x_zero: Expr | None = None, w_zero: Expr | None = None, **window: Any) -> Expr:
    return conv(_centred(x, x_zero, 1), _centred(weight, w_zero, 0), **window)


def _requantized(total: Expr, scales: tuple[Expr, Expr], y_scale: Expr, y_zero: Expr, axis: int) -> Expr:
    first, second, third = (cast(each, "float32") for each in (*scales, spread(y_scale, total, axis)))
    steps = call("multiply", cast(total, "float32"), call("divide", call("multiply", first, second), third))
    return saturated(steps, spread(y_zero, total, axis), dtype_of(y_zero))


@converts("QLinearMatMul")
def qlinear_matmul(
    a: Expr, a_scale: Expr, a_zero: Expr, b: Expr, b_scale: Expr, b_zero: Expr, y_scale: Expr, y_zero: Expr
) -> Expr:
    total = matmul_integer(a, b, a_zero, b_zero)
    return _requantized(total, (spread(a_scale, total, -2), spread(b_scale, total, -1)), y_scale, y_zero, -2)


@converts("QLinearConv")
def qlinear_conv(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    weight: Expr,
    w_scale: Expr,
    w_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
    bias: Expr | None = None,
    **window: Any,
) -> Expr:
    total = conv(_centred(x, x_zero, 1), _centred(weight, w_zero, 0), bias, **window)
    return _requantized(total, (reshaped(x_scale), spread(w_scale, total, 1)), y_scale, y_zero, 1)

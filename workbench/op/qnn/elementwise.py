"""Quantised arithmetic, activations and concatenation."""

import math
from collections.abc import Callable
from functools import partial

from workbench.ir import Expr, Fusion, const
from workbench.op.expansion import call, cast, chain, define, fields, tuple_of, type_of
from workbench.op.qnn.conversion import centred, saturated, scale_for, zero_point_for
from workbench.op.relations import always, require, same_dtype


def requantized_to_int32(data: Expr, *scales_and_zero_points: Expr, axis: int = -1) -> Expr:
    return call("qnn.requantize", data, *scales_and_zero_points, axis=axis, out_dtype="int32")


def _binary(name: str) -> None:
    @define(f"qnn.{name}", fusion=Fusion.BROADCAST)
    def binary(
        lhs: Expr,
        rhs: Expr,
        lhs_scale: Expr,
        lhs_zero_point: Expr,
        rhs_scale: Expr,
        rhs_zero_point: Expr,
        output_scale: Expr,
        output_zero_point: Expr,
        *,
        lhs_axis: int = -1,
        rhs_axis: int = -1,
    ) -> Expr:
        dtype, output = same_dtype(type_of(lhs), type_of(rhs)), (output_scale, output_zero_point)
        if name == "mul":
            steps = call("multiply", centred(lhs, lhs_zero_point, lhs_axis), centred(rhs, rhs_zero_point, rhs_axis))
            axis = lhs_axis if type_of(lhs_scale).size != 1 else rhs_axis
            require(lhs_axis == rhs_axis or 1 in (type_of(lhs_scale).size, type_of(rhs_scale).size), "the axes differ")
            scale = call("multiply", lhs_scale, rhs_scale)
            return call("qnn.requantize", steps, scale, const(0), *output, axis=axis, out_dtype=dtype)
        # Each operand is rounded to the output's scale first, so the result may be a step from the nearest.
        left = requantized_to_int32(lhs, lhs_scale, lhs_zero_point, *output, axis=lhs_axis)
        right = requantized_to_int32(rhs, rhs_scale, rhs_zero_point, *output, axis=rhs_axis)
        return saturated(call(name, left, centred(right, output_zero_point)), dtype)


for _name in ("add", "subtract", "mul"):
    _binary(_name)


def _through_floats(data: Expr, function: Callable[[Expr], Expr], parameters: tuple[Expr, ...]) -> Expr:
    real = function(call("qnn.dequantize", data, *parameters[:2]))
    return call("qnn.quantize", real, *parameters[2:], out_dtype=type_of(data).dtype)


def _unary(name: str, function: Callable[[Expr], Expr]) -> None:
    @define(f"qnn.{name}", fusion=Fusion.BROADCAST)
    def unary(x: Expr, scale: Expr, zero_point: Expr, output_scale: Expr, output_zero_point: Expr) -> Expr:
        return _through_floats(x, function, (scale, zero_point, output_scale, output_zero_point))


def _hardswish(x: Expr) -> Expr:
    return chain(call("clip", call("add", x, 3), a_min=0, a_max=6), ("multiply", x), ("divide", 6))


for _name in ("abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh"):
    _unary(_name, partial(call, _name))
_unary("hardswish", _hardswish)


def _times(data: Expr, factor: float) -> Expr:
    significand, exponent = math.frexp(factor)
    return call("fixed_point_multiply", data, multiplier=round(significand * 2**31), shift=exponent)


@define("qnn.leaky_relu", fusion=Fusion.BROADCAST)
def leaky_relu(
    x: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    alpha: float = 0.25,
) -> Expr:
    kept = requantized_to_int32(x, input_scale, input_zero_point, output_scale, output_zero_point)
    leaked = call("add", _times(kept, alpha), _times(zero_point_for(output_zero_point, x), 1 - alpha))
    return saturated(call("where", call("less", centred(x, input_zero_point), 0), leaked, kept), type_of(x).dtype)


@define("qnn.softmax", fusion=Fusion.OUT_ELEMENTWISE_FUSABLE, may_fail=always)
def softmax(
    x: Expr, scale: Expr, zero_point: Expr, output_scale: Expr, output_zero_point: Expr, *, axis: int = -1
) -> Expr:
    """TVM's softmax in integers alone, which is I-ViT's Shiftmax. It is coarse, and needs a scale of at most 1."""
    unit = cast(call("round", call("divide", 1, scale_for(scale, x))), "int32")
    steps = centred(x, zero_point)
    below = call("subtract", steps, call("max", steps, axis=axis, keepdims=True))
    # e**x is 2**(x * log2(e)), and log2(e) is about 1 + 1/2 - 1/16.
    exponent = chain(below, ("add", call("right_shift", below, 1)), ("subtract", call("right_shift", below, 4)))
    halvings = call("clip", call("divide", exponent, call("negative", unit)), a_min=0, a_max=20)
    fraction = chain(exponent, ("add", call("multiply", halvings, unit)), ("right_shift", 1), ("add", unit))
    powers = call("left_shift", fraction, call("subtract", call("max", halvings, axis=axis, keepdims=True), halvings))
    share = call("divide", 1 << 30, call("sum", powers, axis=axis, keepdims=True))
    in_128ths = chain(share, ("multiply", powers), ("right_shift", 23))
    output = (output_scale, output_zero_point)
    return call("qnn.requantize", in_128ths, const(1 / 128), const(0), *output, out_dtype=type_of(x).dtype)


@define("qnn.concatenate", fusion=Fusion.INJECTIVE)
def concatenate(
    data: tuple[Expr, ...],
    input_scales: tuple[Expr, ...],
    input_zero_points: tuple[Expr, ...],
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    axis: int = 0,
) -> Expr:
    tensors, scales, zero_points = map(fields, (data, input_scales, input_zero_points))  # type: ignore[arg-type]
    require(len(tensors) == len(scales) == len(zero_points), "each tensor needs one scale and one zero point")
    parts = [
        call("qnn.requantize", *each, output_scale, output_zero_point, out_dtype=type_of(each[0]).dtype)
        for each in zip(tensors, scales, zero_points, strict=True)
    ]
    return call("concatenate", tuple_of(parts), axis=axis)

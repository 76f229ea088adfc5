"""From floats to quantised integers, back, and from one scale to another."""

from typing import Literal

import numpy as np

from workbench.ir import FLOAT_DTYPES, INTEGER_DTYPES, DType, Expr, Fusion
from workbench.op.derived import scaled_by_fixed_point
from workbench.op.expansion import along, call, cast, chain, define, type_of
from workbench.op.relations import agree, axis_of, require, require_dtype

_FRACTION_BITS, _EXPONENT_BIAS = 52, 1022  # Of a float64 that is written with a significand in [0.5, 1).


def per_channel(parameter: Expr, data: Expr, axis: int) -> Expr:
    """A scale or a zero point, for the whole of `data` or along one axis, shaped to broadcast against it."""
    given = type_of(parameter)
    require(given.rank <= 1, f"a scale or a zero point is a scalar or a vector, not of rank {given.rank}")
    if given.size == 1:
        return call("reshape", parameter, newshape=()) if given.rank else parameter
    rank = type_of(data).rank
    agree(type_of(data).dims[axis_of(axis, rank)], given.size, f"axis {axis} and the number of scales or zero points")
    return along(parameter, axis, rank)


def scale_for(scale: Expr, data: Expr, axis: int = -1, dtype: str = "float32") -> Expr:
    require_dtype(type_of(scale), FLOAT_DTYPES, "a scale")
    return cast(per_channel(scale, data, axis), dtype)


def zero_point_for(zero_point: Expr, data: Expr, axis: int = -1, dtype: str = "int32") -> Expr:
    require_dtype(type_of(zero_point), INTEGER_DTYPES, "a zero point")
    return cast(per_channel(zero_point, data, axis), dtype)


def centred(data: Expr, zero_point: Expr, axis: int = -1, dtype: str = "int32") -> Expr:
    """How many steps each element lies from the zero point."""
    require_dtype(type_of(data), INTEGER_DTYPES, "quantised data")
    return call("subtract", cast(data, dtype), zero_point_for(zero_point, data, axis, dtype))


def saturated(data: Expr, dtype: str) -> Expr:
    require(dtype in INTEGER_DTYPES, f"quantised data must be integers, not {dtype}")
    if type_of(data).dtype == dtype:
        return data
    return cast(call("clip", data, a_min=np.iinfo(dtype).min, a_max=np.iinfo(dtype).max), dtype)


@define("qnn.quantize", fusion=Fusion.BROADCAST)
def quantize(data: Expr, output_scale: Expr, output_zero_point: Expr, *, axis: int = -1, out_dtype: DType) -> Expr:
    """`round(data / scale) + zero_point`, saturated. Halves go away from zero."""
    require_dtype(type_of(data), FLOAT_DTYPES)
    steps = call("round", call("divide", cast(data, "float32"), scale_for(output_scale, data, axis)))
    return saturated(call("add", steps, zero_point_for(output_zero_point, data, axis, "float32")), out_dtype)


@define("qnn.dequantize", fusion=Fusion.BROADCAST)
def dequantize(
    data: Expr, input_scale: Expr, input_zero_point: Expr, *, axis: int = -1, out_dtype: DType | None = None
) -> Expr:
    steps = cast(centred(data, input_zero_point, axis), "float32")
    return cast(call("multiply", steps, scale_for(input_scale, data, axis)), out_dtype or "float32")


def _fixed_point(ratio: Expr) -> tuple[Expr, Expr]:
    """A positive float64 as `multiplier / 2**shift`, with 31 bits in the multiplier."""
    bits = call("reinterpret", ratio, dtype="int64")
    one, dropped = 1 << _FRACTION_BITS, _FRACTION_BITS - 30
    multiplier = chain(bits, ("bitwise_and", one - 1), ("add", one + (1 << dropped - 1)), ("right_shift", dropped))
    return multiplier, call("subtract", 31 + _EXPONENT_BIAS, call("right_shift", bits, _FRACTION_BITS))


@define("qnn.requantize", fusion=Fusion.BROADCAST)
def requantize(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    axis: int = -1,
    rounding: Literal["None", "UPWARD", "TONEAREST"] = "None",
    compute_dtype: Literal["None", "int64", "float32", "float64"] = "None",
    out_dtype: DType,
) -> Expr:
    """The same real numbers under another scale and zero point. `"None"` stands for `UPWARD` and `int64`."""
    scales = scale_for(input_scale, data, axis, "float64"), scale_for(output_scale, data, axis, "float64")
    ratio, ties_away = call("divide", *scales), rounding == "TONEAREST"
    if compute_dtype in ("None", "int64"):
        steps = scaled_by_fixed_point(centred(data, input_zero_point, axis), *_fixed_point(ratio), ties_away)
        return saturated(call("add", cast(steps, "int32"), zero_point_for(output_zero_point, data, axis)), out_dtype)
    exact = chain(
        centred(data, input_zero_point, axis, compute_dtype),
        ("multiply", cast(ratio, compute_dtype)),
        ("add", zero_point_for(output_zero_point, data, axis, compute_dtype)),
    )
    rounded = call("round", exact) if ties_away else call("floor", call("add", exact, 0.5))
    return saturated(cast(rounded, "int32"), out_dtype)

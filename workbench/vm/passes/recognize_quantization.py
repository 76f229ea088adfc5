"""Keep quantised weights quantised, where a model spells out their conversion to floats."""

from typing import Any, NamedTuple

import numpy as np

from workbench.errors import ExecutionError
from workbench.interpreter.operators import apply_op
from workbench.ir import Array, Call, Constant, Expr, Function, IRModule, Op, get_op, post_order
from workbench.numerics.dtypes import element_type
from workbench.transform.manager import FunctionPass, PassContext
from workbench.vm.passes.kinds import operands_of, ranked_type, rewrite_unfused

_CODES = ("int8", "uint8", "int4", "uint4", "int2", "uint2")
_PRODUCTS = ("matmul", "nn.matmul", "nn.dense")
_CONVOLUTIONS = {"nn.conv1d": ("NCW", "OIW"), "nn.conv2d": ("NCHW", "OIHW"), "nn.conv3d": ("NCDHW", "OIDHW")}
_BLOCKS = (256, 128, 64, 32, 16)
_MOST_TERMS = 2**31 // 255**2  # So that no sum overflows.


class RecognizeQuantization(FunctionPass):
    """Find products with weights of the form `(code - zero_point) * scale`, before constant folding expands them.

    If the data has that form too, the integers are multiplied, and the sums are scaled. Otherwise a matrix product
    becomes `nn.dense_nbits`.
    """

    is_exact = False  # Scales are applied in another order.

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        return rewrite_unfused(function, _CODES, lambda old, new: _recognized(old, new) or new)


class _Quantized(NamedTuple):
    steps: Any  # The int32 `codes - zero_point`.
    codes: Any
    zero_point: Expr | None
    scale: Expr


def _quantized(expr: Any) -> _Quantized | None:
    real, scale = operands_of(expr, "multiply")
    steps, _ = operands_of(real, "cast")
    wide, zero_point = operands_of(steps, "subtract")
    codes, _ = operands_of(wide or steps, "cast")
    type_ = codes and ranked_type(codes)
    if not (
        type_ and type_.dtype in _CODES and (real.attrs.dtype, (wide or steps).attrs.dtype) == ("float32", "int32")
    ):
        return None
    return _Quantized(steps, codes, zero_point, scale)


def _value(expr: Expr | None) -> Array | None:
    """The value of a constant expression, and None for any other. A zero point that is left out is 0."""
    values: dict[Any, Any] = {None: np.zeros((), np.int32)}
    for term in post_order(expr) if expr else ():
        if isinstance(term, Constant):
            values[term] = term.data
        elif isinstance(term, Call) and isinstance(term.op, Op) and term.op.definition.is_foldable:
            try:
                values[term] = apply_op(term, [values[each] for each in term.args])
            except ExecutionError:  # It is an error only if the program reaches it.
                return None
        elif not isinstance(term, Op):
            return None
    return values[expr]  # type: ignore[no-any-return]


def _recognized(old: Any, new: Any) -> Expr | None:
    if getattr(old, "op_name", None) not in (*_PRODUCTS, *_CONVOLUTIONS) or not (type_ := ranked_type(old)):
        return None
    stored, _ = operands_of(new.args[1], "cast") if type_.dtype == "float16" else (new.args[1], None)
    weight = _quantized(stored)
    if not (weight and isinstance(weight.codes, Constant) and weight.codes.data.size) or old.attrs.out_dtype:
        return None
    codes, zero_points, scales = weight.codes.data, _value(weight.zero_point), _value(weight.scale)
    if (
        zero_points is None
        or scales is None
        or np.broadcast_shapes(*map(np.shape, (codes, zero_points, scales))) != codes.shape
    ):
        return None
    if old.op_name in _CONVOLUTIONS:
        layouts = (old.attrs.out_layout or old.attrs.data_layout, old.attrs.kernel_layout)
        return _in_integers(new, weight, scales, 0, codes.ndim - 2) if layouts == _CONVOLUTIONS[old.op_name] else None
    if codes.ndim != 2 or getattr(old.attrs, "transpose_a", False):
        return None
    output_axis = 0 if old.op_name == "nn.dense" or getattr(old.attrs, "transpose_b", False) else 1
    by_output = (
        np.moveaxis(np.broadcast_to(each, codes.shape), output_axis, 0) for each in (codes, zero_points, scales)
    )
    return _in_integers(new, weight, scales, output_axis, 0) or _in_blocks(new.args[0], type_.dtype, *by_output)


def _in_integers(call: Any, weight: _Quantized, scales: Array, output_axis: int, trailing_axes: int) -> Expr | None:
    data, codes = _quantized(call.args[0]), weight.codes.data
    if (
        not data
        or (scale := _value(data.scale)) is None
        or scale.ndim
        or codes.size > _MOST_TERMS * codes.shape[output_axis]
    ):
        return None
    for each in (data, weight):
        limits, zero_point = element_type(each.codes.checked_type.dtype), _value(each.zero_point)
        if zero_point is None or not limits.lowest <= zero_point.min() <= zero_point.max() <= limits.highest:
            return None
    by_output = np.moveaxis(np.broadcast_to(scales, codes.shape), output_axis, 0).reshape(codes.shape[output_axis], -1)
    with np.errstate(all="ignore"):
        factors = by_output[:, 0] * scale
    if (by_output != by_output[:, :1]).any() or not (np.isfinite(factors) & (np.abs(factors) >= 2.0**-126)).all():
        return None
    sums = Call(call.op, [data.steps, weight.steps], call.attrs)
    return get_op("cast")(sums, dtype="float32") * Constant(factors.reshape(-1, *[1] * trailing_axes))


def _in_blocks(data: Expr, dtype: str, codes: Array, zero_points: Array, scales: Array) -> Expr | None:
    """The product as `nn.dense_nbits`, if the scales are constant over blocks. The arrays are (output, input)."""
    (units, depth), element = codes.shape, element_type(codes.dtype)
    for block in (each for each in _BLOCKS if each < 2 * depth):
        starts = np.arange(depth) // block * block
        if all(each.strides[1] == 0 or np.array_equal(each, each[:, starts]) for each in (scales, zero_points)):
            break
    else:
        return None
    shifted = zero_points[:, ::block] - element.lowest
    with np.errstate(all="ignore"):
        parameters = [each.astype(dtype) for each in (scales[:, ::block], shifted)]
    if not all(map(np.array_equal, parameters, (scales[:, ::block], shifted))):
        return None
    unsigned = np.pad((codes.astype(np.int16) - int(element.lowest)).astype(np.uint8), [(0, 0), (0, -depth % block)])
    places = np.arange(0, 8, element.bits, dtype=np.uint8)
    joined = np.bitwise_or.reduce(unsigned.reshape(units, -1, block // len(places), len(places)) << places, axis=-1)
    return get_op("nn.dense_nbits")(data, *map(Constant, (joined, *parameters)), bits=element.bits)

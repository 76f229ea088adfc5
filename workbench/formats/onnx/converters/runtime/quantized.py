"""What ONNX Runtime's quantisers write. Most of it dequantises, applies a standard operator, and quantises again."""

from functools import partial
from typing import Any

import numpy as np

from workbench.formats.onnx.converters.build import (
    Unsupported,
    call,
    cast,
    dtype_of,
    literal,
    moved_axis,
    reshaped,
    tensor,
)
from workbench.formats.onnx.converters.layers import scaled
from workbench.formats.onnx.converters.quantized import (
    dequantize,
    dynamic_quantize,
    matmul_integer,
    qlinear_conv,
    quantize,
    saturated,
    spread,
)
from workbench.formats.onnx.converters.registry import CONVERTERS, NodeSite, converts
from workbench.formats.onnx.converters.runtime.fused import DOMAIN, with_bias
from workbench.formats.onnx.converters.shapes import flatten
from workbench.formats.onnx.converters.windows import max_pool
from workbench.ir import Constant, Expr
from workbench.op.low_bit import unpacked_codes

converts("QuantizeLinear", domain=DOMAIN)(quantize)
converts("DequantizeLinear", domain=DOMAIN)(dequantize)


def _quantized_like(real: Expr, scale: Expr, zero_point: Expr | None, like: Expr) -> Expr:
    steps = call("divide", real, reshaped(scale))
    return saturated(steps, zero_point and reshaped(zero_point), dtype_of(like))


def _unary(
    op_type: str,
    /,
    x: Expr,
    scale: Expr,
    zero_point: Expr | None,
    y_scale: Expr,
    y_zero: Expr | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Expr:
    real = dequantize(moved_axis(x, -1, 1) if channels_last else x, scale, zero_point)
    result = _quantized_like(CONVERTERS["", op_type].fn(real, **attributes), y_scale, y_zero, x)
    return moved_axis(result, 1, -1) if channels_last else result


def _binary(
    name: str,
    /,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr | None,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr | None,
    y_scale: Expr,
    y_zero: Expr | None = None,
) -> Expr:
    real = call(name, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return _quantized_like(real, y_scale, y_zero, a)


for _op_type in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool"):
    converts(f"QLinear{_op_type}", domain=DOMAIN)(partial(_unary, _op_type))
converts("QLinearAdd", domain=DOMAIN)(partial(_binary, "add"))
converts("QLinearMul", domain=DOMAIN)(partial(_binary, "multiply"))


@converts("QLinearSoftmax", domain=DOMAIN)
def softmax(
    x: Expr, scale: Expr, zero_point: Expr | None, y_scale: Expr, y_zero: Expr, *, opset: int, axis: int = -1
) -> Expr:
    """ONNX Runtime multiplies by a whole number of steps, rather than dividing by the scale."""
    real = dequantize(x, scale, zero_point)
    if opset >= 13 or axis == -1:
        shares = call("nn.softmax", real, axis=axis)
    else:
        shares = call("reshape_like", call("nn.softmax", flatten(real, axis=axis)), real)
    steps = call("multiply", shares, call("floor", call("divide", 1, reshaped(y_scale))))
    return saturated(steps, reshaped(y_zero), dtype_of(x))


@converts("QLinearConcat", domain=DOMAIN)
def concat(y_scale: Expr, y_zero: Expr, *triples: Expr, axis: int) -> Expr:
    parts = [dequantize(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _quantized_like(call("concatenate", parts, axis=axis), y_scale, y_zero, y_zero)


@converts("QLinearWhere", domain=DOMAIN)
def where(condition: Expr, *inputs: Expr) -> Expr:
    y_scale, y_zero = inputs[6:]
    real = call("where", condition, dequantize(*inputs[:3]), dequantize(*inputs[3:6]))
    return _quantized_like(real, y_scale, y_zero, y_zero)


@converts("QLinearConv", domain=DOMAIN)
def conv(x: Expr, *rest: Any, channels_last: int = 0, **window: Any) -> Expr:
    if not channels_last:
        return qlinear_conv(x, *rest, **window)
    return moved_axis(qlinear_conv(moved_axis(x, -1, 1), *rest, **window), 1, -1)


@converts("NhwcMaxPool", domain=DOMAIN)
def channels_last_max_pool(x: Expr, *, site: NodeSite, **window: Any) -> Expr:
    return moved_axis(max_pool(moved_axis(x, -1, 1), site=site, **window)[0], 1, -1)


@converts("QGemm", domain=DOMAIN)
def gemm(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    bias: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    a, b = (call("transpose", each) if is_transposed else each for each, is_transposed in ((a, transA), (b, transB)))
    total = cast(with_bias(matmul_integer(a, b, a_zero, b_zero), bias), "float32")
    scale = call("multiply", scaled(reshaped(a_scale), alpha), spread(b_scale, total, -1))
    if y_scale is None or y_zero is None:
        return call("multiply", total, scale)
    steps = call("multiply", total, call("divide", scale, reshaped(y_scale)))
    return saturated(steps, reshaped(y_zero), dtype_of(y_zero))


@converts("MatMulIntegerToFloat", domain=DOMAIN)
def matmul_to_float(
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    total = cast(matmul_integer(a, b, a_zero, b_zero), "float32")
    scale = call("multiply", cast(a_scale, "float32"), cast(b_scale, "float32"))
    return with_bias(cast(call("multiply", total, scale), dtype_of(a_scale)), bias)


@converts("DynamicQuantizeMatMul", domain=DOMAIN)
def dynamic_matmul(a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None) -> Expr:
    codes, a_scale, a_zero = dynamic_quantize(a)
    return matmul_to_float(codes, b, a_scale, b_scale, a_zero, b_zero, bias)


def _rounded_to_int8(a: Expr, depth: int, block_size: int) -> Expr:
    """Each block of the last axis has its own scale, which takes its largest magnitude to 127."""
    rows, missing = cast(call("reshape", a, newshape=[-1, depth]), "float32"), -depth % block_size
    padded = call("nn.pad", rows, 0, pad_width=[[0, 0], [0, missing]]) if missing else rows
    blocks = call("reshape", padded, newshape=[0, (depth + missing) // block_size, block_size])
    largest = call("max", call("abs", blocks), axis=-1, keepdims=True)
    inverse = call("where", call("equal", largest, 0), 0, call("divide", 127, largest))
    rounded = call("multiply", call("round_even", call("multiply", blocks, inverse)), call("divide", largest, 127))
    rows = call("reshape", rounded, newshape=[0, -3])
    rows = call("strided_slice", rows, begin=[0], end=[depth], axes=[1]) if missing else rows
    return call("reshape_like", cast(rows, dtype_of(a)), a)


@converts("MatMulNBits", domain=DOMAIN)
def matmul_nbits(
    a: Expr,
    b: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Expr:
    """At `accuracy_level` 4, ONNX Runtime rounds `a` to int8 if it can prepare the weights beforehand."""
    blocks, dtype, depth = -(-K // block_size), dtype_of(scales), (tensor(a).shape or [K])[-1]
    if groups or weight_prepacked or (isinstance(depth, int) and depth != K):
        raise Unsupported
    is_prepared = literal(b) is not None and (zero_points is None or dtype_of(zero_points) == "uint8")
    if accuracy_level == 4 and is_prepared:
        a = _rounded_to_int8(a, K, block_size)
    if zero_points is None:
        zero_points = Constant(np.full((N, blocks), 2 ** (bits - 1), dtype))
    elif dtype_of(zero_points) == "uint8":
        if (packed := literal(zero_points)) is None:
            raise Unsupported
        codes = unpacked_codes(packed.reshape(N, -1), bits)[:, :blocks]
        zero_points = Constant(codes.astype(dtype), value_name=zero_points.value_name)
    weights = (
        reshaped(b, N, blocks, block_size * bits // 8),
        *(reshaped(each, N, blocks) for each in (scales, zero_points)),
    )
    return with_bias(call("nn.dense_nbits", a, *weights, bits=bits), bias)


@converts("GatherBlockQuantized", domain=DOMAIN)
def gather_blocks(
    data: Expr,
    indices: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    rank = tensor(data).rank
    if dtype_of(data) not in ("int4", "uint4") or gather_axis % rank >= quantize_axis % rank:
        raise Unsupported
    taken = (
        each and call("take", each, indices, axis=gather_axis, mode="fast") for each in (data, scales, zero_points)
    )
    return dequantize(*taken, axis=quantize_axis % rank - rank, block_size=block_size)  # type: ignore[arg-type]

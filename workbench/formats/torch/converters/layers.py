"""Products, convolutions, pooling, normalisation and attention."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.formats.onnx.converters.build import (
    Unsupported,
    call,
    cast,
    count_up,
    dtype_of,
    ints,
    is_float,
    item,
    reshaped,
    tensor,
)
from workbench.formats.torch.converters.pointwise import binary, scaled
from workbench.formats.torch.converters.reductions import reduced, variance_and_mean
from workbench.formats.torch.converters.registry import FakeCall, Operand, Size, as_tensor, converts
from workbench.formats.torch.converters.shapes import filled, is_static, reshape_to, size_product, transpose
from workbench.ir import Constant, Expr

Ints = Sequence[int]


@converts("matmul mm bmm mv dot")
def matmul(out: FakeCall, left: Expr, right: Expr) -> Expr:
    return call("matmul", left, right)


@converts("addmm baddbmm addmv", widens=True)
def add_product(out: FakeCall, addend: Expr, left: Expr, right: Expr, beta: Operand, alpha: Operand) -> Expr:
    dtype = dtype_of(left)
    product: Expr = scaled(call("matmul", left, right), alpha, dtype)
    return product if beta == 0 else binary("add", dtype, product, scaled(addend, beta, dtype))


@converts("linear")
def linear(out: FakeCall, x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    is_dense = tensor(weight).rank == 2 and tensor(x).rank > 1
    product = call("nn.dense", x, weight) if is_dense else call("matmul", x, transpose(out, weight))
    return call("add", product, bias) if bias else product


def _each(values: Any, count: int) -> list[int]:
    listed = [values] if isinstance(values, int) else list(values)
    if not is_static(listed):
        raise Unsupported
    return listed * count if len(listed) == 1 else listed


def _batched(x: Expr, spatial: int) -> Expr:
    return x if tensor(x).rank == spatial + 2 else call("expand_dims", x, axis=0)


def _like(x: Expr, result: Expr) -> Expr:
    """Without the batch axis that `_batched` gave."""
    return result if tensor(result).rank == tensor(x).rank else call("squeeze", result, axis=[0])


@converts("convolution _convolution")
def convolution(
    out: FakeCall,
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    strides: Ints,
    padding: Any,
    dilation: Ints,
    is_transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Expr:
    spatial = tensor(weight).rank - 2
    if padding == "same":
        totals = [
            step * (size - 1) for step, size in zip(_each(dilation, spatial), tensor(weight).dims[2:], strict=True)
        ]
        padding = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        padding = _each(0 if padding == "valid" else padding, spatial) * 2
    attrs = {"strides": _each(strides, spatial), "padding": padding, "dilation": _each(dilation, spatial)}
    attrs |= {"output_padding": _each(output_padding, spatial)} if is_transposed else {}
    result = call(
        f"nn.conv{spatial}d{'_transpose' * is_transposed}", _batched(x, spatial), weight, groups=groups, **attrs
    )
    return _like(x, call("nn.bias_add", result, bias) if bias else result)


@converts("conv1d conv2d conv3d")
def plain_convolution(
    out: FakeCall, x: Expr, weight: Expr, bias: Expr | None, strides: Ints, padding: Any, dilation: Ints, groups: int
) -> Expr:
    return convolution(out, x, weight, bias, strides, padding, dilation, False, [0], groups)


def _window(spatial: int, size: Ints, strides: Ints, padding: Ints, ceil_mode: bool) -> dict[str, Any]:
    return {
        "pool_size": _each(size, spatial),
        "strides": _each(strides or size, spatial),
        "padding": _each(padding, spatial) * 2,
        "ceil_mode": bool(ceil_mode),
    }


def _max_pool(
    spatial: int, out: FakeCall, x: Expr, size: Ints, strides: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> list[Expr]:
    attrs = _window(spatial, size, strides, padding, ceil_mode) | {"dilation": _each(dilation, spatial)}
    values = _like(x, call(f"nn.max_pool{spatial}d", _batched(x, spatial), **attrs))
    if len(out.fakes) == 1:
        return [values]
    places = _like(x, cast(call("nn.argmax_pool", _batched(x, spatial), **attrs), "int64"))
    return [values, binary("floor_mod", "int64", places, size_product(out.argument_shape(0)[-spatial:]))]


def _define_pools(spatial: int) -> None:
    @converts(f"max_pool{spatial}d max_pool{spatial}d_with_indices")
    def max_pool(out: FakeCall, *arguments: Any) -> list[Expr]:
        return _max_pool(spatial, out, *arguments)

    @converts(f"avg_pool{spatial}d")
    def average_pool(
        out: FakeCall,
        x: Expr,
        size: Ints,
        strides: Ints,
        padding: Ints,
        ceil: bool,
        counts_pad: bool,
        divisor: Any = None,
    ) -> Expr:
        if divisor and ceil:  # The last window may be smaller.
            raise Unsupported
        attrs = _window(spatial, size, strides, padding, ceil) | {"count_include_pad": bool(counts_pad or divisor)}
        mean = _like(x, call(f"nn.avg_pool{spatial}d", _batched(x, spatial), **attrs))
        return call("multiply", mean, math.prod(_each(size, spatial)) / divisor) if divisor else mean

    @converts(f"adaptive_avg_pool{spatial}d _adaptive_avg_pool{spatial}d")
    def adaptive_pool(out: FakeCall, x: Expr, sizes: Ints) -> Expr:
        if set(sizes := _each(sizes, spatial)) == {1}:
            return reduced("mean", x, range(-spatial, 0), True)
        if spatial != 2:
            raise Unsupported
        return _like(x, call("nn.adaptive_avg_pool2d", _batched(x, 2), output_size=sizes))


for _spatial in (1, 2, 3):
    _define_pools(_spatial)


@converts("prims::_low_memory_max_pool_with_offsets")
def max_pool_with_offsets(
    out: FakeCall, x: Expr, size: Ints, strides: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> list[Expr]:
    """Inductor's. The second result counts through each window, and not through the image."""
    count, shape = len(size), out.argument_shape(0)[-len(size) :]
    values, places = _max_pool(count, out, x, size, strides, padding, dilation, ceil_mode)
    offsets: Expr = ints(0)
    for axis, (step, pad, gap) in enumerate(zip(*(_each(e, count) for e in (strides, padding, dilation)), strict=True)):
        place = binary("floor_divide", "int64", places, size_product(shape[axis + 1 :]))
        starts = call("multiply", count_up(as_tensor(out.shape[axis - count], "int64")), step)
        starts = reshaped(call("subtract", starts, pad), -1, *[1] * (count - 1 - axis))
        inside = call("floor_divide", call("subtract", binary("floor_mod", "int64", place, shape[axis]), starts), gap)
        offsets = call("add", call("multiply", offsets, size[axis]), inside)
    return [values, offsets]


@converts("upsample_nearest2d.vec")
def nearest_neighbours(out: FakeCall, x: Expr, sizes: Ints | None, scales: Any) -> Expr:
    """With a ratio that is not whole, PyTorch's float32 arithmetic picks the pixels, so its decomposition does."""
    if any(new % old for old, new in _resized(out, scales)):
        raise Unsupported
    attrs = {"coordinate_transformation_mode": "asymmetric", "rounding_method": "floor"}
    return call("image.resize2d", x, size=out.shape[2:], method="nearest_neighbor", **attrs)


@converts("upsample_bilinear2d.vec")
def bilinear(out: FakeCall, x: Expr, sizes: Ints | None, aligns_corners: bool, scales: Any) -> Expr:
    if not is_float(x) or any(new == 1 for _, new in _resized(out, scales)):
        raise Unsupported
    mode = "align_corners" if aligns_corners else "half_pixel"
    return call("image.resize2d", x, size=out.shape[2:], method="linear", coordinate_transformation_mode=mode)


def _resized(out: FakeCall, scales: Sequence[float] | None) -> list[tuple[int, int]]:
    """The old and the new height and width. PyTorch samples by `scales`, and we by these, so the two must agree."""
    pairs = list(zip(_each(out.argument_shape(0)[2:], 2), _each(out.shape[2:], 2), strict=True))
    if any(old * scale != new for (old, new), scale in zip(pairs, scales or (), strict=False)):
        raise Unsupported
    return pairs


def _affine(size: Size, like: Expr, weight: Expr | None, bias: Expr | None) -> tuple[list[Expr], dict[str, bool]]:
    """The operands and attributes by which our normalisations scale and shift."""
    dtype = dtype_of(like)
    pairs = ((weight, 1), (bias, 0))
    if isinstance(size, int):
        operands = [cast(each, dtype) if each else Constant(np.full(size, fill, dtype)) for each, fill in pairs]
    else:
        operands = [cast(each, dtype) if each else filled(fill, [size], dtype) for each, fill in pairs]
    return operands, {"scale": weight is not None, "center": bias is not None}


@converts("layer_norm native_layer_norm", widens=True)
def layer_norm(
    out: FakeCall, x: Expr, shape: Sequence[Size], weight: Expr | None, bias: Expr | None, epsilon: float
) -> list[Expr]:
    size, axes, rows = size_product(shape), list(range(-len(shape), 0)), x
    if len(shape) > 1:
        rows = reshape_to(x, [*out.shape[: -len(shape)], size])
        weight, bias = (each and reshaped(each, -1) for each in (weight, bias))
    operands, attrs = _affine(size, x, weight, bias)
    result = call("nn.layer_norm", rows, *operands, axis=-1, epsilon=epsilon, **attrs)
    variance, mean = variance_and_mean(out, x, axes, 0, True)
    results = [
        result if rows is x else reshape_to(result, out.shape),
        mean,
        call("rsqrt", call("add", variance, epsilon)),
    ]
    return results[: len(out.fakes)]


@converts("group_norm", widens=True)
def group_norm(out: FakeCall, x: Expr, groups: int, weight: Expr | None, bias: Expr | None, epsilon: float) -> Expr:
    operands, attrs = _affine(out.shape[1], x, weight, bias)
    return call("nn.group_norm", x, *operands, num_groups=groups, epsilon=epsilon, **attrs)


@converts("_native_batch_norm_legit_no_training", widens=True)
def stored_batch_norm(
    out: FakeCall, x: Expr, weight: Expr | None, bias: Expr | None, mean: Expr, var: Expr, momentum: Any, epsilon: float
) -> list[Expr]:
    operands, attrs = _affine(out.shape[1], x, weight, bias)
    result = item(call("nn.batch_norm", x, *operands, mean, var, epsilon=epsilon, **attrs), 0)
    return [result, *(filled(0, out.shape_of(index), dtype_of(x)) for index in range(1, len(out.fakes)))]


@converts("batch_norm", widens=True)
def batch_norm(
    out: FakeCall,
    x: Expr,
    weight: Any,
    bias: Any,
    mean: Any,
    var: Any,
    is_training: bool,
    momentum: Any,
    epsilon: float,
) -> list[Expr]:
    if is_training:
        raise Unsupported
    return stored_batch_norm(out, x, weight, bias, mean, var, momentum, epsilon)


def _shared_heads(x: Expr, shape: Sequence[Size], heads: Size) -> Expr:
    """Each head of the keys or values, once for each of the query heads that share it."""
    own = shape[-3]
    if not (isinstance(own, int) and isinstance(heads, int)) or own in (1, heads):
        return x
    return call("repeat", x, repeats=heads // own, axis=len(shape) - 3)


@converts("scaled_dot_product_attention", widens=True)
def attention(
    out: FakeCall, query: Expr, key: Expr, value: Expr, mask: Expr | None, dropout: float, is_causal: bool, scale: Any
) -> list[Expr]:
    """A row in which every key is masked gives zeros, and not NaN."""
    if dropout:
        raise Unsupported
    shapes, dtype = [out.argument_shape(position) for position in range(3)], dtype_of(query)
    if min(map(len, shapes)) > 2:
        key, value = (_shared_heads(each, shapes[at], out.shape[-3]) for at, each in ((1, key), (2, value)))
    if scale is None:
        width = shapes[0][-1]
        scale = call("rsqrt", cast(width, dtype)) if isinstance(width, Expr) else 1 / math.sqrt(width)
    scores = scaled(call("matmul", query, transpose(out, key, -2, -1)), scale, dtype)
    if is_causal:
        rows, columns = (count_up(as_tensor(shape[-2], "int64")) for shape in shapes[:2])
        scores = call("where", call("greater_equal", reshaped(rows, -1, 1), columns), scores, -math.inf)
    if mask and dtype_of(mask) == "bool":
        scores = call("where", mask, scores, -math.inf)
    elif mask:
        scores, mask = call("add", scores, cast(mask, dtype)), call("not_equal", mask, -math.inf)
    weights = call("nn.softmax", scores, axis=-1)
    if mask:
        weights = call("where", reduced("any", mask, -1, True), weights, 0.0)
    results = [call("matmul", weights, value)]
    if len(out.fakes) > 1:  # The logarithm of each row's sum of exponentials.
        total = reduced("max", call("nn.log_softmax", scores, axis=-1), -1, False)
        results.append(call("subtract", reduced("max", scores, -1, False), total))
    return results


@converts("_scaled_dot_product_flash_attention_for_cpu", widens=True)
def flash_attention(
    out: FakeCall, query: Expr, key: Expr, value: Expr, dropout: float, is_causal: bool, mask: Expr | None, scale: Any
) -> list[Expr]:
    return attention(out, query, key, value, mask, dropout, is_causal, scale)

"""The gradients of matrix products, convolutions and pools."""

from typing import Any

import numpy as np

from workbench.ir import Expr, const
from workbench.op.expansion import call, cast, in_layout, sizes, type_of
from workbench.op.window import SPATIAL_LETTERS, Window, per_axis
from workbench.transform.autodiff.rules import Backward, differentiates, scattered, unbroadcast


def _flipped(matrices: Expr, is_flipped: bool = True) -> Expr:
    rank = type_of(matrices).rank
    return call("transpose", matrices, axes=[*range(rank - 2), rank - 1, rank - 2]) if is_flipped else matrices


def _product(back: Backward, lhs: Expr, rhs: Expr, transpose_a: bool, transpose_b: bool) -> list[Expr]:
    """For `lhs @ rhs`, either of which may be given transposed, or be a vector."""
    grad, left, right = cast(back.grad, type_of(lhs).dtype), lhs, rhs
    if type_of(rhs).rank == 1:
        grad, right = call("expand_dims", grad, axis=-1), call("expand_dims", rhs, axis=-1)
    if type_of(lhs).rank == 1:
        grad, left = call("expand_dims", grad, axis=-2), call("expand_dims", lhs, axis=0)
    of_left = _flipped(call("matmul", grad, _flipped(right, not transpose_b)), transpose_a)
    if transpose_b:
        of_right = call("matmul", _flipped(grad), _flipped(left, transpose_a))
    else:
        of_right = call("matmul", _flipped(left, not transpose_a), grad)
    pairs = [(unbroadcast(of_left, left), left, lhs), (unbroadcast(of_right, right), right, rhs)]
    return [each if matrix is given else call("reshape_like", each, given) for each, matrix, given in pairs]


@differentiates("nn.dense")
def _dense(back: Backward, data: Expr, weight: Expr) -> list[Expr]:
    return _product(back, data, weight, False, True)


@differentiates("matmul", "nn.matmul", "nn.batch_matmul")
def _matmul(back: Backward, lhs: Expr, rhs: Expr) -> list[Expr]:
    return _product(
        back, lhs, rhs, getattr(back.attrs, "transpose_a", False), getattr(back.attrs, "transpose_b", False)
    )


# Windows. The helpers take channels first, and weights as a forward convolution has them: (output, input, ...).


def _spatial(tensor: Expr) -> list[int]:
    return sizes(type_of(tensor).dims[2:])


def _geometry(window: Window) -> dict[str, Any]:
    return {"strides": window.strides, "dilation": window.dilation, "padding": (*window.before, *window.after)}


def _cropped(tensor: Expr, spatial: list[int]) -> Expr:
    if _spatial(tensor) == spatial:
        return tensor
    return call("strided_slice", tensor, begin=[0] * len(spatial), end=spatial, axes=range(2, 2 + len(spatial)))


def _spread_back(grad: Expr, weight: Expr, window: Window, groups: int, spatial: list[int]) -> Expr:
    """The gradient of a convolution's data, which has the sizes `spatial`."""
    axes = zip(spatial, _spatial(grad), window.strides, window.extents, window.before, window.after, strict=True)
    unread = [
        size + before + after - (count - 1) * stride - extent for size, count, stride, extent, before, after in axes
    ]
    # With `ceil_mode` the last window overhangs, and what falls there is dropped like padding.
    after = tuple(after - min(extra, 0) for after, extra in zip(window.after, unread, strict=True))
    attrs = {**_geometry(window), "padding": (*window.before, *after), "output_padding": [max(n, 0) for n in unread]}
    return call(f"nn.conv{len(spatial)}d_transpose", grad, weight, groups=groups, **attrs)


def _correlated(data: Expr, grad: Expr, window: Window, groups: int) -> Expr:
    """The gradient of a convolution's weight: a convolution too, which sums over the batch."""
    rank = len(window.size)
    rest = range(2, 2 + rank)
    if groups == 1:
        by_channel = call("transpose", data, axes=[1, 0, *rest])
    else:
        grouped = call("reshape", data, newshape=[0, -4, groups, -1, -2])
        turned = call("transpose", grouped, axes=[2, 1, 0, *(axis + 1 for axis in rest)])
        by_channel = call("reshape", turned, newshape=[0, -3, -2])
    attrs = {**_geometry(window), "strides": window.dilation, "dilation": window.strides}
    summed = call(f"nn.conv{rank}d", by_channel, call("transpose", grad, axes=[1, 0, *rest]), groups=groups, **attrs)
    return call("transpose", _cropped(summed, list(window.size)), axes=[1, 0, *rest])


def _convolution(back: Backward, data: Expr, weight: Expr, is_transposed: bool) -> list[Expr]:
    attrs, letters = back.attrs, SPATIAL_LETTERS[type_of(data).rank - 2]
    data_order, kernel_order = "NC" + letters, ("IO" if is_transposed else "OI") + letters
    image, kernel = in_layout(data, attrs.data_layout, data_order), in_layout(weight, attrs.kernel_layout, kernel_order)
    grad = in_layout(cast(back.grad, type_of(data).dtype), attrs.out_layout or attrs.data_layout, data_order)
    window = Window.of(_spatial(kernel), attrs.strides, attrs.dilation, attrs.padding)
    if is_transposed:
        gathered = call(f"nn.conv{len(letters)}d", grad, kernel, groups=attrs.groups, **_geometry(window))
        of_data, of_weight = _cropped(gathered, _spatial(image)), _correlated(grad, image, window, attrs.groups)
    else:
        of_data = _spread_back(grad, kernel, window, attrs.groups, _spatial(image))
        of_weight = _correlated(image, grad, window, attrs.groups)
    return [in_layout(of_data, data_order, attrs.data_layout), in_layout(of_weight, kernel_order, attrs.kernel_layout)]


@differentiates(*(f"nn.conv{rank}d" for rank in SPATIAL_LETTERS))
def _forward_convolution(back: Backward, data: Expr, weight: Expr) -> list[Expr]:
    return _convolution(back, data, weight, is_transposed=False)


@differentiates(*(f"nn.conv{rank}d_transpose" for rank in SPATIAL_LETTERS))
def _transposed_convolution(back: Backward, data: Expr, weight: Expr) -> list[Expr]:
    return _convolution(back, data, weight, is_transposed=True)


def _channels_first(back: Backward, data: Expr) -> tuple[Expr, Expr, str]:
    """A pool's data and gradient, and the layout that they now have."""
    attrs, order = back.attrs, "NC" + SPATIAL_LETTERS[type_of(data).rank - 2]
    return in_layout(data, attrs.layout, order), in_layout(back.grad, attrs.out_layout or attrs.layout, order), order


def _pool_window(attrs: Any, rank: int) -> Window:
    size = per_axis(attrs.pool_size, rank, "pool_size")
    return Window.of(size, attrs.strides, attrs.dilation, attrs.padding, attrs.ceil_mode)


@differentiates(*(f"nn.max_pool{rank}d" for rank in SPATIAL_LETTERS))
def _max_pool(back: Backward, data: Expr) -> list[Expr]:
    """Of elements that tie, the first takes the gradient."""
    image, grad, order = _channels_first(back, data)
    window = _pool_window(back.attrs, len(order) - 2)
    places = call("nn.argmax_pool", image, pool_size=window.size, ceil_mode=window.ceil_mode, **_geometry(window))
    return [in_layout(scattered(grad, places, image), order, back.attrs.layout)]


@differentiates(*(f"nn.avg_pool{rank}d" for rank in SPATIAL_LETTERS))
def _average_pool(back: Backward, data: Expr) -> list[Expr]:
    image, grad, order = _channels_first(back, data)
    window, dtype = _pool_window(back.attrs, len(order) - 2), type_of(data).dtype
    channels, *spatial = sizes(type_of(image).dims[1:])
    counted = window.padded(np.ones(spatial), int(back.attrs.count_include_pad), overhang_fill=0)
    counts = sum(counted[index] for _, index in window.taps(_spatial(grad)))
    shares = call("divide", grad, const(np.maximum(counts, 1), dtype))
    spread = _spread_back(shares, const(np.ones((channels, 1, *window.size)), dtype), window, channels, spatial)
    return [in_layout(spread, order, back.attrs.layout)]


@differentiates("nn.global_avg_pool2d", "nn.adaptive_avg_pool2d")
def _adaptive_pool(back: Backward, data: Expr) -> list[Expr]:
    image, grad, order = _channels_first(back, data)
    down, across = (
        _bin_weights(count, size, type_of(data).dtype)
        for count, size in zip(_spatial(grad), _spatial(image), strict=True)
    )
    return [in_layout(call("matmul", const(down.T), call("matmul", grad, const(across))), order, back.attrs.layout)]


def _bin_weights(count: int, size: int, dtype: str) -> Any:
    """For each of `count` bins along an axis, the weight of each element in its mean."""
    bins, places = np.arange(count)[:, None], np.arange(size)
    is_inside = (places >= bins * size // count) & (places < -(-(bins + 1) * size // count))
    return (is_inside / is_inside.sum(1, keepdims=True)).astype(dtype)


@differentiates("nn.global_max_pool2d")
def _global_max_pool(back: Backward, data: Expr) -> list[Expr]:
    image, grad, order = _channels_first(back, data)
    places = call("nn.argmax_pool", image, pool_size=_spatial(image))
    return [in_layout(scattered(grad, places, image), order, back.attrs.layout)]

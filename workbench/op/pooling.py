"""Maximum and average pools."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from workbench.ir import Array, Attrs, Dim, Expr, Fusion, Ints, TensorType, product
from workbench.numerics.dtypes import is_float
from workbench.op.define import register
from workbench.op.expansion import call
from workbench.op.formulas import formula
from workbench.op.linear import accumulating
from workbench.op.reductions import extremes, widest
from workbench.op.relations import require_rank
from workbench.op.window import SPATIAL_LETTERS, Window, layout_order, per_axis, rearranged


def max_pool(data: Array, window: Window) -> Array:
    """`data` is channels-first. Padding is never the maximum."""
    padded, output = window.padded(data, extremes(data.dtype)[0]), window.output_shape(data.shape[2:])
    result: Array = reduce(np.maximum, (padded[index] for _, index in window.taps(output)))
    return result


def average_pool(data: Array, window: Window, count_include_pad: bool) -> Any:
    """`data` is channels-first. The extra padding of `ceil_mode` never counts towards the average."""
    (data,) = accumulating(None if is_float(data.dtype) else widest(data.dtype), data)
    output = window.output_shape(data.shape[2:])
    padded = window.padded(data, 0)
    counted = window.padded(np.ones(data.shape[2:], data.dtype), int(count_include_pad), overhang_fill=0)
    total, count = (sum(each[index] for _, index in window.taps(output)) for each in (padded, counted))
    return total / np.maximum(count, 1)


def _in_layout(pool: Callable[[Array], Any], data: Array, layout: str, out_layout: str) -> Any:
    order = "NC" + SPATIAL_LETTERS[data.ndim - 2]
    return pool(data.transpose(layout_order(layout, order))).transpose(layout_order(order, out_layout or layout))


def _pool_relation(rank: int, output_shape: Callable[[Attrs, list[Dim]], list[Dim]]) -> Callable[..., TensorType]:
    def relation(attrs: Attrs, data: TensorType) -> TensorType:
        order = "NC" + SPATIAL_LETTERS[rank]
        batch, channels, *spatial = rearranged(data.dims, attrs.layout, order)
        shape = [batch, channels, *output_shape(attrs, spatial)]
        return TensorType(rearranged(shape, order, attrs.out_layout or attrs.layout), data.dtype)

    return relation


def _define_windowed(rank: int) -> None:
    ones, zeros, channels_first = (1,) * rank, (0,) * rank, "NC" + SPATIAL_LETTERS[rank]

    def output_shape(attrs: Attrs, spatial: list[Dim]) -> list[Dim]:
        size = per_axis(attrs.pool_size, rank, "pool_size")
        return Window.of(size, attrs.strides, attrs.dilation, attrs.padding, attrs.ceil_mode).output_shape(spatial)

    def flops(attrs: Attrs, result: TensorType, data: TensorType) -> Dim:
        return result.size * product(per_axis(attrs.pool_size, rank, "pool_size"))

    options: dict[str, Any] = {"fusion": Fusion.OUT_ELEMENTWISE_FUSABLE, "flops": flops}

    @register(f"nn.max_pool{rank}d", _pool_relation(rank, output_shape), **options)
    def maximum(
        data: Array,
        *,
        pool_size: Ints,
        strides: Ints = ones,
        dilation: Ints = ones,
        padding: Ints = zeros,
        layout: str = channels_first,
        out_layout: str = "",
        ceil_mode: bool = False,
    ) -> Any:
        window = Window.of(per_axis(pool_size, rank, "pool_size"), strides, dilation, padding, ceil_mode)
        return _in_layout(lambda image: max_pool(image, window), data, layout, out_layout)

    @register(f"nn.avg_pool{rank}d", _pool_relation(rank, output_shape), **options)
    def average(
        data: Array,
        *,
        pool_size: Ints,
        strides: Ints = ones,
        dilation: Ints = ones,
        padding: Ints = zeros,
        layout: str = channels_first,
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Any:
        window = Window.of(per_axis(pool_size, rank, "pool_size"), strides, dilation, padding, ceil_mode)
        return _in_layout(lambda image: average_pool(image, window, count_include_pad), data, layout, out_layout)


for _rank in SPATIAL_LETTERS:
    _define_windowed(_rank)


def _whole_image(name: str, output_shape: Callable[[Attrs, list[Dim]], list[Dim]]) -> Callable[..., Any]:
    relation = _pool_relation(2, output_shape)
    return register(name, relation, fusion=Fusion.OUT_ELEMENTWISE_FUSABLE, flops=lambda attrs, result, data: data.size)


@_whole_image("nn.global_avg_pool2d", lambda attrs, spatial: [1, 1])
def global_avg_pool2d(data: Array, *, layout: str = "NCHW", out_layout: str = "") -> Any:
    return _in_layout(lambda image: image.mean((2, 3), np.float64, keepdims=True), data, layout, out_layout)


@formula("nn.global_avg_pool2d")
def _global_avg_pool2d_formula(data: Expr, *, layout: str, out_layout: str) -> Expr:
    pooled = call("mean", data, axis=layout_order(layout, "NCHW")[2:], keepdims=True)
    return call("transpose", pooled, axes=layout_order(layout, out_layout or layout))


@_whole_image("nn.global_max_pool2d", lambda attrs, spatial: [1, 1])
def global_max_pool2d(data: Array, *, layout: str = "NCHW", out_layout: str = "") -> Any:
    lowest = extremes(data.dtype)[0]
    return _in_layout(lambda image: image.max((2, 3), keepdims=True, initial=lowest), data, layout, out_layout)


@_whole_image(
    "nn.adaptive_avg_pool2d",
    lambda attrs, spatial: list(per_axis(attrs.output_size, 2, "output_size")) if attrs.output_size else spatial,
)
def adaptive_avg_pool2d(
    data: Array, *, output_size: Ints | None = (), layout: str = "NCHW", out_layout: str = ""
) -> Any:
    def pool(image: Array) -> Array:
        for axis, count in enumerate(per_axis(output_size, 2, "output_size") if output_size else (), 2):
            length = image.shape[axis]
            bins = [range(index * length // count, -(-(index + 1) * length // count)) for index in range(count)]
            image = np.stack([image.take(each, axis).mean(axis, np.float64) for each in bins], axis)
        return image

    return _in_layout(pool, data, layout, out_layout)


def _argmax_pool_type(attrs: Attrs, data: TensorType) -> TensorType:
    require_rank(data, len(attrs.pool_size) + 2, "the data")
    window = Window.of(attrs.pool_size, attrs.strides, attrs.dilation, attrs.padding, attrs.ceil_mode)
    return TensorType([*data.dims[:2], *window.output_shape(data.dims[2:])], "int64")


@register("nn.argmax_pool", _argmax_pool_type)
def argmax_pool(
    data: Array,
    *,
    pool_size: Ints,
    strides: Ints = (1,),
    dilation: Ints = (1,),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    column_major: bool = False,
) -> Array:
    """Where in the flattened data each maximum of a channels-first pool lies."""
    window = Window.of(pool_size, strides, dilation, padding, ceil_mode)
    places = np.arange(data.size).reshape(data.shape)
    if column_major:
        places = places.reshape(*data.shape[:2], *data.shape[:1:-1]).transpose(0, 1, *range(data.ndim - 1, 1, -1))
    padded, places = window.padded(data, extremes(data.dtype)[0]), window.padded(places, -1)
    maxima = max_pool(data, window)
    found = np.full(maxima.shape, -1)
    for _, index in window.taps(maxima.shape[2:]):
        is_maximum = (padded[index] == maxima) | (padded[index] != padded[index])
        found = np.where((found < 0) & is_maximum, places[index], found)
    return found

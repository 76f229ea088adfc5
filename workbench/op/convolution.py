"""Convolutions and their transposes, in one, two and three dimensions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import Array, Attrs, Dim, DType, Expr, Fusion, Ints, TensorType, product
from workbench.op.define import register
from workbench.op.expansion import call, in_layout, type_of
from workbench.op.linear import accumulating
from workbench.op.relations import NUMBER_DTYPES, agree, agree_shapes, require, require_dtype, same_dtype
from workbench.op.window import SPATIAL_LETTERS, Window, layout_order, per_axis, rearranged

_MOST_PATCH_BYTES = 2**24


def convolve(data: Array, weight: Array, window: Window, groups: int) -> Array:
    """Channels first, with weights as (output, input, ...): the weights times a matrix of patches (im2col)."""
    batch, output = len(data), window.output_shape(data.shape[2:])
    filters, depth, places = len(weight) // groups, weight.shape[1], math.prod(output)
    padded = window.padded(data, 0)
    taps = [padded[index] for _, index in window.taps(output)]
    weight = weight.reshape(groups, filters, depth, len(taps))
    # A depthwise window gains nothing from patches, and a large one takes its positions a few at a time.
    count = 1 if depth == 1 else max(1, _MOST_PATCH_BYTES // max(1, taps[0].nbytes))
    result = np.zeros((batch, groups, filters, places), data.dtype)
    for start in range(0, len(taps), count):
        some = taps[start : start + count]
        matrix = np.ascontiguousarray(weight[..., start : start + count]).reshape(groups, filters, depth * len(some))
        patches = np.ascontiguousarray(some[0]) if len(some) == 1 else np.stack(some, axis=2)
        patches = patches.reshape(batch, groups, depth * len(some), places)
        result += matrix * patches if depth == 1 else matrix @ patches
    return result.reshape(batch, groups * filters, *output)


def transposed_shape(spatial: Sequence[Dim], window: Window, output_padding: Ints) -> list[Any]:
    axes = zip(spatial, window.strides, window.extents, window.before, window.after, output_padding, strict=True)
    return [(dim - 1) * stride + extent - before - after + extra for dim, stride, extent, before, after, extra in axes]


def convolve_transposed(data: Array, weight: Array, window: Window, groups: int, output_padding: Ints) -> Array:
    """Channels first, with weights as (input, output, ...): each input element adds a copy of the window."""
    batch, channels, *spatial = data.shape
    output = transposed_shape(spatial, window, output_padding)
    whole = [size + before + after for size, before, after in zip(output, window.before, window.after, strict=True)]
    result = np.zeros((batch, groups * weight.shape[1], *whole), data.dtype)
    columns = data.reshape(batch, groups, channels // groups, math.prod(spatial))
    for tap, index in window.taps(spatial):
        matrix = weight[tap].reshape(groups, channels // groups, weight.shape[1]).transpose(0, 2, 1)
        result[index] += (np.ascontiguousarray(matrix) @ columns).reshape(*result.shape[:2], *spatial)
    kept = [slice(before, before + size) for before, size in zip(window.before, output, strict=True)]
    return result[:, :, *kept]


def has_multiplier(attrs: Any, data_shape: Sequence[Dim], weight_shape: Sequence[Dim]) -> bool:
    """Whether a depthwise weight is (channels, multiplier, ...), and not (channels * multiplier, 1, ...)."""
    channels = data_shape[attrs.data_layout.index("C")]
    outputs, inputs = (weight_shape[attrs.kernel_layout.index(letter)] for letter in "OI")
    return bool(attrs.groups == channels == outputs != 1 and isinstance(inputs, int) and inputs > 1)


def plain_weight(attrs: Attrs, data: Expr, weight: Expr) -> Expr:
    """A convolution's weight with one output channel for each position along `O`."""
    layout, data_shape = attrs.kernel_layout, type_of(data).dims
    order = "OI" + SPATIAL_LETTERS.get(len(data_shape) - 2, "")
    rearranged(data_shape, attrs.data_layout, "NC" + order[2:])
    channels, multiplier, *size = rearranged(type_of(weight).dims, layout, order)
    if not has_multiplier(attrs, data_shape, type_of(weight).dims):
        return weight
    merged = call("reshape", in_layout(weight, layout, order), newshape=[channels * multiplier, 1, *[0] * len(size)])
    return in_layout(merged, order, layout)


def _define(rank: int, is_transposed: bool) -> None:
    letters = SPATIAL_LETTERS[rank]
    data_order, kernel_order = "NC" + letters, ("IO" if is_transposed else "OI") + letters
    ones, zeros = (1,) * rank, (0,) * rank

    def relation(attrs: Attrs, data: TensorType, weight: TensorType) -> TensorType:
        batch, channels, *spatial = rearranged(data.dims, attrs.data_layout, data_order)
        major, minor, *size = rearranged(weight.dims, attrs.kernel_layout, kernel_order)
        require_dtype(data, NUMBER_DTYPES)
        if not is_transposed and has_multiplier(attrs, data.dims, weight.dims):
            major, minor = major * minor, 1
        require(attrs.groups > 0, "groups must be positive")
        require(
            not isinstance(major, int) or major % attrs.groups == 0, f"{major} channels are not {attrs.groups} groups"
        )
        inputs, outputs = (major, minor * attrs.groups) if is_transposed else (minor * attrs.groups, major)
        agree(channels, inputs, "the input channels of the data and the weight")
        if attrs.channels is not None:
            outputs = agree(outputs, attrs.channels, "the weight's output channels and the attribute channels")
        if attrs.kernel_size is not None:
            size = agree_shapes(size, per_axis(attrs.kernel_size, rank, "kernel_size"), "the weight and kernel_size")
        window = Window.of(size, attrs.strides, attrs.dilation, attrs.padding)
        if is_transposed:
            output = transposed_shape(spatial, window, per_axis(attrs.output_padding, rank, "output_padding"))
        else:
            output = window.output_shape(spatial)
        shape = rearranged([batch, outputs, *output], data_order, attrs.out_layout or attrs.data_layout)
        return TensorType(shape, attrs.out_dtype or same_dtype(data, weight))

    def flops(attrs: Attrs, result: TensorType, data: TensorType, weight: TensorType) -> Dim:
        _, *each_window = rearranged(weight.dims, attrs.kernel_layout, kernel_order)
        if not is_transposed and has_multiplier(attrs, data.dims, weight.dims):
            each_window[0] = 1
        return 2 * (data if is_transposed else result).size * product(each_window)

    def weight_shape(attrs: Attrs, data: TensorType) -> list[Dim] | None:
        if attrs.channels is None or attrs.kernel_size is None or attrs.groups <= 0:
            return None
        inputs = rearranged(data.dims, attrs.data_layout, data_order)[1]
        major, minor = (inputs, attrs.channels) if is_transposed else (attrs.channels, inputs)
        shape = [major, minor // attrs.groups, *per_axis(attrs.kernel_size, rank, "kernel_size")]
        return rearranged(shape, kernel_order, attrs.kernel_layout)

    def expansion(attrs: Attrs, data: Expr, weight: Expr) -> Expr | None:
        plain = weight if is_transposed else plain_weight(attrs, data, weight)
        return None if plain is weight else call(name, data, plain, **attrs.as_dict())

    def compute(data: Array, weight: Array, attrs: dict[str, Any]) -> Array:
        data = data.transpose(layout_order(attrs["data_layout"], data_order))
        weight = weight.transpose(layout_order(attrs["kernel_layout"], kernel_order))
        data, weight = accumulating(attrs["out_dtype"], data, weight)
        window = Window.of(weight.shape[2:], attrs["strides"], attrs["dilation"], attrs["padding"])
        if is_transposed:
            extra = per_axis(attrs["output_padding"], rank, "output_padding")
            result = convolve_transposed(data, weight, window, attrs["groups"], extra)
        else:
            if attrs["groups"] == data.shape[1] == len(weight) != 1:
                weight = weight.reshape(-1, 1, *weight.shape[2:])
            result = convolve(data, weight, window, attrs["groups"])
        return result.transpose(layout_order(data_order, attrs["out_layout"] or attrs["data_layout"]))

    def forward(
        data: Array,
        weight: Array,
        *,
        strides: Ints = ones,
        padding: Ints = (0, 0) if rank == 1 else zeros,
        dilation: Ints = ones,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Ints | None = None,
        data_layout: str = data_order,
        kernel_layout: str = kernel_order,
        out_layout: str = "",
        out_dtype: DType | None = None,
    ) -> Array:
        return compute(data, weight, locals())

    def transposed(
        data: Array,
        weight: Array,
        *,
        strides: Ints = ones,
        padding: Ints = zeros,
        dilation: Ints = ones,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Ints | None = None,
        data_layout: str = data_order,
        kernel_layout: str = kernel_order,
        out_layout: str = "",
        output_padding: Ints = zeros,
        out_dtype: DType | None = None,
    ) -> Array:
        return compute(data, weight, locals())

    name = f"nn.conv{rank}d" + "_transpose" * is_transposed
    options: dict[str, Any] = {"flops": flops, "weight_shape": weight_shape, "expansion": expansion}
    register(name, relation, fusion=Fusion.OUT_ELEMENTWISE_FUSABLE, **options)(transposed if is_transposed else forward)


for _rank in SPATIAL_LETTERS:
    _define(_rank, is_transposed=False)
    _define(_rank, is_transposed=True)

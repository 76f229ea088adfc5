"""The operators of a lowered program, whose weights are laid out as the kernels read them.

A panel is a band of neighbouring output channels, stored with the band's width last. The last one is filled out
with zeros. The references undo the packing, and compute what the operator stands for.
"""

from typing import Any

import numpy as np

from workbench.ir import FLOAT_DTYPES, Array, Attrs, Dim, Fusion, Ints, TensorType, product
from workbench.op.convolution import convolve
from workbench.op.define import register
from workbench.op.relations import agree, require, require_dtype, require_rank, same_dtype
from workbench.op.window import Window

_ANCHOR = Fusion.OUT_ELEMENTWISE_FUSABLE

WINOGRAD_FILTER_TRANSFORMS = {
    4: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    6: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
"""Lavin and Gray's G, by the side of a transformed filter."""


def _panel_dtype(data: TensorType, panels: TensorType, rank: int, count_axis: int, columns: int) -> str:
    require_dtype(data, FLOAT_DTYPES[1:])
    require_rank(panels, rank, "the panels")
    require(panels.is_static and panels.size, "the panels must have a fixed shape, and elements")
    count, width = panels.concrete_shape[count_axis], panels.concrete_shape[-1]
    require(count == -(-columns // width), f"{count} panels of width {width} do not hold {columns} columns")
    return same_dtype(data, panels)


def _joined(panels: Array, axis: int, columns: int) -> Array:
    """With the panels, which lie along `axis`, side by side on the last axis."""
    return np.concatenate(np.moveaxis(panels, axis, 0), -1)[..., :columns]


def _convolve_channels_last(data: Array, weight: Array, window: Window, groups: int) -> Array:
    """`weight` is (row, column, input, output)."""
    return convolve(data.transpose(0, 3, 1, 2), weight.transpose(3, 2, 0, 1), window, groups).transpose(0, 2, 3, 1)


def _image_type(data: TensorType, window: Window, inputs: Dim, outputs: int, dtype: str) -> TensorType:
    require_rank(data, 4, "the data")
    agree(data.dims[3], inputs, "the input channels of the data and the panels")
    return TensorType([data.dims[0], *window.output_shape(data.dims[1:3]), outputs], dtype)


def _dense_type(attrs: Attrs, data: TensorType, panels: TensorType) -> TensorType:
    dtype = _panel_dtype(data, panels, 3, 0, attrs.units)
    require(data.rank, "a scalar is not a matrix")
    agree(data.dims[-1], panels.dims[1], "the inner dimensions")
    return TensorType([*data.dims[:-1], attrs.units], dtype)


@register(
    "packed.dense", _dense_type, fusion=_ANCHOR, flops=lambda _, result, data, __: 2 * result.size * data.dims[-1]
)
def dense(data: Array, panels: Array, *, units: int) -> Any:
    """`data` times a matrix that is stored as (panel, input, width)."""
    return data @ _joined(panels, 0, units)


def _conv2d_type(attrs: Attrs, data: TensorType, panels: TensorType) -> TensorType:
    require_rank(panels, 6, "the panels")
    groups, _, height, width, inputs, _ = panels.dims
    require(isinstance(groups, int) and groups and not attrs.channels % groups, "the groups must divide the channels")
    dtype = _panel_dtype(data, panels, 6, 1, attrs.channels // groups)
    window = Window.of([height, width], attrs.strides, attrs.dilation, attrs.padding)
    return _image_type(data, window, groups * inputs, attrs.channels, dtype)


@register(
    "packed.conv2d",
    _conv2d_type,
    fusion=_ANCHOR,
    flops=lambda attrs, result, data, panels: 2 * result.size * product(panels.dims[2:5]),
)
def conv2d(
    data: Array,
    panels: Array,
    *,
    channels: int,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
) -> Array:
    """Convolve NHWC data with weights that are stored as (group, panel, row, column, input, width)."""
    groups = len(panels)
    weight = np.concatenate(_joined(panels, 1, channels // groups), -1)
    return _convolve_channels_last(data, weight, Window.of(weight.shape[:2], strides, dilation, padding), groups)


def _winograd_type(attrs: Attrs, data: TensorType, panels: TensorType, *guard: TensorType) -> TensorType:
    dtype = _panel_dtype(data, panels, 5, 0, attrs.channels)
    require(panels.dims[1:3] in ((4, 4), (6, 6)), "a transformed filter must be 4 by 4 or 6 by 6")
    count, _, _, inputs, width = panels.dims
    wanted = [((count, 3, 3, inputs, width), dtype), ((inputs,), dtype)]
    require([(each.shape, each.dtype) for each in guard] in ([], wanted), "the guard does not suit the panels")
    return _image_type(data, Window.of([3, 3], (1,), (1,), attrs.padding), panels.dims[3], attrs.channels, dtype)


@register(
    "packed.winograd_conv2d",
    _winograd_type,
    fusion=_ANCHOR,
    flops=lambda attrs, result, data, panels, *guard: 18 * result.size * panels.dims[3],
)
def winograd_conv2d(data: Array, panels: Array, *guard: Array, channels: int, padding: Ints = (0, 0)) -> Array:
    """Convolve NHWC data with 3x3 filters, stored transformed as (panel, row, column, input, width).

    The kernel needs a `guard`: the plain filters in the same layout, and the size of each input channel's weights.
    Its cost is given as that of the direct convolution.
    """
    if guard:
        weight = _joined(guard[0], 0, channels)
    else:
        inverse = np.linalg.pinv(WINOGRAD_FILTER_TRANSFORMS[panels.shape[1]]).astype(panels.dtype)
        weight = np.tensordot(np.multiply.outer(inverse, inverse), _joined(panels, 0, channels), ((1, 3), (0, 1)))
    return _convolve_channels_last(data, weight, Window.of([3, 3], (1,), (1,), padding), 1)

"""Pooling over windows, adaptive windows and whole images."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.numerics.dtypes import is_float, working_dtype
from workbench.vm.kernels.lazy import LazyGraph, Tensor, size
from workbench.vm.kernels.operators.convolution import slide, windows_of
from workbench.vm.kernels.operators.reductions import as_result, averaged, reduced
from workbench.vm.kernels.operators.registry import LoweringSite, axes_between, channels_last, lowers, require
from workbench.vm.kernels.views import View

Positions = NDArray[np.int64]


def _image(site: LoweringSite, data: Tensor) -> tuple[Tensor, list[int]]:
    """The data with channels last, and the result's shape in that layout."""
    layout = site.attrs.layout
    require(size(data) and site.attrs.out_layout in ("", layout) and ("max" in site.name or is_float(site.dtype)))
    axes = axes_between(layout, channels_last(layout))
    return site.graph.transpose(data, axes), [site.shape[axis] for axis in axes]


def _slid(graph: LazyGraph, kind: str, image: View, taps: list[Positions]) -> Tensor:
    shape = [image.shape[0], *map(len, taps), image.shape[-1]]
    if len(taps) <= 2:
        return graph.defer(image.dtype, shape, lambda sink: slide(graph.schedule, kind, image, taps, sink))
    # A volume is pooled within each of its planes, and then across them.
    images, depth, *plane = image.shape
    planes = _slid(graph, kind, graph.dense(image).reshaped([images * depth, *plane]), taps[1:])
    stacked = graph.dense(planes).reshaped([images, depth, math.prod(shape[2:])])
    return graph.reshape(_slid(graph, kind, stacked, taps[:1]), shape)


def _pool(site: LoweringSite, image: Tensor, taps: list[Positions], counted: Sequence[Positions]) -> Tensor:
    """`counted` says, for each output along each axis, how many taps an average divides by."""
    graph, kind, dtype = site.graph, "max" if "max" in site.name else "sum", working_dtype(site.dtype)
    source = graph.view(graph.cast(image, dtype))
    result = _slid(graph, kind, source, taps)
    if kind == "sum":
        counts = functools.reduce(np.multiply.outer, counted)
        result = graph.apply("divide", result, graph.schedule.table(np.maximum(counts, 1)[..., None], dtype))
    layout = site.attrs.layout
    return graph.transpose(graph.cast(result, site.dtype), axes_between(channels_last(layout), layout))


@lowers(*(f"nn.{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)))
def _window_pool(site: LoweringSite, data: Tensor) -> Tensor:
    image, shape = _image(site, data)
    attrs, extents = site.attrs, image.shape[1:-1]
    windows = windows_of(attrs, (attrs.pool_size * len(extents))[: len(extents)])
    taps = [window.positions(count) for window, count in zip(windows, shape[1:-1], strict=True)]
    padding = attrs.padding if getattr(attrs, "count_include_pad", False) else (0,)
    padding = (padding * 2 * len(extents))[: 2 * len(extents)]
    counted = [
        ((positions >= -padding[axis]) & (positions < extent + padding[len(extents) + axis])).sum(axis=1)
        for axis, (positions, extent) in enumerate(zip(taps, extents, strict=True))
    ]
    return _pool(site, image, taps, counted)


@lowers("nn.adaptive_avg_pool2d")
def _adaptive_pool(site: LoweringSite, data: Tensor) -> Tensor:
    image, shape = _image(site, data)
    if shape[1:-1] == [1, 1]:
        return _global_pool(site, data)
    taps, counted = [], []
    for extent, count in zip(image.shape[1:-1], shape[1:-1], strict=True):
        outputs = np.arange(count)
        starts, stops = outputs * extent // count, -(-(outputs + 1) * extent // count)
        positions = np.add.outer(starts, np.arange((stops - starts).max()))
        taps.append(np.where(positions < stops[:, None], positions, -1))
        counted.append(stops - starts)
    return _pool(site, image, taps, counted)


@lowers("nn.global_avg_pool2d", "nn.global_max_pool2d")
def _global_pool(site: LoweringSite, data: Tensor) -> Tensor:
    layout = site.attrs.layout
    require(size(data) and sorted(layout) == sorted("NCHW") and site.attrs.out_layout in ("", layout))
    axes = [layout.index("H"), layout.index("W")]
    pooled = reduced(site.graph, "max", data, axes) if "max" in site.name else averaged(site.graph, data, axes)
    return as_result(site, pooled)

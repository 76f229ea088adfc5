"""Resizing, one axis at a time, from positions that are worked out while planning."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.numerics.dtypes import is_float
from workbench.op.interpolation import resize_taps
from workbench.vm.kernels.lazy import LazyGraph, Tensor, size
from workbench.vm.kernels.operators.indexing import pick
from workbench.vm.kernels.operators.registry import LoweringSite, along, lowers, require, widened

_MOST_TAPS = 16  # Each is a gathered copy.
_ROUNDINGS = {
    "floor": lambda x: np.floor(x + 1e-5),
    "ceil": lambda x: np.ceil(x - 1e-5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round": lambda x: np.floor(x + 0.5),
}


@lowers("image.resize2d")
def _resize(site: LoweringSite, data: Tensor) -> Tensor:
    attrs = site.attrs
    return _resample(site, data, attrs.method, attrs.coordinate_transformation_mode, attrs.rounding_method)


@lowers("nn.upsampling")
def _upsample(site: LoweringSite, data: Tensor) -> Tensor:
    mode = "align_corners" if site.attrs.align_corners else "asymmetric"
    return _resample(site, data, site.attrs.method.removeprefix("bi"), mode, "")


def _positions(old: int, new: int, mode: str) -> NDArray[Any]:
    """Each output's source coordinate. It is float32, since the nearest neighbour depends on its rounding."""
    counts, ratio = np.arange(new, dtype=np.float32), np.float32(old) / np.float32(new)
    by_mode = {
        "align_corners": counts * np.float32(old - 1) / np.float32(max(new - 1, 1)),
        "asymmetric": counts * ratio,
        "tf_half_pixel_for_nn": (counts + 0.5) * ratio,
        "half_pixel": (counts + 0.5) * ratio - 0.5,
        "pytorch_half_pixel": (counts + 0.5) * ratio - 0.5 if new > 1 else counts,
    }
    require(mode in by_mode)
    return np.asarray(by_mode[mode])


def _resample(site: LoweringSite, data: Tensor, method: str, mode: str, rounding: str) -> Tensor:
    require(size(data) and (is_float(data.dtype) or (method, data.dtype) == ("nearest_neighbor", site.dtype)))
    require(method != "cubic" and is_float(site.dtype) == is_float(data.dtype))
    graph, rounding = site.graph, rounding or ("round" if mode == "align_corners" else "floor")
    for axis in map(site.attrs.layout.index, "HW"):
        last = data.shape[axis] - 1
        positions = _positions(last + 1, site.shape[axis], mode)
        if method == "nearest_neighbor":
            data = pick(graph, data, axis, _ROUNDINGS[rounding](positions).clip(0, last))
            continue
        neighbours = np.floor(positions)[:, None] + np.arange(2)
        data = _weighted(graph, data, axis, neighbours.clip(0, last), 1 - np.abs(neighbours - positions[:, None]))
    return graph.cast(data, site.dtype)


@lowers("dyn.image.resize")
def _resize_any_axes(site: LoweringSite, data: Tensor, target: Tensor, roi: Tensor) -> Tensor:
    is_plain = site.attrs.mode == "nearest" and site.attrs.coordinate_transformation_mode != "tf_crop_and_resize"
    require(size(data) and (is_plain or is_float(site.dtype)))
    graph, known = site.graph, (np.array(site.contents[1], target.dtype), np.array(site.contents[2], roi.dtype))
    for axis, sources, weights, outside in resize_taps(data.shape, *known, site.attrs):
        require(sources.shape[1] <= _MOST_TAPS)
        data = (
            pick(graph, data, axis, sources[:, 0])
            if weights is None
            else _weighted(graph, data, axis, sources, weights)
        )
        if outside is not None:
            is_outside = along(graph, graph.schedule.table(outside, "bool"), axis, len(site.shape))
            filler = graph.scalar(site.attrs.extrapolation_value, data.dtype)
            data = graph.apply("where", is_outside, filler, data, dtype=data.dtype)
    return graph.cast(data, site.dtype)


def _weighted(graph: LazyGraph, data: Tensor, axis: int, sources: NDArray[Any], weights: NDArray[Any]) -> Tensor:
    """Sums along an axis, in the working dtype. The two arrays are (output, tap)."""
    data, terms = widened(graph, data), []
    for positions, factors in zip(sources.T, weights.T, strict=True):
        spread = along(graph, graph.schedule.table(factors, data.dtype), axis, len(data.shape))
        terms.append(graph.apply("multiply", pick(graph, data, axis, positions), spread))
    return functools.reduce(functools.partial(graph.apply, "add"), terms)

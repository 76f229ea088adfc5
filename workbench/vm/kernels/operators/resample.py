"""Nearest and linear resizing, one axis at a time, from positions that are worked out while planning."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.numerics.dtypes import is_float
from workbench.op.linear import working_dtype
from workbench.vm.kernels.lazy import Tensor, size
from workbench.vm.kernels.operators.indexing import pick
from workbench.vm.kernels.operators.registry import Site, along, lowers, require

_ROUNDINGS = {
    "floor": lambda x: np.floor(x + 1e-5),
    "ceil": lambda x: np.ceil(x - 1e-5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round": lambda x: np.floor(x + 0.5),
}


@lowers("image.resize2d")
def _resize(site: Site, data: Tensor) -> Tensor:
    attrs = site.attrs
    return _resample(site, data, attrs.method, attrs.coordinate_transformation_mode, attrs.rounding_method)


@lowers("nn.upsampling")
def _upsample(site: Site, data: Tensor) -> Tensor:
    mode = "align_corners" if site.attrs.align_corners else "asymmetric"
    return _resample(site, data, site.attrs.method.removeprefix("bi"), mode, "")


def _positions(old: int, new: int, mode: str) -> NDArray[Any]:
    """In float32, since which neighbour is nearest depends on the rounding."""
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


def _resample(site: Site, data: Tensor, method: str, mode: str, rounding: str) -> Tensor:
    require(size(data) and (is_float(data.dtype) or (method, data.dtype) == ("nearest_neighbor", site.dtype)))
    require(method != "cubic" and is_float(site.dtype) == is_float(data.dtype))
    graph, rounding = site.graph, rounding or ("round" if mode == "align_corners" else "floor")
    for axis in map(site.attrs.layout.index, "HW"):
        last = data.shape[axis] - 1
        positions = _positions(last + 1, site.shape[axis], mode)
        if method == "nearest_neighbor":
            data = pick(graph, data, axis, _ROUNDINGS[rounding](positions).clip(0, last))
            continue
        data, below = graph.cast(data, working_dtype(data.dtype)), np.floor(positions)
        terms = []
        for neighbours in (below, below + 1):
            weights = graph.schedule.table(1 - np.abs(neighbours - positions.astype(np.float64)), data.dtype)
            values = pick(graph, data, axis, neighbours.clip(0, last))
            terms.append(graph.apply("multiply", values, along(graph, weights, axis, len(site.shape))))
        data = graph.apply("add", *terms)
    return graph.cast(data, site.dtype)

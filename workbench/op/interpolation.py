"""ONNX's Resize and GridSample, for any number of axes."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from workbench.ir import ANY, FLOAT_DTYPES, Array, Attrs, Dim, Ints, TensorType
from workbench.op.define import register
from workbench.op.elementwise import convert
from workbench.op.relations import agree, axes_of, require, require_dtype, require_rank

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_ROUNDING: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _scaled(size: Dim, scale: float) -> Dim:
    require(0 < scale < math.inf, f"a scale cannot be {scale}")
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    numerator, denominator = scale.as_integer_ratio()
    return size * numerator // denominator if denominator <= 256 else ANY


def _new_sizes(old: Sequence[Any], target: Sequence[Any], by_scale: bool, policy: str) -> tuple[list[Any], list[Any]]:
    """The sizes of the resized axes, and their scales where those are not simply the new size over the old."""
    if by_scale:
        return [_scaled(size, scale) for size, scale in zip(old, target, strict=True)], list(target)
    if policy == "stretch":
        return list(target), [None] * len(old)
    if not all(isinstance(size, int) for size in (*old, *target)):
        return [ANY] * len(old), [None] * len(old)
    scale = (min if policy == "not_larger" else max)(new / max(size, 1) for size, new in zip(old, target, strict=True))
    return [int(scale * size + 0.5) for size in old], [scale] * len(old)


def _resize_type(attrs: Attrs, data: TensorType, target: TensorType, roi: TensorType) -> TensorType:
    axes, shape = axes_of(attrs.axes or range(data.rank), data.rank), list(data.dims)
    agree(target.size, len(axes), "the numbers of scales or sizes and of axes")
    if attrs.coordinate_transformation_mode == "tf_crop_and_resize":
        agree(roi.size, 2 * len(axes), "the size of the region and two for each axis")
    sizes = [ANY] * len(axes)
    if target.value is not None:
        old = [shape[axis] for axis in axes]
        sizes, _ = _new_sizes(old, target.value, target.dtype in FLOAT_DTYPES, attrs.keep_aspect_ratio_policy)
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return TensorType(shape, data.dtype)


def _source_positions(old: int, new: int, scale: float, mode: str, region: Array) -> Any:
    index = np.arange(new, dtype=np.float64)
    if mode == "asymmetric":
        return index / scale
    if mode == "align_corners":
        return index * (old - 1) / max(new - 1, 1)
    if mode == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale
    if mode == "tf_crop_and_resize":
        return (np.linspace(region[0], region[1], new) if new > 1 else np.full(new, region.mean())) * (old - 1)
    if mode == "pytorch_half_pixel" and new == 1:
        return index
    offset = (old - new / scale) / 2 if mode == "half_pixel_symmetric" else 0
    return offset + (index + 0.5) / scale - 0.5


def _filter_weights(gap: Array, mode: str, alpha: float) -> Any:
    """The weight of a sample at this distance."""
    if mode == "linear":
        return np.maximum(1 - gap, 0)
    near, far = ((alpha + 2) * gap - (alpha + 3)) * gap**2 + 1, alpha * (((gap - 5) * gap + 8) * gap - 4)
    return np.where(gap <= 1, near, np.where(gap < 2, far, 0))


def filter_taps(old: int, positions: Array, mode: str, alpha: float, stretch: float, exclude_outside: bool) -> Any:
    """The elements that each position reads, and their weights. The filter is `stretch` times its usual width."""
    reach, last = math.ceil((1 if mode == "linear" else 2) * stretch), old - 1
    neighbours = np.floor(positions)[:, None] + np.arange(1 - reach, reach + 1)
    weights = _filter_weights(np.abs(neighbours - positions[:, None]) / stretch, mode, alpha)
    if exclude_outside:
        weights = weights * ((neighbours >= 0) & (neighbours <= last))
    return neighbours.clip(0, last).astype(np.int64), weights / weights.sum(1, keepdims=True)


def resize_taps(shape: Sequence[int], target: Array, roi: Array, attrs: Any) -> Iterator[tuple[int, Array, Any, Any]]:
    """Each axis that changes, with the (output, tap) positions that it reads, their weights, and what is cropped.

    The weights are None in the nearest mode. What is cropped is None unless the mode is `tf_crop_and_resize`.
    """
    resized, coordinates = axes_of(attrs.axes or range(len(shape)), len(shape)), attrs.coordinate_transformation_mode
    is_cropping, old_sizes = coordinates == "tf_crop_and_resize", [shape[axis] for axis in resized]
    by_scale = target.dtype.kind == "f"
    sizes, scales = _new_sizes(old_sizes, target.ravel().tolist(), by_scale, attrs.keep_aspect_ratio_policy)
    regions = roi.reshape(2, -1).T if is_cropping else np.zeros((len(resized), 2))
    for axis, old, new, scale, region in zip(resized, old_sizes, sizes, scales, regions, strict=True):
        scale = scale or max(new, 1) / max(old, 1)
        if scale == 1 and new == old and not is_cropping:
            continue
        positions = _source_positions(old, new, scale, coordinates, region)
        if attrs.mode == "nearest":
            # A position that is whole or half in exact arithmetic must not round the other way.
            taps = _ROUNDING[attrs.nearest_mode](positions.round(5)).clip(0, old - 1).astype(np.int64)[:, None], None
        else:
            stretch = max(1 / scale, 1) if attrs.antialias else 1
            taps = filter_taps(old, positions, attrs.mode, attrs.cubic_coeff_a, stretch, attrs.exclude_outside)
        yield axis, *taps, (positions < 0) | (positions > old - 1) if is_cropping else None


@register("dyn.image.resize", _resize_type, may_fail=lambda attrs, data, target, roi: target.value is None)
def resize(
    data: Array,
    target: Array,
    roi: Array,
    *,
    mode: Mode = "nearest",
    coordinate_transformation_mode: Coordinates = "half_pixel",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
    axes: Ints | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    antialias: bool = False,
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
) -> Array:
    """ONNX's Resize. `target` holds scales if it is of floats, and otherwise sizes."""
    attrs, dtype = SimpleNamespace(**locals()), data.dtype
    for axis, sources, weights, outside in resize_taps(data.shape, target, roi, attrs):
        rows: Any = np.moveaxis(data, axis, -1)
        if weights is None:
            rows = rows[..., sources[:, 0]]
        else:
            weights = weights.astype(np.result_type(rows.dtype, np.float32))
            rows = sum(rows[..., sources[:, tap]] * weights[:, tap] for tap in range(sources.shape[1]))
        if outside is not None:
            rows[..., outside] = extrapolation_value
        data = np.moveaxis(rows, -1, axis)
    return convert(data, dtype)


def _grid_sample_type(attrs: Attrs, data: TensorType, grid: TensorType) -> TensorType:
    require(data.rank > 2, f"an image cannot have rank {data.rank}")
    require_rank(grid, data.rank, "the grid")
    require_dtype(grid, FLOAT_DTYPES, "the grid")
    agree(grid.dims[-1], data.rank - 2, "the coordinates of a point and the image's axes")
    return TensorType([agree(data.dims[0], grid.dims[0], "the batches"), data.dims[1], *grid.dims[1:-1]], data.dtype)


def _reflected(positions: Array, low: float, high: float) -> Any:
    span = high - low
    return high - np.abs((positions - low) % (2 * span) - span) if span else np.zeros_like(positions)


def _grid_taps(grid: Array, size: int, mode: str, padding: str, align_corners: bool) -> list[tuple[Array, Array]]:
    """Along one axis: the index and the weight of each neighbour of every point."""
    low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
    positions = (grid.astype(np.result_type(grid.dtype, np.float32)) + 1) / 2 * (high - low) + low
    if mode == "nearest":
        taps = [(np.rint(positions), np.ones_like(positions))]
    else:
        places = [np.floor(positions) + offset for offset in (range(2) if mode == "linear" else range(-1, 3))]
        taps = [(place, _filter_weights(np.abs(place - positions), mode, -0.75)) for place in places]
    if padding == "reflection":
        taps = [(_reflected(place, low, high), weight) for place, weight in taps]
    elif padding == "zeros":
        taps = [(place, np.where((place >= 0) & (place < size), weight, 0)) for place, weight in taps]
    return [(convert(place.clip(0, size - 1), np.int64), weight) for place, weight in taps]


@register("image.sample_grid", _grid_sample_type)
def sample_grid(
    data: Array,
    grid: Array,
    *,
    mode: Mode = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Array:
    """ONNX's GridSample. The grid's last axis holds each point's coordinates, innermost first, from -1 to 1."""
    axes = [
        _grid_taps(grid[..., -1 - axis], size, mode, padding_mode, align_corners)
        for axis, size in enumerate(data.shape[2:])
    ]
    batch, image = np.arange(len(data)).reshape(-1, *[1] * len(axes)), np.moveaxis(data, 1, -1)
    total: Any = 0
    for taps in itertools.product(*axes):
        places, weights = zip(*taps, strict=True)
        total = total + image[(batch, *places)] * np.prod(weights, 0)[..., None]
    return convert(np.moveaxis(total, -1, 1), data.dtype)

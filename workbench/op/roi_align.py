"""ROI align, in ONNX's form and in Relay's."""

import math
from typing import Any, Literal

import numpy as np

from workbench.ir import (
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    Array,
    Attrs,
    Expr,
    Ints,
    TensorType,
    const,
)
from workbench.op.define import register
from workbench.op.expansion import call, cast, in_layout
from workbench.op.indexing import checked_indices
from workbench.op.relations import agree, agree_shapes, always, require, require_dtype, require_rank
from workbench.op.window import layout_order, per_axis, rearranged


def _region_type(attrs: Attrs, data: TensorType, regions: TensorType, batches: TensorType) -> TensorType:
    require_dtype(data, FLOAT_DTYPES)
    require_dtype(batches, INTEGER_DTYPES, "the batch indices")
    require_rank(data, 4, "the data")
    require_rank(batches, 1, "the batch indices")
    require(min(attrs.output_height, attrs.output_width) > 0, "the output's size must be positive")
    count, _ = agree_shapes(regions.dims, [batches.dims[0], 4], "the regions and their batch indices")
    return TensorType([count, data.dims[1], attrs.output_height, attrs.output_width], data.dtype)


def _bin_taps(start: float, length: float, bins: int, samples: int, size: int) -> list[tuple[Array, Array]]:
    """Along one axis, for each bin and each sample in it: the two neighbours, and their weights."""
    samples = samples or max(math.ceil(length / bins), 1)
    positions = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * (length / bins)
    is_inside, positions = (positions >= -1) & (positions <= size), positions.clip(0, size - 1)
    low = positions.astype(np.int64)
    return [(low, is_inside * (1 - positions + low)), (np.minimum(low + 1, size - 1), is_inside * (positions - low))]


@register("image.align_regions", _region_type, may_fail=always)
def align_regions(
    data: Array,
    regions: Array,
    batches: Array,
    *,
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    mode: Literal["avg", "max"] = "avg",
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
) -> Array:
    """ONNX's RoiAlign: each region (x1, y1, x2, y2) sampled bilinearly and pooled to one size."""
    is_aligned = coordinate_transformation_mode == "half_pixel"
    result = np.empty((len(regions), data.shape[1], output_height, output_width), data.dtype)
    for index, batch in enumerate(checked_indices(batches, len(data))):
        left, top, right, bottom = (regions[index] * spatial_scale - 0.5 * is_aligned).tolist()
        height, width = (side if is_aligned else max(side, 1) for side in (bottom - top, right - left))
        terms: Any = [
            data[batch][:, rows[..., None, None], columns] * (row_weights[..., None, None] * column_weights)
            for rows, row_weights in _bin_taps(top, height, output_height, sampling_ratio, data.shape[2])
            for columns, column_weights in _bin_taps(left, width, output_width, sampling_ratio, data.shape[3])
        ]
        result[index] = np.sum(terms, 0).mean((2, 4)) if mode == "avg" else np.max(terms, (0, 3, 5))
    return result


def _aligned_type(attrs: Attrs, data: TensorType, rois: TensorType) -> TensorType:
    require_dtype(data, FLOAT_DTYPES)
    require_rank(rois, 2, "the regions")
    agree(rois.dims[1], 5, "the numbers in a region and 5")
    require(min(attrs.pooled_size, default=0) > 0, "pooled_size must be positive")
    channels = rearranged(data.dims, attrs.layout, "NCHW")[1]
    shape = [rois.dims[0], channels, *per_axis(attrs.pooled_size, 2, "pooled_size")]
    return TensorType(rearranged(shape, "NCHW", attrs.layout), data.dtype)


def _sampling(height: int, width: int, samples: int, scale: float) -> dict[str, Any]:
    sizes = {"output_height": height, "output_width": width, "sampling_ratio": max(samples, 0)}
    return {**sizes, "spatial_scale": scale, "coordinate_transformation_mode": "output_half_pixel"}


def _as_onnx_regions(attrs: Attrs, data: Expr, rois: Expr) -> Expr | None:
    """ONNX's maximum is taken before the interpolation, so only the average is the same."""
    if attrs.mode != "avg":
        return None
    corners = call("strided_slice", rois, begin=[1], end=[5], axes=[1])
    batches = cast(call("take", rois, const(0), axis=1), "int64")
    height, width = per_axis(attrs.pooled_size, 2, "pooled_size")
    sampling = _sampling(height, width, attrs.sample_ratio, attrs.spatial_scale)
    pooled = call("image.align_regions", in_layout(data, attrs.layout, "NCHW"), corners, batches, **sampling)
    return in_layout(pooled, "NCHW", attrs.layout)


@register("vision.roi_align", _aligned_type, may_fail=always, expansion=_as_onnx_regions)
def roi_align(
    data: Array,
    rois: Array,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: str = "NCHW",
    mode: Literal["avg", "max"] = "avg",
) -> Array:
    """Each region (batch, x1, y1, x2, y2), sampled bilinearly and pooled to one size."""
    align = align_regions.definition.reference
    image, (height, width) = data.transpose(layout_order(layout, "NCHW")), per_axis(pooled_size, 2, "pooled_size")
    corners, batches = rois[:, 1:], rois[:, 0].astype(np.int64)
    result: Array = align(image, corners, batches, **_sampling(height, width, sample_ratio, spatial_scale))
    for index, (left, top, right, bottom) in enumerate((corners * spatial_scale).tolist() if mode == "max" else ()):
        sides = (max(bottom - top, 1) / height, max(right - left, 1) / width)
        down, across = (sample_ratio if sample_ratio > 0 else math.ceil(side) for side in sides)
        every_sample = _sampling(height * down, width * across, 1, spatial_scale)
        samples = align(image, corners[[index]], batches[[index]], **every_sample)
        result[index] = samples.reshape(-1, height, down, width, across).max((2, 4))
    return result.transpose(layout_order("NCHW", layout))

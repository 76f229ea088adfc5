"""The operators of object detectors."""

import math
from typing import Any, Literal

import numpy as np

from workbench.ir import ANY, FLOAT_DTYPES, INTEGER_DTYPES, Array, Attrs, TensorType
from workbench.op.define import register
from workbench.op.indexing import checked_indices
from workbench.op.relations import agree, agree_shapes, always, require, require_dtype, require_rank


def _suppression_type(attrs: Attrs, boxes: TensorType, scores: TensorType, *bounds: TensorType) -> TensorType:
    require_rank(scores, 3, "the scores")
    agree_shapes(boxes.dims, [scores.dims[0], scores.dims[2], 4], "the boxes and their scores")
    for bound in bounds:
        agree(bound.size, 1, "the size of a limit and 1")
    return TensorType([ANY, 3], "int64")


@register("image.suppress_boxes", _suppression_type)
def suppress_boxes(
    boxes: Array,
    scores: Array,
    most: Array,
    iou_threshold: Array,
    score_threshold: Array,
    *,
    center_point_box: bool = False,
) -> Array:
    """Non-maximum suppression: (batch, class, box) for at most `most` boxes of each class, the best first."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas, kept = (high - low).prod(-1), []
    for batch, label in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[batch, label], kind="stable")
        order = order[scores[batch, label, order] > score_threshold.item()]
        for _ in range(min(most.item(), len(order))):
            if not len(order):
                break
            best, order = order[0], order[1:]
            kept.append((batch, label, best))
            sides = np.minimum(high[batch, best], high[batch, order]) - np.maximum(low[batch, best], low[batch, order])
            shared = np.maximum(sides, 0).prod(-1)
            order = order[~(shared / (areas[batch, best] + areas[batch, order] - shared) > iou_threshold.item())]
    return np.array(kept, np.int64).reshape(-1, 3)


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

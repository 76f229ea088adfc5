"""Non-maximum suppression. In Relay's `vision.*` forms, a row that holds no box is filled with -1."""

from typing import Any, Literal

import numpy as np

from workbench.ir import (
    ANY,
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    Array,
    Attrs,
    TensorType,
    TupleType,
    Type,
)
from workbench.op.define import register
from workbench.op.ordering import stable_order
from workbench.op.relations import agree, agree_shapes, require, require_dtype, require_rank


def _check_boxes(attrs: Attrs, data: TensorType, *scalars: TensorType) -> None:
    require_dtype(data, FLOAT_DTYPES)
    require_rank(data, 3, "the boxes")
    width, needed = data.dims[2], max(attrs.id_index, attrs.score_index, getattr(attrs, "coord_start", -3) + 3)
    require(not isinstance(width, int) or needed < width, f"a box of {width} numbers has none at {needed}")
    for scalar in scalars:
        agree(scalar.size, 1, "the size of a limit and 1")


def _to_front(rows: Array, is_kept: Array) -> Array:
    """In each batch, the kept rows in their order, and then rows of -1."""
    result = np.full_like(rows, -1)
    for batch, kept in enumerate(is_kept):
        result[batch, : kept.sum()] = rows[batch, kept]
    return result


def _valid_counts_type(attrs: Attrs, data: TensorType, threshold: TensorType) -> TupleType:
    _check_boxes(attrs, data, threshold)
    return TupleType([TensorType(data.dims[:1], "int32"), data, TensorType(data.dims[:2], "int32")])


@register("vision.get_valid_counts", _valid_counts_type)
def get_valid_counts(data: Array, score_threshold: Array, *, id_index: int = 0, score_index: int = 1) -> Any:
    """How many boxes of each batch score above the threshold and have a class, those boxes, and where they were."""
    is_valid = data[..., score_index] > score_threshold.item()
    if id_index >= 0:
        is_valid &= data[..., id_index] >= 0
    return is_valid.sum(1), _to_front(data, is_valid), _to_front(np.indices(is_valid.shape)[1], is_valid)


def _overlaps(box: Array, others: Array) -> Any:
    """Intersection over union. Either pair of opposite corners describes a box."""
    (low, high), (lows, highs) = (
        (np.minimum(each[..., :2], each[..., 2:]), np.maximum(each[..., :2], each[..., 2:])) for each in (box, others)
    )
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(-1)
    union = (high - low).prod(-1) + (highs - lows).prod(-1) - shared
    return np.where(union > 0, shared / union, 0)


def _survivors(boxes: Array, classes: Array, scores: Array, iou_threshold: Array, most: int) -> Array:
    """Which of these boxes, best first, stay. As in TVM, one with no positive score is never suppressed."""
    stays, is_open = np.zeros(len(boxes), bool), scores > -1
    count = 0
    for index in range(len(boxes)):
        if is_open[index] and count != most:
            stays[index], count = True, count + 1
            rivals = (classes == classes[index]) & (scores > 0) & (classes[index] >= 0)
            is_open &= ~(rivals & (_overlaps(boxes[index], boxes) >= iou_threshold.reshape(())))
    return stays


def _suppression_type(attrs: Attrs, data: TensorType, counts: TensorType, indices: TensorType, *limits: Any) -> Type:
    _check_boxes(attrs, data, *limits)
    require_dtype(counts, INTEGER_DTYPES, "valid_count")
    agree_shapes(counts.dims, data.dims[:1], "valid_count and the batch")
    if not attrs.return_indices:
        return data
    agree_shapes(indices.dims, data.dims[:2], "the indices and the boxes")
    return TupleType([TensorType(data.dims[:2], "int32"), TensorType([data.dims[0], 1], "int32")])


@register("vision.non_max_suppression", _suppression_type)
def non_max_suppression(
    data: Array,
    valid_count: Array,
    indices: Array,
    max_output_size: Array,
    iou_threshold: Array,
    *,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Any:
    """The `indices` of the boxes that stay and their number, or the boxes by score with -1 where one was suppressed."""
    boxes, sources = np.full_like(data, -1), np.full(data.shape[:2], -1)
    for batch, count in enumerate(valid_count.clip(0, data.shape[1]).tolist()):
        order, stays = np.arange(count), np.ones(count, bool)
        if iou_threshold.item() > 0:
            order = stable_order(data[batch, :count, score_index], 0, is_ascend=False)[: top_k if top_k > 0 else None]
            rows = data[batch, order]
            classes = rows[:, id_index] if id_index >= 0 else np.zeros(len(rows))
            classes = np.minimum(classes, 0) if force_suppress else classes
            corners, scores = rows[:, coord_start : coord_start + 4], rows[:, score_index]
            stays = _survivors(corners, classes, scores, iou_threshold, max_output_size.item())
            stays |= (scores <= 0) & ((np.cumsum(stays) - stays < max_output_size.item()) | (max_output_size < 0))
        places = np.flatnonzero(stays)
        boxes[batch, places], sources[batch, places] = data[batch, order[places]], order[places]
    if return_indices:
        found = np.where(sources >= 0, np.take_along_axis(indices, np.maximum(sources, 0), 1), -1)
        return _to_front(found, found >= 0), (found >= 0).sum(1, keepdims=True)
    return _to_front(boxes, boxes[..., 0] >= 0) if invalid_to_bottom else boxes


def _all_class_type(attrs: Attrs, boxes: TensorType, scores: TensorType, *limits: TensorType) -> TupleType:
    require_rank(scores, 3, "the scores")
    batch, classes, count = scores.dims
    agree_shapes(boxes.dims, [batch, count, 4], "the boxes and their scores")
    for limit in limits:
        agree(limit.size, 1, "the size of a limit and 1")
    if attrs.output_format == "onnx":
        return TupleType([TensorType([scores.size, 3], "int64"), TensorType([1], "int64")])
    rows = [batch, classes * count]
    return TupleType([TensorType([*rows, 2], "int64"), TensorType(rows, "float32"), TensorType([batch], "int64")])


@register("vision.all_class_non_max_suppression", _all_class_type)
def all_class_non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array,
    iou_threshold: Array,
    score_threshold: Array,
    *,
    output_format: Literal["onnx", "tensorflow"] = "onnx",
) -> Any:
    """Rows of (batch, class, box) and their number; or by batch, (class, box), scores and counts. Spare rows are 0."""
    kept: list[tuple[int, int, int]] = []
    for batch, label in np.ndindex(scores.shape[:2]) if iou_threshold.item() > 0 else ():
        order = stable_order(scores[batch, label], 0, is_ascend=False)
        order = order[scores[batch, label, order] > score_threshold.item()]
        most = max_output_boxes_per_class.item() or -1
        stays = _survivors(boxes[batch, order], np.zeros(len(order)), scores[batch, label, order], iou_threshold, most)
        kept += ((batch, label, box) for box in order[stays])
    found = np.array(kept, np.int64).reshape(-1, 3)
    if output_format == "onnx":
        return np.pad(found, [(0, scores.size - len(found)), (0, 0)]), np.array([len(found)])
    shape = (len(scores), scores.shape[1] * scores.shape[2])
    places, values, counts = np.zeros((*shape, 2), np.int64), np.zeros(shape), np.zeros(len(scores), np.int64)
    for batch, label, box in kept:
        places[batch, counts[batch]], values[batch, counts[batch]] = (label, box), scores[batch, label, box]
        counts[batch] += 1
    return places, values, counts


def _selected_boxes_type(attrs: Attrs, boxes: TensorType, scores: TensorType, *bounds: TensorType) -> TensorType:
    require_rank(scores, 3, "the scores")
    agree_shapes(boxes.dims, [scores.dims[0], scores.dims[2], 4], "the boxes and their scores")
    for bound in bounds:
        agree(bound.size, 1, "the size of a limit and 1")
    return TensorType([ANY, 3], "int64")


@register("image.suppress_boxes", _selected_boxes_type)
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
    corners, kept = np.concatenate([first, second], -1), []
    for batch, label in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[batch, label], kind="stable")
        order = order[scores[batch, label, order] > score_threshold.item()]
        for _ in range(min(most.item(), len(order))):
            if not len(order):
                break
            best, order = order[0], order[1:]
            kept.append((batch, label, best))
            order = order[~(_overlaps(corners[batch, best], corners[batch, order]) > iou_threshold.item())]
    return np.array(kept, np.int64).reshape(-1, 3)

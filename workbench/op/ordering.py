"""Operators that sort, reverse or deduplicate along an axis."""

from typing import Any, Literal

import numpy as np

from workbench.errors import ExecutionError
from workbench.ir import (
    ANY,
    INTEGER_DTYPES,
    Array,
    Attrs,
    DType,
    TensorType,
    TupleType,
    Type,
    dim_min,
)
from workbench.op.define import register
from workbench.op.relations import (
    agree,
    always,
    axis_of,
    no_flops,
    require,
    require_dtype,
    require_rank,
    with_dim,
)


def stable_order(data: Array, axis: int, is_ascend: bool) -> Any:
    """The indices that sort along `axis`. Ties keep their order in either direction."""
    if is_ascend:
        return np.argsort(data, axis, kind="stable")
    return np.flip(data.shape[axis] - 1 - np.argsort(np.flip(data, axis), axis, kind="stable"), axis)


def _argsort_type(attrs: Attrs, data: TensorType) -> TensorType:
    axis_of(attrs.axis, data.rank)
    return TensorType(data.shape, attrs.dtype or "int32")


@register("argsort", _argsort_type)
def argsort(data: Array, *, axis: int = -1, is_ascend: bool = True, dtype: DType | None = None) -> Any:
    return stable_order(data, axis, is_ascend)


def _topk_type(attrs: Attrs, data: TensorType) -> Type:
    axis = axis_of(attrs.axis, data.rank)
    shape = with_dim(data.dims, axis, dim_min(attrs.k, data.dims[axis])) if attrs.k > 0 else data.dims
    values, indices = TensorType(shape, data.dtype), TensorType(shape, attrs.dtype or "int32")
    return {"both": TupleType([values, indices]), "values": values, "indices": indices}[attrs.ret_type]


@register("topk", _topk_type, flops=lambda attrs, result, data: data.size)
def topk(
    data: Array,
    *,
    k: int = 1,
    axis: int = -1,
    ret_type: Literal["both", "values", "indices"] = "both",
    is_ascend: bool = False,
    dtype: DType | None = None,
) -> Any:
    """The `k` largest, or all in order if `k` is not positive."""
    count = min(k, data.shape[axis]) if k > 0 else data.shape[axis]
    indices = stable_order(data, axis, is_ascend).take(range(count), axis)
    values = np.take_along_axis(data, indices, axis)
    return {"both": (values, indices), "values": values, "indices": indices}[ret_type]


def _reverse_sequence_type(attrs: Attrs, data: TensorType, lengths: TensorType) -> TensorType:
    require_dtype(lengths, INTEGER_DTYPES, "the lengths")
    require_rank(lengths, 1, "the lengths")
    batch_axis = axis_of(attrs.batch_axis, data.rank)
    require(axis_of(attrs.seq_axis, data.rank) != batch_axis, "seq_axis and batch_axis must differ")
    agree(data.dims[batch_axis], lengths.dims[0], "the batch and the number of lengths")
    return TensorType(data.shape, data.dtype)


def checked_lengths(lengths: Array, longest: int) -> Array:
    outside = lengths[(lengths < 0) | (lengths > longest)]
    if outside.size:
        raise ExecutionError(f"the length {outside[0]} is out of range for a sequence of {longest}")
    return lengths.astype(np.int64)


@register("reverse_sequence", _reverse_sequence_type, flops=no_flops, may_fail=always)
def reverse_sequence(data: Array, seq_lengths: Array, *, seq_axis: int = 1, batch_axis: int = 0) -> Array:
    """Each sequence of the batch with its first `seq_lengths` elements reversed."""
    sequences = np.moveaxis(data, (seq_axis, batch_axis), (0, 1))
    lengths, steps = checked_lengths(seq_lengths, len(sequences)), np.arange(len(sequences))[:, None]
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    return np.moveaxis(sequences[sources, np.arange(len(lengths))], (0, 1), (seq_axis, batch_axis))


def _distinct_type(attrs: Attrs, data: TensorType) -> TupleType:
    axis, vector = axis_of(attrs.axis, data.rank), TensorType([ANY], "int64")
    kept = TensorType(with_dim(data.dims, axis, ANY), data.dtype)
    return TupleType([kept, vector, TensorType([data.dims[axis]], "int64"), vector])


@register("distinct", _distinct_type, flops=lambda attrs, result, data: data.size)
def distinct(data: Array, *, axis: int = 0, sorted: bool = True) -> tuple[Array, ...]:
    """The distinct slices along `axis`, where each first occurs, which of them each slice is, and their counts."""
    _, first, inverse, counts = np.unique(data, True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    return data.take(first[order], axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]

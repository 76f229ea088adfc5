"""Operators that write, mask, reorder or select elements by position."""

from typing import Any, Literal

import numpy as np

from workbench.errors import ExecutionError
from workbench.ir import ANY, INTEGER_DTYPES, Array, Attrs, Fusion, Ints, TensorType, TupleType, is_nonnegative
from workbench.op.define import register
from workbench.op.indexing import checked_indices
from workbench.op.pooling import max_pool
from workbench.op.reductions import extremes
from workbench.op.relations import (
    agree,
    agree_shapes,
    always,
    axis_of,
    require,
    require_dtype,
    require_rank,
    same_dtype,
    with_dim,
)
from workbench.op.window import Window

Combination = Literal["update", "add", "mul", "max", "min"]
_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _scattered(data: Array, positions: tuple[Array, ...], updates: Array, combination: str) -> Array:
    result = data.copy()
    if combination == "update":
        result[positions] = updates
    else:
        _COMBINE[combination].at(result, positions, updates)
    return result


def _update_count(attrs: Attrs, result: TensorType, data: TensorType, indices: TensorType, updates: TensorType) -> Any:
    return updates.size


def _scatter_elements_type(attrs: Attrs, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
    require_dtype(indices, INTEGER_DTYPES, "the indices")
    require_rank(indices, data.rank, "the indices")
    written = axis_of(attrs.axis, data.rank)
    for axis, want in enumerate(agree_shapes(indices.dims, updates.dims, "the indices and the updates")):
        fits = axis == written or not is_nonnegative(want - data.dims[axis] - 1)
        require(fits, f"along axis {axis} there are more indices than data: {want} exceeds {data.dims[axis]}")
    return TensorType(data.shape, same_dtype(data, updates))


@register("scatter_elements", _scatter_elements_type, flops=_update_count, may_fail=always)
def scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: Combination = "update"
) -> Array:
    """`result[indices[i, j], j] = updates[i, j]` for axis 0, and so on."""
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[axis] = checked_indices(indices, data.shape[axis])
    return _scattered(data, tuple(positions), updates, reduction)


def _scatter_nd_type(attrs: Attrs, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
    require_dtype(indices, INTEGER_DTYPES, "the indices")
    require(indices.rank > 0, "the indices cannot be a scalar")
    if isinstance(depth := indices.dims[0], int):
        require(0 < depth <= data.rank, f"{depth} indices do not suit rank {data.rank}")
        agree_shapes(updates.dims, [*indices.dims[1:], *data.dims[depth:]], "the updates and what is indexed")
    return TensorType(data.shape, same_dtype(data, updates))


@register("scatter_nd", _scatter_nd_type, flops=_update_count, may_fail=always)
def scatter_nd(data: Array, indices: Array, updates: Array, *, mode: Combination = "update") -> Array:
    """Writes where `gather_nd` reads: the first axis of `indices` runs over the coordinates."""
    positions = tuple(checked_indices(np.asarray(row), size) for row, size in zip(indices, data.shape, strict=False))
    return _scattered(data, positions, updates, mode)


def _trilu_type(attrs: Attrs, data: TensorType, k: TensorType) -> TensorType:
    require(data.rank >= 2, f"a matrix cannot have rank {data.rank}")
    require_dtype(k, INTEGER_DTYPES, "k")
    agree(k.size, 1, "the size of k and 1")
    return TensorType(data.shape, data.dtype)


@register("trilu", _trilu_type, fusion=Fusion.INJECTIVE, flops=lambda *ignored: 0)
def trilu(data: Array, k: Array, *, upper: bool = True) -> Array:
    """The upper or lower triangles from diagonal `k`, with zeros elsewhere."""
    diagonal = np.arange(data.shape[-1]) - np.arange(data.shape[-2])[:, None]
    return np.where(diagonal >= k.item() if upper else diagonal <= k.item(), data, data.dtype.type(0))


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


@register("reverse_sequence", _reverse_sequence_type, flops=lambda *ignored: 0, may_fail=always)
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


def _argmax_pool_type(attrs: Attrs, data: TensorType) -> TensorType:
    require_rank(data, len(attrs.pool_size) + 2, "the data")
    window = Window.of(attrs.pool_size, attrs.strides, attrs.dilation, attrs.padding, attrs.ceil_mode)
    return TensorType([*data.dims[:2], *window.output_shape(data.dims[2:])], "int64")


@register("nn.argmax_pool", _argmax_pool_type)
def argmax_pool(
    data: Array,
    *,
    pool_size: Ints,
    strides: Ints = (1,),
    dilation: Ints = (1,),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    column_major: bool = False,
) -> Array:
    """Where in the flattened data each maximum of a channels-first pool lies."""
    window = Window.of(pool_size, strides, dilation, padding, ceil_mode)
    places = np.arange(data.size).reshape(data.shape)
    if column_major:
        places = places.reshape(*data.shape[:2], *data.shape[:1:-1]).transpose(0, 1, *range(data.ndim - 1, 1, -1))
    padded, places = window.padded(data, extremes(data.dtype)[0]), window.padded(places, -1)
    maxima = max_pool(data, window)
    found = np.full(maxima.shape, -1)
    for _, index in window.taps(maxima.shape[2:]):
        is_maximum = (padded[index] == maxima) | (padded[index] != padded[index])
        found = np.where((found < 0) & is_maximum, places[index], found)
    return found

"""Operators that pick elements by position, and padding."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from workbench.errors import ExecutionError
from workbench.ir import (
    ANY,
    INTEGER_DTYPES,
    Array,
    Attrs,
    Dim,
    Fusion,
    Ints,
    TensorType,
    dim_max,
    dim_min,
    is_nonnegative,
)
from workbench.op.define import register
from workbench.op.elementwise import convert
from workbench.op.relations import (
    agree_shapes,
    always,
    axes_of,
    axis_of,
    listed_dims,
    no_flops,
    require,
    require_dtype,
    require_rank,
)

SliceMode = Literal["end", "size"]
_PAST_ANY_END = 2**31 - 1  # Exporters write this, or more, to mean "to the end".


def slice_length(size: Dim, begin: Dim, end: Dim, stride: Dim) -> Dim:
    """`len(range(size)[begin:end:stride])`, where any of them may be a formula."""
    require(stride != 0, "a stride is zero")
    if isinstance(size, int) and isinstance(begin, int) and isinstance(end, int) and isinstance(stride, int):
        return len(range(size)[begin:end:stride])
    if not isinstance(stride, int):
        return ANY
    low, high = (0, size) if stride > 0 else (-1, size - 1)

    def clamped(position: Dim) -> Dim:
        if isinstance(position, int) and abs(position) >= _PAST_ANY_END:
            return high if position > 0 else low
        if position == 0 and stride > 0:
            return 0
        if is_nonnegative(position):
            return dim_min(position, high)
        return dim_max(position + size, low) if isinstance(position, int) else ANY

    distance = (clamped(end) - clamped(begin)) * (1 if stride > 0 else -1)
    return dim_max((distance + abs(stride) - 1) // abs(stride), 0)


def slice_bounds(
    rank: int, begin: Sequence[Any], end: Sequence[Any], strides: Sequence[Any] | None, mode: str, axes: Ints | None
) -> dict[int, tuple[Any, Any, Any]]:
    """For each axis that `strided_slice` cuts, its begin, end and stride as in a Python slice."""
    count = max(len(begin), len(end))
    require(axes is None or len(axes) == count, "there must be one begin and end for each axis")
    bounds = {}
    for index, axis in enumerate(axes_of(range(count) if axes is None else axes, rank)):
        stride = strides[index] if strides and index < len(strides) and mode == "end" else 1
        is_reversed = isinstance(stride, int) and stride < 0
        start = begin[index] if index < len(begin) else -is_reversed
        stop = end[index] if index < len(end) else -_PAST_ANY_END if is_reversed else _PAST_ANY_END
        if mode == "size" and index < len(end):
            if not isinstance(start, int) or not isinstance(stop, int):
                stop = ANY
            else:
                stop = _PAST_ANY_END if stop < 0 or start < 0 <= start + stop else start + stop
        bounds[axis] = (start, stop, stride)
    return bounds


def _sliced_type(data: TensorType, *bounds: Any) -> TensorType:
    cuts = slice_bounds(data.rank, *bounds)
    shape = [slice_length(dim, *cuts[axis]) if axis in cuts else dim for axis, dim in enumerate(data.dims)]
    return TensorType(shape, data.dtype)


def _sliced(data: Array, *bounds: Any) -> Array:
    cuts = slice_bounds(data.ndim, *bounds)
    return data[tuple(slice(*cuts[axis]) if axis in cuts else slice(None) for axis in range(data.ndim))]


@register(
    "strided_slice",
    lambda attrs, data: _sliced_type(data, attrs.begin, attrs.end, attrs.strides, attrs.slice_mode, attrs.axes),
    fusion=Fusion.INJECTIVE,
    moves_data=True,
)
def strided_slice(
    data: Array,
    *,
    begin: Ints,
    end: Ints,
    strides: Ints | None = (1,),
    axes: Ints | None = None,
    slice_mode: SliceMode = "end",
) -> Array:
    """Python's slicing. With `slice_mode="size"`, `end` holds lengths, and -1 is all that remains."""
    return _sliced(data, begin, end, strides, slice_mode, axes)


def _dyn_slice_type(attrs: Attrs, data: TensorType, *bounds: TensorType) -> TensorType:
    if not all(isinstance(bound.size, int) for bound in bounds):
        return TensorType([ANY] * data.rank, data.dtype)
    return _sliced_type(data, *(listed_dims(bound, "a bound") for bound in bounds), attrs.slice_mode, attrs.axes)


@register(
    "dyn.strided_slice",
    _dyn_slice_type,
    fusion=Fusion.INJECTIVE,
    moves_data=True,
    may_fail=lambda attrs, data, starts, stops, steps: steps.value is None,
)
def dyn_strided_slice(
    data: Array,
    starts: Array,
    stops: Array,
    steps: Array,
    *,
    axes: Ints | None = None,
    slice_mode: SliceMode = "end",
    begin: Ints | None = None,
    end: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    """`strided_slice` with bounds that are computed. Relay's text also writes them as attributes, as None."""
    return _sliced(data, starts.ravel().tolist(), stops.ravel().tolist(), steps.ravel().tolist(), slice_mode, axes)


def checked_indices(indices: Array, length: int) -> Array:
    """`indices`, which must lie in `[-length, length)`."""
    outside = indices[(indices < -length) | (indices >= length)]
    if outside.size:
        raise ExecutionError(f"the index {outside[0]} is out of range for an axis of size {length}")
    return indices.astype(np.int64, copy=False)


def _take_type(attrs: Attrs, data: TensorType, indices: TensorType) -> TensorType:
    require_dtype(indices, INTEGER_DTYPES, "the indices")
    if attrs.axis is None:
        return TensorType(indices.shape, data.dtype)
    axis = axis_of(attrs.axis, data.rank)
    batch = attrs.batch_dims + indices.rank * (attrs.batch_dims < 0)
    require(0 <= batch <= min(axis, indices.rank), f"batch_dims cannot be {attrs.batch_dims} with axis {axis}")
    agree_shapes(data.dims[:batch], indices.dims[:batch], "the batches")
    return TensorType([*data.dims[:axis], *indices.dims[batch:], *data.dims[axis + 1 :]], data.dtype)


@register(
    "take",
    _take_type,
    fusion=Fusion.INJECTIVE,
    moves_data=True,
    may_fail=lambda attrs, data, indices: attrs.mode == "fast" or data.size == 0,
)
def take(
    data: Array,
    indices: Array,
    *,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: Literal["clip", "wrap", "fast"] = "clip",
) -> Any:
    """Indices out of range are clipped or wrapped. With `mode="fast"` they are an error, and -1 is the last."""
    if axis is None:
        data, axis, batch_dims = data.ravel(), 0, 0
    axis, length = axis % data.ndim, data.shape[axis]
    if mode == "fast" or length == 0:
        indices = checked_indices(indices, length)
    else:
        wide = indices.astype(np.int64)
        indices = np.asarray(wide.clip(0, length - 1) if mode == "clip" else wide % length)
    batch = batch_dims + indices.ndim * (batch_dims < 0)
    if not batch:
        return data.take(indices, axis)
    result = np.empty((*data.shape[:axis], *indices.shape[batch:], *data.shape[axis + 1 :]), data.dtype)
    for position in np.ndindex(data.shape[:batch]):
        result[position] = data[position].take(indices[position], axis - batch)
    return result


def _gather_type(attrs: Attrs, data: TensorType, indices: TensorType) -> TensorType:
    require_dtype(indices, INTEGER_DTYPES, "the indices")
    require_rank(indices, data.rank, "the indices")
    gathered = axis_of(attrs.axis or 0, data.rank)
    for axis, (have, want) in enumerate(zip(data.dims, indices.dims, strict=True)):
        fits = axis == gathered or not is_nonnegative(want - have - 1)
        require(fits, f"along axis {axis} there are more indices than data: {want} exceeds {have}")
    return TensorType(indices.shape, data.dtype)


@register("gather", _gather_type, fusion=Fusion.INJECTIVE, moves_data=True, may_fail=always)
def gather(data: Array, indices: Array, *, axis: int | None = None) -> Any:
    """`result[i, j] = data[indices[i, j], j]` for axis 0, and so on."""
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[axis or 0] = checked_indices(indices, data.shape[axis or 0])
    return data[tuple(positions)]


def _gather_nd_type(attrs: Attrs, data: TensorType, indices: TensorType) -> TensorType:
    require_dtype(indices, INTEGER_DTYPES, "the indices")
    require(
        0 <= attrs.batch_dims < indices.rank,
        f"indices of rank {indices.rank} cannot have {attrs.batch_dims} batch axes",
    )
    depth = indices.dims[0] if isinstance(indices.dims[0], int) else attrs.index_rank
    if depth is None:
        return TensorType(None, data.dtype)
    require(attrs.batch_dims + depth <= data.rank, f"{depth} indices are too many for rank {data.rank}")
    agree_shapes(data.dims[: attrs.batch_dims], indices.dims[1 : 1 + attrs.batch_dims], "the batches")
    return TensorType([*indices.dims[1:], *data.dims[attrs.batch_dims + depth :]], data.dtype)


@register("gather_nd", _gather_nd_type, fusion=Fusion.INJECTIVE, moves_data=True, may_fail=always)
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0, index_rank: int | None = None) -> Any:
    """The first axis of `indices` runs over the coordinates."""
    batches = np.indices(indices.shape[1:], sparse=True)[:batch_dims]
    coordinates = [
        checked_indices(np.asarray(row), size) for row, size in zip(indices, data.shape[batch_dims:], strict=False)
    ]
    return data[(*batches, *coordinates)]


@register("argwhere", lambda attrs, condition: TensorType([ANY, condition.rank], "int32"))
def argwhere(condition: Array) -> Array:
    return np.argwhere(condition)


def _pad_type(attrs: Attrs, data: TensorType, pad_value: TensorType) -> TensorType:
    widths = attrs.pad_width
    require(
        len(widths) == data.rank, f"there must be one pair of widths for each axis: {len(widths)} is not {data.rank}"
    )
    require(all(len(pair) == 2 for pair in widths), "each axis needs two widths")
    require_rank(pad_value, 0, "pad_value")
    return TensorType([dim + sum(pair) for dim, pair in zip(data.dims, widths, strict=True)], data.dtype)


@register("nn.pad", _pad_type, fusion=Fusion.INJECTIVE, flops=no_flops)
def pad(
    data: Array,
    pad_value: Array,
    *,
    pad_width: tuple[Ints, ...],
    pad_mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Array:
    """A negative width removes elements."""
    if not data.ndim:
        return data
    added = np.maximum(pad_width, 0)
    if pad_mode == "constant":
        padded = np.pad(data, added, constant_values=convert(pad_value, data.dtype))
    else:
        padded = np.pad(data, added, mode=pad_mode)
    kept = [
        slice(max(-before, 0), size + min(after, 0))
        for size, (before, after) in zip(padded.shape, pad_width, strict=True)
    ]
    return padded[tuple(kept)]

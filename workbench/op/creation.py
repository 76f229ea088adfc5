"""Operators that make tensors by filling or repeating."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from workbench.ir import (
    ANY,
    INTEGER_DTYPES,
    Array,
    Attrs,
    Dim,
    DType,
    DynamicDim,
    Fusion,
    Ints,
    TensorType,
    dim_max,
)
from workbench.op.define import register
from workbench.op.elementwise import convert
from workbench.op.relations import (
    agree,
    axis_of,
    like_first,
    listed_dims,
    no_flops,
    require,
    require_dtype,
    require_rank,
    same_dtype,
    with_dim,
)


def _filling(name: str, fill: int) -> None:
    def filled(*, shape: Ints, dtype: DType | None = None) -> Array:
        return np.full(shape, fill, dtype or "float32")

    def filled_like(data: Array) -> Array:
        return np.full_like(data, fill)

    options: dict[str, Any] = {"fusion": Fusion.ELEMENTWISE, "flops": no_flops}
    register(name, lambda attrs: TensorType(attrs.shape, attrs.dtype or "float32"), **options)(filled)
    register(f"{name}_like", like_first, **options)(filled_like)


_filling("zeros", 0)
_filling("ones", 1)


def _filled_type(fill_value: TensorType, shape: Sequence[Dim], dtype: str | None) -> TensorType:
    require_rank(fill_value, 0, "fill_value")
    return TensorType(shape, dtype or fill_value.dtype)


@register(
    "full",
    lambda attrs, fill_value: _filled_type(fill_value, attrs.shape, attrs.dtype),
    fusion=Fusion.ELEMENTWISE,
    moves_data=True,
)
def full(fill_value: Array, *, shape: Ints = (), dtype: DType | None = None) -> Array:
    return np.full(shape, convert(fill_value, dtype or fill_value.dtype))


@register(
    "dyn.full",
    lambda attrs, fill_value, sizes: _filled_type(fill_value, listed_dims(sizes, "the shape"), attrs.dtype),
    fusion=Fusion.ELEMENTWISE,
    moves_data=True,
)
def dyn_full(fill_value: Array, sizes: Array, *, dtype: DType | None = None, shape: Ints | None = None) -> Array:
    """`full` with a shape that is computed. Relay's text also writes `shape`, which is ignored."""
    return np.full(sizes.ravel().tolist(), convert(fill_value, dtype or fill_value.dtype))


@register(
    "full_like",
    lambda attrs, data, fill_value: _filled_type(fill_value, data.dims, data.dtype),
    fusion=Fusion.ELEMENTWISE,
    flops=no_flops,
)
def full_like(data: Array, fill_value: Array) -> Array:
    return np.full(data.shape, convert(fill_value, data.dtype))


def _broadcast_to_type(data: TensorType, shape: Sequence[Dim]) -> TensorType:
    require(data.rank <= len(shape), f"rank {data.rank} does not broadcast to rank {len(shape)}")
    result = list(shape)
    for axis, dim in enumerate(data.dims, len(shape) - data.rank):
        if isinstance(dim, int) and dim != 1:
            result[axis] = agree(dim, shape[axis], "a dimension that is not 1 and its target")
    return TensorType(result, data.dtype)


def _broadcasting(name: str, target: Callable[..., Sequence[Dim]]) -> Callable[..., Any]:
    return register(
        name,
        lambda attrs, data, *rest: _broadcast_to_type(data, target(attrs, *rest)),
        fusion=Fusion.BROADCAST,
        moves_data=True,
    )


@_broadcasting("broadcast_to", lambda attrs: attrs.shape)
def broadcast_to(data: Array, *, shape: Ints, dtype: DType | None = None) -> Array:
    return np.broadcast_to(data, shape)


@_broadcasting("broadcast_to_like", lambda attrs, like: like.dims)
def broadcast_to_like(data: Array, broadcast_type: Array) -> Array:
    return np.broadcast_to(data, broadcast_type.shape)


@_broadcasting("dyn.broadcast_to", lambda attrs, sizes: listed_dims(sizes, "the shape"))
def dyn_broadcast_to(data: Array, sizes: Array, *, shape: Ints | None = None, dtype: DType | None = None) -> Array:
    return np.broadcast_to(data, sizes.ravel().tolist())


def _tiled_type(data: TensorType, reps: Sequence[Dim]) -> TensorType:
    pairs = zip_longest(reversed(data.dims), reversed(reps), fillvalue=1)
    return TensorType([dim * count for dim, count in pairs][::-1], data.dtype)


@register("tile", lambda attrs, data: _tiled_type(data, attrs.reps), fusion=Fusion.BROADCAST, moves_data=True)
def tile(data: Array, *, reps: Ints) -> Array:
    return np.tile(data, reps)


@register(
    "dyn.tile",
    lambda attrs, data, counts: _tiled_type(data, listed_dims(counts, "reps")),
    fusion=Fusion.INJECTIVE,
    moves_data=True,
)
def dyn_tile(data: Array, counts: Array, *, reps: Ints | None = None) -> Array:
    return np.tile(data, counts.ravel().tolist())


def _repeat_type(attrs: Attrs, data: TensorType) -> TensorType:
    axis = axis_of(attrs.axis or 0, data.rank)
    return TensorType(with_dim(data.dims, axis, data.dims[axis] * attrs.repeats), data.dtype)


@register("repeat", _repeat_type, fusion=Fusion.BROADCAST, moves_data=True)
def repeat(data: Array, *, repeats: int, axis: int | None = None) -> Array:
    return np.repeat(data, repeats, axis or 0)


def _range_length(start: Any, stop: Any, step: Any) -> Any:
    require(step != 0, "the step is zero")
    if isinstance(step, DynamicDim):
        return ANY
    if any(isinstance(bound, float) for bound in (start, stop, step)):
        is_known = not isinstance(start, DynamicDim) and not isinstance(stop, DynamicDim)
        return max(math.ceil((stop - start) / step), 0) if is_known else ANY
    distance = stop - start if step > 0 else start - stop
    return dim_max((distance + abs(step) - 1) // abs(step), 0)


def _arange_type(attrs: Attrs, *bounds: TensorType) -> TensorType:
    for bound in bounds:
        agree(bound.size, 1, "a bound's size and 1")
    length = _range_length(*(bound.value[0] if bound.value else ANY for bound in bounds))
    return TensorType([length], attrs.dtype or same_dtype(*bounds))


@register("arange", _arange_type, may_fail=lambda attrs, *bounds: any(bound.value is None for bound in bounds))
def arange(
    first: Array,
    limit: Array,
    delta: Array,
    *,
    dtype: DType | None = None,
    start: Any = None,
    stop: Any = None,
    step: Any = None,
) -> Any:
    """From `first` up to `limit`. Relay's text repeats the inputs as attributes, which are ignored."""
    length = _range_length(first.item(), limit.item(), delta.item())
    counting = np.float32 if delta.dtype == np.float16 else delta.dtype  # float16 cannot count past 2048.
    return first.reshape(()).astype(counting) + np.arange(length).astype(counting) * delta.reshape(()).astype(counting)


def _one_hot_type(attrs: Attrs, indices: TensorType, on_value: TensorType, off_value: TensorType) -> TensorType:
    require_dtype(indices, INTEGER_DTYPES, "the indices")
    require_rank(on_value, 0, "on_value")
    require_rank(off_value, 0, "off_value")
    shape = list(indices.dims)
    shape.insert(axis_of(attrs.axis, indices.rank + 1), attrs.depth)
    return TensorType(shape, attrs.dtype or same_dtype(on_value, off_value))


@register("one_hot", _one_hot_type, fusion=Fusion.OUT_ELEMENTWISE_FUSABLE)
def one_hot(
    indices: Array, on_value: Array, off_value: Array, *, depth: int = 1, axis: int = -1, dtype: DType | None = None
) -> Array:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on_value, off_value), -1, axis)

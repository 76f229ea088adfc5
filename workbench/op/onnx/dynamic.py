"""Operators whose axes, shape or padding are computed. Their relations read whatever is known of those."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from workbench.ir import ANY, INTEGER_DTYPES, Array, Attrs, Dim, Fusion, Ints, TensorType, get_op
from workbench.op.define import register
from workbench.op.indexing import pad
from workbench.op.relations import (
    UnknownLength,
    agree,
    agree_shapes,
    axes_of,
    broadcast_shapes,
    known_ints,
    listed_dims,
    require,
    require_dtype,
    require_rank,
)
from workbench.op.result_type import result_type

Reduction = Literal["sum", "mean", "prod", "max", "min"]


def known_axes(axes: TensorType) -> list[int] | None:
    """The entries of an integer vector if they are known, as they are of any that is empty."""
    return [] if axes.size == 0 else known_ints(axes)


def _count(axes: TensorType) -> int:
    return len(listed_dims(axes, "the axes"))


def _has_unknown_axes(attrs: Attrs, data: TensorType, axes: TensorType) -> bool:
    return known_axes(axes) is None


def _widened_type(attrs: Attrs, data: TensorType) -> TensorType:
    if attrs.axes is None:
        return TensorType(None, data.dtype)
    axes = axes_of(attrs.axes, data.rank)
    return TensorType([ANY if axis in axes else dim for axis, dim in enumerate(data.dims)], data.dtype)


@register("widen", _widened_type, flops=lambda *ignored: 0, is_foldable=False)
def widen(data: Array, *, axes: Ints | None = None) -> Array:
    """`data`, with a type that forgets the sizes of `axes`, or the rank. So an `if` can join unlike shapes."""
    return data


@register(
    "dyn.expand",
    lambda attrs, data, shape: TensorType(broadcast_shapes(data.dims, listed_dims(shape, "the shape")), data.dtype),
    fusion=Fusion.BROADCAST,
    moves_data=True,
)
def expand(data: Array, shape: Array) -> Array:
    """`data` broadcast together with `shape`, in which a 1 keeps the data's own size."""
    return np.broadcast_to(data, np.broadcast_shapes(data.shape, tuple(shape.ravel().tolist())))


def _squeezed_type(attrs: Attrs, data: TensorType, axes: TensorType) -> TensorType:
    if (known := known_axes(axes)) is None:
        require(_count(axes) <= data.rank, f"rank {data.rank} has too few axes")
        return TensorType([ANY] * (data.rank - _count(axes)), data.dtype)
    removed = axes_of(known, data.rank)
    for axis in removed:
        agree(data.dims[axis], 1, f"axis {axis} and a squeezed axis")
    return TensorType([dim for axis, dim in enumerate(data.dims) if axis not in removed], data.dtype)


@register("dyn.squeeze", _squeezed_type, fusion=Fusion.INJECTIVE, moves_data=True, may_fail=_has_unknown_axes)
def squeeze(data: Array, axes: Array) -> Array:
    """`squeeze` of axes that are computed."""
    return data.squeeze(tuple(axes.ravel().tolist()))


def _unsqueezed_type(attrs: Attrs, data: TensorType, axes: TensorType) -> TensorType:
    rank, known = data.rank + _count(axes), known_axes(axes)
    if known is None:
        return TensorType([ANY] * rank, data.dtype)
    added, dims = axes_of(known, rank), iter(data.dims)
    return TensorType([1 if axis in added else next(dims) for axis in range(rank)], data.dtype)


@register("dyn.unsqueeze", _unsqueezed_type, fusion=Fusion.INJECTIVE, moves_data=True, may_fail=_has_unknown_axes)
def unsqueeze(data: Array, axes: Array) -> Array:
    """`data` with new axes of size 1, at these positions of the result."""
    return np.expand_dims(data, tuple(axes.ravel().tolist()))


def reduction_attrs(axes: Sequence[int], keepdims: bool, empty_is_all: bool) -> dict[str, Any]:
    return {"axis": None if empty_is_all and not axes else tuple(axes), "keepdims": keepdims}


def _reduced_type(attrs: Attrs, data: TensorType, axes: TensorType) -> Any:
    if (known := known_axes(axes)) is not None:
        static = get_op(attrs.kind)
        options = reduction_attrs(known, attrs.keepdims, attrs.empty_is_all)
        return result_type(static, static.attrs_class.make(**options), [data])
    if attrs.keepdims:
        return TensorType([1 if dim == 1 else ANY for dim in data.dims], data.dtype)
    if _count(axes) > data.rank:
        raise UnknownLength
    return TensorType([ANY] * (data.rank - _count(axes)), data.dtype)


@register("dyn.reduce", _reduced_type, flops=lambda attrs, result, data, axes: data.size, may_fail=_has_unknown_axes)
def reduce(
    data: Array, axes: Array, *, kind: Reduction = "sum", keepdims: bool = False, empty_is_all: bool = True
) -> Any:
    """A reduction over axes that are computed."""
    return get_op(kind).definition.reference(data, **reduction_attrs(axes.ravel().tolist(), keepdims, empty_is_all))


def _padded_type(attrs: Attrs, data: TensorType, widths: TensorType, pad_value: TensorType) -> TensorType:
    require_dtype(widths, INTEGER_DTYPES, "the widths")
    agree_shapes(widths.dims, [data.rank, 2], "the widths and one pair for each axis")
    require_rank(pad_value, 0, "pad_value")
    known: Sequence[Dim] = widths.value or [ANY] * (2 * data.rank)
    return TensorType([dim + known[2 * axis] + known[2 * axis + 1] for axis, dim in enumerate(data.dims)], data.dtype)


@register(
    "dyn.nn.pad",
    _padded_type,
    fusion=Fusion.INJECTIVE,
    flops=lambda *ignored: 0,
    may_fail=lambda attrs, data, widths, pad_value: known_ints(widths) is None,
)
def dyn_pad(
    data: Array,
    widths: Array,
    pad_value: Array,
    *,
    pad_mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Any:
    """`nn.pad` by widths that are computed, as one pair for each axis."""
    return pad.definition.reference(data, pad_value, pad_width=widths.tolist(), pad_mode=pad_mode)

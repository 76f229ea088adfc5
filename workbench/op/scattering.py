"""Operators that write or mask elements by position."""

from typing import Any, Literal

import numpy as np

from workbench.ir import INTEGER_DTYPES, Array, Attrs, Fusion, TensorType, is_nonnegative
from workbench.op.define import register
from workbench.op.indexing import checked_indices
from workbench.op.relations import (
    agree,
    agree_shapes,
    always,
    axis_of,
    no_flops,
    require,
    require_dtype,
    require_rank,
    same_dtype,
)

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


@register("trilu", _trilu_type, fusion=Fusion.INJECTIVE, flops=no_flops)
def trilu(data: Array, k: Array, *, upper: bool = True) -> Array:
    """The upper or lower triangles from diagonal `k`, with zeros elsewhere."""
    diagonal = np.arange(data.shape[-1]) - np.arange(data.shape[-2])[:, None]
    return np.where(diagonal >= k.item() if upper else diagonal <= k.item(), data, data.dtype.type(0))

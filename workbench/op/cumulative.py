"""Cumulative sums and products."""

from typing import Literal

import numpy as np

from workbench.ir import Array, Attrs, DType, TensorType
from workbench.op.define import register
from workbench.op.linear import accumulating
from workbench.op.relations import NUMBER_DTYPES, agree, always, axis_of, require, require_dtype


def _running(kind: str, data: Array, axis: int, exclusive: bool) -> Array:
    combine, identity = (np.add, 0) if kind == "sum" else (np.multiply, 1)
    (data,) = accumulating(None, np.moveaxis(data, axis, 0))
    if exclusive:
        data = np.concatenate([np.full_like(data[:1], identity), data[:-1]])
    return np.moveaxis(combine.accumulate(data, 0, data.dtype), 0, axis)


def _running_type(attrs: Attrs, data: TensorType) -> TensorType:
    dtype = attrs.dtype or data.dtype
    require(dtype != "bool", "the totals cannot be bool; give a dtype")
    if attrs.axis is None:
        return TensorType([data.size], dtype)
    axis_of(attrs.axis, data.rank)
    return TensorType(data.shape, dtype)


def _define_running(kind: str) -> None:
    @register(f"cum{kind}", _running_type)
    def running(data: Array, *, axis: int | None = None, dtype: DType | None = None, exclusive: bool = False) -> Array:
        """Running totals along `axis`, or through all elements. An `exclusive` total leaves its own element out."""
        data = data.astype(dtype or data.dtype, copy=False)
        return _running(kind, data.ravel() if axis is None else data, axis or 0, exclusive)


_define_running("sum")
_define_running("prod")


def _cumulative_type(attrs: Attrs, data: TensorType, axis: TensorType) -> TensorType:
    require_dtype(data, NUMBER_DTYPES)
    agree(axis.size, 1, "the size of the axis and 1")
    return TensorType(data.shape, data.dtype)


@register("dyn.cumulative", _cumulative_type, may_fail=always)
def cumulative(
    data: Array, axis: Array, *, kind: Literal["sum", "prod"] = "sum", exclusive: bool = False, reverse: bool = False
) -> Array:
    """`cumsum` or `cumprod` along an axis that is computed, from either end."""
    along = axis_of(axis.item(), data.ndim)
    if reverse:
        return np.flip(_running(kind, np.flip(data, along), along, exclusive), along)
    return _running(kind, data, along, exclusive)

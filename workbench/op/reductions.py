"""Operators that reduce the elements along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.ir import (
    DTYPES,
    FLOAT_DTYPES,
    Array,
    Attrs,
    Dim,
    Expr,
    Fusion,
    Ints,
    Op,
    TensorType,
    Type,
    product,
)
from workbench.numerics.dtypes import is_float, working_dtype
from workbench.op.define import register
from workbench.op.expansion import NotKnownYet, call, sizes, type_of
from workbench.op.formulas import formula, rounded_like, widened
from workbench.op.linear import accumulating
from workbench.op.relations import NUMBER_DTYPES, axes_of, require, require_dtype, same_dtype


def reduced_axes(axis: Ints | None, exclude: bool, rank: int) -> tuple[int, ...]:
    """The axes that a reduction removes, in order. None means all of them."""
    if axis is None:
        return tuple(range(rank))
    named = axes_of(axis, rank)
    return tuple(each for each in range(rank) if (each in named) != exclude)


def _reduced_type(attrs: Attrs, data: TensorType, dtype: str) -> TensorType:
    axes = reduced_axes(attrs.axis, attrs.exclude, data.rank)
    kept = [1 if axis in axes else dim for axis, dim in enumerate(data.dims) if attrs.keepdims or axis not in axes]
    return TensorType(kept, dtype)


def _input_size(attrs: Attrs, result: Type, data: TensorType, *rest: Type) -> Dim:
    return data.size


def _reduction(name: str, fn: Callable[[Array, Ints, bool], Any], dtypes: tuple[str, ...], **options: Any) -> Op:
    def relation(attrs: Attrs, data: TensorType) -> TensorType:
        require_dtype(data, dtypes)
        return _reduced_type(attrs, data, data.dtype)

    def reference(data: Array, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False) -> Any:
        return fn(data, reduced_axes(axis, exclude, data.ndim), keepdims)

    return register(name, relation, fusion=Fusion.REDUCE, flops=_input_size, **options)(reference)


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The lowest and highest values, which an empty maximum and minimum give."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def widest(dtype: np.dtype[Any]) -> Any:
    """The type of the same kind in which a long sum is safest."""
    return np.float64 if is_float(dtype) else np.uint64 if dtype.kind == "u" else np.int64


def _sum(data: Array, axes: Ints, keepdims: bool) -> Any:
    """NumPy sums an outer axis in order, where a float32 total stops growing at 2**24 times its terms."""
    return data.sum(axes, keepdims=keepdims, dtype=widest(data.dtype))


def _mean(data: Array, axes: Ints, keepdims: bool) -> Any:
    total, count = _sum(data, axes, keepdims), int(np.prod([data.shape[axis] for axis in axes]))
    if is_float(data.dtype):
        return total / count
    return (total - np.fmod(total, max(count, 1))) // max(count, 1)


def _product_values(attrs: Attrs, data: TensorType) -> list[Dim] | None:
    return None if data.value is None or data.dtype not in ("int32", "int64") else [product(data.value)]


_reduction("sum", _sum, NUMBER_DTYPES)
_reduction("mean", _mean, NUMBER_DTYPES)
_reduction(
    "prod",
    lambda data, axes, keep: data.prod(axes, working_dtype(data.dtype), keepdims=keep),
    NUMBER_DTYPES,
    values=_product_values,
)
_reduction("max", lambda data, axes, keep: data.max(axes, keepdims=keep, initial=extremes(data.dtype)[0]), DTYPES)
_reduction("min", lambda data, axes, keep: data.min(axes, keepdims=keep, initial=extremes(data.dtype)[1]), DTYPES)
_reduction("all", lambda data, axes, keep: data.all(axes, keepdims=keep), ("bool",))
_reduction("any", lambda data, axes, keep: data.any(axes, keepdims=keep), ("bool",))


def _variance_type(attrs: Attrs, data: TensorType, mean: TensorType) -> TensorType:
    require_dtype(data, FLOAT_DTYPES)
    require(mean.rank == data.rank, f"the mean must keep its axes: rank {mean.rank} is not {data.rank}")
    return _reduced_type(attrs, data, same_dtype(data, mean))


@register("variance", _variance_type, fusion=Fusion.REDUCE, flops=lambda attrs, result, data, mean: 3 * data.size)
def variance(
    data: Array,
    mean: Array,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Any:
    axes = reduced_axes(axis, exclude, data.ndim)
    data, mean = accumulating(None, data, mean)
    return _sum(np.square(data - mean), axes, keepdims) / (int(np.prod([data.shape[each] for each in axes])) - unbiased)


@formula("variance")
def _variance_formula(
    data: Expr, mean: Expr, *, axis: Ints | None, keepdims: bool, exclude: bool, unbiased: bool
) -> Expr:
    axes, centred = reduced_axes(axis, exclude, type_of(data).rank), call("subtract", data, mean)
    if type_of(centred).dims != type_of(data).dims:
        raise NotKnownYet
    squares = call("multiply", centred, centred)
    if not unbiased:
        return call("mean", squares, axis=axes, keepdims=keepdims)
    [count] = sizes([product(type_of(data).dims[each] for each in axes)])
    return rounded_like(call("divide", widened(call("sum", squares, axis=axes, keepdims=keepdims)), count - 1), data)


def _arg_reduction(name: str, fn: Callable[..., Any]) -> Op:
    def relation(attrs: Attrs, data: TensorType) -> TensorType:
        sizes = [data.dims[axis] for axis in reduced_axes(attrs.axis, attrs.exclude, data.rank)]
        require(0 not in sizes, "an empty axis has no extreme")
        return _reduced_type(attrs, data, "int32")

    def reference(
        data: Array,
        *,
        axis: Ints | None = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
    ) -> Any:
        """Over several axes, the index counts through them in row-major order."""
        axes = reduced_axes(axis, exclude, data.ndim)
        kept = [each for each in range(data.ndim) if each not in axes]
        length = int(np.prod([data.shape[each] for each in axes]))
        rows = data.transpose(*kept, *axes).reshape(*(data.shape[each] for each in kept), length)
        index = length - 1 - fn(rows[..., ::-1], axis=-1) if select_last_index else fn(rows, axis=-1)
        return np.expand_dims(index, axes) if keepdims else index

    return register(name, relation, fusion=Fusion.REDUCE, flops=_input_size)(reference)


_arg_reduction("argmax", np.argmax)
_arg_reduction("argmin", np.argmin)

"""Relay's operators that are short formulas of others."""

import math
from collections.abc import Sequence
from typing import Any

from workbench.ir import FLOAT_DTYPES, Attrs, Dim, DType, Expr, Fusion, Ints, TensorType, const, product
from workbench.op.expansion import NotKnownYet, call, cast, chain, define, sizes, type_of
from workbench.op.formulas import rounded_like, widened
from workbench.op.relations import agree, axes_of, no_flops, require, require_dtype, require_rank, same_dtype


def _standing_for(name: str, exact: str) -> None:
    def definition(data: Expr) -> Expr:
        return call(exact, data)

    definition.__doc__ = f"`{exact}`, which TVM approximates under this name."
    define(name, fusion=Fusion.ELEMENTWISE)(definition)


for _name in ("exp", "tanh", "erf"):
    _standing_for(f"fast_{_name}", _name)


@define("nn.fast_softmax", fusion=Fusion.OUT_ELEMENTWISE_FUSABLE)
def fast_softmax(data: Expr, *, axis: int = -1) -> Expr:
    """`nn.softmax`, which TVM approximates under this name."""
    return call("nn.softmax", data, axis=axis)


def _logarithm(base: int) -> None:
    @define(f"log{base}", fusion=Fusion.ELEMENTWISE, domain=lambda attrs, data: ~(data < 0))
    def logarithm(data: Expr) -> Expr:
        require_dtype(type_of(data), FLOAT_DTYPES)
        # In float64, so that a power of the base gives a whole number in the narrower dtypes.
        return cast(call("divide", call("log", cast(data, "float64")), math.log(base)), type_of(data).dtype)


_logarithm(2)
_logarithm(10)


@define("isfinite", fusion=Fusion.ELEMENTWISE)
def isfinite(data: Expr) -> Expr:
    return call("logical_not", call("logical_or", call("isnan", data), call("isinf", data)))


def _divides_integers(attrs: Attrs, lhs: TensorType, rhs: TensorType) -> bool:
    return rhs.dtype not in FLOAT_DTYPES


@define("trunc_divide", fusion=Fusion.BROADCAST, may_fail=_divides_integers)
def trunc_divide(lhs: Expr, rhs: Expr) -> Expr:
    return call("trunc", call("divide", lhs, rhs))


@define("trunc_mod", fusion=Fusion.BROADCAST, may_fail=_divides_integers)
def trunc_mod(lhs: Expr, rhs: Expr) -> Expr:
    return call("mod", lhs, rhs)


@define("ndarray_size", flops=no_flops, values=lambda attrs, data: [product(data.dims)])
def ndarray_size(data: Expr, *, dtype: DType | None = None) -> Expr:
    return cast(call("prod", call("shape_of", data, dtype="int64")), dtype or "int32")


@define("sort")
def sort(data: Expr, *, axis: int = -1, is_ascend: bool = True) -> Expr:
    return call("topk", data, k=0, axis=axis, ret_type="values", is_ascend=is_ascend)


@define("nn.l2_normalize", fusion=Fusion.OUT_ELEMENTWISE_FUSABLE)
def l2_normalize(data: Expr, *, eps: float, axis: Ints | None = None) -> Expr:
    wide = widened(data)
    squares = call("sum", call("multiply", wide, wide), axis=axis, keepdims=True)
    return rounded_like(call("divide", wide, call("sqrt", call("maximum", squares, eps))), data)


@define("nn.cross_entropy_with_logits")
def cross_entropy_with_logits(predictions: Expr, targets: Expr) -> Expr:
    """The mean over the batch of `-sum(predictions * targets)`, where `predictions` are logarithms already."""
    require_rank(type_of(predictions), 2, "the predictions")
    same_dtype(type_of(predictions), type_of(targets))
    terms = call("multiply", widened(predictions), widened(targets))
    return rounded_like(call("negative", call("mean", call("sum", terms, axis=1))), predictions)


@define("nn.cross_entropy", domain=lambda attrs, predictions, targets: not (predictions < 0).any())
def cross_entropy(predictions: Expr, targets: Expr) -> Expr:
    """The mean over the batch of `-sum(log(predictions) * targets)`."""
    return call("nn.cross_entropy_with_logits", call("log", predictions), targets)


def _sliced_axes(data: TensorType, like: TensorType, axes: Ints | None) -> list[int]:
    found = axes_of(axes, data.rank) if axes else list(range(min(data.rank, like.rank)))
    require(max(found, default=-1) < like.rank, f"shape_like has no axis {max(found, default=0)}")
    for have, want in ((data.dims[axis], like.dims[axis]) for axis in found):
        is_known = isinstance(have, int) and isinstance(want, int)
        require(not is_known or want <= have, f"a slice of {want} does not fit in {have}")  # type: ignore[operator]
    return found


def _slice_like_type(attrs: Attrs, data: TensorType, like: TensorType) -> TensorType:
    axes = _sliced_axes(data, like, attrs.axes)
    return TensorType([like.dims[axis] if axis in axes else dim for axis, dim in enumerate(data.dims)], data.dtype)


@define("slice_like", _slice_like_type, fusion=Fusion.INJECTIVE, flops=no_flops)
def slice_like(data: Expr, shape_like: Expr, *, axes: Ints | None = None) -> Expr:
    """The start of `data`, as long as `shape_like` along `axes`, or along all that both have."""
    sliced = _sliced_axes(type_of(data), type_of(shape_like), axes)
    sizes([type_of(data).dims[axis] for axis in sliced])  # Otherwise a slice that is too long would go unnoticed.
    ends = sizes([type_of(shape_like).dims[axis] for axis in sliced])
    return call("strided_slice", data, begin=[0] * len(ends), end=ends, axes=sliced)


def _collapsed_type(data: TensorType, shape: Sequence[Dim]) -> TensorType:
    require(len(shape) <= data.rank, f"rank {data.rank} does not collapse to rank {len(shape)}")
    for have, want in zip(reversed(data.dims), reversed(shape), strict=False):
        if want != 1:
            agree(have, want, "a dimension and its target that is not 1")
    return TensorType(shape, data.dtype)


def _collapsed(data: Expr, shape: Sequence[Dim]) -> Expr:
    dims = type_of(data).dims
    extra = len(dims) - len(shape)
    pairs = list(enumerate(zip(dims[extra:], shape, strict=True), extra))
    if any(not isinstance(want, int) and (have != want or str(want) == "?") for _, (have, want) in pairs):
        raise NotKnownYet  # It may turn out to be 1.
    if ones := [axis for axis, (have, want) in pairs if want == 1 and have != 1]:
        data = call("sum", data, axis=ones, keepdims=True)
    return call("sum", data, axis=range(extra)) if extra else data


_COLLAPSE: dict[str, Any] = {"fusion": Fusion.REDUCE, "flops": lambda attrs, result, data, *rest: data.size}


@define("collapse_sum_like", lambda attrs, data, like: _collapsed_type(data, like.dims), **_COLLAPSE)
def collapse_sum_like(data: Expr, collapse_type: Expr) -> Expr:
    """`data`, summed over the axes along which `collapse_type` would broadcast to it."""
    return _collapsed(data, type_of(collapse_type).dims)


@define("collapse_sum_to", lambda attrs, data, target: _collapsed_type(data, attrs.shape), **_COLLAPSE)
def collapse_sum_to(data: Expr, target: Expr, *, shape: Ints, dtype: DType | None = None) -> Expr:
    """`collapse_sum_like` for a tensor of `shape`, which Relay also passes as `target`."""
    return _collapsed(data, shape)


def scaled_by_fixed_point(data: Expr, multiplier: Expr, shift: Expr, ties_away: bool = False) -> Expr:
    """`data * multiplier / 2**shift` to the nearest integer, in int64. Ties go up, or away from zero."""
    wide = call("multiply", cast(data, "int64"), multiplier)
    shift = call("clip", shift, a_min=1, a_max=63)
    half: Expr = call("left_shift", 1, call("subtract", shift, 1))
    if ties_away:
        half = call("subtract", half, cast(call("less", wide, 0), "int64"))
    return chain(wide, ("add", half), ("right_shift", shift))


@define("fixed_point_multiply", fusion=Fusion.ELEMENTWISE)
def fixed_point_multiply(data: Expr, *, multiplier: int, shift: int) -> Expr:
    """`data * multiplier * 2**(shift - 31)`, with ties rounded up."""
    require_dtype(type_of(data), ("int32", "int64", "int16", "int8", "uint8"))
    scaled = scaled_by_fixed_point(data, const(multiplier, "int64"), const(31 - shift, "int64"))
    return cast(scaled, type_of(data).dtype)


@define("fixed_point_multiply_per_axis", fusion=Fusion.BROADCAST)
def fixed_point_multiply_per_axis(
    data: Expr,
    multiplier: Expr,
    left_shift: Expr,
    right_shift: Expr,
    *,
    is_lshift_required: bool = False,
    is_rshift_required: bool = False,
    axes: Ints,
) -> Expr:
    """`fixed_point_multiply` with a multiplier and shifts for each position along `axes`."""
    dims, listed = type_of(data).dims, axes_of(axes, type_of(data).rank)

    def spread(parameter: Expr) -> Expr:
        wide = cast(parameter, "int64")
        for axis in (axis for axis in range(len(dims)) if axis not in listed):
            wide = call("expand_dims", wide, axis=axis)
        return wide

    shift: Expr = call("add", spread(right_shift), 31)
    if is_lshift_required:
        shift = call("subtract", shift, spread(left_shift))
    return cast(scaled_by_fixed_point(data, spread(multiplier), shift), type_of(data).dtype)

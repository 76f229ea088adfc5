"""The `dyn.*` operators, whose axes, shape or padding are inputs. Their relations use what is known of those."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from workbench.ir import (
    ANY,
    INTEGER_DTYPES,
    Array,
    Attrs,
    Dim,
    DType,
    Expr,
    Fusion,
    Ints,
    TensorType,
    TupleType,
    Type,
    get_op,
)
from workbench.op.define import register
from workbench.op.expansion import NotKnownYet, call, contents, define, type_of
from workbench.op.indexing import pad
from workbench.op.relations import (
    UnknownLength,
    agree,
    agree_shapes,
    always,
    axes_of,
    axis_of,
    broadcast_shapes,
    known_ints,
    listed_dims,
    no_flops,
    require,
    require_dtype,
    require_rank,
    with_dim,
)
from workbench.op.resample import Coordinates, Method, Rounding
from workbench.op.result_type import result_type
from workbench.op.window import rearranged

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


@register("widen", _widened_type, flops=no_flops, is_foldable=False)
def widen(data: Array, *, axes: Ints | None = None) -> Array:
    """`data`, with a type that forgets the sizes of `axes`, or the rank. An `if` can then join unlike shapes."""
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
    flops=no_flops,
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


# Relay's dynamic operators, each defined as the static one with some attributes read from inputs


def _numbers(tensor: Expr) -> list[Any]:
    known = type_of(tensor).value
    if known is None or not all(isinstance(item, int | float) for item in known):
        raise NotKnownYet
    return list(known)


def _number(tensor: Expr) -> Any:
    agree(type_of(tensor).size, 1, "the size of a computed attribute and 1")
    return _numbers(tensor)[0]


def _filling(name: str) -> None:
    def relation(attrs: Attrs, sizes: TensorType) -> TensorType:
        return TensorType(listed_dims(sizes, "the shape"), attrs.dtype or "float32")

    @define(f"dyn.{name}", relation, fusion=Fusion.ELEMENTWISE, flops=no_flops, may_fail=always)
    def filled(sizes: Expr, *, dtype: DType | None = None) -> Expr:
        return call(name, shape=contents(sizes), dtype=dtype)


_filling("zeros")
_filling("ones")


def _expanded_type(attrs: Attrs, data: TensorType, position: TensorType) -> TensorType:
    return TensorType([ANY] * (data.rank + attrs.num_newaxis), data.dtype)


@define("dyn.expand_dims", _expanded_type, fusion=Fusion.INJECTIVE, flops=no_flops, may_fail=always)
def expand_dims(data: Expr, position: Expr, *, num_newaxis: int = 1) -> Expr:
    return call("expand_dims", data, axis=_number(position), num_newaxis=num_newaxis)


def _one_hot_type(attrs: Attrs, indices: TensorType, on_value: TensorType, *rest: TensorType) -> TensorType:
    shape = list(indices.dims)
    shape.insert(axis_of(attrs.axis, indices.rank + 1), ANY)
    return TensorType(shape, attrs.dtype or on_value.dtype)


@define("dyn.one_hot", _one_hot_type, fusion=Fusion.OUT_ELEMENTWISE_FUSABLE, may_fail=always)
def one_hot(
    indices: Expr, on_value: Expr, off_value: Expr, count: Expr, *, axis: int = -1, dtype: DType | None = None
) -> Expr:
    return call("one_hot", indices, on_value, off_value, depth=_number(count), axis=axis, dtype=dtype)


def _topk_type(attrs: Attrs, data: TensorType, count: TensorType) -> Type:
    shape = with_dim(data.dims, axis_of(attrs.axis, data.rank), ANY)
    values, indices = TensorType(shape, data.dtype), TensorType(shape, attrs.dtype or "int32")
    return {"both": TupleType([values, indices]), "values": values, "indices": indices}[attrs.ret_type]


@define("dyn.topk", _topk_type, may_fail=always)
def topk(
    data: Expr,
    count: Expr,
    *,
    axis: int = -1,
    ret_type: Literal["both", "values", "indices"] = "both",
    is_ascend: bool = False,
    dtype: DType | None = None,
) -> Expr:
    return call("topk", data, k=_number(count), axis=axis, ret_type=ret_type, is_ascend=is_ascend, dtype=dtype)


def _resized_type(attrs: Attrs, data: TensorType, *rest: TensorType) -> TensorType:
    batch, channels, _, _ = rearranged(data.dims, attrs.layout, "NCHW")
    dtype = getattr(attrs, "out_dtype", None) or data.dtype
    return TensorType(rearranged([batch, channels, ANY, ANY], "NCHW", attrs.layout), dtype)


@define("dyn.image.resize2d", _resized_type, fusion=Fusion.INJECTIVE, may_fail=always)
def resize2d(
    data: Expr,
    sizes: Expr,
    region: Expr,
    *,
    layout: str = "NCHW",
    method: Method = "linear",
    coordinate_transformation_mode: Coordinates = "half_pixel",
    rounding_method: Rounding = "round",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: DType | None = None,
) -> Expr:
    attrs = {name: value for name, value in locals().items() if not isinstance(value, Expr)}
    roi = _numbers(region) if coordinate_transformation_mode == "tf_crop_and_resize" else None
    return call("image.resize2d", data, size=contents(sizes), roi=roi, **attrs)


@define("dyn.nn.upsampling", _resized_type, fusion=Fusion.INJECTIVE, may_fail=always)
def upsampling(
    data: Expr,
    vertical: Expr,
    horizontal: Expr,
    *,
    layout: str = "NCHW",
    method: Literal["nearest_neighbor", "bilinear", "bicubic"] = "nearest_neighbor",
    align_corners: bool = False,
) -> Expr:
    scales = {"scale_h": _number(vertical), "scale_w": _number(horizontal)}
    return call("nn.upsampling", data, **scales, layout=layout, method=method, align_corners=align_corners)

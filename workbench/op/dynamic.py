"""Relay's `dyn.*` operators that are their static twins, with some attributes as inputs."""

from typing import Any, Literal

from workbench.ir import ANY, Attrs, DType, Expr, Fusion, TensorType, TupleType, Type
from workbench.op.expansion import NotKnownYet, call, contents, define, type_of
from workbench.op.relations import agree, always, axis_of, listed_dims, with_dim
from workbench.op.resample import Coordinates, Method, Rounding
from workbench.op.window import rearranged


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

    @define(f"dyn.{name}", relation, fusion=Fusion.ELEMENTWISE, flops=lambda *ignored: 0, may_fail=always)
    def filled(sizes: Expr, *, dtype: DType | None = None) -> Expr:
        return call(name, shape=contents(sizes), dtype=dtype)


_filling("zeros")
_filling("ones")


def _expanded_type(attrs: Attrs, data: TensorType, position: TensorType) -> TensorType:
    return TensorType([ANY] * (data.rank + attrs.num_newaxis), data.dtype)


@define("dyn.expand_dims", _expanded_type, fusion=Fusion.INJECTIVE, flops=lambda *ignored: 0, may_fail=always)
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

"""Operators that change an image's resolution."""

from typing import Any, Literal

import numpy as np

from workbench.ir import ANY, Array, Attrs, Dim, DType, Floats, Fusion, Ints, TensorType
from workbench.op.define import register
from workbench.op.interpolation import filter_taps
from workbench.op.linear import accumulating
from workbench.op.relations import require
from workbench.op.window import layout_order, per_axis, rearranged

Method = Literal["nearest_neighbor", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "tf_crop_and_resize"
]
Rounding = Literal["", "round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


def _source_positions(old: int, new: int, mode: str, region: tuple[float, float]) -> Array:
    """Where along the old axis each new element lies."""
    index, scale = np.arange(new, dtype=np.float32), np.float32(old) / np.float32(max(new, 1))
    positions: Array
    if mode == "align_corners":
        positions = index * np.float32(old - 1) / np.float32(max(new - 1, 1))
    elif mode == "asymmetric":
        positions = index * scale
    elif mode == "tf_half_pixel_for_nn":
        positions = (index + 0.5) * scale
    elif mode == "tf_crop_and_resize":
        positions = (np.linspace(*region, new) if new > 1 else np.full(new, sum(region) / 2)) * (old - 1)
    else:
        positions = index * 0 if mode == "pytorch_half_pixel" and new == 1 else (index + 0.5) * scale - 0.5
    return positions


def _nearest(positions: Array, rounding: str) -> Any:
    if rounding in ("floor", "ceil"):
        return np.floor(positions + 1e-5) if rounding == "floor" else np.ceil(positions - 1e-5)
    return np.ceil(positions - 0.5) if rounding == "round_prefer_floor" else np.floor(positions + 0.5)


def _interpolated(data: Array, axis: int, positions: Array, method: str, alpha: float, exclude_outside: bool) -> Any:
    sources, weights = filter_taps(data.shape[axis], positions, method, alpha, 1, exclude_outside and method == "cubic")
    gathered = np.moveaxis(data, axis, -1)[..., sources]
    return np.moveaxis((gathered * weights.astype(np.result_type(data.dtype, np.float32))).sum(-1), -1, axis)


def _with_image_size(data: TensorType, layout: str, channels: Dim, height: Dim, width: Dim, dtype: str) -> TensorType:
    batch = rearranged(data.dims, layout, "NCHW")[0]
    return TensorType(rearranged([batch, channels, height, width], "NCHW", layout), dtype)


def _resize_type(attrs: Attrs, data: TensorType) -> TensorType:
    require(attrs.size, "the attribute size is needed")
    height, width = per_axis(attrs.size, 2, "size")
    channels = rearranged(data.dims, attrs.layout, "NCHW")[1]
    return _with_image_size(data, attrs.layout, channels, height, width, attrs.out_dtype or data.dtype)


@register("image.resize2d", _resize_type, fusion=Fusion.INJECTIVE)
def resize2d(
    data: Array,
    *,
    size: Ints | None = None,
    roi: Floats | None = None,
    layout: str = "NCHW",
    method: Method = "linear",
    coordinate_transformation_mode: Coordinates = "half_pixel",
    rounding_method: Rounding = "round",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: DType | None = None,
) -> Array:
    mode, box = coordinate_transformation_mode, roi or (0.0, 0.0, 0.0, 0.0)
    rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
    for index, (axis, new) in enumerate(
        zip(layout_order(layout, "NCHW")[2:], per_axis(size or (), 2, "size"), strict=True)
    ):
        old = data.shape[axis]
        positions = _source_positions(old, new, mode, (box[index], box[index + 2]))
        if method == "nearest_neighbor":
            data = data.take(_nearest(positions, rounding).clip(0, old - 1).astype(np.int64), axis)
        else:
            data = _interpolated(accumulating(None, data)[0], axis, positions, method, cubic_alpha, bool(cubic_exclude))
        if mode == "tf_crop_and_resize":
            np.moveaxis(data, axis, 0)[(positions < 0) | (positions > old - 1)] = extrapolation_value
    return data


def _scaled(dim: Dim, scale: float) -> Any:
    if scale.is_integer():
        return dim * int(scale)
    return int(dim * scale + 0.5) if isinstance(dim, int) else ANY


def _upsampling_type(attrs: Attrs, data: TensorType) -> TensorType:
    _, channels, height, width = rearranged(data.dims, attrs.layout, "NCHW")
    height, width = _scaled(height, attrs.scale_h), _scaled(width, attrs.scale_w)
    return _with_image_size(data, attrs.layout, channels, height, width, data.dtype)


@register("nn.upsampling", _upsampling_type, fusion=Fusion.INJECTIVE)
def upsampling(
    data: Array,
    *,
    scale_h: float = 1.0,
    scale_w: float = 1.0,
    layout: str = "NCHW",
    method: Literal["nearest_neighbor", "bilinear", "bicubic"] = "nearest_neighbor",
    align_corners: bool = False,
) -> Any:
    _, _, height, width = rearranged(data.shape, layout, "NCHW")
    return resize2d.definition.reference(
        data,
        size=(_scaled(height, scale_h), _scaled(width, scale_w)),
        layout=layout,
        method=method.removeprefix("bi"),
        coordinate_transformation_mode="align_corners" if align_corners else "asymmetric",
        rounding_method="",
    )


def _depth_to_space_type(attrs: Attrs, data: TensorType) -> TensorType:
    block, (_, channels, height, width) = attrs.block_size, rearranged(data.dims, attrs.layout, "NCHW")
    divides = block > 0 and (not isinstance(channels, int) or channels % block**2 == 0)
    require(divides, f"{channels} channels do not divide into blocks of {block} by {block}")
    return _with_image_size(data, attrs.layout, channels // block**2, height * block, width * block, data.dtype)


@register("nn.depth_to_space", _depth_to_space_type, fusion=Fusion.INJECTIVE, moves_data=True)
def depth_to_space(
    data: Array, *, block_size: int = 1, layout: str = "NCHW", mode: Literal["DCR", "CRD", "CDR"] = "DCR"
) -> Array:
    image, block = data.transpose(layout_order(layout, "NCHW")), block_size
    batch, channels, height, width = image.shape
    depth = channels // block**2
    if mode == "DCR":
        spread = image.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        spread = image.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return spread.reshape(batch, depth, height * block, width * block).transpose(layout_order("NCHW", layout))


def _space_to_depth_type(attrs: Attrs, data: TensorType) -> TensorType:
    block, (_, channels, height, width) = attrs.block_size, rearranged(data.dims, attrs.layout, "NCHW")
    divides = block > 0 and all(not isinstance(dim, int) or dim % block == 0 for dim in (height, width))
    require(divides, f"{height} by {width} does not divide into blocks of {block}")
    return _with_image_size(data, attrs.layout, channels * block**2, height // block, width // block, data.dtype)


@register("nn.space_to_depth", _space_to_depth_type, fusion=Fusion.INJECTIVE, moves_data=True)
def space_to_depth(
    data: Array, *, block_size: int = 1, layout: str = "NCHW", mode: Literal["DCR", "CRD"] = "DCR"
) -> Array:
    image, block = data.transpose(layout_order(layout, "NCHW")), block_size
    batch, channels, height, width = image.shape
    blocks = image.reshape(batch, channels, height // block, block, width // block, block)
    stacked = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return stacked.reshape(batch, channels * block**2, height // block, width // block).transpose(
        layout_order("NCHW", layout)
    )

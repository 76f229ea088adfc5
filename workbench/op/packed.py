"""The operators of a lowered program, whose weights are laid out as the kernels read them.

A panel is a band of neighbouring output channels, stored with the band's width last. The last one is filled out
with zeros. The references undo the packing, and compute what the operator stands for.

| `encoding` | Data | A word of a panel holds |
|---|---|---|
| `plain` | floats | one weight, of the data's dtype or float16 |
| `bfloat16` | float32 | the high half of one float32, as a uint16 |
| `int8` | int16 or uint8 | the weights of two or four neighbouring inputs, as an int16 or an int32 |
| `int7` | uint8 | four weights as for `int8`, from -64 to 64, so that two products sum in sixteen bits |
| `int16` | int16 | the weights of two neighbouring inputs, as an int32 |
| `blocks2`, `blocks4`, `blocks8` | floats | codes of that many bits, lowest first, as a uint32 |

Each `block` inputs of the last have two rows of float32 bits before their codes: scales, and zero points.
Integers sum in int32. Inputs are filled out with zeros to a whole word or block.
"""

from typing import Any, Literal

import numpy as np

from workbench.ir import FLOAT_DTYPES, Array, Attrs, Dim, Fusion, Ints, Op, TensorType, product
from workbench.numerics.dtypes import element_type
from workbench.op.convolution import convolve
from workbench.op.define import register
from workbench.op.linear import accumulating
from workbench.op.relations import agree, listed_dims, require, require_dtype, require_rank
from workbench.op.window import Window

Encoding = Literal["plain", "bfloat16", "int7", "int8", "int16", "blocks2", "blocks4", "blocks8"]
BLOCK_BITS = {"blocks2": 2, "blocks4": 4, "blocks8": 8}
INTEGERS = {"int7": "int8", "int8": "int8", "int16": "int16"}
HEADER_ROWS = 2

_DTYPES = {  # Of the data and the panels.
    "plain": {*zip(FLOAT_DTYPES, FLOAT_DTYPES, strict=True), ("float32", "float16")},
    "bfloat16": {("float32", "uint16")},
    "int8": {("int16", "int16"), ("uint8", "int32")},
    "int7": {("uint8", "int32")},
    "int16": {("int16", "int32")},
    **{name: {("float32", "uint32"), ("float16", "uint32")} for name in BLOCK_BITS},
}
_ANCHOR = Fusion.OUT_ELEMENTWISE_FUSABLE

WINOGRAD_FILTER_TRANSFORMS = {
    4: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    6: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
"""Lavin and Gray's G, by the side of a transformed filter."""


def weights_per_word(encoding: str, stored: str) -> int:
    if encoding in BLOCK_BITS:
        return 32 // BLOCK_BITS[encoding]
    return np.dtype(stored).itemsize // np.dtype(INTEGERS.get(encoding, stored)).itemsize


def _result_dtype(data: TensorType, panels: TensorType, rank: int, count_axis: int, columns: int, encoding: str) -> str:
    require_rank(panels, rank, "the panels")
    require(panels.is_static and panels.size, "the panels must have a fixed shape, and elements")
    count, width = panels.concrete_shape[count_axis], panels.concrete_shape[-1]
    require(count == -(-columns // width), f"{count} panels of width {width} do not hold {columns} columns")
    suits = (data.dtype, panels.dtype) in _DTYPES[encoding]
    require(suits, f"{encoding} panels of {panels.dtype} do not suit data of {data.dtype}")
    return "int32" if encoding in INTEGERS else data.dtype


def _agree_inputs(inputs: Dim, panels: TensorType, encoding: str, block: int = 0) -> None:
    rows, group = panels.concrete_shape[-2], weights_per_word(encoding, panels.dtype)
    if encoding in BLOCK_BITS:
        require(block > 0 and not block % group, f"a block must be a multiple of {group} inputs")
        rows, rest = divmod(rows, block // group + HEADER_ROWS)
        require(not rest, "the panels must hold whole blocks")
        group = block
    if group == 1:
        agree(inputs, rows, "the inputs of the data and the panels")
    elif isinstance(inputs, int):
        agree(-(-inputs // group), rows, f"the groups of {group} inputs in the data and the panels")


def _decoded(panels: Array, encoding: str, block: int = 0) -> Any:
    """With one weight to an element."""
    if encoding == "plain":
        return panels
    if encoding == "bfloat16":
        return (panels.astype(np.uint32) << 16).view(np.float32)
    *outer, _, width = panels.shape
    if encoding in BLOCK_BITS:
        bits = BLOCK_BITS[encoding]
        blocks = panels.reshape(*outer, -1, HEADER_ROWS + block * bits // 32, 1, width)
        scales, zero_points, words = np.split(blocks, [1, 2], -3)
        codes = (words >> np.arange(0, 32, bits, dtype=np.uint32)[:, None]) & (2**bits - 1)
        weights = (codes.astype(np.float32) - zero_points.view(np.float32)) * scales.view(np.float32)
    else:
        weights = panels[..., None].view(INTEGERS[encoding]).swapaxes(-1, -2)
    return weights.reshape(*outer, -1, width)


def _joined(panels: Array, axis: int, columns: int) -> Array:
    """With the panels, which lie along `axis`, side by side on the last axis."""
    return np.concatenate(np.moveaxis(panels, axis, 0), -1)[..., :columns]


def _summable(data: Array, weight: Array) -> list[Array]:
    return accumulating(None if data.dtype.kind == "f" else "int32", data, weight)


def _convolve_channels_last(data: Array, weight: Array, window: Window, groups: int) -> Array:
    """`weight` is (*window, input, output)."""
    data, weight = _summable(np.moveaxis(data, -1, 1), np.moveaxis(weight, (-1, -2), (0, 1)))
    return np.moveaxis(convolve(data, weight, window, groups), 1, -1)


def _image_type(data: TensorType, window: Window, outputs: int, dtype: str) -> TensorType:
    return TensorType([data.dims[0], *window.output_shape(data.dims[1:-1]), outputs], dtype)


def _dense_type(attrs: Attrs, data: TensorType, panels: TensorType) -> TensorType:
    dtype = _result_dtype(data, panels, 3, 0, attrs.units, attrs.encoding)
    require(data.rank, "a scalar is not a matrix")
    _agree_inputs(data.dims[-1], panels, attrs.encoding, attrs.block)
    return TensorType([*data.dims[:-1], attrs.units], dtype)


@register(
    "packed.dense", _dense_type, fusion=_ANCHOR, flops=lambda _, result, data, __: 2 * result.size * data.dims[-1]
)
def dense(data: Array, panels: Array, *, units: int, encoding: Encoding = "plain", block: int = 0) -> Any:
    """`data` times a matrix that is stored as (panel, input, width)."""
    data, weight = _summable(data, _joined(_decoded(panels, encoding, block), 0, units))
    return data @ weight[: data.shape[-1]]


def _define_convolution(rank: int) -> Op:
    ones, zeros = (1,) * rank, (0,) * rank

    def relation(attrs: Attrs, data: TensorType, panels: TensorType) -> TensorType:
        require_rank(data, rank + 2, "the data")
        require_rank(panels, rank + 4, "the panels")
        groups, _, *size, _, _ = panels.dims
        require(isinstance(groups, int) and groups and not attrs.channels % groups, "groups must divide the channels")
        dtype = _result_dtype(data, panels, rank + 4, 1, attrs.channels // groups, attrs.encoding)
        if isinstance(inputs := data.dims[-1], int):
            require(not inputs % groups, "groups must divide the input channels")
            _agree_inputs(inputs // groups, panels, attrs.encoding)
        return _image_type(data, Window.of(size, attrs.strides, attrs.dilation, attrs.padding), attrs.channels, dtype)

    def flops(attrs: Attrs, result: TensorType, data: TensorType, panels: TensorType) -> Dim:
        return 2 * result.size * product(panels.dims[2:-1]) * weights_per_word(attrs.encoding, panels.dtype)

    @register(f"packed.conv{rank}d", relation, fusion=_ANCHOR, flops=flops)
    def convolution(
        data: Array,
        panels: Array,
        *,
        channels: int,
        strides: Ints = ones,
        padding: Ints = zeros,
        dilation: Ints = ones,
        encoding: Encoding = "plain",
    ) -> Array:
        """Convolve channels-last data with weights that are stored as (group, panel, *window, input, width)."""
        groups = len(panels)
        weight = np.concatenate(_joined(_decoded(panels, encoding), 1, channels // groups), -1)
        window = Window.of(weight.shape[:rank], strides, dilation, padding)
        return _convolve_channels_last(data, weight[..., : data.shape[-1] // groups, :], window, groups)

    return convolution


CONVOLUTIONS = {rank: _define_convolution(rank) for rank in (1, 2, 3)}


def _winograd_type(attrs: Attrs, data: TensorType, panels: TensorType, *guard: TensorType) -> TensorType:
    require_rank(data, 4, "the data")
    dtype = _result_dtype(data, panels, 5, 0, attrs.channels, "plain")
    _agree_inputs(data.dims[-1], panels, "plain")
    require(panels.dims[1:3] in ((4, 4), (6, 6)), "a transformed filter must be 4 by 4 or 6 by 6")
    count, _, _, inputs, width = panels.dims
    wanted = [((count, 3, 3, inputs, width), dtype), ((inputs,), dtype)]
    require([(each.shape, each.dtype) for each in guard] in ([], wanted), "the guard does not suit the panels")
    return _image_type(data, Window.of([3, 3], (1,), (1,), attrs.padding), attrs.channels, dtype)


@register(
    "packed.winograd_conv2d",
    _winograd_type,
    fusion=_ANCHOR,
    flops=lambda attrs, result, data, panels, *guard: 18 * result.size * panels.dims[3],
)
def winograd_conv2d(data: Array, panels: Array, *guard: Array, channels: int, padding: Ints = (0, 0)) -> Array:
    """Convolve NHWC data with 3x3 filters, stored transformed as (panel, row, column, input, width).

    The kernel needs a `guard`: the plain filters in the same layout, and the size of each input channel's weights.
    Its cost is given as that of the direct convolution.
    """
    if guard:
        weight = _joined(guard[0], 0, channels)
    else:
        inverse = np.linalg.pinv(WINOGRAD_FILTER_TRANSFORMS[panels.shape[1]]).astype(panels.dtype)
        weight = np.tensordot(np.multiply.outer(inverse, inverse), _joined(panels, 0, channels), ((1, 3), (0, 1)))
    return _convolve_channels_last(data, weight, Window.of([3, 3], (1,), (1,), padding), 1)


def _argwhere_type(attrs: Attrs, condition: TensorType, count: TensorType) -> TensorType:
    require(condition.rank, "the condition cannot be a scalar")
    agree(count.size, 1, "the size of the count and 1")
    return TensorType([*listed_dims(count, "the count"), condition.rank], "int32")


@register("packed.argwhere", _argwhere_type)
def argwhere(condition: Array, count: Array) -> Array:
    """The first `count` rows of `argwhere`, filled out with zeros."""
    found = np.argwhere(condition)[: count.item()]
    return np.pad(found, [(0, count.item() - len(found)), (0, 0)])


def _float32_type(attrs: Attrs, data: TensorType) -> TensorType:
    require_dtype(data, ("float32",))
    return TensorType(data.shape, data.dtype)


@register("packed.round_bfloat16", _float32_type, fusion=Fusion.ELEMENTWISE)
def round_bfloat16(data: Array) -> Array:
    """The nearest bfloat16, kept as a float32."""
    return data.astype(element_type("bfloat16").storage).astype(np.float32)

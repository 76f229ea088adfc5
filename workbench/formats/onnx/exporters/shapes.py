"""Operators that make tensors, or give the same elements another shape or order."""

import itertools
from functools import partial
from typing import Any

import numpy as np
from onnx import numpy_helper

from workbench.formats.onnx.exporters.arithmetic import index_vector
from workbench.formats.onnx.exporters.writer import GraphValue, GraphWriter, Inexpressible, exports
from workbench.ir import UNKNOWN_DTYPE, Attrs, Dim, TensorType, get_op
from workbench.op.relations import axis_of, known_ints
from workbench.op.reshaping import layout_axes, permutation
from workbench.op.window import layout_order

BEFORE_THE_START = -(2**63)


def result_sizes(g: GraphWriter, name: str, attrs: Attrs, *inputs: GraphValue) -> list[Dim]:
    """The shape of an operator's result, as formulas that the writer can compute."""
    types = [TensorType(g.sizes(each), each.dtype) for each in inputs]
    result: Any = get_op(name).definition.relation(attrs, *types)
    return list(result.dims)


def filled(g: GraphWriter, fill: GraphValue, shape: Any) -> Any:
    if fill.data is None:
        return g.node("Expand", fill, shape)
    shape = g.vector(shape) if isinstance(shape, list) else shape
    return g.node("ConstantOfShape", shape, value=numpy_helper.from_array(fill.data.reshape(1)), gives=[fill.dtype])


def _filling(fill: int, g: GraphWriter, attrs: Attrs, like: GraphValue | None = None) -> Any:
    return filled(g, g.scalar(fill, g.result), g.shape(like) if like else list(attrs.shape))


exports("zeros", "zeros_like")(partial(_filling, 0))
exports("ones", "ones_like")(partial(_filling, 1))


@exports("full", "dyn.full")
def full(g: GraphWriter, attrs: Attrs, fill: GraphValue, sizes: GraphValue | None = None) -> Any:
    return filled(g, fill, index_vector(g, sizes) if sizes else list(attrs.shape))


@exports("full_like")
def full_like(g: GraphWriter, attrs: Attrs, like: GraphValue, fill: GraphValue) -> Any:
    return filled(g, fill, g.shape(like))


@exports("broadcast_to", "dyn.broadcast_to", "dyn.expand")
def broadcast_to(g: GraphWriter, attrs: Attrs, x: GraphValue, sizes: GraphValue | None = None) -> Any:
    return g.node("Expand", x, index_vector(g, sizes) if sizes else list(attrs.shape))


@exports("broadcast_to_like")
def broadcast_to_like(g: GraphWriter, attrs: Attrs, x: GraphValue, like: GraphValue) -> Any:
    return g.node("Expand", x, g.shape(like))


@exports("tile", "dyn.tile")
def tile(g: GraphWriter, attrs: Attrs, x: GraphValue, counts: GraphValue | None = None) -> Any:
    repeats, length = (index_vector(g, counts), counts.type.size) if counts else (g.vector(attrs.reps), len(attrs.reps))
    if isinstance(length, int) and x.type.shape is not None:
        if length < x.rank:
            repeats = g.node("Concat", [1] * (x.rank - length), repeats, axis=0)
        elif length > x.rank:
            x = g.node("Unsqueeze", x, list(range(length - x.rank)))
    return g.node("Tile", x, repeats) if g.result.shape != () else x


@exports("repeat")
def repeat(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    axis = axis_of(attrs.axis or 0, x.rank)
    counts = [attrs.repeats if each == axis + 1 else 1 for each in range(x.rank + 1)]
    return g.reshape(g.node("Tile", g.node("Unsqueeze", x, [axis + 1]), counts), result_sizes(g, "repeat", attrs, x))


@exports("arange")
def arange(g: GraphWriter, attrs: Attrs, *bounds: GraphValue) -> Any:
    dtypes = {each.dtype for each in bounds}
    is_plain = len(dtypes) == 1 and dtypes <= {"int32", "int64", "float32", "float64", UNKNOWN_DTYPE}
    working = bounds[0].dtype if is_plain else "float64" if any(each.is_float for each in bounds) else "int64"
    return g.node(
        "Range", *(g.cast(each if each.type.shape == () else g.reshape(each, []), working) for each in bounds)
    )


@exports("one_hot")
def one_hot(g: GraphWriter, attrs: Attrs, indices: GraphValue, on: GraphValue, off: GraphValue) -> Any:
    """OneHot would count a negative index from the end."""
    axis = axis_of(attrs.axis, indices.rank + 1)
    positions = g.constant(np.arange(attrs.depth).reshape(-1, *[1] * (indices.rank - axis)))
    is_hot = g.test("Equal", g.node("Unsqueeze", g.cast(indices, "int64"), [axis]), positions)
    return g.node("Where", is_hot, g.cast(on, g.result.dtype), g.cast(off, g.result.dtype))


@exports("reshape")
def reshape(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    codes, may_be_empty = attrs.newshape, x.type.size == 0
    if min(codes, default=0) >= -1 and not (-1 in codes and (may_be_empty or (attrs.allowzero and 0 in codes))):
        return g.node("Reshape", x, list(codes), allowzero=attrs.allowzero or None)
    return g.reshape(x, result_sizes(g, "reshape", attrs, x))


@exports("dyn.reshape")
def dyn_reshape(g: GraphWriter, attrs: Attrs, x: GraphValue, shape: GraphValue) -> Any:
    if any(isinstance(code, int) and code < -1 for code in shape.type.value or ()):
        if (codes := known_ints(shape.type)) is None:
            raise Inexpressible("Reshape has no codes below -1")
        return g.op("reshape", x, newshape=codes, allowzero=attrs.allowzero)
    return g.node("Reshape", x, index_vector(g, shape), allowzero=attrs.allowzero or None)


@exports("reshape_like")
def reshape_like(g: GraphWriter, attrs: Attrs, x: GraphValue, like: GraphValue) -> Any:
    if not attrs.non_defaults():
        return g.node("Reshape", x, g.shape(like), allowzero=1)
    return g.reshape(x, result_sizes(g, "reshape_like", attrs, x, like))


@exports("nn.batch_flatten")
def batch_flatten(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.node("Flatten", x, axis=1)


@exports("expand_dims")
def expand_dims(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    axes = [attrs.axis + (-offset if attrs.axis < 0 else offset) for offset in range(attrs.num_newaxis)]
    return g.node("Unsqueeze", x, axes) if axes else x


@exports("squeeze")
def squeeze(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return x if attrs.axis == () else g.node("Squeeze", x, attrs.axis and list(attrs.axis))


def _with_axes(op_type: str, g: GraphWriter, attrs: Attrs, x: GraphValue, axes: GraphValue) -> Any:
    return x if axes.type.size == 0 else g.node(op_type, x, index_vector(g, axes))


exports("dyn.squeeze")(partial(_with_axes, "Squeeze"))
exports("dyn.unsqueeze")(partial(_with_axes, "Unsqueeze"))


@exports("widen")
def widen(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return x


@exports("transpose")
def transpose(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.node("Transpose", x, perm=attrs.axes and permutation(attrs.axes, len(attrs.axes)))


@exports("reverse")
def reverse(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.node("Slice", x, [-1], [BEFORE_THE_START], [attrs.axis or 0], [-1])


@exports("concatenate")
def concatenate(g: GraphWriter, attrs: Attrs, parts: tuple[GraphValue, ...]) -> Any:
    return g.node("Concat", *parts, axis=attrs.axis)


@exports("stack")
def stack(g: GraphWriter, attrs: Attrs, parts: tuple[GraphValue, ...]) -> Any:
    return g.node("Concat", *(g.node("Unsqueeze", each, [attrs.axis]) for each in parts), axis=attrs.axis)


@exports("split")
def split(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    cuts, count = attrs.indices_or_sections, len(g.result.fields)
    if count == 1:
        return [x]
    if isinstance(cuts, int) and x.type.size != 0:
        return g.node("Split", x, axis=attrs.axis, num_outputs=count, gives=[""] * count)
    length = g.sizes(x)[attrs.axis]
    sizes = (
        [length // cuts] * cuts if isinstance(cuts, int) else [b - a for a, b in itertools.pairwise([0, *cuts, length])]
    )
    return g.node("Split", x, sizes, axis=attrs.axis, gives=[""] * count)


@exports("layout_transform")
def layout_transform(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    """Each block goes next to its axis, a reshape cuts the blocks anew, and they go to their places."""
    source, target = ([letter for letter, _ in layout_axes(each)] for each in (attrs.src_layout, attrs.dst_layout))
    old, new = (sorted(each, key=lambda letter: (letter.upper(), letter.islower())) for each in (source, target))
    if old == new and all(map(str.isupper, old)):
        return g.transpose(x, layout_order(attrs.src_layout, attrs.dst_layout))
    sizes = dict(zip(target, result_sizes(g, "layout_transform", attrs, x), strict=True))
    regrouped = g.reshape(g.transpose(x, [source.index(letter) for letter in old]), [sizes[letter] for letter in new])
    return g.transpose(regrouped, [new.index(letter) for letter in target])


@exports("shape_of")
def shape_of(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.shape(x)


@exports("nn.depth_to_space")
def depth_to_space(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    image, block = in_layout(g, x, attrs.layout, "NCHW"), attrs.block_size
    spread = g.node("DepthToSpace", image, blocksize=block, mode="DCR" if attrs.mode == "DCR" else "CRD")
    return in_layout(g, spread, "NCHW", attrs.layout)


@exports("nn.space_to_depth")
def space_to_depth(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    image, block = g.transpose(x, layout_order(attrs.layout, "NCHW")), attrs.block_size
    if attrs.mode == "DCR":
        return in_layout(g, g.node("SpaceToDepth", image, blocksize=block), "NCHW", attrs.layout)
    batch, channels, height, width = g.sizes(image)
    blocks = g.reshape(image, [batch, channels, height // block, block, width // block, block])
    stacked = g.reshape(
        g.transpose(blocks, [0, 1, 3, 5, 2, 4]), [batch, channels * block**2, height // block, width // block]
    )
    return in_layout(g, stacked, "NCHW", attrs.layout)


def in_layout(g: GraphWriter, x: GraphValue, layout: str, wanted: str) -> Any:
    return x if layout == wanted else g.node("Transpose", x, perm=layout_order(layout, wanted))

"""Reading from a lowered model how it holds a value: in which type, and with which scale and zero point."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from workbench.debug.accuracy.encoding import NarrowFormat
from workbench.debug.frontends.onnx.precision.graph import IndexedGraph, attributes_of
from workbench.numerics.dtypes import is_float, is_integer
from workbench.op.low_bit import unpacked_codes

_LINEAR = ("QuantizeLinear", "DequantizeLinear")


class Scaling(NamedTuple):
    """The names of a scale and a zero point, and the node that states them."""

    scale: str
    zero_point: str
    node: NodeProto

    @classmethod
    def following(cls, node: NodeProto, position: int) -> "Scaling":
        """Every quantised operator lists them straight after the tensor that they belong to."""
        scale, zero_point = [*node.input, ""][position + 1 : position + 3]
        return cls(scale, zero_point, node)

    @property
    def attributes(self) -> dict[str, int]:
        stated = attributes_of(self.node) if self.node.op_type in _LINEAR else {}
        return {name: stated[name] for name in ("axis", "block_size") if name in stated}


def scaling_of(graph: IndexedGraph, codes: str) -> Scaling | None:
    """Whoever reads codes must state their scale, though a Reshape or a MaxPool may come first."""
    pending = [codes]
    for name in pending:
        for node in graph.readers[name]:
            if node.op_type.startswith(("QLinear", "QGemm", "DequantizeLinear")):
                position = list(node.input).index(name)
                found = Scaling.following(node, position) if position + 1 < len(node.input) else None
                if found and is_float(graph.dtype(found.scale)) and found.scale not in graph.variables:
                    return found
            elif node.op_type in ("MatMulInteger", "ConvInteger") and node.input[1] == name and len(node.input) > 3:
                return Scaling(node.input[3].removesuffix("_zero_point") + "_scale", node.input[3], node)
            else:
                pending += [x for x in node.output if graph.dtype(x) == graph.dtype(codes) and x not in pending]
    return None


def scaled_encoding(graph: IndexedGraph, codes: str, scaling: Scaling | None) -> NarrowFormat | None:
    if scaling is None or (scale := graph.array(scaling.scale)) is None or not graph.dtype(codes):
        return None
    stated = scaling.attributes
    zero_point = graph.array(scaling.zero_point)
    return NarrowFormat(graph.dtype(codes), scale, zero_point, stated.get("axis", 1), stated.get("block_size", 0))


def weight_encoding(
    graph: IndexedGraph, nodes: Sequence[NodeProto], constants: Sequence[str], name: str, shape: Sequence[int]
) -> NarrowFormat | None:
    """How these nodes, which read these constants, hold the weight that `before` has under this name and shape."""
    for node in nodes:
        if node.op_type == "MatMulNBits" and list(shape) == [attributes_of(node)[size] for size in "KN"]:
            return _block_encoding(graph, node)
    for each in sorted(constants, key=lambda each: not each.startswith(name)):
        tensor = graph.tensor(each)
        if tensor is None or math.prod(tensor.dims) != math.prod(shape) or not is_integer(graph.dtype(each)):
            continue
        scaling = scaling_of(graph, each)
        if scaling and (found := scaled_encoding(graph, each, scaling)) and found.scale is not None:
            if found.scale.size == 1 or found.block_size:
                return found
            # An integer kernel states no axis, and a quantiser may have transposed the weight.
            first = found.axis if scaling.node.op_type in _LINEAR else 0 if "Conv" in scaling.node.op_type else -1
            axes = (axis for axis in (first, 0, -1) if axis < len(shape) and shape[axis] == found.scale.size)
            return next((replace(found, axis=axis) for axis in axes), None)
    return None


def _block_encoding(graph: IndexedGraph, node: NodeProto) -> NarrowFormat | None:
    stated, (scale, zero_point) = attributes_of(node), map(graph.array, [*node.input, ""][2:4])
    bits, columns = stated.get("bits", 4), stated["N"]
    if scale is None:
        return None
    scale = scale.reshape(columns, -1)
    if zero_point is None:
        zero_point = np.full(scale.shape, 2 ** (bits - 1))
    elif zero_point.dtype == np.uint8:
        zero_point = unpacked_codes(zero_point.reshape(columns, -1), bits)[:, : scale.shape[1]]
    return NarrowFormat(f"uint{bits}", scale.T, zero_point.reshape(scale.shape).T, 0, stated["block_size"])

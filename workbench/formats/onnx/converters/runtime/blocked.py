"""ONNX Runtime's NCHWc operators. Their tensors have the shape (N, C, H, W) but the order (N, C / block, H, W, block).

Each is the plain operator between two reorderings. Where one feeds another, the reorderings are never built in.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from onnx import NodeProto, helper

from workbench.formats.onnx.converters.build import (
    Unsupported,
    call,
    literal,
    moved_axis,
    scalar,
    static_if_literal,
    tensor,
)
from workbench.formats.onnx.converters.registry import CONVERTERS, NodeSite, converts
from workbench.formats.onnx.converters.runtime.fused import fused_conv
from workbench.formats.onnx.converters.widths import Values
from workbench.ir import Constant, Expr

DOMAIN = "com.microsoft.nchwc"
_IGNORES_ORDER = frozenset(["Add", "Sum", "Mul", "Relu", "Sigmoid", "Tanh", "HardSigmoid", "Gelu", "QuickGelu"])
_PLAIN: WeakKeyDictionary[Expr, Expr] = WeakKeyDictionary()
"""For each reordering that was built, what it reorders."""


@cache
def _block_size() -> int:
    """A model does not record its block size. So ask the installed ONNX Runtime what it pads four channels to."""
    from workbench.formats.onnx.sessions import open_session

    x, y = (helper.make_tensor_value_info(name, 1, None) for name in "xy")
    graph = helper.make_graph([helper.make_node("ReorderInput", ["x"], ["y"], domain=DOMAIN)], "probe", [x], [y])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(DOMAIN, 1)])
    try:
        return int(open_session(model).run(None, {"x": np.zeros((1, 4, 1, 1), np.float32)})[0].shape[1])
    except Exception as error:  # It is not installed, or has no such operators on this processor.
        raise Unsupported from error


def _blocked(x: Expr) -> Expr:
    split = call("reshape", x, newshape=[0, -4, _channels(x) // _block_size(), _block_size(), 0, 0])
    result = call("reshape_like", moved_axis(split, 2, -1), x)
    _PLAIN[result] = x
    return result


def _plain(x: Expr) -> Expr:
    if x in _PLAIN:
        return _PLAIN[x]
    split = call("reshape", x, newshape=[0, _channels(x) // _block_size(), 0, 0, _block_size()])
    return call("reshape_like", moved_axis(split, -1, 2), x)


def _channels(x: Expr) -> int:
    if tensor(x).rank != 4 or not isinstance(channels := tensor(x).dims[1], int):
        raise Unsupported
    return channels


def through_blocks(node: NodeProto, inputs: Values, convert: Callable[[Values], Values]) -> Values:
    """The outputs of a standard node. One that does not depend on element order is given unblocked inputs."""
    plain = [_PLAIN[each] for each in inputs if each is not None and each in _PLAIN]
    if plain and len(plain) == len(inputs):
        joins_channels = node.op_type == "Concat" and [each.i for each in node.attribute] == [1]
        shapes = {tensor(each).shape for each in plain}
        if joins_channels or (node.op_type in _IGNORES_ORDER and len(shapes) == 1):
            return [each and _blocked(each) for each in convert(plain)]
    return convert(inputs)


@converts("ReorderInput", domain=DOMAIN)
def reorder_input(x: Expr, *, channels_last: int = 0) -> Expr:
    x = moved_axis(x, -1, 1) if channels_last else x
    if missing := -_channels(x) % _block_size():
        return _blocked(call("nn.pad", x, scalar(0, x), pad_width=[[0, 0], [0, missing], [0, 0], [0, 0]]))
    return _blocked(x if channels_last else call("copy", x))


@converts("ReorderOutput", domain=DOMAIN)
def reorder_output(x: Expr, *, channels: int, channels_last: int = 0) -> Expr:
    if not 0 < channels <= _channels(x):
        raise Unsupported
    if channels < _channels(x):
        result = call("strided_slice", _plain(x), begin=[0], end=[channels], axes=[1])
    else:
        result = call("copy", _plain(x))
    return moved_axis(result, 1, -1) if channels_last else result


@converts("Conv", domain=DOMAIN)
def conv(
    x: Expr, weight: Expr, bias: Expr | None = None, residual: Expr | None = None, *, group: int = 1, **options: Any
) -> Expr:
    """With fewer input channels than a block, only the weight's outputs are blocked, and the data is not."""
    if (stored := literal(weight)) is None:
        raise Unsupported
    block, (outputs, inputs, *window) = _block_size(), stored.shape
    inner = block if inputs >= block else 1
    blocks = stored.reshape(outputs // block, inputs // inner, *window, inner, block)
    filters = Constant(blocks.transpose(0, 5, 1, 4, 2, 3).reshape(stored.shape), value_name=weight.value_name)
    data = _plain(x) if inputs >= block or (inputs == 1 and outputs == group) else x
    return _blocked(fused_conv(data, filters, bias, residual and _plain(residual), group=group, **options))


def _pool(op_type: str, /, x: Expr, **attributes: Any) -> Expr:
    return _blocked(CONVERTERS["", op_type].fn(_plain(x), **attributes))


for _op_type in ("AveragePool", "GlobalAveragePool", "GlobalMaxPool"):
    converts(_op_type, domain=DOMAIN)(partial(_pool, _op_type))


@converts("MaxPool", domain=DOMAIN)
def max_pool(x: Expr, *, site: NodeSite, **attributes: Any) -> Expr:
    return _blocked(CONVERTERS["", "MaxPool"].fn(_plain(x), site=site, **attributes)[0])


@converts("Upsample", domain=DOMAIN)
def upsample(
    x: Expr, *, scales: Sequence[int], mode: str = "nearest", coordinate_transformation_mode: str = "asymmetric"
) -> Expr:
    options = {"mode": mode, "coordinate_transformation_mode": coordinate_transformation_mode, "nearest_mode": "floor"}
    factors, region = (Constant(np.array(each, np.float32)) for each in (scales, []))
    return _blocked(static_if_literal("dyn.image.resize", _plain(x), factors, region, **options))

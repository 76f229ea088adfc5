"""Motifs of networks: convolutions, pools, matrix products, norms, activations and attention."""

import math
from typing import Any

import numpy as np

from workbench.debug.frontends.onnx.programs.builder import FLOATS, FuzzValue, GraphBuilder, Misfit, Motif


def convolution(g: GraphBuilder) -> None:
    x = _padded(g, _image(g))
    group = g.one_of(1, 1, 1, x.shape[1], 2 - x.shape[1] % 2)
    channels, window = group * g.one_of(1, 2, 2, 4), _window(g, x)
    is_transposed, kernel = g.chance(0.2), window["kernel_shape"]
    ends = (x.shape[1], channels // group) if is_transposed else (channels, x.shape[1] // group)
    weights = g.constant(g.weights((*ends, *kernel), x.dtype))
    bias = g.one_of(None, g.weights([channels], x.dtype), g.weights([channels], x.dtype), np.zeros(channels, x.dtype))
    has_room = not window["auto_pad"] and 2 * max(kernel) - 1 <= min(x.shape[2:])
    window["dilations"] = [2] * len(kernel) if g.chance(0.2) and has_room else None
    for _ in range(g.one_of(1, 1, 1, 1, 2)):  # Two may share their weights.
        _epilogue(g, g.op("ConvTranspose" if is_transposed else "Conv", x, weights, bias, group=group, **window))


def pool(g: GraphBuilder) -> None:
    x, op = _padded(g, _image(g), 0.8), g.one_of("MaxPool", "AveragePool")
    counts = g.one_of(None, 0, 1) if op == "AveragePool" else None
    window = _window(g, x)
    g.op(op, x, count_include_pad=counts, ceil_mode=None if window["auto_pad"] else g.one_of(None, None, 1), **window)


def matrix_product(g: GraphBuilder) -> None:
    x = g.tensor((1, 2, 2, 2, 3, 3, 4), (*FLOATS, "int32"))
    x = _scaled(g, _transposed(g, x) if g.chance(0.3) else x, 0.2)
    shape = g.one_of(
        *[(x.shape[-1], g.one_of(1, 2, 4, x.shape[-1]))] * 4, x.shape[-1:], (*x.shape[:-2], x.shape[-1], 2)
    )
    if len(shape) > 1 and g.chance(0.3):
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        weights = g.op("Transpose", g.input([shape[axis] for axis in order], x.dtype), perm=order)
    else:
        weights = g.operand(shape, x.dtype)
    _epilogue(g, _scaled(g, g.op("MatMul", x, weights), 0.25))


def gemm(g: GraphBuilder) -> None:
    x, flips = g.tensor([2]), (g.one_of(0, 0, 1), g.one_of(0, 1))
    x = g.op("Transpose", x, perm=g.one_of(None, [1, 0], [1, 0], [0, 1])) if g.chance(0.4) else x
    rows, inner, columns = x.shape[flips[0]], x.shape[1 - flips[0]], g.one_of(2, 4, x.shape[0])
    weights = g.operand((columns, inner) if flips[1] else (inner, columns), x.dtype)
    bias = g.operand(g.one_of((columns,), (columns,), (), (rows, 1), (rows, columns)), x.dtype)
    scales: dict[str, Any] = {name: g.one_of(None, None, 0.5, 2.0) for name in ("alpha", "beta")}
    y = g.op("Gemm", x, weights, bias if g.chance(0.7) else None, transA=flips[0], transB=flips[1], **scales)
    _epilogue(g, g.op("Transpose", y, perm=g.one_of([1, 0], [1, 0], [0, 1])) if g.chance(0.2) else y)


def reshaped_product(g: GraphBuilder) -> None:
    x, columns = g.tensor((3, 4)), g.one_of(2, 4)
    flat = g.op("Reshape", x, g.one_of([-1, x.shape[-1]], [x.shape[0], -1], [-1, *x.shape[-2:]], [-1, x.shape[0]]))
    y = g.op("MatMul", flat, g.operand((flat.shape[-1], columns), x.dtype))
    y = g.op("Add", y, g.weights([columns], x.dtype)) if g.chance(0.5) else y
    kept = [*x.shape[:-1], columns]
    g.op("Reshape", y, kept if math.prod(kept) == math.prod(y.shape) else [columns, -1])


def layer_norm(g: GraphBuilder) -> None:
    x = g.tensor((2, 3, 3))
    for _ in range(g.one_of(0, 0, 1, 2)):
        shape = g.one_of(x.shape, x.shape[-1:], x.shape[1:])
        x = g.either_way("Add", x, g.input(shape, x.dtype) if g.chance(0.5) else g.weights(shape, x.dtype))
    axes, epsilon = g.one_of([-1], [-1], [-1], [x.rank - 1], [-2, -1], [-2], [0]), g.one_of(1e-5, 1e-12, 0.1)
    scale, bias = (g.weights(x.shape[axes[0] :] if g.chance(0.7) else g.broadcastable(x), x.dtype) for _ in "ab")
    if g.opset >= 17 and g.chance(0.4):
        g.op("LayerNormalization", x, *(g.weights(x.shape[axes[0] :], x.dtype) for _ in "ab"), axis=axes[0])
        return
    centred = g.op("Sub", x, g.with_axes("ReduceMean", x, axes)) if g.chance(0.7) else x
    squares = g.op("Pow", centred, g.scalar(g.one_of(2, 2, 2, 2, 4), x))
    variance = g.with_axes("ReduceMean", squares, axes if g.chance(0.85) else [-1])
    y = g.either_way("Mul", g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, g.scalar(epsilon, x)))), scale)
    if g.chance(0.7):
        g.either_way("Add", y, bias)


def gelu(g: GraphBuilder) -> None:
    x = g.tensor((2, 3))
    x = g.either_way("Add", x, g.weights(g.one_of(x.shape[-1:], [1]), x.dtype)) if g.chance(0.4) else x

    def near(value: float) -> Any:
        return g.scalar(value * 1.5 if g.chance(0.08) else value, x)

    if g.chance(0.6):
        inner = g.op("Erf", g.op("Div", x, near(math.sqrt(2))))
    else:
        cubic = g.op("Add", x, g.either_way("Mul", g.op("Pow", x, g.scalar(3, x)), near(0.044715)))
        inner = g.op("Tanh", g.either_way("Mul", cubic, near(math.sqrt(2 / math.pi))))
    gate = g.either_way("Add", inner, near(1))
    if g.chance(0.5):
        g.either_way("Mul", g.either_way("Mul", x, gate), near(0.5))
    else:
        g.either_way("Mul", g.either_way("Mul", x, near(0.5)), gate)


def gated(g: GraphBuilder) -> None:
    x = g.tensor()
    if g.chance(0.6):
        gate = g.op("Sigmoid", g.either_way("Mul", x, g.scalar(1.702, x)) if g.chance(0.6) else x)
    else:
        gate = g.op("HardSigmoid", x, alpha=g.one_of(None, 1 / 6), beta=g.one_of(None, 0.25))
    y = g.either_way("Mul", x, gate)
    if g.chance(0.3):
        g.either_way("Mul", y, g.input(g.broadcastable(y), x.dtype))


def attention(g: GraphBuilder) -> None:
    x = g.input((g.one_of(1, 2), g.one_of(2, 3, 4), g.one_of(4, 8)), g.one_of(*FLOATS))
    width, has_bias, has_heads = x.shape[-1], g.chance(0.6), g.chance(0.7)

    def projected(order: list[int]) -> FuzzValue:
        y = g.op("MatMul", x, g.weights((width, width), x.dtype) / 4)
        y = g.op("Add", y, g.weights([width], x.dtype)) if has_bias else y
        return g.op("Transpose", g.op("Reshape", y, [0, 0, 2, width // 2]), perm=order) if has_heads else y

    query, key, value = projected([0, 2, 1, 3]), projected([0, 2, 3, 1]), projected([0, 2, 1, 3])
    scores = _scaled(g, g.op("MatMul", query, key if has_heads else g.op("Transpose", key, perm=[0, 2, 1])), 0.8)
    scores = g.op("Add", scores, g.input(g.broadcastable(scores), x.dtype)) if g.chance(0.5) else scores
    y = g.op("MatMul", g.op("Softmax", scores, axis=g.one_of(-1, -1, -1, -2)), value)
    if has_heads:
        g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, width])


def resize(g: GraphBuilder) -> None:
    x, factor = g.tensor([4], ("float32", "float32", "uint8")), g.one_of(1, 2, 2, 1.5, 0.5)
    x = g.op("Transpose", x, perm=[0, 3, 1, 2]) if g.chance(0.3) else x
    mode = g.one_of("nearest", "linear") if x.dtype in FLOATS else "nearest"
    corners = g.one_of(None, "asymmetric", "align_corners")
    roi, scales = np.zeros(0, np.float32) if g.opset < 13 else None, np.array([1, 1, factor, factor], np.float32)
    y = g.op("Resize", x, roi, scales, mode=mode, coordinate_transformation_mode=corners)
    if g.chance(0.3):
        g.op("Transpose", y, perm=[0, 2, 3, 1])


def _image(g: GraphBuilder) -> FuzzValue:
    if g.chance(0.3):
        return g.tensor((3, 4, 4))
    sides = [g.one_of(3, 4, 5)] * g.one_of(1, 2, 2, 2)
    return g.input((g.one_of(1, 2), g.one_of(1, 2, 4, 4, 8), *sides), g.one_of(*FLOATS[:-1]))


def _padded(g: GraphBuilder, x: FuzzValue, odds: float = 0.35) -> FuzzValue:
    if not g.chance(odds):
        return x
    pads = [g.one_of(0, 1, 1, 1, 2, -1) if axis > 1 else int(g.chance(0.03)) for _ in "ab" for axis in range(x.rank)]
    mode, fill = g.one_of(None, None, "constant", "edge", "reflect"), g.one_of(None, None, 0, 1)
    if mode in ("edge", "reflect"):
        pads = [min(max(each, 0), size - 1) for each, size in zip(pads, x.shape * 2, strict=True)]
    return g.op("Pad", x, pads, None if fill is None else np.array(fill, x.dtype), mode=mode)


def _window(g: GraphBuilder, x: FuzzValue) -> dict[str, Any]:
    kernel = [min(size, g.one_of(1, 2, 3, 3)) for size in x.shape[2:]]
    if min(kernel) < 1:  # A negative pad has cut the whole image away.
        raise Misfit
    automatic = g.one_of(*[None] * 6, "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = [g.random.randrange(min(size, 2)) for size in kernel * 2] if not automatic and g.chance(0.5) else None
    strides = [min(size, 2) for size in kernel] if g.chance(0.3) else None
    return {"kernel_shape": kernel, "auto_pad": automatic, "pads": pads, "strides": strides}


def _transposed(g: GraphBuilder, x: FuzzValue) -> FuzzValue:
    last_two = [*range(x.rank - 2), *reversed(range(x.rank)[-2:])]
    return g.op("Transpose", x, perm=g.one_of(None, last_two, last_two, g.random.sample(range(x.rank), x.rank)))


def _scaled(g: GraphBuilder, x: FuzzValue, odds: float) -> FuzzValue:
    return g.either_way(g.one_of("Mul", "Div"), x, g.scalar(g.one_of(2, 3), x)) if g.chance(odds) else x


def _epilogue(g: GraphBuilder, y: FuzzValue) -> None:
    """Append the operators that optimisers fold into the layer before them."""
    for _ in range(g.one_of(0, 1, 1, 1, 2, 2, 3)):
        kind = g.one_of("norm", "norm", "Add", "Add", "Mul", "residual", "activation")
        if kind == "norm" and y.rank > 1 and y.dtype in FLOATS:
            statistics = [g.weights(y.shape[1:2], y.dtype, is_positive=index == 3) for index in range(4)]
            y = g.op("BatchNormalization", y, *statistics, epsilon=g.one_of(None, 1e-3, 0.5))
        elif kind in ("Add", "Mul"):
            by_channel = (*y.shape[1:2], *[1] * (y.rank - 2))
            shape = g.one_of(by_channel, (1, *by_channel), y.shape[-1:], g.broadcastable(y))
            y = g.either_way(kind, y, g.weights(shape, y.dtype))
        elif kind == "residual":
            y = g.either_way(g.one_of("Add", "Sum"), y, g.input(g.one_of(y.shape, g.broadcastable(y)), y.dtype))
        elif (op := g.one_of("Relu", "Relu", "LeakyRelu", "Tanh", "HardSigmoid", "Clip", "Elu")) == "Clip":
            y = g.op(op, y, *np.array([g.one_of(-1, 0), g.one_of(1, 6)], y.dtype))
        else:
            y = g.op(op, y)


MOTIFS: list[Motif] = [
    *(convolution, convolution, convolution, pool, matrix_product, matrix_product, gemm, gemm, reshaped_product),
    *(layer_norm, layer_norm, gelu, gated, attention, resize),
]

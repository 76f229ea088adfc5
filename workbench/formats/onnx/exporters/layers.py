"""Matrix products, activations, normalisations and recurrent layers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from workbench.formats.onnx.exporters.writer import GraphValue, GraphWriter, exports
from workbench.ir import Attrs, product
from workbench.numerics.dtypes import is_float
from workbench.op.recurrent import OPTIONAL_INPUTS
from workbench.op.relations import axis_of


def _product(g: GraphWriter, lhs: GraphValue, rhs: GraphValue, transpose_a: bool, transpose_b: bool) -> Any:
    dtype = g.result.dtype
    if is_float(dtype) and (transpose_a or transpose_b) and lhs.rank == rhs.rank == 2:
        return g.node("Gemm", g.cast(lhs, dtype), g.cast(rhs, dtype), transA=transpose_a, transB=transpose_b)

    def oriented(x: GraphValue, is_transposed: bool) -> GraphValue:
        return g.cast(g.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if is_transposed else x, dtype)

    return g.node("MatMul", oriented(lhs, transpose_a), oriented(rhs, transpose_b))


@exports("nn.dense")
def dense(g: GraphWriter, attrs: Attrs, x: GraphValue, weight: GraphValue) -> Any:
    return _product(g, x, weight, False, True)


@exports("nn.matmul", "nn.batch_matmul")
def transposing_matmul(g: GraphWriter, attrs: Attrs, lhs: GraphValue, rhs: GraphValue) -> Any:
    return _product(g, lhs, rhs, attrs.transpose_a, attrs.transpose_b)


@exports("matmul")
def matmul(g: GraphWriter, attrs: Attrs, lhs: GraphValue, rhs: GraphValue) -> Any:
    return _product(g, lhs, rhs, False, False)


@exports("einsum")
def einsum(g: GraphWriter, attrs: Attrs, operands: tuple[GraphValue, ...]) -> Any:
    return g.node("Einsum", *operands, equation=attrs.equation.replace(" ", ""))


def _along(g: GraphWriter, vector: GraphValue, axis: int, x: GraphValue) -> Any:
    trailing = -1 - axis if axis < 0 else x.rank - 1 - axis
    return g.node("Unsqueeze", vector, list(range(1, trailing + 1))) if trailing else vector


@exports("nn.bias_add")
def bias_add(g: GraphWriter, attrs: Attrs, x: GraphValue, bias: GraphValue) -> Any:
    return g.node("Add", x, _along(g, bias, attrs.axis, x))


@exports("nn.leaky_relu")
def leaky_relu(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    if x.dtype == "float64":  # An attribute has only 32 bits.
        return g.node("Where", g.test("Greater", x, 0), x, g.node("Mul", x, attrs.alpha))
    return g.node("LeakyRelu", x, alpha=attrs.alpha)


@exports("nn.prelu")
def prelu(g: GraphWriter, attrs: Attrs, x: GraphValue, alpha: GraphValue) -> Any:
    return g.node("PRelu", x, _along(g, alpha, attrs.axis, x))


def _softmax(op_type: str, g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.node(op_type, x, axis=attrs.axis)


exports("nn.softmax")(partial(_softmax, "Softmax"))
exports("nn.log_softmax")(partial(_softmax, "LogSoftmax"))


@exports("nn.dropout")
def dropout(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    kept = g.node("Dropout", x, g.constant(attrs.rate, "float32")) if x.is_float and attrs.rate < 1 else x
    return kept, g.op("ones_like", x)


def _scale_and_shift(
    g: GraphWriter, attrs: Attrs, gamma: GraphValue, beta: GraphValue
) -> tuple[GraphValue, GraphValue]:
    return gamma if attrs.scale else g.op("ones_like", gamma), beta if attrs.center else g.op("zeros_like", beta)


def _affine(
    g: GraphWriter, attrs: Attrs, normalised: GraphValue, x: GraphValue, gamma: GraphValue, beta: GraphValue
) -> Any:
    scaled = g.node("Mul", normalised, _along(g, gamma, attrs.axis, x)) if attrs.scale else normalised
    return g.node("Add", scaled, _along(g, beta, attrs.axis, x)) if attrs.center else scaled


def _standardised(g: GraphWriter, x: GraphValue, axes: Sequence[int], epsilon: float) -> Any:
    wide = g.widened(x)
    centred = g.op("subtract", wide, g.op("mean", wide, axis=axes, keepdims=True))
    variance = g.op("mean", g.op("multiply", centred, centred), axis=axes, keepdims=True)
    return g.cast(g.node("Div", centred, g.node("Sqrt", g.node("Add", variance, epsilon))), x.dtype)


@exports("nn.batch_norm")
def batch_norm(
    g: GraphWriter,
    attrs: Attrs,
    x: GraphValue,
    gamma: GraphValue,
    beta: GraphValue,
    mean: GraphValue,
    variance: GraphValue,
) -> Any:
    if attrs.axis == 1:
        vectors = (*_scale_and_shift(g, attrs, gamma, beta), mean, variance)
        return g.node("BatchNormalization", x, *vectors, epsilon=attrs.epsilon), mean, variance
    deviation = _along(g, g.node("Sqrt", g.node("Add", variance, attrs.epsilon)), attrs.axis, x)
    normalised = g.node("Div", g.node("Sub", x, _along(g, mean, attrs.axis, x)), deviation)
    return _affine(g, attrs, normalised, x, gamma, beta), mean, variance


@exports("nn.layer_norm")
def layer_norm(g: GraphWriter, attrs: Attrs, x: GraphValue, gamma: GraphValue, beta: GraphValue) -> Any:
    if x.dtype != "float64" and (attrs.axis == -1 or attrs.axis == x.rank - 1):
        return g.node("LayerNormalization", x, *_scale_and_shift(g, attrs, gamma, beta), epsilon=attrs.epsilon)
    return _affine(g, attrs, _standardised(g, x, [attrs.axis], attrs.epsilon), x, gamma, beta)


@exports("nn.instance_norm")
def instance_norm(g: GraphWriter, attrs: Attrs, x: GraphValue, gamma: GraphValue, beta: GraphValue) -> Any:
    if attrs.axis == 1 and x.rank > 2 and x.dtype != "float64":
        return g.node("InstanceNormalization", x, *_scale_and_shift(g, attrs, gamma, beta), epsilon=attrs.epsilon)
    spatial = [axis for axis in range(1, x.rank) if axis != axis_of(attrs.axis, x.rank)]
    return _affine(g, attrs, _standardised(g, x, spatial, attrs.epsilon), x, gamma, beta)


@exports("nn.group_norm")
def group_norm(g: GraphWriter, attrs: Attrs, x: GraphValue, gamma: GraphValue, beta: GraphValue) -> Any:
    axis, sizes = axis_of(attrs.axis, x.rank), g.sizes(x)
    grouped = g.reshape(x, [*sizes[:axis], attrs.num_groups, sizes[axis] // attrs.num_groups, *sizes[axis + 1 :]])
    within = [each for each in range(1, grouped.rank) if each != axis]
    return _affine(g, attrs, g.reshape(_standardised(g, grouped, within, attrs.epsilon), sizes), x, gamma, beta)


@exports("nn.lrn")
def lrn(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    axis, size, sizes = axis_of(attrs.axis, x.rank), attrs.size, g.sizes(x)
    is_plain = size % 2 and min(attrs.alpha, attrs.beta) > 0 and x.dtype != "float64"
    if is_plain:  # Runtimes take only images.
        is_image = (axis, x.rank) == (1, 4)
        image = x if is_image else g.reshape(x, [product(sizes[:axis]), sizes[axis], product(sizes[axis + 1 :]), 1])
        result = g.node("LRN", image, size=size, alpha=attrs.alpha, beta=attrs.beta, bias=attrs.bias)
        return result if is_image else g.reshape(result, sizes)
    wide = g.widened(x)
    squares = g.node("Pad", g.node("Mul", wide, wide), [size // 2, (size - 1) // 2], None, [axis])
    total = g.node("Sum", *(g.node("Slice", squares, [tap], [sizes[axis] + tap], [axis]) for tap in range(size)))
    base = g.node("Add", g.node("Mul", total, attrs.alpha / size), attrs.bias)
    return g.node("Div", wide, g.node("Pow", base, attrs.beta))


def _recurrent(op_type: str, variant: str, g: GraphWriter, attrs: Attrs, *inputs: GraphValue) -> Any:
    given = dict(zip(attrs.given, inputs[3:], strict=True))
    if "lengths" in given:
        given["lengths"] = g.cast(given["lengths"], "int32")
    optional = [given.get(role) for role in OPTIONAL_INPUTS[: 5 if op_type == "LSTM" else 3]]
    options = {name: value for name, value in attrs.as_dict().items() if name not in ("given", "variant")}
    size = inputs[2].type.dims[2]
    options |= {"hidden_size": size if isinstance(size, int) else None} | ({variant: attrs.variant} if variant else {})
    return g.node(op_type, *inputs[:3], *optional, gives=[""] * len(g.result.fields), **options)


exports("nn.rnn")(partial(_recurrent, "RNN", ""))
exports("nn.gru")(partial(_recurrent, "GRU", "linear_before_reset"))
exports("nn.lstm")(partial(_recurrent, "LSTM", "input_forget"))


@exports("fourier")
def fourier(g: GraphWriter, attrs: Attrs, x: GraphValue, *scalars: GraphValue) -> Any:
    length, axis = (each if each.type.shape == () else g.reshape(each, []) for each in scalars)
    return g.node("DFT", x, g.cast(length, "int64"), g.cast(axis, "int64"), **attrs.as_dict())

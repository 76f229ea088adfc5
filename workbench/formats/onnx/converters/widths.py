"""A float16 node rounds its result once. If it becomes several calls, they compute in float32."""

from collections.abc import Callable, Sequence

from onnx import NodeProto

from workbench.formats.onnx.converters.build import HALF_DTYPES, cast
from workbench.ir import Expr

Values = Sequence[Expr | None]

_ALWAYS_WIDENED = frozenset(
    """
    Bernoulli BiasGelu Celu Elu EmbedLayerNormalization FastGelu Gelu GlobalLpPool LpNormalization LpPool Mean
    MeanVarianceNormalization NegativeLogLikelihoodLoss QuickGelu ReduceL2 ReduceLogSum ReduceSumSquare Selu
    SkipLayerNormalization SkipSimplifiedLayerNormalization SoftmaxCrossEntropyLoss STFT
    """.split()  # noqa: SIM905
)


def _has_wide_intermediates(node: NodeProto) -> bool:
    if node.op_type in ("Gemm", "FusedGemm", "FusedMatMul"):
        return any(each.name in ("alpha", "beta") and each.f not in (0, 1) for each in node.attribute)
    if node.op_type.startswith("Scatter"):
        return any(each.s == b"mean" for each in node.attribute)
    return node.op_type in _ALWAYS_WIDENED or (node.op_type == "Sum" and len(node.input) > 2)


def rounding_once(node: NodeProto, inputs: Values, convert: Callable[[Values], Values]) -> Values:
    """The node's outputs, by way of float32 if it is of float16 or bfloat16 and needs that."""
    half = _dtype(inputs[0]) if inputs else None
    if half not in HALF_DTYPES or not _has_wide_intermediates(node):
        return convert(inputs)
    stated = any(each.name == "dtype" for each in node.attribute)
    outputs = convert(_recast(inputs, half, "float32"))
    return outputs if stated else _recast(outputs, "float32", half)


def _dtype(value: Expr | None) -> str | None:
    return getattr(value and value.known_type, "dtype", None)


def _recast(values: Values, source: str, target: str) -> Values:
    return [cast(each, target) if each and _dtype(each) == source else each for each in values]

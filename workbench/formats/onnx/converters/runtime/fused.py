"""The fused operators that ONNX Runtime's optimiser writes."""

import math
from collections.abc import Sequence
from typing import Any

from workbench.formats.onnx.converters.build import Unsupported, call, moved_axis, tensor
from workbench.formats.onnx.converters.layers import gemm, scaled
from workbench.formats.onnx.converters.registry import CONVERTERS, NodeSite, converts, wants_output
from workbench.formats.onnx.converters.windows import conv
from workbench.ir import Expr

DOMAIN = "com.microsoft"


def _activated(x: Expr, activation: str, parameters: Sequence[float]) -> Expr:
    described: tuple[Any, ...] = (activation, *parameters)
    match described:
        case ("", *_):
            return x
        case ("Relu" | "Tanh" | "Sigmoid" | "Softplus", *_):
            result: Expr = CONVERTERS["", activation].fn(x)
            return result
        case ("Softsign", *_):
            return call("divide", x, call("add", call("abs", x), 1))
        case ("LeakyRelu", alpha, *_):
            return call("nn.leaky_relu", x, alpha=alpha)
        case ("Elu", alpha, *_):
            return call("where", call("less", x, 0), scaled(call("expm1", x), alpha), x)
        case ("ThresholdedRelu", alpha, *_):
            return call("where", call("greater", x, alpha), x, 0)
        case ("Selu", alpha, gamma):
            return scaled(_activated(x, "Elu", [alpha]), gamma)
        case ("Clip", low, high):
            return (
                call("minimum", call("maximum", x, low), high) if low > high else call("clip", x, a_min=low, a_max=high)
            )
        case ("HardSigmoid", alpha, beta):
            return call("clip", call("add", scaled(x, alpha), beta), a_min=0, a_max=1)
        case ("HardSwish", *_):
            return call("multiply", x, _activated(x, "HardSigmoid", [1 / 6, 0.5]))
    raise Unsupported


@converts("FusedConv", domain=DOMAIN)
def fused_conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    residual: Expr | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Expr:
    result = conv(x, weight, bias, **window)
    return _activated(call("add", result, residual) if residual else result, activation, activation_params)


@converts("FusedGemm", domain=DOMAIN)
def fused_gemm(*inputs: Any, activation: str = "", **attributes: Any) -> Expr:
    names = [name for name in ("activation_alpha", "activation_beta", "activation_gamma") if name in attributes]
    parameters = [attributes.pop(name) for name in names]
    return _activated(gemm(*inputs, **attributes), activation, parameters)


@converts("FusedMatMul", domain=DOMAIN)
def fused_matmul(
    a: Expr, b: Expr, *, alpha: float = 1, transA: int = 0, transB: int = 0, transBatchA: int = 0, transBatchB: int = 0
) -> Expr:
    def oriented(x: Expr, transposes: int, transposes_batch: int) -> Expr:
        x = moved_axis(x, 0, -2) if transposes_batch else x
        return moved_axis(x, -1, -2) if transposes and tensor(x).rank > 1 else x

    return scaled(call("matmul", oriented(a, transA, transBatchA), oriented(b, transB, transBatchB)), alpha)


def with_bias(x: Expr, bias: Expr | None) -> Expr:
    return call("add", x, bias) if bias else x


def _gated(x: Expr, gate: Expr) -> Expr:
    """`x * (1 + gate) / 2`."""
    return call("multiply", call("multiply", x, 0.5), call("add", gate, 1))


@converts("Gelu", "BiasGelu", domain=DOMAIN)
def bias_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    x = with_bias(x, bias)
    return _gated(x, call("erf", call("multiply", x, math.sqrt(0.5))))


@converts("FastGelu", domain=DOMAIN)
def fast_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    x = with_bias(x, bias)
    cubic = call("add", x, call("multiply", call("multiply", call("multiply", x, x), x), 0.044715))
    return _gated(x, call("tanh", call("multiply", cubic, math.sqrt(2 / math.pi))))


@converts("QuickGelu", domain=DOMAIN)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return call("multiply", x, call("sigmoid", scaled(x, alpha)))


@converts("SkipLayerNormalization", domain=DOMAIN)
def skip_layer_norm(
    x: Expr,
    skip: Expr,
    gamma: Expr,
    beta: Expr | None = None,
    bias: Expr | None = None,
    *,
    site: NodeSite,
    epsilon: float = 1e-12,
) -> list[Expr | None]:
    if wants_output(site, 1) or wants_output(site, 2):  # The mean and the inverse deviation, which only training has.
        raise Unsupported
    total = with_bias(call("add", x, skip), bias)
    return [call("nn.layer_norm", total, gamma, beta or gamma, epsilon=epsilon, center=bool(beta)), None, None, total]

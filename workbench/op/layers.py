"""Activations, normalisations and the other layers of `nn` that keep their input's shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import FLOAT_DTYPES, Array, Attrs, Dim, Expr, Fusion, TensorType, TupleType, Type
from workbench.op import expansion
from workbench.op.define import register
from workbench.op.expansion import NotKnownYet, call, chain, sizes, type_of
from workbench.op.formulas import formula, rounded_like, widened
from workbench.op.linear import accumulating
from workbench.op.relations import agree, axis_of, like_first_float, require, require_dtype, require_rank, same_dtype


def along(vector: Array, axis: int, rank: int) -> Array:
    """`vector`, shaped to broadcast along `axis` of a tensor of this rank."""
    return vector.reshape(vector.shape + (1,) * (rank - 1 - axis % rank))


def _per_channel_type(attrs: Attrs, data: TensorType, *vectors: TensorType) -> TensorType:
    channels = data.dims[axis_of(attrs.axis, data.rank)]
    for vector in vectors:
        require_rank(vector, 1, "a per-channel input")
        agree(channels, vector.dims[0], f"axis {attrs.axis} of the data and the length of a per-channel input")
    return TensorType(data.shape, same_dtype(data, *vectors))


def _float_per_channel_type(attrs: Attrs, data: TensorType, *vectors: TensorType) -> TensorType:
    require_dtype(data, FLOAT_DTYPES)
    return _per_channel_type(attrs, data, *vectors)


def _one_per_channel(attrs: Attrs, data: TensorType) -> list[Dim]:
    return [data.dims[axis_of(attrs.axis, data.rank)]]


def _flops_per_element(count: int) -> Any:
    def flops(attrs: Attrs, result: Type, data: TensorType, *rest: Type) -> Dim:
        return count * data.size

    return flops


@register("nn.bias_add", _per_channel_type, fusion=Fusion.BROADCAST, weight_shape=_one_per_channel)
def bias_add(data: Array, bias: Array, *, axis: int = 1) -> Any:
    return data + along(bias, axis, data.ndim)


def _channel_vectors(data: Expr, axis: int, *vectors: Expr) -> list[Expr]:
    if any(type_of(each).dims != (type_of(data).dims[axis],) for each in vectors):
        raise NotKnownYet  # The layer would refuse a length of 1, which broadcasts.
    return [expansion.along(widened(each), axis, type_of(data).rank) for each in vectors]


def _leaky_formula(data: Expr, slope: Expr | float) -> Expr:
    positive = call("nn.relu", widened(data))
    return rounded_like(chain(widened(data), ("subtract", positive), ("multiply", slope), ("add", positive)), data)


@register("nn.leaky_relu", like_first_float, fusion=Fusion.ELEMENTWISE)
def leaky_relu(data: Array, *, alpha: float = 0.25) -> Array:
    (data,) = accumulating(None, data)
    return np.where(data > 0, data, data * alpha)


@formula("nn.leaky_relu")
def _leaky_relu_formula(data: Expr, *, alpha: float) -> Expr:
    return _leaky_formula(data, alpha)


@register("nn.prelu", _per_channel_type, fusion=Fusion.BROADCAST, weight_shape=_one_per_channel)
def prelu(data: Array, alpha: Array, *, axis: int = 1) -> Array:
    return np.where(data > 0, data, data * along(alpha, axis, data.ndim))


@formula("nn.prelu")
def _prelu_formula(data: Expr, alpha: Expr, *, axis: int) -> Expr:
    return _leaky_formula(data, *_channel_vectors(data, axis, alpha))


def _below_maximum(data: Array, axis: int) -> Any:
    (data,) = accumulating(None, data)
    return data - data.max(axis, keepdims=True, initial=-np.inf)


@register("nn.softmax", _float_per_channel_type, fusion=Fusion.OUT_ELEMENTWISE_FUSABLE, flops=_flops_per_element(5))
def softmax(data: Array, *, axis: int = -1) -> Any:
    weights = np.exp(_below_maximum(data, axis))
    return weights / weights.sum(axis, keepdims=True)


@formula("nn.softmax")
def _softmax_formula(data: Expr, *, axis: int) -> Expr:
    weights = call("exp", data)
    return call("divide", weights, call("sum", weights, axis=axis, keepdims=True))


@register("nn.log_softmax", _float_per_channel_type, fusion=Fusion.OUT_ELEMENTWISE_FUSABLE, flops=_flops_per_element(5))
def log_softmax(data: Array, *, axis: int = -1) -> Any:
    shifted = _below_maximum(data, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@formula("nn.log_softmax")
def _log_softmax_formula(data: Expr, *, axis: int) -> Expr:
    return call("log", call("nn.softmax", data, axis=axis))


@register("nn.dropout", lambda attrs, data: TupleType([data, data]), flops=_flops_per_element(0))
def dropout(data: Array, *, rate: float = 0.5) -> tuple[Array, Array]:
    """At inference: the input, and a mask of ones."""
    return data, np.ones_like(data)


def _affine(data: Array, gamma: Array, beta: Array, axis: int, center: bool, scale: bool) -> Array:
    scaled: Array = data * along(gamma, axis, data.ndim) if scale else data
    return scaled + along(beta, axis, data.ndim) if center else scaled


def standardised(data: Array, axes: tuple[int, ...], epsilon: float) -> Any:
    """Zero mean and unit variance over `axes`."""
    (data,) = accumulating(None, data)
    centred = data - data.mean(axes, np.float64, keepdims=True).astype(data.dtype)
    return centred / np.sqrt(np.square(centred).mean(axes, np.float64, keepdims=True).astype(data.dtype) + epsilon)


def _affine_formula(standard: Expr, data: Expr, gamma: Expr, beta: Expr, axis: int, center: bool, scale: bool) -> Expr:
    gamma, beta = _channel_vectors(data, axis, gamma, beta)
    scaled = call("multiply", standard, gamma) if scale else standard
    return rounded_like(call("add", scaled, beta) if center else scaled, data)


def _standardised_formula(data: Expr, axes: Sequence[int], epsilon: float) -> Expr:
    centred = call("subtract", widened(data), call("mean", widened(data), axis=axes, keepdims=True))
    variance = call("mean", call("multiply", centred, centred), axis=axes, keepdims=True)
    return call("divide", centred, call("sqrt", call("add", variance, epsilon)))


@register(
    "nn.batch_norm",
    lambda attrs, data, *vectors: TupleType([_float_per_channel_type(attrs, data, *vectors), *vectors[2:]]),
    fusion=Fusion.OUT_ELEMENTWISE_FUSABLE,
    flops=_flops_per_element(2),
    weight_shape=_one_per_channel,
    domain=lambda attrs, *inputs: not (inputs[4] < 0).any(),
)
def batch_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> tuple[Array, Array, Array]:
    """At inference: the normalised data, and the mean and variance as they came."""
    data, mean, variance = accumulating(None, data, moving_mean, moving_var)
    normalised = (data - along(mean, axis, data.ndim)) / along(np.sqrt(variance + epsilon), axis, data.ndim)
    return _affine(normalised, gamma, beta, axis, center, scale), moving_mean, moving_var


@formula("nn.batch_norm")
def _batch_norm_formula(
    data: Expr, gamma: Expr, beta: Expr, mean: Expr, var: Expr, *, axis: int, epsilon: float, center: bool, scale: bool
) -> tuple[Expr, ...]:
    middle, spread = _channel_vectors(data, axis, mean, var)
    standard = call("divide", call("subtract", widened(data), middle), call("sqrt", call("add", spread, epsilon)))
    return _affine_formula(standard, data, gamma, beta, axis, center, scale), mean, var


@register("nn.layer_norm", _float_per_channel_type, flops=_flops_per_element(8), weight_shape=_one_per_channel)
def layer_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Array:
    return _affine(standardised(data, (axis,), epsilon), gamma, beta, axis, center, scale)


@formula("nn.layer_norm")
def _layer_norm_formula(
    data: Expr, gamma: Expr, beta: Expr, *, axis: int, epsilon: float, center: bool, scale: bool
) -> Expr:
    return _affine_formula(_standardised_formula(data, [axis], epsilon), data, gamma, beta, axis, center, scale)


@register("nn.instance_norm", _float_per_channel_type, flops=_flops_per_element(8), weight_shape=_one_per_channel)
def instance_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Array:
    spatial = tuple(each for each in range(1, data.ndim) if each != axis % data.ndim)
    return _affine(standardised(data, spatial, epsilon), gamma, beta, axis, center, scale)


@formula("nn.instance_norm")
def _instance_norm_formula(
    data: Expr, gamma: Expr, beta: Expr, *, axis: int, epsilon: float, center: bool, scale: bool
) -> Expr:
    rank = type_of(data).rank
    spatial = [each for each in range(1, rank) if each != axis % rank]
    return _affine_formula(_standardised_formula(data, spatial, epsilon), data, gamma, beta, axis, center, scale)


def _group_norm_type(attrs: Attrs, data: TensorType, *vectors: TensorType) -> TensorType:
    channels, groups = data.dims[axis_of(attrs.axis, data.rank)], attrs.num_groups
    divides = groups > 0 and (not isinstance(channels, int) or channels % groups == 0)
    require(divides, f"{channels} channels do not divide into {groups} groups")
    return _float_per_channel_type(attrs, data, *vectors)


@register("nn.group_norm", _group_norm_type, flops=_flops_per_element(8), weight_shape=_one_per_channel)
def group_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    *,
    num_groups: int = 0,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Array:
    axis %= data.ndim
    grouped = data.reshape(*data.shape[:axis], num_groups, data.shape[axis] // num_groups, *data.shape[axis + 1 :])
    within = tuple(each for each in range(1, grouped.ndim) if each != axis)
    return _affine(standardised(grouped, within, epsilon).reshape(data.shape), gamma, beta, axis, center, scale)


@formula("nn.group_norm")
def _group_norm_formula(
    data: Expr, gamma: Expr, beta: Expr, *, num_groups: int, axis: int, epsilon: float, center: bool, scale: bool
) -> Expr:
    axis %= type_of(data).rank
    [channels] = sizes([type_of(data).dims[axis]])
    grouped = call("reshape", data, newshape=[*[0] * axis, -4, num_groups, channels // num_groups, -2])
    within = [each for each in range(1, type_of(grouped).rank) if each != axis]
    standard = call("reshape_like", _standardised_formula(grouped, within, epsilon), data)
    return _affine_formula(standard, data, gamma, beta, axis, center, scale)


def _lrn_type(attrs: Attrs, data: TensorType) -> TensorType:
    require(attrs.size > 0, "size must be positive")
    return _float_per_channel_type(attrs, data)


@register("nn.lrn", _lrn_type, flops=lambda attrs, result, data: (2 * attrs.size + 3) * data.size)
def lrn(
    data: Array, *, size: int = 5, axis: int = 1, bias: float = 2.0, alpha: float = 1e-4, beta: float = 0.75
) -> Any:
    """Local response normalisation, over a window that starts `size // 2` channels back."""
    (data,) = accumulating(None, data)
    squares = np.moveaxis(np.square(data), axis, -1)
    padded = np.pad(squares, [(0, 0)] * (data.ndim - 1) + [(size // 2, (size - 1) // 2)])
    total = np.lib.stride_tricks.sliding_window_view(padded, size, -1).sum(-1)
    return data / (bias + alpha / size * np.moveaxis(total, -1, axis)) ** beta

"""What the fused layers compute, over the real numbers. The prover reads them, and no pass does.

Unlike an `expansion`, a formula may round otherwise than the operator, or overflow where it does not.
"""

from collections.abc import Callable, Sequence

from workbench.ir import Expr
from workbench.op.expansion import NotKnownYet, along, call, cast, chain, sizes, type_of
from workbench.op.linear import working_dtype
from workbench.op.reductions import reduced_axes
from workbench.op.window import layout_order

FORMULAS: dict[str, Callable[..., Expr | tuple[Expr, ...]]] = {}
"""By operator. Each takes its typed inputs and its attributes, and may raise `NotKnownYet`."""


def formula(name: str) -> Callable[[Callable[..., Expr | tuple[Expr, ...]]], object]:
    return lambda fn: FORMULAS.setdefault(name, fn)


def _wide(tensor: Expr) -> Expr:
    return cast(tensor, working_dtype(type_of(tensor).dtype))


def _like(result: Expr, data: Expr) -> Expr:
    return cast(result, type_of(data).dtype)


def _per_channel(data: Expr, axis: int, *vectors: Expr) -> list[Expr]:
    if any(type_of(each).dims != (type_of(data).dims[axis],) for each in vectors):
        raise NotKnownYet  # The layer would refuse a length of 1, which broadcasts.
    return [along(_wide(each), axis, type_of(data).rank) for each in vectors]


def _standardised(data: Expr, axes: Sequence[int], epsilon: float) -> Expr:
    centred = call("subtract", _wide(data), call("mean", _wide(data), axis=axes, keepdims=True))
    variance = call("mean", call("multiply", centred, centred), axis=axes, keepdims=True)
    return call("divide", centred, call("sqrt", call("add", variance, epsilon)))


def _affine(standard: Expr, data: Expr, gamma: Expr, beta: Expr, axis: int, center: bool, scale: bool) -> Expr:
    gamma, beta = _per_channel(data, axis, gamma, beta)
    scaled = call("multiply", standard, gamma) if scale else standard
    return _like(call("add", scaled, beta) if center else scaled, data)


@formula("rsqrt")
def rsqrt(data: Expr) -> Expr:
    return call("divide", 1, call("sqrt", data))


@formula("sigmoid")
def sigmoid(data: Expr) -> Expr:
    return call("divide", 1, call("add", call("exp", call("negative", data)), 1))


def _leaky(data: Expr, slope: Expr | float) -> Expr:
    positive = call("nn.relu", _wide(data))
    return _like(chain(_wide(data), ("subtract", positive), ("multiply", slope), ("add", positive)), data)


@formula("nn.leaky_relu")
def leaky_relu(data: Expr, *, alpha: float) -> Expr:
    return _leaky(data, alpha)


@formula("nn.prelu")
def prelu(data: Expr, alpha: Expr, *, axis: int) -> Expr:
    return _leaky(data, *_per_channel(data, axis, alpha))


@formula("nn.softmax")
def softmax(data: Expr, *, axis: int) -> Expr:
    weights = call("exp", data)
    return call("divide", weights, call("sum", weights, axis=axis, keepdims=True))


@formula("nn.log_softmax")
def log_softmax(data: Expr, *, axis: int) -> Expr:
    return call("log", call("nn.softmax", data, axis=axis))


@formula("variance")
def variance(
    data: Expr, mean: Expr, *, axis: Sequence[int] | None, keepdims: bool, exclude: bool, unbiased: bool
) -> Expr:
    axes, centred = reduced_axes(axis, exclude, type_of(data).rank), call("subtract", data, mean)
    if type_of(centred).dims != type_of(data).dims:
        raise NotKnownYet
    squares = call("multiply", centred, centred)
    if not unbiased:
        return call("mean", squares, axis=axes, keepdims=keepdims)
    count = 1
    for size in sizes([type_of(data).dims[each] for each in axes]):
        count *= size
    return _like(call("divide", _wide(call("sum", squares, axis=axes, keepdims=keepdims)), count - 1), data)


@formula("nn.batch_norm")
def batch_norm(
    data: Expr, gamma: Expr, beta: Expr, mean: Expr, var: Expr, *, axis: int, epsilon: float, center: bool, scale: bool
) -> tuple[Expr, ...]:
    middle, spread = _per_channel(data, axis, mean, var)
    standard = call("divide", call("subtract", _wide(data), middle), call("sqrt", call("add", spread, epsilon)))
    return _affine(standard, data, gamma, beta, axis, center, scale), mean, var


@formula("nn.layer_norm")
def layer_norm(data: Expr, gamma: Expr, beta: Expr, *, axis: int, epsilon: float, center: bool, scale: bool) -> Expr:
    return _affine(_standardised(data, [axis], epsilon), data, gamma, beta, axis, center, scale)


@formula("nn.instance_norm")
def instance_norm(data: Expr, gamma: Expr, beta: Expr, *, axis: int, epsilon: float, center: bool, scale: bool) -> Expr:
    rank = type_of(data).rank
    spatial = [each for each in range(1, rank) if each != axis % rank]
    return _affine(_standardised(data, spatial, epsilon), data, gamma, beta, axis, center, scale)


@formula("nn.group_norm")
def group_norm(
    data: Expr, gamma: Expr, beta: Expr, *, num_groups: int, axis: int, epsilon: float, center: bool, scale: bool
) -> Expr:
    axis %= type_of(data).rank
    [channels] = sizes([type_of(data).dims[axis]])
    grouped = call("reshape", data, newshape=[*[0] * axis, -4, num_groups, channels // num_groups, -2])
    within = [each for each in range(1, type_of(grouped).rank) if each != axis]
    standard = call("reshape_like", _standardised(grouped, within, epsilon), data)
    return _affine(standard, data, gamma, beta, axis, center, scale)


@formula("nn.global_avg_pool2d")
def global_avg_pool2d(data: Expr, *, layout: str, out_layout: str) -> Expr:
    pooled = call("mean", data, axis=layout_order(layout, "NCHW")[2:], keepdims=True)
    return call("transpose", pooled, axes=layout_order(layout, out_layout or layout))

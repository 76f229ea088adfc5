"""Dense layers, normalisations, dropout and recurrent layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench.formats.onnx.converters.arithmetic import hardmax
from workbench.formats.onnx.converters.build import (
    HALF_DTYPES,
    Unsupported,
    along,
    call,
    cast,
    dtype_named,
    dtype_of,
    is_float,
    item,
    literal_list,
    moved_axis,
    reshaped,
    scalar,
    shape_of,
    tensor,
)
from workbench.formats.onnx.converters.registry import NodeSite, converts, noise, wants_output
from workbench.formats.onnx.converters.shapes import flatten
from workbench.ir import UNKNOWN_DTYPE, Expr
from workbench.op.recurrent import OPTIONAL_INPUTS
from workbench.op.relations import axis_of


def scaled(value: Expr, factor: float) -> Expr:
    if factor == 1:
        return value
    if float(factor).is_integer() or is_float(value):
        return call("multiply", value, factor)
    return call("multiply", cast(value, "float64"), factor)


@converts("Gemm")
def gemm(
    a: Expr, b: Expr, c: Expr | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Expr:
    if transB and not transA:
        result = scaled(call("nn.dense", a, b), alpha)
    else:
        result = scaled(call("nn.matmul", a, b, transpose_a=bool(transA), transpose_b=bool(transB)), alpha)
    if c is not None and beta != 0:
        terms = [result, scaled(c, beta)]
        is_mixed = len({tensor(term).dtype for term in terms} - {UNKNOWN_DTYPE}) > 1
        result = call("add", *(cast(term, "float64") if is_mixed else term for term in terms))
    return result if tensor(a).dtype == UNKNOWN_DTYPE else cast(result, dtype_of(a))


def _over_an_axis(apply: Callable[[Expr, int], Expr], /, x: Expr, *, site: NodeSite, axis: int | None = None) -> Expr:
    """Before opset 13, these treat all the axes from `axis` on as one."""
    if site.opset >= 13 or axis == -1:
        return apply(x, -1 if axis is None else axis)
    axis = 1 if axis is None else axis
    if tensor(x).shape is not None and all(dim == 1 for dim in tensor(x).dims[axis_of(axis, tensor(x).rank) + 1 :]):
        return apply(x, axis)
    return call("reshape_like", apply(flatten(x, axis=axis), -1), x)


converts("Softmax")(partial(_over_an_axis, lambda x, axis: call("nn.softmax", x, axis=axis)))
converts("LogSoftmax")(partial(_over_an_axis, lambda x, axis: call("nn.log_softmax", x, axis=axis)))
converts("Hardmax")(partial(_over_an_axis, hardmax))


def _moments(x: Expr, axes: Sequence[int], keepdims: bool) -> tuple[Expr, Expr]:
    mean = call("mean", x, axis=axes, keepdims=True)
    variance = call("variance", x, mean, axis=axes, keepdims=keepdims)
    return mean if keepdims else call("squeeze", mean, axis=axes), variance


def _like(value: Expr, like: Expr) -> Expr:
    return value if tensor(like).dtype == UNKNOWN_DTYPE else cast(value, dtype_of(like))


@converts("BatchNormalization")
def batch_norm(
    x: Expr,
    scale: Expr,
    bias: Expr,
    mean: Expr,
    variance: Expr,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Expr]:
    if not spatial:
        raise Unsupported
    if len(tensor(x).shape or ()) == 1:  # A vector is a batch with one channel.
        options: dict[str, Any] = {"epsilon": epsilon, "momentum": momentum, "training_mode": training_mode}
        column, *rest = batch_norm(call("expand_dims", x, axis=1), scale, bias, mean, variance, **options)
        return [reshaped(column, -1), *rest]
    statistics, running = (mean, variance), []
    is_mixed = len({tensor(each).dtype for each in (x, scale, bias, mean, variance)}) > 1
    working = cast(x, "float32") if tensor(x).dtype in HALF_DTYPES and (training_mode or is_mixed) else x
    if training_mode:
        statistics = _moments(working, [0, *range(2, tensor(x).rank)], keepdims=False)
        for old, new in zip((mean, variance), statistics, strict=True):
            running.append(_like(call("add", scaled(_like(old, new), momentum), scaled(new, 1 - momentum)), old))
    vectors = (_like(each, working) for each in (scale, bias, *statistics))
    return [_like(item(call("nn.batch_norm", working, *vectors, epsilon=epsilon), 0), x), *running]


@converts("LayerNormalization")
def layer_norm(
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    site: NodeSite,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Expr]:
    axes = [-1] if axis == -1 else list(range(axis_of(axis, tensor(x).rank), tensor(x).rank))
    length = (tensor(x).shape or tensor(scale).dims)[-1]
    are_vectors = all(tensor(each).shape == (length,) for each in (scale, bias or scale))
    if len(axes) == 1 and are_vectors and not any(site.node.output[1:]):
        return [call("nn.layer_norm", x, scale, bias or scale, epsilon=epsilon, center=bias is not None)]
    stash = dtype_named(stash_type)
    working = x if dtype_of(x) == "float64" else cast(x, stash)
    mean, variance = _moments(working, axes, keepdims=True)
    inverse = call("rsqrt", call("add", variance, epsilon))
    result = call("multiply", _like(call("multiply", call("subtract", working, mean), inverse), x), scale)
    return [call("add", result, bias) if bias else result, cast(mean, stash), cast(inverse, stash)]


@converts("InstanceNormalization")
def instance_norm(x: Expr, scale: Expr, bias: Expr, *, epsilon: float = 1e-5) -> Expr:
    return call("nn.instance_norm", x, scale, bias, epsilon=epsilon)


@converts("GroupNormalization")
def group_norm(
    x: Expr, scale: Expr, bias: Expr, *, site: NodeSite, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    if dtype_named(stash_type) in HALF_DTYPES:
        raise Unsupported
    if site.opset < 21:  # One scale and bias for each group.
        scale, bias = (call("repeat", each, repeats=tensor(x).dims[1] // num_groups, axis=0) for each in (scale, bias))
    return call("nn.group_norm", x, scale, bias, num_groups=num_groups, epsilon=epsilon)


@converts("LRN")
def lrn(x: Expr, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Expr:
    """An even window has its longer side after the channel in ONNX, and before it in Relay."""

    def oriented(data: Expr) -> Expr:
        return data if size % 2 else call("reverse", data, axis=1)

    return oriented(call("nn.lrn", oriented(x), size=size, alpha=alpha, beta=beta, bias=bias))


@converts("LpNormalization")
def lp_normalization(x: Expr, *, axis: int = -1, p: int = 2) -> Expr:
    total = call("sum", {1: call("abs", x), 2: call("multiply", x, x)}[p], axis=axis, keepdims=True)
    norm = call("sqrt", total) if p == 2 else total
    return call("where", call("equal", norm, 0), 0, call("divide", x, norm))


@converts("PRelu")
def prelu(x: Expr, slope: Expr) -> Expr:
    return call("where", call("less", x, 0), call("multiply", x, slope), x)


@converts("Dropout")
def dropout(
    x: Expr,
    rate: Expr | None = None,
    training: Expr | None = None,
    *,
    site: NodeSite,
    ratio: float = 0.5,
    seed: int | None = None,
) -> list[Expr]:
    if training is None or literal_list(training) == [False]:
        both = call("nn.dropout", x, rate=(literal_list(rate) or [ratio])[0])
        if not wants_output(site, 1):
            return [item(both, 0)]
        return [item(both, 0), cast(item(both, 1), "bool") if site.opset >= 10 else item(both, 1)]
    rate = call("where", training, cast(rate, dtype_of(x)) if rate else scalar(ratio, x), 0)
    mask = call("greater_equal", noise(site, "random_uniform", shape_of(x), dtype=dtype_of(x), seed=seed), rate)
    return [call("where", mask, call("divide", x, call("subtract", 1, rate)), 0), mask]


def _recurrent(
    name: str,
    variant: str,
    /,
    x: Expr,
    weight: Expr,
    recurrence: Expr,
    *optional: Expr | None,
    hidden_size: int = 0,
    layout: int = 0,
    **attributes: Any,
) -> list[Expr]:
    """`hidden_size` only repeats the weights' shape."""
    given = {role: value for role, value in zip(OPTIONAL_INPUTS, optional, strict=False) if value}
    if layout:
        x = moved_axis(x, 0, 1)
        given |= {role: moved_axis(given[role], 0, 1) for role in ("hidden", "cell") if role in given}
    is_variant = attributes.pop(variant, 0)
    results = call(name, x, weight, recurrence, *given.values(), given=list(given), variant=is_variant, **attributes)
    outputs, *states = (item(results, index) for index in range(3 if name == "nn.lstm" else 2))
    return [moved_axis(outputs, 2, 0), *(moved_axis(each, 0, 1) for each in states)] if layout else [outputs, *states]


converts("RNN")(partial(_recurrent, "nn.rnn", ""))
converts("GRU")(partial(_recurrent, "nn.gru", "linear_before_reset"))
converts("LSTM")(partial(_recurrent, "nn.lstm", "input_forget"))


def per_channel(values: Expr, data: Expr, axis: int = 1) -> Expr:
    """A vector shaped to broadcast along an axis of `data`. A single value is left to broadcast as it is."""
    return values if tensor(values).rank != 1 or axis == -1 else along(values, axis, tensor(data).rank)

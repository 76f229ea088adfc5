"""Each operator's gradient. A rule's own operators have rules too, so a gradient can be differentiated again."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.ir import Expr, const
from workbench.op.expansion import along, call, cast, chain, fields, sizes, tuple_of, type_of
from workbench.op.indexing import slice_bounds
from workbench.op.reductions import reduced_axes
from workbench.op.reshaping import permutation


class Backward(NamedTuple):
    """What a rule knows of a call besides its inputs."""

    attrs: Any
    result: Expr
    grad: Expr
    """The gradient with respect to the result."""


GradientRule = Callable[..., Sequence[Expr | None]]
RULES: dict[str, GradientRule] = {}


def differentiates(*names: str) -> Callable[[GradientRule], GradientRule]:
    """Register `rule(backward, *inputs)`. It gives the gradients of the first inputs, where None is zero."""

    def register(rule: GradientRule) -> GradientRule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _has_shape_of(tensor: Expr, other: Expr) -> bool:
    return type_of(tensor).shape == type_of(other).shape and type_of(other).is_static


def unbroadcast(grad: Expr, operand: Expr) -> Expr:
    return grad if _has_shape_of(grad, operand) else call("collapse_sum_like", grad, operand)


def _broadcast(grad: Expr, operand: Expr) -> Expr:
    return grad if _has_shape_of(grad, operand) else call("broadcast_to_like", grad, operand)


def _only_where(condition: Expr, grad: Expr) -> Expr:
    return call("where", condition, grad, 0)


def _unless(condition: Expr, grad: Expr) -> Expr:
    return call("where", condition, 0, grad)


def _squared(x: Expr) -> Expr:
    return call("multiply", x, x)


# Elementwise operators

_SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {  # From the input and the result.
    "exp": lambda x, y: y,
    "expm1": lambda x, y: call("add", y, 1),
    "log": lambda x, y: call("divide", 1, x),
    "log1p": lambda x, y: call("divide", 1, call("add", x, 1)),
    "sqrt": lambda x, y: call("divide", 0.5, y),
    "rsqrt": lambda x, y: chain(y, ("divide", x), ("multiply", -0.5)),
    "sin": lambda x, y: call("cos", x),
    "cos": lambda x, y: call("negative", call("sin", x)),
    "tan": lambda x, y: call("add", _squared(y), 1),
    "sinh": lambda x, y: call("cosh", x),
    "cosh": lambda x, y: call("sinh", x),
    "tanh": lambda x, y: call("subtract", 1, _squared(y)),
    "asin": lambda x, y: call("rsqrt", call("subtract", 1, _squared(x))),
    "acos": lambda x, y: call("negative", call("rsqrt", call("subtract", 1, _squared(x)))),
    "atan": lambda x, y: call("divide", 1, call("add", _squared(x), 1)),
    "sigmoid": lambda x, y: call("multiply", y, call("subtract", 1, y)),
    "erf": lambda x, y: call("multiply", call("exp", call("negative", _squared(x))), 2 / math.sqrt(math.pi)),
    "abs": lambda x, y: call("sign", x),
}


def _by_slope(slope: Callable[[Expr, Expr], Expr]) -> GradientRule:
    return lambda back, x: [call("multiply", back.grad, slope(x, back.result))]


RULES.update({name: _by_slope(slope) for name, slope in _SLOPES.items()})


def _broadcasting(name: str, rule: GradientRule) -> None:
    def summed(back: Backward, *inputs: Expr) -> list[Expr | None]:
        return [grad and unbroadcast(grad, each) for grad, each in zip(rule(back, *inputs), inputs, strict=False)]

    RULES[name] = summed


def _power(back: Backward, x: Expr, y: Expr) -> list[Expr]:
    lowered = call("power", x, call("where", call("equal", y, 0), 1, call("subtract", y, 1)))
    logarithm = call("log", call("where", call("equal", x, 0), 1, x))
    return [
        chain(back.grad, ("multiply", y), ("multiply", lowered)),
        chain(back.grad, ("multiply", back.result), ("multiply", logarithm)),
    ]


def _choosing(condition: Expr, grad: Expr) -> list[Expr]:
    return [_only_where(condition, grad), _unless(condition, grad)]


_broadcasting("add", lambda back, x, y: [back.grad, back.grad])
_broadcasting("subtract", lambda back, x, y: [back.grad, call("negative", back.grad)])
_broadcasting("multiply", lambda back, x, y: [call("multiply", back.grad, y), call("multiply", back.grad, x)])
_broadcasting(
    "divide",
    lambda back, x, y: [
        (share := call("divide", back.grad, y)),
        call("negative", call("multiply", share, back.result)),
    ],
)
_broadcasting("power", _power)
_broadcasting("maximum", lambda back, x, y: _choosing(call("greater_equal", x, y), back.grad))
_broadcasting("minimum", lambda back, x, y: _choosing(call("less_equal", x, y), back.grad))
_broadcasting("where", lambda back, condition, x, y: [None, *_choosing(condition, back.grad)])
for _name in ("broadcast_to", "broadcast_to_like", "dyn.broadcast_to", "dyn.expand"):
    _broadcasting(_name, lambda back, data, *rest: [back.grad])


@differentiates("floor", "ceil", "round", "round_even", "trunc", "sign", "zeros_like", "ones_like", "shape_of")
def _flat(back: Backward, *inputs: Expr) -> list[Expr]:
    return []


@differentiates("negative")
def _negative(back: Backward, x: Expr) -> list[Expr]:
    return [call("negative", back.grad)]


@differentiates("copy", "cast", "cast_like", "widen")
def _conversion(back: Backward, x: Expr, *rest: Expr) -> list[Expr]:
    return [cast(back.grad, type_of(x).dtype)]


@differentiates("full", "dyn.full")
def _full(back: Backward, value: Expr, *rest: Expr) -> list[Expr]:
    return [cast(call("sum", back.grad), type_of(value).dtype)]


@differentiates("full_like")
def _full_like(back: Backward, data: Expr, value: Expr) -> list[Expr | None]:
    return [None, *_full(back, value)]


@differentiates("clip")
def _clip(back: Backward, x: Expr) -> list[Expr]:
    return [_only_where(call("equal", x, back.result), back.grad)]


@differentiates("nn.relu")
def _relu(back: Backward, x: Expr) -> list[Expr]:
    return [_unless(call("less", x, 0), back.grad)]  # As in Relay, the slope at zero is one.


@differentiates("nn.leaky_relu")
def _leaky_relu(back: Backward, x: Expr) -> list[Expr]:
    return [call("where", call("greater", x, 0), back.grad, call("multiply", back.grad, back.attrs.alpha))]


@differentiates("nn.bias_add")
def _bias_add(back: Backward, data: Expr, bias: Expr) -> list[Expr]:
    return [back.grad, call("sum", back.grad, axis=back.attrs.axis, exclude=True)]


@differentiates("nn.prelu")
def _prelu(back: Backward, x: Expr, alpha: Expr) -> list[Expr]:
    is_positive, slopes = call("greater", x, 0), along(alpha, back.attrs.axis, type_of(x).rank)
    leaked = _unless(is_positive, call("multiply", back.grad, x))
    return [
        call("where", is_positive, back.grad, call("multiply", back.grad, slopes)),
        call("sum", leaked, axis=back.attrs.axis, exclude=True),
    ]


# Reductions


def _with_reduced_axes(reduced: Expr, attrs: Any, data: Expr) -> Expr:
    if attrs.keepdims or not type_of(reduced).rank:
        return reduced
    for axis in reduced_axes(attrs.axis, attrs.exclude, type_of(data).rank):
        reduced = call("expand_dims", reduced, axis=axis)
    return reduced


def _summed(tensor: Expr, attrs: Any) -> Expr:
    return call("sum", tensor, axis=attrs.axis, exclude=attrs.exclude, keepdims=True)


def _count(attrs: Any, data: Expr) -> Expr:
    dims = [type_of(data).dims[axis] for axis in reduced_axes(attrs.axis, attrs.exclude, type_of(data).rank)]
    if all(isinstance(dim, int) for dim in dims):
        return const(math.prod(sizes(dims)), type_of(data).dtype)
    return _summed(call("ones_like", data), attrs)


@differentiates("sum")
def _sum(back: Backward, data: Expr) -> list[Expr]:
    return [_broadcast(_with_reduced_axes(back.grad, back.attrs, data), data)]


@differentiates("mean")
def _mean(back: Backward, data: Expr) -> list[Expr]:
    return [_broadcast(call("divide", _with_reduced_axes(back.grad, back.attrs, data), _count(back.attrs, data)), data)]


@differentiates("max", "min")
def _extreme(back: Backward, data: Expr) -> list[Expr]:
    """Elements that tie share the gradient."""
    result, grad = (_with_reduced_axes(each, back.attrs, data) for each in (back.result, back.grad))
    hits = cast(call("equal", data, result), type_of(data).dtype)
    return [call("multiply", hits, call("divide", grad, _summed(hits, back.attrs)))]


@differentiates("variance")
def _variance(back: Backward, data: Expr, mean: Expr) -> list[Expr]:
    count = call("subtract", _count(back.attrs, data), int(back.attrs.unbiased))
    factor = chain(_with_reduced_axes(back.grad, back.attrs, data), ("multiply", 2), ("divide", count))
    grad = chain(data, ("subtract", mean), ("multiply", factor))
    return [grad, unbroadcast(call("negative", grad), mean)]


@differentiates("collapse_sum_like", "collapse_sum_to")
def _collapse(back: Backward, data: Expr, like: Expr) -> list[Expr]:
    return [_broadcast(back.grad, data)]


@differentiates("nn.softmax")
def _softmax(back: Backward, data: Expr) -> list[Expr]:
    total = call("sum", call("multiply", back.grad, back.result), axis=back.attrs.axis, keepdims=True)
    return [chain(back.grad, ("subtract", total), ("multiply", back.result))]


@differentiates("nn.log_softmax")
def _log_softmax(back: Backward, data: Expr) -> list[Expr]:
    total = call("sum", back.grad, axis=back.attrs.axis, keepdims=True)
    return [call("subtract", back.grad, call("multiply", call("exp", back.result), total))]


# Operators that move data


@differentiates("reshape", "reshape_like", "squeeze", "expand_dims", "nn.batch_flatten")
@differentiates("dyn.reshape", "dyn.squeeze", "dyn.unsqueeze")
def _reshape(back: Backward, data: Expr, *rest: Expr) -> list[Expr]:
    return [call("reshape_like", back.grad, data)]


@differentiates("transpose")
def _transpose(back: Backward, data: Expr) -> list[Expr]:
    return [call("transpose", back.grad, axes=np.argsort(permutation(back.attrs.axes, type_of(data).rank)))]


@differentiates("reverse")
def _reverse(back: Backward, data: Expr) -> list[Expr]:
    return [call("reverse", back.grad, axis=back.attrs.axis)]


@differentiates("layout_transform")
def _layout_transform(back: Backward, data: Expr) -> list[Expr]:
    return [call("layout_transform", back.grad, src_layout=back.attrs.dst_layout, dst_layout=back.attrs.src_layout)]


@differentiates("concatenate")
def _concatenate(back: Backward, data: Expr) -> list[Expr]:
    lengths = sizes([type_of(each).dims[back.attrs.axis] for each in fields(data)[:-1]])
    return [call("split", back.grad, indices_or_sections=np.cumsum(lengths, dtype=int).tolist(), axis=back.attrs.axis)]


@differentiates("stack")
def _stack(back: Backward, data: Expr) -> list[Expr]:
    axis = back.attrs.axis
    parts = fields(call("split", back.grad, indices_or_sections=len(fields(data)), axis=axis))
    return [tuple_of([call("squeeze", part, axis=axis) for part in parts])]


@differentiates("split")
def _split(back: Backward, data: Expr) -> list[Expr]:
    return [call("concatenate", back.grad, axis=back.attrs.axis)]


def scattered(grad: Expr, places: Expr, data: Expr) -> Expr:
    """Each element of `grad`, added at the place in the flattened `data` that it was read from."""
    zeros, places, grad = (call("reshape", each, newshape=-1) for each in (call("zeros_like", data), places, grad))
    return call("reshape_like", call("scatter_elements", zeros, places, grad, reduction="add"), data)


def _by_tracing_places(name: str) -> GradientRule:
    """For an operator that copies elements of its first input: run on their positions, it says where each is from."""

    def rule(back: Backward, data: Expr, *rest: Expr) -> list[Expr]:
        count = call("prod", call("shape_of", data, dtype="int64"))
        positions = call("reshape_like", call("arange", const(0, "int64"), count, const(1, "int64")), data)
        rest = tuple(const(0, "int64") for _ in rest) if name == "nn.pad" else rest
        return [scattered(back.grad, call(name, positions, *rest, **back.attrs.as_dict()), data)]

    return rule


for _name in (
    "take",
    "gather",
    "gather_nd",
    "tile",
    "repeat",
    "dyn.strided_slice",
    "nn.depth_to_space",
    "nn.space_to_depth",
):
    RULES[_name] = _by_tracing_places(_name)


@differentiates("strided_slice")
def _strided_slice(back: Backward, data: Expr) -> Sequence[Expr | None]:
    attrs, dims = back.attrs, type_of(data).dims
    cuts = slice_bounds(len(dims), attrs.begin, attrs.end, attrs.strides, attrs.slice_mode, attrs.axes)
    if any(stride != 1 or not isinstance(dims[axis], int) for axis, (_, _, stride) in cuts.items()):
        return _by_tracing_places("strided_slice")(back, data)
    widths = [(0, 0)] * len(dims)
    for axis, cut in cuts.items():
        kept = range(*sizes([dims[axis]]))[slice(*cut)]
        widths[axis] = (kept.start, sizes([dims[axis]])[0] - kept.start - len(kept))
    return [call("nn.pad", back.grad, 0, pad_width=widths)]


@differentiates("nn.pad")
def _pad(back: Backward, data: Expr, pad_value: Expr) -> Sequence[Expr | None]:
    if back.attrs.pad_mode != "constant":
        return _by_tracing_places("nn.pad")(back, data, pad_value)
    inner = call("nn.pad", back.grad, 0, pad_width=[(-before, -after) for before, after in back.attrs.pad_width])
    return [inner, cast(call("subtract", call("sum", back.grad), call("sum", inner)), type_of(pad_value).dtype)]


@differentiates("scatter_elements")
def _scatter_elements(back: Backward, data: Expr, indices: Expr, updates: Expr) -> list[Expr | None]:
    if back.attrs.reduction != "add":
        raise NotImplementedError(f'with reduction="{back.attrs.reduction}"')
    return [back.grad, None, call("gather", back.grad, indices, axis=back.attrs.axis)]

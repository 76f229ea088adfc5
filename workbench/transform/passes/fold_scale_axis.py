"""Moving a multiplication by one number for each channel into the weights of a convolution or a dense layer."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench.analysis.annotate import retyped
from workbench.ir import Call, Constant, Expr, TensorType, get_op
from workbench.transform.passes.fold_constant import folded
from workbench.transform.patterns import Uses, is_constant, is_op, wildcard
from workbench.transform.rewriting import RulePass
from workbench.transform.rules import Rule, rule

_CONVOLUTIONS = [f"nn.conv{rank}d{suffix}" for rank in (1, 2, 3) for suffix in ("", "_transpose")]
_LAYERS = (*_CONVOLUTIONS, "nn.dense", "nn.matmul", "matmul")
_RECTIFIERS = ("nn.relu", "nn.leaky_relu")  # They commute with a positive scale.
_SUMS = ("add", "subtract")
_WIDE_FLOATS = ("float32", "float64")  # Narrower weights have neither the digits nor the range to take on a scale.
_REACH = 6  # How many operators a scale may be moved through.
_LARGEST_BIAS = 256


class _Channels(NamedTuple):
    """Where a layer's channels are: an axis of its data or result, counted from the end, and one of its weight."""

    axis: int
    weight_axis: int


def _channels(layer: Any, is_output: bool) -> _Channels | None:
    """None unless `layer` is a float layer in which each channel has its own slice of the weight."""
    if not isinstance(layer, Call) or layer.op_name not in _LAYERS:
        return None
    data, weight, attrs = layer.args[0].known_type, layer.args[1].known_type, layer.attrs
    if not isinstance(data, TensorType) or not isinstance(weight, TensorType) or not weight.is_static:
        return None
    if weight.dtype not in _WIDE_FLOATS or data.dtype != weight.dtype or attrs.out_dtype not in (None, weight.dtype):
        return None
    if layer.op_name in _CONVOLUTIONS:
        is_transposed = layer.op_name.endswith("_transpose")
        is_depthwise = not is_transposed and weight.dims[attrs.kernel_layout.index("O")] == attrs.groups > 1
        is_depthwise = is_depthwise and weight.dims[attrs.kernel_layout.index("I")] == 1
        if attrs.groups > 1 and is_output == is_transposed and not is_depthwise:
            return None
        layout = (is_output and attrs.out_layout) or attrs.data_layout
        letter = "O" if is_output or is_depthwise else "I"
        return _Channels(layout.index("C") - len(layout), attrs.kernel_layout.index(letter))
    if weight.rank != 2 or (getattr(attrs, "transpose_a", False) and not is_output):
        return None
    has_outputs_first = layer.op_name == "nn.dense" or getattr(attrs, "transpose_b", False)
    return _Channels(-1, 0 if is_output == has_outputs_first else 1)


def _apply(name: str, *args: Any, **attrs: Any) -> Any:
    return folded(retyped(get_op(name)(*args, **attrs)))


def _shape(expr: Expr) -> Any:
    return getattr(expr.known_type, "shape", None)


def _is_finite(expr: Expr) -> bool:
    return not isinstance(expr, Constant) or bool(np.isfinite(expr.data).all())


def _largest(constant: Constant) -> float:
    return float(max(constant.data.max(initial=0), -constant.data.min(initial=0)))


def _has_headroom(weight: Expr) -> bool:
    """Weights near either end of the range would overflow in their products, or have lost their digits."""
    return not isinstance(weight, Constant) or 2.0**-64 < _largest(weight) < 2.0**64


def _is_small_bias(bias: Expr) -> bool:
    """A large one is there to cancel the layer's result, and that must happen before either is rounded again."""
    return not isinstance(bias, Constant) or _largest(bias) <= _LARGEST_BIAS


def _is_positive(scale: Expr) -> bool:
    return isinstance(scale, Constant) and bool((scale.data > 0).all())


def _is_moderate(scale: Expr) -> bool:
    """Data that loses an extreme scale is huge or tiny, and weights that take it on lose their digits."""
    if not isinstance(scale, Constant):
        return True
    bound = float(np.finfo(scale.data.dtype).max) ** (1 / 8)
    return bool(((abs(scale.data) >= 1 / bound) & (abs(scale.data) <= bound)).all())


def _keeps_shape(call: Call, operand: Expr) -> bool:
    return _shape(call) is not None and _shape(call) == _shape(operand)


def _with_scaled_weight(layer: Call, data: Expr, scale: Expr, is_output: bool, constants_only: bool) -> Expr | None:
    channels, weight, shape = _channels(layer, is_output), layer.args[1], _shape(scale)
    if channels is None or shape is None or (constants_only and not isinstance(weight, Constant)):
        return None
    count = _shape(weight)[channels.weight_axis]
    if any(dim != 1 and (axis, dim) != (channels.axis, count) for axis, dim in enumerate(shape, -len(shape))):
        return None
    spread = [-1, *[1] * (len(_shape(weight)) - 1 - channels.weight_axis)]
    weight = _apply("multiply", weight, _apply("reshape", scale, newshape=spread) if shape else scale)
    return layer.replace(args=[data, weight]) if _has_headroom(weight) else None


def _terms(call: Any) -> tuple[Any, Any] | None:
    """The two sides of a sum, with a `bias_add`'s bias shaped to broadcast."""
    name = getattr(call, "op_name", None)
    if name == "nn.bias_add" and (shape := _shape(call)) is not None:
        trailing = len(shape) - 1 - call.attrs.axis % len(shape)
        return call.args[0], _apply("expand_dims", call.args[1], axis=1, num_newaxis=trailing)
    return (call.args[0], call.args[1]) if name in _SUMS else None


def _sum_like(call: Call, left: Expr, right: Expr) -> Expr:
    return get_op("subtract" if call.op_name == "subtract" else "add")(left, right).replace(provenance=call.provenance)


def _scaled(expr: Any, scale: Expr, uses: Uses, constants_only: bool, reach: int = _REACH) -> Any:
    """`expr * scale` with no multiplication left at run time, or None."""
    if isinstance(expr, Constant):
        product = _apply("multiply", expr, scale)
        return product if _is_small_bias(product) else None
    if not isinstance(expr, Call) or uses.get(expr) != 1 or not reach:
        return None
    deeper = partial(_scaled, scale=scale, uses=uses, constants_only=constants_only, reach=reach - 1)
    if expr.op_name in _RECTIFIERS and _is_positive(scale):
        return (inner := deeper(expr.args[0])) and expr.replace(args=[inner])
    if terms := _terms(expr):
        if all(isinstance(term, Constant) for term in terms) or not (left := deeper(terms[0])):
            return None
        right = deeper(terms[1])
        if right is None and not constants_only and not _keeps_shape(expr, terms[1]):
            right = terms[1] * scale  # A bias that is not a constant.
        return right and _sum_like(expr, left, right)
    return _with_scaled_weight(expr, expr.args[0], scale, True, constants_only) if expr.op_name in _LAYERS else None


def _factored(expr: Any, uses: Uses, constants_only: bool, reach: int = _REACH) -> tuple[Any, Any] | None:
    """A pair whose product is `expr`: data, and a smaller scale."""
    name = getattr(expr, "op_name", None)
    if name == "multiply":
        for data, scale in (expr.args, expr.args[::-1]):
            is_scale = isinstance(scale, Constant) or not (constants_only or _keeps_shape(expr, scale))
            if is_scale and _keeps_shape(expr, data) and (uses.get(expr) == 1 or isinstance(scale, Constant)):
                return data, scale
    if name is None or uses.get(expr) != 1 or not reach:
        return None
    if name in _RECTIFIERS:
        inner = _factored(expr.args[0], uses, constants_only, reach - 1)
        return (expr.replace(args=[inner[0]]), inner[1]) if inner and _is_positive(inner[1]) else None
    terms = _terms(expr)
    if terms and isinstance(terms[1], Constant) and _keeps_shape(expr, terms[0]):
        inner = _factored(terms[0], uses, constants_only, reach - 1)
        is_safe = inner and isinstance(inner[1], Constant) and _is_small_bias(terms[1])
        if inner and is_safe and _is_finite(bias := _apply("divide", terms[1], inner[1])):
            return _sum_like(expr, inner[0], bias), inner[1]
    return None


def _scale_after(product: Call, data: Expr, scale: Expr, uses: Uses, constants_only: bool) -> Any:
    if isinstance(data, Constant) or not _keeps_shape(product, data) or not _is_finite(scale):
        return None
    return _scaled(data, scale, uses, constants_only)


def _scale_before(layer: Call, uses: Uses, constants_only: bool) -> Expr | None:
    factors = _channels(layer, is_output=False) and _factored(layer.args[0], uses, constants_only)
    if not factors or not _is_moderate(factors[1]):
        return None
    return _with_scaled_weight(layer, *factors, False, constants_only)


_BIASED = is_op("add", "nn.bias_add")(is_op(*_LAYERS), is_constant()).has_dtype(*_WIDE_FLOATS)


@rule(is_op("add", "nn.bias_add")(_BIASED.used_once().named("inner"), is_constant()), is_exact=False)
def merge_biases(outer: Call, inner: Call) -> Expr | None:
    """A batch norm's shift joins the bias that the layer had."""
    sides = [sorted(_terms(each) or (), key=lambda term: isinstance(term, Constant)) for each in (inner, outer)]
    if not all(sides) or not all(isinstance(each[1], Constant) for each in sides):
        return None
    (layer, first), (_, second) = sides
    is_small = first.data.size == max(first.data.shape, default=1) and second.data.size in (1, first.data.size)
    return (
        layer + bias
        if is_small and _is_small_bias(first) and _is_finite(bias := _apply("add", first, second))
        else None
    )


def _rule(name: str, pattern: Any, build: Callable[..., Any], constants_only: bool) -> Rule:
    return rule(pattern, name=name, is_exact=False)(partial(build, constants_only=constants_only))


class FoldScaleAxis(RulePass):
    """Fold per-channel scales into the weights of the layer before or after them, through biases and rectifiers.

    With `constants_only`, it folds only where the new weights can be computed ahead of time.
    """

    def __init__(self, constants_only: bool = False) -> None:
        self.constants_only = constants_only
        scale = is_constant("scale") if constants_only else wildcard("scale")
        after = _rule("fold_scale_after", is_op("multiply")(wildcard("data"), scale), _scale_after, constants_only)
        before = _rule("fold_scale_before", is_op(*_LAYERS), _scale_before, constants_only)
        super().__init__([after, merge_biases, before], "FoldScaleAxis", opt_level=3)

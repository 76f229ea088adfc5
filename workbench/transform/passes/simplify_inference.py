"""Decomposing normalisations and dropout for inference."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from workbench.errors import PassError
from workbench.ir import Array, Call, Constant, Expr, Tuple, TupleGetItem, const
from workbench.numerics.dtypes import working_dtype
from workbench.op import operators as op
from workbench.transform.passes.fold_constant import folded
from workbench.transform.patterns import has_known_dtype, has_known_rank, is_op, is_tuple, is_tuple_get_item, wildcard
from workbench.transform.rewriting import RulePass
from workbench.transform.rules import rule

MOST_CANCELLATION = 128
"""How much larger than their result the terms of a re-associated sum may be. It costs seven of float32's 24 bits."""

_DATA = wildcard("data").where(has_known_rank).where(has_known_dtype)
_AFFINE = (_DATA, wildcard("gamma"), wildcard("beta"))


def _along(vector: Any, call: Call, data: Any) -> Any:
    """`vector`, shaped to broadcast along the layer's axis."""
    rank = data.checked_type.rank
    trailing = rank - 1 - call.attrs.axis % rank
    return op.expand_dims(vector, axis=1, num_newaxis=trailing) if trailing else vector


def _widened(operand: Any, data: Any) -> Any:
    """`operand` in the working dtype of `data`. In float16, squares overflow and epsilon is lost."""
    dtype = data.checked_type.dtype
    return operand if working_dtype(dtype) == dtype else operand.astype(working_dtype(dtype))


def _rounded(result: Any, data: Any) -> Any:
    dtype = data.checked_type.dtype
    return result if working_dtype(dtype) == dtype else result.astype(dtype)


def _deviation(variance: Any, call: Call, data: Any) -> Any:
    return op.sqrt(variance + const(call.attrs.epsilon, working_dtype(data.checked_type.dtype)))


def _affine(standard: Any, call: Call, data: Expr, gamma: Expr, beta: Expr) -> Any:
    scaled = standard * _along(_widened(gamma, data), call, data) if call.attrs.scale else standard
    return _rounded(scaled + _along(_widened(beta, data), call, data) if call.attrs.center else scaled, data)


def _constant_value(expr: Expr) -> Array | None:
    """In float64, where it is a constant or a few operators make it of constants."""

    def fold(each: Expr, reach: int) -> Expr:
        if not (reach and isinstance(each, Call)):
            return each
        return folded(each.replace(args=[fold(arg, reach - 1) for arg in each.args]))

    return found.data.astype(np.float64) if isinstance(found := fold(expr, 3), Constant) else None


def _shift_is_safe(call: Call) -> bool:
    """Whether `data*scale + shift` is as good as taking the mean off first. With a large mean, its terms cancel."""
    vectors: list[Any] = [_constant_value(each) for each in call.args[1:]]
    if any(each is None for each in vectors):
        return False
    gamma, beta, mean, variance = vectors
    gamma, beta = abs(gamma) if call.attrs.scale else 1, abs(beta) if call.attrs.center else 0
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + call.attrs.epsilon)
        return bool(((abs(mean) * scale <= MOST_CANCELLATION * (gamma + beta)) & (scale < 2.0**64)).all())


@rule(is_op("nn.batch_norm")(*_AFFINE, wildcard("mean"), wildcard("variance")), is_exact=False)
def expand_batch_norm(call: Call, data: Any, gamma: Expr, beta: Expr, mean: Expr, variance: Expr) -> Expr:
    wide, centre = _widened(data, data), _widened(mean, data)
    deviation = _deviation(_widened(variance, data), call, data)
    if _shift_is_safe(call):
        one = const(1, working_dtype(data.checked_type.dtype))
        scale = (_widened(gamma, data) if call.attrs.scale else one) / deviation
        shift = _widened(beta, data) - centre * scale if call.attrs.center else -centre * scale
        result = _rounded(wide * _along(scale, call, data) + _along(shift, call, data), data)
    else:
        result = _affine((wide - _along(centre, call, data)) / _along(deviation, call, data), call, data, gamma, beta)
    return Tuple([result, mean, variance])


def _standardised(values: Any, axes: Sequence[int], call: Call, data: Any) -> Any:
    """`values` are `data`, or a reshaping of it."""
    wide = _widened(values, data)
    mean = op.mean(wide, axis=axes, keepdims=True)
    return (wide - mean) / _deviation(op.variance(wide, axis=axes, keepdims=True, with_mean=mean), call, data)


@rule(is_op("nn.layer_norm")(*_AFFINE), is_exact=False)
def expand_layer_norm(call: Call, data: Any, gamma: Expr, beta: Expr) -> Any:
    standard = _standardised(data, [call.attrs.axis], call, data)
    return _affine(standard, call, data, gamma, beta)


@rule(is_op("nn.instance_norm")(*_AFFINE), is_exact=False)
def expand_instance_norm(call: Call, data: Any, gamma: Expr, beta: Expr) -> Any:
    rank = data.checked_type.rank
    axes = [axis for axis in range(1, rank) if axis != call.attrs.axis % rank]
    if not axes:
        return None
    return _affine(_standardised(data, axes, call, data), call, data, gamma, beta)


@rule(is_op("nn.group_norm")(*_AFFINE), is_exact=False)
def expand_group_norm(call: Call, data: Any, gamma: Expr, beta: Expr) -> Any:
    dims, groups = data.checked_type.dims, call.attrs.num_groups
    axis = call.attrs.axis % len(dims)
    if not isinstance(dims[axis], int) or not dims[axis]:
        return None
    grouped = op.reshape(data, [0] * axis + [-4, groups, dims[axis] // groups, -2])
    within = [each for each in range(1, len(dims) + 1) if each != axis]
    standard = _standardised(grouped, within, call, data)
    return _affine(op.reshape_like(standard, data), call, data, gamma, beta)


@rule(is_op("nn.dropout")(wildcard("data")))
def drop_dropout(call: Call, data: Expr) -> Expr:
    return Tuple([data, op.ones_like(data)])


@rule(is_tuple_get_item(is_tuple().named("source")))
def take_field(projection: TupleGetItem, source: Tuple) -> Expr:
    return source.fields[projection.index]


_RULES = {
    "nn.batch_norm": expand_batch_norm,
    "nn.layer_norm": expand_layer_norm,
    "nn.instance_norm": expand_instance_norm,
    "nn.group_norm": expand_group_norm,
    "nn.dropout": drop_dropout,
}


class SimplifyInference(RulePass):
    """Turn the normalisations into arithmetic and remove dropout. The operators named in `keep` stay whole."""

    def __init__(self, keep: Collection[str] = ()) -> None:
        kept = {keep} if isinstance(keep, str) else set(keep)
        if unknown := kept - _RULES.keys():
            raise PassError(f"SimplifyInference does not expand {min(unknown)}; it expands {', '.join(_RULES)}")
        self.keep = tuple(sorted(kept))
        rules = [each for name, each in _RULES.items() if name not in kept]
        super().__init__([*rules, take_field], "SimplifyInference")

"""Spelling out the layers that differ between training and inference."""

from collections.abc import Collection, Sequence
from typing import Any

from workbench.errors import PassError
from workbench.ir import Call, Expr, Tuple, TupleGetItem, const
from workbench.op import operators as op
from workbench.transform.patterns import has_known_dtype, has_known_rank, is_op, is_tuple, is_tuple_get_item, wildcard
from workbench.transform.rewriting import RulePass
from workbench.transform.rules import rule

_DATA = wildcard("data").where(has_known_rank).where(has_known_dtype)
_AFFINE = (_DATA, wildcard("gamma"), wildcard("beta"))


def _along(vector: Any, call: Call, data: Any) -> Any:
    """`vector`, shaped to broadcast along the layer's axis."""
    rank = data.checked_type.rank
    trailing = rank - 1 - call.attrs.axis % rank
    return op.expand_dims(vector, axis=1, num_newaxis=trailing) if trailing else vector


@rule(is_op("nn.batch_norm")(*_AFFINE, wildcard("mean"), wildcard("variance")), is_exact=False)
def expand_batch_norm(call: Call, data: Any, gamma: Expr, beta: Expr, mean: Expr, variance: Expr) -> Expr:
    dtype = data.checked_type.dtype
    deviation = op.sqrt(variance + const(call.attrs.epsilon, dtype))
    scale = (gamma if call.attrs.scale else const(1, dtype)) / deviation
    shift = beta - mean * scale if call.attrs.center else -mean * scale
    return Tuple([data * _along(scale, call, data) + _along(shift, call, data), mean, variance])


def _standardised(data: Any, axes: Sequence[int], epsilon: float, dtype: str) -> Any:
    if dtype == "float16":  # Its squares overflow too soon.
        return _standardised(data.astype("float32"), axes, epsilon, "float32").astype(dtype)
    mean = op.mean(data, axis=axes, keepdims=True)
    variance = op.variance(data, axis=axes, keepdims=True, with_mean=mean)
    return (data - mean) / op.sqrt(variance + const(epsilon, dtype))


def _affine(standard: Any, call: Call, data: Expr, gamma: Expr, beta: Expr) -> Any:
    scaled = standard * _along(gamma, call, data) if call.attrs.scale else standard
    return scaled + _along(beta, call, data) if call.attrs.center else scaled


@rule(is_op("nn.layer_norm")(*_AFFINE), is_exact=False)
def expand_layer_norm(call: Call, data: Any, gamma: Expr, beta: Expr) -> Any:
    standard = _standardised(data, [call.attrs.axis], call.attrs.epsilon, data.checked_type.dtype)
    return _affine(standard, call, data, gamma, beta)


@rule(is_op("nn.instance_norm")(*_AFFINE), is_exact=False)
def expand_instance_norm(call: Call, data: Any, gamma: Expr, beta: Expr) -> Any:
    rank = data.checked_type.rank
    axes = [axis for axis in range(1, rank) if axis != call.attrs.axis % rank]
    if not axes:
        return None
    return _affine(_standardised(data, axes, call.attrs.epsilon, data.checked_type.dtype), call, data, gamma, beta)


@rule(is_op("nn.group_norm")(*_AFFINE), is_exact=False)
def expand_group_norm(call: Call, data: Any, gamma: Expr, beta: Expr) -> Any:
    dims, groups = data.checked_type.dims, call.attrs.num_groups
    axis = call.attrs.axis % len(dims)
    if not isinstance(dims[axis], int) or not dims[axis]:
        return None
    grouped = op.reshape(data, [0] * axis + [-4, groups, dims[axis] // groups, -2])
    within = [each for each in range(1, len(dims) + 1) if each != axis]
    standard = _standardised(grouped, within, call.attrs.epsilon, data.checked_type.dtype)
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

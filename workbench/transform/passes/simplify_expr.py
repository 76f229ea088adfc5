"""Algebraic identities, as rewrite rules."""

from collections.abc import Container, Sequence
from functools import reduce
from typing import Any

import numpy as np

from workbench.ir import (
    DTYPES,
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    Array,
    Call,
    Constant,
    Expr,
    IRModule,
    TensorType,
    Term,
    building_from,
    const,
    get_op,
    merge_provenance,
)
from workbench.numerics.dtypes import element_type, is_float
from workbench.op import operators as op
from workbench.op.reshaping import permutation
from workbench.transform.manager import PassContext
from workbench.transform.passes.fold_constant import folded
from workbench.transform.passes.simplify_inference import MOST_CANCELLATION, take_field
from workbench.transform.patterns import Uses, has_known_dtype, has_known_rank, is_constant, is_op, wildcard
from workbench.transform.purity import unless_sizes_clash
from workbench.transform.rewriting import RulePass
from workbench.transform.rules import rule


def _is_static(expr: Expr) -> bool:
    return isinstance(expr.known_type, TensorType) and expr.known_type.is_static


def _fits_within(operand: Any, other: Any) -> bool:
    """Whether broadcasting against `operand` is sure to leave the shape of `other` as it is."""
    if not _is_static(operand) or not has_known_dtype(other):
        return False
    dims = operand.checked_type.dims
    if not dims:
        return True
    if not has_known_rank(other) or len(dims) > other.checked_type.rank:
        return False
    return all(dim in (1, size) for dim, size in zip(dims[::-1], other.checked_type.dims[::-1], strict=False))


_X = wildcard("x")
_RESHAPE = is_op("reshape", "squeeze", "expand_dims", "nn.batch_flatten")
_INTEGER, _FLOAT = _X.has_dtype(*INTEGER_DTYPES), _X.has_dtype(*FLOAT_DTYPES)


@rule(_RESHAPE(_RESHAPE(_X)).where(_is_static))
def merge_reshapes(outer: Any, x: Expr) -> Any:
    shape = outer.checked_type.shape
    return op.reshape(x, shape, allowzero=0 in shape)


@rule((_RESHAPE | is_op("broadcast_to", "tile")).where(_is_static))
def drop_idle_reshape(call: Call) -> Expr | None:
    return call.args[0] if call.args[0].known_type == call.known_type else None


@rule(is_op("transpose")(is_op("transpose")(_X.where(has_known_rank)).named("inner")))
def merge_transposes(outer: Call, inner: Call, x: Any) -> Any:
    first, second = (permutation(each.attrs.axes, x.checked_type.rank) for each in (inner, outer))
    return op.transpose(x, axes=[first[axis] for axis in second])


@rule(is_op("transpose")(_X.where(has_known_rank)))
def drop_idle_transpose(call: Call, x: Any) -> Any:
    axes = permutation(call.attrs.axes, x.checked_type.rank)
    return x if axes == sorted(axes) else None


@rule(is_op("cast")(_X.where(has_known_dtype)))
def drop_idle_cast(call: Call, x: Any) -> Any:
    return x if x.checked_type.dtype == call.attrs.dtype else None


@rule(is_op("cast")(is_op("cast")(_X.has_dtype(*DTYPES)).has_dtype(*DTYPES).named("inner")).has_dtype(*DTYPES))
def merge_casts(outer: Call, inner: Call, x: Any) -> Any:
    """Only after a cast that loses nothing, and that does not change whether the last one wraps or saturates."""
    source, middle, target = map(np.dtype, (x.checked_type.dtype, inner.attrs.dtype, outer.attrs.dtype))
    if source.kind in "iu" and middle.kind == "f":
        is_lossless = middle.itemsize > source.itemsize and (target.kind in "fb" or np.can_cast(source, target))
    else:
        is_lossless = np.can_cast(source, middle)
    return x.astype(outer.attrs.dtype) if is_lossless else None


@rule(is_op("cast_like")(_X, wildcard("like").where(has_known_dtype)))
def concretize_cast(call: Call, x: Expr, like: Any) -> Expr:
    return x.astype(like.checked_type.dtype)


@rule(is_op("zeros_like", "ones_like", "full_like", "reshape_like", "broadcast_to_like").where(_is_static))
def concretize_shape(call: Any) -> Any:
    shape, dtype = call.checked_type.shape, call.checked_type.dtype
    if call.op_name == "reshape_like":
        return op.reshape(call.args[0], shape, allowzero=0 in shape)
    if call.op_name == "broadcast_to_like":
        return op.broadcast_to(call.args[0], shape)
    return get_op(call.op_name.removesuffix("_like"))(*call.args[1:], shape=shape, dtype=dtype)


def _has_filled_operand(call: Call) -> bool:
    return any(map(_is_fill, call.args))


def _is_fill(expr: Expr) -> bool:
    return type(expr) is Call and expr.op_name in ("zeros", "ones", "full")


@rule(is_op("add", "subtract", "multiply", "divide", "maximum", "minimum", "power").where(_has_filled_operand))
def broadcast_fill(call: Call) -> Expr | None:
    """Replace an operand that is filled with one number by that number."""
    for index, fill in enumerate(call.args):
        if isinstance(fill, Call) and _is_fill(fill) and _fits_within(fill, call.args[1 - index]):
            name, dtype = fill.op_name, fill.checked_type.dtype  # type: ignore[attr-defined]
            scalar = fill.args[0].astype(dtype) if name == "full" else const(name == "ones", dtype)
            scalar = folded(scalar) if isinstance(scalar, Call) else scalar
            return call.replace(args=[scalar if each == index else arg for each, arg in enumerate(call.args)])
    return None


def _neutral(value: float) -> Any:
    return is_constant("neutral", value)


@rule(
    is_op("multiply", "divide")(_X, _neutral(1))
    | is_op("subtract")(_X, _neutral(0.0))
    | is_op("add")(_X, _neutral(-0.0))  # For integers, this is 0.
)
def drop_neutral(call: Call, x: Expr, neutral: Constant) -> Expr | None:
    return x if _fits_within(neutral, x) else None


@rule(is_op("add")(_FLOAT, _neutral(0.0)), is_exact=False)
def drop_added_zero(call: Call, x: Expr, neutral: Constant) -> Expr | None:
    """`-0 + 0` is `0`, so this changes the sign of a zero."""
    return x if _fits_within(neutral, x) else None


@rule(is_op("multiply")(_INTEGER, _neutral(0)).where(_is_static))
def multiply_integer_by_zero(call: Any) -> Any:
    """Not for floats, where `x` may be NaN or infinite."""
    return op.zeros(shape=call.checked_type.shape, dtype=call.checked_type.dtype)


def _has_equal_operands(call: Call) -> bool:
    return call.args[0] is call.args[1]


@rule(is_op("add")(_X, _X).where(_has_equal_operands).has_dtype(*INTEGER_DTYPES, *FLOAT_DTYPES))
def double(call: Call, x: Any) -> Any:
    return x * const(2, x.checked_type.dtype)


@rule(is_op("negative")(is_op("negative")(_X)))
def drop_double_negation(call: Call, x: Expr) -> Expr:
    return x


@rule(is_op("nn.relu")(is_op("nn.relu").named("inner")))
def drop_second_relu(call: Call, inner: Expr) -> Expr:
    return inner


@rule(is_op("clip")(is_op("clip")(_FLOAT).named("inner")))
def merge_clips(outer: Call, inner: Call, x: Expr) -> Any:
    """Only for ranges that overlap, and whose order no zero's sign or NaN can confuse."""
    lows, highs = (inner.attrs.a_min, outer.attrs.a_min), (inner.attrs.a_max, outer.attrs.a_max)
    is_plain = all(low < high for low in lows for high in highs)
    has_signed_tie = any(a == b and np.signbit(a) != np.signbit(b) for a, b in (lows, highs))
    return op.clip(x, max(lows), min(highs)) if is_plain and not has_signed_tie else None


def _twice_by_constants(x: Any) -> Any:
    add, multiply = (
        is_op(name)(is_op(name)(x, is_constant("first")).used_once(), is_constant("second"))
        for name in ("add", "multiply")
    )
    return add | multiply


@np.errstate(all="ignore")
def _floats_may_merge(call: Call, first: Array, second: Array, merged: Array) -> bool:
    """Whether one step with `merged` neither leaves the range, nor drops digits that would outlast a cancellation."""
    element = element_type(merged.dtype)
    first, second, merged = (each.astype(np.float64) for each in (first, second, merged))
    if call.op_name == "multiply":
        is_safe = (abs(merged) >= element.smallest_normal) | (first == 0) | (second == 0)
    else:
        is_exact = (merged - first == second) & (merged - second == first) & (np.sign(first) * np.sign(second) >= 0)
        is_safe = is_exact | ((abs(first) <= MOST_CANCELLATION) & (element.bits >= 32))
    return bool((is_safe & np.isfinite(merged)).all())


def _merge_constants(call: Call, x: Expr, first: Constant, second: Constant) -> Expr | None:
    merged = folded(call.op(first, second))
    if not isinstance(merged, Constant) or merged.data.size > max(first.data.size, second.data.size):
        return None
    is_safe = not is_float(merged.data.dtype) or _floats_may_merge(call, first.data, second.data, merged.data)
    return call.op(x, merged) if is_safe else None


def _link(term: Term) -> tuple[Expr, Constant] | None:
    """The operand and the constant of an integer `add` or `multiply`."""
    if type(term) is Call and term.op_name in ("add", "multiply"):
        operand, constant = term.args[::-1] if type(term.args[0]) is Constant else term.args
        if type(constant) is Constant and constant.data.dtype.kind in "iu":
            return operand, constant
    return None


def _link_below(call: Any, uses: Uses) -> Call | None:
    """The call before this one in a chain such as `x + 1 + 2 + 3`, whose constants have one shape."""
    if not (link := _link(call)) or not (below := _link(link[0])):
        return None
    inner: Any = link[0]
    return inner if inner.op is call.op and uses.get(inner) == 1 and below[1].data.shape == link[1].data.shape else None


@rule(_twice_by_constants(_INTEGER))
def merge_integer_constants(call: Any, x: Expr, first: Constant, second: Constant, uses: Uses) -> Expr | None:
    """Merges a whole chain at once, since one rewrite for each link would be slow."""
    chain = [call]
    while below := _link_below(chain[-1], uses):
        chain.append(below)
    if len(chain) <= 2:
        return _merge_constants(call, x, first, second)
    links: list[Any] = list(map(_link, chain))
    with np.errstate(over="ignore"):
        total = reduce(np.add if call.op_name == "add" else np.multiply, (constant.data for _, constant in links))
    with building_from(merge_provenance(each.provenance for each in chain)):
        merged: Expr = call.op(links[-1][0], Constant(total))
    return merged


merge_float_constants = rule(_twice_by_constants(_FLOAT), name="merge_float_constants", is_exact=False)(
    _merge_constants
)


@rule(is_op("divide")(wildcard("numerator"), is_op("sqrt")(_FLOAT).used_once()), is_exact=False)
def use_rsqrt(call: Call, numerator: Expr, x: Expr) -> Any:
    return numerator * op.rsqrt(x) if isinstance(numerator, Constant) else None


_RULES = [
    take_field,
    drop_idle_reshape,
    merge_reshapes,
    drop_idle_transpose,
    merge_transposes,
    drop_idle_cast,
    merge_casts,
    concretize_cast,
    concretize_shape,
    broadcast_fill,
    drop_neutral,
    drop_added_zero,
    multiply_integer_by_zero,
    merge_integer_constants,
    merge_float_constants,
    double,
    drop_double_negation,
    drop_second_relu,
    merge_clips,
    use_rsqrt,
]


class SimplifyExpr(RulePass):
    """Apply algebraic identities. With `exact_only`, just those that keep every result bit for bit."""

    def __init__(self, exact_only: bool = False) -> None:
        self.exact_only = exact_only
        super().__init__([each for each in _RULES if each.is_exact or not exact_only], "SimplifyExpr")

    def passed_over(self, order: Sequence[Term], uses: Uses) -> Container[Term]:
        return {below for term in order if (below := _link_below(term, uses))}

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        return unless_sizes_clash(module, super().transform_module(module, context))

"""What the lowering passes know of operators, by name."""

from collections.abc import Callable, Collection
from typing import Any
from weakref import WeakKeyDictionary

from workbench.ir import Call, Expr, Function, Op, TensorType, post_order, rewrite, types_within

PER_CHANNEL = frozenset({"nn.bias_add", "nn.prelu"})
RESHAPES = frozenset({"reshape", "squeeze", "expand_dims", "nn.batch_flatten"})
REDUCTIONS = frozenset({"sum", "mean", "prod", "max", "min", "any", "all"})
POOLS = frozenset(f"nn.{name}_pool2d" for name in ("max", "avg", "global_max", "global_avg", "adaptive_avg"))

_mentioned: WeakKeyDictionary[Function, set[str]] = WeakKeyDictionary()


def ranked_type(expr: Expr) -> TensorType | None:
    """The type of a tensor whose rank is known."""
    type_ = expr.known_type
    return type_ if isinstance(type_, TensorType) and type_.shape is not None else None


def operands_of(expr: Any, *names: str) -> Any:
    """The first two arguments of a call of one of `names`. Otherwise two Nones, so that matches can be chained."""
    return (*expr.args, None)[:2] if isinstance(expr, Call) and expr.op_name in names else (None, None)


def fused_parts(function: Function) -> set[Any]:
    """Everything inside the groups that are fused already, which lowering leaves as they are."""
    groups = [term for term in post_order(function) if isinstance(term, Function) and term.is_primitive]
    return {term for group in groups for term in post_order(group)}


def mentions(function: Function, names: Collection[str]) -> bool:
    """Whether it has any of these operators or dtypes. So a pass with nothing to do need not walk a long program."""
    if function not in _mentioned:
        terms = post_order(function)
        types = {type_ for term in terms if (type_ := getattr(term, "known_type", None))}
        dtypes = (part.dtype for type_ in types for part in types_within(type_) if isinstance(part, TensorType))
        _mentioned[function] = {*dtypes, *(term.name for term in terms if isinstance(term, Op))}
    return not _mentioned[function].isdisjoint(names)


def rewrite_unfused(function: Function, names: Collection[str], fn: Callable[[Any, Any], Expr]) -> Function:
    """Apply `fn` to each node outside fused functions, if the function `mentions` one of `names`."""
    if not mentions(function, names):
        return function
    fused = fused_parts(function)
    result: Function = rewrite(function, lambda old, new: new if old in fused else fn(old, new))
    return result

"""What both modes of differentiation share: which values have gradients, and applying an operator's rule."""

from collections.abc import Callable, Sequence

from workbench.errors import PassError
from workbench.ir import Call, Expr, TensorType, TupleType, Type, describe, types_within
from workbench.ir.types import UnknownRank
from workbench.numerics.dtypes import is_float
from workbench.op.expansion import NotKnownYet, call, fields, tuple_of
from workbench.transform.autodiff import layer_rules  # noqa: F401 (importing it registers its rules)
from workbench.transform.autodiff.rules import RULES, Backward


def is_real(type_: Type) -> bool:
    return isinstance(type_, TensorType) and is_float(type_.dtype)


def has_reals(type_: Type) -> bool:
    return any(map(is_real, types_within(type_)))


def map_tensors(fn: Callable[..., Expr], first: Expr, *rest: Expr) -> Expr:
    """`fn` on a typed tensor, or on each one in a tuple, together with those at the same place in the `rest`."""
    if isinstance(first.checked_type, TupleType):
        return tuple_of([map_tensors(fn, *each) for each in zip(*map(fields, (first, *rest)), strict=True)])
    return fn(first, *rest)


def filled_like(name: str, value: Expr) -> Expr:
    return map_tensors(lambda tensor: call(f"{name}_like", tensor), value)


def input_gradients(original: Call, inputs: Sequence[Expr], result: Expr, grad: Expr) -> list[tuple[int, Expr]]:
    """The gradient of each input that has one, with its position."""
    place = f"{original.span}: " if original.span else ""
    try:
        if original.op_name not in RULES:
            raise NotImplementedError("")
        grads = RULES[original.op_name](Backward(original.attrs, result, grad), *inputs)
    except NotImplementedError as error:
        raise PassError(f"{place}{original.op_name} has no gradient {error}".strip()) from None
    except (NotKnownYet, UnknownRank):
        advice = "fix them with analysis.specialize"
        raise PassError(f"{place}the gradient of {describe(original, 1)} needs its sizes; {advice}") from None
    return [(index, each) for index, each in enumerate(grads) if each and has_reals(inputs[index].checked_type)]

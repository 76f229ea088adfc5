"""Composite operators. One decomposition into other operators gives their type, their value and their lowering."""

import inspect
from collections.abc import Callable, Container, Sequence
from functools import reduce
from typing import Any

import numpy as np

from workbench.ir import (
    Attrs,
    Call,
    Constant,
    Expr,
    Op,
    RelationError,
    TensorType,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    Var,
    as_expr,
    building_from,
    get_op,
    post_order,
    rewrite,
)
from workbench.ir.types import UnknownRank
from workbench.op.define import register
from workbench.op.relations import known_ints
from workbench.op.result_type import result_type
from workbench.op.window import layout_order


class NotKnownYet(Exception):
    """Raised by a definition that needs sizes or contents which the types of its inputs do not give."""


def expand(call: Call, keep: Container[str] = ()) -> Expr | None:
    """A typed expression over the call's own arguments that has exactly its value, and no operator with a definition.

    None if the operator is primitive or in `keep`, or if too little is known of the arguments.
    """
    definition = call.op.definition if isinstance(call.op, Op) else None
    types = [arg.known_type for arg in call.args]
    if definition is None or definition.expansion is None or call.op_name in keep or None in types:
        return None
    # Over stand-ins, so that expanding the inner calls does not walk the program behind the arguments.
    inputs = [Var("input", known_type=each) for each in types]
    arguments: dict[Expr, Expr] = dict(zip(inputs, call.args, strict=True))
    with building_from(call.provenance):
        try:
            body = definition.expansion(call.attrs, *inputs)
        except (NotKnownYet, UnknownRank, RelationError):
            return None
        if body is None:
            return None
        inner = rewrite(body, lambda old, new: (isinstance(new, Call) and expand(new, keep)) or new)
        expanded: Expr = rewrite(inner, lambda old, new: arguments.get(old, new))
    return expanded


def define(name: str, relation: Callable[..., Type] | None = None, **options: Any) -> Callable[..., Op]:
    """Turn the decorated function of typed expressions into the operator `name`. The options are `register`'s.

    It builds its result with `call`. If it may raise `NotKnownYet`, `relation` gives the type in that case.
    """

    def register_definition(definition: Callable[..., Expr]) -> Op:
        def expansion(attrs: Attrs, *args: Expr) -> Expr:
            return definition(*args, **attrs.as_dict())

        def derived_relation(attrs: Attrs, *types: Type) -> Type:
            try:
                return expansion(attrs, *(Var("input", known_type=each) for each in types)).checked_type
            except NotKnownYet:
                assert relation is not None
                return relation(attrs, *types)

        def reference(*values: Any, **attrs: Any) -> Any:
            inputs = {Var("input", known_type=_type_of(value)): value for value in values}
            return _evaluate(definition(*inputs, **attrs), dict(inputs.items()))

        vars(reference)["__signature__"] = inspect.signature(definition, eval_str=True)
        reference.__doc__, reference.__module__ = definition.__doc__, definition.__module__
        return register(name, derived_relation, expansion=expansion, **options)(reference)

    return register_definition


def _type_of(value: Any) -> Type:
    if isinstance(value, tuple):
        return TupleType(list(map(_type_of, value)))
    return TensorType.of(value, with_value=True)


def _evaluate(body: Expr, values: dict[Any, Any]) -> Any:
    for term in post_order(body):
        if isinstance(term, Constant):
            values[term] = term.data
        elif isinstance(term, Tuple):
            values[term] = tuple(values[each] for each in term.fields)
        elif isinstance(term, TupleGetItem):
            values[term] = values[term.tuple_value][term.index]
        elif isinstance(term, Call) and isinstance(term.op, Op):
            result = term.op.definition.reference(*(values[each] for each in term.args), **term.attrs.as_dict())
            is_tensor = isinstance(term.known_type, TensorType)
            values[term] = np.asarray(result, type_of(term).dtype) if is_tensor else result
    return values[body]


# What definitions are written with


def call(name: str, /, *args: Any, **attrs: Any) -> Call:
    """A typed call on typed arguments. A bare number takes the dtype of the expression beside it."""
    op, beside = get_op(name), args[name == "where" :]
    inputs = [as_expr(arg, beside) for arg in args]
    made = op.attrs_class.make(**attrs)
    return Call(op, inputs, made, known_type=result_type(op, made, [each.checked_type for each in inputs]))


def tuple_of(fields: Sequence[Expr]) -> Tuple:
    return Tuple(fields, known_type=TupleType([each.checked_type for each in fields]))


def fields(expr: Expr) -> list[Expr]:
    """The fields of a typed tuple."""
    if isinstance(expr, Tuple):
        return list(expr.fields)
    whole = expr.checked_type
    if not isinstance(whole, TupleType):
        raise RelationError(f"{whole} is not a tuple")
    return [TupleGetItem(expr, index, known_type=each) for index, each in enumerate(whole.fields)]


def type_of(tensor: Expr) -> TensorType:
    found = tensor.checked_type
    if not isinstance(found, TensorType):
        raise RelationError(f"{found} is not a tensor")
    return found


def cast(tensor: Expr, dtype: str) -> Expr:
    return tensor if type_of(tensor).dtype == dtype else call("cast", tensor, dtype=dtype)


def chain(first: Expr, *steps: tuple[str, Any]) -> Expr:
    """`chain(x, ("add", 1), ("divide", y))` is `(x + 1) / y`."""
    return reduce(lambda left, step: call(step[0], left, step[1]), steps, first)


def along(vector: Expr, axis: int, rank: int) -> Expr:
    """A vector, shaped to broadcast along `axis` of a tensor of this rank."""
    trailing = rank - 1 - axis % rank
    return call("expand_dims", vector, axis=1, num_newaxis=trailing) if trailing else vector


def in_layout(tensor: Expr, layout: str, wanted: str) -> Expr:
    return tensor if layout == wanted else call("transpose", tensor, axes=layout_order(layout, wanted))


def sizes(dims: Sequence[Any]) -> list[int]:
    """Dimensions that a definition needs as numbers."""
    if not all(isinstance(dim, int) for dim in dims):
        raise NotKnownYet
    return list(dims)


def contents(tensor: Expr) -> list[int]:
    """The elements of a small integer tensor that a definition needs as numbers."""
    known = [] if type_of(tensor).size == 0 else known_ints(type_of(tensor))
    if known is None:
        raise NotKnownYet
    return known

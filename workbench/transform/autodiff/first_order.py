"""Reverse mode for a plain dataflow graph: the backward graph is written out beside the forward one."""

from workbench.errors import PassError
from workbench.ir import (
    Call,
    Constant,
    Expr,
    Function,
    Op,
    Term,
    Tuple,
    TupleGetItem,
    TupleType,
    Var,
    building_from,
    describe,
    post_order,
)
from workbench.op.expansion import call, fields, tuple_of
from workbench.transform.autodiff.adjoints import filled_like, has_reals, input_gradients, is_real

Adjoint = Expr | list["Adjoint"] | None
"""A gradient so far. None is zero, and a list has one for each field of a tuple."""


def first_obstacle(function: Function) -> Term | None:
    """A node that is not an operator's call, a tuple, a projection or an atom."""
    for term in post_order(function.body):
        if not isinstance(term.op, Op) if isinstance(term, Call) else not isinstance(term, _DATAFLOW):
            return term
    return None


_DATAFLOW = (Var, Constant, Op, Tuple, TupleGetItem)


def first_order(function: Function) -> Function:
    if obstacle := first_obstacle(function):
        raise PassError(f'a first-order gradient cannot go through {describe(obstacle, 1)}; use mode="higher_order"')
    order = post_order(function.body)
    varying: set[Term] = set(function.params)
    for term in order:
        if isinstance(term, Expr) and not varying.isdisjoint(term.children()) and has_reals(term.checked_type):
            varying.add(term)
    adjoints: dict[Term, Adjoint] = {function.body: _split(filled_like("ones", function.body))}

    def add(term: Term, grad: Adjoint) -> None:
        adjoints[term] = _sum(adjoints.get(term), grad)

    for term in reversed(order):
        if term not in varying or (grad := adjoints.get(term)) is None:
            continue
        with building_from(getattr(term, "provenance", None)):
            if isinstance(term, Tuple) and isinstance(grad, list):
                for field, each in zip(term.fields, grad, strict=True):
                    add(field, each)
            elif isinstance(term, TupleGetItem):
                count = len(fields(term.tuple_value))
                add(term.tuple_value, [grad if index == term.index else None for index in range(count)])
            elif isinstance(term, Call):
                for index, each in input_gradients(term, term.args, term, _whole(grad, term)):
                    add(term.args[index], _split(each))
    grads = tuple_of([_whole(adjoints.get(param), param) for param in function.params])
    return Function(function.params, Tuple([function.body, grads]), None, function.type_params)


def _split(grad: Expr) -> Adjoint:
    if isinstance(grad.checked_type, TupleType):
        return list(map(_split, fields(grad)))
    return grad if is_real(grad.checked_type) else None


def _whole(grad: Adjoint, value: Expr) -> Expr:
    if isinstance(grad, list):
        return tuple_of(list(map(_whole, grad, fields(value))))
    return grad or filled_like("zeros", value)


def _sum(left: Adjoint, right: Adjoint) -> Adjoint:
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, list) and isinstance(right, list):
        return list(map(_sum, left, right))
    return call("add", left, right)

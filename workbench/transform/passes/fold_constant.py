"""Constant folding."""

from typing import Any

import numpy as np

from workbench.analysis.annotate import retyped
from workbench.errors import WorkbenchError
from workbench.interpreter.operators import apply_op, concrete_result_type
from workbench.ir import (
    UNKNOWN_TENSOR,
    Call,
    Constant,
    Expr,
    Function,
    If,
    IRModule,
    Let,
    Op,
    TensorType,
    Term,
    Tuple,
    TupleGetItem,
    is_static,
    post_order,
    substitute,
    tensor_types,
    without_values,
)
from workbench.limits import limits
from workbench.op.static_forms import static_form
from workbench.op.values import known_contents
from workbench.transform.manager import PassContext
from workbench.transform.purity import LocalPass, Purity, unless_sizes_clash
from workbench.transform.walk import is_alias, is_fused, rebuild

_SIZE_QUERIES = ("shape_of", "ndarray_size")


class FoldConstant(LocalPass):
    """Evaluate operators on constants, take branches with constant conditions, and fold shape arithmetic away.

    A call that fails, or whose result outgrows `limits.fold_bytes`, stays. As in Relay, so do `qnn.*` operators,
    unless `fold_qnn` is set.
    """

    opt_level = 2

    def __init__(self, fold_qnn: bool = False) -> None:
        self.fold_qnn = fold_qnn

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        return unless_sizes_clash(module, super().transform_module(module, context))

    def rewrite_function(self, function: Function, purity: Purity) -> Function:
        if all(_depends_on_data(term) for term in post_order(function)[:-1] if term.child_fields):
            return function
        result: Function = self._fold_all(function, purity)
        return result

    def _fold_all(self, root: Expr, purity: Purity) -> Any:
        return rebuild(root, lambda old, new: self._fold(new if new is old else retyped(new), purity), _bind)

    def _fold(self, expr: Expr, purity: Purity) -> Expr:
        if _depends_on_data(expr):
            return expr
        if isinstance(expr, If) and isinstance(expr.cond, Constant):
            return expr.true_branch if expr.cond.data else expr.false_branch
        if isinstance(expr, TupleGetItem) and isinstance(expr.tuple_value, Tuple) and purity.may_move(expr):
            return expr.tuple_value.fields[expr.index]
        if isinstance(expr, Call | TupleGetItem) and isinstance(expr.known_type, TensorType):
            contents = known_contents(expr.known_type)  # Inference knows a shape's value, whatever the tensor's is.
            if contents is not None and purity.may_move(expr):
                return Constant(contents)
        if not isinstance(expr, Call):
            return expr
        if expr.op_name in _SIZE_QUERIES and is_static(measured := expr.args[0].known_type or UNKNOWN_TENSOR):
            stand_in = np.broadcast_to(False, measured.concrete_shape)  # type: ignore[attr-defined]
            return Constant(np.asarray(apply_op(expr, [stand_in]))) if purity.may_move(expr) else expr
        callee: Any = expr.op
        if is_fused(callee) and all(map(is_literal, expr.args)) and purity.may_move(expr):
            body = self._fold_all(substitute(callee.body, dict(zip(callee.params, expr.args, strict=True))), purity)
            return body if is_literal(body) else expr
        if (expr.op_name or "").startswith("qnn.") and not self.fold_qnn:
            return expr
        twin = static_form(expr)
        if twin is None or not purity.may_move(expr):
            return folded(expr)
        is_typed_call = isinstance(twin, Call) and twin.known_type is not None
        twin = folded(twin) if is_typed_call else _finished(twin)  # type: ignore[arg-type]
        return expr if twin.known_type is None else twin


def _depends_on_data(expr: Term) -> bool:
    """Whether this is an operator's call with nothing to fold, as most nodes are."""
    if type(expr) is not Call or (name := expr.op_name) is None or name in _SIZE_QUERIES or name.startswith("dyn."):
        return False
    return getattr(expr.known_type, "value", ()) is None and not all(map(is_literal, expr.args))


def _finished(expr: Expr) -> Expr:
    """`expr` with the few new calls that it is made of typed and folded."""
    if expr.known_type is not None or not isinstance(expr, Call):
        return expr
    return folded(retyped(expr.with_children([expr.op, *map(_finished, expr.args)])))


def _bind(let: Let, value: Expr) -> Expr:
    if not is_alias(let):
        return let.var
    if is_literal(value):
        return value
    if value is let.value or value.known_type is None or isinstance(value, Function):
        return let.var
    # The value's sizes or contents may have become known, and its users should see that in this same run.
    return let.var.replace(type_annotation=without_values(value.known_type), known_type=value.known_type)


def is_literal(expr: Expr) -> bool:
    """Whether `expr` is a constant or a tuple of constants."""
    return isinstance(expr, Constant) or (
        isinstance(expr, Tuple) and all(isinstance(field, Constant) for field in expr.fields)
    )


def folded(call: Call) -> Expr:
    """The value of an operator's call on literals, or the call itself if it cannot or should not be evaluated."""
    if not isinstance(call.op, Op) or not call.op.definition.is_foldable or not all(map(is_literal, call.args)):
        return call
    args: list[Any] = [_value_of(arg) for arg in call.args]
    allowance = limits.fold_bytes + sum(map(_bytes_of, args))
    try:
        expected = concrete_result_type(call, args)
        sizes = [tensor.nbytes for tensor in (expected and tensor_types(expected)) or ()]
        if sum(size for size in sizes if isinstance(size, int)) > allowance:
            return call
        value = apply_op(call, args)
        return _literal_of(value) if _bytes_of(value) <= allowance else call
    except WorkbenchError:  # It will fail again if it is ever reached.
        return call


def _value_of(literal: Any) -> Any:
    return literal.data if isinstance(literal, Constant) else tuple(map(_value_of, literal.fields))


def _bytes_of(value: Any) -> int:
    return sum(map(_bytes_of, value)) if isinstance(value, tuple) else int(np.asarray(value).nbytes)


def _literal_of(value: Any) -> Expr:
    if isinstance(value, tuple):
        return retyped(Tuple([_literal_of(field) for field in value]))
    array = np.asarray(value).view()
    array.flags.writeable = False  # So that the constant takes it without a copy.
    return Constant(array)

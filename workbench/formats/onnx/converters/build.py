"""Building typed expressions, for the converters."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from workbench.analysis.annotate import retyped
from workbench.errors import TypeCheckError
from workbench.formats.onnx.types import DTYPE_OF_CODE
from workbench.ir import (
    UNKNOWN_DTYPE,
    Array,
    Call,
    Constant,
    Expr,
    Op,
    RelationError,
    TensorType,
    Tuple,
    TupleGetItem,
    Type,
    Var,
    get_op,
    map_leaves,
)
from workbench.numerics import dtypes
from workbench.op.dynamic import known_axes
from workbench.op.result_type import result_type
from workbench.op.static_forms import static_form

Typed = TypeVar("Typed", bound=Expr)
TO_THE_END = 2**63 - 1
HALF_DTYPES = ("float16", "bfloat16")


class Unsupported(Exception):
    """The node may be valid, but has no conversion. It becomes an opaque call."""


def typed(expr: Typed) -> Typed:
    """A node that was just made, or a few of them, with types."""
    if expr.known_type is not None:
        return expr
    if isinstance(expr, Var):
        return expr.replace(known_type=expr.type_annotation)
    if isinstance(expr, Call):
        return call(expr.op_name or "", *map(typed, expr.args), **expr.attrs.as_dict())  # type: ignore[return-value]
    return retyped(expr)


def call(op_name: str, /, *args: Any, **attrs: Any) -> Expr:
    """A typed call. A bare number takes the dtype of the last expression among the inputs, and a list is a tuple."""
    inputs = [arg if isinstance(arg, Expr) else _operand(arg, args) for arg in args]
    op = get_op(op_name)
    made, types = op.attrs_class.make(**attrs), [each.checked_type for each in inputs]
    try:
        return Call(op, inputs, made, known_type=result_type(op, made, types))
    except RelationError as error:
        if _suits_other_dtypes(op, made, types):
            raise Unsupported from error
        raise TypeCheckError(f"{op_name} cannot take {' and '.join(map(str, types))}", None, str(error)) from None


def _operand(value: Any, beside: Sequence[Any]) -> Expr:
    if isinstance(value, list):
        return typed(Tuple(value))
    if not isinstance(value, int | float):
        raise Unsupported  # A required input was left out.
    return scalar(value, next(each for each in reversed(beside) if isinstance(each, Expr)))


def _suits_other_dtypes(op: Op, attrs: Any, types: Sequence[Type]) -> bool:
    def without_dtype(leaf: Type) -> Type:
        return TensorType(leaf.shape, UNKNOWN_DTYPE) if isinstance(leaf, TensorType) and leaf.value is None else leaf

    with suppress(RelationError):
        return bool(result_type(op, attrs, [map_leaves(each, without_dtype) for each in types]))
    return False


def static_if_literal(op_name: str, data: Expr, operand: Expr, *rest: Any, **attrs: Any) -> Expr:
    """A call of a dynamic operator, or its static twin if `operand` is written out in the model."""
    dynamic = call(op_name, data, operand, *rest, **attrs)
    return dynamic if literal(operand) is None else static_if_known(dynamic)


def static_if_known(dynamic: Expr) -> Expr:
    """For axes, which never depend on sizes: the static twin if inference knows them."""
    assert isinstance(dynamic, Call)
    return typed(static_form(dynamic) or dynamic)


def item(tuple_value: Expr, index: int) -> Expr:
    return typed(TupleGetItem(tuple_value, index))


def tensor(expr: Expr) -> TensorType:
    if not isinstance(expr.known_type, TensorType):
        raise Unsupported
    return expr.known_type


def dtype_of(expr: Expr) -> str:
    if tensor(expr).dtype == UNKNOWN_DTYPE:
        raise Unsupported
    return tensor(expr).dtype


def dtype_named(code: int) -> str:
    if DTYPE_OF_CODE.get(code, dtypes.STRING_DTYPE) == dtypes.STRING_DTYPE:
        raise Unsupported
    return DTYPE_OF_CODE[code]


def is_float(expr: Expr) -> bool:
    return dtypes.is_float(dtype_of(expr))


def literal(expr: Expr | None) -> Array | None:
    """The data of a constant, or of an Identity of one."""
    while isinstance(expr, Call) and expr.op_name == "copy":
        expr = expr.args[0]
    return expr.data if isinstance(expr, Constant) else None


def literal_list(expr: Expr | None) -> list[Any] | None:
    data = literal(expr)
    return None if data is None else list(data.ravel().tolist())


def inferred_list(expr: Expr) -> list[int] | None:
    return known_axes(tensor(expr))


def ints(values: Any) -> Expr:
    return Constant(np.array(values, np.int64))


def scalar(value: float, like: Expr) -> Expr:
    if tensor(like).dtype == UNKNOWN_DTYPE:
        return call("cast_like", Constant(np.array(value)), like)
    with np.errstate(all="ignore"):
        return Constant(np.array(value).astype(tensor(like).dtype))


def cast(expr: Expr, dtype: str) -> Expr:
    """A cast that a conversion needs, and the model does not show."""
    if tensor(expr).dtype == dtype:
        return expr
    if isinstance(expr, Constant) and expr.data.size == 1:
        with np.errstate(all="ignore"):
            return Constant(np.asarray(get_op("cast").definition.reference(dtypes.widened(expr.data), dtype=dtype)))
    return call("cast", expr, dtype=dtype)


def reshaped(expr: Expr, *shape: int) -> Expr:
    """In `shape`, Relay's codes apply."""
    if tensor(expr).shape == shape and 0 not in shape:
        return expr
    result = call("reshape", expr, newshape=shape)
    if isinstance(expr, Constant):
        return Constant(expr.data.reshape(tensor(result).concrete_shape), value_name=expr.value_name)
    return result


def shape_of(expr: Expr, start: int = 0, end: int | None = None) -> Expr:
    whole = call("shape_of", expr, dtype="int64")
    if start == 0 and end is None:
        return whole
    return call("strided_slice", whole, begin=[start], end=[TO_THE_END if end is None else end])


def size_of(expr: Expr, axis: int) -> Expr:
    """One dimension, as an int64 scalar."""
    shape = tensor(expr).shape
    if shape is not None and isinstance(shape[axis], int):
        return ints(shape[axis])
    return call("take", shape_of(expr), ints(axis), axis=0, mode="fast")


def vector(*parts: Expr | int) -> Expr:
    """Integers, scalars and vectors, joined into one int64 vector."""
    pieces = [ints([part]) if isinstance(part, int) else part for part in parts]
    pieces = [each if tensor(each).rank == 1 else reshaped(each, -1) for each in pieces]
    if all(isinstance(each, Constant) for each in pieces):
        return ints([entry for each in pieces for entry in literal_list(each) or ()])
    return pieces[0] if len(pieces) == 1 else call("concatenate", [cast(each, "int64") for each in pieces])


def count_up(length: Expr) -> Expr:
    return call("arange", 0, cast(length, "int64"), 1, dtype="int64")


def along(values: Expr, axis: int, rank: int) -> Expr:
    """A vector, shaped to broadcast along `axis` of a tensor of this rank."""
    if not -rank <= axis < rank:
        raise Unsupported
    trailing = rank - 1 - axis % rank
    return call("expand_dims", values, axis=1, num_newaxis=trailing) if trailing else values


def moved_axis(expr: Expr, source: int, target: int) -> Expr:
    if source == target:
        return expr
    order = list(range(tensor(expr).rank))
    order.insert(target % len(order), order.pop(source))
    return expr if order == sorted(order) else call("transpose", expr, axes=order)

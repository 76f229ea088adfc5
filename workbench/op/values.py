"""The contents of small integer tensors, as formulas. With them, a reshape by a computed shape has a known type."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.ir import ANY, INTEGER_DTYPES, Array, Attrs, Dim, DynamicDim, TensorType, TupleType, Type, is_nonnegative
from workbench.ir.types import MAX_TRACKED_ELEMENTS

Values = Callable[..., Sequence[Any] | None]


def is_tracked(type_: Type) -> bool:
    """Whether inference may know the contents of a computed tensor of this type."""
    if not isinstance(type_, TensorType) or not type_.is_static or type_.dtype not in ("bool", *INTEGER_DTYPES):
        return False
    return type_.rank <= 2 and int(np.prod(type_.concrete_shape, dtype=object)) <= MAX_TRACKED_ELEMENTS


def known_contents(type_: Type) -> Any:
    """The value of a tensor or a tuple of them, if every element is a known number. Otherwise None."""
    if isinstance(type_, TupleType):
        fields = tuple(map(known_contents, type_.fields))
        return None if any(field is None for field in fields) else fields
    if not isinstance(type_, TensorType) or type_.value is None:
        return None
    if any(isinstance(item, DynamicDim) for item in type_.value):
        return None
    return np.array(type_.value, dtype=type_.dtype).reshape(type_.concrete_shape)


def _formulas(type_: Type) -> Any:
    if isinstance(type_, TupleType):
        return tuple(_formulas(field).astype(object) for field in type_.fields)
    if (known := known_contents(type_)) is not None:
        return known
    if not isinstance(type_, TensorType) or not is_tracked(type_):
        raise ValueError("not a small integer tensor")
    formulas = np.full(type_.concrete_shape, ANY, dtype=object)
    if type_.value is not None:
        formulas.flat[:] = type_.value
    return formulas


def moved_values(reference: Callable[..., Any]) -> Values:
    """For an operator that only rearranges elements: its own reference works on formulas too."""

    def values(attrs: Attrs, *args: Type) -> Sequence[Any] | None:
        try:
            moved: Array = np.asarray(reference(*map(_formulas, args), **attrs.as_dict()))
        except (TypeError, ValueError, IndexError):  # An index or a size is itself a formula.
            return None
        return list(moved.ravel().tolist())

    return values


def elementwise_values(fn: Callable[..., Any]) -> Values:
    """For a broadcasting operator, from what it does to single dimensions."""

    def values(attrs: Attrs, *args: TensorType) -> Sequence[Any] | None:
        if not all(is_tracked(arg) for arg in args) or args[-1].dtype not in ("int32", "int64", "bool"):
            return None
        columns = np.broadcast_arrays(*(_formulas(arg).astype(object) for arg in args))
        rows = zip(*(column.ravel().tolist() for column in columns), strict=True)
        return [_fitting(fn(*row), args[-1].dtype) for row in rows]

    return values


def _fitting(item: Any, dtype: str) -> Any:
    if isinstance(item, DynamicDim):
        return ANY if dtype == "bool" else item
    if dtype == "bool":
        return item if isinstance(item, bool) else ANY
    return item if np.iinfo(dtype).min <= item <= np.iinfo(dtype).max else ANY


def formula_quotient(left: Dim, right: Dim) -> Dim:
    """Truncating and flooring division agree only where no sign is negative."""
    return left // right if right != 0 and is_nonnegative(left) and is_nonnegative(right) else ANY


def formula_less(left: Dim, right: Dim) -> bool | Dim:
    if is_nonnegative(right - left - 1):
        return True
    return False if is_nonnegative(left - right) else ANY


def formula_equal(left: Dim, right: Dim) -> bool | Dim:
    if left - right == 0:
        return True
    return False if formula_less(left, right) is True or formula_less(right, left) is True else ANY


def formula_where(condition: bool | Dim, if_true: Dim, if_false: Dim) -> Dim:
    if isinstance(condition, DynamicDim):
        return if_true if if_true == if_false else ANY
    return if_true if condition else if_false

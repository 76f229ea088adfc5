"""Attributes that a dump keeps in its metadata. `print(mod)` leaves the metadata out, but a type may show them."""

from itertools import accumulate
from typing import Any

from workbench.ir import TensorType, TupleType, Type


class LeftOut(str):
    """A reference such as `meta[runtime.BoxInt][0]` in a dump that has no metadata."""


def is_left_out(value: object) -> bool:
    return any(map(is_left_out, value)) if isinstance(value, tuple) else isinstance(value, LeftOut)


def split_cuts(result: Type | None, cuts: Any, axis: object) -> Any:
    """The `indices_or_sections` that gives a split this result, or `cuts` again if the type does not show it."""
    if not isinstance(result, TupleType):
        return cuts
    if not isinstance(cuts, tuple):
        return len(result.fields)
    shapes = [each.shape if isinstance(each, TensorType) else None for each in result.fields[:-1]]
    if not isinstance(axis, int) or not all(shape and -len(shape) <= axis < len(shape) for shape in shapes):
        return cuts
    sizes = [shape[axis] for shape in shapes if shape]
    return tuple(accumulate(sizes)) if all(isinstance(size, int) for size in sizes) else cuts

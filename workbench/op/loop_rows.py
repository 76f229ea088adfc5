"""A loop's scan outputs, as a linked list with one row for each iteration. Appending copies no earlier row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import LimitError
from workbench.ir import ANY, Array, Attrs, DType, OpaqueType, TensorType, Type
from workbench.limits import limits
from workbench.op.define import register
from workbench.op.relations import always, no_flops, require


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class LoopRows:
    earlier: "LoopRows | None" = None
    last: Array | None = None
    nbytes: int = 0


_BYTES_PER_ROW = 200  # Of the Python objects around its data.


def rows_type(dtype: str) -> OpaqueType:
    return OpaqueType(f"rows({dtype})")


def _append_type(attrs: Attrs, rows: Type, row: TensorType) -> Type:
    require(rows == rows_type(row.dtype), f"{rows} does not hold rows of {row.dtype}")
    return rows


def _stack_type(attrs: Attrs, rows: Type, empty: TensorType) -> TensorType:
    _append_type(attrs, rows, empty)
    require(empty.rank >= 1, "the empty stack cannot be a scalar")
    return TensorType([ANY, *empty.dims[1:]], empty.dtype)


@register("rows.start", lambda attrs: rows_type(attrs.dtype), is_foldable=False)
def start(*, dtype: DType) -> Any:
    """No rows yet."""
    return LoopRows()


@register("rows.append", _append_type, flops=no_flops, is_foldable=False)
def append(rows: Any, row: Array) -> Any:
    """The rows with one more, in constant time."""
    if (size := rows.nbytes + row.nbytes + _BYTES_PER_ROW) > limits.tensor_bytes:
        raise LimitError(f"a loop's outputs have grown to {size:,} bytes: {limits.explain('tensor_bytes')}")
    return LoopRows(rows, row, size)


@register("rows.stack", _stack_type, flops=no_flops, may_fail=always, is_foldable=False)
def stack(rows: Any, empty: Array) -> Array:
    """The rows along a new first axis, or `empty` if there are none."""
    found = []
    while rows.earlier is not None:
        found.append(rows.last)
        rows = rows.earlier
    return np.stack(found[::-1]) if found else empty

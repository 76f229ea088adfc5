"""Finds the integer tensors that are bytes less a zero point, as the data of a quantised product is."""

from typing import Any, NamedTuple

import numpy as np

from workbench.ir import Call, Constant, Expr, get_op
from workbench.vm.passes.kinds import RESHAPES, ranked_type

_SHIFTS = {"uint8": 0, "int8": 128}
_MOVES = RESHAPES | {"transpose", "strided_slice", "dyn.reshape"}


class _Known(NamedTuple):
    dtype: str
    largest: int  # Every element lies from `-largest - 1` to `largest`.
    shift: Expr | None  # An int32 scalar, itself a byte, that takes every element into a byte.


class SmallIntegers:
    """A range analysis that runs during a rewrite. Call `note` on each node, and then query the new nodes."""

    def __init__(self) -> None:
        self._known: dict[Expr, _Known] = {}

    def note(self, old: Any, new: Any) -> None:
        type_ = ranked_type(old) if isinstance(old, Expr) else None
        if type_ and type_.dtype in (*_SHIFTS, "int16", "int32") and (known := self._derive(old, new, type_.dtype)):
            self._known[new] = known

    def fits_int16(self, expr: Expr) -> bool:
        return expr in self._known and self._known[expr].largest < 2**15

    def shift(self, expr: Expr) -> Expr | None:
        return self._known[expr].shift if expr in self._known else None

    def as_int16(self, expr: Expr) -> Expr:
        return expr if self._known[expr].dtype == "int16" else get_op("cast")(expr, dtype="int16")

    def as_bytes(self, expr: Expr) -> Expr:
        """`expr` plus its shift, as uint8."""
        if self._known[expr].dtype == "uint8":
            return expr
        return get_op("cast")(get_op("add")(get_op("cast")(expr, dtype="int32"), self.shift(expr)), dtype="uint8")

    def _derive(self, old: Any, new: Any, dtype: str) -> _Known | None:
        if dtype in _SHIFTS:
            return _Known(dtype, 255, Constant(np.array(_SHIFTS[dtype], np.int32)))
        if isinstance(new, Constant) and new.data.size:
            return _Known(dtype, max(-int(new.data.min()) - 1, int(new.data.max())), None)
        name = new.op_name if isinstance(new, Call) else None
        first = self._known.get(new.args[0]) if name and new.args else None
        if first and (name in _MOVES or (name == "cast" and self.fits_int16(new.args[0]))):
            return first._replace(dtype=dtype)
        if first and name == "subtract" and (second := self._known.get(new.args[1])):
            largest = first.largest + second.largest + 1
            if largest < 2**15:
                return _Known(dtype, largest, self._shift_after(first, new.args[1], old.args[1]))
        return _Known(dtype, 2**15 - 1, None) if dtype == "int16" else None

    def _shift_after(self, data: _Known, zero_point: Expr, typed: Expr) -> Expr | None:
        """Only a zero point of the data's own range leaves a shift that is a byte."""
        type_ = ranked_type(typed)
        if not (isinstance(data.shift, Constant) and type_ and type_.size == 1):
            return None
        if isinstance(zero_point, Constant):
            shift = data.shift.data.item() + zero_point.data.item()
            return Constant(np.array(shift, np.int32)) if 0 <= shift <= 255 else None
        own = self.shift(zero_point)
        if not (isinstance(own, Constant) and own.data == data.shift.data):
            return None
        scalar = get_op("reshape")(zero_point, newshape=[]) if type_.rank else zero_point
        return get_op("add")(get_op("cast")(scalar, dtype="int32"), data.shift)

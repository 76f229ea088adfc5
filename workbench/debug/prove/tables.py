"""Constants and coefficients, held without their repeats, and with a count of the roundings that went into them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from workbench.debug.prove.layouts import IndexMap, Move, NoProof, Shape, by_axis, size_of
from workbench.ir import Array, Dim
from workbench.numerics.dtypes import ElementType

_MOST_ELEMENTS = 2**24  # Of a table whose repeats are written out.
_FEW_ROUNDINGS = 8


class Table:
    """A tensor of `shape`, to which `data` broadcasts. `roundings` is one number, or one for each element of `data`."""

    def __init__(self, shape: Shape, data: Array, roundings: Any = 0.0) -> None:
        self.shape, self.data, self.roundings = shape, np.asarray(data), roundings

    @classmethod
    def of(cls, array: Array, roundings: float = 0.0) -> "Table":
        first, last = (array.flat[index : index + 1].tobytes() for index in (0, array.size - 1))
        if array.size > 1 and first == last and array.tobytes() == first * array.size:
            return cls((array.size,), array.flat[:1], roundings)
        return cls(array.shape, array, roundings)

    @classmethod
    def filled(cls, size: Dim, value: Any) -> "Table":
        return cls((size,), np.reshape(value, 1))

    @cached_property
    def size(self) -> Dim:
        return size_of(self.shape)

    @cached_property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.data).all())

    @property
    def number(self) -> Any:
        """The value of all its elements, if it is held as one."""
        return self.data.item() if self.data.size == 1 else None

    @cached_property
    def layout(self) -> IndexMap:
        held = self.data.shape
        strides = (math.prod(held[axis + 1 :]) if held[axis] != 1 else 0 for axis in range(len(held)))
        return IndexMap.of(zip(self.shape, strides, strict=True))

    def shaped(self, shape: Shape) -> "Table | None":
        """None if that would take writing out a repeat of unknown or great length."""
        if shape == self.shape:
            return self
        if self.data.size == 1:
            return self._mapped(shape, lambda array: array.reshape((1,) * len(shape)))
        held: list[Any]
        if (groups := by_axis(self.layout.runs, shape)) is None:
            held, full, final = list(self.data.shape), list(self.shape), list(shape)
        else:
            varies = [any(stride != 0 for _, stride in group) for group in groups]
            held = [size if stride != 0 else 1 for group in groups for size, stride in group]
            full = [size if kept else 1 for group, kept in zip(groups, varies, strict=True) for size, _ in group]
            final = [size if kept else 1 for size, kept in zip(shape, varies, strict=True)]
        sizes: list[Any] = [*full, *final]
        if not all(isinstance(size, int) for size in sizes):
            return None
        if held != full and math.prod(sizes[: len(full)]) > _MOST_ELEMENTS:
            return None
        spread, joined = sizes[: len(full)], sizes[len(full) :]
        return self._mapped(shape, lambda array: np.broadcast_to(array.reshape(held), spread).reshape(joined))

    def moved(self, move: Move) -> "Table | None":
        if groups := by_axis(self.layout.runs, move.shape):
            move = move.split(groups)
        if (table := self.shaped(move.shape)) is None:
            return None
        cuts = {axis: (size, step) for axis, size, step in move.axes if axis is not None}
        picks: list[Any] = []
        for axis, (held, start) in enumerate(zip(table.data.shape, move.starts, strict=True)):
            size, step = cuts.get(axis, (1, 1))
            if held == 1:
                picks.append(slice(None))
            elif isinstance(start, int) and isinstance(size, int):
                picks.append(slice(start, None if (stop := start + size * step) < 0 else stop, step))
            else:
                return None
        order = [*cuts, *(axis for axis in range(len(picks)) if axis not in cuts)]
        held_shape: Any = [1 if axis is None or table.data.shape[axis] == 1 else size for axis, size, _ in move.axes]
        shape = tuple(size for _, size, _ in move.axes)
        return table._mapped(shape, lambda array: np.transpose(array[tuple(picks)], order).reshape(held_shape))

    def _mapped(self, shape: Shape, fn: Any) -> "Table":
        return Table(
            shape, fn(self.data), fn(self.roundings) if isinstance(self.roundings, np.ndarray) else self.roundings
        )

    def is_identical(self, other: "Table") -> bool:
        """Bit for bit."""
        if self.data.dtype != other.data.dtype or self.data.flat[:1].tobytes() != other.data.flat[:1].tobytes():
            return False
        if (pair := aligned([self, other])) is None:
            return False
        first, second = np.broadcast_arrays(pair[0].data, pair[1].data)
        return first.tobytes() == second.tobytes()

    # Arithmetic on real numbers, in float64

    @np.errstate(all="ignore")
    def times(self, other: "Table") -> "Table":
        for one, rest in ((self, other), (other, self)):
            if one.number in (1, -1) and not np.any(one.roundings):
                return rest if one.number == 1 else Table(rest.shape, -rest.data, rest.roundings)
        a, b = _must_align(self, other)
        return _computed(a.shape, np.multiply(a.data, b.data, dtype=np.float64), a.roundings + b.roundings + 1)

    @np.errstate(all="ignore")
    def plus(self, other: "Table") -> "Table":
        a, b = _must_align(self, other)
        total = np.add(a.data, b.data, dtype=np.float64)
        return _summed(a.shape, total, a.error + b.error + np.abs(total))

    @np.errstate(all="ignore")
    def inverse(self) -> "Table":
        if self.number in (1, -1):
            return self
        return _computed(self.shape, np.divide(1, self.data, dtype=np.float64), self.roundings + 1)

    @np.errstate(all="ignore")
    def mean(self, axes: tuple[int, ...]) -> "Table":
        """The axes stay, with size 1."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        if all(self.data.shape[axis] == 1 for axis in axes):
            return Table(shape, self.data, self.roundings)
        value, error = (each.mean(axes, np.float64, keepdims=True) for each in (self.data, self.error + abs(self.data)))
        return _summed(shape, value, error)

    @np.errstate(all="ignore")
    def matmul(self, other: "Table") -> "Table":
        """Of two matrices of known sizes."""
        a, b, a_error, b_error = (
            np.broadcast_to(array, table.shape).astype(np.float64)  # type: ignore[arg-type]
            for table, array in ((self, self.data), (other, other.data), (self, self.error), (other, other.error))
        )
        return _summed((self.shape[0], other.shape[1]), a @ b, (a_error + 2 * abs(a)) @ abs(b) + abs(a) @ b_error)

    @property
    def error(self) -> Array:
        """How far rounding may have moved each element, in units of the precision."""
        found: Array = np.abs(self.data, dtype=np.float64) * self.roundings
        return found

    @np.errstate(all="ignore")
    def is_close(self, other: "Table", precision: ElementType, slack: int) -> bool:
        """Whether rounding explains the difference. However much has cancelled, two thirds of the digits must agree."""
        if not (self.is_finite and other.is_finite):
            return self.is_identical(other)
        first, second = (float(each.data.flat[0]) for each in (self, other))
        if not (np.ndim(self.roundings) or np.ndim(other.roundings)):
            most = (self.roundings + other.roundings + slack) * precision.epsilon
            if abs(first - second) > most * max(abs(first), abs(second), precision.smallest_normal):
                return False
        if (pair := aligned([self, other])) is None:
            return False
        a, b = pair
        sizes = np.maximum(np.abs(a.data), np.abs(b.data), dtype=np.float64)
        largest = sizes.max() * precision.epsilon ** (2 / 3)
        allowed = np.maximum(sizes, precision.smallest_normal) * (
            (a.roundings + b.roundings + slack) * precision.epsilon
        )
        gaps = np.abs(np.subtract(a.data, b.data, dtype=np.float64))
        return bool(gaps.max() <= largest and (gaps <= allowed).all())


def aligned(tables: Sequence[Table]) -> list[Table] | None:
    """Tables of one size, in one shape."""
    shape = tables[0].shape
    if any(each.shape != shape for each in tables):
        shape = tuple(size for size, _ in tables[0].layout.runs)
        for each in tables[1:]:
            groups = by_axis(each.layout.runs, shape)
            shape = (each.size,) if groups is None else tuple(size for group in groups for size, _ in group)
    found = [table for each in tables if (table := each.shaped(shape)) is not None]
    return found if len(found) == len(tables) else None


def _must_align(*tables: Table) -> list[Table]:
    if (found := aligned(tables)) is None:
        raise NoProof("two constants repeat in patterns that do not fit together")
    return found


def _summed(shape: Shape, total: Array, error: Array) -> Table:
    """What cancels exactly is taken to be exact."""
    roundings = np.where(total == 0, 0, np.minimum(error / np.abs(total), 2.0**60))
    return _computed(shape, total, most if (most := float(roundings.max())) <= _FEW_ROUNDINGS else roundings)


def _computed(shape: Shape, data: Array, roundings: Any) -> Table:
    table = Table(shape, data, np.broadcast_to(roundings, np.shape(data)) if np.ndim(roundings) else float(roundings))
    if not table.is_finite:
        raise NoProof("a coefficient overflows")
    return table

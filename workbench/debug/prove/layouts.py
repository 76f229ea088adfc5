"""Index maps: where each element of a rearranged tensor comes from, for every value of the named sizes.

Elements are counted in row-major order, so a reshape moves nothing.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from workbench.ir import ANY, Dim, product

Shape = tuple[Dim, ...]
Run = tuple[Dim, Dim]
"""A size and a stride."""


class NoProof(Exception):
    """Says why a region is beyond the provers."""


def known(dim: Dim) -> Dim:
    """Two `?` compare equal but need not be, so none may take part in a proof."""
    if dim == ANY:
        raise NoProof("the formula for a size is too long")
    return dim


@lru_cache(maxsize=4096)
def size_of(shape: Shape) -> Dim:
    return known(product(shape))


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """None unless it divides without remainder, whatever the sizes are."""
    found = dividend // divisor if divisor != 0 else ANY
    return found if found != ANY and found * divisor == known(dividend) else None


class Move(NamedTuple):
    """A transpose, a slice or a broadcast of a tensor of `shape`."""

    shape: Shape
    axes: tuple[tuple[int | None, Dim, int], ...]
    """For each axis of the result: the one that it runs along, or None if it repeats, then its size and its step."""
    starts: Shape
    """The index of the first element. An axis that the result does not run along stays there."""

    @classmethod
    def arranging(cls, shape: Sequence[Dim], axes: Iterable[tuple[int | None, Dim]]) -> "Move":
        return cls(tuple(shape), tuple((axis, size, 1) for axis, size in axes), (0,) * len(shape))

    @classmethod
    def transposing(cls, shape: Sequence[Dim], order: Iterable[int]) -> "Move":
        return cls.arranging(shape, ((axis, shape[axis]) for axis in order))

    @classmethod
    def broadcasting(cls, shape: Sequence[Dim], target: Sequence[Dim]) -> "Move":
        """Each size of `shape` must be 1 or that of `target`."""
        padded = (1,) * (len(target) - len(shape)) + tuple(shape)
        return cls.arranging(padded, ((None if padded[axis] == 1 else axis, dim) for axis, dim in enumerate(target)))

    @classmethod
    def slicing(cls, shape: Sequence[Dim], axis: int, start: Dim, size: Dim, step: int = 1) -> "Move":
        outer, inner = size_of(tuple(shape[:axis])), size_of(tuple(shape[axis + 1 :]))
        return cls((outer, shape[axis], inner), ((0, outer, 1), (1, size, step), (2, inner, 1)), (0, start, 0))

    @property
    def size(self) -> Dim:
        return size_of(tuple(size for _, size, _ in self.axes))

    @property
    def cut(self) -> tuple[Dim, Dim, int] | None:
        """The start, size and step, if it is as `slicing` makes it."""
        if len(self.shape) != 3 or len(self.axes) != 3:
            return None
        cut = self.starts[1], *self.axes[1][1:]
        return cut if self == Move.slicing(self.shape, 1, *cut) else None

    @property
    def repeats(self) -> bool:
        return any(axis is None and size != 1 for axis, size, _ in self.axes)

    def split(self, groups: Sequence[Sequence[Run]]) -> "Move":
        """The same, with each axis that it takes whole split into the sizes of its runs."""
        whole = {axis for axis, *cut in self.axes if axis is not None and cut == [self.shape[axis], 1]}
        shape: list[Dim] = []
        starts: list[Dim] = []
        parts: dict[int | None, list[tuple[int | None, Dim, int]]] = {}
        for axis, (group, start) in enumerate(zip(groups, self.starts, strict=True)):
            sizes = [size for size, _ in group] if axis in whole and start == 0 and group else [self.shape[axis]]
            parts[axis] = [(index, size, 1) for index, size in enumerate(sizes, len(shape))]
            shape, starts = shape + sizes, starts + [start] * len(sizes)
        axes: list[tuple[int | None, Dim, int]] = []
        for source, size, step in self.axes:
            pieces = parts.get(source, [(None, size, step)])
            axes += pieces if len(pieces) > 1 else [(pieces[0][0], size, step)]
        return Move(tuple(shape), tuple(axes), tuple(starts))

    def of_rows(self, width: Dim) -> "Move":
        """The same, where each element is a row of this width."""
        return Move((*self.shape, width), (*self.axes, (len(self.shape), width, 1)), (*self.starts, 0))


class IndexMap(NamedTuple):
    """Element `i` comes from `offset` plus each digit of `i`, in the sizes of `runs`, times its stride."""

    runs: tuple[Run, ...]
    offset: Dim = 0

    @classmethod
    def of(cls, runs: Iterable[Run], offset: Dim = 0) -> "IndexMap":
        """In its one shortest form."""
        merged: list[Run] = []
        for size, stride in runs:
            if size != 1 and merged and merged[-1][1] == known(size * stride):
                merged[-1] = known(merged[-1][0] * size), stride
            elif size != 1:
                merged.append((known(size), known(stride)))
        return cls(tuple(merged), known(offset))

    @classmethod
    def whole(cls, size: Dim) -> "IndexMap":
        return cls.of([(size, 1)])


@lru_cache(maxsize=4096)
def by_axis(runs: tuple[Run, ...], shape: Shape) -> tuple[tuple[Run, ...], ...] | None:
    """The runs of each axis of `shape`. None if the end of an axis falls unevenly within a run."""
    pending, groups = list(runs), []
    for size in reversed(shape):
        group: list[Run] = []
        while size != 1:
            if not pending:
                return None
            length, stride = pending.pop()
            if (rest := quotient(size, length)) is not None:
                group.append((length, stride))
                size = rest
            elif (rest := quotient(length, size)) is not None:
                group.append((size, stride))
                pending.append((rest, known(stride * size)))
                size = 1
            else:
                return None
        groups.append(tuple(reversed(group)))
    return None if pending else tuple(reversed(groups))


@lru_cache(maxsize=4096)
def moved(layout: IndexMap, move: Move) -> IndexMap | None:
    """None if no one layout does both."""
    if (groups := by_axis(layout.runs, move.shape)) is None:
        return None
    offset, runs = layout.offset, list[Run]()
    for group, start in zip(groups, move.starts, strict=True):
        if start != 0 and len(group) > 1:
            return None
        offset += start * group[0][1] if group else 0
    for axis, size, step in move.axes:
        if axis is None or size == 1 or not groups[axis]:
            runs.append((size, 0))
        elif len(groups[axis]) == 1:
            runs.append((size, groups[axis][0][1] * step))
        elif (size, step) == (move.shape[axis], 1):
            runs += groups[axis]
        else:
            return None
    return IndexMap.of(runs, offset)

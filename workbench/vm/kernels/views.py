"""Strided windows onto memory, as the planner sees them. Rearranging a view moves no data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.vm.kernels.codegen.values import ITEMSIZE
from workbench.vm.plan import Pointer

Shape = tuple[int, ...]


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


@dataclass(frozen=True)
class View:
    pointer: Pointer
    dtype: str
    shape: Shape
    strides: Shape  # In elements.

    @staticmethod
    def dense(pointer: Pointer, dtype: str, shape: Sequence[int]) -> View:
        return View(pointer, dtype, tuple(shape), dense_strides(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        steps = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in steps)

    def restrided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> View:
        pointer = replace(self.pointer, byte_offset=self.pointer.byte_offset + offset * ITEMSIZE[self.dtype])
        return View(pointer, self.dtype, tuple(shape), tuple(strides))

    def transposed(self, axes: Sequence[int]) -> View:
        return self.restrided([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def moved(self, source: int, destination: int) -> View:
        """With axis `source` taken out and put back at `destination`."""
        axes = list(range(len(self.shape)))
        axes.insert(destination % len(axes), axes.pop(source))
        return self.transposed(axes)

    def sliced(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> View:
        """As a Python slice, so never outside this view."""
        picked = range(self.shape[axis])[start:stop:step]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(picked), strides[axis] * (step if len(picked) > 1 else 1)
        return self.restrided(shape, strides, picked.start * self.strides[axis] if picked else 0)

    def broadcast(self, shape: Sequence[int]) -> View:
        added = len(shape) - len(self.shape)
        assert added >= 0 and all(own in (1, wanted) for own, wanted in zip(self.shape, shape[added:], strict=True))
        strides = [0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        return self.restrided(shape, [0] * added + strides)

    def try_reshape(self, shape: Sequence[int]) -> View | None:
        """None if the strides cannot express it, so that the elements must be copied."""
        assert math.prod(shape) == self.size
        if self.size == 0:
            return View.dense(self.pointer, self.dtype, shape)
        (merged,) = coalesce([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides: list[int] = []
        left, stride = runs.pop()
        for extent in reversed(shape):
            if left == 1 and runs:
                left, stride = runs.pop()
            if left % extent:
                return None
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self.restrided(shape, strides[::-1])

    def reshaped(self, shape: Sequence[int]) -> View:
        """For a reshape that cannot fail: of a dense view, or one that only splits axes."""
        view = self.try_reshape(shape)
        assert view is not None
        return view


def coalesce(views: Sequence[View]) -> list[View]:
    """Views of one shape, with as few axes as describe them all, and at least one."""
    shape: list[int] = []
    columns: list[list[int]] = []
    for axis, extent in enumerate(views[0].shape):
        if extent == 1:
            continue
        column = [view.strides[axis] for view in views]
        if columns and columns[-1] == [stride * extent for stride in column]:
            shape[-1] *= extent
            columns[-1] = column
        else:
            shape.append(extent)
            columns.append(column)
    if not shape:
        shape, columns = [1], [[1] * len(views)]
    return [view.restrided(shape, [column[index] for column in columns]) for index, view in enumerate(views)]

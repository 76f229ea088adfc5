"""What convolutions and pools share: layouts, padding, and the sliding of a window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from workbench.ir import Array, Dim, Ints
from workbench.op.relations import require

Item = TypeVar("Item")
SPATIAL_LETTERS = {1: "W", 2: "HW", 3: "DHW"}


def layout_order(layout: str, wanted: str) -> list[int]:
    """The axes of `layout` in the order of `wanted`."""
    require(sorted(layout) == sorted(wanted), f"the layout {layout!r} must be an arrangement of {wanted}")
    return [layout.index(letter) for letter in wanted]


def rearranged(items: Sequence[Item], layout: str, wanted: str) -> list[Item]:
    require(len(items) == len(wanted), f"the layout {layout} needs rank {len(wanted)}, not {len(items)}")
    return [items[axis] for axis in layout_order(layout, wanted)]


def per_axis(values: Ints, rank: int, name: str) -> Ints:
    """One value for each spatial axis, where a single one stands for all."""
    require(len(values) in (1, rank), f"{name} needs {rank} values, not {len(values)}")
    return tuple(values) * (rank // len(values))


def both_sides(padding: Ints, rank: int) -> Ints:
    """Padding as all the beginnings and then all the ends."""
    require(len(padding) in (1, rank, 2 * rank), f"padding needs 1, {rank} or {2 * rank} values, not {len(padding)}")
    return tuple(padding) * (2 * rank // len(padding))


@dataclass(frozen=True)
class Window:
    """A window's geometry, with one entry for each spatial axis."""

    size: Sequence[Any]
    strides: Ints
    dilation: Ints
    before: Ints
    after: Ints
    ceil_mode: bool = False

    @classmethod
    def of(cls, size: Sequence[Dim], strides: Ints, dilation: Ints, padding: Ints, ceil_mode: bool = False) -> "Window":
        rank = len(size)
        strides, dilation = per_axis(strides, rank, "strides"), per_axis(dilation, rank, "dilation")
        padding = both_sides(padding, rank)
        known_sizes = [each for each in size if isinstance(each, int)]
        require(min(*strides, *dilation, *known_sizes) > 0, "sizes, strides and dilations must be positive")
        require(min(padding) >= 0, "padding cannot be negative")
        return cls(size, strides, dilation, padding[:rank], padding[rank:], ceil_mode)

    @property
    def extents(self) -> list[Any]:
        return [(size - 1) * step + 1 for size, step in zip(self.size, self.dilation, strict=True)]

    def output_shape(self, spatial: Sequence[Dim]) -> list[Any]:
        shape = []
        for dim, extent, stride, before, after in zip(
            spatial, self.extents, self.strides, self.before, self.after, strict=True
        ):
            room = dim + before + after - extent + (stride - 1 if self.ceil_mode else 0)
            require(
                not isinstance(room, int) or room >= 0, f"a window of {extent} does not fit in {dim + before + after}"
            )
            shape.append(room // stride + 1)
        return shape

    def taps(self, output: Sequence[int]) -> Iterator[tuple[Any, Any]]:
        """For each position in the window, its index in a weight, and that of the padded input's elements it meets."""
        for tap in np.ndindex(*self.size):
            axes = zip(tap, self.dilation, self.strides, output, strict=True)
            met = (slice(at * step, at * step + count * stride, stride) for at, step, stride, count in axes)
            yield (..., *tap), (..., *met)

    def padded(self, data: Array, fill: Any, overhang_fill: Any = None) -> Array:
        """`data` with its last axes padded, and extended where `ceil_mode` lets the last window overhang."""
        leading = [(0, 0)] * (data.ndim - len(self.size))
        if any(self.before) or any(self.after):
            data = np.pad(data, [*leading, *zip(self.before, self.after, strict=True)], constant_values=fill)
        if self.ceil_mode:
            overhang = [*leading, *((0, stride - 1) for stride in self.strides)]
            data = np.pad(data, overhang, constant_values=fill if overhang_fill is None else overhang_fill)
        return data

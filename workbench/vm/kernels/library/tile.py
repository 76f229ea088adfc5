"""The register tile behind every matrix product and convolution.

A few rows of the left operand, read in place, multiply one panel of the right: a narrow band of its columns,
stored densely. The sums stay in registers from the first product to the last.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.vm.kernels.codegen.builder import Builder, Variable
from workbench.vm.kernels.codegen.values import ITEMSIZE, Address, Lanes, Value
from workbench.vm.kernels.schedule import Words
from workbench.vm.kernels.views import ceil_div
from workbench.vm.target import Target

CACHE_LINE = 64
CACHED_BYTES = 256 * 1024  # What may stay in the second-level cache while something else streams through it.
_BYTES_WITH_FREE_MASKS = 64  # With narrower vectors than AVX-512's, a masked store is slow.


@dataclass(frozen=True)
class Bands:
    """Rows dealt into the fewest tiles that hold them. The first `tall` tiles have one row more than the rest."""

    count: int
    height: int
    tall: int

    @staticmethod
    def of(rows: int, most: int, multiple_of: int = 1) -> Bands:
        count = min(rows, ceil_div(rows, most * multiple_of) * multiple_of)
        height = ceil_div(rows, count)
        return Bands(count, height, rows - count * (height - 1))

    def block(self, parts: int, most: int) -> int:
        """How many bands to take at a time, so that each part has equal blocks of at most `most`."""
        own = ceil_div(self.count, parts)
        return ceil_div(own, ceil_div(own, most))

    @property
    def words(self) -> Words:
        return {"bands": self.count, "tall_bands": self.tall}


@dataclass(frozen=True)
class Tile:
    dtype: str
    lanes: int
    vectors: int
    height: int
    prefetches: int  # Lines of the next panel to ask for at each step through this one.

    @staticmethod
    def fitting(target: Target, dtype: str, width: int, height: int, uses_of_panel: int) -> Tile:
        lanes = vector_lanes(target, dtype, width)
        prefetches = ceil_div(width * ITEMSIZE[dtype], CACHE_LINE * uses_of_panel)
        return Tile(dtype, lanes, width // lanes, height, prefetches)

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    def first_row(self, band: Value) -> Value:
        return band * (self.height - 1) + band.at_most(band.code.integer("tall_bands"))

    def heights(self, band: Value) -> Iterator[int]:
        """Emits the caller's loop body once for each height that a band can have."""
        code = band.code
        is_tall = band < code.integer("tall_bands")
        with code.when(is_tall):
            yield self.height
        if self.height > 1:
            with code.when(~is_tall):
                yield self.height - 1

    def zeros(self, code: Builder, height: int) -> list[list[Variable]]:
        zero = code.constant(0, self.dtype, self.lanes)
        return [[Variable(zero) for _ in range(self.vectors)] for _ in range(height)]

    def accumulate(
        self,
        sums: list[list[Variable]],
        rows: Sequence[Address],
        panel: Address,
        depth: Value,
        ahead: Lookahead | None = None,
    ) -> None:
        with panel.code.loop(0, depth) as step:
            line = panel + step * self.width
            weights = [(line + vector * self.lanes).load(Lanes(self.lanes)) for vector in range(self.vectors)]
            if ahead:
                ahead.advance(self.prefetches)
            for row, totals in zip(rows, sums, strict=True):
                value = row[step].splat(self.lanes)
                for weight, total in zip(weights, totals, strict=True):
                    total.set(value.multiply_add(weight, total.get()))


class Lookahead:
    """Weights come from main memory, so each tile that uses a panel fetches its share of the next."""

    def __init__(self, next_panel: Address, depth: Value, use: Value, step: Value) -> None:
        self._start, self._step = next_panel, step
        self._offset = Variable(use * depth * step)

    def advance(self, lines: int) -> None:
        offset = self._offset.get()
        for line in range(lines):
            (self._start + offset + line * CACHE_LINE // ITEMSIZE[self._start.dtype]).prefetch()
        self._offset.set(offset + self._step)


def vector_lanes(target: Target, dtype: str, width: int) -> int:
    """The widest vectors that divide a panel, which may have been packed for another processor."""
    return min(target.lanes(ITEMSIZE[dtype]), width & -width)


def tallest_tile(target: Target, dtype: str, width: int) -> int:
    return target.tile_rows(width // vector_lanes(target, dtype, width))


def column_lanes(tile: Tile, columns_left: Value, ragged: bool) -> Iterator[list[Lanes]]:
    """What each vector of a tile's row may write. Emits the caller's loop body once for each case."""
    code, whole = columns_left.code, [Lanes(tile.lanes)] * tile.vectors
    if not ragged:
        yield whole
        return
    masked = [code.first_lanes(columns_left - vector * tile.lanes, tile.lanes) for vector in range(tile.vectors)]
    if tile.lanes * ITEMSIZE[tile.dtype] == _BYTES_WITH_FREE_MASKS:
        yield masked
        return
    with code.when(columns_left >= tile.width):
        yield whole
    with code.when(columns_left < tile.width):
        yield masked


def shared_if(code: Builder, condition: Value, count: Value) -> tuple[Value, Value]:
    """This part's share of `range(count)` if `condition` holds, and otherwise all of it."""
    start, stop = code.share(count)
    return start.where(condition, 0), stop.where(condition, count)

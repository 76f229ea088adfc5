"""The register tile behind every matrix product and convolution.

A few rows of the left operand, read in place, multiply one panel of the right: a narrow band of its columns,
stored densely. The sums stay in registers from the first product to the last.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.op import packed
from workbench.vm.kernels.codegen.builder import KernelBuilder, Variable
from workbench.vm.kernels.codegen.values import ITEMSIZE, Address, Lanes, Value
from workbench.vm.kernels.library import encodings
from workbench.vm.kernels.schedule import Words
from workbench.vm.kernels.views import ceil_div
from workbench.vm.target import Target

CACHE_LINE = 64
CACHED_BYTES = 256 * 1024  # What may stay in the second-level cache while something else streams through it.
_MOST_STREAMS = 4
_BYTES_WITH_FREE_MASKS = 64  # With narrower vectors than AVX-512's, a masked store is slow.


@dataclass(frozen=True)
class Bands:
    """Rows split into the fewest tiles that hold them. The first `tall` tiles have one row more than the rest."""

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
class Operands:
    """The dtypes of the left operand and of the panels, and how the panels encode their weights."""

    data: str
    stored: str
    encoding: str = "plain"

    @property
    def dtype(self) -> str:
        """The dtype of the accumulators."""
        return self.data if self.encoding == "plain" else encodings.sum_dtype(self.data)

    @property
    def group(self) -> int:
        """How many elements of the left operand meet one row of a panel."""
        return packed.weights_per_word(self.encoding, self.stored)

    @property
    def header(self) -> int:
        """The rows of a panel that come before each block of weights: its scales and its zero points."""
        return packed.HEADER_ROWS * (self.encoding in packed.BLOCK_BITS)

    def spare_registers(self, target: Target) -> int:
        if self.dtype == self.data:
            return int(self.header > 0)
        return 0 if target.has_vnni else 1 + (self.encoding == "int7")

    def lanes(self, target: Target, width: int) -> int:
        """The widest vectors that divide a panel, which may have been packed for another processor."""
        return min(target.lanes(ITEMSIZE[self.dtype]), width & -width)

    def tallest_tile(self, target: Target, width: int) -> int:
        return target.tile_rows(width // self.lanes(target, width), self.spare_registers(target))


FLOAT32 = Operands("float32", "float32")


class Stream(NamedTuple):
    """Some rows of the left operand, the panel that they meet, and their sums."""

    sums: list[list[Variable]]
    rows: Sequence[Address]
    panel: Address
    pitch: Value | None = None  # Of the panel's rows, if they are not dense.


@dataclass(frozen=True)
class Tile:
    operands: Operands
    lanes: int
    vectors: int
    height: int
    prefetches: int  # Lines of the next panel to ask for at each step through this one.
    unroll: int = 1  # Rows of a panel to a step. It must divide the depth.

    @staticmethod
    def fitting(target: Target, operands: Operands, width: int, height: int, uses_of_panel: int) -> Tile:
        lanes = operands.lanes(target, width)
        prefetches = ceil_div(width * ITEMSIZE[operands.stored], CACHE_LINE * uses_of_panel)
        return Tile(operands, lanes, width // lanes, height, prefetches)

    @property
    def dtype(self) -> str:
        return self.operands.dtype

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

    def zeros(self, code: KernelBuilder, height: int) -> list[list[Variable]]:
        zero = code.constant(0, self.dtype, self.lanes)
        return [[Variable(zero) for _ in range(self.vectors)] for _ in range(height)]

    def streams(self, target: Target) -> int:
        """How many panels to read at once if each is used only once. Memory is quicker with several streams."""
        return max(1, min(_MOST_STREAMS, (target.registers - 4) // (self.height * self.vectors)))

    def accumulate(self, streams: Sequence[Stream], depth: Value, ahead: Lookahead | None = None) -> None:
        """Add the products with `depth` rows of each panel, which follow its header."""
        header = self.operands.header
        if ahead:
            for _ in range(header):
                ahead.advance(self.prefetches)
        with depth.code.loop(0, depth, self.unroll) as step:
            if ahead:
                ahead.advance(self.prefetches, self.unroll)
            for row, stream in itertools.product([step + at for at in range(self.unroll)], streams):
                for at, weights in enumerate(
                    self._weights(stream.panel, (row + header) * (stream.pitch or self.width))
                ):
                    self._add(stream, row * self.operands.group + at, weights)

    def _weights(self, panel: Address, offset: Value) -> Iterator[Sequence[Value]]:
        operands, width = self.operands, self.width
        columns = [panel + vector * self.lanes for vector in range(self.vectors)]
        if operands.header:
            vectors = (
                encodings.dequantized(each + offset, each, width, self.lanes, operands.group) for each in columns
            )
            yield from zip(*vectors, strict=True)
        else:
            words = ((each + offset).load(Lanes(self.lanes)) for each in columns)
            yield [encodings.decoded(operands.encoding, self.dtype, word) for word in words]

    def _add(self, stream: Stream, position: Value, weights: Sequence[Value]) -> None:
        data = self.operands.data
        for row, totals in zip(stream.rows, stream.sums, strict=True):
            value = (row + position).holding(self.dtype).load().splat(self.lanes)
            for weight, total in zip(weights, totals, strict=True):
                if data == self.dtype:
                    total.set(value.multiply_add(weight, total.get()))
                else:
                    total.set(encodings.add_dot_products(self.operands.encoding, data, value, weight, total.get()))


class Lookahead:
    """Weights come from main memory, so each tile that uses a panel fetches its share of the next."""

    def __init__(self, next_panel: Address, depth: Value, use: Value, step: Value) -> None:
        self._start, self._step = next_panel, step
        self._offset = Variable(use * depth * step)

    def advance(self, lines: int, rows: int = 1) -> None:
        offset = self._offset.get()
        for line in range(lines):
            (self._start + offset + line * CACHE_LINE // ITEMSIZE[self._start.dtype]).prefetch()
        self._offset.set(offset + self._step * rows)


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


def shared_if(code: KernelBuilder, condition: Value, count: Value) -> tuple[Value, Value]:
    """This part's share of `range(count)` if `condition` holds, and otherwise all of it."""
    start, stop = code.share(count)
    return start.where(condition, 0), stop.where(condition, count)

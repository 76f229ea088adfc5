"""Matrix products, batched matrix products and direct convolutions, which are all one kernel.

A table says where each row of the left operand starts, and another where each run of its elements lies from there.
For a convolution a row is an output pixel and a run is a row of its window, so no patch is ever copied.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.vm.kernels.codegen.builder import KernelBuilder, Variable
from workbench.vm.kernels.codegen.values import ITEMSIZE, Address, Lanes, Value
from workbench.vm.kernels.library import elementwise
from workbench.vm.kernels.library.tile import (
    CACHE_LINE,
    CACHED_BYTES,
    Bands,
    Lookahead,
    Operands,
    Stream,
    Tile,
    column_lanes,
    shared_if,
)
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.sinks import Sink, SinkLayout, SinkWriter
from workbench.vm.kernels.views import View, ceil_div, coalesce
from workbench.vm.runtime.memory import aligned

_BANDS_TO_HIDE_A_FETCH = 8  # A panel that this many tiles use arrives from main memory in time.
_SLICE_BYTES = CACHED_BYTES // 2  # Of a panel. The next slice is fetched while this one is in use.


class _Strip(NamedTuple):
    """One panel of one batch, with its left operand and its place in the output."""

    left: Address
    panel: Address
    writer: SinkWriter
    column: Value


class _Slice(NamedTuple):
    """Some of the runs, and where a tile's sums wait between slices. With no such place, it is all the runs."""

    first: Value
    end: Value
    kept: Address | None = None


@dataclass(frozen=True)
class Product:
    tile: Tile
    streams: int  # Strips to multiply at once. With more than one, a single tile holds all the rows.
    ragged: bool  # The last panel has more columns than the output.
    tail: int  # How many of them the output has, if the kernel is made for that number. Otherwise 0.
    is_sliced: bool  # A panel is too deep to stay in cache, so all the tiles use one slice of it before the next.
    prefetches_sink: bool
    sink: SinkLayout

    def emit(self, code: KernelBuilder) -> None:
        tile = self.tile
        if self.streams > 1:
            first, end = code.share(code.integer("strips"))
            count = (end - first + (self.streams - 1)) / self.streams
            with code.loop(first, first + count) as at:
                # A stream that runs out repeats the last strip.
                strips = [self._strip((at + count * stream).at_most(end - 1)) for stream in range(self.streams)]
                self._multiply(strips, _Slice(code.index(0), code.integer("runs")), None, code.index(0), tile.height, 0)
            return
        by_rows = code.integer("share_rows").differs(0)
        first_band, end_band = shared_if(code, by_rows, code.integer("bands"))
        first_strip, end_strip = shared_if(code, ~by_rows, code.integer("strips"))
        rows_of_run = code.integer("run_length") + tile.operands.header
        with code.loop(first_band, end_band, code.integer("block")) as block, code.loop(first_strip, end_strip) as at:
            strip = self._strip(at)
            for runs in self._slices(code):
                depth = (runs.end - runs.first) * rows_of_run
                following = strip.panel + runs.end * rows_of_run * tile.width
                with code.loop(block, (block + code.integer("block")).at_most(end_band)) as band:
                    own = runs._replace(kept=runs.kept and runs.kept + (band - block) * (tile.height * tile.width))
                    for height in tile.heights(band):
                        ahead = Lookahead(following, depth, band - block, code.integer("lookahead"))
                        for tail in self._tails(strip):
                            self._multiply([strip], own, ahead, tile.first_row(band), height, tail)

    def _slices(self, code: KernelBuilder) -> Iterator[_Slice]:
        """Emits the caller's loop body once, in a loop over the slices if there are several."""
        tile, runs = self.tile, code.integer("runs")
        if not self.is_sliced:
            yield _Slice(code.index(0), runs)
            return
        kept = code.pointer("kept", tile.dtype) + code.part * code.integer("block") * (tile.height * tile.width)
        with code.loop(0, runs, code.integer("runs_in_slice")) as first:
            yield _Slice(first, (first + code.integer("runs_in_slice")).at_most(runs), kept)

    def _tails(self, strip: _Strip) -> Iterator[int]:
        """Emits the caller's loop body for whole panels, and again for a last one that is cut short."""
        if not self.tail:
            yield 0
            return
        code = strip.column.code
        is_whole = strip.column + self.tile.width <= code.integer("columns")
        with code.when(is_whole):
            yield 0
        with code.when(~is_whole):
            yield self.tail

    def _strip(self, number: Value) -> _Strip:
        code, operands = number.code, self.tile.operands
        entry = code.pointer("strip_table", "int64") + number * 4
        left, panel = code.pointer("left", operands.data) + entry[0], code.pointer("panels", operands.stored) + entry[1]
        return _Strip(left, panel, self.sink.open(code).moved(0, entry[2]), entry[3])

    def _multiply(
        self, strips: Sequence[_Strip], runs: _Slice, ahead: Lookahead | None, row: Value, height: int, tail: int
    ) -> None:
        code, width = row.code, self.tile.width
        tile = replace(self.tile, vectors=ceil_div(tail or width, self.tile.lanes))
        if self.prefetches_sink:
            for at in range(height):
                for offset in range(0, tile.width, CACHE_LINE // ITEMSIZE[tile.dtype]):
                    strips[0].writer.moved(1, row + at).prefetch(strips[0].column + offset)
        sums, length = [tile.zeros(code, height) for _ in strips], code.integer("run_length")
        totals, whole = [total for totals in sums[0] for total in totals], Lanes(tile.lanes)
        if runs.kept:
            with code.when(runs.first > 0):
                for at, total in enumerate(totals):
                    total.set((runs.kept + at * tile.lanes).load(whole))
        with code.loop(runs.first, runs.end) as run:
            start = code.pointer("run_table", "int64")[run]
            rows = [start + code.pointer("row_table", "int64")[row + at] for at in range(height)]
            passed = run * (length + tile.operands.header) * width
            streams = [
                Stream(own, [strip.left + offset for offset in rows], strip.panel + passed, code.index(width))
                for own, strip in zip(sums, strips, strict=True)
            ]
            tile.accumulate(streams, length, ahead)
        if not runs.kept:
            for own, strip in zip(sums, strips, strict=True):
                self._write(tile, own, strip, row, tail)
            return
        is_last = runs.end >= code.integer("runs")
        with code.when(~is_last):
            for at, total in enumerate(totals):
                (runs.kept + at * tile.lanes).store(total.get(), whole)
        with code.when(is_last):
            self._write(tile, sums[0], strips[0], row, tail)

    def _write(self, tile: Tile, sums: list[list[Variable]], strip: _Strip, row: Value, tail: int) -> None:
        exact = [Lanes(min(tile.lanes, tail - start)) for start in range(0, tail, tile.lanes)]
        is_masked, columns_left = self.ragged and not self.tail, row.code.integer("columns") - strip.column
        for masks in [exact] if tail else column_lanes(tile, columns_left, is_masked):
            for at, totals in enumerate(sums):
                line = strip.writer.moved(1, row + at)
                for vector, (total, lanes) in enumerate(zip(totals, masks, strict=True)):
                    line.write(strip.column + vector * tile.lanes, total.get().first(lanes.count), lanes)


def _offsets(view: View, axes: slice) -> NDArray[np.int64]:
    """Where each element along these axes lies, in row-major order."""
    table = np.zeros(1, np.int64)
    for extent, stride in zip(view.shape[axes], view.strides[axes], strict=True):
        table = np.add.outer(table, np.arange(extent) * stride).ravel()
    return table


def cut_into_panels(weight: NDArray[Any], width: int, axis: int) -> NDArray[Any]:
    """Cut the last axis, and put the axis that counts the panels at `axis`."""
    *outer, columns = weight.shape
    if columns % width:
        weight = np.pad(weight, [(0, 0)] * len(outer) + [(0, -columns % width)])
    return np.moveaxis(weight.reshape(*outer, -1, width), -2, axis)


def pack(schedule: LaunchSchedule, right: View, depth_axes: int, width: int = 0) -> View:
    """From (*batch, *depth, columns) to panels: (*batch, panel, *depth, width), with zeros past the last column."""
    (*outer, columns), dtype = right.shape, right.dtype
    width = width or schedule.target.panel_width(columns, 4 if dtype == "float16" else ITEMSIZE[dtype])
    whole, rest = divmod(columns, width)
    at = len(outer) - depth_axes
    shape = [*outer[:at], ceil_div(columns, width), math.prod(outer[at:]), width]
    if table := schedule.precomputed(right, (width, at), lambda weight: aligned(cut_into_panels(weight, width, at))):
        return table.reshaped(shape)
    panels = schedule.scratch(dtype, [*outer[:at], ceil_div(columns, width), *outer[at:], width])
    by_column = panels.moved(at, -2)
    source = right.sliced(-1, 0, whole * width).reshaped([*outer, whole, width])
    elementwise.copy(schedule, source, by_column.sliced(-2, 0, whole))
    if rest:
        source = right.sliced(-1, whole * width, None).reshaped([*outer, 1, rest])
        last = by_column.sliced(-2, whole, None)
        elementwise.pad(schedule, source, [0] * len(source.shape), schedule.table(0, dtype), Sink.plain(last))
    return panels.reshaped(shape)


def multiply(
    schedule: LaunchSchedule,
    left: View,
    row_axes: int,
    panels: View,
    sink: Sink,
    encoding: str = "plain",
    has_fixed_columns: bool = False,
) -> None:
    """Multiply (*batch, *rows, *depth) by (*batch, panel, depth, width) into a sink of (batch, row, column).

    The panels must be dense but for their batch axes. If their encoding has blocks, so must the left's last axes.
    With `has_fixed_columns`, the kernel is made for their number, and so needs no masked stores, which are slow.
    """
    operands, batch_axes = Operands(left.dtype, panels.dtype, encoding), len(panels.shape) - 3
    *_, panel_count, depth, width = panels.shape
    _, rows, columns = sink.shape
    assert sink.dtype == operands.dtype and panel_count == ceil_div(columns, width)
    first_depth_axis, itemsize = batch_axes + row_axes, ITEMSIZE[operands.dtype]
    runs = left.restrided(left.shape[first_depth_axis:], left.strides[first_depth_axis:])
    runs = runs if operands.header else coalesce([runs])[0]
    if runs.strides[-1] != 1:
        runs = runs.reshaped([*runs.shape, 1])
    assert depth * operands.group == runs.size + math.prod(runs.shape[:-1]) * operands.header * operands.group
    strips = _strips(left, panels)
    share_rows = _shares_rows(schedule.threads, sink, len(strips))
    parts = schedule.threads if share_rows else 1
    bands = Bands.of(rows, operands.tallest_tile(schedule.target, width), parts)
    own_bands = ceil_div(bands.count, parts)
    if len(strips) * depth * width * ITEMSIZE[panels.dtype] <= CACHED_BYTES and own_bands > _BANDS_TO_HIDE_A_FETCH:
        block, lookahead = 1, 0  # The weights stay in cache, and the rows stream past them.
    else:
        band_bytes = bands.height * runs.size * ITEMSIZE[left.dtype]
        block = bands.block(parts, max(_BANDS_TO_HIDE_A_FETCH, CACHED_BYTES // band_bytes))
        lookahead = ceil_div(width, block)
    tile = Tile.fitting(schedule.target, operands, width, bands.height, block if lookahead else width)
    panel_bytes = depth * width * ITEMSIZE[panels.dtype]
    slices = ceil_div(panel_bytes, _SLICE_BYTES) if block > 1 and panel_bytes > 2 * _SLICE_BYTES else 1
    runs = runs if operands.header else _cut_runs(runs, slices, 2 * operands.group)
    run_count = math.prod(runs.shape[:-1])
    is_sliced = min(slices, run_count) > 1
    if operands.dtype != operands.data and lookahead and block > 1 and runs.shape[-1] % (2 * operands.group) == 0:
        tile = replace(tile, unroll=2)  # Integer products take so many instructions that the loop's own count.
    streams = tile.streams(schedule.target) if bands.count == 1 and len(strips) >= 4 * schedule.threads else 1
    words: Words = {
        "left": left,
        "panels": panels,
        "row_table": schedule.table(_offsets(left, slice(batch_axes, first_depth_axis))),
        "run_table": schedule.table(_offsets(runs, slice(-1))),
        "strip_table": schedule.table(strips),
        "runs": run_count,
        "run_length": runs.shape[-1] // operands.group,
        "strips": len(strips),
        "columns": columns,
        "block": block,
        "lookahead": lookahead,
        "share_rows": share_rows,
    }
    if is_sliced:
        words["runs_in_slice"] = ceil_div(run_count, slices)
        words["kept"] = schedule.scratch(operands.dtype, [schedule.threads, block, bands.height, width])
    tail = columns % width if has_fixed_columns and streams == 1 else 0
    is_large = sink.output.size * itemsize > 3 * CACHED_BYTES
    generator = Product(tile, streams, columns % width != 0, tail, is_sliced, is_large, sink.layout)
    cycles = len(strips) * rows * (runs.size + 4) * tile.vectors
    schedule.launch(generator, words | bands.words | sink.words, cycles)


def _cut_runs(runs: View, wanted: int, multiple: int) -> View:
    """Cut each run into equal ones, to have about `wanted` in all. Their length must be a multiple of `multiple`."""
    *outer, length = runs.shape
    most = ceil_div(wanted, math.prod(outer))
    pieces = max((each for each in range(1, most + 1) if length % (each * multiple) == 0), default=1)
    return runs.reshaped([*outer, pieces, length // pieces])


def _strips(left: View, panels: View) -> NDArray[np.int64]:
    """For each panel of each batch: where its two operands start, its batch, and its first column."""
    *batch, count, depth, width = panels.shape
    left_starts, right_starts = (_offsets(view, slice(len(batch))) for view in (left, panels))
    batches, numbers = np.divmod(np.arange(len(left_starts) * count), count)
    return np.stack(
        [left_starts[batches], right_starts[batches] + numbers * depth * width, batches, numbers * width], 1
    )


def _shares_rows(threads: int, sink: Sink, strips: int) -> bool:
    """Threads divide the larger operand, so that each reads only its own part, unless it will not divide evenly."""
    batches, rows, columns = sink.shape
    batches_lie_apart = batches > 1 and sink.output.strides[0] > columns
    is_even = ceil_div(strips, threads) * threads <= 1.07 * strips
    return rows >= threads and not (is_even and (batches_lie_apart or columns >= rows))

"""Fused elementwise loops over strided views. With no formula, these are the copies behind all data movement."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from workbench.vm.kernels.codegen.builder import KernelBuilder
from workbench.vm.kernels.codegen.values import ITEMSIZE, Lanes, Value
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.sinks import Access, Cursor, Formula, Sink, SinkLayout, view_words
from workbench.vm.kernels.views import View

_SHORT_LOOP = 8
_TINY_ROW = 4  # Masked vectors on rows this short overlap, and stall one another.
_WORTH_GATHERING = 1024  # Elements from which a copy and a vector loop beat a scalar loop.
_MOST_CYCLES_UNROLLED = 48  # Of a formula that is repeated for every register of a tile.


def extent_words(shape: Sequence[int]) -> Words:
    return {f"extent{axis}": extent for axis, extent in enumerate(shape)}


@dataclass(frozen=True)
class Elementwise:
    rank: int
    lanes: int
    source: Access
    sink: SinkLayout

    def emit(self, code: KernelBuilder) -> None:
        (source,) = Cursor.open(code, "source", self.sink.formula.inputs[:1], [self.source])
        writer = self.sink.open(code)
        ranges: list[tuple[Value | int, Value]] = [(0, code.integer(f"extent{axis}")) for axis in range(self.rank)]
        ranges[0] = code.share(ranges[0][1], granule=64 if self.rank == 1 else 1)
        with ExitStack() as loops:
            for axis, bounds in enumerate(ranges[:-1]):
                index = loops.enter_context(code.loop(*bounds))
                source, writer = source.moved(axis, index), writer.moved(axis, index)
            for column, lanes in code.sweep(*ranges[-1], self.lanes):
                writer.write(column, source.load(column, lanes), lanes)


@dataclass(frozen=True)
class Transpose:
    """Copies blocks whose rows are dense in the source and whose columns are dense in the output."""

    rank: int
    dtype: str
    rows: int
    columns: int

    def emit(self, code: KernelBuilder) -> None:
        source, output = Cursor.open(code, "side", [self.dtype] * 2, [Access.DENSE] * 2)
        extents = [code.integer(f"extent{axis}") for axis in range(self.rank)]
        steps = [1] * (self.rank - 2) + [self.rows, self.columns]
        with ExitStack() as loops:
            indices = []
            for axis, (extent, step) in enumerate(zip(extents, steps, strict=True)):
                start, stop = code.share(extent - (extent % step), step) if axis == 0 else (code.index(0), extent)
                stop = stop.unless((code.part + 1).equals(code.parts), extent)
                # The last block overlaps its neighbour, so that none is ragged.
                indices.append(loops.enter_context(code.loop(start, stop, step)).at_most(extent - step))
                if axis < self.rank - 2:
                    source, output = source.moved(axis, indices[-1]), output.moved(axis, indices[-1])
            self._move_block(source, output, *indices[-2:])

    def _move_block(self, source: Cursor, output: Cursor, row: Value, column: Value) -> None:
        pieces = [source.moved(self.rank - 2, row + at).load(column, Lanes(self.columns)) for at in range(self.rows)]
        while len(pieces) > 1:
            half, width = len(pieces) // 2, pieces[0].lanes
            interleaved = [lane + side for lane in range(width) for side in (0, width)]
            pieces = [pieces[at].shuffle(interleaved, pieces[at + half]) for at in range(half)]
        for at in range(self.columns):
            line = pieces[0].shuffle(range(at * self.rows, (at + 1) * self.rows))
            output.moved(self.rank - 2, column + at).at(row).store(line, Lanes(self.rows))


def pour(schedule: LaunchSchedule, source: View, sink: Sink) -> None:
    """Pass each element of `source` into the sink."""
    if sink.output.size == 0:
        return
    order = sorted(range(len(sink.shape)), key=lambda axis: -abs(sink.output.strides[axis]))
    source = source.broadcast(sink.shape).transposed(order)
    sink, (source,) = sink.rearranged(lambda view: view.transposed(order)).coalesced_with([source])
    if not sink.formula.steps and _transpose(schedule, source, sink.output):
        return
    if sink.formula.steps and sink.formula.vectorises and sink.output.size >= _WORTH_GATHERING:
        source, *operands = (with_dense_rows(schedule, view) for view in (source, *sink.operands))
        sink = sink.with_views([sink.output, *operands])
    lanes = 1
    has_tiny_rows = sink.shape[-1] <= _TINY_ROW and sink.output.size >= _WORTH_GATHERING
    if sink.layout.vectorises and Access.of(source) is not Access.STRIDED and not has_tiny_rows:
        lanes = formula_lanes(schedule, sink.formula)
    elif sink.shape[-1] < _SHORT_LOOP:
        longer = max(range(len(sink.shape))[-2:], key=sink.shape.__getitem__)
        source, sink = source.moved(longer, -1), sink.rearranged(lambda view: view.moved(longer, -1))
    words = sink.words | view_words("source", [source]) | extent_words(sink.shape)
    generator = Elementwise(len(sink.shape), lanes, Access.of(source), sink.layout)
    schedule.launch(generator, words, cycles=source.size * (2 + sink.formula.cycles) / lanes)


def copy(schedule: LaunchSchedule, source: View, output: View) -> None:
    """Copy `source` to `output`, with broadcasting and a cast to the output's dtype."""
    pour(schedule, source, Sink.plain(output).taking(source.dtype))


def densely(schedule: LaunchSchedule, view: View, dtype: str | None = None) -> View:
    """The view itself if it is dense and of that dtype, and otherwise a copy that is."""
    if view.is_dense and dtype in (None, view.dtype):
        return View.dense(view.pointer, view.dtype, view.shape)
    output = schedule.scratch(dtype or view.dtype, view.shape)
    copy(schedule, view, output)
    return output


def pad(schedule: LaunchSchedule, source: View, before: Sequence[int], filler: View, sink: Sink) -> None:
    """Place `source` at `before` in the sink, and write the scalar `filler` all around it."""
    for axis, (start, extent) in enumerate(zip(before, source.shape, strict=True)):
        pour(schedule, filler, sink.sliced(axis, 0, start))
        pour(schedule, filler, sink.sliced(axis, start + extent, None))
        sink = sink.sliced(axis, start, start + extent)
    pour(schedule, source, sink)


def zero_padded(schedule: LaunchSchedule, source: View, widths: Sequence[tuple[int, int]], dtype: str) -> View:
    """A dense `dtype` view of `source` with zeros around it."""
    if not np.any(widths):
        return densely(schedule, source, dtype)
    output = schedule.scratch(dtype, [extent + sum(width) for extent, width in zip(source.shape, widths, strict=True)])
    sink = Sink.plain(output).taking(source.dtype)
    pad(schedule, source, [before for before, _ in widths], schedule.table(0, source.dtype), sink)
    return output


def produce(schedule: LaunchSchedule, sink: Sink, shape: Sequence[int], kernel: Callable[[Sink], None]) -> None:
    """Run a kernel that writes whole vectors to a sink of this shape, through scratch if `sink` will not do."""
    if sink.output.size == 0:
        return
    direct = sink.try_reshape(shape)
    if direct and direct.layout.vectorises and direct.formula.cycles <= _MOST_CYCLES_UNROLLED:
        kernel(direct)
    else:
        result = schedule.scratch(sink.dtype, shape)
        kernel(Sink.plain(result))
        pour(schedule, result.reshaped(sink.shape), sink)


def with_dense_rows(schedule: LaunchSchedule, view: View) -> View:
    return densely(schedule, view) if Access.of(view) is Access.STRIDED else view


def _transpose(schedule: LaunchSchedule, source: View, output: View) -> bool:
    """Copy by blocks, if the two views are dense along different axes."""
    if output.strides[-1] != 1 or Access.of(source) is not Access.STRIDED or 1 not in source.strides:
        return False
    axis = source.strides.index(1)
    source, output = source.moved(axis, -1), output.moved(axis, -2)
    widest = min(8, schedule.target.lanes(ITEMSIZE[source.dtype]))
    rows, columns = (min(widest, 1 << (extent.bit_length() - 1)) for extent in source.shape[-2:])
    if rows * columns < 8:
        return False
    words = view_words("side", [source, output]) | extent_words(source.shape)
    schedule.launch(Transpose(len(source.shape), source.dtype, rows, columns), words, cycles=source.size / 2)
    return True


def formula_lanes(schedule: LaunchSchedule, formula: Formula) -> int:
    """The vector width for a formula: as many elements as one register holds of its widest dtype."""
    return min(16, schedule.target.lanes(max(ITEMSIZE[dtype] for dtype in formula.dtypes)))

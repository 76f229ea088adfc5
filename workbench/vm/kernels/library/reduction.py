"""Reductions of an elementwise formula over any axes of strided views."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from workbench.vm.kernels.codegen import maths
from workbench.vm.kernels.codegen.builder import Builder, Variable
from workbench.vm.kernels.codegen.values import ITEMSIZE, SCALAR, Lanes, Value, is_float
from workbench.vm.kernels.library.elementwise import extent_words
from workbench.vm.kernels.schedule import Schedule, Words
from workbench.vm.kernels.sinks import Access, Cursor, Formula, Sink, SinkLayout, Writer, view_words
from workbench.vm.kernels.views import View, coalesce

COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": maths.maximum,
    "min": maths.minimum,
}


def identity(kind: str, dtype: str) -> float:
    if kind not in ("max", "min"):
        return int(kind == "prod")
    if dtype == "bool":
        return int(kind == "min")
    lowest, highest = (-math.inf, math.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if kind == "max" else highest


@dataclass(frozen=True)
class Reduction:
    """The kept axes come first. The vector runs along the last of them, or else along the last reduced axis."""

    kind: str
    kept: int
    reduced: int
    along_kept: bool
    lanes: int
    formula: Formula
    accesses: tuple[Access, ...]
    sink: SinkLayout

    def emit(self, code: Builder) -> None:
        sources, writer = Cursor.open(code, "source", self.formula.inputs, self.accesses), self.sink.open(code)
        ranges: list[tuple[Value | int, Value]] = [(0, code.integer(f"extent{axis}")) for axis in range(self.kept)]
        ranges[0] = code.share(ranges[0][1], granule=self.lanes if self.along_kept and self.kept == 1 else 1)
        with ExitStack() as loops:
            for axis, bounds in enumerate(ranges[:-1]):
                index = loops.enter_context(code.loop(*bounds))
                sources, writer = [source.moved(axis, index) for source in sources], writer.moved(axis, index)
            for column, lanes in code.sweep(*ranges[-1], self.lanes if self.along_kept else 1):
                (self._reduce_columns if self.along_kept else self._reduce_one)(sources, writer, column, lanes)

    def _reduce_columns(self, sources: list[Cursor], writer: Writer, column: Value, lanes: Lanes) -> None:
        total = self._start(column.code)
        with self._reduced_loops(sources, self.kept - 1, self.reduced) as moved:
            total.set(COMBINE[self.kind](self._element(moved, column, lanes), total.get()))
        writer.write(column, total.get(), lanes)

    def _reduce_one(self, sources: list[Cursor], writer: Writer, column: Value, _: Lanes) -> None:
        code, total = column.code, self._start(column.code)
        sources = [source.moved(self.kept - 1, column) for source in sources]
        with self._reduced_loops(sources, self.kept, self.reduced - 1) as moved:
            for position, lanes in code.sweep(0, code.integer(f"extent{self.kept + self.reduced - 1}"), self.lanes):
                combined = COMBINE[self.kind](self._element(moved, position, lanes), total.get())
                total.set(combined if lanes.mask is None else combined.where(lanes.mask, total.get()))
        writer.write(column, maths.across_lanes(total.get(), COMBINE[self.kind]), SCALAR)

    def _start(self, code: Builder) -> Variable:
        dtype = self.sink.formula.inputs[0]
        return Variable(code.constant(identity(self.kind, dtype), dtype, self.lanes))

    def _element(self, sources: list[Cursor], position: Value, lanes: Lanes) -> Value:
        value = self.formula.evaluate([source.load(position, lanes) for source in sources])
        return maths.cast(value, self.sink.formula.inputs[0])

    @contextmanager
    def _reduced_loops(self, sources: list[Cursor], first_stride: int, count: int) -> Iterator[list[Cursor]]:
        code = sources[0].address.code
        with ExitStack() as loops:
            for at in range(count):
                index = loops.enter_context(code.loop(0, code.integer(f"extent{self.kept + at}")))
                sources = [source.moved(first_stride + at, index) for source in sources]
            yield sources


def reduce(schedule: Schedule, kind: str, formula: Formula, sources: Sequence[View], sink: Sink) -> None:
    """Reduce `formula(*sources)` over the axes that follow those of the sink, accumulating in the sink's dtype."""
    if sink.output.size == 0:
        return
    rank = len(sink.shape)
    sink, outer = sink.coalesced_with([view.restrided(view.shape[:rank], view.strides[:rank]) for view in sources])
    inner = coalesce([view.restrided(view.shape[rank:], view.strides[rank:]) for view in sources])

    def vector_length(views: Sequence[View]) -> int:
        return 1 if Access.STRIDED in map(Access.of, views) or not formula.vectorises else views[0].shape[-1]

    lanes = min(16, schedule.target.lanes(max(ITEMSIZE[dtype] for dtype in formula.dtypes)))
    kept_length = vector_length(outer) if sink.layout.vectorises else 1
    along_kept = vector_length(inner) < min(lanes, kept_length)
    if not along_kept and vector_length(inner) == 1:
        lanes = 1
    joined = [a.restrided(a.shape + b.shape, a.strides + b.strides) for a, b in zip(outer, inner, strict=True)]
    words = sink.words | extent_words(joined[0].shape)
    kept = len(sink.shape)
    if along_kept:
        joined = [view.moved(kept - 1, -1) for view in joined]
    accesses = tuple(map(Access.of, joined))
    generator = Reduction(kind, kept, len(inner[0].shape), along_kept, lanes, formula, accesses, sink.layout)
    cycles = joined[0].size * (3 + formula.cycles) / lanes
    schedule.launch(generator, words | view_words("source", joined), cycles)


@dataclass(frozen=True)
class Search:
    """The position of each row's largest or smallest element. A NaN beats every number, as in NumPy."""

    dtype: str
    largest: bool
    last: bool
    sink: SinkLayout

    def emit(self, code: Builder) -> None:
        length = code.integer("length")
        with code.loop(*code.share(code.integer("rows"))) as row:
            line = code.pointer("data", self.dtype) + row * length
            best, found = Variable(line[0]), Variable(code.index(0))
            with code.loop(1, length) as position:
                value, record = line[position], best.get()
                wins = ~self._beats(record, value) if self.last else self._beats(value, record)
                best.set(value.where(wins, record))
                found.set(position.where(wins, found.get()))
            self.sink.open(code).write(row, found.get(), SCALAR)

    def _beats(self, one: Value, other: Value) -> Value:
        return (one > other if self.largest else one < other) | (one.differs(one) & other.equals(other))


def search(schedule: Schedule, rows: View, largest: bool, last: bool, sink: Sink) -> None:
    """Dense rows that are not empty, into an int64 sink of one axis."""
    words: Words = {"data": rows, "rows": rows.shape[0], "length": rows.shape[1], **sink.words}
    schedule.launch(Search(rows.dtype, largest, last, sink.layout), words, cycles=3 * rows.size)

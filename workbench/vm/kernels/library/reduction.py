"""Reductions of an elementwise formula over any axes of strided views."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from workbench.numerics.dtypes import is_float
from workbench.vm.kernels.codegen import maths
from workbench.vm.kernels.codegen.builder import KernelBuilder, Variable
from workbench.vm.kernels.codegen.values import SCALAR, Lanes, Value
from workbench.vm.kernels.library.elementwise import extent_words, formula_lanes
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.sinks import Access, Cursor, Formula, Sink, SinkLayout, SinkWriter, view_words
from workbench.vm.kernels.views import View, coalesce

_STRIP = 2048
_LONG_ROW = 256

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
class ReductionKernel:
    """The kept axes come first. The vector runs along the last of them, or else along the last reduced axis."""

    kind: str
    kept: int
    reduced: int
    along_kept: bool
    lanes: int
    formula: Formula
    accesses: tuple[Access, ...]
    sink: SinkLayout

    @property
    def dtype(self) -> str:
        return self.sink.formula.inputs[0]

    def emit(self, code: KernelBuilder) -> None:
        sources, writer = Cursor.open(code, "source", self.formula.inputs, self.accesses), self.sink.open(code)
        ranges: list[tuple[Value | int, Value]] = [(0, code.integer(f"extent{axis}")) for axis in range(self.kept)]
        ranges[0] = code.share(ranges[0][1], granule=self.lanes if self.along_kept and self.kept == 1 else 1)
        with ExitStack() as loops:
            for axis, bounds in enumerate(ranges[:-1]):
                index = loops.enter_context(code.loop(*bounds))
                sources, writer = [source.moved(axis, index) for source in sources], writer.moved(axis, index)
            if self.along_kept:
                with code.loop(*ranges[-1], _STRIP) as start:
                    self._reduce_strip(sources, writer, start, (start + _STRIP).at_most(ranges[-1][1]))
            else:
                with code.loop(*ranges[-1]) as column:
                    self._reduce_one(sources, writer, column)

    def _reduce_strip(self, sources: list[Cursor], writer: SinkWriter, start: Value, stop: Value) -> None:
        """The totals of many columns stay in the first-level cache, so that the rows are read in order."""
        code, whole = start.code, Lanes(self.lanes)
        totals = code.local_array(self.dtype, _STRIP) + -start
        with code.loop(start, stop, self.lanes) as column:
            (totals + column).store(self._identity(code), whole)
        with self._reduced_loops(sources, self.kept - 1, self.reduced) as moved:
            for column, lanes in code.sweep(start, stop, self.lanes):
                total = totals + column
                total.store(COMBINE[self.kind](self._element(moved, column, lanes), total.load(whole)), whole)
        for column, lanes in code.sweep(start, stop, self.lanes):
            writer.write(column, (totals + column).load(whole), lanes)

    def _reduce_one(self, sources: list[Cursor], writer: SinkWriter, column: Value) -> None:
        code, total = column.code, Variable(self._identity(column.code))
        sources = [source.moved(self.kept - 1, column) for source in sources]
        with self._reduced_loops(sources, self.kept, self.reduced - 1) as moved:
            for position, lanes in code.sweep(0, code.integer(f"extent{self.kept + self.reduced - 1}"), self.lanes):
                combined = COMBINE[self.kind](self._element(moved, position, lanes), total.get())
                total.set(lanes.select(combined, total.get()))
        writer.write(column, maths.across_lanes(total.get(), COMBINE[self.kind]), SCALAR)

    def _identity(self, code: KernelBuilder) -> Value:
        return code.constant(identity(self.kind, self.dtype), self.dtype, self.lanes)

    def _element(self, sources: list[Cursor], position: Value, lanes: Lanes) -> Value:
        value = self.formula.evaluate([source.load(position, lanes) for source in sources])
        return maths.cast(value, self.dtype)

    @contextmanager
    def _reduced_loops(self, sources: list[Cursor], first_stride: int, count: int) -> Iterator[list[Cursor]]:
        code = sources[0].address.code
        with ExitStack() as loops:
            for at in range(count):
                index = loops.enter_context(code.loop(0, code.integer(f"extent{self.kept + at}")))
                sources = [source.moved(first_stride + at, index) for source in sources]
            yield sources


def reduce(schedule: LaunchSchedule, kind: str, formula: Formula, sources: Sequence[View], sink: Sink) -> None:
    """Reduce `formula(*sources)` over the axes that follow those of the sink, accumulating in the sink's dtype."""
    if sink.output.size == 0:
        return
    rank = len(sink.shape)
    sink, outer = sink.coalesced_with([view.restrided(view.shape[:rank], view.strides[:rank]) for view in sources])
    inner = coalesce([view.restrided(view.shape[rank:], view.strides[rank:]) for view in sources])

    def vector_length(views: Sequence[View]) -> int:
        return 1 if Access.STRIDED in map(Access.of, views) or not formula.vectorises else views[0].shape[-1]

    lanes = formula_lanes(schedule, formula)
    kept_length = vector_length(outer) if sink.layout.vectorises else 1
    along_kept = vector_length(inner) < min(lanes, kept_length)
    if not along_kept and vector_length(inner) == 1:
        lanes = 1
    elif not along_kept and vector_length(inner) >= _LONG_ROW:
        lanes *= 4  # Several registers of totals, so that each need not wait for the one before.
    joined = [a.restrided(a.shape + b.shape, a.strides + b.strides) for a, b in zip(outer, inner, strict=True)]
    words = sink.words | extent_words(joined[0].shape)
    kept = len(sink.shape)
    if along_kept:
        joined = [view.moved(kept - 1, -1) for view in joined]
    accesses = tuple(map(Access.of, joined))
    generator = ReductionKernel(kind, kept, len(inner[0].shape), along_kept, lanes, formula, accesses, sink.layout)
    cycles = joined[0].size * (3 + formula.cycles) / lanes
    schedule.launch(generator, words | view_words("source", joined), cycles)


@dataclass(frozen=True)
class ArgExtreme:
    """The position of each row's largest or smallest element. A NaN beats every number, as in NumPy."""

    dtype: str
    lanes: int
    kind: str  # "max" or "min".
    last: bool
    sink: SinkLayout

    def emit(self, code: KernelBuilder) -> None:
        length, combine = code.integer("length"), COMBINE[self.kind]
        choose = Value.at_least if self.last else Value.at_most
        with code.loop(*code.share(code.integer("rows"))) as row:
            line = code.pointer("data", self.dtype) + row * length
            extremes = Variable(line[0].splat(self.lanes))
            for start, lanes in code.sweep(0, length, self.lanes):
                extremes.set(lanes.select(combine((line + start).load(lanes), extremes.get()), extremes.get()))
            extreme = maths.across_lanes(extremes.get(), combine)
            found = Variable((code.index(0) if self.last else length).splat(self.lanes))
            for start, lanes in code.sweep(0, length, self.lanes):
                value, positions = (line + start).load(lanes), code.lane_numbers("int64", self.lanes) + start
                chosen = choose(found.get(), positions).where(value.equals(extreme) | value.differs(value), found.get())
                found.set(lanes.select(chosen, found.get()))
            self.sink.open(code).write(row, maths.across_lanes(found.get(), choose), SCALAR)


def search(schedule: LaunchSchedule, rows: View, kind: str, last: bool, sink: Sink) -> None:
    """Argmax or argmin of dense rows that are not empty, into an int64 sink of one axis."""
    words: Words = {"data": rows, "rows": rows.shape[0], "length": rows.shape[1], **sink.words}
    schedule.launch(ArgExtreme(rows.dtype, schedule.target.lanes(8), kind, last, sink.layout), words, cycles=rows.size)

"""Attention: a product, a softmax of its rows and a second product, with formulas on both sides of the softmax.

A band of queries goes through all of it at once, so only that band's scores exist, and they stay in cache.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.vm.kernels.codegen import maths
from workbench.vm.kernels.codegen.builder import KernelBuilder, Variable
from workbench.vm.kernels.codegen.values import Address, Lanes, Value
from workbench.vm.kernels.library import elementwise, product, rows
from workbench.vm.kernels.library.tile import FLOAT32, Bands, Stream, Tile, column_lanes
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.sinks import Access, Cursor, Formula, Sink, SinkLayout, SinkWriter, view_words
from workbench.vm.kernels.views import View, ceil_div

_DTYPE = "float32"
_FEW_QUERIES = 3  # Up to this many read the keys where they lie.
_KEYS_AT_ONCE = 4


@dataclass(frozen=True)
class ScoreStage:
    """A formula of the scores or of the weights. Its other inputs have their shape."""

    formula: Formula
    operands: tuple[View, ...]

    @property
    def layout(self) -> SinkLayout:
        return SinkLayout(self.formula, tuple(map(Access.of, self.operands)))


@dataclass(frozen=True)
class Attention:
    batch_axes: int
    tile: Tile
    has_packed_keys: bool
    ragged: bool
    stages: tuple[SinkLayout, SinkLayout]  # Without an output.
    sink: SinkLayout

    def emit(self, code: KernelBuilder) -> None:
        tile, bands, pitch = self.tile, code.integer("bands"), code.integer("score_pitch")
        scores = code.pointer("workspace", _DTYPE) + code.part * pitch * tile.height
        with code.loop(*code.share(code.integer("units"))) as unit:
            first, indices = unit % bands * tile.height, self._batch_indices(unit / bands)

            def in_batch(cursors: Sequence[Cursor]) -> list[Cursor]:
                for axis, index in enumerate(indices):
                    cursors = [cursor.moved(axis, index) for cursor in cursors]
                return list(cursors)

            queries, keys, values = in_batch(Cursor.open(code, "side", [_DTYPE] * 3, [Access.DENSE] * 3))
            count = (code.integer("queries") - first).at_most(tile.height)
            # A band that is short repeats its last query.
            lines = [queries.moved(self.batch_axes, first + (count - 1).at_most(at)) for at in range(tile.height)]
            score = self._score_by_panels if self.has_packed_keys else self._score_in_place
            score([line.address for line in lines], keys, scores)
            stages = [
                in_batch(Cursor.open(code, f"stage{at}_", stage.dtypes[1:], stage.accesses))
                for at, stage in enumerate(self.stages)
            ]
            with code.loop(0, count) as row:
                operands = [[cursor.moved(self.batch_axes, first + row) for cursor in stage] for stage in stages]
                self._weigh(scores + row * pitch, *operands)
            writer = self.sink.open(code)
            self._mix(scores, values, SinkWriter(writer.formula, in_batch(writer.cursors)), first, count)

    def _batch_indices(self, number: Value) -> list[Value]:
        indices: list[Value] = []
        for axis in reversed(range(self.batch_axes)):
            extent = number.code.integer(f"extent{axis}")
            indices.insert(0, number % extent)
            number /= extent
        return indices

    def _score_by_panels(self, queries: Sequence[Address], keys: Cursor, scores: Address) -> None:
        code, tile = scores.code, self.tile
        with code.loop(0, code.integer("keys"), tile.width) as column:
            stream = Stream(tile.zeros(code, tile.height), queries, keys.address + column * code.integer("depth"))
            tile.accumulate([stream], code.integer("depth"))
            for row, totals in enumerate(stream.sums):
                for vector, total in enumerate(totals):
                    place = scores + code.integer("score_pitch") * row + column + vector * tile.lanes
                    place.store(total.get(), Lanes(tile.lanes))

    def _score_in_place(self, queries: Sequence[Address], keys: Cursor, scores: Address) -> None:
        code, lanes = scores.code, self.tile.lanes
        with code.loop(0, code.integer("keys"), _KEYS_AT_ONCE) as first:
            numbers = [(first + at).at_most(code.integer("keys") - 1) for at in range(_KEYS_AT_ONCE)]
            sums = [[Variable(code.constant(0, _DTYPE, lanes)) for _ in queries] for _ in numbers]
            for column, present in code.sweep(0, code.integer("depth"), lanes):
                for number, totals in zip(numbers, sums, strict=True):
                    key = keys.moved(self.batch_axes, number).load(column, present)
                    for query, total in zip(queries, totals, strict=True):
                        total.set(key.multiply_add((query + column).load(present), total.get()))
            for number, totals in zip(numbers, sums, strict=True):
                for row, total in enumerate(totals):
                    place = scores + code.integer("score_pitch") * row + number
                    place.store(maths.across_lanes(total.get(), operator.add))

    def _weigh(self, line: Address, before: Sequence[Cursor], after: Sequence[Cursor]) -> None:
        """Turn one query's scores into weights."""
        code, whole, length = line.code, Lanes(self.tile.lanes), line.code.integer("keys")

        def through(stage: int, value: Value, column: Value, lanes: Lanes) -> Value:
            operands = (cursor.load(column, lanes) for cursor in (after if stage else before))
            result = self.stages[stage].formula.evaluate([value, *operands])
            (line + column).store(result, whole)
            return result

        peak = rows.peak_of(
            length, _DTYPE, whole.count, lambda at, lanes: through(0, (line + at).load(whole), at, lanes)
        )

        def exponential(column: Value, lanes: Lanes) -> Value:
            value = maths.exp_of_negative(lanes.select((line + column).load(whole) - peak, 0))
            (line + column).store(value, whole)
            return value

        scale = 1 / rows.sum_of(length, _DTYPE, whole.count, exponential)
        for column, lanes in code.sweep(0, length, whole.count):
            through(1, (line + column).load(whole) * scale, column, lanes)

    def _mix(self, weights: Address, values: Cursor, writer: SinkWriter, first: Value, count: Value) -> None:
        code, tile = weights.code, self.tile
        lines = [weights + code.integer("score_pitch") * (count - 1).at_most(row) for row in range(tile.height)]
        with code.loop(0, code.integer("panel_count")) as panel:
            start, column = values.moved(self.batch_axes, panel).address, panel * tile.width
            stream = Stream(tile.zeros(code, tile.height), lines, start, code.integer("value_pitch"))
            tile.accumulate([stream], code.integer("keys"))
            for masks in column_lanes(tile, code.integer("columns") - column, self.ragged):
                for row, totals in enumerate(stream.sums):
                    with code.when(count > row):
                        line = writer.moved(self.batch_axes, first + row)
                        for vector, (total, lanes) in enumerate(zip(totals, masks, strict=True)):
                            line.write(column + vector * tile.lanes, total.get(), lanes)


def attend(
    schedule: LaunchSchedule, left: View, right: View, values: View, stages: Sequence[ScoreStage], sink: Sink
) -> None:
    """`stages[1](softmax(stages[0](left @ right))) @ values`, in float32. The batch axes broadcast to the sink's."""
    (*batch, queries, columns), (depth, keys) = sink.shape, right.shape[-2:]
    width = schedule.target.panel_width(columns)
    bands = Bands.of(queries, FLOAT32.tallest_tile(schedule.target, width))
    tile = Tile.fitting(schedule.target, FLOAT32, width, bands.height, 1)
    has_packed_keys = queries > _FEW_QUERIES or right.strides[-2] != 1
    right = product.pack(schedule, right, 1, width) if has_packed_keys else right.moved(-1, -2)
    # Rows that lie far apart compete for a few sets of the cache.
    if columns % width or values.strides[-1] != 1 or (queries > _FEW_QUERIES and values.strides[-2] > columns):
        values = product.pack(schedule, values, 1, width)
    else:
        values = values.reshaped([*values.shape[:-1], columns // width, width]).moved(-2, -3)
    left = left if left.strides[-1] == 1 else elementwise.densely(schedule, left)
    own_axes = (2, 3 if has_packed_keys else 2, 3)
    sides = [
        view.broadcast([*batch, *view.shape[-own:]]) for view, own in zip((left, right, values), own_axes, strict=True)
    ]
    pitch = (ceil_div(ceil_div(keys, width) * width, 16) | 1) * 16  # An odd number of cache lines.
    words: Words = {
        **view_words("side", sides),
        **view_words("stage0_", stages[0].operands),
        **view_words("stage1_", stages[1].operands),
        **elementwise.extent_words(batch),
        "workspace": schedule.scratch(_DTYPE, [schedule.threads, tile.height, pitch]),
        "score_pitch": pitch,
        "units": math.prod(batch) * bands.count,
        "bands": bands.count,
        "queries": queries,
        "keys": keys,
        "depth": depth,
        "columns": columns,
        "panel_count": values.shape[-3],
        "value_pitch": values.strides[-2],
    }
    layouts = stages[0].layout, stages[1].layout
    generator = Attention(len(batch), tile, has_packed_keys, columns % width != 0, layouts, sink.layout)
    cycles = math.prod(batch) * queries * keys * (depth + columns + 30) / tile.lanes
    schedule.launch(generator, words | sink.words, cycles)

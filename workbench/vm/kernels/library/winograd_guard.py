"""Finds the patches that Winograd's algorithm may have got wrong, and convolves them again directly.

Winograd mixes all the pixels of a patch, so each output has the rounding error of the whole patch. That is also the
rounding error of its own window only if the window holds a fair share of the patch. Sizes are compared after each
channel is scaled by the size of its weights. The mass of a pixel or a window is the sum of these sizes.
"""

import operator
from dataclasses import dataclass

from workbench.vm.kernels.codegen import maths
from workbench.vm.kernels.codegen.builder import KernelBuilder, Variable
from workbench.vm.kernels.codegen.values import Lanes, Value
from workbench.vm.kernels.library import elementwise
from workbench.vm.kernels.library.tile import FLOAT32, Stream, Tile
from workbench.vm.kernels.library.winograd import corner_of, geometry_words, patch_grid, pixel_at
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.sinks import Sink, SinkLayout
from workbench.vm.kernels.views import View

FEWEST_TERMS = 8
"""A window's mass must be this many times the patch's largest element, so that no sum rests on a few weights."""
_HEAVIEST_PIXEL = 2  # In masses of the patch's lightest window.
_RANGE = 2.0**40  # With elements further from 1, a transform could overflow or underflow where a direct sum does not.
_DTYPE = "float32"


@dataclass(frozen=True)
class Weighing:
    """The mass of each pixel, and the least mass that it asks of every window in its patch."""

    lanes: int

    def emit(self, code: KernelBuilder) -> None:
        height, width, channels = (code.integer(name) for name in ("height", "width", "channels"))
        with code.loop(*code.share(code.integer("images") * height)) as line, code.loop(0, width) as x:
            pixel = code.pointer("data", _DTYPE) + (line * width + x) * channels
            masses, peaks = (Variable(code.constant(0, _DTYPE, self.lanes)) for _ in range(2))
            for channel, lanes in code.sweep(0, channels, self.lanes):
                scale = (code.pointer("scales", _DTYPE) + channel).load(lanes)
                size = (pixel + channel).load(lanes).intrinsic("fabs") * scale
                masses.set(masses.get() + size)
                peaks.set(peaks.get().at_least(size))
            mass = maths.across_lanes(masses.get(), operator.add)
            demand = (maths.across_lanes(peaks.get(), Value.at_least) * FEWEST_TERMS).at_least(mass / _HEAVIEST_PIXEL)
            y = line / height * code.integer("padded_height") + line % height + code.integer("pad_top")
            place = y * code.integer("padded_width") + x + code.integer("pad_left")
            (code.pointer("masses", _DTYPE) + place).store(mass)
            (code.pointer("demands", _DTYPE) + place).store(demand)


@dataclass(frozen=True)
class PatchRepair:
    patch: int
    tile: Tile  # Its rows are the pixels in one row of a patch.
    ragged: bool
    sink: SinkLayout

    def emit(self, code: KernelBuilder) -> None:
        # Patches are dealt in turn, since those that need repair lie together.
        with code.loop(code.part, code.integer("patches"), code.parts) as patch:
            image, top, left = corner_of(patch, self.patch)
            with (
                code.when(self._is_doubtful(image, top, left)),
                code.loop(0, code.integer("panel_count")) as panel,
                code.loop(top, (top + self.patch).at_most(code.integer("output_height"))) as y,
            ):
                self._convolve(image, y, left, panel)

    def _is_doubtful(self, image: Value, top: Value, left: Value) -> Value:
        code, row, pitch = image.code, Lanes(self.patch), image.code.integer("padded_width")
        corner = (image * code.integer("padded_height") + top) * pitch + left

        def along_rows(name: str) -> list[list[Value]]:
            start = code.pointer(name, _DTYPE) + corner
            return [[(start + pitch * y + x).load(row) for x in range(3)] for y in range(self.patch + 2)]

        demand = code.constant(1 / _RANGE, _DTYPE, self.patch)
        for first, _, last in along_rows("demands"):
            demand = demand.at_least(first).at_least(last)
        demand = maths.across_lanes(demand, Value.at_least)
        masses = [first + middle + last for first, middle, last in along_rows("masses")]
        is_inside = code.lane_numbers("int64", self.patch) + left < code.integer("output_width")
        doubts = code.constant(0, "bool", self.patch)
        for y in range(self.patch):
            window = masses[y] + masses[y + 1] + masses[y + 2]
            is_fair = (window >= demand) & (window <= _RANGE)  # A NaN fails both.
            doubts |= ~is_fair & is_inside & (top + y < code.integer("output_height"))
        return maths.across_lanes(doubts, operator.or_)

    def _convolve(self, image: Value, y: Value, left: Value, panel: Value) -> None:
        code, tile, channels = image.code, self.tile, image.code.integer("channels")
        sums = tile.zeros(code, self.patch)
        with code.loop(0, 9) as tap:
            rows = [pixel_at(image, y + tap / 3, left + tap % 3 + x) for x in range(self.patch)]
            weights = code.pointer("filters", _DTYPE) + (panel * 9 + tap) * channels * tile.width
            tile.accumulate([Stream(sums, rows, weights)], channels)
        # The sums pass through memory, so that the sink's formula is emitted once and not for each of them.
        kept, whole = code.local_array(_DTYPE, self.patch * tile.width), Lanes(tile.lanes)
        for at, total in enumerate(total for totals in sums for total in totals):
            (kept + at * tile.lanes).store(total.get(), whole)
        line, first = self.sink.open(code).moved(0, image).moved(1, y), panel * tile.width
        columns = (code.integer("columns") - first).at_most(tile.width)
        pixels = (code.integer("output_width") - left).at_most(self.patch)
        with code.loop(0, pixels) as x, code.loop(0, columns, tile.lanes) as offset:
            lanes = code.first_lanes(columns - offset, tile.lanes) if self.ragged else whole
            line.moved(2, left + x).write(first + offset, (kept + x * tile.width + offset).load(whole), lanes)


def repair(
    schedule: LaunchSchedule,
    data: View,
    filters: View,
    scales: View,
    patch: int,
    pad_top: int,
    pad_left: int,
    sink: Sink,
) -> None:
    """Follows `winograd.convolve` into the same sink. `filters` are dense (panel, 3, 3, channel, width) weights."""
    words = geometry_words(schedule, data, patch, pad_top, pad_left, sink)
    images, down, across = patch_grid(sink, patch)
    height, width = down * patch + 2, across * patch + 2
    maps = schedule.scratch(_DTYPE, [2, images, height, width])
    elementwise.copy(schedule, schedule.table(0, _DTYPE), maps)
    own: Words = {
        "scales": scales,
        "masses": maps,
        "demands": maps.sliced(0, 1, None),
        "padded_height": height,
        "padded_width": width,
        "filters": filters,
        "panel_count": filters.shape[0],
    }
    lanes = schedule.target.lanes(4)
    schedule.launch(Weighing(lanes), words | own, cycles=2 * data.size / lanes)
    tile = Tile.fitting(schedule.target, FLOAT32, filters.shape[-1], patch, 1)
    generator = PatchRepair(patch, tile, sink.shape[-1] % tile.lanes != 0, sink.layout)
    schedule.launch(generator, words | own | sink.words, cycles=maps.size * filters.size / lanes)

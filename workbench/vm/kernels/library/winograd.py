"""3x3 convolution by Winograd's F(2x2, 3x3) and F(4x4, 3x3), on the register tile.

The output is cut into square patches. Each patch's input is transformed, every point of the transform is a matrix
product over channels, and the sums are transformed back. A block of patches goes through all three while in cache.
`winograd_guard.py` then repairs the patches whose data does not suit the algorithm.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.vm.kernels.codegen.builder import KernelBuilder
from workbench.vm.kernels.codegen.values import Address, Lanes, Value
from workbench.vm.kernels.library.tile import CACHED_BYTES, FLOAT32, Bands, Lookahead, Stream, Tile, shared_if
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.sinks import Sink, SinkLayout
from workbench.vm.kernels.views import View, ceil_div

_DTYPE = "float32"


def _forward(d: Sequence[Value]) -> list[Value]:
    """Lavin and Gray's B transposed, for the points 0, ±1 and with six inputs ±2."""
    if len(d) == 4:
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]
    even_at_one, odd_at_one = d[2].multiply_add(-4, d[4]), d[1].multiply_add(-4, d[3])
    even_at_two, odd_at_two = d[4] - d[2], d[3] - d[1]
    return [
        (d[0] - d[2]).multiply_add(4, even_at_two),
        even_at_one + odd_at_one,
        even_at_one - odd_at_one,
        odd_at_two.multiply_add(2, even_at_two),
        odd_at_two.multiply_add(-2, even_at_two),
        odd_at_two.multiply_add(-4, d[5] - d[3]),
    ]


def _backward(m: Sequence[Value]) -> list[Value]:
    """Lavin and Gray's A transposed."""
    sum_at_one, difference_at_one = m[1] + m[2], m[1] - m[2]
    if len(m) == 4:
        return [m[0] + sum_at_one, difference_at_one - m[3]]
    sum_at_two, difference_at_two = m[3] + m[4], m[3] - m[4]
    return [
        m[0] + sum_at_one + sum_at_two,
        difference_at_two.multiply_add(2, difference_at_one),
        sum_at_two.multiply_add(4, sum_at_one),
        difference_at_two.multiply_add(8, difference_at_one) + m[5],
    ]


def corner_of(patch: Value, side: int) -> tuple[Value, Value, Value]:
    """The image, row and column of a patch's first output."""
    across, down = patch.code.integer("patches_across"), patch.code.integer("patches_down")
    line = patch / across
    return line / down, line % down * side, patch % across * side


def pixel_at(image: Value, y: Value, x: Value) -> Address:
    """The address of a pixel of the padded image. Padding reads a vector of zeros."""
    code = image.code
    height, width = code.integer("height"), code.integer("width")
    y, x = y - code.integer("pad_top"), x - code.integer("pad_left")
    pixel = code.pointer("data", _DTYPE) + ((image * height + y) * width + x) * code.integer("channels")
    return pixel.where((y.bits_as("uint64") < height) & (x.bits_as("uint64") < width), code.pointer("zeros", _DTYPE))


@dataclass(frozen=True)
class Winograd:
    patch: int
    tile: Tile
    ragged_input: bool
    ragged_output: bool
    sink: SinkLayout

    @property
    def span(self) -> int:
        return self.patch + 2

    def emit(self, code: KernelBuilder) -> None:
        tile, channels = self.tile, code.integer("channels")
        workspace = code.pointer("workspace", _DTYPE) + code.part * code.integer("workspace_size")
        spectra, sums = workspace, workspace + code.integer("spectrum_size") * self.span**2
        by_rows = code.integer("share_rows").differs(0)
        first_band, end_band = shared_if(code, by_rows, code.integer("bands"))
        first_panel, end_panel = shared_if(code, ~by_rows, code.integer("panel_count"))
        with code.loop(first_band, end_band, code.integer("block")) as block:
            block_end = (block + code.integer("block")).at_most(end_band)
            first, end = tile.first_row(block), tile.first_row(block_end)
            with code.loop(first, end) as patch:
                self._transform_input(patch, spectra + (patch - first) * code.integer("spectrum_pitch"))
            with code.loop(first_panel, end_panel) as panel:
                with code.loop(0, self.span**2) as point, code.loop(block, block_end) as band:
                    weights = code.pointer("panels", _DTYPE) + (panel * self.span**2 + point) * channels * tile.width
                    row = tile.first_row(band) - first
                    left = spectra + point * code.integer("spectrum_size") + row * code.integer("spectrum_pitch")
                    for height in tile.heights(band):
                        step = code.integer("lookahead")
                        ahead = Lookahead(weights + channels * tile.width, channels, band - block, step)
                        self._multiply(left, weights, ahead, sums + point * tile.width + row * self.sums_pitch, height)
                with code.loop(first, end) as patch:
                    self._transform_output(patch, sums + (patch - first) * self.sums_pitch, panel * tile.width)

    @property
    def sums_pitch(self) -> int:
        """One vector more than a patch needs, so that neighbouring patches fall in different cache sets."""
        return self.span**2 * self.tile.width + self.tile.lanes

    def _transform_input(self, patch: Value, spectrum: Address) -> None:
        code, lanes = patch.code, self.tile.lanes
        channels = code.integer("channels")
        image, top, left = corner_of(patch, self.patch)
        columns = [[pixel_at(image, top + y, left + x) for y in range(self.span)] for x in range(self.span)]
        with code.loop(0, channels, lanes) as channel:
            present = code.first_lanes(channels - channel, lanes) if self.ragged_input else Lanes(lanes)
            halfway = [_forward([(address + channel).load(present) for address in column]) for column in columns]
            place = spectrum + channel
            for row in zip(*halfway, strict=True):
                for value in _forward(row):
                    place.store(value, Lanes(lanes))
                    place += code.integer("spectrum_size")

    def _multiply(self, left: Address, weights: Address, ahead: Lookahead, output: Address, height: int) -> None:
        code, tile = left.code, self.tile
        sums = tile.zeros(code, height)
        rows = [left + code.integer("spectrum_pitch") * at for at in range(height)]
        tile.accumulate([Stream(sums, rows, weights)], code.integer("channels"), ahead)
        for at, totals in enumerate(sums):
            for vector, total in enumerate(totals):
                (output + (at * self.sums_pitch + vector * tile.lanes)).store(total.get(), Lanes(tile.lanes))

    def _transform_output(self, patch: Value, sums: Address, first_column: Value) -> None:
        code, tile, span = patch.code, self.tile, self.span
        image, top, left = corner_of(patch, self.patch)
        writer, columns = self.sink.open(code).moved(0, image), code.integer("columns")
        with code.loop(0, (columns - first_column).at_most(tile.width), tile.lanes) as offset:
            column = first_column + offset
            lanes = code.first_lanes(columns - column, tile.lanes) if self.ragged_output else Lanes(tile.lanes)
            halfway = [
                _backward([(sums + offset + (y * span + x) * tile.width).load(Lanes(tile.lanes)) for y in range(span)])
                for x in range(span)
            ]
            for y, row in enumerate(zip(*halfway, strict=True)):
                with code.when(top + y < code.integer("output_height")):
                    line = writer.moved(1, top + y)
                    for x, value in enumerate(_backward(row)):
                        with code.when(left + x < code.integer("output_width")):
                            line.moved(2, left + x).write(column, value, lanes)


def patch_grid(sink: Sink, patch: int) -> tuple[int, int, int]:
    """How many images, and how many patches down and across each."""
    images, height, width, _ = sink.shape
    return images, ceil_div(height, patch), ceil_div(width, patch)


def geometry_words(schedule: LaunchSchedule, data: View, patch: int, pad_top: int, pad_left: int, sink: Sink) -> Words:
    images, down, across = patch_grid(sink, patch)
    return {
        **dict(zip(("images", "height", "width", "channels"), data.shape, strict=True)),
        **dict(zip(("output_height", "output_width", "columns"), sink.shape[1:], strict=True)),
        "data": data,
        "zeros": schedule.table([0] * data.shape[-1], _DTYPE),
        "pad_top": pad_top,
        "pad_left": pad_left,
        "patches": images * down * across,
        "patches_down": down,
        "patches_across": across,
    }


def convolve(schedule: LaunchSchedule, data: View, panels: View, pad_top: int, pad_left: int, sink: Sink) -> None:
    """Dense NHWC data and dense (panel, span, span, channel, width) weights, into an NHWC sink."""
    channels, columns = data.shape[-1], sink.shape[-1]
    panel_count, span, _, _, panel_width = panels.shape
    patch, threads = span - 2, schedule.threads
    patches = math.prod(patch_grid(sink, patch))
    share_rows = panel_count % threads != 0 or patches > columns / 2
    parts = threads if share_rows else 1
    bands = Bands.of(patches, FLOAT32.tallest_tile(schedule.target, panel_width), parts)

    # A block's spectra should stay in cache, but every block reads all the weights again.
    bytes_per_band = bands.height * span**2 * (channels + panel_width) * 4
    block = bands.block(parts, max(3, CACHED_BYTES // bytes_per_band))
    tile = Tile.fitting(schedule.target, FLOAT32, panel_width, bands.height, block)
    generator = Winograd(patch, tile, channels % tile.lanes != 0, columns % tile.lanes != 0, sink.layout)

    pitch = ceil_div(channels, tile.lanes) * tile.lanes
    spectrum_size = (ceil_div(block * bands.height * pitch, 16) | 1) * 16  # An odd number of cache lines.
    workspace = schedule.scratch(
        _DTYPE, [threads, span**2 * spectrum_size + block * bands.height * generator.sums_pitch]
    )
    words: Words = {
        **geometry_words(schedule, data, patch, pad_top, pad_left, sink),
        "panels": panels,
        "workspace": workspace,
        "workspace_size": workspace.shape[1],
        "spectrum_size": spectrum_size,
        "spectrum_pitch": pitch,
        "panel_count": panel_count,
        "block": block,
        "lookahead": ceil_div(panel_width, block),
        "share_rows": share_rows,
    }
    schedule.launch(generator, words | bands.words | sink.words, cycles=patches * panels.size / tile.lanes)

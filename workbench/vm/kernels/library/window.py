"""Pooling and depthwise convolution over channels-last images, with the channels in the vector lanes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.vm.kernels.codegen.builder import KernelBuilder, Variable
from workbench.vm.kernels.codegen.values import ITEMSIZE, Address, Lanes, Value
from workbench.vm.kernels.library import elementwise
from workbench.vm.kernels.library.reduction import COMBINE, identity
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.sinks import Sink, SinkLayout
from workbench.vm.kernels.views import View

_PADDING = -(2**60)  # An offset that stays negative when any other is added to it.
_MOST_TAPS_UNROLLED = 25


@dataclass(frozen=True)
class Windows:
    kind: str  # A reduction's name, or "weighted" for a convolution.
    dtype: str
    lanes: int
    unrolled: tuple[int, int] | None
    sink: SinkLayout

    def emit(self, code: KernelBuilder) -> None:
        height, channels = code.integer("output_height"), code.integer("channels")
        with code.loop(*code.share(code.integer("images") * height)) as line:
            image, y = line / height, line % height
            data = code.pointer("data", self.dtype) + image * code.integer("image_size")
            writer = self.sink.open(code).moved(0, image).moved(1, y)
            with code.loop(0, code.integer("output_width")) as x:
                # A small window's addresses are found once for all channels.
                taps = list(self._taps(data, y, x)) if self.unrolled else None
                for channel, lanes in code.sweep(0, channels, self.lanes):
                    result = self._reduce(taps or self._taps(data, y, x), channel, lanes)
                    writer.moved(2, x).write(channel, result, lanes)

    def _taps(self, data: Address, y: Value, x: Value) -> Iterator[tuple[Address, Value]]:
        """Each tap's pixel and number. Padding reads a pixel that holds the reduction's identity."""
        code = data.code
        down, across = self.unrolled or (code.integer("taps_down"), code.integer("taps_across"))
        for row in _count(code, down):
            row_offset = code.pointer("rows", "int64")[y * down + row]
            for column in _count(code, across):
                offset = row_offset + code.pointer("columns", "int64")[x * across + column]
                yield (data + offset).where(offset >= 0, code.pointer("neutral", self.dtype)), row * across + column

    def _reduce(self, taps: Iterable[tuple[Address, Value]], channel: Value, lanes: Lanes) -> Value:
        code = channel.code
        total = Variable(code.constant(identity(self.kind, self.dtype), self.dtype, self.lanes))
        for pixel, tap in taps:
            value = (pixel + channel).load(lanes)
            if self.kind == "weighted":
                weight = (code.pointer("weights", self.dtype) + tap * code.integer("channels") + channel).load(lanes)
                total.set(value.multiply_add(weight, total.get()))
            else:
                total.set(COMBINE[self.kind](value, total.get()))
        return total.get()


def _count(code: KernelBuilder, count: int | Value) -> Iterator[Value]:
    if isinstance(count, int):
        yield from map(code.index, range(count))
    else:
        with code.loop(0, count) as index:
            yield index


def slide(
    schedule: LaunchSchedule,
    kind: str,
    data: View,
    positions: Sequence[NDArray[np.int64]],
    sink: Sink,
    weights: View | None = None,
) -> None:
    """Reduce windows of dense NHWC data into an NHWC sink. `weights` are dense, of shape (row, column, channel).

    `positions[axis][output, tap]` is the coordinate that a tap reads. One outside the image is padding.
    """
    images, height, width, channels = data.shape
    rows, columns = (
        np.where((position >= 0) & (position < extent), position * stride, _PADDING)
        for position, extent, stride in zip(positions, (height, width), data.strides[1:3], strict=True)
    )
    down, across = rows.shape[1], columns.shape[1]
    lanes = min(16, schedule.target.lanes(ITEMSIZE[data.dtype]))
    words: Words = {
        "data": data,
        "images": images,
        "image_size": data.strides[0],
        "channels": channels,
        "output_height": len(rows),
        "output_width": len(columns),
        "rows": schedule.table(rows),
        "columns": schedule.table(columns),
        "taps_down": down,
        "taps_across": across,
        "neutral": schedule.table([identity(kind, data.dtype)] * channels, data.dtype),
    }
    if weights:
        words["weights"] = weights

    def launch(direct: Sink) -> None:
        unrolled = (down, across) if 0 < down * across <= _MOST_TAPS_UNROLLED else None
        generator = Windows(kind, data.dtype, lanes, unrolled, direct.layout)
        schedule.launch(generator, words | direct.words, cycles=direct.output.size * down * across * 2 / lanes)

    elementwise.produce(schedule, sink.taking(data.dtype), sink.shape, launch)

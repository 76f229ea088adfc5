"""Direct convolution of any rank, as a matrix product whose rows are overlapping windows of the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.vm.kernels.library import elementwise, product
from workbench.vm.kernels.library.tile import Operands
from workbench.vm.kernels.schedule import LaunchSchedule, NoKernel
from workbench.vm.kernels.sinks import Sink
from workbench.vm.kernels.views import View

_LARGEST_TABLE = 2**24


@dataclass(frozen=True)
class AxisWindow:
    """How a window slides along one spatial axis. The output's extent implies the padding at the far end."""

    size: int
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    def reach(self, outputs: int) -> int:
        """How much padded input that many outputs read."""
        return (outputs - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def positions(self, outputs: int) -> NDArray[np.int64]:
        """The input coordinate of each tap of each output."""
        if outputs * self.size > _LARGEST_TABLE:
            raise NoKernel
        return np.add.outer(np.arange(outputs) * self.stride - self.padding, np.arange(self.size) * self.dilation)


def convolve(
    schedule: LaunchSchedule,
    data: View,
    panels: View,
    windows: Sequence[AxisWindow],
    sink: Sink,
    encoding: str = "plain",
) -> None:
    """Channels-last data and (group, panel, window and channel, width) weights, into a channels-last sink."""
    operands = Operands(data.dtype, panels.dtype, encoding)
    images, *outputs, columns = sink.shape
    groups = panels.shape[0]
    widths = [(0, 0)]
    for axis, (window, count) in enumerate(zip(windows, outputs, strict=True), start=1):
        data = data.sliced(axis, max(0, -window.padding), None)
        before = max(0, window.padding)
        widths.append((before, max(0, window.reach(count) - before - data.shape[axis])))
    channels = data.shape[-1] // groups
    by_group, filling = data.reshaped([*data.shape[:-1], groups, channels]), -channels % operands.group
    data = elementwise.zero_padded(schedule, by_group, [*widths, (0, 0), (0, filling)], data.dtype)
    channels += filling
    steps = list(zip(windows, data.strides[1:-2], strict=True))
    patches = data.restrided(
        [groups, images, *outputs, *(window.size for window in windows), channels],
        [
            channels,
            data.strides[0],
            *(window.stride * step for window, step in steps),
            *(window.dilation * step for window, step in steps),
            1,
        ],
    )

    def multiply(by_pixel: Sink) -> None:
        by_group = by_pixel.rearranged(lambda view: view.transposed([1, 0, 2]))
        product.multiply(schedule, patches, 1 + len(outputs), panels, by_group, encoding, has_fixed_columns=True)

    shape = [images * math.prod(outputs), groups, columns // groups]
    elementwise.produce(schedule, sink.taking(operands.dtype), shape, multiply)

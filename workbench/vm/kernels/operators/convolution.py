"""Convolutions. The kernels want channels last and packed weights; any other form is converted on each call."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.numerics.dtypes import working_dtype
from workbench.op.window import both_sides
from workbench.vm.kernels.lazy import Tensor, size
from workbench.vm.kernels.library import convolution, elementwise, product, window, winograd, winograd_guard
from workbench.vm.kernels.library.convolution import AxisWindow
from workbench.vm.kernels.operators.registry import (
    LoweringSite,
    axes_between,
    channels_last,
    lowers,
    require,
    widened,
)
from workbench.vm.kernels.schedule import LaunchSchedule
from workbench.vm.kernels.sinks import Sink
from workbench.vm.kernels.views import View


def windows_of(attrs: Any, sizes: Sequence[int]) -> list[AxisWindow]:
    """One number in an attribute stands for all axes. Padding lists the near side of each axis first."""

    def each(values: Sequence[int]) -> Sequence[int]:
        return (tuple(values) * len(sizes))[: len(sizes)]

    steps = zip(sizes, each(attrs.strides), each(attrs.dilation), each(attrs.padding), strict=True)
    return list(itertools.starmap(AxisWindow, steps))


def in_layout(site: LoweringSite, layout: str, run: Callable[[Sink], None]) -> Tensor:
    """The result of a kernel that writes channels last."""
    axes = axes_between(site.attrs.out_layout or layout, channels_last(layout))
    return site.defer(lambda sink: run(sink.rearranged(lambda view: view.transposed(axes))))


def _operands(site: LoweringSite, data: Tensor, weight: Tensor) -> tuple[View, View]:
    """Channels-last data, and weights as (*window, input, output)."""
    require(site.dtype != "bool" and size(data) and size(weight))
    graph, layout, dtype = site.graph, site.attrs.data_layout, working_dtype(site.dtype)
    order = channels_last(layout)
    data = graph.cast(graph.transpose(data, axes_between(layout, order)), dtype)
    weight = graph.view(graph.cast(weight, dtype))
    return graph.view(data), weight.transposed(axes_between(site.attrs.kernel_layout, order[1:-1] + "IO"))


@lowers("nn.conv1d", "nn.conv2d", "nn.conv3d")
def _convolution(site: LoweringSite, data: Tensor, weight: Tensor) -> Tensor:
    schedule, groups = site.graph.schedule, site.attrs.groups
    image, weights = _operands(site, data, weight)
    *sizes, inputs, outputs = weights.shape
    windows = windows_of(site.attrs, sizes)
    require(inputs * groups == image.shape[-1])

    def run(sink: Sink) -> None:
        if inputs == 1 and outputs == groups > 1 and len(sizes) <= 2:
            positions = [each.positions(count) for each, count in zip(windows, sink.shape[1:-1], strict=True)]
            slide(schedule, "weighted", image, positions, sink, elementwise.densely(schedule, weights))
        else:
            by_group = weights.reshaped([*sizes, inputs, groups, outputs // groups]).moved(-2, 0)
            panels = product.pack(schedule, by_group, len(sizes) + 1)
            convolution.convolve(schedule, image, panels, windows, sink)

    return in_layout(site, site.attrs.data_layout, run)


def slide(
    schedule: LaunchSchedule, kind: str, data: View, positions: list[Any], sink: Sink, weights: View | None = None
) -> None:
    """The window kernel, with a one-dimensional signal as an image of one column."""
    if len(positions) == 1:
        positions = [*positions, np.zeros((1, 1), np.int64)]
        data, sink = _as_column(data), sink.rearranged(_as_column)
    window.slide(schedule, kind, elementwise.densely(schedule, data), positions, sink, weights)


def _as_column(view: View) -> View:
    return view.reshaped([*view.shape[:2], 1, view.shape[2]])


@lowers("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose")
def _transposed_convolution(site: LoweringSite, data: Tensor, weight: Tensor) -> Tensor:
    """The outputs at each offset within a stride are an ordinary convolution, with their own subset of the taps."""
    schedule, groups = site.graph.schedule, site.attrs.groups
    image, weights = _operands(site, data, weight)
    image = elementwise.densely(schedule, image)
    *sizes, inputs, outputs = weights.shape
    windows = windows_of(site.attrs, sizes)
    require(math.prod(each.stride for each in windows) <= 256)
    by_group = weights.reshaped([*sizes, groups, inputs // groups, outputs]).moved(-3, 0)

    def run_phase(phase: Sequence[int], sink: Sink) -> None:
        taps, phase_windows = by_group, []
        for axis, (offset, each) in enumerate(zip(phase, windows, strict=True), start=1):
            sink = sink.sliced(axis, offset, None, each.stride)
            reaches = [offset + each.padding - tap * each.dilation for tap in range(each.size)]
            used = [tap for tap, reach in enumerate(reaches) if reach % each.stride == 0]
            common = math.gcd(each.stride, each.dilation)
            taps = taps.sliced(axis, used[-1], None, -each.stride // common) if used else taps.sliced(axis, 0, 0)
            padding = -reaches[used[-1]] // each.stride if used else 0
            phase_windows.append(AxisWindow(len(used), 1, each.dilation // common, padding))
        if taps.size == 0:
            elementwise.pour(schedule, schedule.table(0, sink.dtype), sink)
        elif sink.output.size:
            panels = product.pack(schedule, taps, len(sizes) + 1)
            convolution.convolve(schedule, image, panels, phase_windows, sink)

    def run(sink: Sink) -> None:
        for phase in itertools.product(*(range(each.stride) for each in windows)):
            run_phase(phase, sink)

    return in_layout(site, site.attrs.data_layout, run)


@lowers("packed.conv1d", "packed.conv2d", "packed.conv3d")
def _packed_convolution(site: LoweringSite, data: Tensor, weight: Tensor) -> Tensor:
    require(size(data))
    graph = site.graph
    groups, count, *sizes, rows, columns = weight.shape
    panels = graph.dense(weight).reshaped([groups, count, math.prod(sizes) * rows, columns])
    image, windows = graph.view(widened(graph, data)), windows_of(site.attrs, sizes)
    return site.defer(
        lambda sink: convolution.convolve(graph.schedule, image, panels, windows, sink, site.attrs.encoding)
    )


@lowers("packed.winograd_conv2d")
def _winograd_convolution(site: LoweringSite, data: Tensor, weight: Tensor, *guard: Tensor) -> Tensor:
    require(guard and size(data) and data.dtype == weight.dtype == "float32" and min(site.attrs.padding) >= 0)
    graph, (top, left, *_) = site.graph, both_sides(site.attrs.padding, 2)

    def convolve(direct: Sink) -> None:
        image, spectra, filters, scales = map(graph.dense, (data, weight, *guard))
        winograd.convolve(graph.schedule, image, spectra, top, left, direct)
        winograd_guard.repair(graph.schedule, image, filters, scales, spectra.shape[1] - 2, top, left, direct)

    return site.defer(lambda sink: elementwise.produce(graph.schedule, sink, site.shape, convolve))

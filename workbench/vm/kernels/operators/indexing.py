"""Operators that pick elements by position. Every index is clipped, wrapped or checked before it is used."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from workbench.vm.kernels.lazy import LazyGraph, Tensor, size
from workbench.vm.kernels.library import elementwise
from workbench.vm.kernels.library.gather import gather
from workbench.vm.kernels.operators.registry import LoweringSite, along, lowers, require, widened
from workbench.vm.kernels.sinks import Sink
from workbench.vm.kernels.views import View


def offsets_along(graph: LazyGraph, indices: Tensor, data: View, axis: int, mode: str = "fast") -> Tensor:
    length = data.shape[axis]
    require(length and indices.dtype != "uint64")
    indices = graph.cast(indices, "int64")
    if mode == "clip":
        indices = graph.apply("at_least", graph.apply("at_most", indices, length - 1), 0)
    else:
        indices = graph.apply("floor_mod" if mode == "wrap" else "checked_index", indices, length)
    return graph.apply("multiply", indices, data.strides[axis])


def coordinate_offsets(graph: LazyGraph, indices: Tensor, data: View, first_axis: int = 0) -> Tensor:
    """The first axis of `indices` runs over coordinates along the data's axes."""
    count, coordinates = indices.shape[0], graph.view(indices)
    require(count)
    rows = (coordinates.sliced(0, at, at + 1).reshaped(indices.shape[1:]) for at in range(count))
    parts = [offsets_along(graph, row, data, axis) for axis, row in enumerate(rows, start=first_axis)]
    return functools.reduce(functools.partial(graph.apply, "add"), parts)


def _replace_axes(graph: LazyGraph, data: View, axes: range, offsets: Tensor, batch: int = 0) -> Tensor:
    """Put the axes of `offsets` in the place of `axes`. Its first `batch` axes match those of the data instead."""
    table, picked = graph.view(offsets), offsets.shape[batch:]
    before, after = slice(axes.start), slice(axes.stop, None)
    shape = [*data.shape[before], *picked, *data.shape[after]]
    base = data.restrided(shape, [*data.strides[before], *[0] * len(picked), *data.strides[after]])
    spread = [*table.strides[:batch], *[0] * (axes.start - batch), *table.strides[batch:]]
    table = table.restrided(shape, spread + [0] * (len(shape) - len(spread)))
    return graph.defer(data.dtype, shape, lambda sink: gather(graph.schedule, base, table, sink))


def pick(graph: LazyGraph, data: Tensor, axis: int, positions: ArrayLike) -> Tensor:
    """The elements at known positions along an axis."""
    view, positions = graph.view(data), np.asarray(positions, np.int64)
    assert ((positions >= 0) & (positions < view.shape[axis])).all()
    return _replace_axes(graph, view, range(axis, axis + 1), graph.schedule.table(positions * view.strides[axis]))


@lowers("take")
def _take(site: LoweringSite, data: Tensor, indices: Tensor) -> Tensor:
    graph, attrs = site.graph, site.attrs
    view = graph.view(graph.reshape(data, [size(data)]) if attrs.axis is None else data)
    axis = (attrs.axis or 0) % len(view.shape)
    batch = 0 if attrs.axis is None else attrs.batch_dims + len(indices.shape) * (attrs.batch_dims < 0)
    return _replace_axes(
        graph, view, range(axis, axis + 1), offsets_along(graph, indices, view, axis, attrs.mode), batch
    )


@lowers("gather")
def _gather(site: LoweringSite, data: Tensor, indices: Tensor) -> Tensor:
    graph, view, axis = site.graph, site.graph.view(data), (site.attrs.axis or 0) % len(data.shape)
    require(all(at == axis or wanted <= view.shape[at] for at, wanted in enumerate(site.shape)))
    offsets = graph.view(offsets_along(graph, indices, view, axis))
    base = view.restrided(site.shape, [0 if at == axis else stride for at, stride in enumerate(view.strides)])
    return site.defer(lambda sink: gather(graph.schedule, base, offsets, sink))


@lowers("gather_nd")
def _gather_nd(site: LoweringSite, data: Tensor, indices: Tensor) -> Tensor:
    graph, batch = site.graph, site.attrs.batch_dims
    view, axes = graph.view(data), range(batch, batch + indices.shape[0])
    return _replace_axes(graph, view, axes, coordinate_offsets(graph, indices, view, batch), batch)


@lowers("one_hot")
def _one_hot(site: LoweringSite, indices: Tensor, on_value: Tensor, off_value: Tensor) -> Tensor:
    graph, rank = site.graph, len(site.shape)
    axis = site.attrs.axis % rank
    wide = graph.reshape(graph.cast(indices, "int64"), [*indices.shape[:axis], 1, *indices.shape[axis:]])
    classes = along(graph, graph.schedule.table(np.arange(site.attrs.depth)), axis, rank)
    chosen = graph.apply("equal", wide, classes, dtype="bool")
    return graph.cast(graph.apply("where", chosen, on_value, off_value, dtype=on_value.dtype), site.dtype)


@lowers("trilu")
def _triangle(site: LoweringSite, data: Tensor, first: Tensor) -> Tensor:
    require(first.dtype != "uint64")
    graph, (rows, columns) = site.graph, (np.arange(extent) for extent in site.shape[-2:])
    diagonals = graph.apply("subtract", graph.schedule.table(columns), graph.schedule.table(rows[:, None]))
    bound = graph.reshape(graph.cast(first, "int64"), ())
    kept = graph.apply("greater_equal" if site.attrs.upper else "less_equal", diagonals, bound, dtype="bool")
    return graph.apply("where", kept, data, graph.scalar(0, site.dtype), dtype=site.dtype)


@lowers("arange")
def _arange(site: LoweringSite, first: Tensor, _: Tensor, step: Tensor) -> Tensor:
    require(first.dtype == step.dtype)
    graph = site.graph
    first, step = widened(graph, first), widened(graph, step)
    counts = graph.cast(graph.schedule.table(np.arange(site.shape[0])), step.dtype)
    distances = graph.apply("multiply", counts, graph.reshape(step, ()))
    return graph.cast(graph.apply("add", graph.reshape(first, ()), distances), site.dtype)


@lowers("nn.pad")
def _pad(site: LoweringSite, data: Tensor, filler: Tensor) -> Tensor:
    require(size(data))
    graph, widths = site.graph, site.attrs.pad_width
    if site.attrs.pad_mode != "constant":
        for axis, (before, after) in enumerate(widths):
            if before or after:
                positions = np.pad(np.arange(data.shape[axis]), (max(before, 0), max(after, 0)), site.attrs.pad_mode)
                data = pick(graph, data, axis, positions[max(-before, 0) :][: site.shape[axis]])
        return data
    view, value = graph.view(data), graph.view(graph.cast(filler, site.dtype))
    for axis, (before, after) in enumerate(widths):
        require(min(before, 0) + min(after, 0) + view.shape[axis] >= 0)
        view = view.sliced(axis, max(-before, 0), view.shape[axis] + min(after, 0))

    def run(sink: Sink) -> None:
        elementwise.pad(graph.schedule, view, [max(before, 0) for before, _ in widths], value, sink)

    return site.defer(run)

"""Sorts, running totals and scatters."""

import functools
import math
from collections.abc import Callable

import numpy as np

from workbench.numerics.dtypes import working_dtype
from workbench.vm.kernels.lazy import Tensor, size
from workbench.vm.kernels.library import elementwise, sequential, sorting
from workbench.vm.kernels.library.gather import gather
from workbench.vm.kernels.operators.indexing import coordinate_offsets, offsets_along
from workbench.vm.kernels.operators.registry import LoweringSite, along, lowers, require
from workbench.vm.kernels.sinks import Sink
from workbench.vm.kernels.views import View

_COMBINATIONS = {"update": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _in_memory(site: LoweringSite, dtype: str, fill: Callable[[View], None]) -> Tensor:
    """The result of a kernel that reads back what it writes, and so takes no formula."""

    def run(sink: Sink) -> None:
        is_direct = not sink.formula.steps and sink.output.is_dense
        output = sink.output if is_direct else site.graph.schedule.scratch(dtype, site.shape)
        fill(View.dense(output.pointer, dtype, site.shape))
        if not is_direct:
            elementwise.pour(site.graph.schedule, output, sink)

    return site.graph.cast(site.graph.defer(dtype, site.shape, run), site.dtype)


@lowers("argsort", "topk")
def _sort(site: LoweringSite, data: Tensor) -> Tensor | tuple[Tensor, ...]:
    require(size(data))
    graph, axis, count = site.graph, site.attrs.axis, site.shape[site.attrs.axis]
    rows = graph.dense(graph.view(data).moved(axis, -1))
    *outer, length = rows.shape
    positions = sorting.order(graph.schedule, rows.reshaped([math.prod(outer), length]), count, site.attrs.is_ascend)
    positions = positions.reshaped([*outer, count]).moved(-1, axis)
    starts = rows.sliced(-1, 0, 1).moved(-1, axis)
    values = graph.defer(data.dtype, site.shape, lambda sink: gather(graph.schedule, starts, positions, sink))
    indices = graph.cast(positions, site.attrs.dtype or "int32")
    results: dict[str, Tensor | tuple[Tensor, ...]] = {"both": (values, indices), "values": values, "indices": indices}
    return results[getattr(site.attrs, "ret_type", "indices")]


@lowers("cumsum", "cumprod")
def _running(site: LoweringSite, data: Tensor) -> Tensor:
    data = site.graph.reshape(site.graph.cast(data, site.dtype), site.shape)
    return _totals(site, data, site.name.removeprefix("cum"), site.attrs.axis or 0, is_reversed=False)


@lowers("dyn.cumulative")
def _running_along_a_known_axis(site: LoweringSite, data: Tensor, _: Tensor) -> Tensor:
    (axis,) = site.contents[1] or ()
    require(-len(site.shape) <= axis < len(site.shape))
    return _totals(site, data, site.attrs.kind, axis, site.attrs.reverse)


def _totals(site: LoweringSite, data: Tensor, kind: str, axis: int, is_reversed: bool) -> Tensor:
    graph, dtype, axis = site.graph, working_dtype(site.dtype), axis % len(site.shape)
    shape = [math.prod(site.shape[:axis]), site.shape[axis], math.prod(site.shape[axis + 1 :])]

    def fill(output: View) -> None:
        views = (graph.dense(data, dtype), output)
        source, totals = (view.reshaped(shape).sliced(1, None, None, -1 if is_reversed else 1) for view in views)
        if site.attrs.exclusive:
            elementwise.copy(graph.schedule, graph.scalar(kind == "prod", dtype), totals.sliced(1, 0, 1))
            source, totals = source.sliced(1, 0, -1), totals.sliced(1, 1, None)
        sequential.accumulate(graph.schedule, "multiply" if kind == "prod" else "add", source, totals)

    return _in_memory(site, dtype, fill)


@lowers("scatter_elements")
def _scatter_elements(site: LoweringSite, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    graph, rank = site.graph, len(site.shape)
    written = site.attrs.axis % rank
    require(all(axis == written or wanted <= site.shape[axis] for axis, wanted in enumerate(indices.shape)))

    def offsets(output: View) -> Tensor:
        others = (
            along(graph, graph.schedule.table(np.arange(extent) * output.strides[axis]), axis, rank)
            for axis, extent in enumerate(indices.shape)
            if axis != written
        )
        return functools.reduce(
            functools.partial(graph.apply, "add"), others, offsets_along(graph, indices, output, written)
        )

    return _scattered(site, data, offsets, updates, site.attrs.reduction)


@lowers("scatter_nd")
def _scatter_nd(site: LoweringSite, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scattered(
        site, data, lambda output: coordinate_offsets(site.graph, indices, output), updates, site.attrs.mode
    )


def _scattered(
    site: LoweringSite, data: Tensor, offsets: Callable[[View], Tensor], updates: Tensor, mode: str
) -> Tensor:
    graph, combination = site.graph, _COMBINATIONS[mode]
    if site.dtype == "bool" and mode == "add":
        combination = "logical_or"
    # Repeated indices accumulate, so float16 is rounded once, at the end.
    dtype = working_dtype(site.dtype) if mode in ("add", "mul") else site.dtype
    data, updates = graph.cast(data, dtype), graph.cast(updates, dtype)

    def fill(output: View) -> None:
        graph.feed(data, Sink.plain(output))
        if size(updates):
            sequential.scatter(graph.schedule, combination, graph.dense(offsets(output)), graph.dense(updates), output)

    return _in_memory(site, dtype, fill)


@lowers("packed.argwhere")
def _argwhere(site: LoweringSite, condition: Tensor, _: Tensor) -> Tensor:
    require(size(condition))
    graph, source = site.graph, site.graph.dense(condition)
    places = sequential.nonzeros(graph.schedule, source, site.shape[0]).reshaped([site.shape[0], 1])
    if len(source.shape) == 1:
        return graph.cast(places, site.dtype)
    passed = graph.apply("divide", places, graph.schedule.table(source.strides))
    return graph.cast(graph.apply("mod", passed, graph.schedule.table(source.shape)), site.dtype)

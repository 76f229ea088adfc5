"""Reductions, and the normalisations built on them."""

import math
from collections.abc import Sequence

from workbench.numerics.dtypes import is_float, working_dtype
from workbench.vm.kernels.codegen.values import is_signed
from workbench.vm.kernels.lazy import LazyGraph, Tensor, size
from workbench.vm.kernels.library import elementwise, reduction, rows
from workbench.vm.kernels.operators.attention import SoftmaxRecipe
from workbench.vm.kernels.operators.pointwise import scale_and_shift
from workbench.vm.kernels.operators.registry import LoweringSite, along, lowers, require, widened
from workbench.vm.kernels.sinks import Sink


def reduced(graph: LazyGraph, kind: str, data: Tensor, axes: Sequence[int]) -> Tensor:
    """Reduce over `axes`, which are dropped. Floats are summed in float64, and the result stays float64."""
    rank = len(data.shape)
    gone = sorted(axis % rank for axis in axes)
    kept = [axis for axis in range(rank) if axis not in gone]
    dtype = "float64" if kind == "sum" and is_float(data.dtype) else working_dtype(data.dtype)

    def run(sink: Sink) -> None:
        formula, inputs = graph.flatten(data)
        sources = [graph.view(each).broadcast(data.shape).transposed(kept + gone) for each in inputs]
        reduction.reduce(graph.schedule, kind, formula, sources, sink)

    return graph.defer(dtype, [data.shape[axis] for axis in kept], run)


def averaged(graph: LazyGraph, data: Tensor, axes: Sequence[int], correction: int = 0) -> Tensor:
    require(is_float(data.dtype))
    count = math.prod(data.shape[axis] for axis in axes) - correction
    return graph.apply("divide", reduced(graph, "sum", data, axes), count)


def _axes(site: LoweringSite, rank: int) -> list[int]:
    if site.attrs.axis is None:
        return list(range(rank))
    named = {axis % rank for axis in site.attrs.axis}
    return [axis for axis in range(rank) if (axis in named) != site.attrs.exclude]


def as_result(site: LoweringSite, tensor: Tensor) -> Tensor:
    return site.graph.reshape(site.graph.cast(tensor, site.dtype), site.shape)


@lowers("sum", "prod", "max", "min", "any", "all")
def _reduce(site: LoweringSite, data: Tensor) -> Tensor:
    kind = {"any": "max", "all": "min"}.get(site.name, site.name)
    return as_result(site, reduced(site.graph, kind, data, _axes(site, len(data.shape))))


@lowers("mean")
def _mean(site: LoweringSite, data: Tensor) -> Tensor:
    graph, axes = site.graph, _axes(site, len(data.shape))
    if is_float(site.dtype):
        return as_result(site, averaged(graph, data, axes))
    total = reduced(graph, "sum", graph.cast(data, "int64" if is_signed(site.dtype) else "uint64"), axes)
    return as_result(site, graph.apply("divide", total, max(1, math.prod(data.shape[axis] for axis in axes))))


@lowers("variance")
def _variance(site: LoweringSite, data: Tensor, mean: Tensor) -> Tensor:
    graph = site.graph
    centred = graph.apply("subtract", widened(graph, data), widened(graph, mean))
    squares = graph.apply("multiply", centred, centred)
    return as_result(site, averaged(graph, squares, _axes(site, len(data.shape)), site.attrs.unbiased))


@lowers("argmax", "argmin")
def _search(site: LoweringSite, data: Tensor) -> Tensor:
    require(size(data))
    graph, gone = site.graph, _axes(site, len(data.shape))
    kept = [axis for axis in range(len(data.shape)) if axis not in gone]
    count = math.prod(site.shape)
    lines = graph.dense(graph.transpose(data, kept + gone), working_dtype(data.dtype))
    lines = lines.reshaped([count, size(data) // count])
    kind, last = site.name.removeprefix("arg"), site.attrs.select_last_index
    found = graph.defer("int64", [count], lambda sink: reduction.search(graph.schedule, lines, kind, last, sink))
    return as_result(site, found)


def _normalized(graph: LazyGraph, kind: str, data: Tensor, length: int, epsilon: float = 0) -> Tensor:
    """Softmax or normalise each run of `length` elements, in the working dtype."""
    require(is_float(data.dtype) and size(data))
    dtype = working_dtype(data.dtype)

    def run(sink: Sink) -> None:
        rows.normalize(
            graph.schedule, kind, graph.dense(data, dtype).reshaped([size(data) // length, length]), sink, epsilon
        )

    return graph.defer(dtype, data.shape, run, SoftmaxRecipe(data) if kind == "softmax" else None)


def _normalized_along(site: LoweringSite, kind: str, data: Tensor, epsilon: float = 0) -> Tensor:
    require(data.shape)
    graph, rank = site.graph, len(data.shape)
    axis = site.attrs.axis % rank
    if axis == rank - 1:
        return _normalized(graph, kind, data, data.shape[axis], epsilon)
    swap = list(range(rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return graph.transpose(_normalized(graph, kind, graph.transpose(data, swap), data.shape[axis], epsilon), swap)


def _affine(site: LoweringSite, data: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    gamma, beta = (along(site.graph, each, site.attrs.axis, len(site.shape)) for each in (gamma, beta))
    return scale_and_shift(site, data, gamma, beta)


@lowers("nn.softmax", "nn.log_softmax")
def _softmax(site: LoweringSite, data: Tensor) -> Tensor:
    return site.graph.cast(_normalized_along(site, site.name.removeprefix("nn."), data), site.dtype)


@lowers("nn.layer_norm")
def _layer_norm(site: LoweringSite, data: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return _affine(site, _normalized_along(site, "normalize", data, site.attrs.epsilon), gamma, beta)


@lowers("nn.instance_norm", "nn.group_norm")
def _group_norm(site: LoweringSite, data: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    require(site.attrs.axis % len(data.shape) == 1 and size(data))
    groups = site.attrs.num_groups if site.name == "nn.group_norm" else data.shape[1]
    length = math.prod(data.shape[1:]) // groups
    return _affine(site, _normalized(site.graph, "normalize", data, length, site.attrs.epsilon), gamma, beta)


@lowers("nn.lrn")
def _local_response_norm(site: LoweringSite, data: Tensor) -> Tensor:
    require(is_float(site.dtype))
    graph, attrs, dtype = site.graph, site.attrs, working_dtype(site.dtype)
    source, axis = graph.view(data), attrs.axis % len(data.shape)
    widths = [(attrs.size // 2, (attrs.size - 1) // 2) if at == axis else (0, 0) for at in range(len(data.shape))]
    padded = elementwise.zero_padded(graph.schedule, source, widths, dtype)
    neighbours = padded.restrided([*data.shape, attrs.size], [*padded.strides, padded.strides[axis]])
    energy = graph.cast(reduced(graph, "sum", graph.apply("multiply", neighbours, neighbours), [-1]), dtype)
    base = graph.apply("add", graph.apply("multiply", energy, attrs.alpha / attrs.size), attrs.bias)
    if attrs.bias > 0 and attrs.alpha >= 0 and attrs.beta != 0:  # So the base is positive, and this form vectorises.
        divisor = graph.apply("exp", graph.apply("multiply", graph.apply("log", base), attrs.beta))
    else:
        divisor = graph.apply("power", base, attrs.beta)
    return graph.cast(graph.apply("divide", graph.cast(source, dtype), divisor), site.dtype)

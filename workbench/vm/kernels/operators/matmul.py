"""Matrix products."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.numerics.dtypes import working_dtype
from workbench.vm.kernels.lazy import LazyGraph, Tensor, size
from workbench.vm.kernels.library import elementwise, expansion, product
from workbench.vm.kernels.library.tile import Operands
from workbench.vm.kernels.operators.attention import ProductRecipe, attended
from workbench.vm.kernels.operators.reductions import reduced
from workbench.vm.kernels.operators.registry import LoweringSite, lowers, require, widened
from workbench.vm.kernels.sinks import Sink
from workbench.vm.kernels.views import View

_FEW_ROWS = 3  # Up to this many, reading the right operand again for each row costs less than packing it.
_ROWS_WORTH_EXPANDING, _EXPANDED_BYTES = 24, 2**21


@lowers("nn.dense")
def _dense(site: LoweringSite, data: Tensor, weight: Tensor) -> Tensor:
    return _matmul(site, _operand(site, data), _operand(site, weight, transposed=True))


@lowers("nn.matmul", "nn.batch_matmul")
def _flagged_matmul(site: LoweringSite, left: Tensor, right: Tensor) -> Tensor:
    operands = ((left, site.attrs.transpose_a), (right, site.attrs.transpose_b))
    return _numpy_matmul(site, *(_transposed(site.graph, each) if flag else each for each, flag in operands))


@lowers("matmul")
def _numpy_matmul(site: LoweringSite, left: Tensor, right: Tensor) -> Tensor:
    return attended(site, left, right) or _matmul(site, _operand(site, left), right)


def _transposed(graph: LazyGraph, matrices: Tensor) -> Tensor:
    rank = len(matrices.shape)
    return graph.transpose(matrices, [*range(rank - 2), rank - 1, rank - 2])


@lowers("packed.dense")
def _packed_dense(site: LoweringSite, data: Tensor, panels: Tensor) -> Tensor:
    require(size(data))
    graph, encoding = site.graph, site.attrs.encoding
    left, operands = graph.view(widened(graph, data)), Operands(data.dtype, panels.dtype, encoding)
    *rows, depth = left.shape
    block = site.attrs.block if operands.header else operands.group
    if depth % block or (block > 1 and left.strides[-1] != 1):
        left = elementwise.zero_padded(graph.schedule, left, [(0, 0)] * len(rows) + [(0, -depth % block)], left.dtype)
    if operands.header and math.prod(rows) >= _ROWS_WORTH_EXPANDING:
        return _expanding(site, left, graph.dense(panels))
    return _multiply(site, left, graph.dense(panels), site.shape[-1], encoding)


def _expanding(site: LoweringSite, left: View, panels: View) -> Tensor:
    """Many rows meet each weight, so blocks of codes are made floats once: a few panels at a time, in cache."""
    schedule, (count, _, width), depth = site.graph.schedule, panels.shape, left.shape[-1]
    left, at_once = elementwise.densely(schedule, left), max(schedule.threads, _EXPANDED_BYTES // (4 * depth * width))
    floats, rows = (
        schedule.scratch("float32", [min(count, at_once), depth, width]),
        left.reshaped([left.size // depth, depth]),
    )

    def multiply(direct: Sink) -> None:
        for first in range(0, count, at_once):
            codes = panels.sliced(0, first, first + at_once)
            expanded = floats.sliced(0, 0, codes.shape[0])
            expansion.expand(schedule, codes, site.attrs.encoding, site.attrs.block, expanded)
            product.multiply(schedule, rows, 1, expanded, direct.sliced(2, first * width, (first + at_once) * width))

    shape = [1, rows.shape[0], site.shape[-1]]
    return site.defer(lambda sink: elementwise.produce(schedule, sink.taking("float32"), shape, multiply))


@lowers("nn.dense_nbits")
def _dense_nbits(site: LoweringSite, data: Tensor, weight: Tensor, scales: Tensor, zero_points: Tensor) -> Tensor:
    """Weights that were not packed ahead of time are made floats on each call."""
    require(size(weight))
    graph, bits = site.graph, site.attrs.bits
    places = graph.schedule.table(np.arange(0, 8, bits), "uint8")
    shifted = graph.apply("right_shift", graph.reshape(weight, [*weight.shape, 1]), places)
    codes = graph.reshape(
        graph.apply("bitwise_and", shifted, 2**bits - 1), [*scales.shape, size(shifted) // size(scales)]
    )
    scales, zero_points = (graph.reshape(widened(graph, each), [*each.shape, 1]) for each in (scales, zero_points))
    real = graph.dense(
        graph.apply("multiply", graph.apply("subtract", graph.cast(codes, scales.dtype), zero_points), scales)
    )
    matrix = real.reshaped([real.shape[0], real.size // real.shape[0]]).sliced(1, 0, data.shape[-1])
    return _matmul(site, _operand(site, data), matrix.moved(0, 1))


@lowers("einsum")
def _einsum(site: LoweringSite, operands: Sequence[Tensor]) -> Tensor:
    """Of two operands, as a batched product. Diagonals, ellipses and broadcasting are left to NumPy."""
    inputs, arrow, output = site.attrs.equation.replace(" ", "").partition("->")
    require(arrow and len(operands) == 2 and "." not in inputs + output)
    first, second = inputs.split(",")
    labelled = set(zip(first + second, operands[0].shape + operands[1].shape, strict=True))
    extents, shared = dict(labelled), [letter for letter in first if letter in second]
    batch = [letter for letter in output if letter in shared]
    depth = [letter for letter in shared if letter not in output]
    rows, columns = ([letter for letter in output if letter not in other] for other in (second, first))
    require(len(labelled) == len(extents) == len({*output, *depth}) and len({*output}) == len(output))
    require(len({*first}) == len(first) and len({*second}) == len(second))

    def grouped(tensor: Tensor, letters: str, *groups: list[str]) -> View:
        ordered = _operand(site, tensor).transposed([letters.index(letter) for group in groups for letter in group])
        return graph.view(graph.reshape(ordered, [math.prod(map(extents.__getitem__, group)) for group in groups]))

    graph, order = site.graph, batch + rows + columns
    left, right = grouped(operands[0], first, batch, rows, depth), grouped(operands[1], second, batch, depth, columns)
    result = _matmul(replace(site, shapes=[tuple(extents[letter] for letter in order)]), left, right)
    return graph.transpose(result, [order.index(letter) for letter in output])


def _operand(site: LoweringSite, tensor: Tensor, transposed: bool = False) -> View:
    require(site.dtype != "bool")
    view = site.graph.view(site.graph.cast(tensor, working_dtype(site.dtype)))
    return view.moved(-1, -2) if transposed else view


def _matmul(site: LoweringSite, left: View, right: Tensor) -> Tensor:
    graph = site.graph
    if left.size == 0 or size(right) == 0:
        return graph.scalar(0, site.dtype).broadcast(site.shape)
    recipe = ProductRecipe(left, right) if min(len(left.shape), len(right.shape)) > 1 else None

    def run(sink: Sink) -> None:
        graph.feed(_by_shapes(site, left, _operand(site, right)), sink)

    return graph.defer(site.dtype, site.shape, run, recipe)


def _by_shapes(site: LoweringSite, left: View, right: View) -> Tensor:
    """A matrix product as a reduction if it has few rows or one column, and otherwise on the register tile."""
    graph = site.graph
    left = left if len(left.shape) > 1 else left.reshaped([1, *left.shape])
    right = right if len(right.shape) > 1 else right.reshaped([*right.shape, 1])
    columns = right.shape[-1]
    if math.prod(site.shape) // columns <= _FEW_ROWS * size(right) // math.prod(right.shape[-2:]) or columns == 1:
        rows = left.reshaped([*left.shape[:-1], 1, left.shape[-1]])
        weights = right.moved(-1, -2).reshaped([*right.shape[:-2], 1, columns, left.shape[-1]])
        sums = reduced(graph, "sum", graph.apply("multiply", rows, weights), [-1])
        return graph.reshape(graph.cast(sums, site.dtype), site.shape)
    return _multiply(site, left, product.pack(graph.schedule, right, 1), columns)


def _multiply(site: LoweringSite, left: View, panels: View, columns: int, encoding: str = "plain") -> Tensor:
    schedule, operands = site.graph.schedule, Operands(left.dtype, panels.dtype, encoding)
    if left.strides[-1] != 1:
        left = elementwise.densely(schedule, left)
    batch = np.broadcast_shapes(left.shape[:-2], panels.shape[:-3]) if len(panels.shape) > 3 else ()
    if batch:
        left, panels = left.broadcast([*batch, *left.shape[-2:]]), panels.broadcast([*batch, *panels.shape[-3:]])
    row_axes = left.shape[len(batch) : -1]
    if operands.header:
        left = left.reshaped([*left.shape[:-1], left.shape[-1] // site.attrs.block, site.attrs.block])

    def run(sink: Sink) -> None:
        shape = [math.prod(batch), math.prod(row_axes), columns]
        elementwise.produce(
            schedule,
            sink.taking(operands.dtype),
            shape,
            lambda direct: product.multiply(schedule, left, len(row_axes), panels, direct, encoding),
        )

    return site.defer(run)

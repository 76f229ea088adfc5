"""Motifs that move data or compute shapes."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import numpy_helper

from workbench.debug.frontends.onnx.programs.builder import NUMBERS, FuzzValue, GraphBuilder, Misfit, Motif, code_of

_TO_THE_END = 2**63 - 1


def reshapes(g: GraphBuilder) -> None:
    x = g.tensor(dtypes=NUMBERS)
    for _ in range(g.one_of(1, 2, 2, 3)):
        if g.chance(0.25):
            x = g.op("Flatten", x, axis=g.one_of(None, g.axis(x), x.rank))
            continue
        shape = g.one_of(list(x.shape), g.random.sample(x.shape, x.rank), [x.shape[0], math.prod(x.shape[1:])])
        shape = [
            0 if x.shape[axis : axis + 1] == (size,) and g.chance(0.4) else size for axis, size in enumerate(shape)
        ]
        if g.chance(0.5):
            shape[g.random.randrange(len(shape))] = -1
        x = g.op("Reshape", g.op("Identity", x) if g.chance(0.15) else x, shape)
    _consumer(g, x)


def transposes(g: GraphBuilder) -> None:
    """Two transposes, often with an operator between them that one may be pushed through."""
    x = _permuted(g, g.tensor((2, 3, 4)))
    between = g.one_of("", "", "Relu", "Add", "Softmax", "Reduce", "Concat", "Pad", "Slice", "Tile", "Gather", "ArgMax")
    if between == "Add":
        x = g.either_way("Add", x, g.operand(g.broadcastable(x), x.dtype))
    elif between == "Reduce":
        x = g.with_axes(g.one_of("ReduceSum", "ReduceMax"), x, g.axes(x.rank), keepdims=g.one_of(0, 1))
    elif between in ("Pad", "Tile"):
        x = g.op(between, x, [g.one_of(1, 2) for _ in range(x.rank * (2 if between == "Pad" else 1))])
    elif between in ("Softmax", "ArgMax", "Concat", "Gather"):
        x = g.op(between, x, {"Concat": x, "Gather": g.one_of(0, [-1, 0])}.get(between), axis=g.axis(x))
    elif between:
        x = _sliced(g, x) if between == "Slice" else g.op(between, x)
    _consumer(g, _permuted(g, x) if x.rank else x)


def squeezes(g: GraphBuilder) -> None:
    x = g.tensor((1, 2, 3), NUMBERS)
    for _ in range(g.one_of(2, 2, 3, 4)):
        ones = [axis - x.rank * g.chance(0.3) for axis, size in enumerate(x.shape) if size == 1]
        if ones and g.chance(0.55):
            x = g.with_axes("Squeeze", x, g.random.sample(ones, min(len(ones), 2))[: g.one_of(1, 1, 2)])
        else:
            count = g.one_of(1, 1, 2)
            axes = g.random.sample(range(x.rank + count), count)
            x = g.with_axes("Unsqueeze", x, [axis - (x.rank + count) * g.chance(0.3) for axis in axes])
    _consumer(g, x)


def slices(g: GraphBuilder) -> None:
    x = g.tensor(dtypes=NUMBERS)
    for _ in range(g.one_of(1, 2, 2)):
        x = _sliced(g, x)
    _consumer(g, x)


def pieces(g: GraphBuilder) -> None:
    """A tensor is taken apart along an axis, and perhaps put together again."""
    x, kind = g.tensor((2, 3), NUMBERS), g.one_of("Split", "Slice", "Gather")
    size = x.shape[axis := g.axis(x)]
    cuts = sorted({0, g.one_of(size // 2, 1), size})
    if kind == "Split":
        sizes = np.diff(cuts).tolist()
        old_style = {"split": sizes} if g.opset < 13 else {}
        parts = g.op_with_results(kind, len(sizes), x, None if old_style else sizes, axis=axis, **old_style)
    elif kind == "Slice":
        parts = [g.op(kind, x, [start], [end], [axis]) for start, end in pairwise(cuts)]
    else:
        is_scalar = g.chance(0.6)
        parts = [g.op(kind, x, index if is_scalar else [index], axis=axis) for index in range(size)]
    if g.chance(0.6):
        g.op("Concat", *g.one_of(parts, parts[::-1]), axis=g.one_of(axis, g.axis(parts[0])))


def concats(g: GraphBuilder) -> None:
    x = g.tensor(dtypes=NUMBERS)
    axis = g.axis(x)
    for _ in range(g.one_of(1, 2, 2)):
        axis = axis if g.chance(0.7) else g.axis(x)
        shape = [g.one_of(0, 1, size) if index == axis % x.rank else size for index, size in enumerate(x.shape)]
        other = g.one_of(x, g.weights(shape, x.dtype))
        x = g.op("Concat", *g.one_of([x], [x, other], [other, x], [x, other, x]), axis=axis)


def expansion(g: GraphBuilder) -> None:
    x = g.tensor(dtypes=NUMBERS)
    if g.chance(0.25):
        y = g.op("Tile", x, [g.one_of(1, 1, 2) for _ in x.shape])
    else:
        y = g.op("Expand", x, list(g.one_of(x.shape, (1, *x.shape), g.broadcastable(x) or (1,))))
    if g.chance(0.7):
        g.either_way(g.one_of("Add", "Mul"), y, g.operand(g.broadcastable(y), x.dtype))


def padding(g: GraphBuilder) -> None:
    x = g.tensor(dtypes=NUMBERS)
    for _ in range(g.one_of(1, 2)):
        pads = [g.one_of(0, 0, 0, 1, -1 if size > 2 else 0) for size in x.shape * 2]
        x = g.op("Pad", x, pads, g.one_of(None, np.array(0, x.dtype), np.array(2, x.dtype)))
    _consumer(g, x)


def shape_arithmetic(g: GraphBuilder) -> None:
    x = g.tensor((2, 3, 4), NUMBERS)
    shape = g.op("Shape", g.op("Cast", x, to=code_of("float32")) if g.chance(0.2) else x)
    order = g.one_of(list(range(x.rank)), g.random.sample(range(x.rank), x.rank))

    def size(axis: int) -> FuzzValue | list[int]:
        style, index = g.random.randrange(5), axis - x.rank * g.chance(0.3)
        if style == 0:
            return g.op("Slice", shape, [index], [index + 1 or _TO_THE_END])
        if style == 1 and g.opset >= 15:
            return g.op("Shape", x, start=index, end=index + 1 or None)
        return [x.shape[axis]] if style == 2 else g.with_axes("Unsqueeze", g.op("Gather", shape, index), [0])

    sizes, result = [size(axis) for axis in order[:-1]], [x.shape[axis] for axis in order]
    is_reshape = g.chance(0.7)
    target = g.op("Concat", *sizes, [-1] if is_reshape and g.chance(0.5) else size(order[-1]), axis=0)
    if is_reshape:
        _consumer(g, g.op("Reshape", x if g.chance(0.8) else g.op("Flatten", x), target, shape=result))
    else:
        fill = numpy_helper.from_array(np.array([g.one_of(0, 1, 2.5)], np.float32))
        g.op("Cast", g.op("ConstantOfShape", target, value=fill, shape=result), to=code_of(g.one_of(*NUMBERS)))


def part_of_shape(g: GraphBuilder) -> None:
    x = g.tensor((3, 4), NUMBERS)
    ends: dict[str, Any] = {"start": g.one_of(None, 1, -2), "end": g.one_of(None, -1, 3)} if g.opset >= 15 else {}
    shape = g.op("Shape", x, **ends)
    part = _sliced(g, shape) if g.chance(0.5) else g.op("Gather", shape, g.one_of(0, -1, [0], [-1, 0]))
    g.op("Add", part, g.op("Size", x) if g.chance(0.3) else g.input((), "int64"))


def gathers(g: GraphBuilder) -> None:
    x = g.tensor((2, 3), NUMBERS)
    if g.chance(0.3):
        rows = g.one_of(list(range(x.shape[0])), list(range(x.shape[0]))[::-1])
        how = g.one_of(None, "add") if g.opset >= 16 else None
        g.op("ScatterND", x, [[each] for each in rows], g.input(x.shape, x.dtype), reduction=how)
        return
    size = x.shape[axis := g.axis(x)]
    start, stop, step = g.one_of((0, size, 1), (0, size, 2), (-size, 0, 1), (size - 1, -1, -1), (-1, 1, 1))
    indices = list(range(start, stop, step))
    g.op("Gather", x, g.op("Range", start, stop, step) if g.chance(0.6) else indices, axis=axis)


def _permuted(g: GraphBuilder, x: FuzzValue) -> FuzzValue:
    return g.op("Transpose", x, perm=None if g.chance(0.15) else g.random.sample(range(x.rank), x.rank))


def _sliced(g: GraphBuilder, x: FuzzValue) -> FuzzValue:
    axes = g.axes(x.rank)
    spans = [(0, _TO_THE_END, 1), (1, _TO_THE_END, 1), (0, -1, 1), (0, _TO_THE_END, 2), (-1, -_TO_THE_END, -1)]
    chosen = [g.one_of(*spans, (0, x.shape[axis], 1), (0, 2, 1), (-2, 9, 1)) for axis in axes]
    starts, ends, steps = map(list, zip(*chosen, strict=True))
    y = g.op("Slice", x, starts, ends, axes, None if set(steps) == {1} and g.chance(0.5) else steps)
    if not all(y.shape):
        raise Misfit
    return y


def _consumer(g: GraphBuilder, x: FuzzValue) -> None:
    """Often append an operator, since many rewrites skip a node that gives an output of the graph."""
    if g.chance(0.7):
        g.op("Abs", x)


MOTIFS: list[Motif] = [
    *(reshapes, reshapes, transposes, transposes, squeezes, slices, slices, pieces, concats, expansion, padding),
    *(shape_arithmetic, shape_arithmetic, part_of_shape, gathers),
]

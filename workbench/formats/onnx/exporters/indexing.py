"""Operators that read, write, order or pad by position."""

from typing import Any

from workbench.formats.onnx.converters.build import TO_THE_END
from workbench.formats.onnx.exporters.arithmetic import index_vector
from workbench.formats.onnx.exporters.shapes import BEFORE_THE_START
from workbench.formats.onnx.exporters.writer import GraphValue, GraphWriter, Inexpressible, exports
from workbench.ir import UNKNOWN_DTYPE, Attrs, dim_min, product
from workbench.op.indexing import slice_bounds
from workbench.op.relations import axis_of, known_ints

_FAR = 2**31 - 1


@exports("strided_slice")
def strided_slice(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    count = max(len(attrs.begin), len(attrs.end))
    axes = list(range(count) if attrs.axes is None else attrs.axes)
    bounds = slice_bounds(count, attrs.begin, attrs.end, attrs.strides, attrs.slice_mode, None)
    rows = []
    for axis, (start, stop, stride) in zip(axes, bounds.values(), strict=True):
        size = x.type.shape and x.type.shape[axis]
        if stride < 0 and (stop >= _FAR or (isinstance(size, int) and start < -size)):
            start = stop = 0  # Empty in Python. ONNX Runtime would start at the first element, or run to it.
        rows.append([start, TO_THE_END if stop >= _FAR else BEFORE_THE_START if stop <= -_FAR else stop, axis, stride])
    if not rows:
        return x
    starts, stops, axes, steps = map(list, zip(*rows, strict=True))
    if any(step < 0 and start < -1 and not _is_known(x, axis) for start, _, axis, step in rows):
        stops = _stops_as_in_python(g, x, g.vector(starts), g.vector(stops), g.vector(steps), axes)
    return g.node("Slice", x, starts, stops, axes, steps)


def _is_known(x: GraphValue, axis: int) -> bool:
    return x.type.shape is not None and isinstance(x.type.shape[axis], int)


def _stops_as_in_python(
    g: GraphWriter, x: GraphValue, starts: GraphValue, stops: GraphValue, steps: GraphValue, axes: list[int] | None
) -> Any:
    """A backward slice that starts before the first element is empty. ONNX would clamp it to that element."""
    shape = g.shape(x)
    sizes = g.node("Gather", shape, axes) if axes else g.node("Slice", shape, [0], g.shape(starts))
    is_empty = g.node("And", g.test("Less", steps, 0), g.test("Less", starts, g.node("Neg", sizes)))
    return g.node("Where", is_empty, 0, stops)


@exports("dyn.strided_slice")
def dyn_strided_slice(g: GraphWriter, attrs: Attrs, x: GraphValue, *bounds: GraphValue) -> Any:
    begin, end, strides = (known_ints(each.type) for each in bounds)
    if begin is not None and end is not None and strides is not None and all(each.data is not None for each in bounds):
        return g.op(
            "strided_slice", x, begin=begin, end=end, strides=strides, axes=attrs.axes, slice_mode=attrs.slice_mode
        )
    starts, stops, steps = (index_vector(g, each) for each in bounds)
    counts = [each.type.size for each in bounds]
    if all(isinstance(each, int) for each in counts):
        if counts[0] != counts[1]:
            raise Inexpressible("Slice needs as many ends as beginnings")
        if counts[2] != counts[0]:
            steps = g.node("Slice", g.node("Concat", steps, [1] * counts[0], axis=0), [0], [counts[0]])
    if attrs.slice_mode == "size":
        stops, sizes, steps = g.node("Add", starts, stops), stops, None
        passes_end = g.node("And", g.test("Less", starts, 0), g.test("GreaterOrEqual", stops, 0))
        stops = g.node("Where", g.node("Or", g.test("Less", sizes, 0), passes_end), TO_THE_END, stops)
    elif strides is None or (min(strides, default=1) < 0 and (begin is None or min(begin) < -1)):
        stops = _stops_as_in_python(g, x, starts, stops, steps, attrs.axes and list(attrs.axes))
    return g.node("Slice", x, starts, stops, attrs.axes and list(attrs.axes), steps)


def _positions(g: GraphWriter, indices: GraphValue) -> GraphValue:
    return indices if indices.dtype in ("int32", UNKNOWN_DTYPE) else g.cast(indices, "int64")


@exports("take")
def take(g: GraphWriter, attrs: Attrs, x: GraphValue, indices: GraphValue) -> Any:
    axis, batch = attrs.axis, attrs.batch_dims
    if axis is None:
        x, axis, batch = g.op("reshape", x, newshape=[-1]), 0, 0
    if attrs.mode == "fast" and not batch:
        return g.node("Gather", x, _positions(g, indices), axis=axis)
    sizes, axis, places = g.sizes(x), axis_of(axis, x.rank), g.cast(indices, "int64")
    length = g.reshape(g.vector([sizes[axis]]), [])
    if attrs.mode != "fast":
        places = (
            g.node("Mod", places, length)
            if attrs.mode == "wrap"
            else g.node("Clip", places, 0, g.node("Sub", length, 1))
        )
    if not batch:
        return g.node("Gather", x, places, axis=axis)
    # As (batch, outer, axis, inner), with every index repeated over the outer and inner elements.
    batch, counts = batch + indices.rank * (batch < 0), g.sizes(indices)
    first, outer, inner = product(sizes[:batch]), product(sizes[batch:axis]), product(sizes[axis + 1 :])
    taken = product(counts[batch:])
    spread = g.node("Expand", g.reshape(places, [first, 1, taken, 1]), [first, outer, taken, inner])
    gathered = g.node("GatherElements", g.reshape(x, [first, outer, sizes[axis], inner]), spread, axis=2)
    return g.reshape(gathered, [*sizes[:axis], *counts[batch:], *sizes[axis + 1 :]])


@exports("gather")
def gather(g: GraphWriter, attrs: Attrs, x: GraphValue, indices: GraphValue) -> Any:
    return g.node("GatherElements", x, _positions(g, indices), axis=attrs.axis or 0)


def _coordinates_last(g: GraphWriter, indices: GraphValue) -> GraphValue:
    return g.cast(g.transpose(indices, [*range(1, indices.rank), 0]), "int64")


@exports("gather_nd")
def gather_nd(g: GraphWriter, attrs: Attrs, x: GraphValue, indices: GraphValue) -> Any:
    return g.node("GatherND", x, _coordinates_last(g, indices), batch_dims=attrs.batch_dims)


def _reduction(name: str) -> str | None:
    return None if name == "update" else name


@exports("scatter_elements")
def scatter_elements(g: GraphWriter, attrs: Attrs, x: GraphValue, indices: GraphValue, updates: GraphValue) -> Any:
    options = {"axis": attrs.axis, "reduction": _reduction(attrs.reduction)}
    return g.node("ScatterElements", x, _positions(g, indices), updates, **options)


@exports("scatter_nd")
def scatter_nd(g: GraphWriter, attrs: Attrs, x: GraphValue, indices: GraphValue, updates: GraphValue) -> Any:
    return g.node("ScatterND", x, _coordinates_last(g, indices), updates, reduction=_reduction(attrs.mode))


@exports("argwhere")
def argwhere(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    is_scalar, flags = x.type.shape == (), g.cast(x, "bool")
    found = g.node("Transpose", g.node("NonZero", g.reshape(flags, [1]) if is_scalar else flags, gives=["int64"]))
    return g.node("Slice", found, [0], [0], [1]) if is_scalar else found


def _pad(g: GraphWriter, x: GraphValue, widths: Any, fill: GraphValue, mode: str) -> Any:
    return g.node("Pad", x, widths, g.cast(fill, x.dtype) if mode == "constant" else None, mode=mode)


@exports("nn.pad")
def pad(g: GraphWriter, attrs: Attrs, x: GraphValue, fill: GraphValue) -> Any:
    widths = [pair[side] for side in (0, 1) for pair in attrs.pad_width]
    if not widths:
        return x
    if min(widths) >= 0:
        return _pad(g, x, widths, fill, attrs.pad_mode)
    # Relay removes elements last, and ONNX first.
    padded = _pad(g, x, [max(width, 0) for width in widths], fill, attrs.pad_mode)
    starts, ends = zip(
        *((max(-before, 0), after if after < 0 else TO_THE_END) for before, after in attrs.pad_width), strict=True
    )
    return g.node("Slice", padded, list(starts), list(ends))


@exports("dyn.nn.pad")
def dyn_pad(g: GraphWriter, attrs: Attrs, x: GraphValue, widths: GraphValue, fill: GraphValue) -> Any:
    return _pad(g, x, g.node("Reshape", g.node("Transpose", g.cast(widths, "int64")), [-1]), fill, attrs.pad_mode)


@exports("trilu")
def trilu(g: GraphWriter, attrs: Attrs, x: GraphValue, k: GraphValue) -> Any:
    return g.node("Trilu", x, g.cast(k, "int64"), upper=attrs.upper)


@exports("reverse_sequence")
def reverse_sequence(g: GraphWriter, attrs: Attrs, x: GraphValue, lengths: GraphValue) -> Any:
    first = [axis_of(attrs.seq_axis, x.rank), axis_of(attrs.batch_axis, x.rank)]
    order = first + [axis for axis in range(x.rank) if axis not in first]
    reversed_ = g.node("ReverseSequence", g.transpose(x, order), g.cast(lengths, "int64"), time_axis=0, batch_axis=1)
    return g.node("Transpose", reversed_, perm=[order.index(axis) for axis in range(x.rank)])


@exports("distinct")
def distinct(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.node("Unique", x, axis=attrs.axis, sorted=attrs.sorted, gives=["", "int64", "int64", "int64"])


def _ordered(g: GraphWriter, attrs: Attrs, x: GraphValue, count: int) -> Any:
    length = g.sizes(x)[attrs.axis]
    options = {"axis": attrs.axis, "largest": not attrs.is_ascend}
    return g.node("TopK", x, [dim_min(count, length) if count > 0 else length], gives=["", "int64"], **options)


@exports("argsort")
def argsort(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return _ordered(g, attrs, x, 0)[1]


@exports("topk")
def topk(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    values, indices = _ordered(g, attrs, x, attrs.k)
    return {"both": (values, indices), "values": values, "indices": indices}[attrs.ret_type]

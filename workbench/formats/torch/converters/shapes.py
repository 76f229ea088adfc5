"""Operators that make tensors, and those that move or pick their elements."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from workbench.formats.onnx.converters.build import (
    TO_THE_END,
    Unsupported,
    along,
    call,
    cast,
    count_up,
    dtype_of,
    is_float,
    moved_axis,
    reshaped,
    shape_of,
    tensor,
    vector,
)
from workbench.formats.torch.converters.registry import FakeCall, Operand, Size, as_tensor, converts
from workbench.ir import Expr


def is_static(sizes: Sequence[Any]) -> bool:
    return not any(isinstance(each, Expr) for each in sizes)


def _integer(size: Size) -> Expr:
    return as_tensor(size, "int64")


def _sum(left: Size, right: Size) -> Size:
    return left + right if is_static([left, right]) else call("add", _integer(left), _integer(right))


def size_product(sizes: Sequence[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size if is_static([total, size]) else call("multiply", _integer(total), _integer(size))
    return total


def reshape_to(x: Expr, shape: Sequence[Size]) -> Expr:
    if not is_static(shape):
        return call("dyn.reshape", x, vector(*shape), allowzero=True)
    return x if tensor(x).shape == tuple(shape) else call("reshape", x, newshape=shape, allowzero=0 in shape)


def broadcast_to(x: Expr, shape: Sequence[Size]) -> Expr:
    if not is_static(shape):
        return call("dyn.expand", x, vector(*shape))
    return x if tensor(x).shape == tuple(shape) else call("broadcast_to", x, shape=shape)


def filled(value: Operand, shape: Sequence[Size], dtype: str) -> Expr:
    value = as_tensor(value, dtype)
    if not is_static(shape):
        return call("dyn.full", value, vector(*shape), dtype=dtype)
    return call("full", value, shape=shape, dtype=dtype) if shape else value


def positions(shape: Sequence[Size]) -> Expr:
    """Where each element of a tensor lies once it is flattened. A view of these says where it came from."""
    return reshape_to(count_up(_integer(size_product(shape))), shape)


def with_updates(x: Expr, shape: Sequence[Size], places: Expr, updates: Expr, reduction: str = "update") -> Expr:
    """`places` are some of `positions(shape)`."""
    if tensor(updates).shape != tensor(places).shape or not tensor(places).is_static:
        updates = call("broadcast_to_like", updates, places)
    flat = (reshaped(each, -1) for each in (x, places, updates))
    return reshape_to(call("scatter_elements", *flat, axis=0, reduction=reduction), shape)


def strided(x: Expr, shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> Expr:
    places = _integer(offset)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        places = call(
            "add", places, along(call("multiply", count_up(_integer(size)), _integer(stride)), axis, len(shape))
        )
    return call("take", reshaped(x, -1), places, axis=0, mode="fast")


def sliced(x: Expr, axis: int, start: Size | None, end: Size | None, step: Size = 1) -> Expr:
    bounds = [0 if start is None else start, TO_THE_END if end is None else end, step]
    axes = [axis % tensor(x).rank]
    if is_static(bounds):
        return call("strided_slice", x, begin=bounds[:1], end=bounds[1:2], strides=bounds[2:], axes=axes)
    return call("dyn.strided_slice", x, *map(vector, bounds), axes=axes)


@converts("reshape flatten.using_ints unflatten.int squeeze view_as reshape_as _reshape_alias prims::squeeze")
def reshape(out: FakeCall, x: Expr) -> Expr:
    return reshape_to(x, out.shape)


@converts("unsqueeze")
def unsqueeze(out: FakeCall, x: Expr, axis: int) -> Expr:
    return call("expand_dims", x, axis=axis % (tensor(x).rank + 1))


@converts("expand expand_as broadcast_to")
def expand(out: FakeCall, x: Expr) -> Expr:
    return broadcast_to(x, out.shape)


@converts("prims::broadcast_in_dim")
def broadcast_in_dim(out: FakeCall, x: Expr, shape: Sequence[Size], axes: Sequence[int]) -> Expr:
    own = dict(zip(axes, out.argument_shape(0), strict=True))
    return broadcast_to(reshape_to(x, [own.get(axis, 1) for axis in range(len(shape))]), shape)


@converts("permute prims::transpose")
def permute(out: FakeCall, x: Expr, order: Sequence[int]) -> Expr:
    return call("transpose", x, axes=[axis % len(order) for axis in order])


@converts("transpose.int t")
def transpose(out: FakeCall, x: Expr, first: int = 0, second: int = -1) -> Expr:
    order = list(range(tensor(x).rank))
    order[first], order[second] = order[second], order[first]
    return permute(out, x, order)


@converts("slice.Tensor")
def slice_(out: FakeCall, x: Expr, axis: int, start: Size | None, end: Size | None, step: Size) -> Expr:
    return sliced(x, axis, start, end, step)


@converts("select.int")
def select(out: FakeCall, x: Expr, axis: int, index: Size) -> Expr:
    return call("take", x, _integer(index), axis=axis % tensor(x).rank, mode="fast")


@converts("split split_with_sizes chunk unsafe_split unsafe_chunk unsafe_split_with_sizes")
def split(out: FakeCall, x: Expr, sizes: Any, axis: int) -> list[Expr]:
    parts, start = [], 0
    for index in range(len(out.fakes)):
        end: Any = _sum(start, out.shape_of(index)[axis])
        parts.append(sliced(x, axis, start, end))
        start = end
    return parts


@converts("unbind.int")
def unbind(out: FakeCall, x: Expr, axis: int) -> list[Expr]:
    return [select(out, x, axis, index) for index in range(len(out.fakes))]


@converts("cat concat concatenate")
def concatenate(out: FakeCall, parts: Sequence[Expr], axis: int) -> Expr:
    """PyTorch skips an empty vector, whatever the rank of the rest."""
    kept = [cast(each, out.dtype) for each in parts if tensor(each).shape != (0,)] or list(parts[:1])
    return kept[0] if len(kept) == 1 else call("concatenate", kept, axis=axis % tensor(kept[0]).rank)


@converts("stack")
def stack(out: FakeCall, parts: Sequence[Expr], axis: int) -> Expr:
    return call("stack", [cast(each, out.dtype) for each in parts], axis=axis % len(out.shape))


@converts("repeat")
def repeat(out: FakeCall, x: Expr, counts: Sequence[Size]) -> Expr:
    if extra := len(counts) - tensor(x).rank:
        x = call("expand_dims", x, axis=0, num_newaxis=extra)
    return call("tile", x, reps=counts) if is_static(counts) else call("dyn.tile", x, vector(*counts))


@converts("flip prims::rev")
def flip(out: FakeCall, x: Expr, axes: Sequence[int]) -> Expr:
    return reduce(lambda value, axis: call("reverse", value, axis=axis), axes, x)


@converts("roll")
def roll(out: FakeCall, x: Expr, shifts: Sequence[Size], axes: Sequence[int]) -> Expr:
    for shift, axis in zip(shifts, axes, strict=False):
        size = out.shape[axis]
        if not (isinstance(shift, int) and isinstance(size, int) and size):
            raise Unsupported
        if start := -shift % size:
            x = call("concatenate", [sliced(x, axis, start, size), sliced(x, axis, 0, start)], axis=axis)
    if not axes:
        raise Unsupported
    return x


@converts("tril")
def lower_triangle(out: FakeCall, x: Expr, diagonal: Size) -> Expr:
    return call("trilu", x, _integer(diagonal), upper=False)


@converts("triu")
def upper_triangle(out: FakeCall, x: Expr, diagonal: Size) -> Expr:
    return call("trilu", x, _integer(diagonal), upper=True)


@converts("pad")
def pad(out: FakeCall, x: Expr, widths: Sequence[Size], mode: str, value: Operand) -> Expr:
    """PyTorch lists the widths from the last axis back."""
    pairs = [[0, 0]] * (tensor(x).rank - len(widths) // 2) + [widths[i : i + 2] for i in range(0, len(widths), 2)][::-1]
    ours = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}.get(mode)
    if ours is None or (mode != "constant" and (not is_static(widths) or min(widths) < 0)):  # type: ignore[type-var]
        raise Unsupported
    fill = as_tensor(value or 0, out.dtype)
    if is_static(widths):
        return call("nn.pad", x, fill, pad_width=pairs, pad_mode=ours)
    return call("dyn.nn.pad", x, reshaped(vector(*(each for pair in pairs for each in pair)), len(pairs), 2), fill)


@converts("constant_pad_nd")
def pad_with_constant(out: FakeCall, x: Expr, widths: Sequence[Size], value: Operand) -> Expr:
    return pad(out, x, widths, "constant", value)


@converts("copy")
def copy(out: FakeCall, target: Expr, source: Operand) -> Expr:
    return broadcast_to(as_tensor(source, out.dtype), out.shape)


@converts("zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
@converts("prims::inductor_seeds prims::inductor_seed prims::inductor_lookup_seed")
def zeros(out: FakeCall) -> Expr:
    return filled(0, out.shape, out.dtype)


@converts("ones ones_like new_ones")
def ones(out: FakeCall) -> Expr:
    return filled(1, out.shape, out.dtype)


@converts("full full_like fill")
def full(out: FakeCall, like: Any, value: Operand) -> Expr:
    return filled(value, out.shape, out.dtype)


@converts("new_full")
def new_full(out: FakeCall, like: Expr, shape: Any, value: Operand) -> Expr:
    return filled(value, out.shape, out.dtype)


@converts("scalar_tensor")
def scalar_tensor(out: FakeCall, value: Operand) -> Expr:
    return as_tensor(value, out.dtype)


@converts("arange.default")
def count(out: FakeCall) -> Expr:
    return count_up(_integer(out.shape[0]))


@converts("arange.start")
def count_from(out: FakeCall, start: Operand) -> Expr:
    return arange(out, start, None, 1)


@converts("arange.start_step")
def arange(out: FakeCall, start: Operand, end: Operand, step: Operand) -> Expr:
    values = count(out)
    if not out.dtype.startswith(("int", "uint")):
        values = cast(values, "float64")
    elif any(is_float(each) if isinstance(each, Expr) else isinstance(each, float) for each in (start, step)):
        raise Unsupported
    if isinstance(step, Expr) or step != 1:
        values = call("multiply", values, as_tensor(step, dtype_of(values)))
    return call("add", values, as_tensor(start, dtype_of(values))) if isinstance(start, Expr) or start else values


@converts("prims::iota")
def iota(out: FakeCall, length: Size, start: Size, step: Size) -> Expr:
    return arange(out, start, None, step)


@converts("embedding")
def embedding(out: FakeCall, table: Expr, indices: Expr) -> Expr:
    return call("take", table, indices, axis=0, mode="fast")


@converts("index_select")
def index_select(out: FakeCall, x: Expr, axis: int, indices: Expr) -> Expr:
    return call("take", x, indices if tensor(indices).rank else reshaped(indices, 1), axis=axis, mode="fast")


def _cut_to(x: Expr, shape: Sequence[Size], own: Sequence[Size], but: int | None = None) -> Expr:
    """An index tensor may be smaller than its data along every axis."""
    for axis, (size, whole) in enumerate(zip(shape, own, strict=True)):
        x = x if axis == but or size is whole or size == whole else sliced(x, axis, 0, size)
    return x


@converts("gather")
def gather(out: FakeCall, x: Expr, axis: int, indices: Expr) -> Expr:
    if not tensor(x).rank or tensor(x).rank != tensor(indices).rank:
        raise Unsupported
    axis %= tensor(x).rank
    return call("gather", _cut_to(x, out.shape, out.argument_shape(0), axis), indices, axis=axis)


@converts("scatter.src scatter.value")
def scatter(out: FakeCall, x: Expr, axis: int, indices: Expr, source: Operand, reduction: str = "update") -> Expr:
    shape = out.argument_shape(2)
    if isinstance(source, Expr) and tensor(source).rank:
        updates = _cut_to(source, shape, out.argument_shape(3))
    else:
        updates = filled(source, shape, out.dtype)
    return call("scatter_elements", x, indices, updates, axis=axis, reduction=reduction)


@converts("scatter_add")
def scatter_add(out: FakeCall, x: Expr, axis: int, indices: Expr, source: Expr) -> Expr:
    return scatter(out, x, axis, indices, source, "add")


@converts("scatter_reduce.two")
def scatter_reduce(
    out: FakeCall, x: Expr, axis: int, indices: Expr, source: Expr, kind: str, includes_self: bool
) -> Expr:
    ours = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}.get(kind)
    if ours is None:
        raise Unsupported
    if not includes_self:  # Any of the updates to a place is a fit start for its largest or smallest.
        x = scatter(out, x, axis, indices, {"sum": 0, "prod": 1}.get(kind, source))
    return scatter(out, x, axis, indices, source, ours)


@converts("slice_scatter")
def slice_scatter(out: FakeCall, x: Expr, source: Expr, axis: int, start: Size, end: Size, step: Size) -> Expr:
    return with_updates(x, out.shape, sliced(positions(out.shape), axis, start, end, step), cast(source, out.dtype))


@converts("select_scatter")
def select_scatter(out: FakeCall, x: Expr, source: Expr, axis: int, index: Size) -> Expr:
    return with_updates(x, out.shape, select(out, positions(out.shape), axis, index), cast(source, out.dtype))


def _is_mask(indices: Expr | None) -> bool:
    return indices is not None and dtype_of(indices) in ("bool", "uint8")


@converts("index.Tensor _unsafe_index.Tensor")
def index(out: FakeCall, x: Expr, indices: Sequence[Expr | None]) -> Expr:
    """NumPy's advanced indexing. With a mask the size of the result depends on data, and PyTorch runs it."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(map(_is_mask, indices)):
        raise Unsupported
    axes = list(given)
    if len(given) == 1:
        return call("take", x, given[axes[0]], axis=axes[0], mode="fast")
    columns = [cast(each, "int64") for each in given.values()]
    whole = reduce(lambda left, right: call("add", left, right), columns)
    columns = [call("dyn.expand", each, shape_of(whole)) for each in columns]
    order = axes + [axis for axis in range(tensor(x).rank) if axis not in given]
    picked = call("gather_nd", x if order == sorted(order) else permute(out, x, order), call("stack", columns, axis=0))
    if axes == list(range(axes[0], axes[-1] + 1)):  # The new axes stand where neighbouring indices did.
        for done in range(axes[0]):
            picked = moved_axis(picked, tensor(whole).rank + done, done)
    return picked


@converts("index_put _unsafe_index_put")
def index_put(out: FakeCall, x: Expr, indices: Sequence[Expr | None], values: Expr, accumulates: bool) -> Expr:
    mask, values = indices[0], cast(values, out.dtype)
    if mask and len(indices) == 1 and _is_mask(mask) and tensor(values).size == 1:
        value, trailing = reshaped(values), tensor(x).rank - tensor(mask).rank
        mask = call("expand_dims", mask, axis=tensor(mask).rank, num_newaxis=trailing) if trailing else mask
        return call("where", cast(mask, "bool"), call("add", x, value) if accumulates else value, x)
    places = index(out, positions(out.shape), indices)
    return with_updates(x, out.shape, places, values, "add" if accumulates else "update")

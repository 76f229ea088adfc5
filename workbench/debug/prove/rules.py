"""How each operator that the prover sees into is read as a term.

A rule gives None unless it has shown that the call cannot fail, or has noted what it needs as an obligation.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.debug.prove.layouts import Move, Shape, size_of
from workbench.debug.prove.terms import TensorTerm, Terms
from workbench.ir import Attrs, Dim, TensorType, dim_max, dim_min, is_nonnegative
from workbench.op.elementwise import convert
from workbench.op.indexing import slice_bounds
from workbench.op.relations import axes_of, known_ints, listed_dims
from workbench.op.reshaping import layout_axes, permutation
from workbench.op.window import layout_order

_PAST_ANY_END = 2**31 - 1


class TypedTerm(NamedTuple):
    """A value of the program. Its type has a name for each size, where inference has `?`."""

    term: TensorTerm
    type: Any

    @property
    def shape(self) -> Shape:
        shape: Shape = self.type.dims
        return shape


class OperatorCall(NamedTuple):
    """One call. `result` is the type that its relation gives."""

    terms: Terms
    name: str
    attrs: Attrs
    result: Any


Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def reads(*names: str, table: dict[str, Rule] = RULES) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        table.update(dict.fromkeys(names, rule))
        return rule

    return add


def stretched(terms: Terms, term: TensorTerm, shape: Sequence[Dim], target: Sequence[Dim]) -> TensorTerm | None:
    """Broadcast, if it is sure to fit."""
    fits = len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))
    return terms.move(term, Move.broadcasting(shape, target)) if fits else None


def transposed(terms: Terms, data: TypedTerm, order: Sequence[int]) -> TypedTerm:
    shape = [data.shape[axis] for axis in order]
    return TypedTerm(terms.move(data.term, Move.transposing(data.shape, order)), TensorType(shape, data.type.dtype))


# Pointwise operators that have attributes, or operands of which only the type counts


@reads("cast", "cast_like")
def _cast(site: OperatorCall, data: TypedTerm, like: TypedTerm | None = None) -> TensorTerm:
    return site.terms.pointwise("cast", [data.term], [data.type.dtype, site.result.dtype])


def _bounded(site: OperatorCall, data: TypedTerm, *bounds: tuple[str, float]) -> TensorTerm:
    term, dtype = data.term, data.type.dtype
    for name, bound in bounds:
        term = site.terms.pointwise(
            name, [term, site.terms.filled(term.size, convert(np.array([bound]), dtype), dtype)], [dtype] * 3
        )
    return term


@reads("nn.relu")
def _relu(site: OperatorCall, data: TypedTerm) -> TensorTerm:
    return _bounded(site, data, ("maximum", 0.0))


@reads("clip")
def _clip(site: OperatorCall, data: TypedTerm) -> TensorTerm | None:
    if np.dtype(data.type.dtype).kind not in "fiu":
        return None
    return _bounded(site, data, ("minimum", site.attrs.a_max), ("maximum", site.attrs.a_min))


@reads("nn.bias_add")
def _bias_add(site: OperatorCall, data: TypedTerm, bias: TypedTerm) -> TensorTerm | None:
    axis = site.attrs.axis % len(data.shape)
    spread = stretched(site.terms, bias.term, bias.shape + (1,) * (len(data.shape) - 1 - axis), data.shape)
    if spread is None or bias.shape != (data.shape[axis],) or data.type.dtype == "bool":
        return None
    return site.terms.pointwise("add", [data.term, spread], [data.type.dtype] * 3)


@reads("nn.dropout")
def _dropout(site: OperatorCall, data: TypedTerm) -> list[TensorTerm]:
    return [data.term, site.terms.filled(data.term.size, 1, data.type.dtype)]


@reads("zeros", "ones", "zeros_like", "ones_like")
def _zeros_or_ones(site: OperatorCall, like: TypedTerm | None = None) -> TensorTerm:
    return site.terms.filled(site.result.size, int(site.name.startswith("ones")), site.result.dtype)


@reads("full", "full_like", "dyn.full")
def _full(site: OperatorCall, *args: TypedTerm) -> TensorTerm | None:
    fill = args[site.name == "full_like"]
    if site.name == "dyn.full" and not all(map(is_nonnegative, site.result.dims)):
        return None
    return stretched(site.terms, _cast(site, fill), (), site.result.dims)


# Moved data


@reads("copy", "reshape", "dyn.reshape", "reshape_like", "nn.batch_flatten", "expand_dims", "squeeze")
@reads("dyn.squeeze", "dyn.unsqueeze")
def _reshape(site: OperatorCall, data: TypedTerm, *rest: TypedTerm) -> TensorTerm | None:
    if site.name in ("dyn.squeeze", "dyn.unsqueeze") and known_ints(rest[0].type) is None:
        return None
    if "squeeze" in site.name and [dim for dim in data.shape if dim != 1] != [d for d in site.result.dims if d != 1]:
        return None
    codes = getattr(site.attrs, "newshape", None) or (rest and rest[0].type.value) or ()
    if -4 in codes and not all(isinstance(dim, int) for dim in _split_dims(data.shape, codes)):
        return None
    return data.term if site.result.size == data.term.size else None


def _split_dims(shape: Shape, codes: Sequence[Dim]) -> Shape:
    """Those that the code -4 may split, which it does without checking them."""
    before = list(codes[: codes.index(-4)])
    return shape[len(before) : len(before) + 1] if codes.count(-4) == 1 and not {-2, -3} & set(before) else shape


@reads("transpose")
def _transpose(site: OperatorCall, data: TypedTerm) -> TensorTerm:
    return transposed(site.terms, data, permutation(site.attrs.axes, len(data.shape))).term


@reads("broadcast_to", "broadcast_to_like", "dyn.broadcast_to", "dyn.expand")
def _broadcast(site: OperatorCall, data: TypedTerm, target: TypedTerm | None = None) -> TensorTerm | None:
    asked = (
        site.attrs.shape if target is None else target.shape if "like" in site.name else listed_dims(target.type, "")
    )
    if site.name.startswith("dyn.") and not all(map(is_nonnegative, asked)):
        return None
    allowed = (1,) if site.name == "dyn.expand" else ()
    if not all(a in (b, *allowed) for a, b in zip(asked[::-1], site.result.dims[::-1], strict=False)):
        return None
    return stretched(site.terms, data.term, data.shape, site.result.dims)


@reads("tile", "dyn.tile")
def _tile(site: OperatorCall, data: TypedTerm, counts: TypedTerm | None = None) -> TensorTerm | None:
    reps = list(site.attrs.reps if counts is None else listed_dims(counts.type, "reps"))
    rank = site.result.rank
    shape, reps = (1,) * (rank - len(data.shape)) + data.shape, [1] * (rank - len(reps)) + reps
    axes = [each for axis in range(rank) for each in ((None, reps[axis]), (axis, shape[axis]))]
    return site.terms.move(data.term, Move.arranging(shape, axes)) if all(map(is_nonnegative, reps)) else None


def _repeated(site: OperatorCall, data: TypedTerm, counts: dict[int, int]) -> TensorTerm:
    axes = [each for axis, size in enumerate(data.shape) for each in ((axis, size), (None, counts.get(axis, 1)))]
    return site.terms.move(data.term, Move.arranging(data.shape, axes))


@reads("repeat")
def _repeat(site: OperatorCall, data: TypedTerm) -> TensorTerm | None:
    axis, count = (site.attrs.axis or 0) % len(data.shape), site.attrs.repeats
    return _repeated(site, data, {axis: count}) if count > 0 else None


def _enlarged(site: OperatorCall, data: TypedTerm, axes: Sequence[int], scales: Sequence[float]) -> TensorTerm | None:
    """To the nearest element below. Only a power of two gives its positions exactly, at every size."""
    if not all(scale in (1, 2, 4, 8, 16) for scale in scales):
        return None
    return _repeated(site, data, {axis: int(scale) for axis, scale in zip(axes, scales, strict=True)})


@reads("nn.upsampling")
def _upsampling(site: OperatorCall, data: TypedTerm) -> TensorTerm | None:
    attrs = site.attrs
    if attrs.method != "nearest_neighbor" or attrs.align_corners:
        return None
    return _enlarged(site, data, layout_order(attrs.layout, "NCHW")[2:], [attrs.scale_h, attrs.scale_w])


@reads("dyn.image.resize")
def _resize(site: OperatorCall, data: TypedTerm, target: TypedTerm, roi: TypedTerm) -> TensorTerm | None:
    attrs, rank = site.attrs, len(data.shape)
    if (attrs.mode, attrs.coordinate_transformation_mode, attrs.nearest_mode) != ("nearest", "asymmetric", "floor"):
        return None
    if target.type.dtype != "float32" or target.type.value is None:
        return None
    return _enlarged(site, data, axes_of(attrs.axes or range(rank), rank), target.type.value)


@reads("reverse")
def _reverse(site: OperatorCall, data: TypedTerm) -> TensorTerm:
    axis = (site.attrs.axis or 0) % len(data.shape)
    return site.terms.move(data.term, Move.slicing(data.shape, axis, data.shape[axis] - 1, data.shape[axis], -1))


@reads("layout_transform")
def _layout_transform(site: OperatorCall, data: TypedTerm) -> TensorTerm | None:
    source, target = (
        [letter for letter, _ in layout_axes(each)] for each in (site.attrs.src_layout, site.attrs.dst_layout)
    )
    if not data.type.is_static:
        return None
    old, new = (sorted(each, key=lambda letter: (letter.upper(), letter.islower())) for each in (source, target))
    plain = transposed(site.terms, data, [source.index(letter) for letter in old])
    shape = [site.result.dims[target.index(letter)] for letter in new]
    return site.terms.move(plain.term, Move.transposing(shape, [new.index(letter) for letter in target]))


@reads("nn.depth_to_space", "nn.space_to_depth")
def _blocks(site: OperatorCall, data: TypedTerm) -> TensorTerm | None:
    attrs, block, is_depth_last = site.attrs, site.attrs.block_size, site.attrs.mode == "DCR"
    if attrs.layout != "NCHW":
        return None
    shape: Shape
    if site.name == "nn.space_to_depth":
        (batch, depth, *_), (height, width) = data.shape, site.result.dims[2:]
        order = (0, 3, 5, 1, 2, 4) if is_depth_last else (0, 1, 3, 5, 2, 4)
        shape, is_whole = (batch, depth, height, block, width, block), data.shape[2:] == (height * block, width * block)
    else:
        (batch, _, *image), depth = data.shape, site.result.dims[1]
        order = (0, 3, 4, 1, 5, 2) if is_depth_last else (0, 1, 4, 2, 5, 3)
        shape = (batch, block, block, depth, *image) if is_depth_last else (batch, depth, block, block, *image)
        is_whole = data.shape[1] == depth * block**2
    return site.terms.move(data.term, Move.transposing(shape, order)) if is_whole else None


@reads("strided_slice", "dyn.strided_slice")
def _slice(site: OperatorCall, data: TypedTerm, *bounds: TypedTerm) -> TensorTerm | None:
    attrs, term, shape = site.attrs, data.term, list(data.shape)
    if any(each.type.value is None for each in bounds):
        return None
    begin, end, strides = [each.type.value for each in bounds] or (attrs.begin, attrs.end, attrs.strides)
    for axis, (first, _, step) in slice_bounds(len(shape), begin, end, strides, attrs.slice_mode, attrs.axes).items():
        size = site.result.dims[axis]
        if not isinstance(step, int) or (start := _start(first, step, shape[axis])) is None:
            return None
        term, shape[axis] = site.terms.move(term, Move.slicing(shape, axis, start, size, step)), size
    return term


def _start(begin: Dim, step: int, length: Dim) -> Dim | None:
    """Of a slice that is not empty."""
    if isinstance(begin, int) and begin < 0:
        return begin + length if step < 0 else 0 if begin <= -_PAST_ANY_END else dim_max(begin + length, 0)
    if not is_nonnegative(begin):
        return None
    if step > 0:
        return begin
    return length - 1 if isinstance(begin, int) and begin >= _PAST_ANY_END else dim_min(begin, length - 1)


@reads("split")
def _split(site: OperatorCall, data: TypedTerm) -> list[TensorTerm] | None:
    axis = site.attrs.axis % len(data.shape)
    lengths = [each.dims[axis] for each in site.result.fields]
    if sum(lengths) != data.shape[axis] or not all(map(is_nonnegative, lengths)):
        return None
    starts = (sum(lengths[:index]) for index in range(len(lengths)))
    return [
        site.terms.move(data.term, Move.slicing(data.shape, axis, *each)) for each in zip(starts, lengths, strict=True)
    ]


@reads("take")
def _take(site: OperatorCall, data: TypedTerm, indices: TypedTerm) -> TensorTerm | None:
    """Of evenly spaced indices, which is a slice."""
    attrs, count = site.attrs, indices.term.size
    shape = (data.term.size,) if attrs.axis is None else data.shape
    axis = (attrs.axis or 0) % len(shape)
    if attrs.batch_dims or not isinstance(length := shape[axis], int):
        return None
    if attrs.mode == "fast" and _counts_up(indices.term):
        site.terms.obligations.add(("at most", count, length))
        return site.terms.move(data.term, Move.slicing(shape, axis, 0, count))
    if not (table := indices.term.table and indices.term.table.shaped((count,))) or table.data.size != count:
        return None
    places = [each + length * (each < 0 and attrs.mode != "clip") for each in table.data.tolist()]
    step = places[1] - places[0] if count > 1 else 1
    if (
        not step
        or places != list(range(places[0], places[-1] + step, step))
        or not 0 <= min(places) <= max(places) < length
    ):
        return None
    return site.terms.move(data.term, Move.slicing(shape, axis, places[0], count, step))


def _counts_up(term: TensorTerm) -> bool:
    is_range = term.kind == "opaque" and getattr(term.head[0], "name", None) == "arange"
    return is_range and (term.args[0].number, term.args[2].number, term.dtype) == (0, 1, "int64")


@reads("concatenate", "stack")
def _concatenate(site: OperatorCall, parts: tuple[TypedTerm, ...]) -> TensorTerm | None:
    dims, axis = site.result.dims, site.attrs.axis % site.result.rank
    rest = axis + (site.name == "concatenate")
    if any((each.shape[:axis], each.shape[rest:]) != (dims[:axis], dims[axis + 1 :]) for each in parts):
        return None
    return site.terms.join(size_of(dims[:axis]), [each.term for each in parts])


@reads("nn.pad", "dyn.nn.pad")
def _pad(site: OperatorCall, data: TypedTerm, *rest: TypedTerm) -> TensorTerm | None:
    """As joins, with the first axis outermost."""
    flat = known_ints(rest[0].type) if len(rest) > 1 else [each for pair in site.attrs.pad_width for each in pair]
    if flat is None or site.attrs.pad_mode != "constant" or min(flat, default=0) < 0:
        return None
    terms, term, shape = site.terms, data.term, list(data.shape)
    fill = _cast(site, rest[-1])
    for axis in reversed(range(len(shape))):
        widths = flat[2 * axis : 2 * axis + 2]
        sizes = (size_of((*shape[:axis], width, *shape[axis + 1 :])) for width in widths)
        first, last = ([terms.move(fill, Move.broadcasting((), (size,)))] if size != 0 else [] for size in sizes)
        term = terms.join(size_of(tuple(shape[:axis])), [*first, term, *last])
        shape[axis] += sum(widths)
    return term


@reads(*(f"nn.{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)), "nn.global_max_pool2d")
def _pool(site: OperatorCall, data: TypedTerm) -> TensorTerm | None:
    """Each channel is pooled on its own."""
    if not site.attrs.layout.startswith("NC") or site.attrs.out_layout not in ("", site.attrs.layout):
        return None
    what = site.name, site.attrs, data.shape[2:]
    if not all(isinstance(size, int) for size in data.shape[2:]):
        site.terms.obligations.add(what)
    head = what, size_of(data.shape[2:]), size_of(site.result.dims[2:])
    return site.terms.make("rows", head, [data.term], data.type.dtype, site.result.size)

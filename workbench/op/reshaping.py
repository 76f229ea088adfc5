"""Operators that give the same elements another shape or order."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from workbench.ir import ANY, Array, Attrs, Dim, DType, Fusion, Ints, TensorType, TupleType, product
from workbench.op.define import register
from workbench.op.relations import (
    agree,
    agree_shapes,
    axes_of,
    axis_of,
    fields_of,
    listed_dims,
    no_flops,
    require,
    same_dtype,
    with_dim,
)

_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def reshaped(shape: Sequence[Dim], codes: Sequence[Dim], allowzero: bool) -> list[Any]:
    """The shape that Relay's `newshape` codes give."""
    result: list[Dim] = []
    inferred: int | None = None
    source = 0
    carried_from: set[int] = set()  # The axes that codes carry over whole, and the axes that they become.
    carried_to: set[int] = set()
    pending = list(reversed(codes))
    while pending:
        code, first_source, first_result = pending.pop(), source, len(result)
        consumed = {_COPY: not allowzero, _MERGE: 2, _SPLIT: 1}.get(code, 0) if isinstance(code, int) else 0
        require(not consumed or source + consumed <= len(shape), f"the code {code} has no dimension left to use")
        if code == _COPY and not allowzero:
            result.append(shape[source])
        elif code == _INFER:
            require(inferred is None, "only one dimension can be -1")
            inferred = len(result)
            result.append(1)
        elif code == _COPY_REST:
            result += shape[source:]
            source = len(shape) - 1
        elif code == _MERGE:
            result.append(shape[source] * shape[source + 1])
            source += 1
        elif code == _SPLIT:
            require(len(pending) >= 2, "the code -4 needs two sizes after it")
            first, second = pending.pop(), pending.pop()
            require(first != second or first != _INFER, "the code -4 can infer only one of its sizes")
            result += [shape[source] // second if first == _INFER else first]
            result += [shape[source] // first if second == _INFER else second]
        else:
            require(not isinstance(code, int) or code >= 0, f"{code} is not a size or a code")
            result.append(code)
        source += 1
        if consumed or code == _COPY_REST:
            carried_from.update(range(first_source, source))
            carried_to.update(range(first_result, len(result)))
    if inferred is not None:
        # Sizes that stand on both sides cancel first, which also settles tensors with no elements.
        left = [dim for axis, dim in enumerate(shape) if axis not in carried_from]
        right = [dim for axis, dim in enumerate(result) if axis != inferred and axis not in carried_to]
        for dim in [dim for dim in right if dim != ANY]:
            if dim in left:
                left.remove(dim)
                right.remove(dim)
        require(product(right) != 0, "a size cannot be inferred beside a 0")
        result[inferred] = product(left) // product(right)
    agree(product(shape), product(result), "the numbers of elements")
    return result


@register(
    "reshape",
    lambda attrs, data: TensorType(reshaped(data.dims, attrs.newshape, attrs.allowzero), data.dtype),
    fusion=Fusion.INJECTIVE,
    moves_data=True,
)
def reshape(data: Array, *, newshape: Ints, allowzero: bool = False) -> Array:
    """In `newshape`, 0 copies a dimension, -1 infers one, -2 copies the rest, -3 merges two and -4 splits one."""
    return data.reshape(reshaped(data.shape, newshape, allowzero))


def _dyn_reshape_type(attrs: Attrs, data: TensorType, newshape: TensorType) -> TensorType:
    codes = listed_dims(newshape, "newshape")
    if data.shape is None:
        return TensorType([ANY if isinstance(code, int) and code <= 0 else code for code in codes], data.dtype)
    return TensorType(reshaped(data.dims, codes, attrs.allowzero), data.dtype)


@register("dyn.reshape", _dyn_reshape_type, fusion=Fusion.INJECTIVE, moves_data=True)
def dyn_reshape(data: Array, shape: Array, *, allowzero: bool = False, newshape: Ints | None = None) -> Array:
    """`reshape` to a shape that is computed. Relay's text also writes `newshape`, which is ignored."""
    return data.reshape(reshaped(data.shape, shape.ravel().tolist(), allowzero))


def _spliced(lhs: Sequence[Dim], rhs: Sequence[Dim], bounds: Sequence[int | None]) -> list[Any]:
    lhs_begin, lhs_end, rhs_begin, rhs_end = bounds
    tail = () if lhs_end is None else lhs[lhs_end:]
    shape = [*lhs[:lhs_begin], *rhs[rhs_begin:rhs_end], *tail]
    agree(product(lhs), product(shape), "the numbers of elements")
    return shape


@register(
    "reshape_like",
    lambda attrs, data, like: TensorType(_spliced(data.dims, like.dims, [*attrs.as_dict().values()]), data.dtype),
    fusion=Fusion.INJECTIVE,
    moves_data=True,
)
def reshape_like(
    data: Array,
    shape_like: Array,
    *,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Array:
    return data.reshape(_spliced(data.shape, shape_like.shape, [lhs_begin, lhs_end, rhs_begin, rhs_end]))


def _batch_flatten_type(attrs: Attrs, data: TensorType) -> TensorType:
    require(data.rank > 0, "a scalar has no batch axis")
    return TensorType([data.dims[0], product(data.dims[1:])], data.dtype)


@register("nn.batch_flatten", _batch_flatten_type, fusion=Fusion.INJECTIVE, moves_data=True)
def batch_flatten(data: Array) -> Array:
    return data.reshape(len(data), int(np.prod(data.shape[1:])))


def _expanded(shape: Sequence[Dim], axis: int, count: int) -> list[Any]:
    require(0 <= count <= 64, f"num_newaxis cannot be {count}")
    axis = axis_of(axis, len(shape) + 1)
    return [*shape[:axis], *[1] * count, *shape[axis:]]


@register(
    "expand_dims",
    lambda attrs, data: TensorType(_expanded(data.dims, attrs.axis, attrs.num_newaxis), data.dtype),
    fusion=Fusion.BROADCAST,
    moves_data=True,
)
def expand_dims(data: Array, *, axis: int, num_newaxis: int = 1) -> Array:
    return data.reshape(_expanded(data.shape, axis, num_newaxis))


def _squeeze_type(attrs: Attrs, data: TensorType) -> TensorType:
    if attrs.axis is None:
        is_known = all(isinstance(dim, int) for dim in data.dims)
        return TensorType([dim for dim in data.dims if dim != 1] if is_known else None, data.dtype)
    axes = axes_of(attrs.axis, data.rank)
    for axis in axes:
        agree(data.dims[axis], 1, f"axis {axis} and a squeezed axis")
    return TensorType([dim for axis, dim in enumerate(data.dims) if axis not in axes], data.dtype)


@register("squeeze", _squeeze_type, fusion=Fusion.INJECTIVE, moves_data=True)
def squeeze(data: Array, *, axis: Ints | None = None) -> Array:
    return data.squeeze(axis)


def permutation(axes: Ints | None, rank: int) -> list[int]:
    """A transpose's axes, counted from the front. None reverses them."""
    if not axes:
        return list(reversed(range(rank)))
    require(len(axes) == rank, f"there must be one axis for each dimension: {len(axes)} is not {rank}")
    return axes_of(axes, rank)


@register(
    "transpose",
    lambda attrs, data: TensorType([data.dims[axis] for axis in permutation(attrs.axes, data.rank)], data.dtype),
    fusion=Fusion.INJECTIVE,
    moves_data=True,
)
def transpose(data: Array, *, axes: Ints | None = None) -> Array:
    return data.transpose(permutation(axes, data.ndim))


def _reverse_type(attrs: Attrs, data: TensorType) -> TensorType:
    axis_of(attrs.axis or 0, data.rank)
    return data


@register("reverse", _reverse_type, fusion=Fusion.INJECTIVE, moves_data=True)
def reverse(data: Array, *, axis: int | None = None) -> Array:
    return np.flip(data, axis or 0)


def _concatenate_type(attrs: Attrs, data: TupleType) -> TensorType:
    tensors = fields_of(data)
    axis = axis_of(attrs.axis, tensors[0].rank)
    shape = with_dim(tensors[0].dims, axis, 0)
    for tensor in tensors[1:]:
        require(tensor.rank == len(shape), f"the ranks must agree: {len(shape)} is not {tensor.rank}")
        shape = agree_shapes(shape, with_dim(tensor.dims, axis, 0), "the tensors")
    return TensorType(with_dim(shape, axis, sum(tensor.dims[axis] for tensor in tensors)), same_dtype(*tensors))


@register("concatenate", _concatenate_type, fusion=Fusion.INJECTIVE, moves_data=True)
def concatenate(data: tuple[Array, ...], *, axis: int = 0) -> Array:
    return np.concatenate(data, axis)


def _stack_type(attrs: Attrs, data: TupleType) -> TensorType:
    tensors = fields_of(data)
    shape = list(tensors[0].dims)
    for tensor in tensors[1:]:
        shape = agree_shapes(shape, tensor.dims, "the tensors")
    shape.insert(axis_of(attrs.axis, len(shape) + 1), len(tensors))
    return TensorType(shape, same_dtype(*tensors))


@register("stack", _stack_type, fusion=Fusion.INJECTIVE, moves_data=True)
def stack(data: tuple[Array, ...], *, axis: int = 0) -> Array:
    return np.stack(data, axis)


def _split_type(attrs: Attrs, data: TensorType) -> TupleType:
    axis, cuts = axis_of(attrs.axis, data.rank), attrs.indices_or_sections
    length = data.dims[axis]
    if isinstance(cuts, int):
        require(0 < cuts <= 2**16, f"there cannot be {cuts} sections")
        require(
            not isinstance(length, int) or length % cuts == 0, f"{length} does not divide into {cuts} equal sections"
        )
        sizes = [length // cuts] * cuts
    else:
        require(all(a <= b for a, b in pairwise([0, *cuts])), f"the indices {list(cuts)} must ascend from 0")
        require(not isinstance(length, int) or max(cuts, default=0) <= length, f"the indices must not exceed {length}")
        sizes = [stop - start for start, stop in pairwise([0, *cuts, length])]
    return TupleType([TensorType(with_dim(data.dims, axis, size), data.dtype) for size in sizes])


@register("split", _split_type, fusion=Fusion.INJECTIVE, moves_data=True)
def split(data: Array, *, indices_or_sections: int | Ints, axis: int = 0) -> tuple[Array, ...]:
    return tuple(np.split(data, indices_or_sections, axis))


def layout_axes(layout: str) -> list[tuple[str, int | None]]:
    """`NCHW4c` as its letters, where a small letter is a block of the capital one's axis, with its size."""
    require(re.fullmatch(r"([A-Z]|[1-9]\d*[a-z])+", layout), f"{layout!r} is not a layout")
    axes = [(letter, int(size) if size else None) for size, letter in re.findall(r"(\d*)([A-Za-z])", layout)]
    letters = [letter for letter, _ in axes]
    require(len(set(letters)) == len(letters), f"{layout!r} repeats an axis")
    return axes


def _layout_transform_type(attrs: Attrs, data: TensorType) -> TensorType:
    source, target = layout_axes(attrs.src_layout), layout_axes(attrs.dst_layout)
    require(len(source) == data.rank, f"{attrs.src_layout} needs rank {len(source)}, not {data.rank}")
    sizes: dict[str, Dim] = {}
    for (letter, block), dim in zip(source, data.dims, strict=True):
        sizes[letter.upper()] = sizes.get(letter.upper(), 1) * (agree(dim, block, "a block's sizes") if block else dim)
    blocks = {letter.upper(): block for letter, block in target if block}
    same_axes = {letter for letter, block in target if not block} == sizes.keys() >= blocks.keys()
    require(same_axes, f"{attrs.src_layout} and {attrs.dst_layout} have different axes")
    for letter, block in blocks.items():
        size = sizes[letter]
        require(not isinstance(size, int) or size % block == 0, f"{size} does not divide into blocks of {block}")
    return TensorType([block or sizes[letter] // blocks.get(letter, 1) for letter, block in target], data.dtype)


@register("layout_transform", _layout_transform_type, fusion=Fusion.INJECTIVE, moves_data=True)
def layout_transform(data: Array, *, src_layout: str, dst_layout: str) -> Array:
    def alphabetical(letters: Sequence[str]) -> list[str]:
        return sorted(letters, key=lambda letter: (letter.upper(), letter.islower()))

    source, target = dict(layout_axes(src_layout)), dict(layout_axes(dst_layout))
    sizes = dict(zip(source, data.shape, strict=True))
    shape = [
        target[letter] or sizes[letter] * sizes.get(letter.lower(), 1) // (target.get(letter.lower()) or 1)
        for letter in alphabetical([*target])
    ]
    canonical = data.transpose([[*source].index(letter) for letter in alphabetical([*source])]).reshape(shape)
    return canonical.transpose([alphabetical([*target]).index(letter) for letter in target])


@register(
    "shape_of",
    lambda attrs, data: TensorType([data.rank], attrs.dtype or "int32"),
    values=lambda attrs, data: data.dims,
    flops=no_flops,
)
def shape_of(data: Array, *, dtype: DType | None = None) -> Array:
    return np.array(data.shape, dtype or "int32")

"""Constants, and the operators that only change a tensor's shape or order."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from workbench.formats.onnx.converters.build import (
    HALF_DTYPES,
    Unsupported,
    along,
    call,
    cast,
    count_up,
    dtype_named,
    dtype_of,
    ints,
    item,
    literal_list,
    reshaped,
    shape_of,
    size_of,
    static_if_known,
    static_if_literal,
    tensor,
    vector,
)
from workbench.formats.onnx.converters.registry import NodeSite, converts
from workbench.formats.onnx.types import array_from_proto
from workbench.ir import Constant, Expr, TensorType, product


def _constant_of(proto: Any) -> Constant:
    if (array := array_from_proto(proto)) is None:
        raise Unsupported
    return Constant(array)


@converts("Constant")
def constant(**attributes: Any) -> Expr:
    [(name, value)] = attributes.items()
    if name in ("value", "sparse_value"):
        return _constant_of(value)
    dtype = {"value_int": "int64", "value_float": "float32", "value_string": "str"}[name.removesuffix("s")]
    return Constant(np.array(value, dtype))


@converts("ConstantOfShape")
def constant_of_shape(shape: Expr, *, value: Any = None) -> Expr:
    fill = Constant(np.zeros((), np.float32)) if value is None else reshaped(_constant_of(value))
    if (sizes := literal_list(shape)) is not None:
        return call("full", fill, shape=sizes, dtype=dtype_of(fill))
    return call("dyn.full", fill, shape, dtype=dtype_of(fill))


@converts("Identity", takes_any_type=True)
def identity(x: Expr, *, site: NodeSite) -> Expr:
    return call("copy", x) if site.is_users and isinstance(x.known_type, TensorType) else x


@converts("OptionalGetElement")
def optional_get_element(x: Expr) -> Expr:
    return call("copy", x)


@converts("OptionalHasElement")
def optional_has_element(x: Expr | None = None) -> Expr:
    return Constant(np.array(x is not None))


@converts("Shape")
def shape(data: Expr, *, start: int = 0, end: int | None = None) -> Expr:
    return shape_of(data, start, end)


@converts("Size")
def size(data: Expr) -> Expr:
    return call("prod", shape_of(data))


@converts("Reshape")
def reshape(data: Expr, shape: Expr, *, allowzero: int = 0) -> Expr:
    if (sizes := literal_list(shape)) is None:
        return call("dyn.reshape", data, shape, allowzero=allowzero)
    if min(sizes, default=0) < -1:  # Relay would read these as codes.
        raise Unsupported
    return call("reshape", data, newshape=sizes, allowzero=allowzero)


@converts("Flatten")
def flatten(data: Expr, *, axis: int = 1) -> Expr:
    type_ = tensor(data)
    if axis == 1:
        return call("nn.batch_flatten", data)
    if type_.shape is not None:
        if abs(axis) > type_.rank:
            raise Unsupported
        sizes = [product(type_.dims[:axis]), product(type_.dims[axis:])]
        known = [each if isinstance(each, int) else -1 for each in sizes]
        if sorted(known) not in ([-1, -1], [-1, 0]):
            return call("reshape", data, newshape=known, allowzero=0 in known)
    rows, columns = (call("prod", shape_of(data, *bounds)) for bounds in ((0, axis), (axis, None)))
    return call("dyn.reshape", data, vector(rows, columns), allowzero=True)


@converts("Squeeze")
def squeeze(data: Expr, computed: Expr | None = None, *, axes: Any = None) -> Expr:
    if not axes and (computed is None or tensor(computed).size == 0):
        return call("squeeze", data)
    return static_if_known(call("dyn.squeeze", data, computed or ints(axes)))


@converts("Unsqueeze")
def unsqueeze(data: Expr, computed: Expr | None = None, *, axes: Any = None) -> Expr:
    return static_if_known(call("dyn.unsqueeze", data, computed or ints(axes)))


@converts("Transpose")
def transpose(data: Expr, *, perm: Any = None) -> Expr:
    return call("transpose", data, axes=perm)


@converts("Concat")
def concat(*inputs: Expr, axis: int) -> Expr:
    # Exporters write an empty vector for a tensor that has no rank yet, and ONNX Runtime skips it.
    kept = [each for each in inputs if tensor(each).shape != (0,)]
    has_higher_rank = any(len(tensor(each).shape or ()) > 1 for each in kept)
    return call("concatenate", kept if has_higher_rank else list(inputs), axis=axis)


@converts("Split")
def split_(
    data: Expr, computed: Expr | None = None, *, site: NodeSite, axis: int = 0, split: Any = None, num_outputs: int = 0
) -> list[Expr]:
    count, sizes = len(site.node.output), split or literal_list(computed)
    length = None if tensor(data).shape is None else tensor(data).dims[axis]
    if num_outputs not in (0, count) or (sizes and len(sizes) != count):
        raise Unsupported
    if sizes:
        if isinstance(length, int) and sum(sizes) != length:
            raise Unsupported
        parts = call("split", data, indices_or_sections=list(itertools.accumulate(sizes))[:-1], axis=axis)
    elif computed is not None and tensor(computed).size != 0:
        each_size = [call("strided_slice", computed, begin=[index], end=[index + 1]) for index in range(count)]
        return _cut(data, axis, each_size)
    elif not num_outputs or (isinstance(length, int) and length % count == 0):
        parts = call("split", data, indices_or_sections=count, axis=axis)
    elif isinstance(length, int):
        cuts = [min(index * -(-length // count), length) for index in range(1, count)]
        parts = call("split", data, indices_or_sections=cuts, axis=axis)
    else:
        return _cut(data, axis, [call("divide", call("add", vector(size_of(data, axis)), count - 1), count)] * count)
    return [item(parts, index) for index in range(count)]


def _cut(data: Expr, axis: int, sizes: list[Expr]) -> list[Expr]:
    bounds = [ints([0]), *itertools.accumulate(sizes, partial(call, "add"))]
    return [call("dyn.strided_slice", data, *pair, ints([1]), axes=[axis]) for pair in itertools.pairwise(bounds)]


@converts("Expand")
def expand(data: Expr, shape: Expr) -> Expr:
    return static_if_literal("dyn.expand", data, shape)


@converts("Tile")
def tile(data: Expr, repeats: Expr) -> Expr:
    counts = literal_list(repeats)
    return call("dyn.tile", data, repeats) if counts is None else call("tile", data, reps=counts)


@converts("Range")
def range_(start: Expr, limit: Expr, delta: Expr, *, stash_type: int = 1) -> Expr:
    dtype = dtype_of(start)
    working = dtype_named(stash_type) if dtype in HALF_DTYPES else dtype
    return cast(call("arange", *(cast(each, working) for each in (start, limit, delta)), dtype=working), dtype)


@converts("EyeLike")
def eye_like(like: Expr, *, dtype: int = 0, k: int = 0) -> Expr:
    rows, columns = along(count_up(size_of(like, 0)), 0, 2), count_up(size_of(like, 1))
    return cast(call("equal", call("subtract", columns, rows), k), dtype_named(dtype) if dtype else dtype_of(like))


def _blocks(name: str, /, data: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    return call(name, data, block_size=blocksize, mode=mode)


converts("DepthToSpace")(partial(_blocks, "nn.depth_to_space"))
converts("SpaceToDepth")(partial(_blocks, "nn.space_to_depth"))

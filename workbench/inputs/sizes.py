"""Choosing the dynamic sizes of a program's inputs: first some that it accepts, then others, one size at a time."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from workbench.analysis.dataflow import Dataflow
from workbench.interpreter.values import Value
from workbench.ir import (
    ANY,
    Call,
    Op,
    RelationError,
    SymbolicDim,
    TensorType,
    Type,
    dim_names,
    map_leaves,
    substitute_dim,
    tensor_types,
    types_within,
)
from workbench.ir.dims import named_dim
from workbench.op.result_type import result_type

Sizes = Mapping[str, int]
"""By name. Each `?` has a name of its own, and so has the rank of a tensor whose rank is not known."""

RANK = "? rank"
_ACCOMMODATING = 20_160  # Larger than any window, and a multiple of the usual strides.
_DISTINCT = (3, 5, 4, 7, 6)


class SizeSpace:
    """The sizes that inputs of these types may have."""

    def __init__(self, types: Sequence[Type], forced: Sizes) -> None:
        numbers = itertools.count()

        def named(leaf: Type) -> Type:
            if not isinstance(leaf, TensorType) or leaf.shape is None or ANY not in leaf.shape:
                return leaf
            return TensorType([named_dim(f"?{next(numbers)}") if d == ANY else d for d in leaf.dims], leaf.dtype)

        self.types, self._forced = [map_leaves(each, named) for each in types], forced
        self._axes: dict[str, int] = {}  # Each name, with the axis on which it first appears. A vector has no batch.
        tensors = [part for each in self.types for part in types_within(each) if isinstance(part, TensorType)]
        for tensor in tensors:
            for axis, dim in enumerate(tensor.dims if tensor.shape else ()):
                for name in dim_names(dim):
                    self._axes.setdefault(name, axis if tensor.rank > 1 else 1)
        self._has_unknown_rank = any(each.shape is None for each in tensors)

    def shape(self, tensor: TensorType, sizes: Sizes) -> tuple[int, ...]:
        if tensor.shape is None:
            return tuple(sizes.get(f"{RANK} {axis}", 2) for axis in range(sizes.get(RANK, 1)))
        found = (sizes[str(dim)] if str(dim) in sizes else substitute_dim(dim, sizes) for dim in tensor.dims)
        return tuple(max(dim, 0) if isinstance(dim, int) else 2 for dim in found)

    def of_sample(self, values: Sequence[Value]) -> Sizes:
        sizes = dict(self._uniform(1, 1))
        for type_, value in zip(self.types, values, strict=True):
            if isinstance(type_, TensorType) and isinstance(value, np.ndarray):
                if type_.shape is None:
                    sizes |= {RANK: value.ndim, **{f"{RANK} {axis}": size for axis, size in enumerate(value.shape)}}
                pairs = zip(type_.shape or (), value.shape, strict=False)
                sizes |= {str(dim): size for dim, size in pairs if isinstance(dim, SymbolicDim)}
        return sizes

    def at_random(self, random: np.random.Generator) -> Sizes:
        return {name: int(random.integers(1, 6)) for name in self._axes}

    def starts(self) -> Iterator[Sizes]:
        """Sizes to try until the program accepts one. Those that tell most come first: no two alike, and none 1."""
        inner = [name for name, axis in self._axes.items() if axis]
        distinct = dict(zip(inner, itertools.cycle(_DISTINCT)))
        wide = dict(zip(inner, itertools.cycle((8, 16, 24))))
        plain = [self._uniform(2, 3, 2) | distinct, self._uniform(2, 3, 2), self._uniform(3, 8, 3) | wide]
        plain += [self._uniform(4, 4), self._uniform(1, 1, 1), *(self._uniform(1, n) for n in (3, 16, 32, 64, 224))]
        # A size that seems forced may also broadcast from 1, or matter only in a branch that is never taken.
        yield from _distinct([*({**each, **self._forced} for each in plain), *plain])

    def variations(self, base: Sizes, lengths: Sequence[int]) -> Iterator[Sizes]:
        """Sizes near some that the program accepts: 1, unlike the others, 0, and on both sides of each of `lengths`.

        Each size changes alone, and then with those that equal it, since the program may tie them together.
        """
        base = {name: size for name, size in base.items() if name in self._axes or name.startswith(RANK)}
        alike = [[other for other in self._axes if base[other] == base[name]] for name in self._axes]
        groups = [*([name] for name in self._axes), *alike]

        def changes() -> Iterator[Sizes]:
            yield dict.fromkeys(self._axes.keys() - self._forced.keys(), 1)
            yield from (dict.fromkeys(group, length + 1) for length in lengths[:2] for group in groups)
            yield from (dict.fromkeys(group, 1) for group in groups)
            yield from (dict.fromkeys(group, 2 * base[group[0]] + 1) for group in groups)
            yield from (dict.fromkeys(group, 0) for group in groups)
            yield from (dict.fromkeys(group, 2 * base[group[0]]) for group in groups)
            yield from itertools.islice(self.starts(), 4)
            for length in lengths:
                for size in (length + 1, length, length - 1, 2 * length + 1):
                    yield from (dict.fromkeys(group, size) for group in groups)

        yield from itertools.islice(_distinct(itertools.chain([base], ({**base, **c} for c in changes()))), 1, None)

    def _uniform(self, batch: int, other: int, rank: int = 4) -> dict[str, int]:
        sizes = {name: other if axis else batch for name, axis in self._axes.items()}
        if self._has_unknown_rank:
            sizes |= {RANK: rank, **{f"{RANK} {axis}": other if axis else batch for axis in range(rank)}}
        return sizes


def _distinct(choices: Iterable[Sizes]) -> Iterator[Sizes]:
    seen = set()
    for sizes in choices:
        if (key := frozenset(sizes.items())) not in seen:
            seen.add(key)
            yield sizes


def find_forced_sizes(flow: Dataflow) -> dict[str, int]:
    """Named sizes that some call accepts at one value only, as a convolution does its input's channels."""
    forced: dict[str, int] = {}
    seen = set()  # The layers of a deep network repeat the same few calls.
    for node in flow.nodes:
        if not (isinstance(node, Call) and isinstance(node.op, Op)) or node.op_name == "opaque":
            continue
        if (form := (node.op, node.attrs, *(expr.checked_type for expr in (*node.args, node)))) in seen:
            continue
        seen.add(form)
        tensors = [each for expr in (*node.args, node) for each in tensor_types(expr.checked_type) or ()]
        dims = [dim for each in tensors for dim in each.shape or ()]
        known = sorted({dim for dim in dims if isinstance(dim, int)}, reverse=True)
        candidates = [*known, *(size * getattr(node.attrs, "groups", 1) for size in known)]
        for name in sorted({name for dim in dims if isinstance(dim, SymbolicDim) for name in dim_names(dim)}):
            if name in forced or _accepts(node, {**forced, name: _ACCOMMODATING}):
                continue
            if not all(_accepts(node, {**forced, name: size}) for size in (2, 3)):  # Or it only has an upper limit.
                forced.update([(name, size) for size in candidates if _accepts(node, {**forced, name: size})][:1])
    return forced


def _accepts(call: Call, sizes: dict[str, int]) -> bool:
    def sized(leaf: Type) -> Type:
        if not isinstance(leaf, TensorType) or leaf.shape is None or leaf.is_static:
            return leaf
        return TensorType([substitute_dim(dim, sizes) for dim in leaf.dims], leaf.dtype)

    assert isinstance(call.op, Op)
    try:
        result_type(call.op, call.attrs, [map_leaves(arg.checked_type, sized) for arg in call.args])
    except RelationError:
        return False
    return True

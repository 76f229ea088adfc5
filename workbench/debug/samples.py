"""Seeded inputs for a program: ordinary ones first, then those that expose faults."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.debug.flow import Flow
from workbench.debug.roles import Role, find_numbers, find_roles
from workbench.debug.sizes import find_forced_sizes, find_lengths
from workbench.interpreter.values import ConstructorValue, Value
from workbench.ir import (
    UNKNOWN_DTYPE,
    Array,
    SymbolicDim,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
    as_dim,
    dim_names,
    is_static,
    scalar_type,
    substitute_dim,
    substitute_types,
    types_within,
)
from workbench.limits import limits

# The most telling come first, since a large model gets only the first few.
STYLES = (
    "random", "mixed", "negative", "large", "zero", "tied", "small", "positive", "constant", "equal", "huge",
    "extreme", "tiny", "nonzero", "highest", "lowest",
)  # fmt: skip
_SCALES = {"large": 30.0, "small": 1e-2, "huge": 1e4, "tiny": 1e-6, "extreme": 1e8}
_MANY_INPUTS = 8
_NUMBERS_TRIED = 32
_DATA_NODES = 12
_GIVEN_SHAPES = 2
_WORKING_BYTES = 8  # Of an element while it is being made up.


class NoInputs(Exception):
    """No value can be made up for a parameter. Its text says why."""


@dataclass(frozen=True)
class Sizes:
    """A choice of dynamic sizes: for leading axes, for the others, and how much each further name adds."""

    batch: int
    other: int
    spread: int = 0
    rank: int = 2
    keeps_forced: bool = True
    """Whether names that seem to have only one possible size get that one."""


_SIZES = [
    Sizes(2, 3, spread=2), Sizes(1, 1, rank=1), Sizes(3, 8, spread=8, rank=3), Sizes(4, 4, rank=4),
    *(Sizes(1, size, rank=4) for size in (3, 16, 32, 64, 224)),
]  # fmt: skip


@dataclass
class Sample:
    values: list[Value]
    style: str
    did_run: bool = False
    """Set by whoever tries it, so that later samples keep to sizes that the program accepts."""

    @property
    def is_hostile(self) -> bool:
        return self.style not in ("given", "random")


class Sampler:
    """Inputs of these `types` for a program. It aims at the numbers and lengths written in the programs `edges_of`."""

    def __init__(self, flow: Flow, types: Sequence[Type], edges_of: Sequence[Flow] = ()) -> None:
        self._module, self._types = flow.module, types
        self._roles, self._forced = find_roles(flow), find_forced_sizes(flow)
        self._numbers, self._lengths = find_numbers(edges_of) or [1], find_lengths(edges_of)
        self._seeds = itertools.count()
        self._random = np.random.default_rng(0)
        tensors = [part for each in types for part in types_within(each) if isinstance(part, TensorType)]
        self._names: dict[str, int] = {}  # Each named size, with the axis on which it first appears.
        for tensor in tensors:
            for axis, dim in enumerate(tensor.shape or ()):
                for name in dim_names(as_dim(dim)):
                    self._names.setdefault(name, axis if tensor.rank > 1 else 1)

    def samples(self, given: Sequence[Sample]) -> Iterator[Sample]:
        """The user's, and then made-up ones without end."""
        yield from given
        if not self._types:
            yield from [] if given else [Sample([], "random")]
            return
        shapes: list[Sizes | Sample] = [sample for sample in given[:_GIVEN_SHAPES] if sample.did_run]
        candidates = _SIZES[:1] if all(map(is_static, self._types)) else _SIZES
        # A size that seems forced may also broadcast from 1, or matter only in a branch that is never taken.
        free = [replace(each, keeps_forced=False) for each in candidates[1:]] if self._forced else []
        candidates = [*candidates, *free]
        for sizes in candidates:
            yield (sample := self._sample(sizes, "random"))
            if sample.did_run:
                shapes.append(sizes)
                break
        untried = candidates[candidates.index(sizes) + 1 :][:3] + free[:1]
        shapes = shapes or [candidates[0]]
        long = [] if len(candidates) == 1 else [each for n in self._lengths[-2:] for each in (Sizes(n, 3), Sizes(1, n))]
        for turn, style in enumerate(self._styles()):
            yield self._sample(shapes[turn % len(shapes)], style, obeys_roles=turn < len(STYLES) or turn % 4 > 0)
            if untried and turn % 2:
                yield (sample := self._sample(sizes := untried.pop(0), "random"))
                shapes += [sizes] if sample.did_run else []
            if long and turn >= len(STYLES):  # They are costly, so they come late and once.
                yield self._sample(long.pop(), "long")

    def with_nonfinite(self, sample: Sample) -> Sample:
        """A copy with NaN and infinities among its floats."""

        def spoiled(value: Value) -> Value:
            if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
                return value
            copy = value.copy()
            copy.reshape(-1)[:3] = [np.nan, np.inf, -np.inf][: copy.size]
            return copy

        return Sample([spoiled(value) for value in sample.values], "nonfinite")

    def _styles(self) -> Iterator[Any]:
        """A style is a name, a number for every input to be, or None for a style of its own for each tensor."""
        yield from STYLES[1:]
        for number in [*self._numbers[:_NUMBERS_TRIED], *itertools.repeat("constant", 4)]:
            yield from (number, None)
        yield from itertools.cycle([None, "constant", None, "mixed", None, "tied"])

    def _sample(self, shapes: Sizes | Sample, style: Any, obeys_roles: bool = True) -> Sample:
        self._random = random = np.random.default_rng(next(self._seeds))
        shared = random.integers(1, 4) * random.choice([-1, 1])
        values = []
        for index, (type_, role) in enumerate(zip(self._types, self._roles, strict=True)):
            # Where weights are inputs, making them all hostile at once would only overflow.
            is_data = len(self._types) <= _MANY_INPUTS or index == 0 or random.random() < 2 / len(self._types)
            its_style = "random" if not is_data else shared.item() if style == "equal" else style
            if isinstance(shapes, Sample) and isinstance(example := shapes.values[index], np.ndarray):
                if example.dtype.kind != "f" and role.index_bound is None and random.random() < 0.5:
                    values.append(example)  # It may be a shape or a count that nothing else would replace.
                    continue
                type_ = TensorType.of(example)
            sizes = shapes if isinstance(shapes, Sizes) else _SIZES[0]
            values.append(self._value(type_, sizes, its_style, role if obeys_roles else Role(), [_DATA_NODES]))
        return Sample(values, style if isinstance(style, str) else "mixed" if style is None else "constant")

    def _value(self, type_: Type, sizes: Sizes, style: Any, role: Role, nodes_left: list[int]) -> Value:
        if isinstance(type_, TensorType | TypeVar):
            tensor = type_ if isinstance(type_, TensorType) else scalar_type("int32")
            dtype = np.dtype("float32" if tensor.dtype == UNKNOWN_DTYPE else tensor.dtype)
            shape = self._shape(tensor, sizes)
            if (size := math.prod(shape) * _WORKING_BYTES) > limits.tensor_bytes:
                raise NoInputs(f"making up {type_} takes {size:,} bytes: {limits.explain('tensor_bytes')}")
            return self._tensor(shape, dtype, self._random.choice(STYLES) if style is None else style, role)
        if isinstance(type_, TupleType):
            return tuple(self._value(field, sizes, style, Role(), nodes_left) for field in type_.fields)
        if not isinstance(type_, TypeCall) or nodes_left[0] < -_DATA_NODES * 4:
            raise NoInputs(f"no value of type {type_} can be made up")
        definition = self._module.type_definitions[str(type_.func)]
        by_depth = sorted(definition.constructors, key=lambda each: sum(map(_holds_data, each.inputs)))
        if not by_depth:
            raise NoInputs(f"{type_} has no values")
        nodes_left[0] -= 1
        is_recursive = any(map(_holds_data, by_depth[-1].inputs))
        if nodes_left[0] <= 0 or style == "zero":
            constructor = by_depth[0] if is_recursive else by_depth[self._random.integers(len(by_depth))]
        else:
            odds = np.array([4.0 if any(map(_holds_data, each.inputs)) else 1.0 for each in by_depth])
            constructor = by_depth[self._random.choice(len(by_depth), p=odds / odds.sum())]
        arguments = dict(zip(definition.type_vars, type_.args, strict=True))
        fields = [substitute_types(each, arguments) for each in constructor.inputs]
        return ConstructorValue(constructor, [self._value(each, sizes, style, Role(), nodes_left) for each in fields])

    def _shape(self, tensor: TensorType, sizes: Sizes) -> tuple[int, ...]:
        inner = [name for name, axis in self._names.items() if axis]
        named = dict.fromkeys(self._names, sizes.batch)
        named.update({name: sizes.other + sizes.spread * (index % 3) for index, name in enumerate(inner)})
        named.update(self._forced if sizes.keeps_forced else {})
        dims = [as_dim(None)] * sizes.rank if tensor.shape is None else tensor.dims
        found = [substitute_dim(dim, named) if isinstance(dim, SymbolicDim) else dim for dim in dims]
        return tuple(
            max(dim, 0) if isinstance(dim, int) else sizes.other if axis or len(found) == 1 else sizes.batch
            for axis, dim in enumerate(found)
        )

    def _tensor(self, shape: tuple[int, ...], dtype: np.dtype[Any], style: Any, role: Role) -> Array:
        random = self._random
        if dtype.kind == "b" or (role.is_mask and style != "extreme"):
            mask = np.asarray(random.random(shape) < {"zero": 0, "positive": 1, "large": 1}.get(style, 0.6))
            if shape and shape[-1] and role.is_mask:
                mask[..., 0] = True  # Attending to nothing has no agreed meaning.
            return mask.astype(dtype)
        make: Callable[..., Array] = self._floats if dtype.kind == "f" else self._integers
        values = np.asarray(make(shape, dtype, style))
        if role.is_weight and len(shape) > 1 and values.size:
            values = values * math.sqrt(shape[0] / values.size)
        if role.is_nonnegative:
            values = np.abs(values) + (0.5 if dtype.kind == "f" and style == "random" else 0)
        if role.index_bound and dtype.kind != "f":
            edges = random.choice([0, role.index_bound - 1], shape)
            values = {"random": random.integers(role.index_bound, size=shape), "extreme": edges}.get(style, values)
            values = np.asarray(values).astype(np.int64) % role.index_bound
        if dtype.kind == "f":
            largest = float(np.finfo(dtype).max) / 4
            values = np.clip(values, -largest, largest)
        return np.asarray(values).astype(dtype)

    def _floats(self, shape: tuple[int, ...], dtype: np.dtype[Any], style: Any) -> Any:
        random = self._random
        if not isinstance(style, str):
            return np.full(shape, float(style))
        normal = np.asarray(random.standard_normal(shape, dtype=np.float32), dtype=np.result_type(dtype, np.float32))
        match style:
            case "zero":
                return np.zeros(shape)
            case "positive" | "negative":
                return np.abs(normal) * (1 if style == "positive" else -1)
            case "highest" | "lowest":
                return np.abs(normal) * (100 if style == "highest" else -100)
            case "tied" | "equal":
                return np.asarray(random.integers(-4, 5, shape) / 2)
            case "constant":
                numbers = np.array(self._numbers[:_NUMBERS_TRIED], dtype=np.float64)
                return np.asarray(random.choice(numbers, shape) * random.choice([1, 1, 1, -1, 0.5, 2], shape))
            case "mixed":
                return np.choose(random.integers(4, size=shape), [normal, 0 * normal, np.round(normal), 8 * normal])
        return normal * _SCALES.get(style, 1.0)

    def _integers(self, shape: tuple[int, ...], dtype: np.dtype[Any], style: Any) -> Array:
        random, info = self._random, np.iinfo(dtype)
        if not isinstance(style, str):
            pool = [int(style)]
        elif style == "constant":
            numbers = [int(number) for number in self._numbers[:_NUMBERS_TRIED]]
            pool = [number + offset for number in numbers for offset in (0, 0, 1, -1)]
        elif style in ("highest", "lowest"):
            pool = [info.max if style == "highest" else info.min]
        elif style == "extreme":
            pool = [info.min, info.min + 1, -1, 0, 1, info.max - 1, info.max]
        else:
            pool = list(_INTEGERS.get(style, range(-9, 10)))
        fitting = [number for number in pool if info.min <= number <= info.max] or [info.max]
        return np.asarray(random.choice(np.array(fitting, dtype=dtype), shape))


_INTEGERS: dict[str, Sequence[int]] = {
    "random": range(1, 8),
    "negative": range(-9, 0),
    "positive": range(1, 13),
    "large": range(-100, 128),
    "huge": range(-70_001, 70_000, 997),
    "zero": [0],
    "tied": range(-1, 3),
    "small": range(4),
    "tiny": [-1, 1],
    "nonzero": [*range(-20, 0), *range(1, 21)],
}


def _holds_data(type_: Type) -> bool:
    return any(isinstance(part, TypeCall) for part in types_within(type_))

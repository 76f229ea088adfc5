"""Seeded inputs for a program: ordinary ones first, then those that expose faults."""

import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.analysis import infer_types
from workbench.analysis.dataflow import Dataflow
from workbench.errors import LimitError, WorkbenchError
from workbench.inputs.literals import Literals
from workbench.inputs.roles import InputRole, find_roles
from workbench.inputs.sizes import Sizes, SizeSpace, find_forced_sizes
from workbench.inputs.tensors import STYLES, AllEqual, Style, make_tensor
from workbench.interpreter.probes import Budget, Probe
from workbench.interpreter.values import ConstructorValue, Value
from workbench.ir import (
    UNKNOWN_DTYPE,
    FuncType,
    OpaqueType,
    Program,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
    as_module,
    scalar_type,
    substitute_types,
    types_within,
)
from workbench.limits import limits
from workbench.numerics.comparison import tensors_in
from workbench.numerics.dtypes import is_float

MOST_FAILED_TRIALS = 24
_MANY_INPUTS = 8
_DATA_NODES = 12
_GIVEN_SHAPES = 2
_WORKING_BYTES = 8  # Of an element while it is being generated.


class NoInputs(WorkbenchError):
    """No value can be generated for a parameter."""


@dataclass
class Sample:
    """A value for each parameter of `main`."""

    values: list[Value]
    style: str
    """`"given"` for the user's own, `"random"` for ordinary values, and `"resized"` for those at telling sizes."""
    did_run: bool = False
    """Set by whoever tries it, so that later samples keep to sizes that the program accepts."""

    @property
    def is_given(self) -> bool:
        return self.style == "given"

    @property
    def is_adversarial(self) -> bool:
        return self.style not in ("given", "random", "resized")


@dataclass
class _Draw:
    """How one parameter's value is being made."""

    sizes: Sizes
    style: Style | None
    """None for a style of its own for each tensor."""
    random: np.random.Generator
    role: InputRole = field(default_factory=InputRole)
    data_nodes_left: int = _DATA_NODES


class InputGenerator:
    """Inputs for a program's `main`, of its parameters' types or of narrower `types`."""

    def __init__(self, flow: Dataflow, types: Sequence[Type] | None = None, given: Sequence[Sample] = ()) -> None:
        self._module, self._given = flow.module, given
        types = [param.checked_type for param in flow.module["main"].params] if types is None else types
        self.roles = find_roles(flow, [sample.values for sample in given])
        self._space = SizeSpace(types, find_forced_sizes(flow))
        self._seeds = itertools.count()
        self.literals = Literals()
        """To aim at. Set it at any time before the ordinary samples run out."""
        self.stays_in_range = False
        """Whether to keep floats within the range of the user's own."""

    def samples(self, is_ordinary: bool = False) -> Iterator[Sample]:
        """The user's, and then generated ones. Other sizes and adversarial values take turns, without end.

        If `is_ordinary`, only the sizes vary.
        """
        yield from self._given
        if not self._space.types:
            yield from [] if self._given else [Sample([], "random")]
            return
        examples = [sample for sample in self._given[:_GIVEN_SHAPES] if sample.did_run]
        bases: list[tuple[Sizes, Sample | None]] = [(self._space.of_sample(each.values), each) for each in examples]
        for sizes in self._space.starts():
            yield (sample := self.sample(sizes, "random"))
            if sample.did_run:
                bases.append((sizes, None))
                break
        bases = bases or [(next(self._space.starts()), None)]
        variations = self._space.variations(bases[-1][0], self.literals.lengths)
        for turn, style in enumerate(self._styles()):
            sizes, example = bases[turn % len(bases)]
            if not is_ordinary:
                yield self.sample(sizes, style, example, obeys_roles=turn < len(STYLES) or turn % 4 > 0)
            if (other := next(variations, None)) is not None:
                with suppress(NoInputs):
                    yield replace(self.sample(other, "random", bases[-1][1]), style="resized")
            elif is_ordinary:
                return

    def typical(self) -> Iterator[Sample]:
        """Samples of which the first that runs is fit to match values on. The user's own may well be all zeros."""
        if self._given:
            yield self.sample(self._space.of_sample(self._given[0].values), "random", self._given[0])
        yield from self._given
        yield from (self.sample(sizes, "random") for sizes in self._space.starts())

    def sample(
        self, sizes: Sizes | None, style: Style | None, example: Sample | None = None, obeys_roles: bool = True
    ) -> Sample:
        """The next one in this style. With no `sizes`, they are small and random."""
        random = np.random.default_rng(next(self._seeds))
        sizes = self._space.at_random(random) if sizes is None else sizes
        shared = AllEqual(int(random.integers(1, 4) * random.choice([-1, 1])))
        values, count = [], len(self._space.types)
        for index, (type_, role) in enumerate(zip(self._space.types, self.roles, strict=True)):
            # Where weights are inputs, making them all adversarial at once would only overflow.
            is_data = count <= _MANY_INPUTS or index == 0 or style == "bounded" or random.random() < 2 / count
            its_style = "random" if not is_data else shared if style == "equal" else style
            own = example.values[index] if example else None
            if isinstance(own, np.ndarray):
                is_free = is_float(own.dtype) or role.index_bound or role.is_mask
                fits = style != "random" or own.shape == self._shape_of(type_, sizes)
                if not is_free and fits and (style == "random" or random.random() < 0.5):
                    values.append(own)  # It may be a shape or a count that nothing else would replace.
                    continue
                type_ = TensorType.of(own) if style != "random" else type_
            role = role if obeys_roles else InputRole(is_mask=role.is_mask)
            values.append(self._in_range(index, self._value(type_, _Draw(sizes, its_style, random, role))))
        return Sample(values, style if isinstance(style, str) else "mixed" if style is None else "literals")

    def _shape_of(self, type_: Type, sizes: Sizes) -> tuple[int, ...] | None:
        return self._space.shape(type_, sizes) if isinstance(type_, TensorType) else None

    def reseed(self, seed: int) -> None:
        self._seeds = itertools.count(seed)

    def _styles(self) -> Iterator[Style | None]:
        yield from STYLES[1:]
        numbers = itertools.chain(self.literals.numbers, [1] * min(len(self.literals.texts), 32))
        for position, number in enumerate(numbers):
            yield AllEqual(number, position)
            yield "literals" if position % 2 else None
        yield from itertools.cycle([None, "literals", None, "mixed", None, "tied"])

    def _in_range(self, index: int, value: Value) -> Value:
        if not (self.stays_in_range and self._given and isinstance(value, np.ndarray) and is_float(value.dtype)):
            return value
        seen = np.concatenate([np.zeros(0), *(sample.values[index].ravel() for sample in self._given)])
        seen = seen[np.isfinite(seen)]
        if not seen.size or not value.size:
            return value
        spread = value.astype(np.float64) / (np.abs(value).max() or 1) * 3 * seen.std()
        return np.asarray(np.clip(seen.mean() + spread, seen.min(), seen.max())).astype(value.dtype)

    def _value(self, type_: Type, draw: _Draw) -> Value:
        if isinstance(type_, TensorType | TypeVar):
            tensor = type_ if isinstance(type_, TensorType) else scalar_type("int32")
            shape = self._space.shape(tensor, draw.sizes)
            if (size := math.prod(shape) * _WORKING_BYTES) > limits.tensor_bytes:
                raise NoInputs(f"generating {type_} takes {size:,} bytes: {limits.explain('tensor_bytes')}")
            style = str(draw.random.choice(STYLES)) if draw.style is None else draw.style
            dtype = "float32" if tensor.dtype == UNKNOWN_DTYPE else tensor.dtype
            return make_tensor(shape, dtype, style, draw.role, self.literals, draw.random)
        if isinstance(type_, TupleType):
            return tuple(self._value(each, draw) for each in type_.fields)
        if isinstance(type_, FuncType):
            return lambda *args: self._value(type_.ret_type, _Draw(draw.sizes, "bounded", _seeded_by(args)))
        if isinstance(type_, OpaqueType) and type_.element is not None:
            return self._container(type_, type_.element, draw)
        if not isinstance(type_, TypeCall) or draw.data_nodes_left < -_DATA_NODES * 4:
            raise NoInputs(f"no value of type {type_} can be generated")
        return self._data_value(type_, draw)

    def _container(self, type_: OpaqueType, element: Type, draw: _Draw) -> Value:
        count = 0 if draw.style == "zero" else 2 if draw.style == "random" else int(draw.random.integers(1, 4))
        items = [self._value(element, draw) for _ in range(count)]
        if type_.container == "map":
            keys = make_tensor((count,), str(type_.key), "literals", InputRole(), self.literals, draw.random).tolist()
            return {key: np.asarray(item).item() for key, item in zip(keys, items, strict=True)}
        return items if type_.container == "seq" else items[0] if items else None

    def _data_value(self, type_: TypeCall, draw: _Draw) -> ConstructorValue:
        definition = self._module.type_definitions[str(type_.func)]
        by_depth = sorted(definition.constructors, key=lambda each: sum(map(_holds_data, each.inputs)))
        if not by_depth:
            raise NoInputs(f"{type_} has no values")
        draw.data_nodes_left -= 1
        odds = np.array([4.0 if any(map(_holds_data, each.inputs)) else 1.0 for each in by_depth])
        must_end = odds[-1] > 1 and (draw.data_nodes_left <= 0 or draw.style == "zero")
        constructor = by_depth[0 if must_end else draw.random.choice(len(by_depth), p=odds / odds.sum())]
        arguments = dict(zip(definition.type_vars, type_.args, strict=True))
        fields = [self._value(substitute_types(each, arguments), draw) for each in constructor.inputs]
        return ConstructorValue(constructor, fields)


def _holds_data(type_: Type) -> bool:
    return any(isinstance(part, TypeCall) for part in types_within(type_))


def _seeded_by(args: tuple[Value, ...]) -> np.random.Generator:
    """So that a generated function gives one result for arguments that are equal up to rounding."""
    with np.errstate(over="ignore"):
        return np.random.default_rng([0, *(zlib.crc32(each.astype(np.float16).tobytes()) for each in tensors_in(args))])


def with_nonfinite(sample: Sample) -> Sample:
    """A copy with NaN and infinities among its floats."""

    def spoiled(value: Value) -> Value:
        if not isinstance(value, np.ndarray) or not is_float(value.dtype):
            return value
        copy = value.copy()
        copy.reshape(-1)[:3] = [np.nan, np.inf, -np.inf][: copy.size]
        return copy

    return Sample([spoiled(value) for value in sample.values], "nonfinite")


def ordinary_inputs(flow: Dataflow, given: Sequence[Sample] = ()) -> list[Value]:
    """The first of the user's samples, or else of the generated ones, on which the program returns."""
    probe = Probe(flow.module)
    try:
        for sample in itertools.islice(InputGenerator(flow, given=given).samples(), len(given) + MOST_FAILED_TRIALS):
            if (error := probe.probe(sample.values, Budget.in_full()).error) is None:
                return sample.values
            if isinstance(error, LimitError):
                break
    except NoInputs as reason:
        raise WorkbenchError(f"{reason}; pass inputs") from None
    raise WorkbenchError(f"no inputs were found on which the program returns ({error}); pass some")


def input_names(program: Program) -> list[str]:
    """Those of `main`'s parameters, made distinct."""
    names: dict[str, None] = {}
    for param in as_module(program)["main"].params:
        name = param.name_hint
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def valid_inputs(program: Program) -> dict[str, Value]:
    """Seeded inputs on which `main` returns, with valid values for token ids, variances and dynamic sizes."""
    return dict(zip(input_names(program), ordinary_inputs(Dataflow(infer_types(program))), strict=True))


def random_inputs(module: Program, seed: int = 0) -> list[Value]:
    """A value for each parameter of `main`, in order. Floats lie between -2 and 2, and integers between -4 and 8."""
    generator = InputGenerator(Dataflow(infer_types(module)))
    generator.reseed(seed)
    return generator.sample(None, "bounded", obeys_roles=False).values

"""Seeded inputs for a program: small numbers, short lists, and sizes for whatever is dynamic."""

from collections import defaultdict
from typing import Any

import numpy as np

from workbench.analysis import infer_types
from workbench.errors import WorkbenchError
from workbench.interpreter import ConstructorValue
from workbench.ir import (
    UNKNOWN_DTYPE,
    Array,
    Dim,
    IRModule,
    Program,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    dim_names,
    substitute_dim,
    substitute_types,
    types_within,
)

_BUSHY_DEPTH, _GREATEST_DEPTH = 5, 30


def random_inputs(module: Program, seed: int = 0) -> list[Any]:
    """A value for each parameter of `main`, in order. Floats lie between -2 and 2, and integers between -4 and 8."""
    typed = infer_types(module)
    sampler = _Sampler(typed, np.random.default_rng(seed))
    return [sampler.value(param.checked_type, 0) for param in typed["main"].params]


def random_array(shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> Array:
    kind = np.dtype(dtype).kind
    if kind == "f":
        return np.asarray(rng.uniform(-2, 2, shape), dtype)
    return np.asarray(rng.integers(-4 if kind == "i" else 0, 2 if kind == "b" else 9, shape), dtype)


class _Sampler:
    def __init__(self, module: IRModule, rng: np.random.Generator) -> None:
        self._module, self._rng = module, rng
        self._sizes: dict[str, Dim] = defaultdict(self._any_size)

    def value(self, type_: Type, depth: int) -> Any:
        if isinstance(type_, TensorType):
            shape = (self._any_size(),) if type_.shape is None else tuple(map(self._size, type_.dims))
            return random_array(shape, "float32" if type_.dtype == UNKNOWN_DTYPE else type_.dtype, self._rng)
        if isinstance(type_, TupleType):
            return tuple(self.value(field, depth) for field in type_.fields)
        definition = self._module[str(type_.func)] if isinstance(type_, TypeCall) else None
        if not isinstance(type_, TypeCall) or not definition or not definition.constructors or depth > _GREATEST_DEPTH:
            raise WorkbenchError(f"cannot make an input of type {type_}")
        # Deep down, take the constructor with the fewest data values in it, so that the value ends.
        choices = sorted(definition.constructors, key=lambda each: _data_values_in(TupleType(each.inputs)))
        chosen = choices[self._rng.integers(len(choices), size=2).max() if depth < _BUSHY_DEPTH else 0]
        arguments = dict(zip(definition.type_vars, type_.args, strict=True))
        return ConstructorValue(chosen, [self.value(substitute_types(t, arguments), depth + 1) for t in chosen.inputs])

    def _any_size(self) -> int:
        return int(self._rng.integers(1, 6))

    def _size(self, dim: Dim) -> int:
        size = substitute_dim(dim, {name: self._sizes[name] for name in dim_names(dim)})
        return max(size, 0) if isinstance(size, int) else self._any_size()


def _data_values_in(type_: Type) -> int:
    return sum(isinstance(part, TypeCall) for part in types_within(type_))

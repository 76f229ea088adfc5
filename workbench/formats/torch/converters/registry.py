"""Registering a converter, and what it is told of the call that it converts."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from workbench.formats.onnx.converters.build import HALF_DTYPES, cast, dtype_of
from workbench.formats.torch import tensors
from workbench.ir import Constant, Expr

Fn = TypeVar("Fn", bound=Callable[..., Any])
Size = int | Expr
Operand = Any
"""A tensor's expression, a Python number, or a scalar expression for a symbolic number."""


@dataclass(frozen=True)
class FakeCall:
    """A call's fake arguments and results. With several results, `shape` and `dtype` are those of the first."""

    fakes: Sequence[Any]
    arguments: Sequence[Any]
    size: Callable[[Any], Size]

    @property
    def shape(self) -> list[Size]:
        return self.shape_of(0)

    def shape_of(self, index: int) -> list[Size]:
        return list(map(self.size, self.fakes[index].shape))

    def argument_shape(self, position: int) -> list[Size]:
        return list(map(self.size, self.arguments[position].shape))

    @property
    def dtype(self) -> str:
        return tensors.dtype_name(self.fakes[0].dtype)

    @property
    def promoted(self) -> str:
        """The dtype in which the first two arguments meet."""
        stand_ins = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}
        return tensors.dtype_name(torch.result_type(*(stand_ins.get(type(each), each) for each in self.arguments[:2])))


@dataclass(frozen=True)
class AtenConverter:
    fn: Callable[..., Any]
    count: int | None
    widens: bool
    fake: Callable[..., Any] | None

    def convert(self, result: FakeCall, operands: Sequence[Operand]) -> Any:
        operands = operands[: self.count]
        return self.fn(result, *(map(widened, operands) if self.widens else operands))


_CONVERTERS: dict[str, AtenConverter] = {}


def converts(names: str, widens: bool = False, fake: Callable[..., Any] | None = None) -> Callable[[Fn], Fn]:
    """`names` are operators, with an overload if only that one is meant, and with a namespace if it is not `aten`.

    The function takes the `FakeCall`, and then as many of the schema's arguments as it names. Its results are cast to
    PyTorch's dtypes. If it `widens`, it gets half-precision tensors as float32, so that it rounds once as PyTorch does.
    `fake` gives the fake results in place of the operator itself.
    """

    def register(fn: Fn) -> Fn:
        parameters = inspect.signature(fn).parameters.values()
        count = None if any(each.kind is each.VAR_POSITIONAL for each in parameters) else len(parameters) - 1
        _CONVERTERS.update(dict.fromkeys(names.split(), AtenConverter(fn, count, widens, fake)))
        return fn

    return register


def find_converter(namespace: str, name: str, overload: str) -> AtenConverter | None:
    name = name if namespace == "aten" else f"{namespace}::{name}"
    return _CONVERTERS.get(f"{name}.{overload}") or _CONVERTERS.get(name)


def widened(operand: Operand) -> Operand:
    return cast(operand, "float32") if isinstance(operand, Expr) and dtype_of(operand) in HALF_DTYPES else operand


def as_tensor(operand: Operand, dtype: str) -> Expr:
    return cast(operand, dtype) if isinstance(operand, Expr) else Constant(np.array(operand).astype(dtype))

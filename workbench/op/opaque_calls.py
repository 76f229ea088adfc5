"""The opaque call: an operator that an importer carries along without converting it."""

import re
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from workbench.errors import ExecutionError
from workbench.ir import (
    ANY,
    Dim,
    Effect,
    OpaqueType,
    SymbolicDim,
    TensorType,
    TupleType,
    Type,
)
from workbench.numerics.dtypes import ALL_DTYPES
from workbench.op.define import register
from workbench.op.relations import always, no_flops

_TENSOR_TEXT = re.compile(rf"({'|'.join(ALL_DTYPES)}|\?)(?:\[(.*)\])?")


def result_text(result: Type, args: Sequence[Type]) -> str:
    """A type as an opaque call states it: `float32[$0.1, 4, ?]`, where `$0.1` is axis 1 of input 0.

    Sizes refer to inputs and not to names, so they stay right when the module is specialised.
    """
    if isinstance(result, OpaqueType):
        return result.name
    assert isinstance(result, TensorType)
    places: dict[object, str] = {}
    for index, arg in enumerate(args):
        for axis, dim in enumerate(getattr(arg, "shape", None) or ()):
            if isinstance(dim, SymbolicDim):
                places.setdefault(dim, f"${index}.{axis}")
    if result.shape is None:
        return result.dtype
    return f"{result.dtype}[{', '.join(str(d) if isinstance(d, int) else places.get(d, '?') for d in result.dims)}]"


def stated_type(text: str, args: Sequence[Type]) -> Type:
    """The type that `result_text` wrote, for these inputs."""

    def size(word: str) -> Dim:
        if not word.startswith("$"):
            return ANY if word == "?" else int(word)
        index, axis = map(int, word[1:].split("."))
        shape = getattr(args[index], "shape", None)
        return ANY if shape is None else shape[axis]

    if not (match := _TENSOR_TEXT.fullmatch(text)):
        return OpaqueType(text)
    dtype, sizes = match.groups()
    return TensorType(None if sizes is None else [size(word) for word in sizes.split(", ") if word], dtype)


@register(
    "opaque",
    lambda attrs, *args: TupleType([stated_type(text, args) for text in attrs.results]),
    effect=Effect.EXTERNAL,
    flops=no_flops,
    may_fail=always,
)
def opaque(*inputs: Any, name: str, results: tuple[str, ...], model: str, format: str = "onnx") -> tuple[Any, ...]:
    """An operator that an importer could not convert. `model` holds it in `format`, whose own runtime runs it."""
    return tuple(_evaluator(format)(inputs, name, results, model))


@cache
def _evaluator(format: str) -> Any:
    """`run_opaque` in the format's `runtime.py`. It is found by name, since a saved call may run in a new process."""
    module = f"workbench.formats.{format}.runtime"
    try:
        is_known = format.isidentifier() and find_spec(module) is not None
    except ModuleNotFoundError:
        is_known = False
    if not is_known:
        raise ExecutionError(f"this opaque call is in the format {format!r}, which this release cannot run")
    return import_module(module).run_opaque

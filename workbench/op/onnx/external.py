"""Operators whose results do not follow from their inputs alone: random numbers, and the opaque call."""

import pkgutil
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import (
    ANY,
    Array,
    Attrs,
    Dim,
    DType,
    Effect,
    OpaqueType,
    SymbolicDim,
    TensorType,
    TupleType,
    Type,
)
from workbench.numerics.dtypes import ALL_DTYPES, is_float
from workbench.op.define import register
from workbench.op.relations import always, listed_dims, require

_TENSOR_TEXT = re.compile(rf"({'|'.join(ALL_DTYPES)}|\?)(?:\[(.*)\])?")


def _random_type(attrs: Attrs, shape: TensorType, *iteration: TensorType) -> TensorType:
    require(all(each.shape == () and each.dtype == "int64" for each in iteration), "a loop index is an int64 scalar")
    require(is_float(attrs.dtype), f"random numbers are floats, not {attrs.dtype}")
    return TensorType(listed_dims(shape, "the shape"), attrs.dtype)


def _generator(seed: float | None, iteration: Sequence[Array]) -> np.random.Generator:
    entropy = None if seed is None else int(np.float64(seed).view(np.uint64))
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=[int(each) % 2**64 for each in iteration]))


@register("random_normal", _random_type, effect=Effect.EXTERNAL)
def random_normal(
    shape: Array, *iteration: Array, dtype: DType, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Array:
    """Normal noise. With a `seed`, it depends only on `iteration`, the indices of the loops around it."""
    return np.asarray(_generator(seed, iteration).standard_normal(shape.ravel().tolist()) * scale + mean)


@register("random_uniform", _random_type, effect=Effect.EXTERNAL)
def random_uniform(
    shape: Array, *iteration: Array, dtype: DType, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Array:
    """Uniform noise from `low` up to `high`. With a `seed`, it depends only on `iteration`, as in `random_normal`."""
    return np.asarray(_generator(seed, iteration).random(shape.ravel().tolist()) * (high - low) + low)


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


# By how a call's name starts. They lie in a higher layer, and each loads its runtime.
_EVALUATORS = {
    "torch.ops.": "workbench.formats.torch.opaque:run_opaque",
    "": "workbench.formats.onnx.runtime:run_opaque",
}


@register(
    "opaque",
    lambda attrs, *args: TupleType([stated_type(text, args) for text in attrs.results]),
    effect=Effect.EXTERNAL,
    flops=lambda *ignored: 0,
    may_fail=always,
)
def opaque(*inputs: Any, name: str, results: tuple[str, ...], model: str) -> tuple[Any, ...]:
    """An ONNX node or a PyTorch operator that is carried along in `model`, and run by ONNX Runtime or PyTorch."""
    evaluator = next(found for start, found in _EVALUATORS.items() if name.startswith(start))
    return tuple(pkgutil.resolve_name(evaluator)(inputs, name, results, model))

"""Operators that draw random numbers."""

from collections.abc import Sequence

import numpy as np

from workbench.ir import (
    Array,
    Attrs,
    DType,
    Effect,
    TensorType,
)
from workbench.numerics.dtypes import is_float
from workbench.op.define import register
from workbench.op.relations import listed_dims, require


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

"""Whether a value of one program may be taken for a value of the other."""

import numpy as np

from workbench.interpreter.rounding import rounding_unit
from workbench.interpreter.values import Value
from workbench.ir import Array
from workbench.numerics.comparison import POOLING, beyond_tolerance, gaps, magnitude, unequal
from workbench.numerics.dtypes import is_float

_MEETING_UNITS = 32
_OUTLIERS = 0.02  # Of a tensor's elements: sums that cancel are off by more than their own size explains.
_LOOSEST = 1e-2
_SAMPLED = 1021


def values_meet(old: Value, new: Value) -> bool:
    """Near enough to be taken for one value. Whether they are is for the tests and the provers to say."""
    if not (
        isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and (old.shape, old.dtype) == (new.shape, new.dtype)
    ):
        return False
    tolerance = min(_MEETING_UNITS * rounding_unit(old.dtype), _LOOSEST)
    if not tolerance:
        return not unequal(old, new).any()
    widest = tolerance * magnitude(old)
    # Most pairs are unrelated, which a few elements show. No tolerance of an element is wider than this.
    if gaps(_sample(old), _sample(new)).max(initial=0) > (1 + POOLING) * widest:
        return False
    outliers = beyond_tolerance(old, new, tolerance, is_pooled=True)
    if outliers.sum() > max(_OUTLIERS * old.size, old.size > 1):
        return False
    return bool(gaps(old[outliers], new[outliers]).max(initial=0) <= widest)


def is_telling(value: Array) -> bool:
    """Whether it is unlikely to turn up elsewhere by chance."""
    if not is_float(value.dtype) or not value.size:
        return False
    return bool(value.item() % 1 if value.size == 1 else (value != value.flat[0]).any())


def fingerprint(value: Array) -> float:
    """One number that is close for two tensors whose values meet."""
    some = np.abs(_sample(value).astype(np.float64))
    return float(some[np.isfinite(some)].sum())


def _sample(tensor: Array) -> Array:
    return tensor.flat[:: max(1, tensor.size // _SAMPLED)]

"""How far apart two values are."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.interpreter.values import Value, parts_of, show_value
from workbench.ir import Array

# By the size of a float in bytes: the error that is always accepted, and the most that rounding can excuse.
_TOLERANCES = {2: (1e-2, 1e-1), 4: (1e-4, 1e-2), 8: (1e-9, 1e-2)}
_INTEGER_CAP = 1e-2
_SMALLEST_FILL_VALUE = 1e4


class Distance(NamedTuple):
    error: float = 0.0
    """The largest difference, relative to the size of its tensor. Infinite if shapes or NaNs disagree."""
    is_close: bool = True
    is_within_cap: bool = True
    differs_in_zero_sign: bool = False
    mismatch: str = ""
    """Why the error is infinite."""

    def describe(self) -> str:
        if self.mismatch:
            return f"the result has {self.mismatch}"
        percent = float(f"{100 * self.error:.2g}")
        return f"the results differ by {percent:g}% of their size"


def _unlike(now: object, before: object) -> Distance:
    return Distance(math.inf, is_close=False, is_within_cap=False, mismatch=f"{now} where it had {before}")


def _parts(value: Value) -> Sequence[Value]:
    """Opaque operators give ONNX's sequences and maps as lists and dicts."""
    if isinstance(value, dict):
        return [np.asarray(each) if isinstance(each, float) else each for each in value.values()]
    return value if isinstance(value, list) else parts_of(value) or ()


def _outline(value: Value) -> object:
    """All that can be compared of a value besides its parts. Of a closure or a reference, that is nothing."""
    if isinstance(value, dict):
        return list(value)
    own = value if isinstance(value, int | float | str | bytes) else getattr(value, "tag", None)
    return type(value), repr(own), len(_parts(value))


def _show(value: Value) -> str:
    return f"a {type(value).__name__} of {len(value)}" if isinstance(value, list | dict) else show_value(value, depth=2)


def tensors_in(value: Value) -> Iterator[Array]:
    """In order, and a shared part once."""
    stack, seen = [value], set()
    while stack:
        current = stack.pop()
        if isinstance(current, np.ndarray):
            yield current
        elif id(current) not in seen:
            seen.add(id(current))
            stack += reversed(_parts(current))


def magnitude(array: Array) -> float:
    """The largest finite absolute value."""
    if not array.size:
        return 0.0
    largest = max(float(array.max()), -float(array.min()))
    return largest if math.isfinite(largest) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def measure(
    left: Value, right: Value, tolerance: float | None = None, floors: Sequence[float] = (), dtypes: Sequence[Any] = ()
) -> Distance:
    """Integers are close only if they are equal.

    For each tensor, `floors` may give the least size to assume, and `dtypes` the dtype whose tolerance applies.
    """
    found = []
    floor, dtype = iter(floors), iter(dtypes)
    stack, seen = [(left, right)], set()
    while stack:
        a, b = stack.pop()
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            found.append(_between_tensors(a, b, tolerance, next(floor, 0), next(dtype, a.dtype)))
        elif (id(a), id(b)) not in seen:
            seen.add((id(a), id(b)))
            if _outline(a) != _outline(b):
                return _unlike(_show(b), _show(a))
            stack += reversed(list(zip(_parts(a), _parts(b), strict=True)))
    errors, closes, capped, signs, mismatches = zip(Distance(), *found, strict=True)
    return Distance(max(errors), all(closes), all(capped), any(signs), next(filter(None, mismatches), ""))


def _between_tensors(a: Array, b: Array, tolerance: float | None, floor: float, dtype: Any) -> Distance:
    is_float = a.dtype.kind == "f"
    if a.shape != b.shape or a.dtype.kind != b.dtype.kind:
        return _unlike(f"{b.dtype} of shape {b.shape}", f"{a.dtype} of shape {a.shape}")
    is_equal = (a == b) | ((a != a) & (b != b))
    if is_equal.all():
        return Distance(differs_in_zero_sign=is_float and bool(((a == 0) & (np.signbit(a) != np.signbit(b))).any()))
    if a.dtype.kind not in "biuf":
        return _unlike(b[~is_equal][0], a[~is_equal][0])
    left, right = a[~is_equal].astype(np.float64), b[~is_equal].astype(np.float64)
    if not (is_finite := np.isfinite(left) & np.isfinite(right)).all():
        return _unlike(*(f"{each[~is_finite][0]:.6g}".replace("nan", "NaN") for each in (right, left)))
    # A mask's fill value, the same on both sides, must not make every other difference look small.
    size = magnitude(a[~(is_equal & (np.abs(a.astype(np.float64)) >= _SMALLEST_FILL_VALUE))])
    with np.errstate(over="ignore"):
        error = float(np.abs(left - right).max()) / (max(size, floor) or magnitude(right))
    if not is_float:
        error = error or math.ulp(1)  # Large integers that differ may be one float.
        return Distance(
            error, is_close=False, is_within_cap=error <= (_INTEGER_CAP if tolerance is None else tolerance)
        )
    accepted, cap = _TOLERANCES.get(dtype.itemsize, _TOLERANCES[2]) if tolerance is None else (tolerance, tolerance)
    return Distance(error, error <= accepted, error <= cap)

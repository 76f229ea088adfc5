"""Whether two values are the same up to rounding, and where not. Each element is judged by itself.

This file imports only NumPy, because its text is also copied into `repro.py`.
"""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

_SHORTEST_POOLED_AXIS = 4
POOLING = 4  # A geometric mean is half a typical size, and the least of several is less still.
_SMALLEST_FILL_VALUE = 1e4


class Mismatch(Exception):
    """Two values differ in structure or shape, so that their elements cannot be paired."""


def zip_tensors(*values: Any) -> Iterator[tuple[Any, ...]]:
    """The tensors that stand in one place in each value. Tuples, data values, sequences and maps are entered."""
    stack, seen = [values], {}
    while stack:
        current = stack.pop()
        first, *others = map(_outline, current)
        for other, value in zip(others, current[1:], strict=True):
            if other != first:
                raise Mismatch(f"{_describe(value)} where it had {_describe(current[0])}")
        if isinstance(current[0], np.ndarray):
            yield current
        elif (key := tuple(map(id, current))) not in seen:
            seen[key] = current  # Held, so that no other object takes its id.
            stack += reversed(list(zip(*map(_parts, current), strict=True)))


def tensors_in(value: Any) -> Iterator[Any]:
    """In order, and a shared part once."""
    return (tensor for (tensor,) in zip_tensors(value))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [np.asarray(part, np.float32) if isinstance(part, float) else part for part in _by_key(value).values()]
    return list(value if isinstance(value, list | tuple) else getattr(value, "fields", ()))


def _by_key(mapping: dict[Any, Any]) -> dict[Any, Any]:
    return dict(sorted(mapping.items()))


def _outline(value: Any) -> object:
    """All that can be compared of a value besides its parts. Of a closure or a reference, that is nothing."""
    if isinstance(value, np.ndarray):
        return value.shape, _is_text(value), _is_exact(value)
    if isinstance(value, dict):
        return list(_by_key(value))
    if isinstance(value, list | tuple):
        return type(value), len(value)
    return value if isinstance(value, int | float | str | bytes) else (value is None, getattr(value, "tag", None))


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} of shape {value.shape}"
    if isinstance(value, dict):
        return f"a map with the keys {list(value)}"
    return f"a {type(value).__name__} of {len(value)}" if isinstance(value, list | tuple) else repr(value)[:80]


def _is_text(tensor: Any) -> bool:
    return bool(tensor.dtype.kind in "OSUT")


def _is_exact(tensor: Any) -> bool:
    """Whether it holds integers, truth values or text, which do not round."""
    return tensor.dtype.kind != "f" and "float" not in tensor.dtype.name


def _as_numbers(tensor: Any) -> Any:
    """In a dtype that NumPy computes with quickly. Text counts as zeros."""
    if _is_text(tensor):
        return np.zeros(tensor.shape)
    return tensor if tensor.dtype in (np.float32, np.float64) else tensor.astype(np.float64)


def unequal(left: Any, right: Any) -> Any:
    """Where two tensors differ. NaN equals NaN, and 0 equals -0."""
    found = np.asarray(left != right)
    return found & ((left == left) | (right == right)) if found.any() else found


def gaps(left: Any, right: Any) -> Any:
    """How far apart each pair of elements is: infinitely, if they are unequal and one is not finite."""
    with np.errstate(all="ignore"):
        found = np.abs(_as_numbers(left).astype(np.float64) - _as_numbers(right))
    least = 1.0 if _is_exact(left) else 0.0  # Large integers that differ may be one float.
    return np.where(unequal(left, right), np.where(np.isnan(found), np.inf, np.maximum(found, least)), 0.0)


def magnitude(tensor: Any) -> float:
    """The largest finite absolute value."""
    if not tensor.size:
        return 0.0
    numbers = _as_numbers(tensor)
    largest = max(float(numbers.max()), -float(numbers.min()))
    return largest if math.isfinite(largest) else float(np.abs(numbers[np.isfinite(numbers)]).max(initial=0))


def working_magnitude(tensor: Any, differs: Any = False) -> float:
    """The largest finite absolute value, leaving out a mask's fill values unless they are among what `differs`."""
    return magnitude(tensor[(np.abs(_as_numbers(tensor)) < _SMALLEST_FILL_VALUE) | differs])


def relative_error(expected: Any, found: Any) -> float:
    """One figure, for display: the largest difference, over the largest element of its tensor."""
    try:
        pairs = list(zip_tensors(expected, found))
    except Mismatch:
        return math.inf
    errors = [0.0]
    for left, right in pairs:
        if (differs := unequal(left, right)).any():
            size = working_magnitude(left, differs) or magnitude(right[differs]) or 1
            errors.append(float(gaps(left[differs], right[differs]).max()) / size)
    return max(errors)


def _scale_of_neighbours(sizes: Any, counts: Any) -> Any:
    """For each element, the least geometric mean of the rows through it, over the elements that `counts` marks.

    A sum that cancels is small, but carries the rounding of terms as large as its neighbours. Taking the least
    row keeps a column of coordinates from vouching for a column of scores.
    """
    axes = [axis for axis, length in enumerate(sizes.shape) if length >= _SHORTEST_POOLED_AXIS]
    weights = counts.astype(sizes.dtype)
    logs = np.log(np.where(counts, sizes, sizes.dtype.type(1)))
    means = (np.exp(_row_sums(logs, axis) / _row_sums(weights, axis)) for axis in axes)
    return reduce(np.minimum, (np.fmax(each, 0) for each in means)) if axes else 0


def _row_sums(tensor: Any, axis: int) -> Any:
    """Keeps the axis. `einsum` adds short rows several times faster than `sum` does."""
    axes = list(range(tensor.ndim))
    return np.expand_dims(np.einsum(tensor, axes, axes[:axis] + axes[axis + 1 :]), axis)


def beyond_tolerance(expected: Any, found: Any, tolerance: float, is_pooled: bool = False) -> Any:
    """Where `found` is off by more than `tolerance` times the element's size, with its neighbours' if `is_pooled`."""
    differs = unequal(expected, found)
    if not tolerance or _is_exact(expected) or not differs.any():
        return differs
    with np.errstate(all="ignore"):
        expected = _as_numbers(expected)
        sizes, distances = np.abs(expected), np.asarray(expected - _as_numbers(found))
        np.divide(np.abs(distances, out=distances), tolerance, out=distances)
        is_finite = sizes < np.inf
        is_beyond = np.asarray(differs & ~((distances <= sizes) & is_finite))
        if is_pooled and is_beyond.ndim and is_beyond.any():
            distances -= sizes
            distances /= POOLING
            is_beyond &= ~(distances <= _scale_of_neighbours(sizes, differs & (sizes > 0) & is_finite))
        return is_beyond


class _Elements(NamedTuple):
    position: int
    """Of their tensor among those of the value."""
    indices: Any


class Discrepancy:
    """The elements at which two values differ, less those that something has excused.

    The methods that give or take a vector have one entry for each of these elements. Raises `Mismatch`.
    """

    def __init__(self, expected: Any, found: Any, differs: Callable[[Any, Any], Any] = unequal) -> None:
        self.expected, self.found = expected, found
        self._pairs = list(zip_tensors(expected, found))
        self._left = [_Elements(index, np.flatnonzero(differs(*pair))) for index, pair in enumerate(self._pairs)]
        self._left = [each for each in self._left if each.indices.size]

    def __len__(self) -> int:
        return sum(each.indices.size for each in self._left)

    def excuse(self, is_excused: Any) -> None:
        ends = np.cumsum([each.indices.size for each in self._left])
        parts = zip(self._left, np.split(np.asarray(is_excused, bool), ends), strict=False)
        self._left = [_Elements(each.position, each.indices[~part]) for each, part in parts if not part.all()]

    def gaps(self, left: Any, right: Any) -> Any:
        """Between two more values of the same program. Raises `Mismatch` if either has another shape."""
        pairs = zip(self._elements_of(left), self._elements_of(right), strict=True)
        return np.concatenate([np.zeros(0), *(gaps(*pair) for pair in pairs)])

    def numbers(self, value: Any) -> Any:
        return np.concatenate([np.zeros(0), *map(_as_numbers, self._elements_of(value))])

    def by_tensor(self, figure: Callable[[int, Any], float]) -> Any:
        """For each element, `figure` of the position and the expected value of its tensor."""
        figures = [figure(each.position, self._pairs[each.position][0]) for each in self._left]
        return np.repeat(np.array(figures, np.float64), [each.indices.size for each in self._left])

    def describe(self, names: tuple[str, ...] = ()) -> str:
        """The element that is furthest off, and how many are off. `names` are those of the tensors."""
        distances = [gaps(*(each.flat[indices] for each in self._pairs[position])) for position, indices in self._left]
        worst = max(range(len(distances)), key=lambda index: distances[index].max())
        position, indices = self._left[worst]
        (expected, found), index = self._pairs[position], indices[distances[worst].argmax()]
        name = "the result" if len(self._pairs) == 1 else f"tensor {position} of the result"
        name = names[position] if len(names) == len(self._pairs) else name
        place = f"element {list(map(int, np.unravel_index(index, expected.shape)))} of " if expected.ndim else ""
        total = sum(tensor.size for tensor, _ in self._pairs)
        extent = f" ({len(self):,} of {total:,} elements differ)" if total > 1 else ""
        return f"{place}{name} was {expected.flat[index]!s} and is {found.flat[index]!s}{extent}"

    def _elements_of(self, value: Any) -> list[Any]:
        if value is self.expected or value is self.found:
            tensors = [pair[value is not self.expected] for pair in self._pairs]
        else:
            tensors = [tensor for *_, tensor in zip_tensors(self.expected, self.found, value)]
        if len(tensors) != len(self._pairs):
            raise Mismatch("its parts are shared in another way")
        return [tensors[position].reshape(-1)[indices] for position, indices in self._left]


def difference(
    expected: Any, found: Any, tolerance: float, is_pooled: bool = False, names: tuple[str, ...] = ()
) -> str | None:
    """How two values differ, unless every element is within the tolerance."""
    try:
        left = Discrepancy(expected, found, lambda a, b: beyond_tolerance(a, b, tolerance, is_pooled))
    except Mismatch as mismatch:
        return f"the result has {mismatch}"
    return left.describe(names) if left else None

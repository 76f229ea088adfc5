"""Searching for inputs that reach a place which no input has reached, such as the far side of a threshold."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from workbench.inputs.roles import InputRole
from workbench.interpreter.values import Value
from workbench.ir import Array, Call, Expr
from workbench.numerics.comparison import magnitude
from workbench.numerics.dtypes import element_type, is_float, is_integer

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "maximum", "minimum")
_EQUALITIES = ("equal", "not_equal")
_CONNECTIVES = ("logical_and", "logical_or")
_BARELY = 1e-4
_FEW_ELEMENTS = 8


class Threshold(NamedTuple):
    """One outcome of a call that compares. `side` is 1 for above the bound, -1 for below it, and 0 for on it."""

    call: Call
    side: int
    bound: float | None = None
    """None if the second operand is the bound."""
    is_barely: bool = False
    """Whether it must be only just past the bound, so as to fall in a narrow band that starts there."""

    def distance(self, args: Sequence[Value]) -> float:
        """How far the nearest element is from this outcome. Negative once one has it."""
        with np.errstate(all="ignore"):
            margins = args[0].astype(np.float64) - (args[1].astype(np.float64) if self.bound is None else self.bound)
            margins = np.asarray(margins)[np.isfinite(margins)]
        if not margins.size:
            return math.inf
        if self.is_barely:
            step = 1 if is_integer(args[0].dtype) else _BARELY * max(1, magnitude(args[1]))
            return float(np.abs(margins - self.side * step).min()) - step / 2
        return float((-self.side * margins).min()) if self.side else float(np.abs(margins).min()) or -1.0


def thresholds_of(node: Expr, users: Iterable[Expr]) -> list[Threshold]:
    if not isinstance(node, Call) or not node.args:
        return []
    dtype = getattr(node.args[0].known_type, "dtype", "")
    if not (is_float(dtype) or is_integer(dtype)):
        return []
    if node.op_name in _EQUALITIES:
        return [Threshold(node, 0)]
    bounds: list[float | None] = [None] if node.op_name in _COMPARISONS else []
    if node.op_name in ("nn.relu", "nn.leaky_relu", "nn.prelu"):
        bounds = [0.0]
    elif node.op_name == "clip":
        bounds = [node.attrs.a_min, node.attrs.a_max]
    ways = [False, True] if any(getattr(user, "op_name", None) in _CONNECTIVES for user in users) else [False]
    return [Threshold(node, side, bound, is_barely) for is_barely in ways for bound in bounds for side in (1, -1)]


def steer(
    start: Sequence[Value], roles: Sequence[InputRole], distance: Callable[[list[Value]], float], most_runs: int
) -> list[Value] | None:
    """Inputs near `start` whose `distance` is negative, found by a pattern search. None if `most_runs` find none."""
    free = [index for index, (value, role) in enumerate(zip(start, roles, strict=True)) if _can_move(value, role)]
    best, least = list(start), distance(list(start))
    strides = dict.fromkeys(free, 1.0)
    for index, direction in _directions(best, free):
        stride, has_gained = strides[index], False
        for sign in (1, -1):
            while most_runs > 0 and least >= 0:
                most_runs -= 1
                moved = [
                    *best[:index],
                    _moved(best[index], sign * stride * direction, roles[index]),
                    *best[index + 1 :],
                ]
                if not (found := distance(moved)) < least:
                    break
                best, least, has_gained, stride = moved, found, True, 2 * stride
            if has_gained:
                break
        if least < 0 or most_runs <= 0:
            break
        # Too fine a stride shows nothing on a plateau, so after a while the search starts coarse again.
        finest = 1.0 if is_integer(best[index].dtype) else 1e-6
        strides[index] = max(stride / (4 if has_gained else 2), finest) if stride > finest or has_gained else 1.0
    return best if least < 0 else None


def _can_move(value: Value, role: InputRole) -> bool:
    is_number = isinstance(value, np.ndarray) and (is_float(value.dtype) or is_integer(value.dtype))
    return is_number and value.size > 0 and not role.is_mask


def _directions(values: Sequence[Value], free: list[int]) -> Iterator[tuple[int, Array]]:
    """For each input in turn: all elements together, then at random, then one alone."""
    random = np.random.default_rng(0)
    while free:
        for kind in ("together", "random", "random", "alone"):
            for index in free:
                shape, size = values[index].shape, values[index].size
                if kind == "together":
                    yield index, np.ones(shape)
                elif kind == "alone" and size <= _FEW_ELEMENTS:
                    yield index, np.eye(size)[random.integers(size)].reshape(shape)
                else:
                    yield index, random.choice([-1.0, 1.0], shape)


def _moved(value: Array, step: Array, role: InputRole) -> Array:
    element = element_type(value.dtype)
    lowest = 0 if role.is_nonnegative or role.index_bound else element.lowest / 2
    highest = role.index_bound - 1 if role.index_bound and element.kind == "integer" else element.highest / 2
    moved = np.clip(value.astype(np.float64) + step, lowest, highest)
    return np.asarray(moved if element.kind == "float" else np.rint(moved)).astype(value.dtype)

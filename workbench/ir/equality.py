"""Equality and hashing of any nodes.

A node is read as a stream of tokens in which a variable is the number of its binder, and a node met again is the
number of its first visit. Two nodes are equal when their streams are, and the hash is a digest of the stream.
"""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.describe import describe
from workbench.ir.module import IRModule
from workbench.ir.node import Node, Role, Term
from workbench.ir.traversal import paused_gc

_Place = tuple[Any, str | int, "_Place | None"]  # A value, its name in its parent, and the parent's place.
_LEAVE = object()
_PATH_ENDS = 8


class NotEqualError(WorkbenchError, AssertionError):
    """Raised by the assertions below."""


class _Free(NamedTuple):
    number: int


@cache
def _compared_fields(cls: type[Node], is_declared_here: bool) -> tuple[tuple[str, bool], ...]:
    """The names, last first, each with whether it is a binder."""
    roles = (Role.PLAIN, Role.BINDER, Role.DECLARATION) if is_declared_here else (Role.PLAIN, Role.BINDER)
    return tuple(
        (field.name, field.role is Role.BINDER) for field in reversed(cls.declared_fields) if field.role in roles
    )


def _tokens(root: object) -> Iterator[tuple[object, _Place]]:
    numbers = count()
    bound: dict[Node, int | None] = {}
    shadowed: list[tuple[Node, int | None]] = []
    free: dict[Node, int] = {}
    visited: dict[Node, int] = {}
    stack: list[tuple[_Place, Any]] = [((root, "", None), False)]
    while stack:
        place, is_declared_here = stack.pop()
        value = place[0]
        if value is _LEAVE:
            while len(shadowed) > is_declared_here:
                variable, bound[variable] = shadowed.pop()
            continue
        if not isinstance(value, Node):
            token, items = _plain_token(value)
            yield token, place
            stack.extend(((item, key, place), is_declared_here) for key, item in reversed(items))
            continue
        if (token := value.equality_token()) is not None:
            yield (type(value).type_key, token), place
            continue
        if value.is_variable:
            if (number := bound.get(value)) is not None:
                yield ("bound", number), place
                if not is_declared_here:
                    continue
            else:
                is_new = value not in free
                yield _Free(free.setdefault(value, len(free))), place
                if not is_new:
                    continue
        elif value.has_identity:
            if place[2] and place[2][2] and isinstance(place[2][2][0], IRModule):
                visited.clear()  # Each of a module's functions runs by itself, so none shares with another.
            if value in visited:
                yield ("again", visited[value]), place
                continue
            visited[value] = next(numbers)
        yield type(value).type_key, place
        if value.is_scope:
            stack.append(((_LEAVE, "", None), len(shadowed)))
        for name, is_binder in _compared_fields(type(value), is_declared_here):  # type: ignore[arg-type]
            held = getattr(value, name)
            stack.append(((held, name, place), is_binder))
            for variable in (held if isinstance(held, tuple) else (held,)) if is_binder else ():
                if variable.is_variable:
                    shadowed.append((variable, bound.get(variable)))
                    bound[variable] = next(numbers)


def _plain_token(value: object) -> tuple[object, list[tuple[Any, Any]]]:
    if value is None:
        return None, []
    if isinstance(value, tuple | list):
        return ("length", len(value)), list(enumerate(value))
    if isinstance(value, Mapping):
        keys = sorted(value)
        return ("keys", *keys), [(key, value[key]) for key in keys]
    if isinstance(value, np.ndarray):
        return (value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()), []
    if isinstance(value, np.generic):
        value = value.item()
    return ("value", int(value) if isinstance(value, int) else repr(value)), []


@paused_gc()
def _first_difference(left: object, right: object, pair_free_vars: bool) -> tuple[_Place, _Place] | None:
    if left is right:
        return None
    for (left_token, left_place), (right_token, right_place) in zip(_tokens(left), _tokens(right), strict=True):
        if left_token != right_token:
            return left_place, right_place
        if type(left_token) is _Free and not pair_free_vars and left_place[0] is not right_place[0]:
            return left_place, right_place
    return None


def alpha_equal(left: Node, right: Node) -> bool:
    """Whether two nodes are the same, sharing included, up to the names of bound variables."""
    return _first_difference(left, right, pair_free_vars=False) is None


def graph_equal(left: Node, right: Node) -> bool:
    """As `alpha_equal`, but free variables are paired up too, in their order of appearance."""
    return _first_difference(left, right, pair_free_vars=True) is None


def explain_difference(left: Node, right: Node, pair_free_vars: bool = False) -> str | None:
    """The path to the first difference and both sides there, or None if there is none."""
    places = _first_difference(left, right, pair_free_vars)
    if places is None:
        return None
    sides = [_side(place) for place in places]
    lines = [f"the first difference is at {_path(places[0])}", f"  left:  {sides[0]}", f"  right: {sides[1]}"]
    if sides[0] == sides[1]:
        if getattr(places[0][0], "is_variable", False):
            lines.append("these are different variables with one name")
        elif getattr(places[0][0], "has_identity", False):
            lines.append("one side uses an earlier node again, where the other has a different one")
        else:
            lines.append("they look alike, but differ in their data")
    return "\n".join(lines)


def assert_alpha_equal(left: Node, right: Node) -> None:
    """Unless they are `alpha_equal`, raise an `AssertionError` that locates the first difference."""
    if (difference := explain_difference(left, right)) is not None:
        raise NotEqualError(f"not alpha-equal: {difference}")


def assert_graph_equal(left: Node, right: Node) -> None:
    """Unless they are `graph_equal`, raise an `AssertionError` that locates the first difference."""
    if (difference := explain_difference(left, right, pair_free_vars=True)) is not None:
        raise NotEqualError(f"not graph-equal: {difference}")


@paused_gc()
def structural_hash(node: Node) -> int:
    """A hash that agrees with `alpha_equal` and `graph_equal`, and is the same in every process."""
    text = repr([token for token, _ in _tokens(node)])
    return int.from_bytes(hashlib.sha256(text.encode(errors="backslashreplace")).digest()[:8], signed=True)


def _chain(place: _Place | None) -> Iterator[_Place]:
    while place is not None:
        yield place
        place = place[2]


def _path(place: _Place) -> str:
    parts = [f"[{key}]" if isinstance(key, int) else f".{key}" for _, key, parent in _chain(place) if parent][::-1]
    if len(parts) > 3 * _PATH_ENDS:
        parts[_PATH_ENDS:-_PATH_ENDS] = [f" … {len(parts) - 2 * _PATH_ENDS} more … "]
    return "".join(parts).removeprefix(".") or "the top"


def _side(place: _Place) -> str:
    value = place[0]
    text = f"the names {', '.join(sorted(value))}" if isinstance(value, Mapping) else describe(value)
    holder = next((each for each, _, _ in _chain(place[2]) if isinstance(each, Term)), None)
    return text if holder is None or isinstance(value, Term) else f"{text}, in {describe(holder)}"

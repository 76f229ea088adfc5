"""The values that programs compute: arrays, tuples and these."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import ExecutionError
from workbench.ir import Constructor, Expr, Function, Schedule, TensorType, TupleType, Type

Value = Any


class ConstructorValue:
    """A value of a data type."""

    __slots__ = ("constructor", "fields")

    def __init__(self, constructor: Constructor, fields: Iterable[Value] = ()) -> None:
        self.constructor, self.fields = constructor, tuple(fields)

    @property
    def tag(self) -> int:
        return self.constructor.tag

    def __repr__(self) -> str:
        return show_value(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # As a flat list, because pickle would recurse on the length of a list.
        rows: list[tuple[Any, Any]] = []

        def add_row(head: Any, contents: Any) -> int:
            rows.append((head, contents))
            return len(rows) - 1

        fold_value(
            self,
            lambda leaf: add_row("leaf", leaf),
            lambda old, parts: add_row(getattr(old, "constructor", None), parts),
        )
        return _from_rows, (rows,)


def _from_rows(rows: list[tuple[Any, Any]]) -> Value:
    values: list[Value] = []
    for head, contents in rows:
        if head == "leaf":
            values.append(contents)
        else:
            parts = tuple(values[index] for index in contents)
            values.append(parts if head is None else ConstructorValue(head, parts))
    return values[-1]


@dataclass(eq=False)
class Closure:
    function: Function
    schedule: Schedule
    captured: dict[Expr, Value]


@dataclass(eq=False)
class Reference:
    value: Value


def parts_of(value: Value) -> tuple[Value, ...] | None:
    """The fields of a tuple or a data value, and None for anything else."""
    return value if isinstance(value, tuple) else value.fields if isinstance(value, ConstructorValue) else None


def flattened(value: Value) -> list[Value]:
    """All that nested tuples hold, in order. A value that stands in two places is listed twice."""
    return [leaf for field in value for leaf in flattened(field)] if isinstance(value, tuple) else [value]


def fold_value(root: Value, leaf: Callable[[Any], Any], join: Callable[[Value, tuple[Any, ...]], Any]) -> Any:
    """Combine a value from its leaves up. A list may be of any length, and a shared part is visited once."""
    done: dict[int, Any] = {}
    stack = [root]
    while stack:
        value = stack[-1]
        parts = parts_of(value)
        if waiting := [part for part in parts or () if id(part) not in done]:
            stack += reversed(waiting)
            continue
        stack.pop()
        if id(value) not in done:
            done[id(value)] = leaf(value) if parts is None else join(value, tuple(done[id(part)] for part in parts))
    return done[id(root)]


def map_tensors(root: Value, fn: Callable[[Any], Any]) -> Value:
    """`root` with `fn` applied to all that is neither a tuple nor a data value."""
    return fold_value(
        root, fn, lambda old, parts: parts if isinstance(old, tuple) else ConstructorValue(old.constructor, parts)
    )


def owned_result(result: Value) -> Value:
    """A copy for the caller, which shares no memory with the inputs or the program's constants."""

    def copy(leaf: Value) -> Value:
        if isinstance(leaf, np.ndarray):
            return np.array(leaf, order="C")
        if isinstance(leaf, list | dict | None):  # Of an opaque type, such as an ONNX sequence.
            return deepcopy(leaf)
        kind = "reference" if isinstance(leaf, Reference) else "function"
        raise ExecutionError(f"the result holds a {kind}, which cannot be returned to Python")

    return map_tensors(result, copy)


def type_of_value(value: Value, with_value: bool = False) -> Type:
    """The exact type of a tensor, or of a tuple of them."""
    if isinstance(value, tuple):
        return TupleType([type_of_value(field, with_value) for field in value])
    return TensorType.of(value, with_value)


def show_value(value: Value, depth: int = 12) -> str:
    """A short text, cut off below `depth`."""
    parts = parts_of(value)
    if parts is None:
        if isinstance(value, np.ndarray):
            return " ".join(np.array2string(value, separator=", ", threshold=12, edgeitems=2).split())
        return f"<{type(value).__name__.lower()}>"
    next_depth = depth - 1 if sum(parts_of(part) is not None for part in parts) < 2 else depth // 2
    inner = ", ".join(show_value(part, next_depth) for part in parts) if depth > 0 else "…"
    if isinstance(value, tuple):
        return f"({inner}{',' if len(parts) == 1 else ''})"
    return f"{value.constructor.name_hint}({inner})" if parts else str(value.constructor.name_hint)

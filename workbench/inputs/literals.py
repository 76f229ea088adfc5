"""The numbers and texts that programs mention, at which their behaviour may change."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.analysis.dataflow import Dataflow
from workbench.ir import Call, Constant, Expr, Op, TensorType
from workbench.numerics.dtypes import element_type, is_float, is_integer

Literal = int | float | str

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "clip")
_SMALL_CONSTANT = 16  # Elements. The numbers in a larger one are weights, and no boundaries.
_LARGEST_TEXT_TABLE = 4096
_LENGTHS = range(4, 4097)  # Less is tried anyway, and more usually means "to the end".
_SIZE_ATTRIBUTES = ("begin", "end", "strides", "k", "pool_size", "a_min", "a_max", "indices_or_sections")
_MOST_TRIED = 32


@dataclass(frozen=True)
class Literals:
    """Each kind with the most telling first."""

    numbers: Sequence[int | float] = (1,)
    texts: Sequence[str] = ()
    lengths: Sequence[int] = ()

    @classmethod
    def of_pair(cls, before: Iterable[Literal], after: Iterable[Literal], edited: Iterable[Literal]) -> "Literals":
        """What only one side mentions comes first, then what stands near an edit."""
        old, new = dict.fromkeys(before), dict.fromkeys(after)
        alone = [each for each in (*old, *new) if (each in old) != (each in new)]
        near = list(edited)
        in_both = set(near).intersection(alone)
        ranked = list(dict.fromkeys([*(each for each in near if each in in_both), *alone[:8], *near, *alone, *old]))
        numbers = [each for each in ranked if not isinstance(each, str) and np.isfinite(float(each))]
        lengths = [int(abs(each)) for each in numbers if each == int(each) and int(abs(each)) in _LENGTHS]
        texts = [each for each in ranked if isinstance(each, str)]
        return cls(numbers[:_MOST_TRIED] or [1], texts, list(dict.fromkeys(lengths))[:_MOST_TRIED])


def literals_of(flow: Dataflow, nodes: Iterable[Expr]) -> list[Literal]:
    """Of these nodes' constants and attributes, and the sizes that they compute. Thresholds come first."""
    compared: list[Literal] = []
    others: list[Literal] = []
    for node in nodes:
        found = compared if getattr(node, "op_name", None) in _COMPARISONS else others
        for operand in flow.operands[node]:
            found += _known_elements(operand.source)
        if isinstance(node, Call) and isinstance(node.op, Op):
            found += _in_attributes(node)
            compared += _first_lost_by_cast(node)
    return compared + others


def _known_elements(expr: Expr) -> list[Literal]:
    if isinstance(expr, Constant):
        limit = _LARGEST_TEXT_TABLE if expr.data.dtype.kind in "OUT" else _SMALL_CONSTANT
        return expr.data.ravel().tolist() if expr.data.size <= limit else []
    known = expr.known_type.value if isinstance(expr.known_type, TensorType) else None
    return [each for each in known or () if isinstance(each, int)]


def _in_attributes(call: Call) -> Iterator[Literal]:
    for name, value in call.attrs.non_defaults().items():
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, float) or (type(each) is int and name in _SIZE_ATTRIBUTES):
                yield each


def _first_lost_by_cast(call: Call) -> list[int]:
    """The smallest integer that a cast rounds or wraps."""
    if call.op_name not in ("cast", "cast_like"):
        return []
    source, target = (getattr(each.known_type, "dtype", "") for each in (call.args[0], call))
    if is_integer(source) and is_integer(target) and element_type(target).highest < element_type(source).highest:
        return [int(element_type(target).highest) + 1]
    return [int(2 / element_type(target).epsilon) + 1] if is_integer(source) and is_float(target) else []

"""Telling from two programs whether the step between them lowers the precision."""

from collections.abc import Container
from typing import NamedTuple

from workbench.analysis.dataflow import Dataflow
from workbench.debug.frontend import Frontend
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.comparator import coarsest_unit
from workbench.ir import Call, Constant, Expr
from workbench.numerics.dtypes import ELEMENT_TYPES, is_float

_SMALLEST_WEIGHT = 16  # Elements.
_CASTS = ("cast", "reshape", "expand_dims")


class Quantisation(NamedTuple):
    dtype: str
    """The narrowest that holds codes."""
    is_calibrated: bool
    """Whether an activation has a fixed scale, which suits only the inputs that it was chosen on."""


def healthy_error(dtype: str) -> float:
    """The relative L2 error that rounding to this type may leave at a model's outputs with nothing amiss."""
    entry = ELEMENT_TYPES[dtype]
    return max(0.01, 4 * entry.epsilon) if entry.bits >= 16 else 0.05 if entry.bits == 8 else 0.1


def new_quantisation(before: Snapshot, after: Snapshot) -> Quantisation | None:
    """None if `before` is quantised too: a step between two quantised programs must keep their numbers."""
    found = _quantisation(after.flow)
    return found if found and not _quantisation(before.flow) else None


def lowers_precision(before: Snapshot, after: Snapshot) -> bool:
    """Whether the step lowers the precision, in a format whose nodes `accuracy` can rank."""
    frontend = before.frontend
    if after.frontend is not frontend or type(frontend).pair_precisions is Frontend.pair_precisions:
        return False
    if before is after or any(each.type_error or each.read_error for each in (before, after)):
        return False
    return coarsest_unit(after.flow) > coarsest_unit(before.flow) > 0 or bool(new_quantisation(before, after))


def _quantisation(flow: Dataflow) -> Quantisation | None:
    """Scaled values that are rounded to codes, and stored codes that are scaled. A plain narrow cast is neither."""
    dtypes, is_calibrated = [], False
    for call in (each for each in flow.exprs if isinstance(each, Call)):
        if call.op_name == "nn.dense_nbits":
            dtypes.append(f"uint{call.attrs.bits}")
        elif call.op_name == "cast" and _holds_codes(call):
            steps = _source(call, ("cast", "clip", "add"))
            steps = _source(steps, ("round_even",)) if _is_call(steps, "round_even") or is_float(_dtype(call)) else call
            if isinstance(steps, Call) and steps.op_name == "divide":
                dtypes.append(_dtype(call))
                is_calibrated |= isinstance(_source(steps.args[1], _CASTS), Constant)
        elif call.op_name == "multiply" and is_float(_dtype(call)):
            codes = _source(call.args[0], (*_CASTS, "subtract", "take"))
            if isinstance(codes, Constant) and _holds_codes(codes) and codes.data.size >= _SMALLEST_WEIGHT:
                dtypes += [_dtype(codes)] if _is_scale(call.args[1]) else []
    return Quantisation(min(dtypes, key=lambda each: ELEMENT_TYPES[each].bits), is_calibrated) if dtypes else None


def _source(expr: Expr, through: Container[str]) -> Expr:
    while isinstance(expr, Call) and expr.op_name in through:
        expr = expr.args[0]
    return expr


def _is_call(expr: Expr, name: str) -> bool:
    return isinstance(expr, Call) and expr.op_name == name


def _is_scale(expr: Expr) -> bool:
    return isinstance(_source(expr, (*_CASTS, "take")), Constant)


def _holds_codes(expr: Expr) -> bool:
    entry = ELEMENT_TYPES.get(_dtype(expr))
    return entry is not None and entry.bits <= {"integer": 16, "float": 8, "bool": 0}[entry.kind]


def _dtype(expr: Expr) -> str:
    return getattr(expr.known_type, "dtype", "")

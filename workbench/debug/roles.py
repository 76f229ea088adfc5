"""What a program's text says about the inputs that make sense for it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from workbench.debug.flow import Flow
from workbench.ir import FLOAT_DTYPES, INTEGER_DTYPES, Call, Constant, Expr, Fusion, Op, TensorType, Var

_PRODUCTS = ("nn.conv", "nn.dense", "nn.matmul", "matmul")
_LOOKUPS = ("take", "gather", "gather_nd")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "clip")
_KEEP_SIGN = ("cast", "multiply", "divide", "copy", "nn.relu")
_SMALL_CONSTANT = 16  # Elements. The numbers in a larger one are weights, and no boundaries.


@dataclass
class Role:
    """Of one parameter of `main`."""

    is_nonnegative: bool = False
    index_bound: int | None = None
    is_mask: bool = False
    is_weight: bool = False


def find_roles(flow: Flow) -> list[Role]:
    params = flow.module["main"].params
    roles = {param: Role(is_mask="mask" in param.name_hint.lower()) for param in params}
    nonnegative: set[Expr] = set()
    weights: set[Expr] = set()
    bounds: dict[Expr, int] = {}
    for node in reversed(flow.nodes):
        operands = [each.node for each in flow.operands[node]]
        if not (isinstance(node, Call) and isinstance(node.op, Op)):
            continue
        name = node.op.name
        nonnegative.update(operands[index] for index in _operands_without_negatives(node, operands))
        if name.startswith(_PRODUCTS):
            weights.add(operands[1])
        if name in _LOOKUPS and (size := _lookup_size(node)):
            bounds[operands[1]] = min(size, bounds.get(operands[1], size))
        only_moves = node.op.fusion is Fusion.INJECTIVE or name in ("cast", "copy")
        if node in nonnegative and (only_moves or name in _KEEP_SIGN or _adds_epsilon(name, operands)):
            nonnegative.update(operands)
        if node in weights and (only_moves or name == "multiply"):
            weights.update(operands[:1])
        if node in bounds and name != "shape_of":
            for operand in operands[:1] if only_moves else operands:
                bounds[operand] = min(bounds[node], bounds.get(operand, bounds[node]))
    for param, role in roles.items():
        role.is_nonnegative, role.index_bound = param in nonnegative, bounds.get(param)
        role.is_weight = param in weights and len(params) > 2 and _is_float(param)
    return list(roles.values())


def find_numbers(flows: Sequence[Flow]) -> list[int | float]:
    """The finite numbers written in the programs, those that something is compared with first."""
    compared: list[int | float] = []
    others: list[int | float] = []
    for flow in flows:
        for node in flow.nodes:
            found = compared if getattr(node, "op_name", None) in _COMPARISONS else others
            for operand in flow.operands[node]:
                if isinstance(operand.node, Constant) and operand.node.data.size <= _SMALL_CONSTANT:
                    found += operand.node.data.ravel().tolist()
            if isinstance(node, Call) and isinstance(node.op, Op):
                found += (value for value in node.attrs.non_defaults().values() if isinstance(value, float))
                compared += _first_lost_by_cast(node)
    return [number for number in dict.fromkeys(compared + others) if np.isfinite(number)]


def _first_lost_by_cast(call: Call) -> list[int]:
    """The smallest integer that a cast of integers to floats rounds."""
    if call.op_name not in ("cast", "cast_like"):
        return []
    source, target = (getattr(each.checked_type, "dtype", None) for each in (call.args[0], call))
    return [2 ** (np.finfo(target).nmant + 1) + 1] if source in INTEGER_DTYPES and target in FLOAT_DTYPES else []


def _is_float(param: Var) -> bool:
    return getattr(param.checked_type, "dtype", None) in FLOAT_DTYPES


def _adds_epsilon(name: str, operands: list[Expr]) -> bool:
    constants = [each.data for each in operands if isinstance(each, Constant)]
    return name == "add" and any(each.size == 1 and each.item() < 1 for each in constants)


def _lookup_size(call: Call) -> int | None:
    table, axis = call.args[0].checked_type, getattr(call.attrs, "axis", 0)
    if not isinstance(table, TensorType) or not table.shape:
        return None
    size = table.size if axis is None else table.dims[axis]
    return size if isinstance(size, int) else None


def _operands_without_negatives(call: Call, operands: list[Expr]) -> list[int]:
    """Found by asking the operator's domain about a negative number in each place."""
    assert isinstance(call.op, Op)
    domain, found = call.op.definition.domain, []
    for index in range(len(operands) if domain else 0):
        with suppress(Exception), np.errstate(all="ignore"):  # It may need more than the scalars that it is given.
            values = [
                each.data
                if isinstance(each, Constant) and each.data.size == 1
                else np.array(-1 if position == index else 1).astype(arg.checked_type.dtype)  # type: ignore[attr-defined]
                for position, (each, arg) in enumerate(zip(operands, call.args, strict=True))
            ]
            if domain and not domain(call.attrs, *values):
                found.append(index)
    return found

"""What a program's text and the user's own samples say about the inputs that make sense for it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from workbench.analysis.dataflow import Dataflow
from workbench.interpreter.values import Value
from workbench.ir import Call, Constant, Expr, Fusion, Op, TensorType
from workbench.numerics.dtypes import is_float

_PRODUCTS = ("nn.conv", "nn.dense", "nn.matmul", "matmul")
_LOOKUPS = ("take", "gather", "gather_nd")
_KEEP_SIGN = ("cast", "multiply", "divide", "copy", "nn.relu")


@dataclass
class InputRole:
    """What the uses of one parameter of `main` say about its valid values."""

    is_nonnegative: bool = False
    index_bound: int | None = None
    is_mask: bool = False
    is_weight: bool = False


def find_roles(flow: Dataflow, given: Sequence[Sequence[Value]] = ()) -> list[InputRole]:
    """For each parameter of `main`. What the user's own samples show counts for more than a parameter's name."""
    params = flow.module["main"].params
    roles = {param: InputRole(is_mask="mask" in param.name_hint.lower()) for param in params}
    for role, examples in zip(roles.values(), zip(*given, strict=True), strict=False):
        role.is_mask = _is_mask(examples) or (role.is_mask and all(np.isin(each, (0, 1)).all() for each in examples))
    nonnegative: set[Expr] = set()
    weights: set[Expr] = set()
    bounds: dict[Expr, int] = {}
    for node in reversed(flow.nodes):
        operands = [each.source for each in flow.operands[node]]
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
        role.is_weight = param in weights and len(params) > 2 and is_float(getattr(param.checked_type, "dtype", ""))
        role.is_mask &= role.index_bound is None or "mask" in param.name_hint.lower()
    return list(roles.values())


def _is_mask(examples: Sequence[Value]) -> bool:
    """Whether the user's own tensors hold only zeros and ones, in a way that a dummy input would not."""
    tensors = [each for each in examples if isinstance(each, np.ndarray) and each.dtype.kind in "iuf"]
    seen = {number for each in tensors for number in np.unique(each)[:3].tolist()}
    if seen == {1}:
        return all(each.dtype.kind != "f" and each.ndim > 1 for each in tensors)
    return seen == {0, 1} and sum(each.size for each in tensors) > 2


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

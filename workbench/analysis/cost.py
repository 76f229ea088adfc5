"""Counting a program's operators, and what each costs."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from workbench.analysis.infer import infer_types
from workbench.ir import (
    ANY,
    Call,
    Dim,
    Expr,
    Function,
    Op,
    Program,
    Type,
    UnknownOp,
    post_order,
    roots_of,
    tensor_types,
)
from workbench.ir.types import UnknownRank


class Cost(NamedTuple):
    """Arithmetic operations, and the bytes of inputs and results. For dynamic shapes, these are formulas."""

    flops: Dim
    bytes: Dim


def op_calls(program: Program) -> Iterator[Call]:
    """The distinct calls of operators, those inside fused functions included."""
    for root in roots_of(program):
        for term in post_order(root):
            if isinstance(term, Call) and isinstance(term.op, Op):
                yield term


def op_counts(program: Program) -> Counter[str]:
    """How many distinct calls there are of each operator."""
    return Counter(str(call.op_name) for call in op_calls(program))


def opaque_ops(program: Program) -> Counter[str]:
    """The number of opaque calls of each operator. An ONNX operator is named `domain.OpType`."""
    calls = (call for call in op_calls(program) if call.op_name == "opaque" or isinstance(call.op, UnknownOp))
    return Counter(str(call.op_name) if isinstance(call.op, UnknownOp) else call.attrs.name for call in calls)


def node_cost(expr: Expr) -> Cost:
    """The cost of one typed node. A fused call counts all its FLOPs, but only its arguments' and result's bytes."""
    if not isinstance(expr, Call):
        return Cost(0, 0)
    if isinstance(expr.op, Op):
        flops = _flops(expr, expr.op)
    elif isinstance(expr.op, Function) and expr.op.is_primitive:
        flops = sum(node_cost(call).flops for call in op_calls(expr.op))
    else:
        return Cost(0, 0)
    return Cost(flops, sum(_bytes(each.known_type) for each in (*expr.args, expr)))


def total_cost(program: Program) -> Cost:
    """The cost summed over distinct nodes, so both branches count, and a loop's body counts once."""
    costs: list[Cost] = []
    for function in infer_types(program).functions.values():
        calls = [term for term in post_order(function) if isinstance(term, Call)]
        fused = {inner for call in calls if getattr(call.op, "is_primitive", False) for inner in op_calls(call.op)}
        costs += (node_cost(call) for call in calls if call not in fused)
    return Cost(sum(cost.flops for cost in costs), sum(cost.bytes for cost in costs))


def _flops(call: Call, op: Op) -> Dim:
    if op.definition.flops is None:
        return sum(tensor.size for tensor in tensor_types(call.checked_type) or ())
    try:
        return op.definition.flops(call.attrs, call.checked_type, *(arg.checked_type for arg in call.args))
    except UnknownRank:
        return ANY


def _bytes(type_: Type | None) -> Dim:
    return sum(tensor.nbytes for tensor in (type_ and tensor_types(type_)) or ())

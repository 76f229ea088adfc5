"""Group operators that the kernels can run without storing what lies between them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from workbench.ir import (
    Call,
    Expr,
    Function,
    IRModule,
    Tuple,
    post_order,
)
from workbench.transform.manager import FunctionPass, PassContext
from workbench.transform.outline import outline_groups
from workbench.vm.kernels.operators import POINTWISE
from workbench.vm.passes.kinds import PER_CHANNEL, POOLS, REDUCTIONS, RESHAPES, fused_parts, mentions, ranked_type

_LARGEST_GROUP = 64
_LONGEST_FORMULA = 10  # On either side of attention's softmax.
_MATMULS = ("matmul", "nn.matmul", "nn.batch_matmul")


class _FusionRole(Enum):
    POINTWISE = auto()
    VIEW = auto()
    JOIN = auto()  # Lets each piece be written straight into its place.
    PRODUCT = auto()  # Reads its operands through views.
    REDUCTION = auto()  # Applies pointwise operators as it reads.
    KERNEL = auto()


_ROLES = {
    name: role
    for role, names in {
        _FusionRole.POINTWISE: PER_CHANNEL,
        _FusionRole.VIEW: RESHAPES | {"transpose", "strided_slice", "broadcast_to", "repeat"},
        _FusionRole.JOIN: {"concatenate"},
        _FusionRole.PRODUCT: {*_MATMULS, "nn.dense", "packed.dense", "packed.conv1d", "packed.conv2d", "packed.conv3d"},
        _FusionRole.REDUCTION: REDUCTIONS,
        _FusionRole.KERNEL: POOLS
        | {"nn.conv1d", "nn.conv2d", "nn.conv3d", "nn.conv1d_transpose", "nn.conv2d_transpose", "take", "nn.lrn"}
        | {"packed.winograd_conv2d", "nn.softmax", "nn.log_softmax", "nn.layer_norm", "nn.instance_norm"},
    }.items()
    for name in names
}


@dataclass(eq=False)
class _SharedLoop:
    """Part of a group that can share one loop, and the roles that may still join it."""

    group: list[Expr]  # Its result comes first, and each operator before its operands.
    accepts: set[_FusionRole] = field(default_factory=lambda: set(_FusionRole))


class FuseKernels(FunctionPass):
    """Fuse pointwise operators, views and concatenations with the one kernel that feeds them.

    Scalars and shape computations are left alone, since the machine has quicker ways with them.
    """

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        found = (group for group in _groups(function) if sum(isinstance(each, Call) for each in group) > 1)
        return outline_groups(function, {group[0]: group[::-1] for group in found}, lambda constant: False)


def _role(term: Any) -> _FusionRole | None:
    name = term.op_name
    if (role := _FusionRole.POINTWISE if name in POINTWISE else _ROLES.get(name or "")) is None:
        return None
    result = ranked_type(term)
    if result is None or result.value is not None or not (result.rank or role is _FusionRole.REDUCTION):
        return None
    operands: Any = (
        term.args[0].children() if role is _FusionRole.JOIN and isinstance(term.args[0], Tuple) else term.args
    )
    return role if all(map(ranked_type, operands)) else None


def _attention_behind(term: Any) -> list[Expr]:
    """If `term` multiplies by a softmax of a product: all from that product on. They can be one kernel."""
    if getattr(term, "op_name", None) not in _MATMULS or not (
        weights := _pointwise_after(term.args[0], {"nn.softmax"})
    ):
        return []
    softmax: Any = weights[0]
    type_ = ranked_type(softmax)
    is_along_rows = type_ and softmax.attrs.axis in (-1, type_.rank - 1)
    scores = _pointwise_after(softmax.args[0], _MATMULS) if is_along_rows else []
    return scores and scores + weights


def _pointwise_after(term: Any, names: Collection[str], depth: int = _LONGEST_FORMULA) -> list[Expr]:
    """A call of one of these operators, and the pointwise ones from it up to `term`. Empty if there is none."""
    name = getattr(term, "op_name", None)
    if name in names:
        return [term]
    operands = dict.fromkeys(term.args) if name in POINTWISE and depth else ()
    found = [part for operand in operands for part in _pointwise_after(operand, names, depth - 1)]
    return found and [*found, term]


def _groups(function: Function) -> list[list[Expr]]:
    """An operator joins its users if they all share a loop. So it also runs in the same block as before."""
    order: list[Any] = post_order(function)
    roles: dict[Any, _FusionRole] = {term: role for term in order if type(term) is Call and (role := _role(term))}
    if not roles:
        return []
    fused = fused_parts(function)
    users: dict[Any, set[Any]] = defaultdict(set)
    for term in order:
        for child in term.children():
            users[child].add(term)
    attention = (
        {part for term in order for part in _attention_behind(term)} if mentions(function, ["nn.softmax"]) else ()
    )
    groups: list[list[Expr]] = []
    operand_loop: dict[Any, _SharedLoop] = {}  # For each grouped node, the loop that its operands may join.
    for term in reversed(order):
        loops = {operand_loop.get(user) for user in users[term]}
        loop = loops.pop() if len(loops) == 1 else None
        if isinstance(term, Tuple) and loop and len(users[term]) == 1:
            loop.group.append(term)
            operand_loop[term] = loop
        elif term not in fused and (role := roles.get(term)):
            if loop is None or not (role in loop.accepts or term in attention) or len(loop.group) >= _LARGEST_GROUP:
                loop = _SharedLoop([])
                groups.append(loop.group)
            elif any(isinstance(user, Tuple) for user in users[term]):
                loop = _SharedLoop(loop.group)
            loop.group.append(term)
            operand_loop[term] = _after_joining(loop, role)
    return groups


def _after_joining(loop: _SharedLoop, role: _FusionRole) -> _SharedLoop:
    if role in (_FusionRole.POINTWISE, _FusionRole.VIEW):
        return loop
    loop.accepts &= {_FusionRole.POINTWISE, _FusionRole.VIEW}
    accepted = {
        _FusionRole.JOIN: set(_FusionRole),
        _FusionRole.PRODUCT: {_FusionRole.VIEW},
        _FusionRole.REDUCTION: {_FusionRole.POINTWISE},
    }
    return _SharedLoop(loop.group, accepted.get(role, set()))

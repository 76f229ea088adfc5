"""Common subexpression elimination."""

from collections.abc import Callable, Hashable
from typing import Any

from workbench.analysis.effects import may_fail
from workbench.ir import (
    Binding,
    Block,
    Call,
    Constant,
    Expr,
    Function,
    MissingConstant,
    Op,
    Schedule,
    Tuple,
    TupleGetItem,
    merge_provenance,
    post_order,
    tensor_types,
)
from workbench.transform.purity import LocalPass, Purity
from workbench.transform.walk import rebuild, unfused_steps

_SAMPLED_ELEMENTS = 16


class EliminateCommonSubexpr(LocalPass):
    """Merge operator calls, tuples and projections that have the same operands. `fskip(call)` may exempt a call.

    Merging nodes of two branches hoists them, so one that may fail is merged only with one that has already run.
    """

    opt_level = 3

    def __init__(self, fskip: Callable[[Call], bool] | None = None) -> None:
        self.fskip = fskip

    def rewrite_function(self, function: Function, purity: Purity) -> Function:
        if not _may_have_equal_nodes(function):
            return function
        schedule, constants = Schedule(function), _Constants()
        first_of: dict[Expr, Expr] = {}
        latest: dict[Hashable, tuple[Expr, Block]] = {}
        copies: dict[Expr, list[Expr]] = {}

        def identity(operand: Any) -> Hashable:
            if isinstance(operand, MissingConstant):
                return operand.index, operand.known_type
            return constants.first_equal(operand) if isinstance(operand, Constant) else first_of.get(operand, operand)

        for block, step in unfused_steps(schedule):
            if isinstance(step, Binding) or not self._is_mergeable(step) or not purity.is_pure(step):
                continue
            details = step.attrs if isinstance(step, Call) else getattr(step, "index", None)
            key: Any = (type(step), details, *map(identity, step.children()))
            first, home = latest.get(key, (step, block))
            if first is not step and (home.contains(block) or not (isinstance(step, Call) and may_fail(step))):
                first_of[step] = first
                copies.setdefault(first, [first]).append(step)
            else:
                latest[key] = (step, block)

        merged: dict[Expr, Expr] = {}

        def visit(old: Expr, new: Expr) -> Expr:
            if old in copies:
                merged[old] = new.replace(provenance=merge_provenance(each.provenance for each in copies[old]))
            return merged.get(first_of.get(old, old), new)

        result: Function = rebuild(function, visit) if first_of else function
        return result

    def _is_mergeable(self, step: Expr) -> bool:
        if isinstance(step, Call):
            return isinstance(step.op, Op) and not (self.fskip and self.fskip(step))
        if isinstance(step, Tuple):  # Of tensors only: two tuples of one polymorphic function may differ in type.
            return bool(step.fields) and tensor_types(step.checked_type) is not None
        return isinstance(step, TupleGetItem)


def _may_have_equal_nodes(function: Function) -> bool:
    """A quick test. The first two nodes to merge have the very same operands, but for constants."""
    seen: set[Hashable] = set()
    for term in post_order(function):
        if type(term) in (Call, Tuple, TupleGetItem):
            operands = tuple([each for each in term.children() if type(each) not in (Constant, MissingConstant)])
            if operands in seen:
                return True
            seen.add(operands)
    return False


class _Constants:
    """Finds constants that are equal bit for bit, and reads the whole of a weight only if another begins like it."""

    def __init__(self) -> None:
        self._by_sample: dict[Hashable, Constant] = {}
        self._by_digest: dict[Hashable, Constant] = {}

    def first_equal(self, constant: Constant) -> Constant:
        data = constant.data
        sample = (data.dtype, data.shape, data.reshape(-1)[:_SAMPLED_ELEMENTS].tobytes())
        first = self._by_sample.setdefault(sample, constant)
        if first is constant or data.size <= _SAMPLED_ELEMENTS:
            return first
        self._by_digest.setdefault(first.digest, first)
        return self._by_digest.setdefault(constant.digest, constant)

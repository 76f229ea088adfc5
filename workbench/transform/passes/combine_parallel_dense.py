"""Merging the dense layers that share an input into one matrix product."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any

from workbench.analysis.effects import may_fail
from workbench.ir import (
    Atom,
    Binding,
    Call,
    Expr,
    Function,
    Fusion,
    Op,
    Schedule,
    Tuple,
    building_from,
    merge_provenance,
    use_counts,
)
from workbench.op import operators as op
from workbench.transform.purity import LocalPass, Purity
from workbench.transform.walk import rebuild, unfused_steps

_WITH_A_VECTOR = ("add", "subtract", "multiply", "nn.bias_add")


class CombineParallelDense(LocalPass):
    """Combine at least `min_num_branches` calls of `nn.dense` on one input, with the biases and activations after them.

    With `to_batch`, weights of one shape are stacked for `nn.batch_matmul`; otherwise they are concatenated.
    """

    opt_level = 4
    is_exact = False  # A larger product may sum in another order.

    def __init__(self, min_num_branches: int = 3, to_batch: bool = True) -> None:
        self.min_num_branches, self.to_batch = min_num_branches, to_batch

    def rewrite_function(self, function: Function, purity: Purity) -> Function:
        if not any(getattr(term, "op_name", None) == "nn.dense" for term in use_counts(function)):
            return function
        graph = _DenseBranches(function)
        siblings: dict[Hashable, list[Call]] = defaultdict(list)
        for call in graph.calls:
            if call.op_name == "nn.dense" and (key := self._key(call, graph)) and purity.may_move(call):
                siblings[key].append(call)
        groups = [graph.stages(each) for each in siblings.values() if len(each) >= max(self.min_num_branches, 2)]
        stages_by_end = {end: stages for stages in groups for end in stages[-1]}
        rebuilt: dict[Expr, Any] = {}
        results: dict[Expr, Expr] = {}

        def visit(old: Any, new: Expr) -> Expr:
            rebuilt[old] = new
            if old in stages_by_end and old not in results:
                stages = stages_by_end[old]
                data = stages[0][0].args[0]
                data = results.get(data) or rebuilt.get(data, data)
                with building_from(merge_provenance(call.provenance for stage in stages for call in stage)):
                    combined = (_batched if self.to_batch else _concatenated)(data, stages)
                results.update(zip(stages[-1], combined, strict=True))
            return results.get(old, new)

        result: Function = rebuild(function, visit) if groups else function
        return result

    def _key(self, dense: Any, graph: "_DenseBranches") -> Hashable:
        """Equal for the calls that can be combined, and None for one that cannot."""
        data, weight = dense.args
        if weight not in graph.early or not weight.checked_type.is_static or data.checked_type.shape is None:
            return None
        if self.to_batch and data.checked_type.rank != 2:
            return None
        shape = weight.checked_type.shape[0 if self.to_batch else 1 :]
        return data, graph.schedule.home[dense], shape, weight.checked_type.dtype, dense.attrs.out_dtype


class _DenseBranches:
    def __init__(self, function: Function) -> None:
        self.schedule, self._uses = Schedule(function), use_counts(function)
        steps = [step for _, step in unfused_steps(self.schedule)]
        self.calls = [step for step in steps if isinstance(step, Call) and isinstance(step.op, Op)]
        self._user = {call.args[0]: call for call in self.calls if call.args}
        bound_by_lets = {step.let.var for step in steps if isinstance(step, Binding)}
        self.early: set[Expr] = {term for term in self._uses if isinstance(term, Atom) and term not in bound_by_lets}
        """The values that depend on no let and no dense layer, so that they can be computed before every branch."""
        for call in self.calls:
            is_plain = call.op_name != "nn.dense" and not call.op.definition.effect and not may_fail(call)  # type: ignore[attr-defined]
            if is_plain and self.early.issuperset(call.args):
                self.early.add(call)

    def stages(self, denses: list[Call]) -> list[list[Call]]:
        """The calls, and then each row of like elementwise calls that follows on every branch."""
        stages = [denses]
        while True:
            row = [follower for call in stages[-1] if (follower := self._follower(call))]
            if len(row) < len(denses) or len({(call.op, call.attrs) for call in row}) > 1:
                return stages
            stages.append(row)

    def _follower(self, call: Any) -> Call | None:
        user: Any = self._user.get(call)
        if user is None or self._uses[call] > 1 or self.schedule.home[user] is not self.schedule.home[call]:
            return None
        if user.checked_type != call.checked_type or user.op.definition.effect:
            return None
        if len(user.args) == 1:
            return user if user.op.fusion is Fusion.ELEMENTWISE else None
        dims, vector = call.checked_type.dims, user.args[1]
        is_per_unit = user.op_name in _WITH_A_VECTOR and getattr(user.attrs, "axis", -1) in (-1, len(dims) - 1)
        return user if is_per_unit and vector in self.early and vector.checked_type.shape == dims[-1:] else None


def _followed(result: Any, stages: Sequence[Sequence[Call]], join: Any) -> Any:
    for first, *rest in stages[1:]:
        if len(first.args) == 1:
            result = Call(first.op, [result], first.attrs)
        else:
            vectors = join(Tuple([call.args[1] for call in (first, *rest)]))
            result = (op.add if first.op_name == "nn.bias_add" else first.op)(result, vectors)
    return result


def _batched(data: Expr, stages: Sequence[Sequence[Call]]) -> list[Expr]:
    denses = stages[0]
    weights = op.stack(Tuple([dense.args[1] for dense in denses]))
    product = op.nn.batch_matmul(op.stack(Tuple([data] * len(denses))), weights, denses[0].attrs.out_dtype)
    result = _followed(product, stages, lambda vectors: op.expand_dims(op.stack(vectors), axis=1))
    return [op.squeeze(part, axis=[0]) for part in op.split(result, len(denses))]


def _concatenated(data: Expr, stages: Sequence[Sequence[Any]]) -> list[Expr]:
    denses = stages[0]
    *cuts, units = accumulate(dense.args[1].checked_type.shape[0] for dense in denses)
    weights = op.concatenate(Tuple([dense.args[1] for dense in denses]))
    product = op.nn.dense(data, weights, units=units, out_dtype=denses[0].attrs.out_dtype)
    return list(op.split(_followed(product, stages, op.concatenate), cuts, axis=-1))

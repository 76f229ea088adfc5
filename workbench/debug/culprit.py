"""Finding where the values of two programs first part, on an input for which their results differ.

A value of `before` is lost if `after` never computes it. Sound rewrites lose values too, as when a convolution
takes in a batch norm, but then a later value survives. So we walk back from the result through lost values only,
and blame the group of edited nodes there that finishes first.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.debug.differences import Diff
from workbench.debug.distance import measure, tensors_in
from workbench.debug.probe import Budget, Recorder
from workbench.debug.verdict import Parting
from workbench.interpreter.values import Value
from workbench.ir import Array, Call, Constant, Expr, Function, IRModule, RefRead, RefWrite, Tuple, Var

_MOST_CULPRITS = 6
_FEW_ELEMENTS = 4  # So small a value may well turn up elsewhere by chance.
_NEVER = math.inf


class CulpritSearch:
    def __init__(self, before: IRModule, after: IRModule, diff: Diff, inputs: Sequence[Value], budget: Budget) -> None:
        self._diff, (self._flow, self._after_flow) = diff, diff.flows
        self._old, self._new = Recorder(before), Recorder(after)
        self._old.probe(inputs, budget)
        self._error = self._new.probe(inputs, budget).error
        self._edited = {*diff.removed, *(old for old, _ in diff.changed)}
        self._by_shape: dict[tuple[int, ...], list[tuple[float, Array]]] = defaultdict(list)
        made = [value for values in self._new.values.values() for _, value in values]
        constants = [each.data for each in self._after_flow.exprs if isinstance(each, Constant)]
        for array in {id(each): each for each in tensors_in((*inputs, *made, *constants))}.values():
            self._by_shape[array.shape].append((_fingerprint(array), array))
        self._writes = [node for node in self._flow.nodes if isinstance(node, RefWrite)]
        self._arguments: dict[Expr, list[Expr]] = defaultdict(list)
        for function, calls in self._flow.call_sites.items():
            for call in calls:
                for param, arg in zip(function.params, call.args, strict=True):
                    self._arguments[param].append(self._flow.edge(arg).node)

    def partings(self) -> list[Parting]:
        """A fault may start small and grow, so the test of survival is tightened until an edit is to blame."""
        for tolerance in (1e-4, 1e-6, 0.0):
            lost = self._lost_on_the_way_to_the_result(tolerance)
            if groups := list(self._edited_groups(lost)):
                break
        else:
            groups = [[node] for node in lost] or [[node] for node in self._flow.nodes if node in self._edited]
        first = min(groups, key=lambda group: max(lost.get(node, _NEVER) for node in group), default=[])
        culprits = sorted(first, key=lambda node: lost.get(node, _NEVER))[:_MOST_CULPRITS]
        # Once two nodes that are both there part, whatever else was changed after them only inherits it.
        kept = [index for index, node in enumerate(culprits) if node in self._diff.matching]
        culprits = culprits[: kept[1] if len(kept) > 1 else None]
        return [self._parting(node, culprits) for node in culprits]

    def node_errors(self) -> dict[Expr, float]:
        pairs = ((node, self._diff.matching.get(node)) for node in self._flow.nodes)
        found = {old: self._worst_pair(old, new) for old, new in pairs if new is not None}
        return {node: worst[0] for node, worst in found.items() if worst}

    def _lost_on_the_way_to_the_result(self, tolerance: float) -> dict[Expr, float]:
        """Each with the time at which it first had a value that is lost."""
        lost: dict[Expr, float] = {}
        pending = [(node, True) for node in self._failing()] or [(self._flow.module["main"], False)]
        seen = set()
        while pending:
            node, is_misread = visit = pending.pop()
            if visit in seen or node in lost:
                continue
            seen.add(visit)
            time = self._old.values[node][0][0] if is_misread else self._time_lost(node, tolerance)
            if time is None:
                continue
            if node in self._flow.operands and (time < _NEVER or not getattr(node, "op_name", None)):
                lost[node] = time
            misread = set(self._misread_by(node, tolerance))
            pending.extend((source, source in misread) for source in self._sources(node))
        return lost

    def _failing(self) -> list[Expr]:
        """If `after` fails, all later values are lost, so the walk starts at what stands for the failing node."""
        failed = self._error.node if self._error else None
        if not isinstance(failed, Expr):
            return []
        near = [failed, *(each.node for each in self._after_flow.operands.get(failed, ()))]
        found = ([old for old in self._diff.backward(new) if self._old.values.get(old)] for new in near)
        return next(filter(None, found), [])

    def _misread_by(self, node: Expr, tolerance: float) -> Iterator[Expr]:
        """The operands of an unedited node that now gets other values, even if theirs turn up elsewhere."""
        if node in self._edited or node not in self._flow.operands:
            return
        operands = self._flow.operands[node], self._after_flow.operands[self._diff.matching[node]]
        for old, new in zip(*operands, strict=True):
            # If the operand's own counterpart still agrees, something was put in between, and that is to blame.
            pairs = (
                self._worst_pair(old.node, each) for each in {new.node, self._diff.matching.get(old.node, new.node)}
            )
            if all(worst and worst[0] > tolerance for worst in pairs):
                yield old.node

    def _sources(self, node: Expr) -> Iterator[Expr]:
        for source in (*self._arguments.get(node, ()), *(each.node for each in self._flow.operands.get(node, ()))):
            if source in self._flow.operands or isinstance(source, Var):
                yield source
        if isinstance(node, Call) and (callee := self._flow.callee(node)):
            yield callee
        if isinstance(node, RefRead):
            yield from self._writes

    def _time_lost(self, node: Expr, tolerance: float) -> float | None:
        """None if all its values survive, and never if it has none that we can compare."""
        values = self._old.values.get(node, [])
        if isinstance(node, RefWrite):
            return values[0][0] if values and node in self._edited else _NEVER
        if not values or isinstance(node, Function | Tuple) or not any(True for _ in tensors_in(values[0][1])):
            return _NEVER
        counterpart = self._diff.matching.get(node)
        theirs = self._new.values.get(counterpart, []) if counterpart else []
        for index, (time, value) in enumerate(values):
            if index < len(theirs) and measure(value, theirs[index][1], tolerance).is_close:
                continue
            arrays = list(tensors_in(value))
            if theirs and sum(each.size for each in arrays) < _FEW_ELEMENTS:
                return time
            if not all(self._is_made_after(each, tolerance) for each in arrays[: self._outputs_used(node)]):
                return time
        return None

    def _outputs_used(self, node: Expr) -> int | None:
        """1 where only the first of several results is read, as with a batch norm."""
        paths = {self._flow.operands[user][position].path for user, position in self._flow.users.get(node, ())}
        return 1 if paths == {(0,)} else None

    def _is_made_after(self, array: Array, tolerance: float) -> bool:
        fingerprint = _fingerprint(array)
        return any(
            math.isclose(fingerprint, other, rel_tol=1e-2) and measure(array, candidate, tolerance).is_close
            for other, candidate in self._by_shape[array.shape]
        )

    def _edited_groups(self, lost: dict[Expr, float]) -> Iterator[list[Expr]]:
        """Edited nodes that are joined by edges, and by itself each node that something new was put before."""
        left = {node: None for node in lost if node in self._edited}
        while left:
            group = [left.popitem()[0]]
            for node in group:
                neighbours = [each.node for each in self._flow.operands[node]]
                for other in (*neighbours, *(user for user, _ in self._flow.users.get(node, ()))):
                    if other in left and not isinstance(other, Function) and not isinstance(node, Function):
                        del left[other]
                        group.append(other)
            yield group
        for node in lost:
            if node not in self._edited and self._follows_insertion(node):
                yield [node]

    def _follows_insertion(self, node: Expr) -> bool:
        counterpart = self._diff.matching[node]
        pairs = zip(self._flow.operands[node], self._after_flow.operands[counterpart], strict=False)
        return any(
            old.node not in self._edited
            and new.node in self._after_flow.operands
            and new.node not in self._diff.inverse
            for old, new in pairs
        )

    def _parting(self, node: Expr, group: list[Expr]) -> Parting:
        if isinstance(node, Function):  # Its result was rewired, so show what it used to return.
            result = self._flow.edge(node.body).node
            counterparts = [self._after_flow.edge(each.body).node for each in self._diff.forward(node)[:1]]  # type: ignore[attr-defined]
            node = result if result in self._flow.operands else node
        elif node in self._diff.matching or not any(user in group for user, _ in self._flow.users.get(node, ())):
            counterparts = self._diff.forward(node)
        else:  # It was absorbed by a later culprit, and no value stands for its own.
            counterparts = []
        for counterpart in reversed(counterparts):
            if worst := self._worst_pair(node, counterpart):
                return Parting(node, counterpart, worst[1], worst[2], worst[0])
        values = self._old.values.get(node)
        return Parting(node, counterparts[-1] if counterparts else None, values[0][1] if values else None, None, None)

    def _worst_pair(self, old: Expr, new: Expr) -> tuple[float, Value, Value] | None:
        """Over the times that the two nodes ran: the largest error, and the values then."""
        lefts = [value for _, value in self._old.values.get(old, ())]
        rights = [value for _, value in self._new.values.get(new, ())]
        if self._outputs_used(old) == 1:
            lefts, rights = (
                [each[0] if isinstance(each, tuple) else each for each in side] for side in (lefts, rights)
            )
        pairs = [pair for pair in zip(lefts, rights, strict=False) if any(True for _ in tensors_in(pair[0]))]
        return max(((measure(*pair).error, *pair) for pair in pairs), key=lambda each: each[0], default=None)


def _fingerprint(array: Array) -> float:
    if array.dtype.kind not in "biuf":
        return 0.0
    total = float(np.abs(array).sum(dtype=np.float64))
    return total if math.isfinite(total) else -1.0

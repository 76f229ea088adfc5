"""Finding where the values of a faulty region first diverge.

A value of `before` is lost if `after` never computes it. Sound rewrites lose values too, as when a convolution
takes in a batch norm, but then a later value survives. So we walk back from the result through lost values only,
and blame the groups of edited nodes there that no other lost value leads into.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from workbench.debug.diff.differences import Diff
from workbench.debug.validate.comparator import coarsest_unit
from workbench.debug.validate.verdict import Parting
from workbench.interpreter.probes import Budget, Recorder
from workbench.interpreter.values import Value
from workbench.ir import Array, Call, Constant, Expr, Function, RefRead, RefWrite, Tuple, Var
from workbench.numerics.comparison import (
    Discrepancy,
    Mismatch,
    beyond_tolerance,
    difference,
    relative_error,
    tensors_in,
)
from workbench.numerics.dtypes import is_float

_MOST_CULPRITS = 3  # Of one fault.
_MOST_FAULTS = 4
_MOST_ABLATED = 48
_FEW_ELEMENTS = 4  # So small a value may well turn up elsewhere by chance.
_NEVER = math.inf


class CulpritSearch:
    """For the two programs of a diff, on an input for which their results differ."""

    def __init__(
        self, diff: Diff, draws: Sequence[Mapping[Expr, int]], inputs: Sequence[Value], budget: Budget
    ) -> None:
        self._diff, (self._flow, self._after_flow) = diff, diff.flows
        self._inputs, self._budget = inputs, budget
        self._recorder, new = (Recorder(flow.module, each) for flow, each in zip(diff.flows, draws, strict=True))
        self._runs = [each.probe(inputs, budget, is_checked=False) for each in (self._recorder, new)]
        self._old, self._new = self._recorder.values, new.values
        self._edited = diff.edited[0]
        self._by_size: dict[int, list[tuple[float, Array]]] = defaultdict(list)
        self._writes = [node for node in self._flow.nodes if isinstance(node, RefWrite)]
        self._arguments: dict[Expr, list[Expr]] = defaultdict(list)
        for function, calls in self._flow.call_sites.items():
            for call in calls:
                for param, arg in zip(function.params, call.args, strict=True):
                    self._arguments[param].append(self._flow.port(arg).source)

    def partings(self) -> list[Parting]:
        """A fault may start small and grow, so the test of survival is tightened until an edit is to blame."""
        made = [value for values in self._new.values() for _, value in values]
        constants = [each.data for each in self._after_flow.exprs if isinstance(each, Constant)]
        for array in {id(each): each for each in tensors_in((*self._inputs, *made, *constants))}.values():
            self._by_size[array.size].append((_fingerprint(array), array))
        unit = max(map(coarsest_unit, self._diff.flows))
        for tolerance in (max(1e-4, 16 * unit), 8 * unit, 0.0):
            lost = self._lost_on_the_way_to_the_result(tolerance)
            if groups := list(self._edited_groups(lost)):
                break
        else:
            groups = [[node] for node in lost] or [[node] for node in self._flow.nodes if node in self._edited]
        groups.sort(key=lambda group: max(lost.get(node, _NEVER) for node in group))
        independent = groups[:1] + [group for group in groups[1:] if self._is_independent(group, lost)]
        for group in independent:
            group += [user for user in lost if user not in group and self._changed_places(user, group)]
        return [
            self._parting(node, group)
            for group in independent[:_MOST_FAULTS]
            for node in self._chosen(sorted(group, key=lambda each: lost.get(each, _NEVER)), tolerance)
        ]

    def node_errors(self) -> dict[Expr, float]:
        pairs = ((node, self._diff.matching.get(node)) for node in self._flow.nodes)
        found = {old: self._worst_pair(old, new) for old, new in pairs if new is not None}
        return {node: worst[0] for node, worst in found.items() if worst}

    def _is_independent(self, group: list[Expr], lost: Mapping[Expr, float]) -> bool:
        sources = {source for node in group for source in self._sources(node)}.difference(group)
        is_plain = all(node in self._old and getattr(node, "op_name", None) for node in group)
        return is_plain and not any(source in lost or source in self._arguments for source in sources)

    def _changed_places(self, user: Expr, group: list[Expr]) -> bool:
        """Whether it read a node of the group, and now comes before that operator, so that neither value survives."""
        passed = {getattr(each, "op_name", None) for each in self._sources(user) if each in group} - {None}
        twin = self._diff.matching.get(user)
        return any(
            reader not in self._diff.inverse and getattr(reader, "op_name", None) in passed
            for reader, _ in (self._after_flow.users.get(twin, ()) if twin else ())
        )

    def _chosen(self, group: list[Expr], tolerance: float) -> list[Expr]:
        """The few nodes of a group that are nearest to its fault."""
        if len(group) > _MOST_CULPRITS:  # A value that is only laid out in another way is not lost.
            group = [node for node in group if not self._is_only_moved(node, tolerance)] or group
        kept = [index for index, node in enumerate(group) if node in self._diff.matching]
        if len(group) > _MOST_CULPRITS:
            if overflowing := self._overflowing(group):
                return [overflowing]
            if suspect := self._explaining_node(group):
                return list(dict.fromkeys([suspect, group[-1]]))
            if 2 * len(kept) <= len(group):  # It was replaced as a whole, and where it starts says nothing.
                return group[-_MOST_CULPRITS:]
        # Once two nodes that are both there diverge, whatever else was changed after them only inherits it.
        return group[: kept[1] if len(kept) > 1 else None][-_MOST_CULPRITS:]

    def _overflowing(self, group: list[Expr]) -> Expr | None:
        """The one that stands for the first node of `after` to overflow, if it is finite itself."""
        first = next((node for node, values in self._new.items() if values and not _is_finite(values[0][1])), None)
        name = getattr(first, "op_name", None)
        alike = [node for node in group if name and getattr(node, "op_name", None) == name and self._old.get(node)]
        alike.sort(key=lambda node: self._diff.matching.get(node) is not first)
        return next((node for node in alike if _is_finite(self._old[node][0][1])), None)

    def _explaining_node(self, group: list[Expr]) -> Expr | None:
        """The one which, left out or given another constant, moves `before`'s result the way that `after`'s is off."""
        old, new = (run.result for run in self._runs)
        try:
            left = Discrepancy(old, new)
            real = left.numbers(new) - left.numbers(old)
        except Mismatch:
            return None
        best, found = 0.98, None
        for node in group[-_MOST_ABLATED:]:
            for change in _changes_of(node, self._recorder.evaluate):
                self._recorder.tampering, self._recorder.watched = {node: change}, set()
                run = self._recorder.probe(self._inputs, self._budget, is_checked=False)
                try:
                    moved = left.numbers(run.result) - left.numbers(old)
                except Mismatch:
                    continue
                with np.errstate(all="ignore"):
                    likeness = abs(np.dot(moved / np.linalg.norm(moved), real / np.linalg.norm(real)))
                if likeness > best:
                    best, found = likeness, node
        return found

    def _is_only_moved(self, node: Expr, tolerance: float) -> bool:
        arrays = [each for _, value in self._old.get(node, ())[:1] for each in tensors_in(value)]
        return bool(arrays) and all(self._is_made_after(each, tolerance, in_any_order=True) for each in arrays)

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
            time = self._old[node][0][0] if is_misread else self._time_lost(node, tolerance)
            if time is None:
                continue
            if node in self._flow.operands and (time < _NEVER or not getattr(node, "op_name", None)):
                lost[node] = time
            misread = set(self._misread_by(node, tolerance))
            pending.extend((source, source in misread) for source in self._sources(node))
        return lost

    def _failing(self) -> list[Expr]:
        """If `after` fails, all later values are lost, so the walk starts at what stands for the failing node."""
        error = self._runs[1].error
        if not error or not isinstance(failed := error.node, Expr):
            return []
        near = [failed, *(each.source for each in self._after_flow.operands.get(failed, ()))]
        found = ([old for old in self._diff.backward(new) if self._old.get(old)] for new in near)
        return next(filter(None, found), [])

    def _misread_by(self, node: Expr, tolerance: float) -> Iterator[Expr]:
        """The operands of an unedited node that now gets other values, even if theirs turn up elsewhere."""
        if node in self._edited or node not in self._flow.operands:
            return
        operands = self._flow.operands[node], self._after_flow.operands[self._diff.matching[node]]
        for (old, _), (new, _) in zip(*operands, strict=True):
            # If the operand's own counterpart still agrees, something was put in between, and that is to blame.
            pairs = [self._worst_pair(old, each) for each in {new, self._diff.matching.get(old, new)}]
            if all(worst and difference(worst[1], worst[2], tolerance, is_pooled=True) for worst in pairs):
                yield old

    def _sources(self, node: Expr) -> Iterator[Expr]:
        for source in (*self._arguments.get(node, ()), *(each.source for each in self._flow.operands.get(node, ()))):
            if source in self._flow.operands or isinstance(source, Var):
                yield source
        if isinstance(node, Call) and (callee := self._flow.callee(node)):
            yield callee
        if isinstance(node, RefRead):
            yield from self._writes

    def _time_lost(self, node: Expr, tolerance: float) -> float | None:
        """None if all its values survive, and never if it has none that we can compare."""
        values = self._old.get(node, [])
        if isinstance(node, RefWrite):
            return values[0][0] if values and node in self._edited else _NEVER
        if not values or isinstance(node, Function | Tuple) or not any(True for _ in tensors_in(values[0][1])):
            return _NEVER
        counterpart = self._diff.matching.get(node)
        theirs = self._new.get(counterpart, []) if counterpart else []
        for index, (time, value) in enumerate(values):
            if index < len(theirs) and not difference(value, theirs[index][1], tolerance, is_pooled=True):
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

    def _is_made_after(self, array: Array, tolerance: float, in_any_order: bool = False) -> bool:
        fingerprint = _fingerprint(array)
        for other, candidate in self._by_size[array.size]:
            if not math.isclose(fingerprint, other, rel_tol=max(1e-2, tolerance)):
                continue
            old, new = (np.sort(each, None) if in_any_order else each for each in (array, candidate))
            if old.shape == new.shape and not beyond_tolerance(old, new, tolerance, is_pooled=True).any():
                return True
        return False

    def _edited_groups(self, lost: dict[Expr, float]) -> Iterator[list[Expr]]:
        """Edited nodes that are joined by edges, and by itself each node that something new was put before."""
        left = {node: None for node in lost if node in self._edited}
        while left:
            group = [left.popitem()[0]]
            for node in group:
                neighbours = [each.source for each in self._flow.operands[node]]
                for other in (*neighbours, *(user for user, _ in self._flow.users.get(node, ()))):
                    if other in left and not isinstance(other, Function | Tuple) and not isinstance(node, Function):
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
            old not in self._edited and new in self._after_flow.operands and new not in self._diff.inverse
            for (old, _), (new, _) in pairs
        )

    def _parting(self, node: Expr, group: list[Expr]) -> Parting:
        """Values are shown side by side only if they should be equal: if a surviving node reads one for the other."""
        if isinstance(node, Function) and (result := self._flow.port(node.body).source) in self._flow.operands:
            node, group = result, []  # Its result was rewired, so show what it used to return.
        readers = (
            (self._diff.matching.get(user), at) for user, at in self._flow.users.get(node, ()) if user not in group
        )
        counterparts = [
            each.source for new, at in readers if new for each in self._after_flow.operands[new][at : at + 1]
        ]
        if len(group) == 1 and node in self._diff.matching:
            counterparts.insert(0, self._diff.matching[node])
        for counterpart in counterparts:
            if (worst := self._worst_pair(node, counterpart)) and worst[0]:
                return Parting(node, counterpart, worst[1], worst[2], worst[0])
        values = self._old.get(node)
        return Parting(node, self._diff.matching.get(node), values[0][1] if values else None)

    def _worst_pair(self, old: Expr, new: Expr) -> tuple[float, Value, Value] | None:
        """Over the times that the two nodes ran: the largest error, and the values then."""
        lefts, rights = [value for _, value in self._old.get(old, ())], [value for _, value in self._new.get(new, ())]
        if new in (params := self._after_flow.module["main"].params):
            rights = [self._inputs[params.index(new)]]
        elif isinstance(new, Constant):
            rights = [new.data]
        if self._outputs_used(old) == 1:
            lefts, rights = (
                [each[0] if isinstance(each, tuple) else each for each in side] for side in (lefts, rights)
            )
        pairs = [pair for pair in zip(lefts, rights, strict=False) if any(True for _ in tensors_in(pair[0]))]
        return max(((relative_error(*pair), *pair) for pair in pairs), key=lambda each: each[0], default=None)


Change = Callable[[Value, list[Value]], Value]


def _changes_of(node: Expr, evaluate: Callable[[Call, list[Value]], Value]) -> Iterator[Change]:
    """Ways to make one call go wrong: leaving it out, or giving it another number."""
    if not (isinstance(node, Call) and node.op_name):
        return
    for index, arg in enumerate(node.args):
        if arg.known_type == node.known_type:
            yield lambda result, args, index=index: args[index]  # type: ignore[misc]
        if isinstance(arg, Constant) and arg.data.size == 1 and is_float(arg.data.dtype):
            other = np.asarray(arg.data * 0.75, arg.data.dtype)
            yield (
                lambda result, args, index=index, other=other: evaluate(  # type: ignore[misc]
                    node, [*args[:index], other, *args[index + 1 :]]
                )
            )


def _is_finite(value: Value) -> bool:
    return all(np.isfinite(each).all() for each in tensors_in(value) if is_float(each.dtype))


def _fingerprint(array: Array) -> float:
    total = 0.0 if array.dtype.kind in "OUT" else float(np.abs(array).sum(dtype=np.float64))
    return total if math.isfinite(total) else -1.0

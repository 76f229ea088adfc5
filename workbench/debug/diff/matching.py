"""Pairing the nodes of two versions of a program, from the surest evidence to the weakest. Names play no part."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice

from workbench.analysis.dataflow import Dataflow, pattern_shape
from workbench.ir import Call, Constant, Constructor, Expr, Function, Let, Match, Op, TupleGetItem, pattern_vars

_NEIGHBOURHOOD = 16


def operator_of(node: Expr) -> str:
    """The name of a node's operator or constructor, or else of its class."""
    if isinstance(node, Call) and isinstance(node.op, Op):
        return str(node.attrs.name) if node.op.name == "opaque" else node.op.name
    return node.op.name_hint if isinstance(node, Call) and isinstance(node.op, Constructor) else type(node).__name__


def head_of(node: Expr) -> Hashable:
    """All that a node says besides its operands."""
    if isinstance(node, Function):
        return "fn", len(node.params), repr(sorted(node.attrs.items()))
    if isinstance(node, Match):
        return node.complete, *(pattern_shape(clause.lhs) for clause in node.clauses)
    return operator_of(node), getattr(node, "attrs", None)


class MatchSide:
    """One of the two programs, and what is known so far of its nodes' counterparts in the other."""

    def __init__(self, flow: Dataflow, numbers: dict[Hashable, int]) -> None:
        self.flow = flow
        self.counterpart: dict[Expr, Expr] = {}
        self.label: dict[Expr, int] = {}
        """Equal for nodes with the same operator, attributes, constants and inputs."""
        self.value: dict[Expr, int] = {}
        """Equal for nodes that are the same all the way up to the inputs."""
        for node in flow.nodes:
            operands = flow.operands[node]
            atoms = [
                (None if each.source in flow.operands else flow.token(each.source), each.path) for each in operands
            ]
            self.label[node] = label = numbers.setdefault((head_of(node), *atoms), len(numbers))
            inputs = [self.value.get(each.source) for each in operands]
            self.value[node] = numbers.setdefault((label, *inputs), len(numbers))

    def is_free(self, node: Expr) -> bool:
        return node in self.label and node not in self.counterpart

    def free(self) -> list[Expr]:
        return [node for node in self.flow.nodes if node not in self.counterpart]

    def operands(self, node: Expr) -> list[Expr]:
        return [each.source for each in self.flow.operands.get(node, ())]

    def users(self, node: Expr) -> list[Expr]:
        return [user for user, _ in self.flow.users.get(node, ())]

    def around(self, starts: Iterable[Expr], neighbours: Callable[[Expr], list[Expr]]) -> Iterator[Expr]:
        """The nodes next to `starts`, nearest first, going on only through those that have no counterpart."""
        pending, seen = deque(starts), set()
        while pending:
            for node in neighbours(pending.popleft()):
                if node not in seen:
                    seen.add(node)
                    yield node
                    if self.is_free(node):
                        pending.append(node)


class Matcher:
    def __init__(self, before: Dataflow, after: Dataflow) -> None:
        numbers: dict[Hashable, int] = {}
        self.before, self.after = MatchSide(before, numbers), MatchSide(after, numbers)
        self._fresh: deque[tuple[Expr, Expr]] = deque()
        self._pair_globals()
        self._pair_by(lambda side, node: node)
        self._pair_by(lambda side, node: (side.value[node], node.provenance))
        self._pair_by(lambda side, node: side.value[node], in_order=True)
        self._pair_by(lambda side, node: side.label[node] if _has_weight(side, node) else None)
        self._spread()
        self._pair_by(lambda side, node: node.provenance and (side.label[node], node.provenance))
        self._spread()
        self._pair_by(lambda side, node: node.provenance and (operator_of(node), node.known_type, node.provenance))
        self._spread()
        for node in self.after.free():
            self._pair_nearby(node)
        for node in reversed(self.after.free()):
            self._pair_in_place(node)
        self._pair_the_rest()

    def _pair(self, old: Expr, new: Expr) -> None:
        if old not in self.before.counterpart and new not in self.after.counterpart:
            self.before.counterpart[old], self.after.counterpart[new] = new, old
            self._fresh.append((old, new))

    def _pair_globals(self) -> None:
        for name, old in self.before.flow.module.functions.items():
            if new := self.after.flow.module.functions.get(name):
                for pair in [(old, new), *zip(old.params, new.params, strict=False)]:
                    self._pair(*pair)

    def _pair_by(self, key: Callable[[MatchSide, Expr], Hashable], in_order: bool = False) -> None:
        self._pair_groups(key, self.before.free(), self.after.free(), in_order)

    def _pair_groups(
        self,
        key: Callable[[MatchSide, Expr], Hashable],
        olds: Sequence[Expr],
        news: Sequence[Expr],
        in_order: bool = False,
    ) -> None:
        """Pair nodes with equal keys: where a key is unique on both sides, or else `in_order`."""
        groups: dict[Hashable, tuple[list[Expr], list[Expr]]] = defaultdict(lambda: ([], []))
        for index, (side, nodes) in enumerate([(self.before, olds), (self.after, news)]):
            for node in nodes:
                groups[key(side, node)][index].append(node)
        groups.pop(None, None)
        for left, right in groups.values():
            if in_order or len(left) == len(right) == 1:
                for pair in zip(left, right, strict=False):
                    self._pair(*pair)

    def _spread(self) -> None:
        """From each new pair to the operands and users that look the same, so that an edit stays where it is."""
        before, after = self.before, self.after
        while self._fresh:
            old, new = self._fresh.popleft()
            for left, right in zip(before.operands(old), after.operands(new), strict=False):
                if before.is_free(left) and after.is_free(right) and before.label[left] == after.label[right]:
                    self._pair(left, right)
            olds, news = (
                [user for user in dict.fromkeys(side.users(node)) if side.is_free(user)]
                for side, node in [(before, old), (after, new)]
            )
            if olds and news:
                self._pair_groups(lambda side, node: (side.label[node], *self._wiring(side, node)), olds, news)

    def _wiring(self, side: MatchSide, node: Expr) -> list[Expr | None]:
        """A node's operands as nodes of the later program, with None for those that have no counterpart."""
        return [
            None if each not in side.counterpart else side.counterpart[each] if side is self.before else each
            for each in side.operands(node)
        ]

    def _pair_nearby(self, new: Expr) -> None:
        """With a node of the same operator that follows the same surviving nodes, across whatever was rewritten."""
        before, after = self.before, self.after
        if not after.is_free(new):
            return
        upstream = islice(after.around([new], after.operands), _NEIGHBOURHOOD)
        anchors = [after.counterpart[node] for node in upstream if node in after.counterpart]
        candidates = [
            old
            for old in islice(before.around(anchors, before.users), 4 * _NEIGHBOURHOOD)
            if before.is_free(old) and operator_of(old) == operator_of(new) and _may_be_same(old, new)
        ]
        if candidates:
            self._pair(max(candidates, key=lambda old: before.label[old] == after.label[new]), new)
            self._spread()

    def _pair_in_place(self, new: Expr) -> None:
        """With the node that stood in the same place, if it has the same operator or the same operands."""
        before, after = self.before, self.after
        for user, position in after.flow.users.get(new, ()):
            for old in before.operands(after.counterpart.get(user, new))[position : position + 1]:
                if before.is_free(old) and type(old) is type(new):
                    inputs = self._inputs(before, old)
                    if operator_of(old) == operator_of(new) or (any(inputs) and inputs == self._inputs(after, new)):
                        self._pair(old, new)
        self._spread()

    def _inputs(self, side: MatchSide, node: Expr) -> list[Hashable]:
        operands = zip(side.operands(node), self._wiring(side, node), strict=True)
        return [wired or (None if each in side.label else side.flow.token(each)) for each, wired in operands]

    def _pair_the_rest(self) -> None:
        """Variables, constants, lets and projections follow the nodes that they belong to."""
        before, after = self.before, self.after
        for old, new in list(before.counterpart.items()):
            for left, right in zip(_own_atoms(before, old), _own_atoms(after, new), strict=False):
                if left not in before.label and type(left) is type(right):
                    self._pair(left, right)

        def place(side: MatchSide, expr: Expr) -> Hashable:
            node, path = side.flow.port(expr.var if isinstance(expr, Let) else expr)
            if node not in side.counterpart:
                return None
            return isinstance(expr, Let), side.counterpart[node] if side is before else node, path

        olds, news = (
            [expr for expr in side.flow.exprs if isinstance(expr, Let | TupleGetItem)] for side in (before, after)
        )
        self._pair_groups(place, olds, news, in_order=True)
        for old in olds:
            if isinstance(old, Let) and isinstance(new_let := before.counterpart.get(old), Let):
                self._pair(old.var, new_let.var)


def _has_weight(side: MatchSide, node: Expr) -> bool:
    return any(isinstance(each, Constant) and each.data.size > 1 for each in side.operands(node))


def _may_be_same(old: Expr, new: Expr) -> bool:
    return old.known_type is None or new.known_type is None or old.known_type == new.known_type


def _own_atoms(side: MatchSide, node: Expr) -> list[Expr]:
    if isinstance(node, Function):
        return list(node.params)
    if isinstance(node, Match):
        return [variable for clause in node.clauses for variable in pattern_vars(clause.lhs)]
    return side.operands(node)

"""What a step added, removed and changed."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from functools import cached_property
from itertools import islice

from workbench.analysis.dataflow import Dataflow
from workbench.debug.diff.matching import Matcher, MatchSide, head_of, operator_of
from workbench.ir import Attrs, Constant, Expr, IRModule, Let, TupleGetItem, Var, describe, paused_gc, source_of

_LONGEST_SEARCH = 256
_LONGEST_ATTRIBUTE = 60


class Diff:
    """Nodes are matched by structure, origin and value, so one edit is one change.

    The lists hold nodes that compute something. A changed weight counts as a change of the node that uses it.
    """

    @paused_gc()
    def __init__(self, before: IRModule | Dataflow, after: IRModule | Dataflow) -> None:
        flow, after_flow = (each if isinstance(each, Dataflow) else Dataflow(each) for each in (before, after))
        matcher = Matcher(flow, after_flow)
        self._before, self._after = matcher.before, matcher.after
        self.matching = self._before.counterpart
        """Each expression of `before` that has a counterpart in `after`, changed or not."""
        self.inverse = self._after.counterpart
        self.removed, self.added = self._before.free(), self._after.free()
        pairs = ((old, self.matching[old]) for old in flow.nodes if old in self.matching)
        self.changed = [(old, new) for old, new in pairs if any(self._changes(old, new))]

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    def __repr__(self) -> str:
        return f"<Diff +{len(self.added)} -{len(self.removed)} ~{len(self.changed)}>"

    def __str__(self) -> str:
        lines = [f"- {name_node(node)}" for node in self.removed] + [f"+ {name_node(node)}" for node in self.added]
        lines += [f"~ {name_node(old)}: {self.explain(old, new)}" for old, new in self.changed]
        return "\n".join(lines) or "no node changed"

    def explain(self, before: Expr, after: Expr) -> str:
        """What differs between the two nodes of a changed pair."""
        return "; ".join(self._changes(before, after))

    def forward(self, node: Expr) -> list[Expr]:
        """The nodes of `after` that stand for this one of `before`: its counterpart, or what took its place."""
        return self._forward.follow(node)

    def backward(self, node: Expr) -> list[Expr]:
        """The nodes of `before` that this one of `after` came from."""
        return self._backward.follow(node)

    @property
    def flows(self) -> tuple[Dataflow, Dataflow]:
        return self._before.flow, self._after.flow

    @cached_property
    def edited(self) -> tuple[Collection[Expr], Collection[Expr]]:
        """Of each side, the nodes that are gone or new, then those that changed, if only in their dtype."""
        pairs = ((old, self.matching[old]) for old in self._before.flow.nodes if old in self.matching)
        retyped = [pair for pair in pairs if len({getattr(each.known_type, "dtype", None) for each in pair}) > 1]
        olds, news = ([pair[side] for pair in (*self.changed, *retyped)] for side in (0, 1))
        return dict.fromkeys([*self.removed, *olds]), dict.fromkeys([*self.added, *news])

    @cached_property
    def _forward(self) -> "_Follower":
        return _Follower(self._before, self._after, self.edited[1])

    @cached_property
    def _backward(self) -> "_Follower":
        return _Follower(self._after, self._before, self.edited[0])

    def _changes(self, old: Expr, new: Expr) -> Iterator[str]:
        before, after = self._before, self._after
        if head_of(old) != head_of(new):
            yield _head_change(old, new)
        olds, news = before.flow.operands.get(old, []), after.flow.operands.get(new, [])
        if len(olds) != len(news):
            yield f"it has {len(news)} operands, not {len(olds)}"
        for position, (left, right) in enumerate(zip(olds, news, strict=False)):
            if before.is_free(left.source) or after.is_free(right.source):
                continue  # That node's coming or going is the change.
            if left.source in before.label or right.source in after.label:
                is_same = self.matching.get(left.source) is right.source
            else:
                is_same = before.flow.token(left.source) == after.flow.token(right.source)
            if not is_same or left.path != right.path:
                yield f"operand {position} {_operand_change(left.source, right.source)}"


def name_node(node: Expr) -> str:
    """A short text for a node, with the ONNX nodes or the line that it came from."""
    place = source_of(node)
    text = operator_of(node) if getattr(node, "op_name", None) == "opaque" else describe(node, depth=1)
    return text + (f" [{place}]" if place else "")


def _head_change(old: Expr, new: Expr) -> str:
    if operator_of(old) != operator_of(new):
        return f"{operator_of(old)} became {operator_of(new)}"
    left, right = (getattr(node, "attrs", None) for node in (old, new))
    if left is None or right is None:
        return "its patterns changed"
    left, right = (attrs.as_dict() if isinstance(attrs, Attrs) else attrs for attrs in (left, right))
    changes = [
        f"{name} changed"
        if len(repr(left.get(name))) > _LONGEST_ATTRIBUTE
        else f"{name}: {left.get(name)!r} → {right.get(name)!r}"
        for name in {**left, **right}
        if repr(left.get(name)) != repr(right.get(name))
    ]
    return ", ".join(changes) or "its parameters changed"


def _operand_change(old: Expr, new: Expr) -> str:
    if describe(old, depth=1) != describe(new, depth=1):
        return f"was {describe(old, depth=1)} and is {describe(new, depth=1)}"
    return "has other values" if isinstance(old, Constant) else "is another value"


class _Follower:
    """Finds what stands in the other program for a node that may have no counterpart there."""

    def __init__(self, here: MatchSide, there: MatchSide, edited_there: Collection[Expr]) -> None:
        self._here, self._there = here, there
        self._with_value = {value: node for node, value in there.value.items()}
        self._with_origin: dict[Hashable, list[Expr]] = defaultdict(list)
        for node in edited_there:
            for origin in _origins(node):
                self._with_origin[origin].append(node)

    def follow(self, node: Expr) -> list[Expr]:
        here = self._here
        if node not in here.counterpart and isinstance(node, Var | Let | TupleGetItem):
            node = here.flow.port(node).source
        if node in here.counterpart:
            return [here.counterpart[node]]
        if node in here.value and here.value[node] in self._with_value:
            return [self._with_value[here.value[node]]]
        if (made_by := here.flow.port(node).source) in here.counterpart:  # The call of a fused function.
            return [here.counterpart[made_by]]
        relatives = [each for origin in _origins(node) for each in self._with_origin.get(origin, ())]
        return list(dict.fromkeys(relatives or self._read_in_its_place(node)))

    def _read_in_its_place(self, node: Expr) -> Iterator[Expr]:
        here = self._here
        downstream = islice(here.around([node], here.users), _LONGEST_SEARCH)
        for each in [node, *filter(here.is_free, downstream)]:
            for user, position in here.flow.users.get(each, ()):
                if user in here.counterpart:
                    yield from self._there.operands(here.counterpart[user])[position : position + 1]


def _origins(node: Expr) -> list[Hashable]:
    return [*node.origin] or ([node.span] if node.span else [])

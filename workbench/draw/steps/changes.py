"""A diff's nodes, gathered into the separate places where something happened."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from workbench.draw.graph.building import graph_of
from workbench.draw.graph.graph import Graph
from workbench.draw.graph.parts import Item, last_item
from workbench.ir import Expr, IRModule, paused_gc

if TYPE_CHECKING:
    from workbench.debug import Diff, Step

Side = Literal["before", "after"]
SIDES: tuple[Side, Side] = ("before", "after")

_LARGEST_CHANGE = 24
_PAGE = 30  # How many edited nodes of a side are drawn at a time.

_Key = tuple[Side, Expr]  # One node may be on both sides.


class GraphChange(NamedTuple):
    """Neighbouring nodes that were removed or changed, and those that they became."""

    before: list[Expr]
    after: list[Expr]


class StepGraphs(NamedTuple):
    """The two graphs of a step, and its changes. They are slow to build, so the stepper keeps some."""

    before: Graph
    after: Graph
    changes: list[GraphChange]


@paused_gc()
def compare_graphs(step: "Step", graph_of: Callable[[IRModule], Graph] = graph_of) -> StepGraphs:
    before, after = graph_of(step.before), graph_of(step.after)
    return StepGraphs(before, after, [] if step.is_noop else _find_changes(step.diff, before, after))


def _find_changes(diff: "Diff", before: Graph, after: Graph) -> list[GraphChange]:
    """In the order of the program."""
    graphs = {"before": before, "after": after}
    edited: dict[Side, list[Expr]] = {
        "before": [*diff.removed, *(old for old, _ in diff.changed)],
        "after": [*diff.added, *(new for _, new in diff.changed)],
    }
    items: dict[_Key, Item] = {
        (side, node): last_item(graphs[side].place[node])
        for side in SIDES
        for node in edited[side]
        if node in graphs[side].place
    }
    owner = {item: key for key, item in items.items()}
    leader = {key: key for key in items}

    def find(key: _Key) -> _Key:
        while leader[key] != key:
            leader[key] = leader[leader[key]]
            key = leader[key]
        return key

    def join(first: _Key, second: _Key | None) -> None:
        if first in leader and second in leader:
            leader[find(first)] = find(second)

    for key, item in items.items():
        join(key, owner[item])
        if item.parent.kind == "fused" and graphs[key[0]].place[key[1]] is item.parent:
            continue  # Otherwise a pass that fuses everything would make one change.
        for each in item.inputs:
            join(key, owner.get(each.source) if each.source and each.source.role != "input" else None)
    for old, new in diff.changed:
        join(("before", old), ("after", new))
    for node in diff.removed if diff.added or diff.changed else ():
        if ("before", node) in items and any(user not in owner for user in before.users[items["before", node]]):
            for successor in diff.forward(node):
                join(("before", node), ("after", successor))

    found: dict[_Key, GraphChange] = {}
    for side, node in sorted(items, key=lambda key: items[key].index / len(graphs[key[0]].items)):
        getattr(found.setdefault(find((side, node)), GraphChange([], [])), side).append(node)
    return [piece for change in found.values() for piece in _split(change)]


def paginate(changes: list[GraphChange]) -> list[range]:
    """Runs of changes that are few enough to draw together."""
    pages: list[range] = []
    size = _PAGE
    for at, change in enumerate(changes):
        own = max(map(len, change)) + 3  # With its neighbours.
        if size + own > _PAGE:
            pages.append(range(at, at))
            size = 0
        size += own
        pages[-1] = range(pages[-1].start, at + 1)
    return pages


def _split(change: GraphChange) -> list[GraphChange]:
    count = -(-max(map(len, change)) // _LARGEST_CHANGE)
    return [
        GraphChange(*(side[len(side) * at // count : len(side) * (at + 1) // count] for side in change))
        for at in range(count)
    ]

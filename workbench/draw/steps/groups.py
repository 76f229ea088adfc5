"""Identical changes gathered into groups, each with the verdict of its regions."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from workbench.draw.graph.graph import Graph
from workbench.draw.graph.labels import node_title, shorten
from workbench.draw.graph.parts import NodeGroup, items_of
from workbench.draw.steps.changes import SIDES, GraphChange, Side, StepGraphs
from workbench.ir import Expr

if TYPE_CHECKING:
    from workbench.debug import Region, Verdict

BAD_KINDS = ("crashed", "invalid", "differs")
PROVED_KINDS = ("equivalent", "proved", "alpha_equal")
_WORST_FIRST = (*BAD_KINDS, "unchecked", "tested", *PROVED_KINDS, None)
_MOST_LISTED = 4


class ChangeGroup(NamedTuple):
    """`changes` are indices. `kind` and `reason` are those of their worst regions, once the step has a verdict."""

    title: str
    kind: str | None
    reason: str
    changes: list[int]


def group_changes(comparison: StepGraphs, verdict: "Verdict | None") -> list[ChangeGroup]:
    """The worst first, and otherwise in the order of the program."""
    groups: dict[tuple[str, str | None, str], ChangeGroup] = {}
    regions = _worst_regions(comparison.changes, verdict.regions if verdict else ())
    for at, (change, region) in enumerate(zip(comparison.changes, regions, strict=True)):
        title = _title(change, comparison)
        kind, reason = (region.kind, region.reason) if region else (None, "")
        if verdict and not region and verdict.kind in PROVED_KINDS:
            kind = verdict.kind
        key = title, kind, reason if kind in BAD_KINDS else ""  # Two faults are two findings.
        groups.setdefault(key, ChangeGroup(shorten(title, 120), kind, reason, [])).changes.append(at)
    return sorted(groups.values(), key=lambda group: _WORST_FIRST.index(group.kind))


def _worst_regions(changes: list[GraphChange], regions: Sequence["Region"]) -> list["Region | None"]:
    """For each change, the worst of the regions that share a node with it."""
    ranked = sorted(regions, key=lambda region: _WORST_FIRST.index(region.kind))
    rank: dict[tuple[Side, Expr], int] = {}
    for at, region in enumerate(ranked):
        for side in SIDES:
            for node in getattr(region, side):
                rank.setdefault((side, node), at)
    found = (
        [rank[side, node] for side in SIDES for node in getattr(change, side) if (side, node) in rank]
        for change in changes
    )
    return [ranked[min(ranks)] if ranks else None for ranks in found]


def _title(change: GraphChange, comparison: StepGraphs) -> str:
    """`conv2d, batch_norm → conv2d, add`."""
    before, after = _operators(change.before, comparison.before), _operators(change.after, comparison.after)
    if before == after:
        return f"{before} changed"
    return f"{before} → {after}" if before and after else f"{before} removed" if before else f"{after} added"


def _operators(nodes: list[Expr], graph: Graph) -> str:
    names = []
    for part, node in {graph.place[node]: node for node in reversed(nodes)}.items():
        if isinstance(part, NodeGroup) and part.kind == "fused":
            names.append(f"{part.title}({_listed([_name(item.node) for item in items_of(part)])})")
        else:
            names.append(_name(node))
    return _listed(names[::-1])


def _name(node: Expr) -> str:
    return node_title(node).removeprefix("nn.")


def _listed(names: list[str]) -> str:
    if len(names) <= _MOST_LISTED:
        return ", ".join(names)
    return ", ".join(f"{name} ×{count}" if count > 1 else name for name, count in Counter(names).items())

"""Ordering a graph's nodes into as few runs on one backend as their dependencies allow."""

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)
Phase = tuple[str | None, list[Item]]


def plan_phases(
    labels: Mapping[Item, str | None], needs: Mapping[Item, Sequence[Item]], favoured: Sequence[str] = ()
) -> list[Phase[Item]]:
    """Runs of nodes with one label, each after all that it needs. A node labelled None is the host's, and is free.

    `labels` is in an order that respects `needs`. Each run takes every node that it can, so none forms a cycle.
    With two labels the count is the least possible. With more that problem is NP-hard, and the next run goes to
    the label with the most changes of backend still ahead of it. A tie goes to the plan with the fewest runs of the
    `favoured` labels, in their order. The time is linear.
    """
    users: dict[Item, list[Item]] = {item: [] for item in labels}
    for item in labels:
        for needed in needs[item]:
            users[needed].append(item)
    changes_ahead: dict[Item, int] = {}
    for item in reversed(list(labels)):
        ahead = (changes_ahead[user] + (labels[user] not in (labels[item], None)) for user in users[item])
        changes_ahead[item] = max(ahead, default=0)
    order: list[str | None] = [label for label in dict.fromkeys(labels.values()) if label is not None]
    plans = [_greedy(labels, needs, users, changes_ahead, first) for first in order or [None]]

    def cost(plan: list[Phase[Item]]) -> list[int]:
        runs = [label for label, _ in plan if label is not None]
        return [len(runs), *map(runs.count, favoured)]

    return min(plans, key=cost)


def _greedy(
    labels: Mapping[Item, str | None],
    needs: Mapping[Item, Sequence[Item]],
    users: Mapping[Item, list[Item]],
    changes_ahead: Mapping[Item, int],
    first: str | None,
) -> list[Phase[Item]]:
    missing = {item: len(needs[item]) for item in labels}
    ready: dict[str | None, deque[Item]] = {}
    urgency: dict[str | None, int] = {}

    def release(item: Item) -> None:
        ready.setdefault(labels[item], deque()).append(item)
        urgency[labels[item]] = max(urgency.get(labels[item], 0), changes_ahead[item])

    for item in labels:
        if not missing[item]:
            release(item)
    phases: list[Phase[Item]] = []
    while ready:
        label = None if None in ready else first if first in ready else max(ready, key=urgency.__getitem__)
        first = first if label is None else None
        phase = []
        while ready[label]:
            phase.append(ready[label].popleft())
            for user in users[phase[-1]]:
                missing[user] -= 1
                if not missing[user]:
                    release(user)
        del ready[label], urgency[label]
        phases.append((label, phase))
    return phases

"""Choosing what is in sight: layers that are open or folded, or a neighbourhood with the rest folded away."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from workbench.draw.graph.graph import Graph
from workbench.draw.graph.layers import layers_of
from workbench.draw.graph.parts import Item, NodeGroup, Part, groups_around, items_of
from workbench.errors import WorkbenchError

_ALL_OPEN = 120  # A program of no more cards opens with nothing folded.
_MOST_CARDS = 1500
_WHOLE_GAP = 40
_WIDEST_FAN = 6


@dataclass
class Sight:
    """Each card is an item or a folded group, and each box an open group. Both map to the box around them."""

    cards: dict[Part, NodeGroup | None] = field(default_factory=dict)
    boxes: dict[NodeGroup, NodeGroup | None] = field(default_factory=dict)


class LayerFolding:
    """The whole graph, as layers that open and close."""

    def __init__(self, graph: Graph, by_scope: bool) -> None:
        self.layers = layers_of(graph, by_scope)
        self.open: set[str] = set()
        if self._size({each.id for each in self.layers.groups.values() if _opens_unasked(each)}) <= _ALL_OPEN:
            self.open = {each.id for each in self.layers.groups.values() if _opens_unasked(each)}
            return
        # An overview: only what is most of the program is opened, such as @main or an encoder of many layers.
        total = sum(len(items_of(part)) for part in self.layers.root.children if _opens_unasked(part))
        while large := [card for card in self._folded() if _opens_unasked(card) and len(items_of(card)) > total / 2]:
            self.open.add(large[0].id)

    def sight(self) -> Sight:
        return self._sight(self.open)

    def toggle(self, group: NodeGroup) -> None:
        self.open ^= {group.id}

    def reveal(self, part: Part) -> None:
        current = self.layers.groups[part.id] if isinstance(part, NodeGroup) else part
        while parent := self.layers.parent.get(current):
            if parent.kind != "origin":
                self.open.add(parent.id)
            current = parent

    def unfold(self) -> None:
        wider = self.open | {card.id for card in self._folded()}
        if self._size(wider) > _MOST_CARDS:
            raise WorkbenchError(f"that would show {self._size(wider):,} nodes; open single layers, or search")
        self.open = wider

    def fold(self) -> None:
        boxes = self.sight().boxes
        self.open -= {box.id for box in boxes.keys() - set(boxes.values())}

    def _folded(self) -> list[NodeGroup]:
        return [card for card in self.sight().cards if isinstance(card, NodeGroup)]

    def _size(self, open_ids: set[str]) -> int:
        return len(self._sight(open_ids).cards)

    def _sight(self, open_ids: set[str]) -> Sight:
        sight = Sight()
        stack: list[tuple[Part, NodeGroup | None]] = [(child, None) for child in reversed(self.layers.root.children)]
        while stack:
            part, box = stack.pop()
            if isinstance(part, NodeGroup) and part.id in open_ids:
                sight.boxes[part] = box
                stack += ((child, part) for child in reversed(part.children))
            else:
                sight.cards[part] = box
        return sight


def _opens_unasked(part: Part) -> bool:
    return isinstance(part, Item) or part.kind not in ("origin", "library")


class FocusFolding:
    """Some parts and their neighbours. Each stretch of the rest is one card, which opens on demand."""

    def __init__(self, graph: Graph, parts: Iterable[Part]) -> None:
        self._graph = graph
        self._shown: set[Item] = set()
        self._toggled: set[NodeGroup] = set()  # An origin starts folded, and any other group open.
        if len(graph.items) <= _WHOLE_GAP // 2:
            self._shown.update(graph.items)
        for part in parts:
            self.reveal(part)

    def reveal(self, part: Part) -> None:
        core = items_of(part)[:_WHOLE_GAP]
        self._toggled -= {group for group in groups_around(part) if group.kind != "origin"}
        self._show(core)
        self._show(self._neighbours(core))

    def toggle(self, group: NodeGroup) -> None:
        if group.kind != "gap":
            self._toggled ^= {group}
            return
        members = items_of(group)
        half = _WHOLE_GAP // 2
        self._show(members if len(members) <= _WHOLE_GAP else members[:half] + members[-half:])

    def unfold(self) -> None:
        self._show(self._neighbours(self._shown))

    def fold(self) -> None:
        boxes = self.sight().boxes
        self._toggled ^= boxes.keys() - set(boxes.values())

    def sight(self) -> Sight:
        sight = Sight()
        root = self._graph.root
        reached = {group for item in self._shown for group in groups_around(item)}
        stack: list[tuple[NodeGroup, NodeGroup | None]] = [(root, None)]
        while stack:
            group, box = stack.pop()
            hidden: list[Part] = []
            for child in group.children:
                if child not in self._shown and child not in reached:
                    hidden.append(child)
                    continue
                _add_gap(sight, hidden, box)
                hidden = []
                if isinstance(child, NodeGroup) and (child.kind == "origin") == (child in self._toggled):
                    sight.boxes[child] = box
                    stack.append((child, child))
                else:
                    sight.cards[child] = box
            _add_gap(sight, hidden, box)
        return sight

    def _show(self, items: Iterable[Item]) -> None:
        for item in items:
            is_small_unit = item.parent.kind in ("origin", "fused") and len(item.parent.children) <= _WHOLE_GAP
            self._shown.update(items_of(item.parent) if is_small_unit else [item])

    def _neighbours(self, items: Iterable[Item]) -> list[Item]:
        found: list[Item] = []
        for item in items:
            found += [each.source for each in item.inputs if each.source][:_WIDEST_FAN]
            found += self._graph.users[item][:_WIDEST_FAN]
        return found


def _add_gap(sight: Sight, hidden: list[Part], box: NodeGroup | None) -> None:
    if len(hidden) == 1 and isinstance(hidden[0], Item):
        sight.cards[hidden[0]] = box
    elif hidden:
        sight.cards[NodeGroup(f"gap-{hidden[0].id}", "gap", "", box, None, hidden)] = box

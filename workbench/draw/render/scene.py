"""What is in sight as cards, boxes and wires, with their words and sizes but no positions or colours."""

import unicodedata
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from workbench.draw.graph import labels
from workbench.draw.graph.folding import Sight
from workbench.draw.graph.graph import Graph
from workbench.draw.graph.labels import shorten
from workbench.draw.graph.parts import Input, Item, NodeGroup, Part, items_of, last_item
from workbench.ir import Call, Constant, Expr, If, Match, MissingConstant, Op
from workbench.wording import count_text

HEAD_HEIGHT, ROW_HEIGHT, SHAPE_HEIGHT, BOX_HEAD, PADDING = 24, 15, 19, 22, 9
TITLE_SIZE, ROW_SIZE, SHAPE_SIZE, BUTTON_WIDTH = 12.5, 10.5, 10.0, 20
BOX_MARGIN = 6  # Kept clear around a box, for the wires that turn between two of them.

_MOST_ROWS = 6
_LONG_WIRE = 28  # In ranks. Long wires are what makes a layout slow and a picture tangled.
_MANY_USERS = 5
_SMALL = 60
_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "equal", "not_equal", "logical_and", "logical_or")


class Row(NamedTuple):
    """A line in a card. A click on it selects `target`."""

    name: str
    value: str
    target: str = ""
    node: Expr | None = None


@dataclass(eq=False)
class Card:
    id: str
    part: Part
    box: str | None
    members: list[Item]
    form: Literal["plain", "pill", "folded", "gap"]
    title: str
    note: str = ""
    rows: list[Row] = field(default_factory=list)
    shape: str = ""

    @property
    def width(self) -> float:
        button = BUTTON_WIDTH if isinstance(self.part, NodeGroup) else 0
        head = text_width(self.title, TITLE_SIZE * 1.07) + button
        head += text_width(self.note, ROW_SIZE) + 10 if self.note else 0
        rows = (text_width(row.name + row.value, ROW_SIZE) + 14 for row in self.rows)
        return round(max(head + (8 if self.form == "pill" else 0), 30, *rows) + 2 * PADDING)

    @property
    def height(self) -> float:
        return HEAD_HEIGHT + (len(self.rows) * ROW_HEIGHT + 6 if self.rows else 0)


class Box(NamedTuple):
    id: str
    group: NodeGroup
    parent: str | None
    title: str


class Wire(NamedTuple):
    source: str
    target: str
    label: str
    style: Literal["data", "callee", "order", "hidden"]


def text_width(text: str, size: float) -> float:
    """In Helvetica and its equals, near enough to fit a box."""

    def width(character: str) -> float:
        if character in "iljtfrI.,:;'!|()[]/ -":
            return 0.31
        if character in "mwMW%@…" or unicodedata.east_asian_width(character) in "WF":
            return 0.98
        return 0.7 if character.isupper() else 0.57

    return size * sum(map(width, text))


class Scene:
    def __init__(self, graph: Graph, sight: Sight) -> None:
        self.graph = graph
        self.cards = [self._card(part, box.id if box else None) for part, box in sight.cards.items()]
        self.boxes = [
            Box(each.id, each, box.id if box else None, _box_title(each)) for each, box in sight.boxes.items()
        ]
        self.card_of = {item: card for card in self.cards for item in card.members}
        self.parts: dict[str, Part] = {each.id: each for each in (*sight.cards, *sight.boxes)}
        self.wires = self._data_wires()
        self.wires += self._order_wires() + self._grid_wires()

    def holder(self, part: Part) -> str:
        """The id of the card or box in which `part` can be seen."""
        return part.id if part.id in self.parts else self.card_of[last_item(part)].id

    def _card(self, part: Part, box: str | None) -> Card:
        members = items_of(part)
        if isinstance(part, Item):
            is_pill = part.role != "step"
            card = Card(part.id, part, box, members, "pill" if is_pill else "plain", labels.item_title(part))
            card.note = labels.item_name(part) or ", ".join(labels.output_names(self.graph, part.node))
            card.rows = self._rows(part)
        else:
            card = self._folded_card(part, box, members)
        if isinstance(part, Item) and part.role != "result":
            card.shape = self._shape(part)
        card.title, card.note = shorten(card.title, 40), shorten(card.note, 22)
        return card

    def _shape(self, item: Item) -> str:
        return shorten(labels.wire_text(self.graph.type_of(item.projection or item.node)), 44)

    def _folded_card(self, group: NodeGroup, box: str | None, members: list[Item]) -> Card:
        size = count_text(len(members), "node")
        if group.kind == "gap":
            return Card(group.id, group, box, members, "gap", count_text(len(members), "more node"))
        if group.kind == "origin":
            main = next(item for item in members if item.node is group.node)
            title = f"{labels.node_title(main.node)} +{len(members) - 1}"
            rows = self._rows(main)
            rows += [row for item in members if item is not main for row in self._weight_rows(item)]
            return Card(group.id, group, box, members, "plain", title, labels.item_name(main), _limited(rows))
        counts = labels.operator_counts(members)
        rows = [Row(shorten(name, 28), f"×{count:,}") for name, count in counts[:3]]
        return Card(group.id, group, box, members, "folded", _box_title(group), size, rows)

    def _rows(self, item: Item) -> list[Row]:
        if item.role == "value":
            return []
        rows = [
            Row(_row_name(each), shorten(labels.value_text(each.node, self.graph), 30), f"{item.id}.{at}", each.node)
            for at, each in enumerate(item.inputs)
            if each.source is None and each.port != "callee"
        ]
        if len(rows) > 2 and len({row.value for row in rows}) == 1:  # As for the four vectors of a batch norm.
            rows = [rows[0]._replace(name=f"{len(rows)} weights")]
        rows += [Row(name, shorten(value, 30)) for name, value in labels.main_attributes(item.node)]
        return _limited(rows)

    def _weight_rows(self, item: Item) -> list[Row]:
        return [row for row in self._rows(item) if isinstance(row.node, Constant | MissingConstant)]

    def _data_wires(self) -> list[Wire]:
        uses: dict[Card, dict[Card, list[Input]]] = {}
        rank = dict.fromkeys(self.cards, 0)
        for item in self.graph.items:
            card = self.card_of[item]
            for each in item.inputs:
                if each.source and (source := self.card_of[each.source]) is not card:
                    uses.setdefault(source, {}).setdefault(card, []).append(each)
                    rank[card] = max(rank[card], rank[source] + 1)
        wires = []
        for source, users in uses.items():
            if isinstance(source.part, NodeGroup):  # It has a shape if all that leaves it has the same.
                leaving = {each.source for inputs in users.values() for each in inputs if each.source}
                shapes = {self._shape(item) for item in leaving}
                source.shape = shapes.pop() if len(shapes) == 1 else ""
            nearest, farthest = min(rank[user] for user in users), max(rank[user] for user in users)
            is_everywhere = min(len(users), farthest - nearest) >= _MANY_USERS and len(self.graph.items) > _SMALL
            reach = 0 if is_everywhere else _LONG_WIRE
            for user, inputs in users.items():
                if rank[user] - nearest > reach:
                    name = source.note if source.form != "folded" and source.note else source.title
                    user.rows.append(Row("↰ from", shorten(name, 24), source.id))
                else:
                    style: Literal["data", "callee"] = "callee" if inputs[0].port == "callee" else "data"
                    wires.append(Wire(source.id, user.id, _port_label(user, inputs), style))
        for card in self.cards:
            card.rows = _limited(card.rows, _MOST_ROWS + 3)
        return wires

    def _order_wires(self) -> list[Wire]:
        joined = {(wire.source, wire.target) for wire in self.wires}
        pairs = {(self.card_of[item.after].id, self.card_of[item].id): None for item in self.graph.items if item.after}
        return [
            Wire(first, then, "", "order") for first, then in pairs if first != then and (first, then) not in joined
        ]

    def _grid_wires(self) -> list[Wire]:
        """Folded functions have no wires, and would stand in one long row."""
        by_box: dict[str | None, list[str]] = {}
        for card in self.cards:
            if isinstance(card.part, NodeGroup) and card.title.startswith("@"):
                by_box.setdefault(card.box, []).append(card.id)
        return [Wire(a, b, "", "hidden") for ids in by_box.values() for a, b in zip(ids, ids[4:], strict=False)]


def _row_name(operand: Input) -> str:
    """A weight goes by its own name. Of a small constant, which is shown in full, the port says more."""
    node = operand.node
    is_weight = isinstance(node, Constant) and node.data.size > 4
    return shorten(node.value_name, 20) if is_weight and node.value_name else operand.port


def _limited(rows: list[Row], most: int = _MOST_ROWS) -> list[Row]:
    return rows if len(rows) <= most else [*rows[: most - 1], Row("…", f"{len(rows) - most + 1} more")]


def _box_title(group: NodeGroup) -> str:
    name = labels.layer_name(group, items_of(group)) if group.kind == "layer" else ""
    return shorten(f"{group.title} · {name}" if name else group.title, 44)


def _port_label(card: Card, inputs: list[Input]) -> str:
    """Which operand a wire is, where that is not plain and makes a difference."""
    if not isinstance(card.part, Item) or inputs[0].port == "callee":
        return ""
    node = card.part.node
    if isinstance(node, If | Match):  # The branches' boxes have titles.
        return inputs[0].port if inputs[0].port in ("cond", "data") else ""
    if not 2 <= sum(each.source is not None and each.port != "callee" for each in card.part.inputs) <= 3:
        return ""
    if isinstance(node, Call) and isinstance(node.op, Op) and node.op.name in _COMMUTATIVE and len(inputs) == 1:
        return ""
    return shorten(", ".join(each.port.removeprefix("tensor_") for each in inputs), 16)

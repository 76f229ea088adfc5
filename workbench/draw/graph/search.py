"""Finding nodes by the words that a user knows them by."""

from typing import NamedTuple

from workbench.draw.graph import labels
from workbench.draw.graph.graph import Graph
from workbench.draw.graph.parts import Item
from workbench.ir import Var


class Hit(NamedTuple):
    """An item as a search lists it, and all the `words` that find it."""

    id: str
    title: str
    detail: str
    words: str


def search(graph: Graph, text: str) -> list[Item]:
    """The items that have every word of `text`, starting with those that have just that name."""
    words, exact = text.lower().split(), text.strip().lower()

    def matches(item: Item) -> bool:
        known = _words(graph, item)
        return all(word in known for word in words)

    found = [item for item in graph.items if matches(item)] if words else []
    return sorted(found, key=lambda item: exact not in (name.lower() for name in item.node.origin))


def hit_of(graph: Graph, item: Item) -> Hit:
    detail = ", ".join(item.node.origin) or _names(item) or _shape(graph, item)
    return Hit(item.id, labels.shorten(labels.item_title(item), 40), labels.shorten(detail, 60), _words(graph, item))


def _words(graph: Graph, item: Item) -> str:
    if item.role == "result":
        return labels.item_title(item)
    shape = _shape(graph, item)
    places = " ".join((*item.node.origin, "/".join(item.node.scope)))
    return f"{labels.item_title(item)} {_names(item)} {places} {shape} {shape.replace('×', 'x')}".lower()


def _shape(graph: Graph, item: Item) -> str:
    return labels.shape_text(graph.type_of(item.projection or item.node))


def _names(item: Item) -> str:
    weights = [each.node.name_hint for each in item.inputs if each.source is None and isinstance(each.node, Var)]
    return " ".join(f"%{name}" for name in (item.name, *weights) if name)

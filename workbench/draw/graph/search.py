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
    return sorted(found, key=lambda item: exact not in (name.lower().lstrip("%") for name in _names(graph, item)))


def hit_of(graph: Graph, item: Item) -> Hit:
    detail = " · ".join(_names(graph, item)) or _shape(graph, item)
    return Hit(item.id, labels.shorten(labels.item_title(item), 40), labels.shorten(detail, 160), _words(graph, item))


def _words(graph: Graph, item: Item) -> str:
    words = [labels.item_title(item), *_names(graph, item)]
    if item.role != "result":
        shape = _shape(graph, item)
        words += ["/".join(item.node.scope), shape, shape.replace("×", "x")]
    return " ".join(words).lower()


def _shape(graph: Graph, item: Item) -> str:
    return labels.shape_text(graph.type_of(item.projection or item.node))


def _names(graph: Graph, item: Item) -> list[str]:
    """Of the node in its file, of its value, and of the weights that are drawn in it."""
    if item.role == "result":
        return labels.output_names(graph, item.node)
    weights = [each.node for each in item.inputs if each.source is None]
    names = [
        *item.node.origin,
        item.name and f"%{item.name}",
        labels.value_name(item),
        *(f"%{each.name_hint}" if isinstance(each, Var) else each.value_name for each in weights),
    ]
    return [name for name in dict.fromkeys(names) if name]

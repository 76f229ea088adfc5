"""A scene in Graphviz's DOT language."""

from collections.abc import Callable

import graphviz

from workbench.draw.graph.labels import shorten
from workbench.draw.render.coloring import TONES, Paint
from workbench.draw.render.scene import (
    BOX_MARGIN,
    BUTTON_WIDTH,
    ROW_SIZE,
    SHAPE_HEIGHT,
    SHAPE_SIZE,
    Box,
    Card,
    Scene,
    Wire,
    text_width,
)

Attributes = dict[str, str]
_LARGE = 300
_HURRIED = {"nslimit": "4", "mclimit": "0.5"}
_WIRE_STYLES = {"data": "solid", "callee": "dashed", "order": "dotted", "hidden": "invis"}


def layout_dot(scene: Scene) -> str:
    """It holds sizes and no labels. So no user text reaches Graphviz, and like graphs share a cached layout."""

    def card(each: Card) -> Attributes:
        width = max(each.width, text_width(each.shape, SHAPE_SIZE) + 8)
        height = each.height + (SHAPE_HEIGHT if each.shape else 0)
        return {"width": f"{width / 72:.3f}", "height": f"{height / 72:.3f}"}

    def box(each: Box) -> Attributes:
        width = round(text_width(each.title, ROW_SIZE * 1.12)) + BUTTON_WIDTH + 8 + 2 * BOX_MARGIN
        room = f'<tr><td width="{width}" height="12"></td></tr>'
        return {
            "label": f'<<table border="0" cellpadding="0" cellspacing="0">{room}</table>>',
            "margin": str(10 + BOX_MARGIN),
        }

    def wire(each: Wire) -> Attributes:
        return {"tailport": "s", "headport": "n", **({"style": "invis"} if each.style == "hidden" else {})}

    dot = graphviz.Digraph(
        graph_attr={"ranksep": "0.34", "nodesep": "0.4", **(_HURRIED if len(scene.cards) > _LARGE else {})},
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
        edge_attr={"arrowsize": "0.6"},
    )
    return _fill(dot, scene, card, box, wire)


def labelled_dot(scene: Scene, paint: Paint) -> str:
    """With words and colours, for Graphviz to draw by itself."""
    shapes = {each.id: each.shape for each in scene.cards}

    def card(each: Card) -> Attributes:
        mark = paint.of(each.id)
        head = "  ".join(filter(None, (each.title, each.note, mark.badge and f"[{mark.badge}]")))
        color = TONES[mark.tone]
        label = _label(head, *(f"{row.name} {row.value}" for row in each.rows))
        return {"label": label, "color": color, "fillcolor": f"{color}30", "penwidth": "3" if mark.ring else "1"}

    def box(each: Box) -> Attributes:
        mark = paint.of(each.id)
        title = f"{each.title}  [{mark.badge}]" if mark.badge else each.title
        return {"label": _label(title), "labeljust": "l", "style": "rounded", "color": TONES[mark.tone]}

    def wire(each: Wire) -> Attributes:
        words = "" if each.style == "order" else ": ".join(filter(None, (each.label, shapes[each.source])))
        return {"label": _label(f" {words}"), "style": _WIRE_STYLES[each.style]}

    font = {"fontname": "Helvetica", "fontsize": "11"}
    dot = graphviz.Digraph(
        graph_attr={"ranksep": "0.25", "pad": "0.2", "dpi": "120", "size": "120,120", **font},
        node_attr={"shape": "box", "style": "rounded,filled", "height": "0.3", "margin": "0.14,0.06", **font},
        edge_attr={"arrowsize": "0.6", "color": "#7d8794", "fontcolor": "#59636e", **font, "fontsize": "9"},
    )
    return _fill(dot, scene, card, box, wire)


def _label(*lines: str) -> str:
    # Graphviz reads backslashes and character entities even in plain labels.
    escaped = (graphviz.escape(shorten(line, 120).replace("&", "&amp;")) for line in lines)
    label: str = graphviz.nohtml("\\n".join(escaped))
    return label


def _fill(
    dot: graphviz.Digraph,
    scene: Scene,
    card: Callable[[Card], Attributes],
    box: Callable[[Box], Attributes],
    wire: Callable[[Wire], Attributes],
) -> str:
    inside: dict[str | None, graphviz.Digraph] = {None: dot}
    inside.update({each.id: graphviz.Digraph(f"cluster_{each.id}", graph_attr=box(each)) for each in scene.boxes})
    for each_card in scene.cards:
        inside[each_card.box].node(each_card.id, **card(each_card))
    depth: dict[str | None, int] = {None: 0}
    for each in scene.boxes:
        depth[each.id] = depth[each.parent] + 1
    for each in sorted(scene.boxes, key=lambda each: -depth[each.id]):  # A subgraph is copied in, so it must be whole.
        inside[each.parent].subgraph(inside[each.id])
    for at, each_wire in enumerate(scene.wires):
        dot.edge(each_wire.source, each_wire.target, id=str(at), **wire(each_wire))
    return str(dot.source)

"""A scene with its layout and colours as SVG. `widgets/picture.css` styles it."""

import math
import re
from collections.abc import Iterable, Iterator
from html import escape

from workbench.draw.graph.labels import shorten
from workbench.draw.graph.parts import NodeGroup
from workbench.draw.render.assets import read_asset
from workbench.draw.render.coloring import TONES, Mark, Paint
from workbench.draw.render.layout import GraphLayout, Point, Rect
from workbench.draw.render.scene import (
    BOX_HEAD,
    BOX_MARGIN,
    BUTTON_WIDTH,
    HEAD_HEIGHT,
    PADDING,
    ROW_HEIGHT,
    SHAPE_HEIGHT,
    Box,
    Card,
    Scene,
    Wire,
    text_width,
)

MARGIN = 20
_RADIUS = 6
_WIRE_GAP = 20
_LONGEST_BADGE = 40
# The shared ones come first, so that a widget's own rules override them.
_STYLE_SHEETS = (
    *("base", "graph", "picture", "studio"),
    *("accuracy", "bench", "builder", "partition_view", "stepper", "vm_panel"),
)


def tone_styles() -> str:
    return "".join(f".wb-tone-{name}{{color:{color}}}" for name, color in TONES.items())


def page_styles() -> str:
    """The CSS of all the widgets.

    A page holds one copy for each class of widget, and the last copy wins. So the copies must be the same, or one
    widget's general rules would override another's specific ones.
    """
    return "\n".join((*(read_asset(f"{name}.css") for name in _STYLE_SHEETS), tone_styles()))


def render(scene: Scene, layout: GraphLayout, paint: Paint) -> str:
    """An `<svg>` element for a page that has the styles."""
    places = {card.id: _outline(card, layout.rects[card.id]) for card in scene.cards}
    badges = {
        id_: _beside_neighbours(_badge_area(paint.of(id_), place.width), place, places.values())
        for id_, place in places.items()
        if paint.of(id_).badge
    }
    badge_ends = [places[id_].x + badge.x + badge.width for id_, badge in badges.items()]
    width = math.ceil(max([layout.width + MARGIN, *badge_ends]) + MARGIN + 2)
    height = math.ceil(layout.height) + 2 * MARGIN
    parts = [
        *_wires(scene, layout),
        *(_box(box, layout.rects[box.id], paint.of(box.id)) for box in scene.boxes),
        *(_card(card, places[card.id], paint, badges.get(card.id)) for card in scene.cards),
    ]
    return _document(width, height, f'<g transform="translate({MARGIN} {MARGIN})">{"".join(parts)}</g>')


def standalone(svg: str) -> str:
    """The same picture with its styles and a background, as a file or an image needs."""
    opening, _, rest = svg.partition(">")
    styles = f"<style>{read_asset('picture.css')}{tone_styles()}</style>"
    return f'{opening}>{styles}<rect class="wb-paper" width="100%" height="100%"/>{rest}'


def side_by_side(title: str, subtitle: str, pictures: Iterable[tuple[str, str]]) -> str:
    """A whole document with each of `pictures`, which `render` made, under its heading."""
    parts = [_text("wb-title", MARGIN, 24, title), _text("wb-name", MARGIN, 41, subtitle)]
    left, height = 0, 0
    for heading, picture in pictures:
        across, down = map(int, re.findall(r'(?:width|height)="(\d+)"', picture.partition(">")[0]))
        parts.append(_text("wb-title wb-middle", left + across / 2, 68, heading))
        parts.append(f'<g transform="translate({left} 68)">{picture}</g>')
        left, height = left + across, max(height, down + 68)
    width = math.ceil(max(left, text_width(title, 14) + 2 * MARGIN, text_width(subtitle, 11) + 2 * MARGIN))
    return standalone(_document(width, height, "".join(parts)))


def _document(width: int, height: int, contents: str) -> str:
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" class="wb-picture" {size}>{contents}</svg>'


def _text(class_: str, x: float, y: float, text: str, extra: str = "") -> str:
    return f'<text class="{class_}" x="{x:.1f}" y="{y:.1f}"{extra}>{escape(text)}</text>' if text else ""


def _rect(class_: str, x: float, y: float, width: float, height: float, radius: float = _RADIUS) -> str:
    return f'<rect class="{class_}" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{radius}"/>'


def _toggle(x: float, y: float, is_open: bool) -> str:
    sign = f"M{x - 3.5:.1f} {y:.1f}h7" + ("" if is_open else f"M{x:.1f} {y - 3.5:.1f}v7")
    title = f"<title>{'Fold' if is_open else 'Unfold'}</title>"
    return f'<g class="wb-toggle">{title}{_rect("", x - 7, y - 7, 14, 14, 4)}<path d="{sign}"/></g>'


def _outline(card: Card, room: Rect) -> Rect:
    return Rect(room.x + (room.width - card.width) / 2, room.y, card.width, card.height)


def _badge_area(mark: Mark, right: float) -> Rect:
    """From its owner's top left corner. It keeps clear of the wires that arrive in the middle."""
    width = text_width(shorten(mark.badge, _LONGEST_BADGE), 9.8) + 10
    return Rect(max(right - width + 8, min(right / 2 + 20, right - 8)), -10, width, 14)


def _beside_neighbours(badge: Rect, owner: Rect, cards: Iterable[Rect]) -> Rect:
    """Moved left if a card is in its way: to cover an arrow's tip is better than to lose words."""
    top = owner.y + badge.y
    in_the_way = (each.x for each in cards if each.x > owner.x and top - each.height < each.y < top + badge.height)
    furthest = min(in_the_way, default=math.inf) - owner.x - badge.width - 3
    return badge._replace(x=max(min(badge.x, furthest), -MARGIN))


def _badge(mark: Mark, area: Rect) -> str:
    shapes = _rect("wb-paper", *area, radius=7) + _rect("wb-badge-fill", *area, radius=7)
    words = _text("", area.x + area.width / 2, 0.3, shorten(mark.badge, _LONGEST_BADGE))
    return f'<g class="wb-badge">{shapes}{words}</g>'


def _opening(class_: str, id_: str, title: str, mark: Mark, x: float, y: float) -> str:
    classes = f"{class_} wb-tone-{mark.tone}{' wb-ring' if mark.ring else ''}"
    tooltip = f"<title>{escape(shorten(mark.note, 300))}</title>" if mark.note else ""
    place = f'transform="translate({x:.1f} {y:.1f})"'
    return f'<g class="{classes}" data-id="{id_}" data-title="{escape(title)}" {place}>{tooltip}'


def _card(card: Card, place: Rect, paint: Paint, badge: Rect | None) -> str:
    width, height, mark = card.width, card.height, paint.of(card.id)
    radius = HEAD_HEIGHT // 2 if card.form in ("pill", "gap") else _RADIUS
    inset = PADDING + (4 if card.form == "pill" else 0)
    is_group = isinstance(card.part, NodeGroup)
    parts = [_opening(f"wb-card wb-{card.form}", card.id, card.title, mark, place.x, place.y)]
    if card.shape:
        parts.append(f'<path class="wb-stem" d="M{width / 2} {height}v4m0 {SHAPE_HEIGHT - 7}v3"/>')
        parts.append(_text("wb-shape", width / 2, height + 13.5, card.shape))
    if card.form == "folded":
        parts.append(_rect("wb-stack", 3, 3, width, height))
    parts.append(_rect("wb-paper", 0, 0, width, height, radius))
    if card.rows:
        head = f"M0 {HEAD_HEIGHT}V{radius}q0-{radius} {radius}-{radius}H{width - radius}q{radius} 0 {radius} {radius}"
        parts.append(f'<path class="wb-head" d="{head}V{HEAD_HEIGHT}z"/>')
    else:
        parts.append(_rect("wb-head", 0, 0, width, height, radius))
    parts.append(_rect("wb-outline", 0, 0, width, height, radius))
    if card.note or card.rows or is_group:
        parts.append(_text("wb-title", inset + (BUTTON_WIDTH - 2) * is_group, 16.3, card.title))
    else:
        parts.append(_text("wb-title wb-middle", width / 2, 16.3, card.title))
    parts.append(_text("wb-note", width - inset, 16, card.note))
    for at, row in enumerate(card.rows):
        top = HEAD_HEIGHT + 3 + at * ROW_HEIGHT
        words = _text("wb-name", PADDING, top + 11, row.name) + _text("wb-value", width - PADDING, top + 11, row.value)
        if row.target:
            tone = f" wb-marked wb-tone-{paint.of(row.target).tone}" if row.node and row.target in paint.marks else ""
            area = _rect("", 3, top, width - 6, ROW_HEIGHT, 3)
            words = f'<g class="wb-row{tone}" data-target="{row.target}">{area}{words}</g>'
        parts.append(words)
    if is_group:
        parts.append(_toggle(PADDING + 5, HEAD_HEIGHT / 2, is_open=False))
    if badge:
        parts.append(_badge(mark, badge))
    return f"{''.join(parts)}</g>"


def _box(box: Box, room: Rect, mark: Mark) -> str:
    room = Rect(room.x + BOX_MARGIN, room.y + BOX_MARGIN, room.width - 2 * BOX_MARGIN, room.height - 2 * BOX_MARGIN)
    return (
        _opening(f"wb-box wb-box-{box.group.kind}", box.id, box.title, mark, room.x, room.y)
        + _rect("wb-outline", 0, 0, room.width, room.height, 9)
        + _rect("wb-box-head", 0, 0, room.width, BOX_HEAD, 9)
        + _text("wb-box-title", BUTTON_WIDTH + 4, 16, box.title)
        + _toggle(13, 12.5, is_open=True)
        + (_badge(mark, _badge_area(mark, room.width - 8)) if mark.badge else "")
        + "</g>"
    )


def _wires(scene: Scene, layout: GraphLayout) -> Iterator[str]:
    """Graphviz ends every wire at the middle of its card's top. They are spread along it in the order of arrival."""
    arriving: dict[str, list[tuple[Wire, list[Point]]]] = {}
    for at, wire in enumerate(scene.wires):
        if at in layout.curves and wire.style != "hidden":
            arriving.setdefault(wire.target, []).append((wire, layout.curves[at]))
    for card in scene.cards:
        wires = sorted(arriving.get(card.id, ()), key=lambda entry: (entry[1][-4][0], entry[1][0][0]))
        gap = min(_WIRE_GAP, (card.width - 2 * _RADIUS) / max(len(wires), 1))
        for at, (wire, curve) in enumerate(wires):
            shift = (at - (len(wires) - 1) / 2) * gap
            if 0 < at < len(wires) - 1 and len(wire.label) > 1:  # There is room for a word only at either end.
                wire = wire._replace(label="")
            yield _wire(wire, curve[:-3] + [(x + shift, y) for x, y in curve[-3:]], is_on_left=shift < 0)


def _wire(wire: Wire, curve: list[Point], is_on_left: bool) -> str:
    (start_x, start_y), *controls, (tip_x, tip_y) = curve
    end_x, end_y = controls[-1]
    length = math.hypot(tip_x - end_x, tip_y - end_y) or 1
    across, down = (tip_y - end_y) / length * 3, (end_x - tip_x) / length * 3
    line = f"M{start_x:.1f} {start_y:.1f}C" + " ".join(f"{x:.1f} {y:.1f}" for x, y in controls)
    arrow = f"M{tip_x:.1f} {tip_y:.1f}L{end_x + across:.1f} {end_y + down:.1f} {end_x - across:.1f} {end_y - down:.1f}z"
    label = _text(
        "wb-port wb-end" if is_on_left else "wb-port", tip_x + (-5 if is_on_left else 5), tip_y - 5, wire.label
    )
    return (
        f'<g class="wb-wire wb-wire-{wire.style}" data-from="{wire.source}" data-to="{wire.target}">'
        f'<path class="wb-line" d="{line}"/><path class="wb-arrow" d="{arrow}"/>{label}</g>'
    )

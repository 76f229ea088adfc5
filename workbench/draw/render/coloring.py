"""The colour and badge of each card and box. A colour always comes with words that say the same."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from workbench.analysis import node_cost
from workbench.draw.graph import labels
from workbench.draw.graph.graph import Graph
from workbench.draw.graph.kinds import importance, kind_of
from workbench.draw.graph.parts import Item, NodeGroup
from workbench.draw.render.scene import Scene
from workbench.errors import TypeCheckError, WorkbenchError
from workbench.ir import Call, Expr, Function, GlobalVar, dim_names, substitute_dim
from workbench.wording import count_text

TONES = {
    "grey": "#7d8794",
    "blue": "#3b82f6",
    "teal": "#0ea5a4",
    "green": "#2ea44f",
    "amber": "#d4a017",
    "orange": "#ee7733",
    "red": "#e5484d",
    "pink": "#db5aa5",
    "purple": "#9168f0",
    "heat0": "#8fa3b5",
    "heat1": "#cdb53c",
    "heat2": "#eb9a1e",
    "heat3": "#ee6a2c",
    "heat4": "#e0283c",
}
COLORINGS = ("kind", "cost", "time", "error", "backend", "none")
BACKEND_TONES = ("blue", "orange", "green", "purple", "teal", "pink", "amber")
_BOX_TONES = {"function": "purple", "branch": "purple", "fused": "blue"}


@dataclass(frozen=True)
class Mark:
    """How a node stands out: a `tone` (a colour's name), a short `badge`, a `note` for the inspector, and a `ring`."""

    tone: str = ""
    badge: str = ""
    note: str = ""
    ring: bool = False

    def __post_init__(self) -> None:
        if self.tone and self.tone not in TONES:
            raise WorkbenchError(f"there is no tone {self.tone!r}; the tones are {', '.join(TONES)}")


@dataclass
class Paint:
    """Marks by the id of a card, box or row, and what the colours mean as (tone, words)."""

    marks: dict[str, Mark] = field(default_factory=dict)
    legend: list[tuple[str, str]] = field(default_factory=list)

    def of(self, id_: str) -> Mark:
        return self.marks.get(id_, Mark("grey"))


class Measures(NamedTuple):
    times: Mapping[Expr, float]
    errors: Mapping[Expr, float]
    backends: Sequence[str]


def paint(
    scene: Scene, color_by: str, measures: Measures, marks: Mapping[Expr, Mark], change_sites: Iterable[Expr]
) -> Paint:
    if color_by == "kind":
        painted = _by_kind(scene)
    elif color_by == "cost":
        painted = _by_cost(scene)
    elif color_by == "time":
        painted = _heat(scene, measures.times, sum, labels.seconds_text)
    elif color_by == "error":
        painted = _heat(scene, measures.errors, max, lambda error: f"error {error:.2g}")
    else:
        painted = _by_backend(scene, measures.backends) if color_by == "backend" else Paint()
    for card in scene.cards:
        if any(item.has_effect for item in card.members) and not painted.of(card.id).badge:
            painted.marks[card.id] = replace(painted.of(card.id), badge="effect")
    if any(wire.style == "order" for wire in scene.wires):
        painted.legend.append(("", "dotted wires: order of effects"))
    _count_changes(scene, painted, change_sites)
    _apply_marks(scene, painted, marks)
    return painted


def type_error_mark(error: TypeCheckError) -> Mark:
    return Mark("red", "type error", f"{error.message} {error.detail}", ring=True)


def backend_of(graph: Graph, item: Item) -> str:
    """The `Compiler` of the function that the item calls or lies in."""
    part: Item | NodeGroup | None = item
    while part:
        function = part.node.op if isinstance(part.node, Call) else part.node
        if isinstance(function, GlobalVar):
            function = graph.module.functions.get(function.name_hint)
        if isinstance(function, Function) and function.attrs.get("Compiler"):
            return str(function.attrs["Compiler"])
        part = part.parent
    return ""


def _by_kind(scene: Scene) -> Paint:
    painted = Paint()
    kinds: set[tuple[str, str]] = set()
    for card in scene.cards:
        if card.form == "plain" and card.part.node:
            kind = kind_of(card.part.node)
            kinds.add((kind.tone, kind.name))
            painted.marks[card.id] = Mark(kind.tone, "opaque" if kind.name == "opaque" else "")
        elif isinstance(card.part, NodeGroup) and card.part.kind in ("layer", "fused"):
            kind = kind_of(max((item.node for item in card.members), key=importance))
            kinds.add((kind.tone, kind.name))
            painted.marks[card.id] = Mark(kind.tone)
        elif isinstance(card.part, NodeGroup):
            painted.marks[card.id] = Mark(_BOX_TONES.get(card.part.kind, "grey"))
    painted.marks.update({box.id: Mark(_BOX_TONES.get(box.group.kind, "grey")) for box in scene.boxes})
    painted.legend = sorted(kinds, key=lambda entry: (list(TONES).index(entry[0]), entry[1]))
    return painted


def _by_backend(scene: Scene, order: Sequence[str]) -> Paint:
    found = {item: backend_of(scene.graph, item) for item in scene.graph.items}
    names = dict.fromkeys((*order, *sorted(set(found.values()) - {""})))
    tones = {name: BACKEND_TONES[at % len(BACKEND_TONES)] for at, name in enumerate(names)}
    painted = Paint(legend=[(tone, name) for name, tone in tones.items()])
    for card in scene.cards:
        if used := sorted({found[item] for item in card.members} - {""}):
            badge = " + ".join(used) if card.form != "plain" or card.members[0].parent.kind != "fused" else ""
            painted.marks[card.id] = Mark(tones[used[0]] if len(used) == 1 else "grey", badge)
    painted.marks.update({box.id: Mark(tones[box.group.title]) for box in scene.boxes if box.group.title in tones})
    return painted


def _by_cost(scene: Scene) -> Paint:
    typed = {item.node: scene.graph.typed(item.node) for item in scene.graph.items if item.role == "step"}
    formulas = {node: node_cost(twin).flops for node, twin in typed.items() if twin.known_type}
    sizes = {name: 1 for formula in formulas.values() for name in dim_names(formula)}
    amounts = {node: substitute_dim(formula, sizes) for node, formula in formulas.items()}
    known = {node: amount for node, amount in amounts.items() if isinstance(amount, int)}
    painted = _heat(scene, known, sum, lambda amount: labels.amount_text(amount, "FLOP"))
    if sizes:
        painted.legend.append(("", "named sizes count as 1"))
    return painted


def _heat(
    scene: Scene, amounts: Mapping[Expr, float], join: Callable[[Iterable[float]], float], text: Callable[[float], str]
) -> Paint:
    held: dict[str, list[float]] = {}
    for node, amount in amounts.items():
        if amount and node in scene.graph.place:
            held.setdefault(scene.holder(scene.graph.place[node]), []).append(math.inf if amount != amount else amount)
    totals = {id_: join(each) for id_, each in held.items()}
    if not totals:
        return Paint()
    top = max((total for total in totals.values() if math.isfinite(total)), default=1.0)
    painted = Paint(legend=[("heat0", "least"), ("heat1", ""), ("heat2", ""), ("heat3", ""), ("heat4", "most")])
    for id_, total in totals.items():
        level = sum(total / top >= share for share in (0.02, 0.1, 0.3, 0.65))
        painted.marks[id_] = Mark(f"heat{level}", text(total))
    for card in scene.cards:  # A fused group is measured as a whole.
        if card.id not in totals and card.box in totals:
            painted.marks[card.id] = Mark(painted.marks[card.box].tone)
    return painted


def _count_changes(scene: Scene, painted: Paint, sites: Iterable[Expr]) -> None:
    """Where nodes were only removed, the other side has nothing to mark, and its folded cards would look untouched."""
    counts = Counter(scene.holder(scene.graph.place[node]) for node in sites)
    for card in scene.cards:
        if card.form in ("folded", "gap") and card.id in counts:
            painted.marks[card.id] = Mark("amber", count_text(counts[card.id], "change"))


def _apply_marks(scene: Scene, painted: Paint, marks: Mapping[Expr, Mark]) -> None:
    rows = {row.node: row.target for card in scene.cards for row in card.rows if row.node in marks}
    held: dict[str, list[Mark]] = {}
    counted = set()
    for node, mark in marks.items():
        if not isinstance(mark, Mark):
            raise WorkbenchError(f'a mark is written as Mark("red", "a word"), not as {mark!r}')
        if node in rows:
            painted.marks[rows[node]] = mark
        place = scene.graph.place.get(node)
        if place and (node not in rows or mark.ring) and (mark.ring or (place, mark.badge) not in counted):
            counted.add((place, mark.badge))  # A fused function and its call are one box.
            held.setdefault(scene.holder(place), []).append(mark)
    for id_, found in held.items():
        part, under = scene.parts[id_], painted.of(id_)
        first = max(found, key=lambda mark: (mark.ring, bool(mark.badge)))
        badge = first.badge
        if isinstance(part, NodeGroup) and part.kind in ("layer", "gap", "library"):
            badge = _folded_badge(first, found)
        painted.marks[id_] = Mark(first.tone or under.tone, badge or under.badge, first.note, first.ring)


def _folded_badge(first: Mark, found: list[Mark]) -> str:
    """Edits are always counted, or a whole layer would seem to be removed."""
    edits = sum(mark.badge.startswith(("+", "−", "~")) for mark in found)
    if first.ring:
        return first.badge.partition(",")[0] + (f", {count_text(edits, 'more edit')}" if edits else "")
    if len(found) == 1 and not edits:
        return first.badge
    badges = Counter(mark.badge.lstrip("+−~ ") for mark in found if mark.badge)
    if len(badges) > 3:
        return f"{len(found):,} marked"
    return ", ".join(f"{count:,} {name}" for name, count in badges.items())

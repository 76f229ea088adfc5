"""A picture of a program that can be folded, searched, coloured and saved, with no notebook."""

import itertools
import os
from collections.abc import Iterable, Mapping
from copy import copy
from pathlib import Path

from workbench.draw.graph import labels
from workbench.draw.graph.building import graph_of
from workbench.draw.graph.folding import FocusFolding, LayerFolding
from workbench.draw.graph.graph import Graph
from workbench.draw.graph.parts import Item, NodeGroup, Part, last_item
from workbench.draw.graph.search import hit_of, search
from workbench.draw.inspector import Json, inspect_group, inspect_node, row
from workbench.draw.render.coloring import COLORINGS, Mark, Measures, Paint, backend_of, paint, type_error_mark
from workbench.draw.render.dot import labelled_dot
from workbench.draw.render.layout import graphviz, lay_out, run_graphviz
from workbench.draw.render.scene import Scene
from workbench.draw.render.svg import render, standalone
from workbench.errors import FormatError, WorkbenchError
from workbench.formats.atomic import atomic_write
from workbench.ir import Expr, IRModule, Program, as_module, describe, paused_gc

_keys = itertools.count()


class Drawing:
    """A program's graph, with what is folded, marked and selected in it.

    Its nodes are the program's own, whether or not they are typed. `marks` makes some stand out. `color_by` is
    "kind", "cost", "time" (of `times`, in seconds), "error" (of `errors`), "backend" or "none". With `focus`, only
    those nodes and their neighbours are in sight. `layers` is "scope", which uses the exporter's layer names where
    there are any, or "structure".
    """

    def __init__(
        self,
        program: Program | Graph,
        *,
        marks: Mapping[Expr, Mark] | None = None,
        color_by: str = "kind",
        times: Mapping[Expr, float] | None = None,
        errors: Mapping[Expr, float] | None = None,
        focus: Iterable[Expr] | None = None,
        layers: str = "scope",
    ) -> None:
        if layers not in ("scope", "structure"):
            raise WorkbenchError(f"layers are found by 'scope' or by 'structure', not by {layers!r}")
        graphviz.warm_up()  # So that it loads while the graph is built.
        self.graph = program if isinstance(program, Graph) else graph_of(as_module(program))
        self.marks, self.times, self.errors = dict(marks or {}), dict(times or {}), dict(errors or {})
        self.color_by, self._layers = color_by, layers
        self.backends: list[str] = []
        """The order in which backends take their colours. Others follow by name."""
        self.current: list[Expr] = []
        """Nodes that a widget points at and scrolls to, without selecting them."""
        self.change_sites: list[Expr] = []
        """A node for each change of a step. A folded card that has no other badge counts those inside it."""
        self._selected: Expr | NodeGroup | None = None
        self._clicked: tuple[Part, str] | None = None  # One node may be drawn in several cards, boxes or rows.
        self._last_picture: tuple[tuple[object, ...], Json] = (), {}
        self._scene: Scene | None = None
        self.focus(focus)

    @property
    def module(self) -> IRModule:
        """The program that is drawn."""
        return self.graph.module

    @property
    def color_by(self) -> str:
        """What the nodes' colours show."""
        return self._color_by

    @color_by.setter
    def color_by(self, name: str) -> None:
        if name not in COLORINGS:
            raise WorkbenchError(f"cannot colour by {name!r}; the choices are {', '.join(COLORINGS)}")
        self._color_by = name

    @property
    def selection(self) -> Expr | None:
        """The selected node. Setting it unfolds what hides the node."""
        return self._selected if isinstance(self._selected, Expr) else None

    @selection.setter
    def selection(self, node: Expr | None) -> None:
        self.select(node)

    def select(self, node: Expr | None) -> None:
        """Select a node and unfold the layers around it. None clears the selection."""
        if node is not None:
            self.reveal(node)
        self._selected, self._clicked = node, None

    def reveal(self, node: Expr) -> None:
        """Unfold what hides `node`."""
        if not self.is_in_sight(node):
            self._folding.reveal(self._place(node))
            self._scene = None

    def is_in_sight(self, node: Expr) -> bool:
        """Whether `node` has a card or box of its own, or shares one only with calls of the same origin."""
        part = self._place(node)
        holder = self.scene.parts[self.scene.holder(part)]
        return holder.id == part.id or (isinstance(holder, NodeGroup) and holder.kind == "origin")

    def focus(self, nodes: Iterable[Expr] | None) -> None:
        """Show only `nodes` and their neighbours, or with None the whole program in layers."""
        self._scene = None
        self._key = next(_keys)  # Tells the browser that this picture is not the last one, redrawn.
        self._folding: LayerFolding | FocusFolding
        with paused_gc():
            if nodes is None:
                self._folding = LayerFolding(self.graph, self._layers == "scope")
            else:
                self._folding = FocusFolding(self.graph, [self._place(node) for node in nodes])

    def unfold(self, title: str | None = None) -> None:
        """Open the folded layer in sight that has this title, or one more level of them all."""
        if title is None:
            self._folding.unfold()
        else:
            self._folding.toggle(self._titled(title, [card.part for card in self.scene.cards]))
        self._scene = None

    def fold(self, title: str | None = None) -> None:
        """Close the open layer that has this title, or all the innermost ones."""
        if title is None:
            self._folding.fold()
        else:
            self._folding.toggle(self._titled(title, [box.group for box in self.scene.boxes]))
        self._scene = None

    def search(self, text: str) -> list[Expr]:
        """The nodes whose operator, origin, layer, shape, or value's or weights' names hold every word of `text`."""
        return [item.node for item in search(self.graph, text)]

    def inspect(self, node: Expr) -> Json:
        """What the inspector shows: a `title`, and `sections` of `rows` with a `name` and a `value`."""
        part = self._place(node)
        facts = []
        if mark := self._all_marks().get(node):
            facts += [row("note", ": ".join(filter(None, (mark.badge, mark.note))))] if mark.note else []
        if node in self.times:
            facts.append(row("time", labels.seconds_text(self.times[node])))
        if node in self.errors:
            facts.append(row("error", f"{self.errors[node]:.3g}"))
        if isinstance(part, Item) and (backend := backend_of(self.graph, part)):
            facts.append(row("backend", backend))
        return inspect_node(self.graph, node, facts)

    def svg(self) -> str:
        """What is in sight, as a whole SVG document."""
        return standalone(render(self.scene, lay_out(self.scene), self._paint()))

    def dot(self) -> str:
        """What is in sight, in Graphviz's language."""
        return labelled_dot(self.scene, self._paint())

    def png(self) -> bytes:
        """The visible part of the graph as a PNG image."""
        return run_graphviz(self.dot(), "png")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.svg`, `.png` or `.dot` file."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".png", ".dot"):
            raise FormatError(f"a drawing is saved as .svg, .png or .dot, not as {Path(path).name}")
        contents = self.png() if suffix == ".png" else (self.svg() if suffix == ".svg" else self.dot()).encode()
        with atomic_write(path) as file:
            file.write(contents)

    def redraw(self, program: Program) -> "Drawing":
        """A drawing of another program, with the colouring, open layers and selection of this one where they fit."""
        drawing = Drawing(program, color_by=self.color_by, layers=self._layers)
        drawing.backends = list(self.backends)
        if isinstance(self._folding, LayerFolding) and isinstance(drawing._folding, LayerFolding):
            old, new = self._folding, drawing._folding
            for id_, group in new.layers.groups.items():
                if id_ in old.layers.groups and old.layers.groups[id_].title == group.title:
                    (new.open.add if id_ in old.open else new.open.discard)(id_)
        if self.selection in drawing.graph.place:
            drawing.select(self.selection)
        return drawing

    def _repr_svg_(self) -> str:
        return self.svg()

    # The rest is for the browser's side, which knows cards, boxes and rows by their ids.

    @property
    def scene(self) -> Scene:
        if self._scene is None:
            with paused_gc():
                self._scene = Scene(self.graph, self._folding.sight())
        return self._scene

    def picture_state(self) -> Json:
        """Kept until something in it changes: a widget asks again after every click."""
        inputs = (self.scene, self.color_by, self.marks, self.times, self.errors, self.backends, self.change_sites)
        if self._last_picture[0] != inputs:
            self._last_picture = (self.scene, *map(copy, inputs[1:])), self._picture_state()
        return self._last_picture[1]

    def _picture_state(self) -> Json:
        painted = self._paint()
        has_backends = any(group.kind == "fused" and group.title != "fused" for group in self.graph.groups) or any(
            function.attrs.get("Compiler") for function in self.module.functions.values()
        )
        offered = {"time": self.times, "error": self.errors, "backend": has_backends}
        return {
            "key": self._key,
            "svg": render(self.scene, lay_out(self.scene), painted),
            "legend": painted.legend,
            "colorBy": self.color_by,
            "colorings": [name for name in COLORINGS if offered.get(name, True) or name == self.color_by],
            "canFold": bool(self.scene.boxes),
            "canUnfold": any(isinstance(card.part, NodeGroup) for card in self.scene.cards),
        }

    def selection_state(self) -> Json:
        current = dict.fromkeys(self.scene.holder(self._place(node)) for node in self.current)
        return {**self._selected_state(), "current": list(current)}

    def _selected_state(self) -> Json:
        selected = self._selected
        part: Part
        if selected is None:
            return {"id": None, "inspector": None}
        if isinstance(selected, NodeGroup):
            part, row_id, inspector = selected, None, inspect_group(selected)
            item = last_item(selected)
        else:
            part, row_id = self._clicked or (self._place(selected), None)
            inspector, item = (
                self.inspect(selected),
                last_item(self._place(selected) if isinstance(part, NodeGroup) else part),
            )
        return {"id": self.scene.holder(part), "row": row_id, "item": item.id, "inspector": inspector}

    def select_id(self, id_: str | None) -> None:
        if id_ is None:
            return self.select(None)
        part_id, _, position = id_.partition(".")
        part = self._part(part_id)
        if part_id not in self.scene.parts:
            self._folding.reveal(part)
            self._scene = None
        if isinstance(part, Item):
            self._selected = part.inputs[int(position)].node if position else part.node
        else:
            self._selected = part.node or part
        self._clicked = part, id_

    def toggle_id(self, id_: str) -> None:
        group = self._part(id_)
        if isinstance(group, NodeGroup):
            self._folding.toggle(group)
            self._scene = None

    def search_state(self, text: str, most: int = 50) -> Json:
        found = search(self.graph, text)
        return {"hits": [hit_of(self.graph, item)._asdict() for item in found[:most]], "count": len(found)}

    def _part(self, id_: str) -> Part:
        if id_ in self.scene.parts:
            return self.scene.parts[id_]
        if id_[:1] == "n" and id_[1:].isdecimal() and int(id_[1:]) < len(self.graph.items):
            return self.graph.items[int(id_[1:])]
        raise WorkbenchError("that node is no longer in the graph, so the click was ignored")

    def _place(self, node: Expr) -> Part:
        if not isinstance(node, Expr) or node not in self.graph.place:
            raise WorkbenchError(f"{describe(node)} is not a node of this program")
        return self.graph.place[node]

    def _titled(self, title: str, parts: list[Part]) -> NodeGroup:
        groups = [part for part in parts if isinstance(part, NodeGroup)]
        for group in groups:
            if group.title == title:
                return group
        known = ", ".join(group.title for group in groups[:12] if group.title) or "none"
        raise WorkbenchError(f"no visible layer is named {title!r}; there are: {known}")

    def _all_marks(self) -> Mapping[Expr, Mark]:
        error = self.graph.type_error
        if error is None or not isinstance(error.node, Expr):
            return self.marks
        return {**self.marks, error.node: type_error_mark(error)}

    def _paint(self) -> Paint:
        measures = Measures(self.times, self.errors, self.backends)
        return paint(self.scene, self.color_by, measures, self._all_marks(), self.change_sites)

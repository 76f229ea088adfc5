"""One HTML file that steps through a trace with no kernel and no network, on the stepper's own JavaScript."""

import contextlib
from html import escape
from typing import TYPE_CHECKING

from workbench.draw.graph.graph import Graph
from workbench.draw.graph.parts import groups_around
from workbench.draw.graph.search import Hit, hit_of
from workbench.draw.inspector import Json
from workbench.draw.render.page import html_page
from workbench.draw.steps.changes import Side
from workbench.draw.steps.evidence import partings_of
from workbench.draw.steps.step_view import StepView
from workbench.draw.steps.stepping import Stepping
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.debug import Trace

_MOST_UNFOLDED = 400
_FEWEST_PAGES, _MOST_PAGES = 6, 16  # Of changes in one step. The text has them all.


def html_report(trace: "Trace") -> str:
    """A page with every step's verdict, graphs, text and evidence. It computes the verdicts that are missing."""
    title = escape(trace.name)
    if not trace.steps:
        return f'<!doctype html>\n<meta charset="utf-8"><title>{title}</title><p>{title} has no steps.</p>\n'
    stepping = Stepping(trace)
    while chore := stepping.next_chore():
        chore()
    stepping.go_to_first_bad()
    stepping.view.show_verdict()
    start, still = stepping.span[0], stepping.view.svg()
    rail = [{**row, "entry": None} for row in stepping.rail_state() if row["step"] is not None]
    steps, indexes = [], dict[Graph, list[Hit]]()
    for step in trace.steps:
        stepping.go_to(step.index)
        # Most passes of an optimiser change nothing, and a run of them shares its pictures.
        is_repeat = step.index > 0 and step.is_noop and trace.steps[step.index - 1].is_noop
        steps.append({"state": stepping.step_state(), **({} if is_repeat else _views(stepping.view, indexes))})
    verdicts = "".join(
        f"<li>{escape(step.name)}: <b>{step.verdict.kind}</b>, {escape(step.verdict.reason)}</li>"
        for step in trace.steps
    )
    data = {"name": trace.name, "notes": list(trace.notes), "start": start, "rail": rail, "steps": steps}
    data["indexes"] = list(indexes.values())
    return html_page(trace.name, "passes", "report.js", data, f"<ol>{verdicts}</ol>{still}")


def _views(view: StepView, indexes: dict[Graph, list[Hit]]) -> Json:
    """All that the stepper could be asked to show of one step. A `stop` is a change, on the page that draws it."""
    nodes: dict[Side, Json] = {"before": {}, "after": {}}
    pages: list[Json] = []
    stops: dict[int, Json] = {}
    opening = view.change
    # The culprit's page, then one for each group of changes, and then any others.
    wanted = [opening, *(group.changes[0] for group in view.groups), *range(len(view.changes))]
    page_of = {at: page for page in view.pages for at in page}
    drawn = list(dict.fromkeys(page_of[at] for at in wanted if at in page_of))
    for page in drawn[: min(max(len(view.groups), _FEWEST_PAGES), _MOST_PAGES)]:
        for at in page:
            view.go_to_change(at)
            if at == opening:
                view.go_to_culprit()
            stops[at] = {"page": len(pages)}
        pages.append(_page(view, nodes))
        for at in page:
            view.go_to_change(at)
            stops[at]["current"] = {side: each.selection_state()["current"] for side, each in view.drawings.items()}
    view.go_to_change(opening)
    view.go_to_culprit()
    place, scene = view.before.graph.place, view.before.scene
    culprits = [scene.holder(place[each.node]) if each.node in place else None for each in partings_of(view.step)]
    view.show_whole(True)
    whole = None
    with contextlib.suppress(WorkbenchError):  # Its layout may run out of time, and the rest is still of use.
        for drawing in view.drawings.values() if view.changes else ():
            while len(drawing.graph.items) <= _MOST_UNFOLDED and any(c.form == "folded" for c in drawing.scene.cards):
                drawing.unfold()
        whole = _page(view, nodes)
    for graph in (view.before.graph, view.after.graph):
        if graph not in indexes:
            indexes[graph] = [hit_of(graph, item) for item in graph.items]
    return {
        "pages": pages,
        "whole": whole,
        "text": view.text_state,
        "stops": stops,
        "nodes": nodes,
        "culprits": culprits,
        "index": {side: list(indexes).index(each.graph) for side, each in view.drawings.items()},
        "holders": {
            side: [each.scene.holder(item) for item in each.graph.items] for side, each in view.drawings.items()
        },
    }


def _page(view: StepView, nodes: dict[Side, Json]) -> Json:
    """The two pictures. What a click on each of their cards would show is added to `nodes`."""
    for side, drawing in view.drawings.items():
        other = view.after if side == "before" else view.before
        for id_ in drawing.scene.parts.keys() - nodes[side].keys():
            drawing.select_id(id_)
            twins = view.counterparts(side, drawing.selection) if drawing.selection else []
            places = [other.graph.place[twin] for twin in twins[:1]]
            selected = drawing.selection_state()
            nodes[side][id_] = {
                "inspector": selected["inspector"],
                "item": selected["item"],
                "twin": [each.id for place in places for each in (place, *groups_around(place))],
            }
        drawing.select(None)
    return {side: {**drawing.picture_state(), "colorings": []} for side, drawing in view.drawings.items()}

"""Positions for a scene, from Graphviz in a subprocess with a time limit."""

import json
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from workbench.child_process import ChildError, ChildProcess, ChildTimeout
from workbench.draw.render.dot import layout_dot
from workbench.draw.render.scene import Scene
from workbench.errors import WorkbenchError
from workbench.limits import limits

Point = tuple[float, float]


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class GraphLayout(NamedTuple):
    """With y growing downwards. A curve is the control points of a spline, and then the tip of its arrow."""

    width: float
    height: float
    rects: dict[str, Rect]
    curves: dict[int, list[Point]]


graphviz = ChildProcess(preload=["pygraphviz"])
_DRAW = (Path(__file__).with_name("layout_worker.py"), "draw")


def run_graphviz(dot: str, format_: str) -> bytes:
    try:
        drawn: bytes = graphviz.call(_DRAW, dot, format_, timeout=limits.layout_seconds)
    except ChildTimeout:
        raise WorkbenchError(
            f"this view takes too long to lay out; fold some of it ({limits.explain('layout_seconds')})"
        ) from None
    except ChildError as error:
        raise WorkbenchError("Graphviz failed on this view; fold or unfold a part of it") from error
    return drawn


def lay_out(scene: Scene) -> GraphLayout:
    return _lay_out(layout_dot(scene))


@lru_cache(maxsize=64)
def _lay_out(dot: str) -> GraphLayout:
    drawn = json.loads(run_graphviz(dot, "json0"))
    _, _, width, height = _numbers(drawn["bb"])
    rects, curves = {}, {}
    for each in drawn.get("objects", ()):
        if "pos" in each:
            (x, y), across, down = _numbers(each["pos"]), float(each["width"]) * 72, float(each["height"]) * 72
            rects[each["name"]] = Rect(x - across / 2, height - y - down / 2, across, down)
        elif "bb" in each:
            left, bottom, right, top = _numbers(each["bb"])
            rects[each["name"].removeprefix("cluster_")] = Rect(left, height - top, right - left, top - bottom)
    for each in drawn.get("edges", ()):
        if "pos" in each:
            tip, *controls = (_numbers(point.removeprefix("e,")) for point in each["pos"].split())
            curves[int(each["id"])] = [(x, height - y) for x, y in (*controls, tip)]
    return GraphLayout(width, height, rects, curves)


def _numbers(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]

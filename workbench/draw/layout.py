"""Positions for a scene, from Graphviz in a subprocess with a time limit."""

import atexit
import base64
import contextlib
import json
import os
import subprocess
import sys
import threading
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from workbench.draw.dot import layout_dot
from workbench.draw.scene import Scene
from workbench.errors import WorkbenchError
from workbench.limits import limits

Point = tuple[float, float]


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Layout(NamedTuple):
    """With y growing downwards. A curve is the control points of a spline, and then the tip of its arrow."""

    width: float
    height: float
    rects: dict[str, Rect]
    curves: dict[int, list[Point]]


class _Worker:
    """Started once and kept, since starting costs more than most layouts. It ends when its input closes."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = 0
        self._lock = threading.RLock()
        atexit.register(self.stop)

    def start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._process is None or self._owner != os.getpid() or self._process.poll() is not None:
                self.stop()
                self._owner = os.getpid()
                self._process = subprocess.Popen(
                    [sys.executable, "-P", str(Path(__file__).with_name("layout_worker.py"))],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            return self._process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process and self._owner == os.getpid():
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def run(self, dot: str, format_: str) -> bytes:
        with self._lock:
            process, expired, answer = self.start(), threading.Event(), b""
            assert process.stdin and process.stdout

            def expire() -> None:
                expired.set()
                process.kill()

            timer = threading.Timer(limits.layout_seconds, expire)
            timer.start()
            try:
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.write(json.dumps({"dot": dot, "format": format_}).encode() + b"\n")
                    process.stdin.flush()
                    answer = process.stdout.readline()
            finally:
                timer.cancel()
                if not answer.endswith(b"\n") or expired.is_set():  # After an interrupt too.
                    self.stop()
            if answer.endswith(b"\n"):
                return base64.b64decode(answer)
            if expired.is_set():
                raise WorkbenchError(
                    f"this view takes too many seconds to lay out; fold some of it ({limits.explain('layout_seconds')})"
                )
            raise WorkbenchError("Graphviz failed on this view; fold or unfold a part of it")


graphviz = _Worker()


def lay_out(scene: Scene) -> Layout:
    return _lay_out(layout_dot(scene))


@lru_cache(maxsize=64)
def _lay_out(dot: str) -> Layout:
    drawn = json.loads(graphviz.run(dot, "json0"))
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
    return Layout(width, height, rects, curves)


def _numbers(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]

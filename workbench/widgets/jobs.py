"""A widget's long work, done in order in the background, so that the kernel stays free to hear the next click."""

import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from workbench.widgets.base import Widget

Result = TypeVar("Result")
_QUICK_SECONDS = 0.2  # What ends sooner is never shown as under way, so that stepping does not flicker.


class Jobs:
    """Each job has an activity, such as "Running…". `publish` is called whenever that may have changed."""

    def __init__(
        self, widget: Widget, publish: Callable[[], None], on_interrupt: Callable[[], None] = lambda: None
    ) -> None:
        self._widget, self._publish, self._on_interrupt = widget, publish, on_interrupt
        self._queue: deque[tuple[str, Callable[[], object]]] = deque()  # The first is under way.
        self._performed = ""
        self._lock, self._turn = threading.Lock(), threading.Lock()
        self._thread: threading.Thread | None = None

    @property
    def activities(self) -> list[str]:
        """Of the job under way, and then of those that wait."""
        with self._lock:
            return [*filter(None, [self._performed]), *(activity for activity, _ in self._queue)]

    def add(self, activity: str, work: Callable[[], object]) -> None:
        with self._lock:
            self._queue.append((activity, work))
            if len(self._queue) == 1:
                self._thread = self._widget.start_thread(self._work_through, "workbench jobs", self._on_interrupt)
        try:
            self.wait(_QUICK_SECONDS)
        finally:
            self._publish()

    def perform(self, activity: str, work: Callable[[], Result]) -> Result:
        """Do `work` in the caller's thread, after the jobs that were added."""
        self.wait()
        with self._turn:
            try:
                self._performed = activity
                self._publish()
                return work()
            finally:
                self._performed = ""
                self._publish()

    def wait(self, seconds: float | None = None) -> None:
        if self._thread:
            self._thread.join(seconds)

    def drop_waiting(self, keep: str = "") -> None:
        """Forget the jobs that have not begun, but for those with the activity `keep`."""
        with self._lock:
            self._queue = deque(job for at, job in enumerate(self._queue) if at == 0 or job[0] == keep)

    def _work_through(self) -> None:
        has_more = True
        while has_more:
            with self._turn, self._widget.reporting():
                self._queue[0][1]()
            with self._lock:
                self._queue.popleft()
                has_more = bool(self._queue)
            with self._widget.reporting():
                self._publish()

"""Passing the notebook's Interrupt on to work in the background.

Python raises KeyboardInterrupt only in the main thread, and an idle kernel ignores the signal altogether.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from IPython.core.getipython import get_ipython

_listeners: list[Callable[[], None]] = []


@dataclass(frozen=True)
class _Relay:
    """A signal handler that tells the listeners, and then does what the handler that it replaced would do."""

    replaced: Any

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # In a thread, since the code that was interrupted may hold a lock that a listener needs.
        for listener in list(_listeners):
            threading.Thread(target=listener, name="workbench interrupt", daemon=True).start()
        if callable(self.replaced):
            self.replaced(number, frame)


def listen() -> None:
    """From now on, hear Interrupt whether or not a cell is running. Outside a kernel, this does nothing.

    The kernel sets one handler for each cell or click, and puts another back afterwards. So both get a relay.
    """
    shell: Any = get_ipython()
    if not hasattr(shell, "kernel") or threading.current_thread() is not threading.main_thread():
        return
    _install_relay()
    shell.events.register("pre_execute", _install_relay)
    with suppress(RuntimeError):  # A kernel may run its cells outside an event loop.
        asyncio.get_running_loop().call_soon(_install_relay)


@contextmanager
def on_interrupt(listener: Callable[[], None]) -> Iterator[None]:
    """Call `listener` at each Interrupt until the end of a `with` block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def _install_relay() -> None:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is threading.main_thread() and not isinstance(handler, _Relay):
        signal.signal(signal.SIGINT, _Relay(handler))

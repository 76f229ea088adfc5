"""Hearing the notebook's Interrupt while no cell runs, when the kernel would ignore it."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_listeners: list[Callable[[], None]] = []


def listen_while_idle() -> None:
    """From the handler of a message, as the kernel puts back its own handler of the signal after each."""
    if threading.current_thread() is threading.main_thread():
        with suppress(RuntimeError):  # Outside a kernel there is no loop.
            asyncio.get_running_loop().call_soon(_install)


@contextmanager
def on_interrupt(listener: Callable[[], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def tell_listeners(*_signal: object) -> None:
    for listener in list(_listeners):
        listener()


def _install() -> None:
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, tell_listeners)

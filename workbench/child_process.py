"""Calling a function in a process of its own, for native code that may crash, hang or hold the GIL."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError

_MAIN = Path(__file__).with_name("child_main.py")
_LOG_TAIL = 4000
_WATCHDOG = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.stdin.buffer.read()
getattr(os, "killpg", os.kill)(int(sys.argv[1]), 9)
"""


class ChildError(WorkbenchError):
    """A call that gave no result. Unless it is of a subclass, the function raised the exception named by `cause`."""

    def __init__(self, cause: str, message: str, traceback: str) -> None:
        super().__init__(cause, message, traceback)
        self.cause, self.message, self.traceback = cause, message, traceback

    def __str__(self) -> str:
        return f"{self.cause}: {self.message}"


class ChildCrash(ChildError):
    """The process died. `cause` is its signal or exit status, and `traceback` the last that it printed."""


class ChildTimeout(ChildError):
    """The call took too long, and the process was killed. `traceback` is the last that it printed."""


class _Child:
    """A running process, and a watchdog that kills it once we are gone and the watchdog's input has closed.

    A thread in the child could not act while native code holds the GIL. Linux's parent-death signal is no better:
    it is sent when the thread that started the child ends.
    """

    def __init__(self, preload: Sequence[str], environment: Mapping[str, str]) -> None:
        pipe, null = subprocess.PIPE, subprocess.DEVNULL
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by `close`)
        # Sessions of their own keep our interrupts from them, and let one signal reach all that the child starts.
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(_MAIN), *preload],
            stdin=pipe,
            stdout=pipe,
            stderr=self.log,
            env={**environment, **os.environ},
            start_new_session=True,
        )
        watch = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(self.process.pid)]
        self.watchdog = subprocess.Popen(watch, stdin=pipe, stdout=null, stderr=null, start_new_session=True)

    def exchange(self, request: object) -> Any:
        """The reply, or None if the process died."""
        assert self.process.stdin and self.process.stdout
        self.log.seek(0)
        self.log.truncate()
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            return None

    def last_words(self) -> str:
        self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - _LOG_TAIL))
        return self.log.read().decode(errors="replace")

    def kill(self) -> None:
        with suppress(OSError):
            getattr(os, "killpg", os.kill)(self.process.pid, 9)

    def close(self) -> None:
        with suppress(OSError), self.log, self.process, self.watchdog:
            self.watchdog.kill()
            self.kill()

    def disown(self) -> None:
        """A forked copy of us must not keep the watchdog's input open."""
        assert self.watchdog.stdin
        self.watchdog.stdin.close()


class ChildProcess:
    """A Python process that is started on first use, and again after it dies. It never outlives ours.

    It imports the modules in `preload` as it starts. `environment` holds variables for it, which ours override.
    Calls from several threads take turns.
    """

    def __init__(self, *, preload: Sequence[str] = (), environment: Mapping[str, str] | None = None) -> None:
        self._preload, self._environment = preload, environment or {}
        self._child: _Child | None = None
        self._lock = threading.RLock()
        atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def call(self, function: Callable[..., Any] | tuple[Path, str], *args: Any, timeout: float | None = None) -> Any:
        """`function(*args)`, computed in the child, with our import path and working folder. Raises `ChildError`.

        The function is one that pickle can name, or a script's path and a name in it. An interrupt kills the child.
        """
        request = sys.path, os.getcwd(), pickle.dumps((function, args))
        with self._lock:
            child, expired = self._running(), threading.Event()

            def expire() -> None:
                expired.set()
                child.kill()

            timer = threading.Timer(min(timeout or 0, threading.TIMEOUT_MAX), expire)
            try:
                if timeout is not None:
                    timer.start()
                reply = child.exchange(request)
                timer.cancel()
                if expired.is_set():
                    raise ChildTimeout("Timeout", f"no result after {timeout:g} s", child.last_words())
                if reply is None:
                    raise ChildCrash(_cause_of_death(child.process.wait()), "its process died", child.last_words())
            except BaseException:
                timer.cancel()
                self.stop()  # After an interrupt, it is still at work on a call that nobody waits for.
                raise
        result, error = reply
        if error:
            raise ChildError(*error)
        return result

    def warm_up(self) -> None:
        """Start the process without waiting for it, so that it loads while we do something else."""
        if self._lock.acquire(blocking=False):
            try:
                self._running()
            finally:
                self._lock.release()

    def stop(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.close()

    def _running(self) -> _Child:
        if self._child is None or self._child.process.poll() is not None:
            self.stop()
            self._child = _Child(self._preload, self._environment)
        return self._child

    def _forget(self) -> None:
        """A forked copy of us must leave its parent's process alone."""
        if self._child is not None:
            self._child.disown()
        self._child, self._lock = None, threading.RLock()


def _cause_of_death(status: int) -> str:
    return (signal.strsignal(-status) if status < 0 else None) or f"Exit status {status}"

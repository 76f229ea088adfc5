"""Running native code in a process of its own, so that a segfault there is an error here."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.errors import PassError

STANDALONE = Path(__file__).parent / "standalone"
_LOG_TAIL = 4000


class WorkerError(PassError):
    """An exception in the worker, or its death."""

    def __init__(self, cause: str, message: str, traceback: str) -> None:
        super().__init__(f"{cause}: {message}")
        self.cause, self.traceback = cause, traceback


class _Worker:
    """Started on first use, and again after it dies. It ends when we do, as its input then closes."""

    def __init__(self) -> None:
        self._forget()
        atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def ask(self, request: bytes) -> tuple[Any, ...]:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            process = self._process
            assert process and process.stdin and process.stdout
            self._log.seek(0)
            self._log.truncate()
            try:
                pickle.dump((sys.path, request), process.stdin)
                process.stdin.flush()
                reply: tuple[Any, ...] = pickle.load(process.stdout)
                return reply
            except (EOFError, OSError, pickle.UnpicklingError):
                status = process.wait()
                self._log.seek(0)
                log = self._log.read()[-_LOG_TAIL:].decode(errors="replace")
                self.stop()
                cause = (signal.strsignal(-status) if status < 0 else None) or f"Exit status {status}"
                raise WorkerError(cause, "its process died", log) from None
            except BaseException:
                self.stop()  # It is still at work on a question that nobody waits for.
                raise

    def _start(self) -> None:
        self.stop()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by `stop`)
        command = [sys.executable, "-P", str(STANDALONE / "serve.py")]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), self._log, process:
                process.kill()


_worker = _Worker()


def call_in_worker(function: Callable[..., Any] | tuple[str, str], model: bytes | None, *args: Any) -> Any:
    """Call a function, or the one that a script in `standalone` has by that name, on a serialised model and `args`.

    A model comes back serialised.
    """
    if isinstance(function, tuple):
        function = str(STANDALONE / f"{function[0]}.py"), function[1]
    kind, *reply = _worker.ask(pickle.dumps((function, model, args)))
    if kind == "error":
        raise WorkerError(*reply)
    return model if kind == "model" and reply[0] is None else reply[0]

"""Running native code in a process of its own, so that a segfault there is an error here."""

import pickle
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.child_process import ChildProcess
from workbench.errors import PassError

STANDALONE = Path(__file__).parent / "standalone"
_LOG_TAIL = 4000


class WorkerError(PassError):
    """An exception in the worker, or its death."""

    def __init__(self, cause: str, message: str, traceback: str) -> None:
        super().__init__(f"{cause}: {message}")
        self.cause, self.traceback = cause, traceback


_worker = ChildProcess(STANDALONE / "serve.py")


def _ask(request: bytes) -> tuple[Any, ...]:
    with _worker.lock:
        process, log = _worker.start(), _worker.log
        assert process.stdin and process.stdout
        log.seek(0)
        log.truncate()
        try:
            pickle.dump((sys.path, request), process.stdin)
            process.stdin.flush()
            reply: tuple[Any, ...] = pickle.load(process.stdout)
            return reply
        except (EOFError, OSError, pickle.UnpicklingError):
            status = process.wait()
            log.seek(0)
            last_words = log.read()[-_LOG_TAIL:].decode(errors="replace")
            _worker.stop()
            cause = (signal.strsignal(-status) if status < 0 else None) or f"Exit status {status}"
            raise WorkerError(cause, "its process died", last_words) from None
        except BaseException:
            _worker.stop()  # It is still at work on a question that nobody waits for.
            raise


def call_in_worker(function: Callable[..., Any] | tuple[str, str], model: bytes | None, *args: Any) -> Any:
    """Call a function, or the one that a script in `standalone` has by that name, on a serialised model and `args`.

    A model comes back serialised.
    """
    if isinstance(function, tuple):
        function = str(STANDALONE / f"{function[0]}.py"), function[1]
    kind, *reply = _ask(pickle.dumps((function, model, args)))
    if kind == "error":
        raise WorkerError(*reply)
    return model if kind == "model" and reply[0] is None else reply[0]

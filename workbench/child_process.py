"""A script of ours in a process of its own, for native code that may crash, hang or hold the GIL."""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path


class ChildProcess:
    """Started on first use, and again after it dies. It ends when we do, as its input then closes.

    Hold `lock` for the whole of an exchange.
    """

    lock: threading.RLock
    _process: subprocess.Popen[bytes] | None

    def __init__(self, script: Path) -> None:
        self._script = script
        self._forget()
        atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def start(self) -> subprocess.Popen[bytes]:
        """The process, with pipes to its input and output. What it writes to its error stream is in `log`."""
        with self.lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by `stop`)
                self._process = subprocess.Popen(
                    [sys.executable, "-P", str(self._script)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self.log,
                )
            return self._process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), self.log, process:
                process.kill()

    def _forget(self) -> None:
        """A forked copy of us must leave its parent's process alone."""
        self._process, self.lock = None, threading.RLock()

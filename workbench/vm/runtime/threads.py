"""The threads that help a machine with its parallel launches. They live in jitted code, and sleep when idle."""

import ctypes
import os
import threading
import weakref
from typing import Any

from workbench.vm.layout import Pool, Request, Worker
from workbench.vm.runtime.jitted import Serve


def python_function(name: str) -> int:
    """The address of one of CPython's portable primitives that need no GIL."""
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def _lock_function(name: str, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *parameters)(python_function(f"PyThread_{name}_lock"))


class _SharedMemory:
    """Lives as long as the last thread that can reach it."""

    def __init__(self, count: int) -> None:
        self.workers = (Worker * count)()
        for worker in self.workers:
            worker.lock = _lock_function("allocate")()
            _lock_function("acquire", ctypes.c_int64, ctypes.c_int)(worker.lock, 1)
            weakref.finalize(self, _lock_function("free", ctypes.c_int64), worker.lock).atexit = False
        self.pool = Pool(
            workers=ctypes.addressof(self.workers),
            worker_count=count,
            acquire=python_function("PyThread_acquire_lock"),
            release=python_function("PyThread_release_lock"),
        )

    def ask(self, serve: Serve, request: Request, worker: int = 0) -> None:
        serve(request, ctypes.addressof(self.pool), worker)


class Workers:
    """`count` threads, which end when this object does."""

    def __init__(self, count: int, serve: Serve) -> None:
        shared = _SharedMemory(count)
        self.address = ctypes.addressof(shared.pool)
        self._process = os.getpid()
        weakref.finalize(self, shared.ask, serve, Request.DISMISS).atexit = False
        for worker in shared.workers:
            arguments = (serve, Request.WORK, ctypes.addressof(worker))
            threading.Thread(target=shared.ask, args=arguments, name="workbench-vm-worker", daemon=True).start()

    @property
    def are_alive(self) -> bool:
        """A forked child has none of its parent's threads."""
        return self._process == os.getpid()

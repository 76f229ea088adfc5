"""How much memory a run still holds."""

import weakref
from typing import Any

import numpy as np
import psutil

from workbench.errors import LimitError
from workbench.interpreter.values import Value
from workbench.limits import limits

_SMALLEST_TRACKED = 1024
_BLOCKS_BETWEEN_LOOKS = 4096


class MemoryMeter:
    def __init__(self) -> None:
        self.held_bytes = 0
        self._watched: dict[int, weakref.ref[Any]] = {}
        self.start()

    def start(self) -> None:
        self._blocks, self._first_size = 0, 0

    def count_block(self) -> None:
        """Lists, closures and small tensors cost too much to track one by one, so a long run watches the process."""
        self._blocks += 1
        if self._blocks % _BLOCKS_BETWEEN_LOOKS == 0:
            size = psutil.Process().memory_info().rss
            self._first_size = self._first_size or size
            if size - self._first_size > limits.memory_bytes:
                raise out_of_memory()

    def track(self, value: Value) -> None:
        """Count the memory behind a tensor, or a tuple of them, until it is freed."""
        for tensor in value if isinstance(value, tuple) else (value,):
            owner = tensor.base if isinstance(getattr(tensor, "base", None), np.ndarray) else tensor
            if isinstance(owner, np.ndarray) and owner.nbytes >= _SMALLEST_TRACKED and id(owner) not in self._watched:
                self._watch(owner, id(owner), owner.nbytes)

    def _watch(self, owner: Any, key: int, size: int) -> None:
        def release(_: object) -> None:
            self.held_bytes -= size
            del self._watched[key]

        self.held_bytes += size
        self._watched[key] = weakref.ref(owner, release)


def out_of_memory() -> LimitError:
    return LimitError(f"the program needs more memory than it can have: {limits.explain('memory_bytes')}")

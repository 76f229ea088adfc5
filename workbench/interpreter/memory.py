"""How much memory the tensors of a run still hold."""

import weakref
from typing import Any

import numpy as np

from workbench.interpreter.values import Value

_SMALLEST_TRACKED = 1024


class MemoryMeter:
    def __init__(self) -> None:
        self.held_bytes = 0
        self._watched: dict[int, weakref.ref[Any]] = {}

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

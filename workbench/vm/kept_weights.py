"""Weights that are passed as arguments, and that a kernel would pack again on every call.

When the same array comes again, a copy of it becomes a constant of the program, which is packed once. Every later
call compares the argument with that copy. No pass runs again, so the kernels and their results stay the same.
"""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.interpreter.values import Value
from workbench.ir import Array, Constant, TensorType, substitute
from workbench.vm.bytecode import Bytecode

_BACKING_OFF = 8  # After each change, a weight must stay for this many times as long before it is kept again.


@dataclass
class _Weight:
    last: Any = None  # A weak reference to the array of the call before.
    repeats: int = 0
    patience: int = 1
    kept: Constant | None = None
    raw: bytearray | None = None  # The bytes of `kept`. Comparing a bytearray is one `memcmp`.

    def note(self, array: Array) -> None:
        if self.kept is not None and self.raw != _bytes_of(array):
            self.kept, self.raw, self.last, self.patience = None, None, None, self.patience * _BACKING_OFF
        if self.kept is None:
            self.repeats = self.repeats + 1 if self.last and self.last() is array else 0
            self.last = weakref.ref(array)
            if self.repeats >= self.patience:
                self.raw = bytearray(_bytes_of(array))
                self.kept = Constant(np.frombuffer(memoryview(self.raw).toreadonly(), array.dtype).reshape(array.shape))


class KeptWeights:
    """Tracks the weight arguments of one non-recursive function, and compiles it with those that repeat."""

    def __init__(self, code: Bytecode, name: str) -> None:
        self._code, self._name, self._lock = code, name, threading.Lock()
        packed = {
            site.call.args[number]
            for site in code.sites
            if site.plan and all(isinstance(each.checked_type, TensorType) for each in site.call.args)
            for number in site.plan.packed_inputs
        }
        self._params = code.module.functions[name].params
        self._weights = {index: _Weight() for index, param in enumerate(self._params) if param in packed}
        self._latest: tuple[dict[Any, Constant], Bytecode] = {}, code

    def program_for(self, args: Sequence[Value]) -> Bytecode:
        with self._lock:
            for index, weight in self._weights.items():
                weight.note(args[index])
            kept = {self._params[index]: weight.kept for index, weight in self._weights.items() if weight.kept}
            if kept != self._latest[0]:
                self._latest = kept, self._with_constants(kept) if kept else self._code
            return self._latest[1]

    def _with_constants(self, kept: dict[Any, Constant]) -> Bytecode:
        from workbench.vm.compiler import compile_bytecode  # Loads LLVM.

        module = self._code.module
        function = module.functions[self._name]
        function = function.replace(body=substitute(function.body, kept))
        return compile_bytecode(
            module.with_functions({**module.functions, self._name: function}).mark_typed(), self._name
        )


def _bytes_of(array: Array) -> Any:
    return np.ascontiguousarray(array).data

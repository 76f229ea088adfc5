"""Collects the launches, scratch memory and tables of one plan."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.vm.kernels.codegen.builder import Builder, Source
from workbench.vm.kernels.codegen.values import ITEMSIZE
from workbench.vm.kernels.views import View, ceil_div
from workbench.vm.plan import ALIGNMENT, Kernel, Launch, Plan, Pointer, Space
from workbench.vm.target import Target

Words = dict[str, int | View]

# About five microseconds, below which waking another thread costs more than it saves.
_PARALLEL_CYCLES = 16_000


class NoKernel(Exception):
    """Raised while planning a call that the kernels do not cover."""


class Generator(Hashable, Protocol):
    """The compile-time choices of a kernel. Equal generators share machine code, whatever the shapes."""

    def emit(self, code: Builder) -> None: ...


@functools.lru_cache(maxsize=1024)
def _generate(generator: Generator, target: Target) -> Source:
    code = Builder(target)
    generator.emit(code)
    return code.source()


class Schedule:
    def __init__(self, target: Target, threads: int, kernels: dict[str, Kernel]) -> None:
        self.target = target
        self.threads = threads
        self._kernels = kernels  # By source text, shared with the planner's other schedules.
        self._launches: list[Launch] = []
        self._tables: list[NDArray[Any]] = []
        self._scratch_bytes = 0

    def scratch(self, dtype: str, shape: Sequence[int]) -> View:
        view = View.dense(Pointer(Space.SCRATCH, 0, self._scratch_bytes), dtype, shape)
        self._scratch_bytes += ceil_div(math.prod(shape) * ITEMSIZE[dtype], ALIGNMENT) * ALIGNMENT
        return view

    def table(self, values: ArrayLike, dtype: str = "int64") -> View:
        array = np.asarray(values, dtype, order="C")
        self._tables.append(array)
        return View.dense(Pointer(Space.TABLE, len(self._tables) - 1), dtype, array.shape)

    def launch(self, generator: Generator, words: Mapping[str, int | View], cycles: float) -> None:
        """Run a kernel, on every thread if the rough number of `cycles` that it takes is worth that."""
        source = _generate(generator, self.target)
        kernel = self._kernels.setdefault(source.text, Kernel(type(generator).__name__))
        values = (words[name] for name in source.words)
        resolved = tuple(value.pointer if isinstance(value, View) else int(value) for value in values)
        self._launches.append(Launch(kernel, resolved, parallel=self.threads > 1 and cycles >= _PARALLEL_CYCLES))

    def finish(self, name: str) -> Plan:
        return Plan(name, tuple(self._launches), self._scratch_bytes, tuple(self._tables))

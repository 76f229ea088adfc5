"""Collects the launches, scratch memory and tables of one plan."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.ir import Constant
from workbench.vm.kernels.codegen.builder import KernelBuilder, KernelSource
from workbench.vm.kernels.codegen.values import ITEMSIZE
from workbench.vm.kernels.views import View, ceil_div
from workbench.vm.plan import ALIGNMENT, Kernel, Launch, Plan, Pointer, Space
from workbench.vm.target import Target

Words = dict[str, int | View]

# About five microseconds, below which waking another thread costs more than it saves.
_PARALLEL_CYCLES = 16_000
SMALLEST_WEIGHT = 4096  # In bytes. Packing less on each call costs next to nothing.
_CYCLES_BETWEEN_INTERRUPTS, _MOST_SLICES = 50_000_000, 256

_precomputed: WeakKeyDictionary[Constant, dict[Hashable, NDArray[Any]]] = WeakKeyDictionary()


class NoKernel(Exception):
    """Raised while planning a call that the kernels do not cover."""


class KernelGenerator(Hashable, Protocol):
    """The compile-time choices of a kernel. Equal generators share machine code, whatever the shapes."""

    def emit(self, code: KernelBuilder) -> None: ...


@functools.lru_cache(maxsize=1024)
def _generate(generator: KernelGenerator, target: Target) -> KernelSource:
    code = KernelBuilder(target)
    generator.emit(code)
    return code.source()


class LaunchSchedule:
    def __init__(
        self, target: Target, threads: int, kernels: dict[str, Kernel], constants: Mapping[int, Constant]
    ) -> None:
        self.target = target
        self.threads = threads
        self._kernels = kernels  # By source text, shared with the planner's other schedules.
        self._constants = constants  # By the number of their input.
        self._launches: list[Launch] = []
        self._tables: list[NDArray[Any]] = []
        self._scratch_bytes = 0
        self._packed_inputs: set[int] = set()

    def scratch(self, dtype: str, shape: Sequence[int]) -> View:
        view = View.dense(Pointer(Space.SCRATCH, 0, self._scratch_bytes), dtype, shape)
        self._scratch_bytes += ceil_div(math.prod(shape) * ITEMSIZE[dtype], ALIGNMENT) * ALIGNMENT
        return view

    def table(self, values: ArrayLike, dtype: str = "int64") -> View:
        array = np.asarray(values, dtype, order="C")
        self._tables.append(array)
        return View.dense(Pointer(Space.TABLE, len(self._tables) - 1), dtype, array.shape)

    def launch(self, generator: KernelGenerator, words: Mapping[str, int | View], cycles: float) -> None:
        """Run a kernel, on every thread if the rough number of `cycles` that it takes is worth that."""
        source = _generate(generator, self.target)
        kernel = self._kernels.setdefault(source.text, Kernel(type(generator).__name__))
        values = (words[name] for name in source.words)
        resolved = tuple(value.pointer if isinstance(value, View) else int(value) for value in values)
        is_parallel = self.threads > 1 and cycles >= _PARALLEL_CYCLES
        self._launches.append(Launch(kernel, resolved, is_parallel, int(cycles)))

    def launch_in_order(self, generator: KernelGenerator, words: Words, count: int, cycles: float) -> None:
        """Cover `range(count)` by launches from a `start` to a `stop`, so that an interrupt can come between them."""
        slices = min(count, _MOST_SLICES, 1 + int(cycles) // _CYCLES_BETWEEN_INTERRUPTS)
        for at in range(slices):
            stretch = {"start": count * at // slices, "stop": count * (at + 1) // slices}
            self.launch(generator, words | stretch, cycles / slices)

    def precomputed(self, view: View, key: Hashable, make: Callable[[NDArray[Any]], NDArray[Any]]) -> View | None:
        """A table of `make(contents)` if the view is of a constant. It is made once for all plans with this `key`."""
        if view.pointer.space is not Space.INPUT or view.size * ITEMSIZE[view.dtype] < SMALLEST_WEIGHT:
            return None
        self._packed_inputs.add(view.pointer.index)
        if (constant := self._constants.get(view.pointer.index)) is None:
            return None
        made, geometry = (
            _precomputed.setdefault(constant, {}),
            (key, view.pointer.byte_offset, view.shape, view.strides),
        )
        if geometry not in made:
            strides = [stride * ITEMSIZE[view.dtype] for stride in view.strides]
            made[geometry] = make(np.ndarray(view.shape, view.dtype, constant.data, view.pointer.byte_offset, strides))
        return self.table(made[geometry], made[geometry].dtype.name)

    def finish(self, name: str) -> Plan:
        return Plan(
            name, tuple(self._launches), self._scratch_bytes, tuple(self._tables), None, frozenset(self._packed_inputs)
        )

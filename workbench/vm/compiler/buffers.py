"""Planning the workspace: fixed places for the tensors that never leave a straight run of kernel calls.

Nothing else runs between such a tensor's birth and its last use, so every function can use the same workspace.
"""

import bisect
import dataclasses
from collections import defaultdict
from dataclasses import dataclass

from workbench.ir import TensorType
from workbench.vm.bytecode import CALLS, CallSite, Instruction
from workbench.vm.compiler.draft import FunctionDraft, is_scalar
from workbench.vm.layout import Opcode
from workbench.vm.plan import ALIGNMENT


@dataclass(eq=False)
class _Buffer:
    site: int
    output: int
    size: int
    region: int
    first: int
    last: int
    registers: list[int]
    escapes: bool = False
    offset: int = 0


def plan_buffers(draft: FunctionDraft, sites: list[CallSite]) -> int:
    """Set the offsets of the draft's sites, stop counting their registers, and give the workspace's size."""
    space = _BestFitAllocator()
    starting: defaultdict[int, list[_Buffer]] = defaultdict(list)
    ending: defaultdict[int, list[_Buffer]] = defaultdict(list)
    for buffer in _buffers(draft, sites):
        if not buffer.escapes:
            starting[buffer.first].append(buffer)
            ending[buffer.last].append(buffer)
    for index in sorted(starting.keys() | ending.keys()):
        for buffer in starting[index]:
            buffer.offset = space.take(buffer.size)
            offsets = list(sites[buffer.site].offsets)
            offsets[buffer.output] = buffer.offset
            sites[buffer.site] = dataclasses.replace(sites[buffer.site], offsets=tuple(offsets))
            draft.counted.difference_update(buffer.registers)
        for buffer in ending[index]:
            space.give_back(buffer.offset, buffer.size)
    return space.size


def _buffers(draft: FunctionDraft, sites: list[CallSite]) -> list[_Buffer]:
    buffers: list[_Buffer] = []
    held_by: dict[int, _Buffer] = {}
    region = 0
    for index, item in enumerate(draft.items):
        if not isinstance(item, Instruction):
            region += 1
            continue
        site = sites[item.arguments[0]] if item.opcode is Opcode.INVOKE else None
        for register in item.inputs:
            if buffer := held_by.get(register):
                buffer.last = index
                # A dynamic site may turn out to be a view, and so keep its input.
                buffer.escapes |= site is None or site.is_dynamic or buffer.region != region
        if item.opcode in CALLS or item.target is not None:
            region += 1
        if site is None or site.plan is None:
            continue
        if (source := site.plan.view_of) is not None and not is_scalar(site.input_types[source]):
            if (buffer := held_by.get(item.inputs[source])) and not is_scalar(site.output_types[0]):
                held_by[item.outputs[0]] = buffer
                buffer.registers.append(item.outputs[0])
            continue
        for output, (register, type_) in enumerate(zip(item.outputs, site.output_types, strict=True)):
            if isinstance(type_, TensorType) and type_.shape and isinstance(size := type_.nbytes, int):
                size = -(-max(size, 1) // ALIGNMENT) * ALIGNMENT
                held_by[register] = _Buffer(item.arguments[0], output, size, region, index, index, [register])
                buffers.append(held_by[register])
    return buffers


class _BestFitAllocator:
    """A best-fit allocator, which grows when nothing fits."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # Length and start, shortest first.
        self._length_from: dict[int, int] = {}
        self._length_to: dict[int, int] = {}

    def take(self, size: int) -> int:
        index = bisect.bisect_left(self._gaps, (size, 0))
        if index == len(self._gaps):
            start = self.size - self._length_to.get(self.size, 0)
            self._remove_gap(start)
            self.size = start + size
            return start
        length, start = self._gaps[index]
        self._remove_gap(start)
        self._add_gap(start + size, length - size)
        return start

    def give_back(self, start: int, size: int) -> None:
        before = self._length_to.get(start, 0)
        if before:
            self._remove_gap(start - before)
        self._add_gap(start - before, before + size + self._remove_gap(start + size))

    def _add_gap(self, start: int, length: int) -> None:
        if length:
            bisect.insort(self._gaps, (length, start))
            self._length_from[start] = self._length_to[start + length] = length

    def _remove_gap(self, start: int) -> int:
        if length := self._length_from.pop(start, 0):
            del self._gaps[bisect.bisect_left(self._gaps, (length, start))], self._length_to[start + length]
        return length

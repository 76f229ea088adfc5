"""Registers, cells and tensors, and their reference counts.

A slot either owns a reference or holds something uncounted, and giving a reference away empties the slot.
So no order of instructions can free a value twice; at worst it stays until the run ends.
"""

from workbench.vm.layout import (
    ALLOCATION,
    CELL_HEADER,
    COUNTED,
    EMPTY,
    KIND_MASK,
    MOVED,
    NEXT,
    PREVIOUS,
    REFERENCES,
    SIZE,
    SLOT,
    TENSOR,
    TENSOR_HEADER,
)
from workbench.vm.native.intrinsics import call_1, jitted, rarely, state_at, words_at
from workbench.vm.plan import ALIGNMENT


@jitted
def tag_of(slot: int) -> int:
    tag: int = words_at(slot)[0]
    return tag


@jitted
def bits_of(slot: int) -> int:
    bits: int = words_at(slot)[1]
    return bits


@jitted
def put(slot: int, tag: int, bits: int) -> None:
    words_at(slot)[0] = tag
    words_at(slot)[1] = bits


@jitted
def empty(slot: int) -> None:
    words_at(slot)[0] = EMPTY


@jitted
def share(slot: int, tag: int, bits: int) -> None:
    """Store one more reference to a value."""
    if tag & COUNTED:
        words_at(bits)[REFERENCES] += 1
    put(slot, tag, bits)


@jitted
def hand_over(operand: int, slot: int) -> None:
    """Store the value of the register at `operand`. If that is marked as moved, nothing need be counted."""
    source = operand & ~MOVED
    tag, bits = tag_of(source), bits_of(source)
    if rarely(tag & COUNTED != 0):
        if operand & MOVED:
            empty(source)
        else:
            words_at(bits)[REFERENCES] += 1
    put(slot, tag, bits)


@jitted
def new_cell(machine: int, size: int) -> int:
    """A cell of `size` unset fields, or 0 if the current chunk is used up."""
    state = state_at(machine)
    free_cells = words_at(state.free_cells)
    cell: int = free_cells[size]
    if cell:
        free_cells[size] = words_at(cell)[REFERENCES]
    else:
        length = CELL_HEADER + size * SLOT
        if state.next_cell + length > state.cell_limit:
            return 0
        cell = state.next_cell + CELL_HEADER
        state.next_cell += length
        words_at(cell)[SIZE] = size
    words_at(cell)[REFERENCES] = 1
    return cell


@jitted
def recycle_cell(machine: int, cell: int) -> None:
    free_cells, size = words_at(state_at(machine).free_cells), words_at(cell)[SIZE]
    words_at(cell)[REFERENCES] = free_cells[size]
    free_cells[size] = cell


@jitted
def new_tensor(machine: int, size: int) -> int:
    """`size` aligned bytes, or 0 if memory or its limit runs out."""
    state = state_at(machine)
    if state.memory_used + size + TENSOR_HEADER > state.memory_limit:
        return 0
    allocation: int = call_1(state.malloc, size + TENSOR_HEADER + ALIGNMENT)
    if not allocation:
        return 0
    state.memory_used += size + TENSOR_HEADER
    tensor = (allocation + TENSOR_HEADER + ALIGNMENT - 1) & -ALIGNMENT
    header = words_at(tensor)
    header[REFERENCES] = 1
    header[SIZE] = size
    header[ALLOCATION] = allocation
    header[PREVIOUS] = 0
    header[NEXT] = state.tensors
    if state.tensors:
        words_at(state.tensors)[PREVIOUS] = tensor
    state.tensors = tensor
    return tensor


@jitted
def free_tensor(machine: int, tensor: int) -> None:
    state, header = state_at(machine), words_at(tensor)
    if header[PREVIOUS]:
        words_at(header[PREVIOUS])[NEXT] = header[NEXT]
    else:
        state.tensors = header[NEXT]
    if header[NEXT]:
        words_at(header[NEXT])[PREVIOUS] = header[PREVIOUS]
    state.memory_used -= header[SIZE] + TENSOR_HEADER
    call_1(state.free, header[ALLOCATION])


@jitted
def free_all_tensors(machine: int) -> None:
    """Free the tensors that an error, an interrupt or a cycle of references left behind."""
    while state_at(machine).tensors:
        free_tensor(machine, state_at(machine).tensors)


@jitted
def _drop(machine: int, tag: int, bits: int, dead: int) -> int:
    """Give up one reference. A cell that dies joins the list `dead`, which runs through the unused counts."""
    if tag & COUNTED:
        header = words_at(bits)
        header[REFERENCES] -= 1
        if header[REFERENCES] == 0:
            if tag & KIND_MASK != TENSOR:
                header[REFERENCES] = dead
                return bits
            free_tensor(machine, bits)
    return dead


@jitted
def release(machine: int, tag: int, bits: int) -> None:
    """Give up a reference and free what dies with it, in a loop, since a list may be of any length."""
    dead = _drop(machine, tag, bits, 0)
    while dead:
        cell, header = dead, words_at(dead)
        dead = header[REFERENCES]
        for field in range(header[SIZE]):
            dead = _drop(machine, tag_of(cell + field * SLOT), bits_of(cell + field * SLOT), dead)
        recycle_cell(machine, cell)

"""The dispatch loop.

An instruction's words are its opcode, its arguments, its jump target, its inputs and its outputs, with a count
before a list of any length. The verifier has checked those words. Values are checked by their tags.
"""

import ctypes

from workbench.vm import layout
from workbench.vm.layout import (
    BOOL,
    CLOSURE,
    COUNTED,
    FIRST_CELL_KIND,
    INDEX_SHIFT,
    KIND_MASK,
    MOVED,
    REFERENCE,
    REFERENCES,
    SIZE,
    SLOT,
    WORD,
    Exit,
    Opcode,
    Request,
)
from workbench.vm.native.heap import (
    bits_of,
    empty,
    free_all_tensors,
    hand_over,
    new_cell,
    new_tensor,
    put,
    recycle_cell,
    release,
    share,
    tag_of,
)
from workbench.vm.native.intrinsics import frame_at, function_at, jitted, rarely, state_at, words_at
from workbench.vm.native.invoke import invoke
from workbench.vm.native.scalars import arithmetic, cast, compare, divides_by_zero, order, wrap
from workbench.vm.native.workers import dismiss, work

_FRAME, _FUNCTION = ctypes.sizeof(layout.CallFrame), ctypes.sizeof(layout.FunctionEntry)
_RESULT = layout.State.result_tag.offset


@jitted
def _pass_arguments(base: int, inputs: int, slots: int) -> None:
    for index in range(words_at(inputs)[0]):
        hand_over(base + words_at(inputs)[1 + index], slots + index * SLOT)


@jitted
def _enter(frame: int, base: int, inputs: int, callee: int) -> None:
    frame_at(frame).returns_to = inputs + (2 + words_at(inputs)[0]) * WORD
    frame_at(frame).base = base
    _pass_arguments(base, inputs, callee)


@jitted
def _replace_arguments(base: int, inputs: int, staging: int) -> None:
    """A tail call's arguments go by way of the free registers if one would overwrite the source of another."""
    _pass_arguments(base, inputs, base + staging)
    if rarely(staging != 0):
        for index in range(words_at(inputs)[0]):
            hand_over(base + staging + index * SLOT + MOVED, base + index * SLOT)


@jitted
def _unpack(machine: int, operand: int, base: int, outputs: int) -> None:
    """Copy a cell's fields to registers. At the cell's very last use they are moved, and it is recycled at once."""
    source, is_last = operand & ~MOVED, False
    cell = bits_of(source)
    if operand & MOVED and tag_of(source) & COUNTED:
        empty(source)
        words_at(cell)[REFERENCES] -= 1
        is_last = words_at(cell)[REFERENCES] == 0
    for index in range(words_at(outputs)[0]):
        register, field = base + words_at(outputs)[1 + index], cell + index * SLOT
        if is_last:
            put(register, tag_of(field), bits_of(field))
        else:
            share(register, tag_of(field), bits_of(field))
    if is_last:
        recycle_cell(machine, cell)


@jitted
def _callee_of(machine: int, base: int, inputs: int) -> int:
    """The entry of the closure that is the last input, or 0 if it is no closure or takes other arguments."""
    count = words_at(inputs)[0]
    tag = tag_of(base + (words_at(inputs)[count] & ~MOVED))
    entry: int = state_at(machine).functions + (tag >> INDEX_SHIFT) * _FUNCTION
    return entry if tag & KIND_MASK == CLOSURE and function_at(entry).arity == count - 1 else 0


@jitted
def _is_full(machine: int, callee: int, frame: int) -> bool:
    is_full: bool = callee > state_at(machine).base_limit or frame >= state_at(machine).frame_limit
    return is_full


@jitted
def dispatch(machine: int) -> int:
    """Run until the program ends or the host is needed, and give the `Exit`.

    An instruction that asks for help has changed nothing, so it can be run again once the host has given it.
    """
    state = state_at(machine)
    at, base, frame, fuel = state.at, state.base, state.frame, state.fuel
    outcome = Exit.WRONG_TYPE.value  # Unless fuel ran out, or something else is said.
    while True:
        word = words_at(at)
        opcode = word[0]
        if opcode == Opcode.LOAD:
            put(base + word[2], tag_of(state.constants + word[1]), bits_of(state.constants + word[1]))
            at += 3 * WORD
        elif opcode == Opcode.MOVE:
            hand_over(base + word[1], base + word[2])
            at += 3 * WORD
        elif opcode == Opcode.RELEASE:
            tag, bits = tag_of(base + word[1]), bits_of(base + word[1])
            empty(base + word[1])
            release(machine, tag, bits)
            at += 2 * WORD

        elif opcode == Opcode.ADD:
            dtype, lhs, rhs = word[1], base + word[2], base + word[3]
            if tag_of(lhs) != dtype or tag_of(rhs) != dtype:
                break
            put(base + word[4], dtype, wrap(dtype, bits_of(lhs) + bits_of(rhs)))
            at += 5 * WORD
        elif opcode == Opcode.ADD_IMMEDIATE:
            dtype, lhs = word[1], base + word[3]
            if tag_of(lhs) != dtype:
                break
            put(base + word[4], dtype, wrap(dtype, bits_of(lhs) + word[2]))
            at += 5 * WORD
        elif opcode == Opcode.SUBTRACT:
            dtype, lhs, rhs = word[1], base + word[2], base + word[3]
            if tag_of(lhs) != dtype or tag_of(rhs) != dtype:
                break
            put(base + word[4], dtype, wrap(dtype, bits_of(lhs) - bits_of(rhs)))
            at += 5 * WORD
        elif opcode == Opcode.ARITHMETIC:
            dtype, operation, lhs, rhs = word[1], word[2], base + word[3], base + word[4]
            if tag_of(lhs) != dtype or tag_of(rhs) != dtype:
                break
            if divides_by_zero(dtype, operation, bits_of(rhs)):
                outcome = Exit.DIVISION_BY_ZERO.value
                break
            put(base + word[5], dtype, arithmetic(dtype, operation, bits_of(lhs), bits_of(rhs)))
            at += 6 * WORD
        elif opcode == Opcode.COMPARE:
            dtype, relation, lhs, rhs = word[1], word[2], base + word[3], base + word[4]
            if tag_of(lhs) != dtype or tag_of(rhs) != dtype:
                break
            put(base + word[5], BOOL, 1 if compare(dtype, bits_of(lhs), bits_of(rhs)) & relation else 0)
            at += 6 * WORD
        elif opcode == Opcode.CAST:
            if tag_of(base + word[3]) != word[1]:
                break
            put(base + word[4], word[2], cast(word[1], word[2], bits_of(base + word[3])))
            at += 5 * WORD

        elif opcode == Opcode.JUMP:
            at = word[1]
        elif opcode == Opcode.TEST:
            if tag_of(base + word[2]) != BOOL:
                break
            at = at + 3 * WORD if bits_of(base + word[2]) else word[1]
        elif opcode == Opcode.TEST_COMPARE:
            dtype, relation, lhs, rhs = word[1], word[2], base + word[4], base + word[5]
            if tag_of(lhs) != dtype or tag_of(rhs) != dtype:
                break
            at = at + 6 * WORD if order(bits_of(lhs), bits_of(rhs)) & relation else word[3]
        elif opcode == Opcode.TEST_IMMEDIATE:
            dtype, relation, lhs = word[1], word[2], base + word[5]
            if tag_of(lhs) != dtype:
                break
            at = at + 6 * WORD if order(bits_of(lhs), word[3]) & relation else word[4]

        elif opcode == Opcode.MAKE:
            count = word[2]
            cell = new_cell(machine, count)
            if not cell:
                outcome = Exit.NEEDS_CELLS.value
                break
            _pass_arguments(base, at + 2 * WORD, cell)
            put(base + word[3 + count], word[1] | COUNTED, cell)
            at += (4 + count) * WORD
        elif opcode == Opcode.GET_FIELD:
            cell = bits_of(base + word[2])
            if tag_of(base + word[2]) & KIND_MASK < FIRST_CELL_KIND or word[1] >= words_at(cell)[SIZE] * SLOT:
                break
            share(base + word[3], tag_of(cell + word[1]), bits_of(cell + word[1]))
            at += 4 * WORD
        elif opcode == Opcode.UNPACK:
            subject, count = base + (word[3] & ~MOVED), word[4]
            if tag_of(subject) & ~COUNTED != word[1]:
                at = word[2]
                continue
            if count != words_at(bits_of(subject))[SIZE]:
                break
            _unpack(machine, base + word[3], base, at + 4 * WORD)
            at += (5 + count) * WORD
        elif opcode == Opcode.WRITE_REFERENCE:
            if tag_of(base + word[1]) != REFERENCE | COUNTED:
                break
            cell = bits_of(base + word[1])
            tag, bits = tag_of(cell), bits_of(cell)
            share(cell, tag_of(base + word[2]), bits_of(base + word[2]))
            release(machine, tag, bits)
            at += 3 * WORD

        # A call's first word is the register from which its arguments are written. A direct call's next ones are
        # a copy of the callee's entry, since a look-up would lengthen the chain of loads that paces a loop.
        elif opcode == Opcode.CALL:
            entry, callee = at + 2 * WORD, base + word[1]
            if _is_full(machine, callee, frame):
                outcome = Exit.NEEDS_STACK.value
                break
            at, fuel = function_at(entry).start, fuel - function_at(entry).cost
            _enter(frame, base, entry + _FUNCTION, callee)
            base, frame = callee, frame + _FRAME
            if fuel <= 0:
                break
        elif opcode == Opcode.CALL_CLOSURE:
            inputs, callee = at + 2 * WORD, base + word[1]
            entry = _callee_of(machine, base, inputs)
            if not entry:
                break
            if _is_full(machine, callee, frame):
                outcome = Exit.NEEDS_STACK.value
                break
            at, fuel = function_at(entry).start, fuel - function_at(entry).cost
            _enter(frame, base, inputs, callee)
            base, frame = callee, frame + _FRAME
            if fuel <= 0:
                break
        elif opcode == Opcode.TAIL_CALL:
            entry = at + 2 * WORD
            at, fuel = function_at(entry).start, fuel - function_at(entry).cost
            _replace_arguments(base, entry + _FUNCTION, word[1])
            if fuel <= 0:
                break
        elif opcode == Opcode.TAIL_CALL_CLOSURE:
            inputs = at + 2 * WORD
            entry = _callee_of(machine, base, inputs)
            if not entry:
                break
            at, fuel = function_at(entry).start, fuel - function_at(entry).cost
            _replace_arguments(base, inputs, word[1])
            if fuel <= 0:
                break
        elif opcode == Opcode.RETURN:
            if frame == state.first_frame:
                put(machine + _RESULT, tag_of(base + (word[1] & ~MOVED)), bits_of(base + (word[1] & ~MOVED)))
                outcome = Exit.FINISHED.value
                break
            frame -= _FRAME
            at, caller = frame_at(frame).returns_to, frame_at(frame).base
            hand_over(base + word[1], caller + words_at(at)[-1])
            base = caller

        elif opcode == Opcode.INVOKE:
            outputs = at + (3 + word[2]) * WORD
            state.fuel = fuel
            stopped = invoke(machine, base, word[1], at + 2 * WORD, outputs)
            fuel = state.fuel
            if stopped != Exit.NONE:
                outcome = stopped
                break
            at = outputs + (1 + words_at(outputs)[0]) * WORD
            if fuel <= 0:
                break
        else:
            outcome = Exit.FAILED.value if opcode == Opcode.FAIL else Exit.TRAPPED.value
            break
    state.at = at
    state.base = base
    state.frame = frame
    return Exit.OUT_OF_FUEL.value if fuel <= 0 else outcome


def serve(request: int, subject: int, argument: int) -> int:
    """The one entry point. Its `subject` is a machine's state, or a pool of workers."""
    if request == Request.RESUME:
        return dispatch(subject)
    if request == Request.ALLOCATE:
        return new_tensor(subject, argument)
    if request == Request.CLEAR:
        free_all_tensors(subject)
    elif request == Request.WORK:
        work(subject, argument)
    else:
        dismiss(subject)
    return 0

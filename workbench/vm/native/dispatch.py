"""The dispatch loop.

An instruction's words are its opcode, its arguments, its jump target, its inputs and its outputs, with a count
before a list of any length. The verifier has vouched for those words; tags vouch for the values.
"""

import ctypes

from workbench.vm import layout
from workbench.vm.layout import (
    BOOL,
    CLOSURE,
    COUNTED,
    EMPTY,
    FIRST_CELL_KIND,
    INDEX_SHIFT,
    KIND_MASK,
    REFERENCE,
    SIZE,
    SLOT,
    WORD,
    Exit,
    Opcode,
    Request,
)
from workbench.vm.native.heap import (
    bits_of,
    free_all_tensors,
    hand_over,
    new_cell,
    new_tensor,
    put,
    release,
    share,
    tag_of,
)
from workbench.vm.native.intrinsics import frame_at, function_at, jitted, state_at, words_at
from workbench.vm.native.invoke import invoke
from workbench.vm.native.scalars import arithmetic, cast, compare, divides_by_zero, order, wrap
from workbench.vm.native.workers import dismiss, work

_FRAME, _FUNCTION = ctypes.sizeof(layout.CallFrame), ctypes.sizeof(layout.FunctionEntry)
_RESULT = layout.State.result_tag.offset


@jitted
def _pass_arguments(base: int, inputs: int, callee: int) -> None:
    for index in range(words_at(inputs)[0]):
        hand_over(base, words_at(inputs)[1 + index], callee, index)


@jitted
def _replace_arguments(base: int, inputs: int, staging: int) -> None:
    """A tail call's arguments go by way of the free registers if one would overwrite the source of another."""
    _pass_arguments(base, inputs, staging)
    if staging != base:
        for index in range(words_at(inputs)[0]):
            hand_over(staging, 2 * index + 1, base, index)


@jitted
def _callee_of(machine: int, base: int, inputs: int) -> int:
    """The entry of the closure that is the last input, or 0 if it is no closure or takes other arguments."""
    count = words_at(inputs)[0]
    tag = tag_of(base, words_at(inputs)[count] >> 1)
    entry: int = state_at(machine).functions + (tag >> INDEX_SHIFT) * _FUNCTION
    return entry if tag & KIND_MASK == CLOSURE and function_at(entry).arity == count - 1 else 0


@jitted
def dispatch(machine: int) -> int:
    """Run until the program ends or the host is needed, and give the `Exit`.

    An instruction that leaves the loop has changed nothing, so it can be run again once the host has helped.
    """
    state = state_at(machine)
    code, base, frame, fuel = state.code, state.base, state.frame, state.fuel
    at = code + state.pc * WORD
    outcome = Exit.WRONG_TYPE.value
    while True:
        word = words_at(at)
        opcode = word[0]
        if opcode == Opcode.LOAD:
            put(base, word[2], tag_of(state.constants, word[1]), bits_of(state.constants, word[1]))
            at += 3 * WORD
        elif opcode == Opcode.MOVE:
            hand_over(base, word[1], base, word[2])
            at += 3 * WORD
        elif opcode == Opcode.RELEASE:
            tag = tag_of(base, word[1])
            words_at(base)[2 * word[1]] = EMPTY
            release(machine, tag, bits_of(base, word[1]))
            at += 2 * WORD

        elif opcode == Opcode.ADD:
            dtype = word[1]
            if tag_of(base, word[2]) != dtype or tag_of(base, word[3]) != dtype:
                break
            put(base, word[4], dtype, wrap(dtype, bits_of(base, word[2]) + bits_of(base, word[3])))
            at += 5 * WORD
        elif opcode == Opcode.ADD_IMMEDIATE:
            dtype = word[1]
            if tag_of(base, word[3]) != dtype:
                break
            put(base, word[4], dtype, wrap(dtype, bits_of(base, word[3]) + word[2]))
            at += 5 * WORD
        elif opcode == Opcode.SUBTRACT:
            dtype = word[1]
            if tag_of(base, word[2]) != dtype or tag_of(base, word[3]) != dtype:
                break
            put(base, word[4], dtype, wrap(dtype, bits_of(base, word[2]) - bits_of(base, word[3])))
            at += 5 * WORD
        elif opcode == Opcode.ARITHMETIC:
            dtype = word[1]
            if tag_of(base, word[3]) != dtype or tag_of(base, word[4]) != dtype:
                break
            if divides_by_zero(dtype, word[2], bits_of(base, word[4])):
                outcome = Exit.DIVISION_BY_ZERO.value
                break
            put(base, word[5], dtype, arithmetic(dtype, word[2], bits_of(base, word[3]), bits_of(base, word[4])))
            at += 6 * WORD
        elif opcode == Opcode.COMPARE:
            dtype = word[1]
            if tag_of(base, word[3]) != dtype or tag_of(base, word[4]) != dtype:
                break
            holds = compare(dtype, bits_of(base, word[3]), bits_of(base, word[4])) & word[2]
            put(base, word[5], BOOL, 1 if holds else 0)
            at += 6 * WORD
        elif opcode == Opcode.CAST:
            if tag_of(base, word[3]) != word[1]:
                break
            put(base, word[4], word[2], cast(word[1], word[2], bits_of(base, word[3])))
            at += 5 * WORD

        elif opcode == Opcode.JUMP:
            at = code + word[1] * WORD
        elif opcode == Opcode.TEST:
            if tag_of(base, word[2]) != BOOL:
                break
            at = at + 3 * WORD if bits_of(base, word[2]) else code + word[1] * WORD
        elif opcode == Opcode.TEST_COMPARE:
            if tag_of(base, word[4]) != word[1] or tag_of(base, word[5]) != word[1]:
                break
            holds = order(bits_of(base, word[4]), bits_of(base, word[5])) & word[2]
            at = at + 6 * WORD if holds else code + word[3] * WORD
        elif opcode == Opcode.TEST_IMMEDIATE:
            if tag_of(base, word[5]) != word[1]:
                break
            holds = order(bits_of(base, word[5]), word[3]) & word[2]
            at = at + 6 * WORD if holds else code + word[4] * WORD

        elif opcode == Opcode.MAKE:
            count = word[2]
            cell = new_cell(machine, count)
            if not cell:
                outcome = Exit.NEEDS_CELLS.value
                break
            _pass_arguments(base, at + 2 * WORD, cell)
            put(base, word[3 + count], word[1] | COUNTED, cell)
            at += (4 + count) * WORD
        elif opcode == Opcode.GET_FIELD:
            cell = bits_of(base, word[2])
            if tag_of(base, word[2]) & KIND_MASK < FIRST_CELL_KIND or word[1] >= words_at(cell)[SIZE]:
                break
            share(base, word[3], tag_of(cell, word[1]), bits_of(cell, word[1]))
            at += 4 * WORD
        elif opcode == Opcode.UNPACK:
            if tag_of(base, word[3]) & ~COUNTED != word[1]:
                at = code + word[2] * WORD
                continue
            cell, count = bits_of(base, word[3]), word[4]
            if count != words_at(cell)[SIZE]:
                break
            for field in range(count):
                share(base, word[5 + field], tag_of(cell, field), bits_of(cell, field))
            at += (5 + count) * WORD
        elif opcode == Opcode.WRITE_REFERENCE:
            cell = bits_of(base, word[1])
            if tag_of(base, word[1]) != REFERENCE | COUNTED:
                break
            tag, bits = tag_of(cell, 0), bits_of(cell, 0)
            share(cell, 0, tag_of(base, word[2]), bits_of(base, word[2]))
            release(machine, tag, bits)
            at += 3 * WORD

        # The encoder gives each call one more first argument: the register from which its arguments are written.
        elif opcode == Opcode.CALL or opcode == Opcode.CALL_CLOSURE:
            inputs = at + (3 if opcode == Opcode.CALL else 2) * WORD
            entry = (
                state.functions + word[2] * _FUNCTION if opcode == Opcode.CALL else _callee_of(machine, base, inputs)
            )
            if not entry:
                break
            callee = base + word[1] * SLOT
            if callee > state.base_limit or frame >= state.frame_limit:
                outcome = Exit.NEEDS_STACK.value
                break
            frame_at(frame).pc = inputs + (2 + words_at(inputs)[0]) * WORD
            frame_at(frame).base = base
            frame += _FRAME
            _pass_arguments(base, inputs, callee)
            base, at = callee, code + function_at(entry).pc * WORD
            fuel -= function_at(entry).cost
            if fuel <= 0:
                outcome = Exit.OUT_OF_FUEL.value
                break
        elif opcode == Opcode.TAIL_CALL or opcode == Opcode.TAIL_CALL_CLOSURE:
            is_direct = opcode == Opcode.TAIL_CALL
            inputs = at + (3 if is_direct else 2) * WORD
            entry = state.functions + word[2] * _FUNCTION if is_direct else _callee_of(machine, base, inputs)
            if not entry:
                break
            _replace_arguments(base, inputs, base + word[1] * SLOT)
            at = code + function_at(entry).pc * WORD
            fuel -= function_at(entry).cost
            if fuel <= 0:
                outcome = Exit.OUT_OF_FUEL.value
                break
        elif opcode == Opcode.RETURN:
            if frame == state.first_frame:
                hand_over(base, word[1], machine + _RESULT, 0)
                outcome = Exit.FINISHED.value
                break
            frame -= _FRAME
            at, caller = frame_at(frame).pc, frame_at(frame).base
            hand_over(base, word[1], caller, words_at(at)[-1])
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
                outcome = Exit.OUT_OF_FUEL.value
                break
        else:
            outcome = Exit.FAILED.value if opcode == Opcode.FAIL else Exit.TRAPPED.value
            break
    state.pc = (at - code) // WORD
    state.base = base
    state.frame = frame
    state.fuel = fuel
    return outcome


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

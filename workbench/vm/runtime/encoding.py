"""Verified bytecode as the words that the loop reads."""

import bisect

import numpy as np

from workbench.ir import paused_gc
from workbench.vm.bytecode import CALLS, SIGNATURES, Bytecode, Routine
from workbench.vm.layout import MOVED, SLOT, TRAP, WORD, Opcode
from workbench.vm.runtime.memory import address_of
from workbench.vm.verifier import verify

_TAKE_A_SLOT = frozenset({Opcode.LOAD, Opcode.GET_FIELD})


class EncodedBytecode:
    """One machine's own copy of the code, in which a debugger may set traps."""

    @paused_gc()
    def __init__(self, code: Bytecode) -> None:
        verify(code)
        words: list[int] = []
        jumps: list[int] = []  # The words that hold an instruction's address, and must point at its words.
        self._offsets: list[int] = []
        self.most_operands = self.most_fields = 0
        for function in code.functions:
            for address in function.addresses:
                opcode, outputs, inputs, arguments, _, target, moved = code.instructions[address]
                signature = SIGNATURES[opcode]
                self._offsets.append(len(words))
                words.append(opcode)
                if opcode in CALLS:
                    is_in_place = not outputs and all(register >= at for at, register in enumerate(inputs))
                    words.append(0 if is_in_place else function.frame_size * SLOT)
                    if arguments:
                        jumps.append(len(words))
                        words += _entry(code.functions[arguments[0]])
                elif opcode in _TAKE_A_SLOT:
                    words.append(arguments[0] * SLOT)
                else:
                    words += arguments
                if target is not None:
                    jumps.append(len(words))
                    words.append(target)
                if signature.inputs is None:
                    words.append(len(inputs))
                    self.most_operands = max(self.most_operands, len(inputs) + len(outputs))
                    self.most_fields = max(self.most_fields, len(inputs) * (opcode is Opcode.MAKE))
                first_input = len(words)
                words += [register * SLOT for register in inputs]
                for position in moved:
                    words[first_input + position] |= MOVED
                if signature.outputs is None:
                    words.append(len(outputs))
                words += [register * SLOT for register in outputs]
        self._words, self._starts = np.array(words, np.int64), np.array(self._offsets)
        self._opcodes, self._origin = self._words[self._starts], address_of(self._words)
        pointers = self._origin + self._starts * WORD
        self._words[jumps] = pointers[self._words[jumps]]
        self.functions = np.array([_entry(function) for function in code.functions], np.int64)
        self.functions[:, 0] = pointers[self.functions[:, 0]]

    def pointer_to(self, address: int) -> int:
        return self._origin + self._offsets[address] * WORD

    def address_at(self, pointer: int) -> int:
        """The instruction that has the word at `pointer`."""
        return bisect.bisect_right(self._offsets, (pointer - self._origin) // WORD) - 1

    def trap_only(self, addresses: list[int]) -> None:
        self._words[self._starts] = self._opcodes
        self._words[self._starts[addresses]] = TRAP

    def trap_all_but(self, address: int) -> None:
        self._words[self._starts] = TRAP
        self._words[self._starts[address]] = self._opcodes[address]


def _entry(function: Routine) -> tuple[int, int, int]:
    """A `FunctionEntry`. A call pays in advance for all the instructions that its callee could run."""
    return function.addresses.start, function.arity, len(function.addresses)

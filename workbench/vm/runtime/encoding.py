"""Verified bytecode as the words that the loop reads."""

import bisect

import numpy as np

from workbench.vm.bytecode import CALLS, SIGNATURES, Bytecode
from workbench.vm.layout import TRAP, Opcode
from workbench.vm.verifier import verify


class Encoding:
    """One machine's own copy of the code, in which a debugger may set traps."""

    def __init__(self, code: Bytecode) -> None:
        verify(code)
        words: list[int] = []
        jumps: list[int] = []
        self.offsets: list[int] = []
        """Where each instruction's words begin."""
        self.most_operands = self.most_fields = 0
        for function in code.functions:
            for address in function.addresses:
                opcode, outputs, inputs, arguments, _, target, moved = code.instructions[address]
                signature = SIGNATURES[opcode]
                self.offsets.append(len(words))
                words.append(opcode)
                if opcode in CALLS:
                    is_in_place = not outputs and all(register >= at for at, register in enumerate(inputs))
                    words.append(0 if is_in_place else function.frame_size)
                words += arguments
                if target is not None:
                    jumps.append(len(words))
                    words.append(target)
                if signature.inputs is None:
                    words.append(len(inputs))
                    self.most_operands = max(self.most_operands, len(inputs) + len(outputs))
                    self.most_fields = max(self.most_fields, len(inputs) * (opcode is Opcode.MAKE))
                first_input = len(words)
                words += [2 * each for each in inputs] if signature.keeps else inputs
                for position in moved:
                    words[first_input + position] |= 1
                if signature.outputs is None:
                    words.append(len(outputs))
                words += outputs
        for jump in jumps:
            words[jump] = self.offsets[words[jump]]
        self.words = np.array(words, np.int64)
        self.functions = np.array(
            [(self.offsets[each.addresses.start], each.arity, len(each.addresses)) for each in code.functions], np.int64
        )
        self._starts = np.array(self.offsets)
        self._opcodes = self.words[self._starts]

    def address_at(self, offset: int) -> int:
        """The instruction that has the word at this offset."""
        return bisect.bisect_right(self.offsets, offset) - 1

    def trap_only(self, addresses: list[int]) -> None:
        self.words[self._starts] = self._opcodes
        self.words[self._starts[addresses]] = TRAP

    def trap_all_but(self, address: int) -> None:
        self.words[self._starts] = TRAP
        self.words[self._starts[address]] = self._opcodes[address]

"""Bytecode is verified when a machine loads it."""

import dataclasses

import pytest

import workbench as wb
from tests.vm.programs import FOLD_LIST, machine
from workbench.vm.layout import REFERENCE, Opcode
from workbench.vm.runtime.core import Core

FAULTS = [
    (Opcode.ADD, {"outputs": (99,)}, "outside the frame"),
    (Opcode.ADD, {"inputs": (0, -1)}, "outside the frame"),
    (Opcode.ADD, {"inputs": (0, 2)}, "read before it is written"),
    (Opcode.ADD, {"inputs": (0,)}, "do not suit"),
    (Opcode.ADD, {"moved": (0,)}, "do not suit"),
    (Opcode.ADD, {"opcode": 77}, "opcode is unknown"),
    (Opcode.ADD, {"arguments": (5,)}, "no dtype 5"),
    (Opcode.LOAD, {"arguments": (99,)}, "no constant 99"),
    (Opcode.CALL, {"arguments": (99,)}, "no function 99"),
    (Opcode.CALL, {"inputs": (0,), "moved": ()}, "other arguments"),
    (Opcode.CALL_CLOSURE, {"inputs": (), "moved": ()}, "no closure"),
    (Opcode.MAKE, {"arguments": (4,)}, "no cell 4"),
    (Opcode.MAKE, {"arguments": (REFERENCE,)}, "holds one value"),
    (Opcode.TEST_IMMEDIATE, {"target": 0}, "forwards"),
    (Opcode.TEST_IMMEDIATE, {"target": 999}, "forwards"),
    (Opcode.TAIL_CALL, {"opcode": Opcode.CALL, "outputs": (0,)}, "off the end"),
]


def load(code, **changes):
    return Core(dataclasses.replace(code, **changes), 1, set())


@pytest.mark.parametrize(("opcode", "changes", "message"), FAULTS)
def test_a_faulty_instruction_is_refused(opcode, changes, message):
    code = machine(FOLD_LIST).executable.program
    instructions = list(code.instructions)
    address = [each.opcode for each in instructions].index(opcode)
    instructions[address] = instructions[address]._replace(**changes)
    with pytest.raises(wb.ExecutionError, match=f"bytecode is invalid, in .* at {address}: .*{message}"):
        load(code, instructions=instructions)


def test_faulty_tables_are_refused():
    code = machine("def @main(%x: Tensor[(100), float32]) { exp(exp(%x)) }").executable.program
    with pytest.raises(wb.ExecutionError, match="leaves the workspace"):
        load(code, workspace_bytes=399)
    with pytest.raises(wb.ExecutionError, match="do not tile"):
        load(code, instructions=code.instructions[:-1])

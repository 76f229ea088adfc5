"""Keeping breakpoints when the same program is compiled again, for other sizes or with other passes."""

from collections import Counter
from collections.abc import Collection, Hashable

from workbench.analysis.cost import op_calls
from workbench.ir import Call, Expr, Function
from workbench.vm.bytecode import Bytecode


def carried_over(addresses: Collection[int], old: Bytecode, new: Bytecode) -> set[int]:
    """Map addresses of `old` to `new`: to the matching instruction, or else to the first from the same source."""
    if not addresses:
        return set()
    old_keys, by_key = _keys(old), {key: address for address, key in _keys(new).items()}
    by_source: dict[Hashable, int] = {}
    for address, instruction in enumerate(new.instructions):
        for source in _sources(instruction.node):
            by_source.setdefault((instruction.opcode, source), address)

    def carried(address: int) -> int | None:
        instruction = old.instructions[address]
        alike = (by_source.get((instruction.opcode, source)) for source in _sources(instruction.node))
        return by_key.get(old_keys[address], next((each for each in alike if each is not None), None))

    return {each for each in map(carried, addresses) if each is not None}


def _keys(code: Bytecode) -> dict[int, Hashable]:
    """What tells each instruction from the others, whatever its address, registers and sizes."""
    keys: dict[int, Hashable] = {}
    earlier: Counter[Hashable] = Counter()
    for function in code.functions:
        for address in function.addresses:
            instruction = code.instructions[address]
            kind = function.name, instruction.opcode, _sources(instruction.node)
            keys[address] = kind, earlier[kind]
            earlier[kind] += 1
    return keys


def _sources(node: Expr) -> tuple[Hashable, ...]:
    """The ONNX nodes or places in a text behind a node, or for one that was built in Python its operators."""
    parts = op_calls(node.op) if isinstance(node, Call) and isinstance(node.op, Function) else [node]
    return tuple(source for part in parts for source in part.origin or [part.span or getattr(part, "op_name", None)])

"""Finishing a draft: release each value after its last use, and fit the registers into a small frame.

Jumps only go forwards, so one pass backwards finds what is live, and one pass forwards assigns registers.
"""

import heapq
from collections import defaultdict

from workbench.ir import Expr
from workbench.vm.bytecode import SIGNATURES, Flow, Instruction, LiveRange
from workbench.vm.compiler.draft import FunctionDraft, Item
from workbench.vm.layout import Opcode

_STRAIGHT_ON = frozenset(opcode for opcode, each in SIGNATURES.items() if each.flow is Flow.NEXT)


def finish(draft: FunctionDraft, parameters: int, start: int) -> tuple[list[Instruction], int, list[LiveRange]]:
    """The instructions of a function that begins at address `start`, the size of its frame and its variables."""
    items = _with_releases(draft, parameters)
    code: list[Instruction] = []
    address_of: dict[int, int] = {}
    for item in items:
        if isinstance(item, Instruction):
            code.append(item)
        else:
            address_of[item] = start + len(code)
    assigned, frame_size = _assign(code, parameters)
    place_of = assigned.__getitem__
    finished = [
        Instruction(
            opcode,
            tuple(map(place_of, outputs)),
            tuple(map(place_of, inputs)),
            arguments,
            node,
            None if target is None else address_of[target],
            moved,
        )
        for opcode, outputs, inputs, arguments, node, target, moved in code
    ]
    return finished, frame_size, _variables(draft, code, assigned, parameters, start)


def _with_releases(draft: FunctionDraft, parameters: int) -> list[Item]:
    def releases(registers: set[int], node: Expr | None = None) -> list[Instruction]:
        dead = sorted(registers & draft.counted) if registers else ()
        return [Instruction(Opcode.RELEASE, (), (each,), (), node or draft.nodes[each]) for each in dead]

    counted = draft.counted
    live: set[int] = set()
    live_at: dict[int, set[int]] = {}
    # What dies on the way to a label. Another way there may have left such a register empty, which does no harm.
    dying_into: defaultdict[int, set[int]] = defaultdict(set)
    backwards: list[Item] = []
    for item in reversed(draft.items):
        if not isinstance(item, Instruction):
            live_at[item] = set(live)
            backwards.append(item)
            continue
        if item.opcode in _STRAIGHT_ON and counted.isdisjoint(item.inputs) and counted.isdisjoint(item.outputs):
            backwards.append(item)  # Unboxed scalars need no release, so whether they are live does not matter.
            continue
        signature = SIGNATURES[item.opcode]
        if signature.flow is Flow.LEAVE:
            live = set()
        elif signature.flow is Flow.JUMP and item.target is not None:
            live = set(live_at[item.target])
        dying = {each for each in item.inputs if each not in live}
        unused = {each for each in item.outputs if each not in live}
        live.difference_update(item.outputs)
        live.update(item.inputs)
        if signature.keeps:
            last_position = {register: position for position, register in enumerate(item.inputs)}
            item = item._replace(moved=tuple(sorted(last_position[each] for each in dying & counted)))
            dying = set()
        if signature.flow is Flow.BRANCH and item.target is not None:
            elsewhere = live_at[item.target]
            dying |= elsewhere - live
            dying_into[item.target] |= live - elsewhere
            live |= elsewhere
        if signature.flow is not Flow.LEAVE:
            backwards += reversed(releases(dying | unused))
        backwards.append(item)
    items: list[Item] = [*releases(set(range(parameters)) - live)]
    for item in reversed(backwards):
        items.append(item)
        if not isinstance(item, Instruction):
            items += releases(dying_into[item])
    return items


def _assign(code: list[Instruction], parameters: int) -> tuple[dict[int, int], int]:
    """Linear scan. Parameters keep their registers, so that a debugger can show them in every frame."""
    last = {each: index for index, instruction in enumerate(code) for each in instruction.inputs + instruction.outputs}
    assigned = {register: register for register in range(parameters)}
    free: list[int] = []
    frame_size = parameters

    def give_back(registers: tuple[int, ...], index: int) -> None:
        for register in registers:
            if last[register] == index and register >= parameters:
                last[register] = -1  # It may be an operand twice.
                heapq.heappush(free, assigned[register])

    for index, instruction in enumerate(code):
        give_back(instruction.inputs, index)  # Every instruction reads its inputs before it writes an output.
        for register in instruction.outputs:
            if register not in assigned:
                assigned[register] = heapq.heappop(free) if free else frame_size
                frame_size = max(frame_size, assigned[register] + 1)
        give_back(instruction.outputs, index)
    return assigned, frame_size


def _variables(
    draft: FunctionDraft, code: list[Instruction], assigned: dict[int, int], parameters: int, start: int
) -> list[LiveRange]:
    first, last = dict.fromkeys(range(parameters), 0), dict.fromkeys(range(parameters), len(code) - 1)
    release = Opcode.RELEASE
    for index, instruction in enumerate(code):
        for register in instruction.inputs:
            if register >= parameters and instruction.opcode is not release:
                last[register] = index
        for register in instruction.outputs:
            first[register] = index + 1
    return [
        LiveRange(assigned[each], start + first[each], start + end, draft.nodes[each], draft.names.get(each, ""))
        for each, end in last.items()
    ]

"""Register bytecode, as the compiler writes it and as people read it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from workbench.analysis.cost import op_calls
from workbench.ir import Array, Call, Expr, Function, IRModule, Type, source_of
from workbench.vm.layout import (
    CLOSURE,
    DATA,
    INDEX_SHIFT,
    KIND_MASK,
    SCALAR_TAGS,
    TUPLE,
    Opcode,
    Operation,
    Relation,
)
from workbench.vm.plan import Plan

DTYPE_OF_TAG = {tag: dtype for dtype, tag in SCALAR_TAGS.items()}


class Argument(Enum):
    """What a number written in an instruction stands for."""

    CONSTANT = auto()
    FUNCTION = auto()
    SITE = auto()
    DTYPE = auto()
    OPERATION = auto()
    RELATION = auto()
    CELL = auto()
    FIELD = auto()
    INTEGER = auto()


class Flow(Enum):
    NEXT = auto()
    BRANCH = auto()  # To the target if a test fails, and then nothing is written or moved.
    JUMP = auto()
    LEAVE = auto()


class Signature(NamedTuple):
    """An opcode's operands, where None is any number. One that `keeps` its inputs' contents may move them."""

    arguments: tuple[Argument, ...]
    inputs: int | None
    outputs: int | None
    flow: Flow = Flow.NEXT
    keeps: bool = False


_DTYPE, _RELATION = Argument.DTYPE, Argument.RELATION
SIGNATURES = {
    Opcode.LOAD: Signature((Argument.CONSTANT,), 0, 1),
    Opcode.MOVE: Signature((), 1, 1, keeps=True),
    Opcode.RELEASE: Signature((), 1, 0),
    Opcode.ADD: Signature((_DTYPE,), 2, 1),
    Opcode.ADD_IMMEDIATE: Signature((_DTYPE, Argument.INTEGER), 1, 1),
    Opcode.SUBTRACT: Signature((_DTYPE,), 2, 1),
    Opcode.ARITHMETIC: Signature((_DTYPE, Argument.OPERATION), 2, 1),
    Opcode.COMPARE: Signature((_DTYPE, _RELATION), 2, 1),
    Opcode.CAST: Signature((_DTYPE, _DTYPE), 1, 1),
    Opcode.JUMP: Signature((), 0, 0, Flow.JUMP),
    Opcode.TEST: Signature((), 1, 0, Flow.BRANCH),
    Opcode.TEST_COMPARE: Signature((_DTYPE, _RELATION), 2, 0, Flow.BRANCH),
    Opcode.TEST_IMMEDIATE: Signature((_DTYPE, _RELATION, Argument.INTEGER), 1, 0, Flow.BRANCH),
    Opcode.MAKE: Signature((Argument.CELL,), None, 1, keeps=True),
    Opcode.GET_FIELD: Signature((Argument.FIELD,), 1, 1),
    Opcode.UNPACK: Signature((Argument.CELL,), 1, None, Flow.BRANCH, keeps=True),
    Opcode.WRITE_REFERENCE: Signature((), 2, 0),
    Opcode.CALL: Signature((Argument.FUNCTION,), None, 1, keeps=True),
    Opcode.TAIL_CALL: Signature((Argument.FUNCTION,), None, 0, Flow.LEAVE, keeps=True),
    Opcode.CALL_CLOSURE: Signature((), None, 1, keeps=True),
    Opcode.TAIL_CALL_CLOSURE: Signature((), None, 0, Flow.LEAVE, keeps=True),
    Opcode.RETURN: Signature((), 1, 0, Flow.LEAVE, keeps=True),
    Opcode.INVOKE: Signature((Argument.SITE,), None, None),
    Opcode.FAIL: Signature((), 1, 0, Flow.LEAVE),
}
CALLS = frozenset({Opcode.CALL, Opcode.TAIL_CALL, Opcode.CALL_CLOSURE, Opcode.TAIL_CALL_CLOSURE})


class Instruction(NamedTuple):
    """`outputs` and `inputs` are registers. `moved` holds the positions of the inputs that are given away."""

    opcode: Opcode
    outputs: tuple[int, ...]
    inputs: tuple[int, ...]
    arguments: tuple[int, ...]
    node: Expr
    target: int | None = None
    moved: tuple[int, ...] = ()


class LiveRange(NamedTuple):
    """A register holds the value of `node` from the instruction at `start` up to that at `end`, inclusive."""

    register: int
    start: int
    end: int
    node: Expr
    name: str


@dataclass(frozen=True)
class Routine:
    """A compiled function. Its parameters are its first registers, followed by its closure if it needs one."""

    name: str
    addresses: range
    arity: int
    has_closure: bool
    frame_size: int
    variables: Sequence[LiveRange] = field(repr=False)


@dataclass(frozen=True)
class CallSite:
    """A call of an operator or fused function, with its tuples flattened.

    It has a `plan` if its shapes are known, is planned as it runs if it `is_dynamic`, and else goes to NumPy.
    `offsets` places each output in the workspace; one with None is allocated and counted.
    """

    call: Call
    input_types: tuple[Type, ...]
    output_types: tuple[Type, ...]
    plan: Plan | None
    is_dynamic: bool
    offsets: tuple[int | None, ...]

    @property
    def name(self) -> str:
        if self.plan:
            return self.plan.name
        calls = op_calls(self.call.op) if isinstance(self.call.op, Function) else [self.call]
        return "+".join(dict.fromkeys(str(each.op_name) for each in calls))

    @property
    def is_fallback(self) -> bool:
        return self.plan is None and not self.is_dynamic


class ListingLine(NamedTuple):
    """One instruction of a listing."""

    address: int
    function: str
    text: str
    node: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Bytecode:
    """The code of one entry point, which is `functions[0]`. An address is an index into `instructions`.

    A constant is an array, or the tag of a cell without fields. Instructions point at the nodes of `module`.
    """

    module: IRModule
    instructions: Sequence[Instruction]
    functions: Sequence[Routine]
    constants: Sequence[Array | int]
    sites: Sequence[CallSite]
    workspace_bytes: int

    def function_at(self, address: int) -> Routine:
        return next(function for function in self.functions if address in function.addresses)

    def addresses_of(self, node: Expr) -> list[int]:
        """The instructions that stand for a node of `module`."""
        return list(self._addresses.get(node, ()))

    def listing(self) -> list[ListingLine]:
        return [
            ListingLine(address, function.name, self._text(self.instructions[address]), self.instructions[address].node)
            for function in self.functions
            for address in function.addresses
        ]

    def disassemble(self) -> str:
        """A star marks a register whose value is given away, and `@` an offset in the workspace."""
        headers = {function.addresses.start: function for function in self.functions}
        lines = []
        for address, _, text, node in self.listing():
            if function := headers.get(address):
                parameters = ", ".join(f"r{index}" for index in range(function.arity))
                closure = f" with closure r{function.arity}" if function.has_closure else ""
                lines.append(f"\n{function.name}({parameters}){closure}:")
            source = source_of(node)
            lines.append(f"{address:6}  {text:56} ; {source}" if source else f"{address:6}  {text}")
        return "\n".join(lines).lstrip("\n")

    def describe_cell(self, tag: int) -> str:
        kind, index = tag & KIND_MASK, tag >> INDEX_SHIFT
        if kind == DATA:
            return self._constructor_names[index]
        if kind == CLOSURE:
            return f"closure {self.functions[index].name}"
        return "tuple" if kind == TUPLE else "reference"

    @cached_property
    def _constructor_names(self) -> list[str]:
        return [constructor.name_hint for constructor in self.module.constructors]

    @cached_property
    def _addresses(self) -> dict[Expr, list[int]]:
        addresses: dict[Expr, list[int]] = {}
        for address, instruction in enumerate(self.instructions):
            addresses.setdefault(instruction.node, []).append(address)
        return addresses

    def _text(self, instruction: Instruction) -> str:
        opcode, outputs, inputs, arguments, _, target, moved = instruction
        words, operands = [opcode.name.lower()], [f"r{each}{'*' * (at in moved)}" for at, each in enumerate(inputs)]
        for kind, argument in zip(SIGNATURES[opcode].arguments, arguments, strict=True):
            (operands if kind in (Argument.INTEGER, Argument.FIELD) else words).append(self._argument(kind, argument))
        results = [f"r{register}" for register in outputs]
        if opcode is Opcode.INVOKE:
            offsets = self.sites[arguments[0]].offsets
            results = [each if at is None else f"{each}@{at}" for each, at in zip(results, offsets, strict=True)]
        jump = "" if target is None else f"{'' if opcode is Opcode.JUMP else 'else '}{target}"
        text = " ".join(filter(None, [*words, ", ".join(operands), jump]))
        return f"{', '.join(results)} = {text}" if results else text

    def _argument(self, kind: Argument, argument: int) -> str:
        match kind:
            case Argument.CONSTANT:
                constant = self.constants[argument]
                if isinstance(constant, int):
                    return self.describe_cell(constant)
                return f"{constant.dtype} {constant[()] if constant.ndim == 0 else list(constant.shape)}"
            case Argument.FUNCTION:
                return self.functions[argument].name
            case Argument.SITE:
                site = self.sites[argument]
                return f"[{site.name}{', dynamic' * site.is_dynamic}{', NumPy' * site.is_fallback}]"
            case Argument.DTYPE:
                return DTYPE_OF_TAG[argument]
            case Argument.OPERATION | Argument.RELATION:
                return (Operation(argument) if kind is Argument.OPERATION else Relation(argument)).name.lower()
            case Argument.CELL:
                return self.describe_cell(argument)
        return str(argument)

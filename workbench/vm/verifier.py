"""What must hold of bytecode before a loop without bounds checks may run it.

The verifier checks every index and operand in the code. The kinds and shapes of values are checked at run time.
"""

from workbench.errors import ExecutionError
from workbench.ir import TensorType
from workbench.vm.bytecode import DTYPE_OF_TAG, SIGNATURES, Argument, Bytecode, CallSite, Flow, Instruction, Routine
from workbench.vm.layout import CLOSURE, DATA, REFERENCE, TUPLE, Opcode, Operation, Relation, make_tag
from workbench.vm.plan import ALIGNMENT

_NO_FALL_THROUGH = frozenset(opcode for opcode, each in SIGNATURES.items() if each.flow in (Flow.JUMP, Flow.LEAVE))


def verify(code: Bytecode) -> None:
    """Raise `ExecutionError` unless `code` is safe to run."""
    _Verifier(code).run()


class _Verifier:
    def __init__(self, code: Bytecode) -> None:
        self._code = code
        self._where = "its tables"
        self._constructors = {make_tag(DATA, index): each for index, each in enumerate(code.module.constructors)}
        self._closures = {make_tag(CLOSURE, index) for index in range(len(code.functions))}
        self._allowed = {
            Argument.CONSTANT: range(len(code.constants)),
            Argument.FUNCTION: range(len(code.functions)),
            Argument.SITE: range(len(code.sites)),
            Argument.DTYPE: DTYPE_OF_TAG.keys(),
            Argument.OPERATION: set(Operation),
            Argument.RELATION: set(Relation),
            Argument.CELL: {TUPLE, REFERENCE, *self._constructors, *self._closures},
            Argument.FIELD: range(2**32),
            Argument.INTEGER: range(-(2**63), 2**63),
        }

    def run(self) -> None:
        code = self._code
        self._require(code.functions and not code.functions[0].has_closure, "it has no entry point")
        covered = [address for function in code.functions for address in function.addresses]
        self._require(covered == list(range(len(code.instructions))), "the functions do not tile the code")
        for constant in code.constants:
            if isinstance(constant, int):
                self._require(constant in self._allowed[Argument.CELL], "a constant has an unknown tag")
                self._require(constant != REFERENCE, "a reference cannot be a constant")
        for site in code.sites:
            self._check_site(site)
        for function in code.functions:
            self._check_function(function)

    def _require(self, condition: object, fault: str) -> None:
        if not condition:
            raise ExecutionError(f"the bytecode is invalid, in {self._where}: {fault}")

    def _check_site(self, site: CallSite) -> None:
        self._require(len(site.offsets) == len(site.output_types), f"{site.name} has unplaced outputs")
        for offset, type_ in zip(site.offsets, site.output_types, strict=True):
            if offset is not None:
                size = type_.nbytes if isinstance(type_, TensorType) else None
                fits = isinstance(size, int) and 0 <= offset <= self._code.workspace_bytes - size
                self._require(fits and offset % ALIGNMENT == 0, f"an output of {site.name} leaves the workspace")

    def _check_function(self, function: Routine) -> None:
        self._where = function.name
        parameters = function.arity + function.has_closure
        self._require(0 <= function.arity <= parameters <= function.frame_size, "its frame is too small")
        written: set[int] | None = set(range(parameters))  # On every path to here; None where no path leads.
        arriving: dict[int, set[int]] = {}
        checked: set[object] = set()  # A long function has few distinct instructions.
        for address in function.addresses:
            self._where = f"{function.name} at {address}"
            instruction = self._code.instructions[address]
            if (operands := (instruction[:4], instruction[5:])) not in checked:
                self._check_operands(instruction, function.frame_size)
                checked.add(operands)
            if address in arriving:
                written = arriving.pop(address) if written is None else written & arriving.pop(address)
            self._require(written is not None, "nothing leads here")
            assert written is not None
            if instruction.opcode is not Opcode.RELEASE:  # Releasing an empty register does nothing.
                self._require(written.issuperset(instruction.inputs), "a register is read before it is written")
            else:
                written.discard(instruction.inputs[0])
            if (target := instruction.target) is not None:
                # Loops are tail calls, which spend fuel. A jump backwards could not be interrupted.
                self._require(address < target < function.addresses.stop, "a jump must go forwards in its function")
                arriving[target] = arriving.get(target, written) & written
            for position in instruction.moved:
                written.discard(instruction.inputs[position])
            written.update(instruction.outputs)
            if instruction.opcode in _NO_FALL_THROUGH:
                written = None
        self._require(written is None, "the code runs off the end of the function")

    def _check_operands(self, instruction: Instruction, frame_size: int) -> None:
        opcode, outputs, inputs, arguments, _, target, moved = instruction
        self._require(isinstance(opcode, Opcode), "the opcode is unknown")
        signature = SIGNATURES[opcode]
        self._require(
            len(arguments) == len(signature.arguments)
            and signature.inputs in (None, len(inputs))
            and signature.outputs in (None, len(outputs))
            and (target is not None) == (signature.flow in (Flow.BRANCH, Flow.JUMP))
            and (not moved or (signature.keeps and min(moved) >= 0 and max(moved) < len(inputs))),
            "the operands do not suit the opcode",
        )
        for register in (*inputs, *outputs):
            self._require(0 <= register < frame_size, "a register is outside the frame")
        for kind, argument in zip(signature.arguments, arguments, strict=True):
            if argument not in self._allowed[kind]:
                self._require(False, f"there is no {kind.name.lower()} {argument}")
        match opcode:
            case Opcode.CALL | Opcode.TAIL_CALL:
                callee = self._code.functions[arguments[0]]
                self._require(
                    callee.arity == len(inputs) and not callee.has_closure, "the callee takes other arguments"
                )
            case Opcode.CALL_CLOSURE | Opcode.TAIL_CALL_CLOSURE:
                self._require(inputs, "there is no closure to call")
            case Opcode.MAKE:
                self._require(arguments[0] != REFERENCE or len(inputs) == 1, "a reference holds one value")
            case Opcode.INVOKE:
                site = self._code.sites[arguments[0]]
                counts = len(site.input_types), len(site.output_types)
                self._require(counts == (len(inputs), len(outputs)), "the site takes other operands")

"""One function's code while it is being written: any number of registers, labels for addresses, no releases."""

from collections.abc import Sequence

from workbench.ir import UNKNOWN_DTYPE, Expr, TensorType, Type
from workbench.vm.bytecode import Instruction
from workbench.vm.layout import Opcode

Item = Instruction | int  # A number places that label.

_DROPPABLE = frozenset({Opcode.LOAD, Opcode.MOVE, Opcode.MAKE, Opcode.GET_FIELD, Opcode.COMPARE})


def is_scalar(type_: Type | None) -> bool:
    return isinstance(type_, TensorType) and type_.shape == () and type_.dtype != UNKNOWN_DTYPE


class FunctionDraft:
    def __init__(self) -> None:
        self.items: list[Item] = []
        self.nodes: list[Expr] = []
        """What each register holds."""
        self.names: dict[int, str] = {}
        self.counted: set[int] = set()
        """The registers that may own a reference."""
        self.definitions: dict[int, Instruction] = {}
        self._label_count = 0

    def new_register(self, node: Expr, type_: Type | None) -> int:
        if not is_scalar(type_):
            self.counted.add(len(self.nodes))
        self.nodes.append(node)
        return len(self.nodes) - 1

    def new_label(self) -> int:
        self._label_count += 1
        return self._label_count

    def emit(
        self,
        opcode: Opcode,
        node: Expr,
        inputs: Sequence[int] = (),
        arguments: tuple[int, ...] = (),
        outputs: Sequence[int] = (),
        target: int | None = None,
    ) -> Instruction:
        instruction = Instruction(opcode, tuple(outputs), tuple(inputs), arguments, node, target)
        self.items.append(instruction)
        return instruction

    def compute(
        self, opcode: Opcode, node: Expr, inputs: Sequence[int], *arguments: int, type_: Type | None = None
    ) -> int:
        """Emit an instruction whose one output is a new register, of the type of `node` unless another is given."""
        register = self.new_register(node, type_ or node.known_type)
        self.definitions[register] = self.emit(opcode, node, inputs, arguments, (register,))
        return register

    def drop_unused(self) -> None:
        """Remove the tuples, comparisons and loads that their users have seen through."""
        used: set[int] = set()
        kept: list[Item] = []
        for item in reversed(self.items):
            if isinstance(item, Instruction):
                if item.opcode in _DROPPABLE and item.outputs[0] not in used:
                    continue
                used.update(item.inputs)
            kept.append(item)
        self.items = kept[::-1]

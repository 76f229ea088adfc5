"""The nodes that are made by clicking their arguments: calls of operators and functions, branches and tuples."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.ir import Call, Expr, GlobalVar, If, IRModule, Op, Tuple, get_op, operands
from workbench.widgets.forms import takes_tuple

STRUCTURES = {
    "if": "Computes only one of two values, chosen by a scalar bool.",
    "tuple": "Several values as one.",
}


@dataclass(frozen=True)
class Recipe:
    """`name` is as in the palette. `ports` names the arguments that it must have."""

    name: str
    doc: str
    ports: Sequence[str]
    takes_more: bool = False
    op: Op | None = None

    @classmethod
    def named(cls, name: str, module: IRModule) -> "Recipe":
        if name in STRUCTURES:
            return cls(name, STRUCTURES[name], ("cond", "then", "else") if name == "if" else ("item 1",), name != "if")
        if name.startswith("@"):
            params = module[GlobalVar(name[1:])].params
            return cls(name, "A call of this function.", [param.name_hint for param in params])
        op = get_op(name)
        ports = ["item 1"] if takes_tuple(op) else op.definition.inputs[: op.num_inputs]
        return cls(name, summary(op), ports, op.definition.is_variadic or takes_tuple(op), op)

    @classmethod
    def of(cls, node: Expr, module: IRModule) -> "Recipe | None":
        if isinstance(node, If | Tuple):
            return cls.named(type(node).__name__.lower(), module)
        if isinstance(node, Call) and isinstance(node.op, GlobalVar) and node.op.name_hint in module.functions:
            return cls.named(f"@{node.op.name_hint}", module)
        return cls.named(node.op.name, module) if isinstance(node, Call) and isinstance(node.op, Op) else None

    def port(self, index: int) -> str:
        return self.ports[index] if index < len(self.ports) else f"item {index + 1}"


def summary(op: Op) -> str:
    return op.definition.doc.partition("\n")[0].replace("`", "")


def arguments(node: Expr) -> Sequence[Expr]:
    """What a node is made of, with the tensors of `concatenate` and its like taken out of their tuple."""
    if isinstance(node, Call):
        return operands(node.args[0]) if _is_packed(node) else node.args
    return (node.cond, node.true_branch, node.false_branch) if isinstance(node, If) else operands(node)


def with_arguments(node: Expr, args: Sequence[Expr]) -> Expr:
    if isinstance(node, Call):
        return node.replace(args=[Tuple(args)] if _is_packed(node) else args, known_type=None)
    new: Expr = node.with_children(args, known_type=None)
    return new


def _is_packed(call: Call) -> bool:
    return isinstance(call.op, Op) and takes_tuple(call.op) and len(call.args) == 1 and isinstance(call.args[0], Tuple)

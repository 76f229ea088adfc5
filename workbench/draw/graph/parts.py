"""The things that get drawn: items joined by their inputs, inside nested groups."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from workbench.ir import (
    Expr,
    TupleGetItem,
)

Role = Literal["step", "input", "value", "closure", "result"]
GroupKind = Literal["module", "library", "function", "branch", "fused", "origin", "layer", "gap"]


@dataclass(eq=False, slots=True)
class NodeGroup:
    """Items that can be folded into one card. `node` is what a click on it selects."""

    id: str
    kind: GroupKind
    title: str
    parent: "NodeGroup | None"
    node: Expr | None = None
    children: list["Item | NodeGroup"] = field(default_factory=list)
    depth: int = 0


class Input(NamedTuple):
    """An operand. With no `source` it is written inside its user, as a weight is."""

    port: str
    node: Expr
    source: "Item | None"


@dataclass(eq=False, slots=True)
class Item:
    """One value of the program."""

    node: Expr
    role: Role
    parent: NodeGroup
    inputs: list[Input]
    index: int = -1
    name: str = ""  # Of the variable that a let binds it to.
    projection: TupleGetItem | None = None  # The only field of its result that is used.
    has_effect: bool = False
    after: "Item | None" = None  # The effect that must come before this one.

    @property
    def id(self) -> str:
        return f"n{self.index}"


Part = Item | NodeGroup


def items_of(part: Part) -> list[Item]:
    """The items in and under `part`, in order."""
    found, stack = [], [part]
    while stack:
        current = stack.pop()
        if isinstance(current, Item):
            found.append(current)
        else:
            stack += reversed(current.children)
    return found


def last_item(part: Part) -> Item:
    """The item that gives the value of `part`."""
    while isinstance(part, NodeGroup):
        part = part.children[-1]
    return part


def groups_around(part: Part) -> list[NodeGroup]:
    """From the innermost out."""
    groups, current = [], part.parent
    while current:
        groups.append(current)
        current = current.parent
    return groups

"""A module as items and groups, with its types as far as they are known."""

from functools import cached_property
from typing import Any

from workbench.analysis import Effects, infer_types
from workbench.analysis.annotate import retyped
from workbench.draw.graph.parts import GroupKind, Item, NodeGroup, Part
from workbench.errors import TypeCheckError
from workbench.ir import (
    Call,
    Expr,
    IRModule,
    Let,
    Term,
    Tuple,
    TupleGetItem,
    Type,
    Var,
    post_order,
)

_DEEPEST_BOX = 24  # What is nested deeper is drawn in the box around it.


class Graph:
    """The items of a module, each after its inputs. It holds the module's own nodes, typed or not.

    It starts empty: `graph_of` fills it.
    """

    def __init__(self, module: IRModule) -> None:
        self.module = module.snapshot()
        self.items: list[Item] = []
        self.groups: list[NodeGroup] = []
        self.root = NodeGroup("root", "module", "", None)
        self.place: dict[Expr, Part] = {}
        """Where each node is drawn. A weight is drawn in its first user."""
        self.type_error: TypeCheckError | None = None
        self._twins: dict[Term, Any] = {}
        self._typed_module = self._infer()

    def typed(self, node: Expr) -> Expr:
        """`node` as it is in the typed copy of the module."""
        twin: Expr = self._twins.get(node, node)
        return twin

    def type_of(self, node: Expr) -> Type | None:
        return self.typed(node).known_type or getattr(node, "type_annotation", None)

    @cached_property
    def effects(self) -> Effects:
        return Effects(self._typed_module)

    @cached_property
    def users(self) -> dict[Item, list[Item]]:
        users: dict[Item, list[Item]] = {item: [] for item in self.items}
        for item in self.items:
            for each in item.inputs:
                if each.source:
                    users[each.source].append(item)
        return users

    def new_group(self, kind: GroupKind, title: str, parent: NodeGroup, node: Expr | None = None) -> NodeGroup:
        if parent.depth >= _DEEPEST_BOX:
            return parent
        self.groups.append(NodeGroup(f"g{len(self.groups)}", kind, title, parent, node, depth=parent.depth + 1))
        parent.children.append(self.groups[-1])
        return self.groups[-1]

    def add(self, item: Item) -> Item:
        item.index = len(self.items)
        self.items.append(item)
        item.parent.children.append(item)
        for each in item.inputs:
            if each.source is None:
                self.place.setdefault(each.node, item)
        return item

    def _infer(self) -> IRModule:
        if self.module.is_typed:
            return self.module
        try:
            typed = infer_types(self.module)
        except TypeCheckError as error:
            self.type_error = error
            self._type_what_can_be()
            return self.module
        pairs: list[tuple[Term, Term]] = [(old, typed.functions[name]) for name, old in self.module.functions.items()]
        while pairs:
            old, new = pairs.pop()
            if old is not new and old not in self._twins:
                self._twins[old] = new
                pairs += zip(old.children(), new.children(), strict=True)
        return typed

    def _type_what_can_be(self) -> None:
        """In an ill-typed program, the operators that lead up to the error still have types."""
        for function in self.module.functions.values():
            order = post_order(function)
            values = {term.var: term.value for term in order if isinstance(term, Let)}
            for term in order:
                if isinstance(term, Var) and term.type_annotation:
                    self._twins[term] = term.replace(known_type=term.type_annotation)
                elif isinstance(term, Call | Tuple | TupleGetItem):
                    children = [values.get(child, child) for child in term.children()]  # type: ignore[call-overload]
                    twins = [self._twins.get(child, child) for child in children]
                    self._twins[term] = retyped(term.with_children(twins, known_type=None))
            self._twins.update({variable: self.typed(value) for variable, value in values.items()})

"""Relay's visitor classes, on a traversal that does not recurse on the length of a chain."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from workbench.errors import MissingMethodError
from workbench.ir.expr import Expr, Function, Let
from workbench.ir.node import Term
from workbench.ir.provenance import building_from
from workbench.ir.types import Type

_RELAY_SPELLINGS = {"visit_tuple_get_item": "visit_tuple_getitem"}


@cache
def _method_name(class_name: str) -> str:
    name = "visit_" + re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()
    return _RELAY_SPELLINGS.get(name, name)


def _expressions_in(term: Term) -> Iterator[Expr]:
    for child in term.children():
        if isinstance(child, Expr):
            yield child
        else:
            yield from _expressions_in(child)


class ExprFunctor:
    """Calls `visit_call`, `visit_let` and so on, by the node's class, once for each node, and keeps the results."""

    def __init__(self) -> None:
        self.memo_map: dict[Expr, Any] = {}

    def visit(self, expr: Expr) -> Any:
        """The result of the method for this node's class, memoised."""
        if expr not in self.memo_map:
            self.memo_map[expr] = self._dispatch(expr)
        return self.memo_map[expr]

    def visit_default(self, expr: Expr) -> Any:
        """What a `visit_` method does unless it is overridden."""
        raise MissingMethodError(f"{type(self).__name__} has no method {_method_name(type(expr).__name__)}")

    def _dispatch(self, expr: Expr) -> Any:
        return getattr(self, _method_name(type(expr).__name__), self.visit_default)(expr)

    def _by_default(self, expr: Any) -> Any:
        """Override this to handle one class of node. By default it calls `visit_default`."""
        return self.visit_default(expr)

    visit_var = visit_global_var = visit_constant = visit_op = visit_constructor = _by_default
    visit_call = visit_tuple = visit_tuple_getitem = visit_function = visit_let = visit_if = _by_default
    visit_match = visit_ref_create = visit_ref_read = visit_ref_write = _by_default


class ExprVisitor(ExprFunctor):
    """Visits every node once, operands first and left to right.

    When a `visit_` method is called, the node's parts have been visited, so `self.visit(part)` only looks up the
    result. The exception is an overridden `visit_function`: it is called first, and may skip the body.
    A let goes: its value, `enter_let`, its body, `leave_let`, `visit_let`.
    """

    def visit(self, expr: Expr) -> Any:
        done = self.memo_map
        if expr in done:
            return done[expr]
        stack = [(expr, self._parts(expr))]
        while stack:
            current, pending = stack[-1]
            part = next((part for part in pending if part not in done), None)
            if part is not None:
                stack.append((part, self._parts(part)))
                continue
            stack.pop()
            if stack and type(self).visit is not ExprVisitor.visit:
                self._ready = current  # An overridden `visit` sees every node, as it does in Relay.
                done[current] = self.visit(current)
            else:
                with building_from(current.provenance):
                    done[current] = self._dispatch(current)
        return done[expr]

    _ready: Expr | None = None

    def _parts(self, expr: Expr) -> Iterator[Expr]:
        if expr is self._ready:
            return
        if isinstance(expr, Let):
            yield from (expr.var, expr.value)
            self.enter_let(expr)
            yield expr.body
            self.leave_let(expr)
        elif not isinstance(expr, Function) or type(self).visit_function is ExprFunctor.visit_function:
            yield from _expressions_in(expr)

    def enter_let(self, let: Let) -> None:
        """Called after a let's value has been visited and before its body."""

    def leave_let(self, let: Let) -> None:
        """Called after a let's body has been visited."""

    def visit_default(self, expr: Expr) -> Any:
        for part in _expressions_in(expr):
            self.visit(part)


class ExprMutator(ExprVisitor):
    """A visitor whose methods return replacements. By default a node is rebuilt only if a part of it changed."""

    def visit_default(self, expr: Term) -> Any:
        parts = [self.visit(part) if isinstance(part, Expr) else self.visit_default(part) for part in expr.children()]
        return expr.with_children(parts)


class TypeFunctor:
    """Calls `visit_tensor_type`, `visit_func_type` and so on, by the type's class."""

    def visit(self, type_: Type) -> Any:
        """The result of the method for this type's class."""
        return getattr(self, _method_name(type(type_).__name__), self.visit_default)(type_)

    def visit_default(self, type_: Type) -> Any:
        """What a `visit_` method does unless it is overridden."""
        raise MissingMethodError(f"{type(self).__name__} has no method {_method_name(type(type_).__name__)}")

    def _by_default(self, type_: Any) -> Any:
        return self.visit_default(type_)

    visit_tensor_type = visit_tuple_type = visit_func_type = visit_ref_type = visit_opaque_type = _by_default
    visit_type_var = visit_global_type_var = visit_type_call = _by_default
    visit_incomplete_type = visit_type_relation = _by_default


class TypeVisitor(TypeFunctor):
    """Visits a type, and then its parts in the order of its fields."""

    def visit_default(self, type_: Type) -> Any:
        for part in type_.parts():
            self.visit(part)


class TypeMutator(TypeFunctor):
    """A type visitor whose methods return replacements."""

    def visit_default(self, type_: Type) -> Any:
        return type_.map_parts(self.visit)

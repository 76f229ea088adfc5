"""Which scope a shared node belongs to, and which variables are in reach there."""

from collections import defaultdict
from typing import Self

from workbench.ir.adt import Clause, PatternVar, pattern_vars
from workbench.ir.expr import Expr, Function, Let, Var
from workbench.ir.node import Term
from workbench.ir.traversal import post_order


class Scope:
    """A node of a tree that finds ancestors in logarithmic time, because a chain of lets nests very deeply."""

    def __init__(self, parent: Self | None) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self._jump: Self = parent or self
        if parent and parent.depth - parent._jump.depth == parent._jump.depth - parent._jump._jump.depth:
            self._jump = parent._jump._jump

    def ancestor(self, depth: int) -> Self:
        scope = self
        while scope.depth > depth and scope.parent:
            scope = scope._jump if scope._jump.depth >= depth else scope.parent
        return scope

    def contains(self, other: Self) -> bool:
        """Whether `other` is this scope or lies inside it."""
        return other.ancestor(self.depth) is self

    def common_ancestor(self, other: Self) -> Self:
        left, right = self.ancestor(other.depth), other.ancestor(self.depth)
        while left is not right and left.parent and right.parent:
            can_jump = left._jump is not right._jump
            left, right = (left._jump, right._jump) if can_jump else (left.parent, right.parent)
        return left


class VariableScan:
    """The variables of an expression, in the order in which they first appear."""

    def __init__(self, root: Expr, order: list[Term] | None = None) -> None:
        order = order or post_order(root)
        self._reach: dict[Var, list[Scope]] = {}
        self._scope_of: dict[Term, Scope] = {root: Scope(None)}
        self._free: set[Var] = {root} if isinstance(root, Var) else set()
        self._named_by: dict[Term, list[Var]] = defaultdict(list)
        for term in reversed(order):  # Users come before what they use.
            if term in self._scope_of:
                self._scan(term, self._scope_of[term])
        self.all = [term for term in order if isinstance(term, Var)]
        self.free = [var for var in self.all if var in self._free]
        self.bound = [var for var in self.all if var in self._reach]
        self.bound_twice = [var for var in self.bound if len(self._reach[var]) > 1]

    def _scan(self, term: Term, scope: Scope) -> None:
        if isinstance(term, Let):
            inner = self._open(scope, [term.var])
            self._use(term.value, inner if isinstance(term.value, Function) else scope)
            if isinstance(term.value, Function):
                self._named_by[term.value].append(term.var)
            self._use(term.body, inner)
        elif isinstance(term, Function):
            inner = self._open(scope, list(term.params))
            # What is still to be scanned runs before the let binds, so only the function's body may use its name.
            for var in self._named_by.get(term, ()):
                if self._reach[var][-1].contains(scope):
                    self._reach[var][-1] = inner
            self._use(term.body, inner)
        elif isinstance(term, Clause):
            self._use(term.rhs, self._open(scope, pattern_vars(term.lhs)))
        elif not isinstance(term, PatternVar):
            for child in term.children():
                self._use(child, scope)

    def _open(self, scope: Scope, variables: list[Var]) -> Scope:
        inner = Scope(scope)
        for var in variables:
            self._reach.setdefault(var, []).append(inner)
        return inner

    def _use(self, term: Term, scope: Scope) -> None:
        if isinstance(term, Var):
            for reach in self._reach.get(term, ()):
                if reach.contains(scope):
                    return
            self._free.add(term)
        elif term.child_fields:
            earlier = self._scope_of.get(term)
            self._scope_of[term] = scope if earlier is None else earlier.common_ancestor(scope)


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` uses outside any binder of theirs, in order of first appearance."""
    return VariableScan(expr).free

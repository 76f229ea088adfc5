"""Dropping the lets whose variables nothing needs."""

from collections.abc import Callable
from typing import Any

from workbench.analysis.narrowing import is_checked_let
from workbench.ir import Atom, Call, Expr, Function, IRModule, Let, Op, Schedule, Term, use_counts
from workbench.transform.manager import Pass, PassContext, map_functions
from workbench.transform.purity import Purity
from workbench.transform.walk import is_alias, rebuild


class DeadCodeElimination(Pass):
    """Drop each let whose variable is unused, unless its value writes to a reference or is random or opaque.

    A let whose annotation narrows a size is a check, and stays too.

    With `inline_once`, a pure value that is used once also takes the place of its variable, except inside a closure.
    """

    opt_level = 1
    keeps_types = True

    def __init__(self, inline_once: bool = False, ignore_impurity: bool = False) -> None:
        self.inline_once, self.ignore_impurity = inline_once, ignore_impurity
        self.is_exact = not ignore_impurity

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        purity = Purity(module)
        return map_functions(module, lambda name, function: self._clean(function, purity))

    def _clean(self, function: Function, purity: Purity) -> Function:
        doubts: list[Expr] = []

        def is_plainly_removable(value: Expr) -> bool:
            if self.ignore_impurity or _is_plain(value):
                return True
            doubts.append(value)
            return False

        # Analysing effects costs more than the sweep, so it waits until a sweep has needed it.
        function = drop_dead_lets(function, is_plainly_removable)
        if doubts:
            function = purity.rewrite_safely(function, lambda each: drop_dead_lets(each, purity.is_removable))
        if self.inline_once:
            function = purity.rewrite_safely(function, lambda each: _inline_single_uses(each, purity))
        return function


def _is_plain(value: Expr) -> bool:
    """Whether this is an atom, or an operator with no effect that is applied to atoms."""
    if type(value) is not Call:
        return isinstance(value, Atom)
    for arg in value.args:
        if not isinstance(arg, Atom):
            return False
    return type(value.op) is Op and not value.op.definition.effect


def drop_dead_lets(function: Function, is_removable: Callable[[Expr], bool]) -> Function:
    """A let's body is walked before its value, so a variable is live just if it has been met by then."""
    live: dict[Term, Any] = {}
    stack: list[Term] = [function]
    while stack:
        term = stack.pop()
        if term in live:
            continue
        if type(term) is Let:
            if term.body not in live:
                stack += (term, term.body)
                continue
            if term.var not in live and not is_checked_let(term) and is_removable(term.value):
                live[term] = live[term.body]
                continue
        parts, pending = [], []
        for part in term.children():
            if part in live:
                parts.append(live[part])
            elif part.child_fields:
                pending.append(part)
            else:
                parts.append(part)
                live[part] = part
        if pending:
            stack += (term, *pending)
        else:
            live[term] = term.with_children(parts)
    result: Function = live[function]
    return result


def _inline_single_uses(function: Function, purity: Purity) -> Function:
    uses, schedule = use_counts(function), Schedule(function)
    captured = {
        each for owner in schedule.blocks_of if isinstance(owner, Function) for each in schedule.captures(owner)
    }

    def bind(let: Let, value: Expr) -> Expr:
        is_used_once = uses[let.var] == 2  # The binder counts too.
        is_cheap_there = isinstance(value, Atom) or let.var not in captured
        return value if is_used_once and is_cheap_there and is_alias(let) and purity.is_pure(let.value) else let.var

    result: Function = rebuild(function, bind=bind)
    return result

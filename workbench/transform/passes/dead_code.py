"""Dead code elimination: dropping unused lets."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from workbench.analysis.narrowing import is_checked_let
from workbench.ir import (
    UNIT,
    Atom,
    Call,
    Expr,
    Function,
    IRModule,
    Let,
    Op,
    RefCreate,
    RefWrite,
    Schedule,
    Term,
    Tuple,
    post_order,
    use_counts,
)
from workbench.transform.lets import chain_lets, variable_for
from workbench.transform.manager import Pass, PassContext, map_functions
from workbench.transform.purity import Purity
from workbench.transform.walk import is_alias, rebuild


class DeadCodeElimination(Pass):
    """Drop each let whose variable is unused, unless its value writes to a reference or is random or opaque.

    A let whose annotation narrows a size is a check, and stays too.

    With `inline_once`, a pure value that is used once also takes the place of its variable, except inside a closure.
    With `unread_cells`, the writes to a cell that nothing can read go too, and then the cell.
    """

    opt_level = 1
    keeps_types = True

    def __init__(self, inline_once: bool = False, ignore_impurity: bool = False, unread_cells: bool = False) -> None:
        self.inline_once, self.ignore_impurity = inline_once, ignore_impurity
        self.unread_cells = unread_cells
        self.is_exact = not ignore_impurity

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        purity = Purity(module)
        return map_functions(module, lambda name, function: self._clean(function, purity))

    def _clean(self, function: Function, purity: Purity) -> Function:
        if type(function.body) is not Let and Let not in map(type, post_order(function)):
            return function
        doubts: list[Expr] = []

        def is_plainly_removable(value: Expr) -> bool:
            if self.ignore_impurity or _is_plain(value):
                return True
            doubts.append(value)
            return False

        # Analysing effects costs more than the sweep, so it waits until a sweep has needed it.
        function = drop_dead_lets(function, is_plainly_removable)
        while doubts:
            function = purity.rewrite_safely(function, lambda each: drop_dead_lets(each, purity.is_removable))
            # What was written may have been all that read another cell.
            if not self.unread_cells or (unwritten := _without_unread_writes(function)) is function:
                break
            function = unwritten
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


def _without_unread_writes(function: Function) -> Function:
    """A cell cannot be read if its let's variable is used for nothing but writing to it."""
    uses = use_counts(function)
    writes = Counter(term.ref for term in uses if type(term) is RefWrite)
    cells = (term.var for term in uses if type(term) is Let and type(term.value) is RefCreate)
    unread = {cell for cell in cells if writes[cell] and uses[cell] == writes[cell] + 1}  # The binder counts too.

    def unwritten(old: Expr, new: Expr) -> Expr:
        if isinstance(new, RefWrite) and new.ref in unread:  # The value may have effects of its own.
            return chain_lets([(variable_for("v", new.value.known_type), new.value)], Tuple([], known_type=UNIT))
        return new

    result: Function = rebuild(function, unwritten) if unread else function
    return result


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

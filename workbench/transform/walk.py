"""The bottom-up walk that most passes are written on."""

from collections.abc import Callable, Iterator
from typing import Any

from workbench.ir import (
    Block,
    Expr,
    Function,
    Let,
    Schedule,
    Step,
    Term,
    Var,
    building_from,
    post_order,
)


def is_fused(term: object) -> bool:
    return type(term) is Function and term.is_primitive


class _FusedFunctions:
    def __contains__(self, term: object) -> bool:
        return is_fused(term)


def unfused_terms(root: Term) -> list[Term]:
    """The terms under `root` in post-order. A fused function is listed but not entered."""
    order = post_order(root)
    has_fused = any(is_fused(term) for term in order[:-1] if type(term) is Function)
    return post_order(root, stop_at=_FusedFunctions()) if has_fused else order


def unfused_steps(schedule: Schedule) -> Iterator[tuple[Block, Step]]:
    """`schedule.walk()`, without what is inside fused functions."""
    fused: set[Block] = set()
    for block in schedule.blocks:
        if is_fused(block.owner) or block.parent in fused:
            fused.add(block)
    return ((block, step) for block, step in schedule.walk() if block not in fused)


def rebuild(
    root: Expr,
    visit: Callable[[Any, Any], Expr] = lambda old, new: new,
    bind: Callable[[Let, Expr], Expr] = lambda let, value: let.var,
) -> Any:
    """Rebuild `root` bottom-up, leaving fused functions whole.

    `visit(old, new)` gets each expression that has parts, with its copy over rebuilt parts, and gives its replacement.
    `bind(let, value)` gets each let with its rebuilt value, and says what the variable becomes: a variable to bind
    in its place, or the value itself, in which case the let is dropped. A recursive function's let is never offered.
    """
    order = unfused_terms(root)
    done: dict[Term, Any] = {}
    let_of = {term.var: term for term in order if type(term) is Let}
    waiting: dict[Term, Let] = {}  # A let's variable is met just before its value.
    recursive: set[Term] = set()

    def rebuilt(part: Term) -> Any:
        if part not in done:  # Only a function may use its variable before the let has given it a value.
            recursive.add(part)
            done[part] = part
        return done[part]

    for old in order:
        if type(old) is Var and old in let_of:
            let = let_of[old]
            if let.value in done or let.value in let_of:
                done[old] = bind(let, rebuilt(let.value))
            else:
                waiting[let.value] = let
            continue
        parts = () if is_fused(old) else old.children()
        if type(old) is Let and done[old.var] is done[old.value]:
            new = done[old.body]
        elif parts:
            new = old.with_children([rebuilt(part) for part in parts])
            if isinstance(old, Expr):
                with building_from(old.provenance):
                    new = visit(old, new)
        else:
            new = old
        done[old] = new
        if old in waiting and (let := waiting.pop(old)).var not in recursive:
            done[let.var] = bind(let, new)
    return done[root]


def is_alias(let: Let) -> bool:
    """Whether the variable is only a name for the value. An annotation may instead widen or narrow its type."""
    return let.var.known_type == let.value.known_type

"""The one traversal. It visits a shared node once and never recurses."""

import gc
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.adt import PatternVar
from workbench.ir.expr import Expr, Function, Let, Var, as_expr
from workbench.ir.node import Term
from workbench.ir.provenance import current_provenance


@contextmanager
def paused_gc() -> Iterator[None]:
    """Pause the garbage collector while many nodes are made. They form no cycles, so scanning them is wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def post_order(root: Term, stop_at: Container[Term] = ()) -> list[Term]:
    """Every term under `root`, children first and left to right. Those in `stop_at` are listed but not entered."""
    if type(root) is not Function or stop_at != ():
        return _walk(root, stop_at)
    # Every pass and analysis starts here, and a function never changes. Without the root, the list makes no cycle.
    if "_terms_below" not in vars(root):
        vars(root)["_terms_below"] = _walk(root, ())[:-1]
    return [*vars(root)["_terms_below"], root]


def _walk(root: Term, stop_at: Container[Term]) -> list[Term]:
    order: list[Term] = []
    seen = {root}
    stack = [(root, iter(root.children()))]
    while stack:
        current, pending = stack[-1]
        for child in pending:
            if child not in seen:
                seen.add(child)
                if (grandchildren := child.children()) and child not in stop_at:
                    stack.append((child, iter(grandchildren)))
                    break
                order.append(child)
        else:
            stack.pop()
            order.append(current)
    return order


def post_order_visit(root: Expr, fn: Callable[[Expr], object]) -> None:
    """Call `fn` on each distinct expression under `root`, operands before their users."""
    for term in post_order(root):
        if isinstance(term, Expr):
            fn(term)


def use_counts(root: Term) -> Counter[Term]:
    """How many times each term is a child of another. A variable's binder counts as one."""
    return Counter(child for term in post_order(root) for child in term.children())


def binders_of(term: Term) -> tuple[Var, ...]:
    """The variables that `term` itself introduces."""
    if isinstance(term, Let | PatternVar):
        return (term.var,)
    return tuple(term.params) if isinstance(term, Function) else ()


def rewrite(root: Expr, fn: Callable[[Any, Any], Expr]) -> Any:
    """Rebuild `root` bottom-up. `fn(old, new)` gets each expression and its copy over rewritten children.

    What `fn` returns takes the place of `old`, and whatever `fn` makes has the provenance of `old`.
    """
    done: dict[Term, Term] = {}
    outer = current_provenance.get()
    try:
        for old in post_order(root):
            children = old.children()
            new = old.with_children([done[child] for child in children]) if children else old
            if isinstance(old, Expr):
                current_provenance.set(old.provenance or outer)
                new = fn(old, new)
            done[old] = new
    finally:
        current_provenance.set(outer)
    return done[root]


def substitute(root: Expr, replacements: Mapping[Any, Expr]) -> Any:
    """`root` with the given nodes replaced, binders included."""
    done: dict[Term, Term] = dict(replacements)
    for old in post_order(root, stop_at=replacements):
        if old not in done:
            done[old] = old.with_children([done[child] for child in old.children()])
    return done[root]


def clone(root: Expr, replacements: Mapping[Any, Expr] | None = None) -> Any:
    """A copy with fresh binders that shares no computation with `root`, as inlining needs.

    Nodes in `replacements` are replaced and not copied; map a node to itself to keep sharing it.
    """
    done: dict[Term, Term] = dict(replacements or {})
    order = [term for term in post_order(root, stop_at=done) if term not in done]
    done.update({var: var.replace() for term in order for var in binders_of(term) if var not in done})
    for old in order:
        if children := old.children():
            new = old.with_children([done[child] for child in children])
            done[old] = old.replace() if new is old else new
        else:
            done.setdefault(old, old)
    return done[root]


def bind(expr: Expr, binds: Mapping[Any, Any]) -> Any:
    """Replace free variables by expressions or arrays. Of a function, this binds and removes parameters.

    A key is a variable or, for a function's parameter, its name.
    """
    by_name = {param.name_hint: param for param in expr.params} if isinstance(expr, Function) else {}
    replacements: dict[Var, Expr] = {}
    for key, value in binds.items():
        variable = by_name.get(key) if isinstance(key, str) else key
        if not isinstance(variable, Var):
            raise WorkbenchError(f"cannot bind {key!r}: it is neither a variable nor the name of a parameter")
        replacements[variable] = as_expr(value, () if isinstance(value, np.ndarray) else [variable])
    body = expr.body if isinstance(expr, Function) else expr
    for term in post_order(body):
        for variable in binders_of(term):
            if variable in replacements:
                raise WorkbenchError(f"cannot bind %{variable.name_hint}: it is bound inside the expression")
    body = substitute(body, replacements)
    if isinstance(expr, Function):
        return expr.replace(params=[p for p in expr.params if p not in replacements], body=body, known_type=None)
    return body

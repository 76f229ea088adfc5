"""Which of a module's functions use which."""

from collections.abc import Iterable, Mapping

from workbench.ir import GlobalVar, IRModule, Term, post_order


def callees_first(orders: Mapping[str, list[Term]]) -> list[str]:
    """The functions, given with their nodes, each after those that it uses unless they form a cycle."""
    finished: dict[str, None] = {}
    started: set[str] = set()
    stack = [(name, False) for name in reversed(list(orders))]
    while stack:
        name, is_finished = stack.pop()
        if is_finished:
            finished[name] = None
        elif name not in started and name in orders:
            started.add(name)
            stack += [(name, True), *((term.name_hint, False) for term in orders[name] if type(term) is GlobalVar)]
    return list(finished)


def reachable_functions(module: IRModule, entries: Iterable[str]) -> set[str]:
    """The names of `entries` and of every function that they may lead to."""
    reached: set[str] = set()
    pending = list(entries)
    while pending:
        name = pending.pop()
        if name not in reached and name in module.functions:
            reached.add(name)
            pending += (term.name_hint for term in post_order(module.functions[name]) if isinstance(term, GlobalVar))
    return reached

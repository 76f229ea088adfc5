"""Which of a module's functions use which."""

from collections.abc import Iterable, Mapping, Sequence

from workbench.ir import Function, GlobalVar, IRModule, Term, post_order

CallGraph = Mapping[str, Sequence[str]]


def globals_among(terms: Iterable[Term]) -> list[str]:
    return list(dict.fromkeys(term.name_hint for term in terms if type(term) is GlobalVar))


def callees(function: Function) -> list[str]:
    """The globals that `function` mentions, whether it calls them or passes them on."""
    return globals_among(post_order(function))


def call_graph(module: IRModule) -> CallGraph:
    return {name: callees(function) for name, function in module.functions.items()}


def callees_first(graph: CallGraph) -> list[str]:
    """The functions, each after those that it uses unless they form a cycle."""
    finished: dict[str, None] = {}
    started: set[str] = set()
    stack = [(name, False) for name in reversed(list(graph))]
    while stack:
        name, is_finished = stack.pop()
        if is_finished:
            finished[name] = None
        elif name not in started and name in graph:
            started.add(name)
            stack += [(name, True), *((callee, False) for callee in graph[name])]
    return list(finished)


def recursive_functions(graph: CallGraph) -> set[str]:
    """Those that lead back to themselves. Kosaraju's algorithm finds the cycles."""
    callers: dict[str, list[str]] = {name: [] for name in graph}
    for name, used in graph.items():
        for callee in used:
            callers[callee].append(name)
    recursive: set[str] = set()
    for root in reversed(callees_first(graph)):
        pending = callers.pop(root, [])
        in_cycle = {root} & set(pending)
        while pending:
            if (name := pending.pop()) in callers:
                in_cycle |= {root, name}
                pending += callers.pop(name)
        recursive |= in_cycle
    return recursive


def reachable_functions(module: IRModule, entries: Iterable[str]) -> set[str]:
    """The names of `entries` and of every function that they may lead to."""
    reached: set[str] = set()
    pending = list(entries)
    while pending:
        name = pending.pop()
        if name not in reached and name in module.functions:
            reached.add(name)
            pending += callees(module.functions[name])
    return reached

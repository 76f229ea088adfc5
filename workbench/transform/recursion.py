"""Which functions call themselves."""

from workbench.ir import Function, GlobalVar, IRModule, Schedule, post_order


def callees(function: Function) -> set[str]:
    """The globals that `function` mentions."""
    return {term.name_hint for term in post_order(function) if isinstance(term, GlobalVar)}


def recursive_globals(module: IRModule) -> set[str]:
    """The functions that lead back to themselves."""
    edges = {name: callees(function) for name, function in module.functions.items()}

    def leads_back(start: str) -> bool:
        reached: set[str] = set()
        frontier = edges[start]
        while frontier and start not in frontier:
            reached |= frontier
            frontier = {callee for name in frontier for callee in edges[name]} - reached
        return bool(frontier)

    return set(filter(leads_back, edges))


def recursive_closures(schedule: Schedule) -> set[Function]:
    """The local functions that use the variable of their own let."""
    bound = schedule.recursive_var.items()
    return {each for each, variable in bound if isinstance(each, Function) and variable in schedule.captures(each)}

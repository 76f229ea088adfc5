"""Replacing groups of operator calls by calls of functions marked `Primitive`."""

from collections.abc import Callable, Mapping
from typing import Any

from workbench.ir import Call, Constant, Expr, Function, merge_provenance, without_values
from workbench.transform.lets import variable_for
from workbench.transform.walk import is_fused, unfused_terms

_Test = Callable[[Constant], bool]


def outline_groups(function: Function, groups: Mapping[Any, list[Expr]], stays_inside: _Test) -> Function:
    """Each group is given by its result, with its members in the order of evaluation.

    The constants for which `stays_inside` holds are written in the new function. The others become parameters.
    """
    if not groups:
        return function
    grouped = {member for members in groups.values() for member in members}
    done: dict[Any, Any] = {}
    for term in unfused_terms(function):
        if term in groups:
            done[term] = _outline(groups[term], done, stays_inside)
        elif term not in grouped:
            done[term] = term if is_fused(term) else term.with_children([done[part] for part in term.children()])
    result: Function = done[function]
    return result


def _outline(members: list[Expr], done: Mapping[Any, Expr], stays_inside: _Test) -> Call:
    """A call of a new function that computes the last of `members`."""
    root, inside = members[-1], set(members)
    copies: dict[Any, Any] = {}
    inputs: list[Any] = []
    seen, stack = set(), [root]
    while stack:  # Left to right, so that inputs with effects are still evaluated in the same order.
        node = stack.pop()
        if node in seen or (isinstance(node, Constant) and stays_inside(node)):
            continue
        seen.add(node)
        if node in inside:
            stack += reversed(node.args if isinstance(node, Call) else node.children())  # type: ignore[arg-type]
        else:
            copies[node] = variable_for(f"p{len(inputs)}", without_values(node.checked_type))
            inputs.append(node)
    for member in members:
        copies[member] = member.with_children([copies.get(part, part) for part in member.children()])
    provenance = merge_provenance(member.provenance for member in members)
    params, result_type = [copies[each] for each in inputs], without_values(root.checked_type)
    fused = Function(params, copies[root], result_type, attrs={"Primitive": 1}, provenance=provenance)
    return Call(fused, [done[each] for each in inputs], provenance=provenance)

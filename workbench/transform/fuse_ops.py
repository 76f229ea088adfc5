"""Grouping operator calls into primitive functions, each of which can become one kernel."""

from collections.abc import Mapping
from typing import Any

from workbench.errors import PassError
from workbench.ir import Call, Constant, Expr, Function, IRModule, merge_provenance, without_values
from workbench.transform.fusion_groups import fusion_groups, is_inline
from workbench.transform.lets import variable_for
from workbench.transform.manager import Pass, PassContext, map_functions
from workbench.transform.purity import Purity
from workbench.transform.walk import is_fused, unfused_terms

_MAX_DEPTH = 256


class FuseOps(Pass):
    """Put each operator call in a function marked `Primitive`, with as many of its neighbours as can share a kernel.

    With `fuse_opt_level=0` each call is alone; -1 takes the context's level. The context's option
    `relay.FuseOps.max_depth` bounds a group's size.
    """

    def __init__(self, fuse_opt_level: int = -1) -> None:
        self.fuse_opt_level = fuse_opt_level

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        level = context.opt_level if self.fuse_opt_level == -1 else self.fuse_opt_level
        max_size = context.config.get("relay.FuseOps.max_depth", _MAX_DEPTH) if level else 1
        if not isinstance(max_size, int):
            raise PassError(f"relay.FuseOps.max_depth must be an integer, not {max_size!r}")
        purity = Purity(module)
        return map_functions(module, lambda name, function: _fuse(function, fusion_groups(function, purity, max_size)))


def _fuse(function: Function, groups: Mapping[Any, list[Expr]]) -> Function:
    grouped = {member for members in groups.values() for member in members}
    done: dict[Any, Any] = {}
    for term in unfused_terms(function):
        if term in groups:
            done[term] = _outline(groups[term], done)
        elif term not in grouped:
            done[term] = term if is_fused(term) else term.with_children([done[part] for part in term.children()])
    result: Function = done[function]
    return result


def _outline(members: list[Expr], done: Mapping[Any, Expr]) -> Call:
    """A call of a new function that computes the last of `members`."""
    root, inside = members[-1], set(members)
    copies: dict[Any, Any] = {}
    inputs: list[Any] = []
    seen, stack = set(), [root]
    while stack:  # Left to right, so that inputs with effects are still evaluated in the same order.
        node = stack.pop()
        if node in seen or (isinstance(node, Constant) and is_inline(node)):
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

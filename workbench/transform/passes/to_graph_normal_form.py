"""Conversion to graph normal form, in which shared nodes replace lets."""

from collections.abc import Callable, Mapping
from typing import Any

from workbench.ir import Atom, Binding, Expr, Function, Let, Schedule, use_counts
from workbench.transform.passes.dead_code import drop_dead_lets
from workbench.transform.purity import LocalPass, Purity
from workbench.transform.walk import is_alias, rebuild


class ToGraphNormalForm(LocalPass):
    """Convert to graph normal form: replace each let's variable by its value.

    A let stays if it orders an effect, changes a type, binds a recursive function or keeps work out of one.
    """

    opt_level = 1

    def rewrite_function(self, function: Function, purity: Purity) -> Function:
        function = drop_dead_lets(function, purity.is_removable)
        schedule, uses = Schedule(function), use_counts(function)
        used_in_loops = {each for loop in schedule.recursive_closures() for each in schedule.captures(loop)}
        originals: dict[Expr, Expr] = {}

        def visit(old: Expr, new: Expr) -> Expr:
            originals[new] = old
            return new

        def inlined(is_allowed: Callable[[Expr], bool]) -> Function:
            def bind(let: Let, value: Expr) -> Expr:
                is_cheap_there = isinstance(value, Atom | Function) or let.var not in used_in_loops
                is_inlined = uses[let.var] > 1 and is_alias(let) and is_cheap_there and is_allowed(let.value)
                return value if is_inlined else let.var

            result: Function = rebuild(function, visit, bind)
            return result

        result = inlined(lambda value: True)
        if purity.has_state and _effects(Schedule(result), originals, purity) != _effects(schedule, {}, purity):
            return inlined(purity.is_pure)
        return result


def _effects(schedule: Schedule, originals: Mapping[Any, Expr], purity: Purity) -> dict[Any, list[Expr]]:
    """The stateful steps of each block in order, all in terms of the original nodes."""
    found = {}
    for owner, blocks in schedule.blocks_of.items():
        for index, block in enumerate(blocks):
            steps = (originals.get(step, step) for step in block.steps if not isinstance(step, Binding))
            found[originals.get(owner, owner), index] = [step for step in steps if purity.is_stateful_step(step)]
    return found

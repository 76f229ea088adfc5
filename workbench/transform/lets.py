"""Giving steps a let each, in the order in which they run."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count, pairwise
from typing import Any

from workbench.ir import (
    Binding,
    Block,
    Call,
    Constructor,
    Expr,
    Function,
    If,
    Let,
    Match,
    Op,
    Schedule,
    Type,
    Var,
    without_values,
)
from workbench.transform.walk import is_alias, is_fused, unfused_steps


def variable_for(name: str, type_: Type | None) -> Var:
    return Var(name, type_ and without_values(type_), known_type=type_)


def chain_lets(bindings: Sequence[tuple[Var, Expr]], body: Expr, type_: Type | None = None) -> Expr:
    """`let v0 = e0; let v1 = e1; ...; body`."""
    type_ = type_ or body.known_type
    for variable, value in reversed(bindings):
        body = Let(variable, value, body, known_type=type_, provenance=variable.provenance or value.provenance)
    return body


def may_end_in_a_call(step: Expr) -> bool:
    """Whether binding this step at the end of a block could turn a loop into a deep recursion."""
    if isinstance(step, Call):
        return not isinstance(step.op, Op | Constructor) and not is_fused(step.op)
    return isinstance(step, If | Match)


def bind_steps(function: Function, should_bind: Callable[[Expr], bool]) -> Function:
    """`function` with each block as one chain of lets: those that it had, and one for each step that is chosen.

    A step that is not chosen may come to run later, so every stateful one must be.
    """
    schedule, numbers = Schedule(function), count()
    chains: dict[Block, list[tuple[Var, Expr]]] = defaultdict(list)
    values: dict[Any, Any] = {}
    own_let = {
        step: after.let
        for block in schedule.blocks
        for step, after in pairwise(block.steps)
        if isinstance(after, Binding) and after.let.value is step
    }

    def closed(block: Block, original: Expr) -> Expr:
        return chain_lets(chains.pop(block, ()), values.get(block.result, block.result), original.known_type)

    def rebuilt(step: Expr) -> Expr:
        parts = [values.get(part, part) for part in step.children()]
        blocks = schedule.blocks_of.get(step, [])
        if isinstance(step, Function):
            parts[-1] = step.body if step.is_primitive else closed(blocks[0], step.body)
        elif isinstance(step, If):
            parts[1:] = map(closed, blocks, (step.true_branch, step.false_branch))
        elif isinstance(step, Match):
            pairs = zip(step.clauses, blocks, strict=True)
            parts[1:] = [clause.with_children([clause.lhs, closed(block, clause.rhs)]) for clause, block in pairs]
        return step.with_children(parts)

    for block, step in unfused_steps(schedule):
        if isinstance(step, Binding):
            value = values.get(step.let.value, step.let.value)
            if value is not step.let.var:
                chains[block].append((step.let.var, value))
        elif isinstance(step, Let):
            values[step] = values.get(step.body, step.body)
        else:
            values[step] = new = rebuilt(step)
            stays_last = step is block.tail and (may_end_in_a_call(step) or isinstance(step, Function))
            if stays_last or is_fused(step) or not should_bind(step):
                continue
            let = own_let.get(step)
            if let and is_alias(let):
                values[step] = let.var
            elif let and isinstance(step, Function):  # It may be recursive, so it must stay its let's value.
                continue
            else:
                values[step] = variable_for(f"x{next(numbers)}", step.known_type)
            chains[block].append((values[step], new))
    result: Function = values[function]
    return result

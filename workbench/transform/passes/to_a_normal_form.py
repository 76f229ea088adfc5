"""Conversion to A-normal form."""

from typing import Any

from workbench.ir import Call, Constant, Expr, Function, IRModule, Term, get_op, substitute
from workbench.transform.lets import bind_steps
from workbench.transform.manager import FunctionPass, PassContext
from workbench.transform.walk import is_fused, unfused_terms


class ToANormalForm(FunctionPass):
    """Convert to A-normal form: bind each intermediate value and constant with a let, in evaluation order.

    A call, `if` or `match` at the end of a block stays there, so that a tail call is still one.
    """

    opt_level = 1

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        # The schedule does not place constants, so each is wrapped in a `copy` until it has its let.
        done: dict[Term, Any] = {}
        wrapped: dict[Expr, Expr] = {}
        for term in unfused_terms(function):
            if isinstance(term, Constant):
                done[term] = Call(get_op("copy"), [term], known_type=term.known_type, provenance=term.provenance)
                wrapped[done[term]] = term
            else:
                done[term] = term if is_fused(term) else term.with_children([done[part] for part in term.children()])
        bound: Function = substitute(bind_steps(done[function], lambda step: True), wrapped)
        return bound

"""A let for every step."""

from workbench.ir import Function, IRModule
from workbench.transform.lets import bind_steps
from workbench.transform.manager import FunctionPass, PassContext


class ToANormalForm(FunctionPass):
    """Bind each step to a variable, in the order in which the steps run, so that every operand is an atom.

    A call, `if` or `match` at the end of a block stays there, so that a tail call is still one.
    """

    opt_level = 1

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        return bind_steps(function, lambda step: True)

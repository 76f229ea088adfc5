"""Replacing the operators that are defined through others by their definitions."""

from collections.abc import Callable, Iterable
from typing import Any

from workbench.analysis.annotate import retyped
from workbench.ir import Call, Expr, Function, IRModule, Op, all_ops, post_order, rewrite
from workbench.op.expansion import expand
from workbench.op.static_forms import static_form
from workbench.transform.manager import PassContext
from workbench.transform.purity import LocalPass, Purity, unless_sizes_clash
from workbench.transform.walk import rebuild


def _replace_calls(
    function: Function, purity: Purity, replacement: Callable[[Call], Expr | None], walk: Callable[..., Any] = rebuild
) -> Function:
    def visit(old: Expr, new: Expr) -> Expr:
        found = replacement(new) if isinstance(new, Call) else None
        if found is None or not purity.may_move(old):  # A definition may drop an operand, or use it out of turn.
            return new
        return found

    result: Function = walk(function, visit)
    return result


class ExpandOperators(LocalPass):
    """Replace each operator that has a definition in other operators by it, except those named in `keep`.

    It also works inside fused and external functions, which the VM has to compile like any other.
    """

    def __init__(self, keep: Iterable[str] = ()) -> None:
        self.keep = tuple(sorted([keep] if isinstance(keep, str) else keep))

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        purity = Purity(module)
        functions = {
            name: purity.rewrite_safely(function, lambda each: self.rewrite_function(each, purity))
            for name, function in module.functions.items()
        }
        return module if functions == module.functions else module.with_functions(functions)

    def rewrite_function(self, function: Function, purity: Purity) -> Function:
        if not any(term.definition.expansion for term in post_order(function) if type(term) is Op):
            return function
        return _replace_calls(function, purity, lambda call: expand(call, self.keep), rewrite)


class LowerQnn(LocalPass):
    """Replace the `qnn.*` operators by the integer and float arithmetic that defines them."""

    def rewrite_function(self, function: Function, purity: Purity) -> Function:
        keep = {op.name for op in all_ops() if not op.name.startswith("qnn.")}
        return _replace_calls(function, purity, lambda call: expand(call, keep))


class DynamicToStatic(LocalPass):
    """Replace a `dyn.*` operator by its static form, if its computed operands are known."""

    opt_level = 2

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        return unless_sizes_clash(module, super().transform_module(module, context))

    def rewrite_function(self, function: Function, purity: Purity) -> Function:
        return _replace_calls(function, purity, lambda call: (twin := static_form(retyped(call))) and retyped(twin))

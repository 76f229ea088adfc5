"""Turning a function into one that also gives its gradients."""

from typing import Any, Literal

from workbench.analysis import infer_types
from workbench.analysis.call_graph import reachable_functions
from workbench.errors import PassError
from workbench.ir import Expr, Function, GlobalVar, IRModule, TensorType, TupleType, as_module, types_within
from workbench.transform.autodiff.first_order import first_obstacle, first_order
from workbench.transform.autodiff.higher_order import higher_order
from workbench.transform.autodiff.rules import RULES
from workbench.transform.manager import Pass, PassContext
from workbench.transform.passes.defuse_ops import DefuseOps
from workbench.transform.passes.expand_operators import ExpandOperators
from workbench.transform.passes.partial_evaluate import PartialEvaluate
from workbench.transform.passes.simplify_inference import SimplifyInference
from workbench.transform.passes.to_graph_normal_form import ToGraphNormalForm

Mode = Literal["higher_order", "first_order"]


class Gradient(Pass):
    """Make `main` return its result together with a tuple of the gradients with respect to its parameters.

    Of a tuple result, the higher-order mode differentiates only the first field, as Relay does.
    """

    is_exact = keeps_results = False

    def __init__(self, mode: Mode = "higher_order") -> None:
        self.mode = _checked(mode)

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        function, added = _differentiated(module, module.get_global_var("main").name_hint, self.mode)
        # Whatever called `main` would no longer type.
        kept = [name for name in module.functions if "main" not in reachable_functions(module, [name])]
        result = module.with_functions({name: module.functions[name] for name in kept})
        result.update(added)
        result["main"] = function
        return result


class FirstOrderGradient(Gradient):
    """`Gradient` for a plain dataflow graph. Its result has no closures or references."""

    def __init__(self) -> None:
        super().__init__("first_order")


def gradient(expr: Expr, mod: IRModule | None = None, mode: Mode = "higher_order") -> Function:
    """A function of the same parameters that gives `(result, gradients)`, where the gradients are of the result's sum.

    Of a tuple result, the higher-order mode differentiates only the first field, as Relay does.
    `expr` is a function, or a global of `mod`. As in Relay, the new globals that the result calls are added to `mod`.
    """
    module = IRModule() if mod is None else mod.snapshot()
    if isinstance(expr, GlobalVar):
        name = module.get_global_var(expr.name_hint).name_hint
    else:
        name = "differentiated" + "_" * max(map(len, module.functions), default=0)
        module[name] = as_module(expr)["main"]
    function, added = _differentiated(module, name, _checked(mode))
    if mod is not None:
        mod.update(added)
    return function


def _checked(mode: Any) -> Mode:
    if mode not in ("higher_order", "first_order"):
        raise PassError(f'the mode of a gradient is "higher_order" or "first_order", not {mode!r}')
    return mode  # type: ignore[no-any-return]


def _differentiated(module: IRModule, name: str, mode: Mode) -> tuple[Function, IRModule]:
    reached, taken = reachable_functions(module, [name]), set(module.functions)
    # Without their attributes, or the passes would leave fused and external functions as they are.
    plain = {each: function.replace(attrs=None) for each, function in module.functions.items() if each in reached}
    module = infer_types(module.with_functions(plain))
    signature: Any = module[GlobalVar(name)].checked_type
    for type_ in (*signature.arg_types, signature.ret_type):
        if not all(isinstance(part, TensorType | TupleType) for part in types_within(type_)):
            raise PassError(
                f"a gradient is of a function from tensors to tensors, or tuples of them; {type_} is neither"
            )
    keep = [each for each in RULES if not each.startswith("nn.conv")]  # A depthwise weight may need its plain form.
    step: Pass
    for step in (DefuseOps(), SimplifyInference(), ExpandOperators(keep)):
        module = infer_types(step.unchecked(module))
    if mode == "higher_order":
        return higher_order(module, name, taken)
    for step in (ToGraphNormalForm(), PartialEvaluate(), ToGraphNormalForm()):
        if first_obstacle(module.functions[name]):
            module = infer_types(step.unchecked(module))
    return first_order(module.functions[name]), IRModule()

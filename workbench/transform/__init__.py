"""The pass manager, the passes, and the language of rewrite rules."""

from types import SimpleNamespace
from typing import Any

from workbench.op.builders import BUILDERS
from workbench.transform.catalogue import built_in_passes
from workbench.transform.decorators import function_pass, module_pass
from workbench.transform.manager import (
    FunctionPass,
    Pass,
    PassContext,
    Sequential,
)
from workbench.transform.passes.combine_parallel_dense import CombineParallelDense
from workbench.transform.passes.common_subexpr import EliminateCommonSubexpr
from workbench.transform.passes.dead_code import DeadCodeElimination
from workbench.transform.passes.defuse_ops import DefuseOps
from workbench.transform.passes.expand_operators import DynamicToStatic, ExpandOperators, LowerQnn
from workbench.transform.passes.fold_constant import FoldConstant
from workbench.transform.passes.fold_scale_axis import FoldScaleAxis
from workbench.transform.passes.fuse_ops import FuseOps
from workbench.transform.passes.gradient import FirstOrderGradient, Gradient, gradient
from workbench.transform.passes.infer_type import InferType
from workbench.transform.passes.inline import Inline
from workbench.transform.passes.lambda_lift import LambdaLift
from workbench.transform.passes.partial_evaluate import PartialEvaluate
from workbench.transform.passes.remove_unused_functions import RemoveUnusedFunctions
from workbench.transform.passes.simplify_expr import SimplifyExpr
from workbench.transform.passes.simplify_inference import SimplifyInference
from workbench.transform.passes.to_a_normal_form import ToANormalForm
from workbench.transform.passes.to_graph_normal_form import ToGraphNormalForm
from workbench.transform.patterns import ExprPattern, is_constant, is_op, is_tuple, is_tuple_get_item, is_var, wildcard
from workbench.transform.pipeline import default_pipeline
from workbench.transform.rewriting import Rewrite, RulePass
from workbench.transform.rules import Rule, rule

__all__ = [
    "CombineParallelDense",
    "DeadCodeElimination",
    "DefuseOps",
    "DynamicToStatic",
    "EliminateCommonSubexpr",
    "ExpandOperators",
    "ExprPattern",
    "FirstOrderGradient",
    "FoldConstant",
    "FoldScaleAxis",
    "FunctionPass",
    "FuseOps",
    "Gradient",
    "InferType",
    "Inline",
    "LambdaLift",
    "LowerQnn",
    "PartialEvaluate",
    "Pass",
    "PassContext",
    "RemoveUnusedFunctions",
    "Rewrite",
    "Rule",
    "RulePass",
    "Sequential",
    "SimplifyExpr",
    "SimplifyInference",
    "ToANormalForm",
    "ToGraphNormalForm",
    "default_pipeline",
    "function_pass",
    "gradient",
    "is_constant",
    "is_op",
    "is_tuple",
    "is_tuple_get_item",
    "is_var",
    "module_pass",
    "rule",
    "wildcard",
]

# Relay's names for lowering the quantised dialect: `relay.qnn.transform.CanonicalizeOps()`.
_qnn_passes: Any = SimpleNamespace(CanonicalizeOps=LowerQnn, Legalize=InferType)
BUILDERS["qnn.transform"] = _qnn_passes


def __getattr__(name: str) -> Any:
    """Finds a pass whose file is in `passes/` but that `__all__` does not list. Such a pass is not public."""
    if name not in built_in_passes():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return built_in_passes()[name]

"""The pass manager, the passes, and the language of rewrite rules."""

from workbench.transform.combine_parallel_dense import CombineParallelDense
from workbench.transform.common_subexpr import EliminateCommonSubexpr
from workbench.transform.dead_code import DeadCodeElimination
from workbench.transform.fold_constant import FoldConstant
from workbench.transform.fold_scale_axis import FoldScaleAxis
from workbench.transform.fuse_ops import FuseOps
from workbench.transform.inline import Inline
from workbench.transform.lambda_lift import LambdaLift
from workbench.transform.manager import (
    FunctionPass,
    InferType,
    Pass,
    PassContext,
    Sequential,
    function_pass,
    module_pass,
)
from workbench.transform.partial_evaluate import PartialEvaluate
from workbench.transform.patterns import ExprPattern, is_constant, is_op, is_tuple, is_tuple_get_item, is_var, wildcard
from workbench.transform.pipeline import default_pipeline
from workbench.transform.remove_unused_functions import RemoveUnusedFunctions
from workbench.transform.rewriting import Rewrite, RulePass
from workbench.transform.rules import Rule, rule
from workbench.transform.simplify_expr import SimplifyExpr
from workbench.transform.simplify_inference import SimplifyInference
from workbench.transform.to_a_normal_form import ToANormalForm
from workbench.transform.to_graph_normal_form import ToGraphNormalForm

__all__ = [
    "CombineParallelDense",
    "DeadCodeElimination",
    "EliminateCommonSubexpr",
    "ExprPattern",
    "FoldConstant",
    "FoldScaleAxis",
    "FunctionPass",
    "FuseOps",
    "InferType",
    "Inline",
    "LambdaLift",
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
    "is_constant",
    "is_op",
    "is_tuple",
    "is_tuple_get_item",
    "is_var",
    "module_pass",
    "rule",
    "wildcard",
]

"""The passes that run before a program is compiled."""

from workbench.transform.manager import Pass
from workbench.transform.passes.common_subexpr import EliminateCommonSubexpr
from workbench.transform.passes.dead_code import DeadCodeElimination
from workbench.transform.passes.expand_operators import ExpandOperators
from workbench.transform.passes.fold_constant import FoldConstant
from workbench.transform.passes.fold_scale_axis import FoldScaleAxis
from workbench.transform.passes.fuse_ops import FuseOps
from workbench.transform.passes.simplify_expr import SimplifyExpr
from workbench.transform.passes.simplify_inference import SimplifyInference


def default_pipeline() -> list[Pass]:
    """A new list of the default passes. All are exact, except that folding a batch norm changes rounding.

    It keeps every global function, since any may be invoked, and ends with `FuseOps`.
    """
    return [
        SimplifyInference(keep=["nn.layer_norm", "nn.instance_norm", "nn.group_norm"]),
        ExpandOperators(keep=["annotation.stop_fusion"]),
        FoldConstant(),
        DeadCodeElimination(),
        FoldScaleAxis(constants_only=True),
        SimplifyExpr(exact_only=True),
        EliminateCommonSubexpr(),
        FuseOps(),
    ]

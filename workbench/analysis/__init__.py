"""Questions about programs: equality, variables, types, effects and cost."""

from workbench.analysis.cost import Cost, node_cost, op_counts, opaque_ops, total_cost
from workbench.analysis.coverage import unmatched_cases
from workbench.analysis.effects import Effects
from workbench.analysis.infer import infer_types
from workbench.analysis.kinds import check_kind
from workbench.analysis.specialize import specialize
from workbench.analysis.variables import (
    all_type_vars,
    all_vars,
    bound_type_vars,
    bound_vars,
    free_type_vars,
    well_formed,
)
from workbench.ir.equality import alpha_equal, assert_alpha_equal, assert_graph_equal, graph_equal, structural_hash
from workbench.ir.scopes import free_vars
from workbench.ir.traversal import post_order_visit

__all__ = [
    "Cost",
    "Effects",
    "all_type_vars",
    "all_vars",
    "alpha_equal",
    "assert_alpha_equal",
    "assert_graph_equal",
    "bound_type_vars",
    "bound_vars",
    "check_kind",
    "free_type_vars",
    "free_vars",
    "graph_equal",
    "infer_types",
    "node_cost",
    "op_counts",
    "opaque_ops",
    "post_order_visit",
    "specialize",
    "structural_hash",
    "total_cost",
    "unmatched_cases",
    "well_formed",
]

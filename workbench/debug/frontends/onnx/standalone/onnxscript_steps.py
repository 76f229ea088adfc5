"""onnxscript's optimiser, by pass and by set of rewrite rules, in the order of its `optimize`."""

from typing import Any

import onnx
import onnx_ir
from onnx_ir.passes import common
from onnxscript import optimizer, rewriter


def rule_sets() -> dict[str, list[Any]]:
    """The default rules, by the module that defines them."""
    sets: dict[str, list[Any]] = {}
    for rule in rewriter._DEFAULT_REWRITE_RULES:
        module = rule._replacement_pattern._function.__module__
        sets.setdefault("rules." + module.rpartition(".")[2].lstrip("_"), []).append(rule)
    return sets


def default_steps() -> list[str]:
    repeated = ["FoldConstants", *rule_sets(), "RemoveUnusedNodes", "RemoveUnusedFunctions", "RemoveUnusedOpsets"]
    final = ["LiftConstantsToInitializers", "LiftSubgraphInitializersToMainGraph", "DeduplicateInitializers"]
    return ["Inline", *repeated, *repeated, *final, "CommonSubexpressionElimination", "OutputFix", "NameFix"]


all_steps = default_steps


def apply_step(model: onnx.ModelProto, step: str) -> onnx.ModelProto:
    graph = onnx_ir.serde.deserialize_model(model)
    if step == "FoldConstants":
        optimizer.fold_constants(graph, onnx_shape_inference=True)
    elif step == "LiftConstantsToInitializers":
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(graph)
    elif step in rule_sets():
        rewriter.RewritePass(rule_sets()[step])(graph)
    else:
        getattr(common, f"{step}Pass")()(graph)
    result: onnx.ModelProto = onnx_ir.serde.serialize_model(graph)
    return result

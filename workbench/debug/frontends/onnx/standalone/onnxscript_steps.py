"""onnxscript's optimiser, by pass and by set of rewrite rules. A step that is on is so in every round."""

from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import onnx
import onnx_ir
from onnxscript import optimizer, rewriter


def default_steps(options: dict[str, Any]) -> list[str]:
    """The names in the pipeline that `optimize` builds, in order."""
    pipelines = []

    def note(pipeline: Any, model: Any) -> Any:
        pipelines.append(pipeline)
        return onnx_ir.passes.PassResult(model, False)

    with patch.object(onnx_ir.passes.Sequential, "call", note):
        optimizer.optimize(onnx.ModelProto(), **options)
    return list(dict.fromkeys(_names(pipelines[0])))


def all_steps(options: dict[str, Any]) -> list[str]:
    return default_steps(options)


def call_for(steps: list[str], options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if set(steps).issuperset(default_steps(options)):
        return "run_onnxscript", options
    return "run_onnxscript_partly", {"only": steps, **options}


def _names(step: Any) -> Iterator[str]:
    if isinstance(step, onnx_ir.passes.Sequential):
        yield from (name for each in step.passes for name in _names(each))
    elif isinstance(step, rewriter.RewritePass):
        modules = (rule._replacement_pattern._function.__module__ for rule in step.rules.rules)
        yield from ("rules." + module.rpartition(".")[2].lstrip("_") for module in modules)
    else:
        yield type(step).__name__.removesuffix("Pass")

"""onnxslim, by optimisation and by fusion pattern. `load` is what it does with all of them switched off."""

from typing import Any
from unittest.mock import patch

import onnx
import onnxslim
from onnxslim.argparser import OnnxSlimKwargs
from onnxslim.core import optimization
from onnxslim.core.optimization import OptimizationSettings
from onnxslim.core.pattern.registry import get_fusion_patterns

_FUSION = "graph_fusion"


def default_steps(options: dict[str, Any]) -> list[str]:
    if unknown := options.keys() - OnnxSlimKwargs.__annotations__.keys():  # `slim` would ignore it.
        raise TypeError(f"there is no option {min(unknown)}; there are: {', '.join(OnnxSlimKwargs.__annotations__)}")
    steps = ["load"] if options.get("no_shape_infer") else ["load", "shape_inference"]
    patterns = [f"{_FUSION}.{each}" for each in get_fusion_patterns(options.get("skip_fusion_patterns"))]
    for name in OptimizationSettings.keys():  # noqa: SIM118 (it is no dict)
        if name not in (options.get("skip_optimizations") or ()):
            steps += patterns if name == _FUSION else [name]
    return steps


def all_steps(options: dict[str, Any]) -> list[str]:
    return [*default_steps(options), *_groups(options)]


def call_for(steps: list[str], options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    groups = _groups(options)
    on = {each for step in steps for each in groups.get(step, [step])}
    if on.issuperset(default_steps(options)[1:]):
        return "run_onnxslim", options
    names, kinds = OptimizationSettings.keys(), {step.partition(".")[0] for step in on}
    switches: dict[str, Any] = {"skip_optimizations": [name for name in names if name not in kinds]}
    if _FUSION in kinds:
        switches["skip_fusion_patterns"] = [name for name in get_fusion_patterns(None) if f"{_FUSION}.{name}" not in on]
    return "run_onnxslim", {**options, **switches, "no_shape_infer": "shape_inference" not in on}


def run_and_report(model: onnx.ModelProto, options: dict[str, Any]) -> tuple[onnx.ModelProto, set[str]]:
    """The optimised model, and the fusion patterns that matched nowhere."""
    with patch.object(optimization, "logger") as log:
        result = onnxslim.slim(model, **options)
    said = {call.args[0] for call in log.debug.call_args_list}
    patterns = list(get_fusion_patterns(options.get("skip_fusion_patterns")))[1:]  # The first brings a clean-up too.
    return result, {f"{_FUSION}.{name}" for name in patterns if f"matched pattern {name}" not in said}


def _groups(options: dict[str, Any]) -> dict[str, list[str]]:
    """`through.X` is all the steps up to the last of X."""
    steps = default_steps(options)
    return {f"through.{step.partition('.')[0]}": steps[: index + 1] for index, step in enumerate(steps) if index > 1}

"""onnxslim, with one optimisation or one fusion pattern switched on at a time.

Some faults need two optimisations in one run, so the steps named `through.X` then run all of them up to X.
"""

import onnx
import onnxslim
from onnxslim.core.optimization import OptimizationSettings
from onnxslim.core.pattern.registry import get_fusion_patterns


def all_steps() -> list[str]:
    names, steps = OptimizationSettings.keys(), ["shape_inference"]
    for name in names:
        steps += [f"{name}.{pattern}" for pattern in get_fusion_patterns(None)] if name == "graph_fusion" else [name]
    return [*steps, *(f"through.{name}" for name in names[1:])]


default_steps = all_steps


def apply_step(model: onnx.ModelProto, step: str) -> onnx.ModelProto:
    names, (name, _, detail) = OptimizationSettings.keys(), step.partition(".")
    enabled = names[: names.index(detail) + 1] if name == "through" else [name]
    other_patterns = [each for each in get_fusion_patterns(None) if each != detail]
    result: onnx.ModelProto = onnxslim.slim(
        model,
        skip_optimizations=[each for each in names if each not in enabled],
        skip_fusion_patterns=None if name == "through" else other_patterns,
        no_shape_infer=name not in ("shape_inference", "through"),
    )
    return result

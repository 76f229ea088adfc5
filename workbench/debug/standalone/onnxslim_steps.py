"""onnxslim, with one optimisation or one fusion pattern switched on at a time, and then all together."""

import onnx
import onnxslim
from onnxslim.core.optimization import OptimizationSettings
from onnxslim.core.pattern.registry import get_fusion_patterns


def all_steps() -> list[str]:
    steps = ["shape_inference"]
    for name in OptimizationSettings.keys():  # noqa: SIM118 (it is no dict)
        steps += [f"{name}.{pattern}" for pattern in get_fusion_patterns(None)] if name == "graph_fusion" else [name]
    return [*steps, "together"]


default_steps = all_steps


def apply_step(model: onnx.ModelProto, step: str) -> onnx.ModelProto:
    name, _, pattern = step.partition(".")
    options = {
        "skip_optimizations": [each for each in OptimizationSettings.keys() if each != name],  # noqa: SIM118
        "skip_fusion_patterns": [each for each in get_fusion_patterns(None) if each != pattern],
        "no_shape_infer": name != "shape_inference",
    }
    result: onnx.ModelProto = onnxslim.slim(model, **({} if step == "together" else options))
    return result

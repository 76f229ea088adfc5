"""ONNX Runtime's graph optimiser, level by level."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime


def all_steps() -> list[str]:
    return ["basic", "extended", "all"]


default_steps = all_steps


def apply_step(model: onnx.ModelProto, step: str) -> onnx.ModelProto:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{step.upper()}")
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)

"""Running a saved model for the `repro.py` of another format. It needs only ONNX Runtime."""

import os
from pathlib import Path
from typing import Any


def run_onnx_file(path: Path, inputs: list[Any]) -> Any:
    """On inputs by position, with ONNX Runtime's optimisations off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    return session.run(None, {each.name: value for each, value in zip(session.get_inputs(), inputs, strict=True)})

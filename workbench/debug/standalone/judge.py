"""Running a model in ONNX Runtime with its optimisations off."""

from typing import Any

import onnx
import onnxruntime


def open_session(model: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run_model(model: onnx.ModelProto, inputs: dict[str, Any] | None) -> tuple[str, Any]:
    """One of ("returns", outputs), ("fails", reason) and ("does not load", reason). Without inputs, it only loads."""
    try:
        session = open_session(model)
    except Exception as error:
        return "does not load", str(error)
    if inputs is None:
        return "returns", ()
    try:
        return "returns", tuple(session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()}))
    except Exception as error:
        return "fails", str(error)

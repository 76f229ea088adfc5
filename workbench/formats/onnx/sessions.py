"""ONNX Runtime sessions."""

from typing import Any

from workbench.extras import import_extra


def plain_options() -> Any:
    """One thread, no optimisation and no log, so that a session computes just what its model says."""
    runtime = import_extra("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def open_session(model: Any, options: Any = None) -> Any:
    session = import_extra("onnxruntime").InferenceSession
    return session(model.SerializeToString(), options or plain_options(), providers=["CPUExecutionProvider"])

"""Running a model in ONNX Runtime with its optimisations off."""

from typing import Any

import numpy as np


def open_session(model: bytes, config: dict[str, str] | None = None) -> Any:
    """A session, or the text of the reason why there is none."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, value)
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        return str(error)


def run_session(session: Any, inputs: dict[str, Any] | None) -> tuple[str, Any]:
    """One of ("returns", outputs), ("fails", reason) and ("does not load", reason). Without inputs, it only loads."""
    if isinstance(session, str):
        return "does not load", session
    if inputs is None:
        return "returns", ()
    taken = {each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())}
    feed = {name: value for name, value in inputs.items() if name in taken}
    feed |= {
        name: np.array(x, object if x.dtype.kind == "U" else None, order="C")
        for name, x in feed.items()
        if hasattr(x, "dtype")
    }
    try:
        return "returns", tuple(session.run(None, feed))
    except Exception as error:
        return "fails", str(error)

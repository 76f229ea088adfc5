"""The worker's side: models arrive and leave serialised, and a session is kept for the next run."""

import functools
import runpy
from pathlib import Path
from typing import Any

import onnx

_script = functools.cache(runpy.run_path)
_sessions: dict[str, Any] = {}
_SESSIONS_KEPT = 2  # The two sides of a step.


def on_model(function: Any, data: bytes, *args: Any) -> Any:
    model = onnx.load_from_string(data)
    result = (_script(function[0])[function[1]] if isinstance(function, tuple) else function)(model, *args)
    if result is not None and not isinstance(result, onnx.ModelProto):
        return result
    changed = (model if result is None else result).SerializeToString()
    return None if changed == data else changed


def run_kept(key: str, data: bytes | None, inputs: dict[str, Any] | None) -> tuple[str, Any] | None:
    """As `run_model` does. None if the model is not known by this key, and so must be sent."""
    judge = _script(str(Path(__file__).with_name("judge.py")))
    if key not in _sessions and data is None:
        return None
    session = _sessions.pop(key, None)
    for stale in list(_sessions)[: 1 - _SESSIONS_KEPT]:
        del _sessions[stale]
    _sessions[key] = judge["open_session"](data) if session is None else session
    outcome: tuple[str, Any] = judge["run_session"](_sessions[key], inputs)
    return outcome

"""The worker's side: models arrive and leave serialised, and a session is kept for the next run."""

import functools
import hashlib
import runpy
from pathlib import Path
from typing import Any

import onnx

_script = functools.cache(runpy.run_path)
_given: dict[str, bytes] = {}  # One model, on which every step of a run starts.
_sessions: dict[str, Any] = {}
_SESSIONS_KEPT = 2  # The two sides of a step.


def on_model(function: Any, data: bytes) -> Any:
    model = onnx.load_from_string(data)
    result = function(model)
    if result is not None and not isinstance(result, onnx.ModelProto):
        return result
    return (model if result is None else result).SerializeToString()


def optimise(key: str, data: bytes | None, name: str, options: dict[str, Any], known: bytes) -> bytes | bool:
    """The result of an entry point, or True if its digest is `known`. False if the model must be sent."""
    if data is not None:
        _given.clear()
        _given[key] = data
    if key not in _given:
        return False
    entry_point = _script(str(Path(__file__).with_name("entry_points.py")))[name]
    result = entry_point(onnx.load_from_string(_given[key]), **options)
    if not isinstance(result, onnx.ModelProto):
        raise TypeError("the optimiser returned no model")
    changed = result.SerializeToString()
    return hashlib.sha256(changed).digest() == known or changed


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

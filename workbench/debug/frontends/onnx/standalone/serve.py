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


def _sibling(name: str) -> dict[str, Any]:
    return _script(str(Path(__file__).with_name(f"{name}.py")))


def optimise(key: str, data: bytes | None, name: str, options: dict[str, Any], known: set[bytes]) -> Any:
    """The digest of an entry point's result, and that result unless it is `known`. None if the model must be sent."""
    if data is not None:
        _given.clear()
        _given[key] = data
    if key not in _given:
        return None
    lending, is_runtime = _sibling("lending"), name == "run_onnxruntime"
    if is_runtime:
        options = {**options, "config": {**options.get("config", {}), **lending["session_config"](_given[key])}}

    def call(model: onnx.ModelProto) -> onnx.ModelProto:
        if not isinstance(result := _sibling("entry_points")[name](model, **options), onnx.ModelProto):
            raise TypeError("the optimiser returned no model")
        return result

    changed: bytes = lending["through"](call, _given[key], as_loaded=not is_runtime)
    digest = hashlib.sha256(changed).digest()
    return digest, None if digest in known else changed


def run_kept(key: str, data: bytes | None, inputs: dict[str, Any] | None) -> tuple[str, Any] | None:
    """As `run_model` does. None if the model is not known by this key, and so must be sent."""
    judge = _sibling("judge")
    if key not in _sessions and data is None:
        return None
    session = _sessions.pop(key, None)
    for stale in list(_sessions)[: 1 - _SESSIONS_KEPT]:
        del _sessions[stale]
    if session is None:
        session = judge["open_session"](data, _sibling("lending")["session_config"](data))
    _sessions[key] = session
    outcome: tuple[str, Any] = judge["run_session"](_sessions[key], inputs)
    return outcome

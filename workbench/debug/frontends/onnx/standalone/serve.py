"""The worker's side: models arrive and leave serialised, and a session is kept for the next run."""

import functools
import hashlib
import os
import runpy
from pathlib import Path
from typing import Any

import onnx

_script = functools.cache(runpy.run_path)
_given: dict[str, bytes] = {}  # One model, on which every step of a run starts.
_sessions: dict[str, Any] = {}
_REPORTING = {"run_onnxruntime": "onnxruntime_steps", "run_onnxslim": "onnxslim_steps"}  # They say what was idle.
_SESSIONS_KEPT = 2  # The two sides of a step.


def _sibling(name: str) -> dict[str, Any]:
    return _script(str(Path(__file__).with_name(f"{name}.py")))


def optimise(key: str, data: bytes | None, name: str, options: dict[str, Any], known: set[bytes]) -> Any:
    """Call an entry point on the model with this key. None if that model is not known, and so must be sent.

    It gives the digest of the result, the result unless that digest is `known`, and the steps that changed nothing.
    """
    if data is not None:
        _given.clear()
        _given[key] = data
    if key not in _given:
        return None
    lending, is_runtime, idle = _sibling("lending"), name == "run_onnxruntime", None
    if is_runtime:
        options = {**options, "config": {**options.get("config", {}), **lending["session_config"](_given[key])}}

    def call(model: onnx.ModelProto) -> onnx.ModelProto:
        nonlocal idle
        if name in _REPORTING:
            result, idle = _sibling(_REPORTING[name])["run_and_report"](model, options)
        else:
            result = _sibling("entry_points")[name](model, **options)
        if not isinstance(result, onnx.ModelProto):
            raise TypeError("the optimiser returned no model")
        return result

    spills: list[str] = []
    try:
        changed: bytes = lending["through"](call, _given[key], as_loaded=not is_runtime, on_spill=spills.append)
    except Exception as error:
        raise _root_cause(error) from None
    digest = _digest(changed, spills)
    if digest not in known:
        return digest, changed, idle
    for path in spills:
        os.unlink(path)
    return digest, None, idle


def _root_cause(error: BaseException) -> BaseException:
    """onnxscript wraps every error in one that names only its pass manager."""
    return _root_cause(error.__cause__) if error.__cause__ else error


def _digest(model: bytes, spills: list[str]) -> bytes:
    """A temporary file of new weights counts by its contents, since its name is another in each run."""
    for path in spills:
        with open(path, "rb") as file:
            model = model.replace(os.fsencode(Path(path).name), hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(model).digest()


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

"""The worker's side: models arrive and leave serialised, and a session is kept for the next run."""

import functools
import hashlib
import os
import re
import runpy
import tempfile
from pathlib import Path
from typing import Any

import onnx

_script = functools.cache(runpy.run_path)
_given: dict[str, bytes] = {}  # Only the latest model, since every step of a run starts from the same one.
_sessions: dict[str, Any] = {}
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
    is_runtime, idle, spills = name == "run_onnxruntime", None, list[str]()

    def call(model: onnx.ModelProto) -> onnx.ModelProto:
        nonlocal idle
        if is_runtime:
            result, idle = _through_onnxruntime(model, options, spills)
        elif name == "run_onnxslim":
            result, idle = _sibling("onnxslim_steps")["run_and_report"](model, options)
        else:
            result = _sibling("entry_points")[name](model, **options)
        if not isinstance(result, onnx.ModelProto):
            raise TypeError("the optimiser returned no model")
        return result

    is_wanted = False
    try:
        changed = _sibling("lending")["through"](call, _given[key], as_loaded=not is_runtime, on_spill=spills.append)
        is_wanted = (digest := _digest(changed, spills)) not in known
        return digest, changed if is_wanted else None, idle
    except Exception as error:
        raise _root_cause(error) from None
    finally:
        for path in () if is_wanted else spills:
            os.unlink(path)


def _through_onnxruntime(model: onnx.ModelProto, options: dict[str, Any], spills: list[str]) -> Any:
    """It keeps unchanged weights as references. If the changed ones fit in no message, it writes all to a file."""
    lending, run = _sibling("lending"), _sibling("onnxruntime_steps")["run_and_report"]
    config = {**options.get("config", {}), **lending["session_config"](model)}
    try:
        return run(model, {**options, "config": config})
    except Exception as error:
        if not re.search("protobuf serialization failed|2 ?GB", str(error), re.IGNORECASE):
            raise
    descriptor, path = tempfile.mkstemp(prefix=lending["SPILLED"])
    os.close(descriptor)
    spills.append(path)
    # The name is relative to the optimised model, which is written to a temporary folder beside the file.
    config["session.optimized_model_external_initializers_file_name"] = f"../{Path(path).name}"
    result, idle = run(model, {**options, "config": config})
    lending["lend_external"](result, os.path.realpath(path))
    return result, idle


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
    """As `judge.run_session`, on the model with this key. None if that model is not known, and so must be sent."""
    judge = _sibling("judge")
    if key not in _sessions and data is None:
        return None
    session = _sessions.pop(key, None)
    for stale in list(_sessions)[: 1 - _SESSIONS_KEPT]:
        del _sessions[stale]
    if session is None:
        assert data is not None
        session = judge["open_session"](data, _sibling("lending")["session_config"](onnx.load_from_string(data)))
    _sessions[key] = session
    outcome: tuple[str, Any] = judge["run_session"](_sessions[key], inputs)
    return outcome

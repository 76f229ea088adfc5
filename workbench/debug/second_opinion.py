"""Asking ONNX's checker and ONNX Runtime about the models themselves, so that our own import accuses no one."""

import importlib.util
from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.debug.stored_model import StoredModel
from workbench.debug.worker import WorkerError, call_in_worker
from workbench.wording import first_line


class Outcome(NamedTuple):
    status: str
    """One of "returns", "fails" and "does not load"."""
    detail: Any
    """The outputs, or else the reason."""


def has_runtime() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def run_in_runtime(model: StoredModel, inputs: Mapping[str, Any] | None = None) -> Outcome:
    if model.is_too_large:
        return Outcome("does not load", "it is over 2 GiB")
    try:
        return Outcome(*call_in_worker(("judge", "run_model"), model.restore().SerializeToString(), inputs))
    except WorkerError as error:
        return Outcome("does not load" if inputs is None else "fails", str(error))


def checker_complaint(model: StoredModel) -> str | None:
    import onnx

    if model.is_too_large:
        return None
    try:
        onnx.checker.check_model(model.restore(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return first_line(str(error))
    return None

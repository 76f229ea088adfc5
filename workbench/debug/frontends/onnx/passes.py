"""Functions on ONNX models, as passes."""

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from workbench.debug.frontend import NativePass, NotApplicable
from workbench.debug.frontends.onnx.stored_model import StoredModel, stored_model
from workbench.debug.frontends.onnx.worker import STANDALONE, call_on_model
from workbench.debug.reduction.repro import ScriptWriter
from workbench.debug.snapshot import Snapshot
from workbench.errors import PassError
from workbench.transform import Pass

if TYPE_CHECKING:
    from onnx import ModelProto

_serialised: "WeakKeyDictionary[StoredModel, bytes]" = (
    WeakKeyDictionary()
)  # Of one model, as most steps change nothing.


class OnnxPass(NativePass):
    frontend = "ONNX"

    def transform_model(self, model: bytes) -> bytes | None:
        """Serialised, so that no pass can change a model that someone else holds. None if nothing changed."""
        raise NotImplementedError

    def as_function(self, writer: ScriptWriter) -> str:
        """Python for a function from ModelProto to ModelProto that does the same, and needs nothing of ours."""
        raise NotImplementedError

    def prepare(self, before: Snapshot) -> Callable[[], "ModelProto | None"]:
        import onnx

        stored = stored_model(before)
        if stored.is_too_large:
            raise NotApplicable("a ModelProto of over 2 GiB cannot be handed to it")
        if (given := _serialised.get(stored)) is None:
            _serialised.clear()
            given = _serialised[stored] = stored.restore().SerializeToString()

        def work() -> "ModelProto | None":
            result = self.transform_model(given)
            return None if result is None or result == given else onnx.load_from_string(result)

        return work


class FunctionOnModel(OnnxPass):
    def __init__(self, fn: Callable[["ModelProto"], Any], name: str, isolate: bool) -> None:
        self.fn, self.name, self.isolate = fn, name, isolate

    def transform_model(self, model: bytes) -> bytes | None:
        import onnx

        if self.isolate:
            result = call_on_model(self.fn, model)
        else:
            result = self.fn(copy := onnx.load_from_string(model))
            result = copy if result is None else result
            result = result.SerializeToString() if isinstance(result, onnx.ModelProto) else result
        if not isinstance(result, bytes | None):
            raise PassError(f"{self.name} must return a ModelProto, not {type(result).__name__}")
        return result

    def as_function(self, writer: ScriptWriter) -> str:
        return writer.expression(self.fn)

    def as_source(self, expression: Callable[[Any], str]) -> str:
        return f"workbench.onnx_pass({expression(self.fn)}, {self.name!r})"


class OptimizerStep(OnnxPass):
    """One step of one of the optimisers in `standalone`."""

    def __init__(self, tool: str, step: str) -> None:
        self.tool, self.step, self.name, self.needs = tool, step, f"{tool}.{step}", [tool]

    def transform_model(self, model: bytes) -> bytes | None:
        result: bytes | None = call_on_model((f"{self.tool}_steps", "apply_step"), model, self.step)
        return result

    def as_function(self, writer: ScriptWriter) -> str:
        script = STANDALONE / f"{self.tool}_steps.py"
        writer.include(script, {"apply_step": f"run_{self.tool}"}, omit=("default_steps", "all_steps"))
        return f"lambda model: run_{self.tool}(model, {self.step!r})"

    def as_source(self, expression: Callable[[Any], str]) -> str:
        return f"workbench.optimizers.{self.tool}({self.step!r})"


def onnx_pass(fn: Callable[["ModelProto"], Any], name: str | None = None, *, isolate: bool = False) -> Pass:
    """Make a pass of a function from ModelProto to ModelProto. It gets a copy, and may edit that and return None.

    With `isolate`, it runs in another process, where a segfault is only a crashed step. It must then be importable.
    """
    if not callable(fn):
        raise PassError(f"onnx_pass takes a function from ModelProto to ModelProto, not a {type(fn).__name__}")
    name = name or getattr(fn, "__name__", type(fn).__name__)
    if isolate and not _is_importable(fn):
        raise PassError(f"{name} cannot run in another process: define it at the top level of a module")
    return FunctionOnModel(fn, str(name), isolate)


def _is_importable(fn: Callable[..., Any]) -> bool:
    try:
        pickle.dumps(fn)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return getattr(fn, "__module__", None) != "__main__"

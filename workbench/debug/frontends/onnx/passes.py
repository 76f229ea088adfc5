"""Functions on ONNX models, as passes."""

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workbench.debug.frontend import NativePass, NotApplicable, Subject
from workbench.debug.frontends.onnx.stored_model import stored_model
from workbench.debug.frontends.onnx.worker import call_script
from workbench.debug.reduction.repro import ScriptWriter
from workbench.debug.snapshot import Snapshot
from workbench.errors import FormatError, PassError
from workbench.transform import Pass

if TYPE_CHECKING:
    from onnx import ModelProto


class OnnxPass(NativePass):
    frontend = "ONNX"

    def as_function(self, writer: ScriptWriter) -> str:
        """Python for a function from ModelProto to ModelProto that does the same, and needs nothing of ours."""
        raise NotImplementedError


def serialised(snapshot: Snapshot, for_worker: bool = False) -> bytes:
    """As `StoredModel.serialised`. If the weights cannot be handed over, that is no fault of the pass's."""
    try:
        return stored_model(snapshot).serialised(for_worker)
    except FormatError as error:
        raise NotApplicable(str(error)) from error


class FunctionOnModel(OnnxPass):
    def __init__(self, fn: Callable[["ModelProto"], Any], name: str, isolate: bool) -> None:
        self.fn, self.name, self.isolate = fn, name, isolate

    def prepare(self, before: Snapshot) -> Callable[[], Subject | None]:
        from workbench.debug.frontends.onnx.references import received
        from workbench.debug.frontends.onnx.standalone.lending import through

        given = serialised(before)

        def work() -> Subject | None:
            result = call_script("lending", "through", self.fn, given) if self.isolate else through(self.fn, given)
            if not isinstance(result, bytes):
                raise PassError(f"{self.name} must return a ModelProto, not {type(result).__name__}")
            return None if result == given else received(result)

        return work

    def as_function(self, writer: ScriptWriter) -> str:
        return writer.expression(self.fn)

    def as_source(self, expression: Callable[[Any], str]) -> str:
        return f"workbench.onnx_pass({expression(self.fn)}, {self.name!r})"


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

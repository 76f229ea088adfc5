"""Functions on ONNX models, as passes."""

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workbench.debug.worker import call_in_worker
from workbench.errors import PassError
from workbench.ir import IRModule
from workbench.transform import Pass, PassContext

if TYPE_CHECKING:
    from onnx import ModelProto


class OnnxPass(Pass):
    """In a trace it is given the model itself. Anywhere else, the module is exported for it and imported again."""

    is_exact = False

    def transform_model(self, model: bytes) -> bytes:
        """Serialised, so that no pass can change a model that someone else holds."""
        raise NotImplementedError

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        import onnx

        from workbench.formats.onnx import from_onnx, to_onnx

        return from_onnx(onnx.load_from_string(self.transform_model(to_onnx(module).SerializeToString())))


class FunctionOnModel(OnnxPass):
    def __init__(self, fn: Callable[["ModelProto"], Any], name: str, isolate: bool) -> None:
        self.fn, self.name, self.isolate = fn, name, isolate

    def transform_model(self, model: bytes) -> bytes:
        import onnx

        if self.isolate:
            result = call_in_worker(self.fn, model)
        else:
            result = self.fn(copy := onnx.load_from_string(model))
            result = copy if result is None else result
            result = result.SerializeToString() if isinstance(result, onnx.ModelProto) else result
        if not isinstance(result, bytes):
            raise PassError(f"{self.name} must return a ModelProto, not {type(result).__name__}")
        return result


class OptimizerStep(OnnxPass):
    """One step of one of the optimisers in `standalone`."""

    def __init__(self, tool: str, step: str) -> None:
        self.tool, self.step, self.name = tool, step, f"{tool}.{step}"

    def transform_model(self, model: bytes) -> bytes:
        result: bytes = call_in_worker((f"{self.tool}_steps", "apply_step"), model, self.step)
        return result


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

"""The base of the backends that run ONNX. They take a user's model whole, and a module through our exporter."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.analysis import infer_types
from workbench.backends.backend import Backend
from workbench.errors import ExecutionError, WorkbenchError
from workbench.formats.atomic import FilePath
from workbench.interpreter.arguments import bind_arguments
from workbench.interpreter.values import flattened
from workbench.ir import Call, Constant, Function, IRModule, OpaqueType, Var, leaf_types, nest, without_values

Session = Callable[[Sequence[Any]], Sequence[Any]]
"""From a model's inputs to its outputs, both in order. Inputs that have a default are left out."""


class OnnxBackend(Backend):
    """A backend that supports a call if the call can be exported and the runtime then loads it."""

    formats = ("ONNX",)
    isolate = True
    title: str

    def __init__(self) -> None:
        self._supported: dict[object, bool] = {}

    def open_session(self, source: Any, model_file: FilePath | None) -> Session:
        """On the export of a module, or on a ModelProto whose external data, if any, lies beside `model_file`."""
        raise NotImplementedError

    def supports(self, call: Call) -> bool:
        # Small constants stay, since ONNX needs some operands to be literal. Weights do not change the answer.
        args = [
            arg
            if isinstance(arg, Constant) and arg.data.size <= 64
            else Var(f"p{index}", without_values(arg.checked_type))
            for index, arg in enumerate(call.args)
        ]
        key = (call.op, call.attrs, *(arg.digest if isinstance(arg, Constant) else arg.type_annotation for arg in args))
        if key not in self._supported:
            params = [arg for arg in args if isinstance(arg, Var)]
            alone = Function(params, call.replace(args=args), without_values(call.checked_type))
            try:
                self._session(IRModule.from_expr(alone))
                self._supported[key] = True
            except WorkbenchError:
                self._supported[key] = False
        return self._supported[key]

    def compile(self, module: IRModule) -> Callable[..., Any]:
        module = infer_types(module)
        session, main = self._session(module), module["main"]

        def run(*args: Any) -> Any:
            results = session(list(flattened(tuple(bind_arguments(module, main, args)))))
            pairs = zip(results, leaf_types([main.ret_type]), strict=True)
            return nest(main.ret_type, (each if isinstance(to, OpaqueType) else np.asarray(each) for each, to in pairs))

        return run

    def load(self, program: Any, model_file: FilePath | None = None) -> Callable[..., Any]:
        session = self._session(program, model_file)

        def run(*args: Any) -> Any:
            results = session(args)
            return results[0] if len(results) == 1 else tuple(results)

        return run

    def _session(self, source: Any, model_file: FilePath | None = None) -> Session:
        """As `open_session`, with the runtime's errors turned into ours. Its own have no common base class."""
        try:
            session = self.open_session(source, model_file)
        except WorkbenchError:
            raise
        except Exception as error:
            raise WorkbenchError(f"{self.title} cannot load this program: {error}") from error

        def run(inputs: Sequence[Any]) -> Sequence[Any]:
            try:
                return session([np.asarray(x, order="C") if isinstance(x, np.ndarray) else x for x in inputs])
            except Exception as error:
                raise ExecutionError(f"{self.title} failed: {error}") from error

        return run

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_supported": {}}

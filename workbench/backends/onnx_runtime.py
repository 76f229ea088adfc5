"""ONNX Runtime as a backend, through our exporter."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from workbench.analysis import infer_types
from workbench.backends.backend import Backend
from workbench.errors import ExecutionError, WorkbenchError
from workbench.extras import import_extra
from workbench.interpreter.arguments import bind_arguments
from workbench.interpreter.values import flattened
from workbench.ir import (
    Call,
    Constant,
    Function,
    IRModule,
    OpaqueType,
    Var,
    leaf_types,
    nest,
    without_values,
)


class OnnxRuntime(Backend):
    """ONNX Runtime, on one of its execution providers. It supports the calls that export and then load."""

    name = "onnxruntime"

    def __init__(
        self,
        provider: str = "CPUExecutionProvider",
        provider_options: Mapping[str, Any] | None = None,
        threads: int = 1,
        optimize: bool = True,
    ) -> None:
        self._runtime = import_extra("onnxruntime")
        if provider not in (available := self._runtime.get_available_providers()):
            raise WorkbenchError(f"this ONNX Runtime has no provider {provider}; it has: {', '.join(available)}")
        self.provider, self.provider_options = provider, dict(provider_options or {})
        self.threads, self.optimize = threads, optimize
        self._supported: dict[object, bool] = {}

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
            try:
                self._session(
                    IRModule.from_expr(Function(params, call.replace(args=args), without_values(call.checked_type)))
                )
                self._supported[key] = True
            except WorkbenchError:
                self._supported[key] = False
        return self._supported[key]

    def compile(self, module: IRModule) -> Callable[..., Any]:
        module = infer_types(module)
        session, main = self._session(module), module["main"]
        names = session.input_names

        def run(*args: Any) -> Any:
            given = flattened(tuple(bind_arguments(module, main, args)))
            tensors = [np.asarray(each, order="C") if isinstance(each, np.ndarray) else each for each in given]
            try:
                results = session.run(None, dict(zip(names, tensors, strict=True)))
            except Exception as error:  # Its errors share no base class.
                raise ExecutionError(f"ONNX Runtime failed: {error}") from error
            pairs = zip(results, leaf_types([main.ret_type]), strict=True)
            return nest(main.ret_type, (each if isinstance(to, OpaqueType) else np.asarray(each) for each, to in pairs))

        return run

    def _session(self, module: IRModule) -> Any:
        from workbench.formats.onnx.sessions import open_session

        options = self._runtime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = self.threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Other regions need the cores.
        if not self.optimize:
            options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            return open_session(module, options, providers=[(self.provider, self.provider_options)])
        except WorkbenchError:
            raise
        except Exception as error:
            raise WorkbenchError(f"ONNX Runtime cannot load this program: {error}") from error

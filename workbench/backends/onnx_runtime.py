"""ONNX Runtime as a backend."""

from collections.abc import Mapping
from typing import Any

from workbench.backends.exported import OnnxBackend, Session
from workbench.errors import WorkbenchError
from workbench.extras import import_extra
from workbench.formats.atomic import FilePath


class OnnxRuntime(OnnxBackend):
    """ONNX Runtime, on one of its execution providers. It supports the calls that export and then load."""

    name, title = "onnxruntime", "ONNX Runtime"
    saved_options = ("provider", "threads", "optimize")

    def __init__(
        self,
        provider: str = "CPUExecutionProvider",
        provider_options: Mapping[str, Any] | None = None,
        threads: int = 1,
        optimize: bool = True,
    ) -> None:
        super().__init__()
        if provider not in (available := import_extra("onnxruntime").get_available_providers()):
            raise WorkbenchError(f"this ONNX Runtime has no provider {provider}; it has: {', '.join(available)}")
        self.provider, self.provider_options = provider, dict(provider_options) if provider_options else None
        self.threads, self.optimize = threads, optimize

    def open_session(self, source: Any, model_file: FilePath | None) -> Session:
        from workbench.formats.onnx.sessions import open_session

        runtime = import_extra("onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = self.threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Other regions need the cores.
        if not self.optimize:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = open_session(source, options, model_file, [(self.provider, self.provider_options or {})])
        defaults = {each.name for each in source.graph.initializer} if hasattr(source, "graph") else ()
        names = [name for name in session.input_names if name not in defaults]
        return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))

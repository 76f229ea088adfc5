"""Each optimiser, called as its users call it. A `repro.py` holds one of these functions, so each stands alone."""

from typing import Any

import onnx


def run_onnxoptimizer(model: onnx.ModelProto, **options: Any) -> Any:
    import onnxoptimizer

    return onnxoptimizer.optimize(model, **options)


def run_onnxslim(model: onnx.ModelProto, **options: Any) -> Any:
    import onnxslim

    return onnxslim.slim(model, **options)


def run_onnxscript(model: onnx.ModelProto, **options: Any) -> Any:
    import onnxscript.optimizer

    return onnxscript.optimizer.optimize(model, **options)


def run_onnxscript_partly(model: onnx.ModelProto, only: list[str], **options: Any) -> Any:
    """`optimize` has no switches, so the passes and sets of rules that are not in `only` are taken out of its reach."""
    from unittest.mock import patch

    import onnx_ir.passes
    import onnxscript.optimizer
    from onnxscript import rewriter

    def is_on(each: Any) -> bool:
        if isinstance(each, rewriter.RewriteRule):
            return "rules." + each._replacement_pattern._function.__module__.rpartition(".")[2].lstrip("_") in only
        if isinstance(each, rewriter.RewritePass):
            each.rules.rules = [rule for rule in each.rules.rules if is_on(rule)]
            return bool(each.rules.rules)
        return isinstance(each, onnx_ir.passes.Sequential) or type(each).__name__.removesuffix("Pass") in only

    def with_passes_on(self: Any, *passes: Any) -> None:
        initialise(self, *passes)
        self.passes = [each for each in passes if is_on(each)]

    initialise = onnx_ir.passes.Sequential.__init__
    with patch.object(onnx_ir.passes.Sequential, "__init__", with_passes_on):
        return onnxscript.optimizer.optimize(model, **options)


def run_onnxruntime(model: onnx.ModelProto, **options: Any) -> Any:
    """The model as a session optimises it."""
    import tempfile

    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    for key, value in options.pop("config", {}).items():
        settings.add_session_config_entry(key, value)
    for name, size in options.pop("free_dimensions", {}).items():
        settings.add_free_dimension_override_by_name(name, size)
    providers, disabled = options.pop("providers", ["CPUExecutionProvider"]), options.pop("disabled_optimizers", [])
    for key, value in options.items():
        is_level = key == "graph_optimization_level"
        setattr(settings, key, getattr(onnxruntime.GraphOptimizationLevel, value) if is_level else value)
    with tempfile.TemporaryDirectory() as folder:
        settings.optimized_model_filepath = f"{folder}/optimized.onnx"
        onnxruntime.InferenceSession(model.SerializeToString(), settings, providers, disabled_optimizers=disabled)
        return onnx.load(settings.optimized_model_filepath, load_external_data=False)

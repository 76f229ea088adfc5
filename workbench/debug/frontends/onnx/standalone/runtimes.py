"""Running a model as the users of a runtime do. A `repro.py` holds some of these functions."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import onnx

if TYPE_CHECKING:
    from workbench.numerics.comparison import difference


def in_onnxruntime(model: onnx.ModelProto, inputs: dict[str, Any], providers: list[Any], optimize: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers).run(None, inputs)


def in_openvino(model: onnx.ModelProto, inputs: dict[str, Any], device: str, properties: dict[str, Any]) -> Any:
    import sys

    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # Importing it sends telemetry.
    import openvino

    core = openvino.Core()
    compiled = core.compile_model(core.read_model(model.SerializeToString()), device, properties)
    taken = {name for port in compiled.inputs for name in port.get_names()}
    return compiled({name: value for name, value in inputs.items() if name in taken}).to_tuple()


def compare_runtimes(
    model: onnx.ModelProto,
    inputs: dict[str, Any],
    reference: Callable[..., Any],
    suspect: Callable[..., Any],
    tolerance: float,
    is_pooled: bool,
) -> str | None:
    """Says what the suspect gets wrong, if anything."""
    print(f"{onnx.printer.to_text(model.graph)}\n\ninputs: {inputs}")
    expected = reference(model, inputs)
    print(f"expected: {expected}", flush=True)
    try:
        found = suspect(model, inputs)
    except Exception as error:
        return f"FAILED: {error}"
    print(f"found:    {found}")
    names = tuple(f"the output {each.name}" for each in model.graph.output)
    text = difference(tuple(expected), tuple(found), tolerance, is_pooled, names)
    return text and f"FAILED: {text}"

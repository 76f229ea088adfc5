"""Running opaque calls through ONNX Runtime."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from workbench.errors import ExecutionError
from workbench.extras import import_extra
from workbench.formats.onnx.opaque import carried_model
from workbench.ir import UNKNOWN_TENSOR, OpaqueType, TensorType
from workbench.op.onnx.external import stated_type


def run_opaque(inputs: Sequence[Any], name: str, results: Sequence[str], model: str) -> tuple[Any, ...]:
    """Sequences are lists, and tensors whose elements NumPy lacks stay ONNX Runtime's own values."""
    types = [TensorType.of(each) if _is_plain(each) else UNKNOWN_TENSOR for each in inputs]
    wanted = [stated_type(text, types) for text in results]
    try:
        runtime = import_extra("onnxruntime")
        session = _session(name, model, tuple(_type_of(value).SerializeToString() for value in inputs))
        feed = {f"input{index}": value for index, value in enumerate(inputs)}
        if any(isinstance(each, OpaqueType) and _lacks_numpy_dtype(each) for each in wanted):
            wrap = runtime.OrtValue.ortvalue_from_numpy
            feed = {key: wrap(np.array(each)) if isinstance(each, np.ndarray) else each for key, each in feed.items()}
            raw = session.run_with_ort_values(None, feed)
            outputs = [
                each.numpy() if isinstance(to, TensorType) else each for each, to in zip(raw, wanted, strict=True)
            ]
        else:
            outputs = session.run(None, feed)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ExecutionError(
            f"{name} is not an operator that we implement, and cannot run", detail=str(error)
        ) from error
    for output, type_ in zip(outputs, wanted, strict=True):
        if isinstance(type_, TensorType) and not (_is_plain(output) and type_.admits(output)):
            shown = TensorType.of(output) if _is_plain(output) else f"a {type(output).__name__}"
            raise ExecutionError(f"{name} gave {shown}, but the model declares {type_}")
    return tuple(outputs)


def _is_plain(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _lacks_numpy_dtype(type_: OpaqueType) -> bool:
    return type_.name.startswith("tensor(") and type_.name != "tensor(string)"


def _type_of(value: Any) -> TypeProto:
    """For an input whose type the model left unknown."""
    if isinstance(value, list) and value:
        return helper.make_sequence_type_proto(_type_of(value[0]))
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)
    return TypeProto()


@lru_cache(maxsize=256)
def _session(name: str, encoded: str, input_types: tuple[bytes, ...]) -> Any:
    runtime, model = import_extra("onnxruntime"), carried_model(name, encoded)
    for value, type_ in zip(model.graph.input, input_types, strict=True):
        if not value.HasField("type"):
            value.type.ParseFromString(type_)
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

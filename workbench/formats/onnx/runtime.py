"""Running opaque calls through ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from workbench.errors import ExecutionError
from workbench.formats.onnx.opaque import carried_model
from workbench.formats.onnx.sessions import open_session
from workbench.formats.onnx.types import ELEMENT_CODES, element_name, tensor_proto
from workbench.ir import UNKNOWN_TENSOR, Array, TensorType
from workbench.numerics.dtypes import NARROW_DTYPES, STRING_DTYPE, array_digest
from workbench.op.opaque_calls import stated_type

# The first release stored these types as opaque ones, and its files still run.
_NARROW_BY_TEXT = {f"tensor({element_name(ELEMENT_CODES[dtype])})": dtype for dtype in NARROW_DTYPES}


@dataclass(frozen=True)
class _Initializer:
    digest: object
    array: Array = field(compare=False)


def run_opaque(inputs: Sequence[Any], name: str, results: Sequence[str], model: str) -> tuple[Any, ...]:
    """Sequences are lists, and maps are dicts.

    A read-only array is a constant of the program. It goes in as an initializer, since some operators take nothing
    else, and others choose their kernel by it.
    """
    types = [TensorType.of(each) if _is_tensor(each) else UNKNOWN_TENSOR for each in inputs]
    wanted = [stated_type(_NARROW_BY_TEXT.get(text, text), types) for text in results]
    described = tuple(map(_description, inputs))
    feed = {f"input{at}": value for at, value in enumerate(inputs) if not isinstance(described[at], _Initializer)}
    try:
        session = _session(name, model, described, tuple(getattr(each, "dtype", "") for each in wanted))
        outputs = session.run(None, feed)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ExecutionError(
            f"{name} is not an operator that we implement, and cannot run", detail=str(error)
        ) from error
    for output, type_ in zip(outputs, wanted, strict=True):
        if isinstance(type_, TensorType) and not (_is_tensor(output) and type_.admits(output)):
            shown = TensorType.of(output) if _is_tensor(output) else f"a {type(output).__name__}"
            raise ExecutionError(f"{name} gave {shown}, but the model declares {type_}")
    return tuple(outputs)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "Oc"


def _description(value: Any) -> _Initializer | bytes:
    if _is_tensor(value) and not value.flags.writeable:
        return _Initializer(array_digest(value), value)
    return bytes(_type_of(value).SerializeToString())


def _type_of(value: Any) -> TypeProto:
    """For an input whose type the model left unknown."""
    if isinstance(value, list) and value:
        return helper.make_sequence_type_proto(_type_of(value[0]))
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)
    return TypeProto()


@lru_cache(maxsize=256)
def _session(name: str, encoded: str, inputs: tuple[_Initializer | bytes, ...], output_dtypes: tuple[str, ...]) -> Any:
    model = carried_model(name, encoded)
    for value, given in zip(list(model.graph.input), inputs, strict=True):
        if isinstance(given, _Initializer):
            model.graph.initializer.append(tensor_proto(given.array, value.name))
            model.graph.input.remove(value)
        elif not value.HasField("type"):
            value.type.ParseFromString(given)
    for value, dtype in zip(model.graph.output, output_dtypes, strict=True):
        if dtype in (*NARROW_DTYPES, STRING_DTYPE):
            value.type.tensor_type.elem_type = ELEMENT_CODES[dtype]
    return open_session(model)

"""ONNX's types and tensors as ours, and back."""

import math
import re
from typing import Any

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from workbench.errors import FormatError
from workbench.ir import (
    ANY,
    UNKNOWN_DTYPE,
    UNKNOWN_TENSOR,
    Array,
    Dim,
    OpaqueType,
    SymbolicDim,
    TensorType,
    Type,
    as_dim,
)
from workbench.limits import limits
from workbench.numerics.dtypes import ALL_DTYPES, ELEMENT_TYPES

ELEMENT_CODES: dict[str, int] = {dtype: helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in ALL_DTYPES}
DTYPE_OF_CODE = {code: dtype for dtype, code in ELEMENT_CODES.items()}
_ELEMENT_NAMES: dict[int, str] = {code: name.lower() for name, code in TensorProto.DataType.items()}
_CODE_OF_NAME = {name: code for code, name in _ELEMENT_NAMES.items()}
_WRAPPERS = {"seq": helper.make_sequence_type_proto, "optional": helper.make_optional_type_proto}


def type_from_proto(proto: TypeProto) -> Type:
    """Sequences, maps, optionals and tensors of elements that the dtype table lacks are opaque."""
    if proto.WhichOneof("value") is None:
        return UNKNOWN_TENSOR
    if proto.HasField("map_type"):
        key, value = DTYPE_OF_CODE.get(proto.map_type.key_type), type_from_proto(proto.map_type.value_type)
        return OpaqueType(type_text(proto), value, key)
    if proto.HasField("sequence_type") or proto.HasField("optional_type"):
        return OpaqueType(type_text(proto), type_from_proto(getattr(proto, proto.WhichOneof("value")).elem_type))
    tensor = proto.tensor_type
    if not proto.HasField("tensor_type") or (tensor.elem_type and tensor.elem_type not in DTYPE_OF_CODE):
        return OpaqueType(type_text(proto))
    shape = [_dim_from_proto(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None
    return TensorType(shape, DTYPE_OF_CODE.get(tensor.elem_type, UNKNOWN_DTYPE))


def _dim_from_proto(dim: Any) -> Dim:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else ANY
    return as_dim(dim.dim_param if isinstance(dim.dim_param, str) and dim.dim_param else None)


def type_text(proto: TypeProto) -> str:
    """As ONNX's schemas write a type: `seq(tensor(float))`."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({element_name(proto.tensor_type.elem_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({element_name(proto.sparse_tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({type_text(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_text(proto.optional_type.elem_type)})"
        case "map_type":
            return f"map({element_name(proto.map_type.key_type)},{type_text(proto.map_type.value_type)})"
    return "unknown"


def element_name(code: int) -> str:
    return _ELEMENT_NAMES.get(code, "undefined")


def type_to_proto(type_: Type) -> TypeProto:
    if isinstance(type_, OpaqueType):
        if isinstance(type_.element, TensorType) and type_.container in _WRAPPERS:
            return _WRAPPERS[type_.container](type_to_proto(type_.element))
        return _proto_from_text(type_.name)
    assert isinstance(type_, TensorType)
    if type_.dtype == UNKNOWN_DTYPE:
        return TypeProto()
    shape = None if type_.shape is None else [_dim_to_proto(dim) for dim in type_.dims]
    return helper.make_tensor_type_proto(ELEMENT_CODES[type_.dtype], shape)


def _dim_to_proto(dim: Dim) -> int | str | None:
    if isinstance(dim, SymbolicDim):
        return dim.name or str(dim)
    return dim if isinstance(dim, int) else None


def _proto_from_text(text: str) -> TypeProto:
    match = re.fullmatch(r"(\w+)\((.*)\)", text)
    kind, inner = match.groups() if match else ("", "")
    if kind in ("tensor", "sparse_tensor") and inner in _CODE_OF_NAME:
        make = helper.make_tensor_type_proto if kind == "tensor" else helper.make_sparse_tensor_type_proto
        return make(_CODE_OF_NAME[inner], None)
    if kind in _WRAPPERS:
        return _WRAPPERS[kind](_proto_from_text(inner))
    if kind == "rows":
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(ELEMENT_CODES[inner], None))
    key, _, value = inner.partition(",")
    if kind == "map" and key in _CODE_OF_NAME:
        return helper.make_map_type_proto(_CODE_OF_NAME[key], _proto_from_text(value))
    return TypeProto()


def array_from_proto(tensor: TensorProto | SparseTensorProto) -> Array | None:
    """A read-only array, or None if we do not model its elements."""
    if isinstance(tensor, SparseTensorProto):
        return _densified(tensor)
    require_loaded(tensor)
    if tensor.data_type not in DTYPE_OF_CODE:
        return None
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a dimension is negative")
        array: Array = numpy_helper.to_array(tensor)
        array = array.astype(str) if tensor.data_type == TensorProto.STRING else array
    except (ValueError, TypeError) as error:
        raise FormatError(f"the data of the tensor {tensor.name!r} does not fit its shape: {error}") from error
    array.flags.writeable = False
    return array


def plain_dtype(tensor: TensorProto) -> str | None:
    """The dtype of a tensor whose raw data is laid out as NumPy's is."""
    dtype = DTYPE_OF_CODE.get(tensor.data_type)
    return dtype if dtype in ELEMENT_TYPES and ELEMENT_TYPES[dtype].bits >= 8 else None


def data_bytes(tensor: TensorProto) -> int:
    """The length of its raw data, by its shape. The width is in the name of most of ONNX's element types."""
    name = element_name(tensor.data_type)
    found = re.search(r"\d+", name)
    bits = int(found[0]) if found else {"bool": 8, "float": 32, "double": 64}.get(name, 0)
    return int(math.prod(tensor.dims) * bits + 7) // 8


def tensor_proto(array: Array, name: str) -> TensorProto:
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)


def require_loaded(tensor: TensorProto) -> None:
    if onnx.external_data_helper.uses_external_data(tensor):
        raise FormatError(f"the tensor {tensor.name!r} is stored outside the model; open the model by its path")


def _densified(sparse: SparseTensorProto) -> Array | None:
    values, indices = array_from_proto(sparse.values), array_from_proto(sparse.indices)
    if values is None or indices is None:
        return None
    name = sparse.values.name
    if math.prod(sparse.dims) * values.itemsize > limits.tensor_bytes:
        raise FormatError(f"the sparse tensor {name!r} is too large: {limits.explain('tensor_bytes')}")
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.put(np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim == 2 else indices, values)
    except (ValueError, TypeError, IndexError) as error:
        raise FormatError(f"the indices of the sparse tensor {name!r} do not fit its shape") from error
    dense.flags.writeable = False
    return dense

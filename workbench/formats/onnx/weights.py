"""A model with its weights held apart, so that it can be written in one piece or two without copying them."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from onnx import ModelProto, TensorProto

from workbench.formats.atomic import FilePath
from workbench.formats.onnx.external import SMALLEST_WEIGHT, external_array, is_external, load_weights, refer_to
from workbench.formats.onnx.graphs import stored_tensors
from workbench.formats.onnx.types import ELEMENT_CODES, data_bytes, plain_dtype, require_loaded, tensor_proto
from workbench.ir import Array
from workbench.numerics.dtypes import array_digest, dtype_name
from workbench.numerics.mapping import chunks_of

LARGEST_INLINE = 2**31 - 2**27
"""The bytes of weights that fit in one file beside the graph: protobuf stops at 2 GiB."""
_PAGE = 4096  # Runtimes map a weight that starts on a page, and copy one that does not.


@dataclass(frozen=True)
class SplitModel:
    """The initializers of `skeleton` at the positions in `weights` have no data. It is there instead."""

    skeleton: ModelProto
    weights: dict[int, Array | TensorProto]

    @classmethod
    def of(cls, model: ModelProto, model_file: FilePath | None = None) -> "SplitModel":
        """`model` is left as it is. Its external data, if any, lies beside `model_file`."""
        skeleton, weights = without_initializers(model), dict[int, Array | TensorProto]()
        for position, tensor in enumerate(model.graph.initializer):
            is_mapped = is_external(tensor) and plain_dtype(tensor)
            if data_bytes(tensor) < SMALLEST_WEIGHT or not (is_mapped or tensor.HasField("raw_data")):
                skeleton.graph.initializer.append(tensor)
                continue
            array = external_array(tensor, model_file) if is_mapped else None
            weights[position] = tensor if array is None else array
            stub = skeleton.graph.initializer.add(data_type=tensor.data_type, dims=tensor.dims)
            stub.MergeFrom(TensorProto(name=tensor.name, metadata_props=tensor.metadata_props))
            stub.doc_string = tensor.doc_string
        if model_file is not None:
            load_weights(skeleton, model_file)
        for tensor in stored_tensors(skeleton):
            require_loaded(tensor)
        return cls(skeleton, weights)

    @classmethod
    def adding(cls, skeleton: ModelProto, arrays: Mapping[str, Array]) -> "SplitModel":
        """Append an initializer to `skeleton` for each array. The data of the large ones is held apart."""
        initializers, weights = skeleton.graph.initializer, dict[int, Array | TensorProto]()
        for name, array in arrays.items():
            stub = TensorProto(name=name, data_type=ELEMENT_CODES[dtype_name(array.dtype)], dims=array.shape)
            if array.nbytes >= SMALLEST_WEIGHT and plain_dtype(stub):
                weights[len(initializers)] = array
                initializers.append(stub)
            else:
                initializers.append(tensor_proto(array, name))
        return cls(skeleton, weights)

    @property
    def fits_one_file(self) -> bool:
        return sum(data_bytes(self.skeleton.graph.initializer[each]) for each in self.weights) <= LARGEST_INLINE

    def inlined(self) -> ModelProto:
        """The skeleton, with the weights put into it."""
        for position, weight in self.weights.items():
            self.skeleton.graph.initializer[position].raw_data = b"".join(_chunks(weight))
        return self.skeleton

    def data_name(self, model_name: str) -> str:
        """A file name with the weights' hash in it, so that the old model's data is intact until it is replaced."""
        digest = hashlib.sha256()
        for weight in self.weights.values():
            digest.update(array_digest(weight)[2] if isinstance(weight, np.ndarray) else weight.raw_data)
        return f"{model_name}.{digest.hexdigest()[:12]}.data"

    def write_data(self, file: IO[bytes], location: str) -> ModelProto:
        """Write the weights to `file`, and give the skeleton, which now finds them at `location`."""
        offset = 0
        for position, weight in self.weights.items():
            offset += file.write(bytes(-offset % _PAGE))
            length = sum(map(file.write, _chunks(weight)))
            refer_to(self.skeleton.graph.initializer[position], location, offset, length)
            offset += length
        return self.skeleton


def without_initializers(model: ModelProto) -> ModelProto:
    """A copy of all the rest."""
    copy = ModelProto()
    _copy_fields(model, copy, without="graph")
    _copy_fields(model.graph, copy.graph, without="initializer")
    return copy


def _chunks(weight: Array | TensorProto) -> Iterable[Any]:
    return chunks_of(weight) if isinstance(weight, np.ndarray) else [weight.raw_data]


def _copy_fields(source: Any, target: Any, without: str) -> None:
    target.MergeFrom(
        type(source)(**{field.name: value for field, value in source.ListFields() if field.name != without})
    )

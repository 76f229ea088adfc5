"""ONNX models kept so that many versions, and the modules made from them, hold one copy of each weight."""

import math
import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from workbench.debug.frontend import Artefact
from workbench.debug.weights import WORTH_SHARING, WeightPool
from workbench.errors import FormatError
from workbench.ir import DTYPES, Constant
from workbench.ir.node import node

if TYPE_CHECKING:
    from onnx import ModelProto

    from workbench.debug.snapshot import Snapshot


@node("workbench.StoredModel")
class StoredModel(Artefact):
    """A serialised model, less the data of the tensors at `positions` among its `stored_tensors`: the `weights`."""

    skeleton: bytes
    positions: Sequence[int]
    weights: Sequence[Constant]
    listed: Sequence[int] = ()
    """The positions of those whose data was in a list of numbers, such as `float_data`, and not in `raw_data`."""

    frontend = "ONNX"

    @classmethod
    def of(cls, model: "ModelProto", pool: WeightPool) -> "StoredModel":
        """This takes the weights out of `model`."""
        from onnx import helper, numpy_helper

        from workbench.formats.onnx.graphs import stored_tensors

        dtypes = {helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in DTYPES}
        weights, listed = {}, []
        for position, tensor in enumerate(stored_tensors(model)):
            if tensor.data_type not in dtypes or tensor.data_location == tensor.EXTERNAL:
                continue
            if math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize < WORTH_SHARING:
                continue
            try:
                weights[position] = pool.shared(Constant(numpy_helper.to_array(tensor)))
            except ValueError:
                continue  # A pass made it so, and the verdict will say that.
            listed += [] if tensor.HasField("raw_data") else [position]
            tensor.ClearField(
                "raw_data" if tensor.HasField("raw_data") else helper.tensor_dtype_to_field(tensor.data_type)
            )
        return cls(model.SerializeToString(), list(weights), list(weights.values()), listed)

    @property
    def is_too_large(self) -> bool:
        """For Protocol Buffers, and so for any tool that takes it in one piece."""
        return len(self.skeleton) + sum(weight.data.nbytes + 16 for weight in self.weights) >= 2**31

    def outline(self) -> "ModelProto":
        """A fresh copy with no data in its large tensors."""
        import onnx

        return onnx.load_from_string(self.skeleton)

    def restore(self) -> "ModelProto":
        """A fresh copy of the model, exactly as it was given."""
        from onnx import helper

        from workbench.formats.onnx.graphs import stored_tensors

        model, listed = self.outline(), set(self.listed)
        tensors = list(stored_tensors(model))
        for position, weight in zip(self.positions, self.weights, strict=True):
            tensor = tensors[position]
            if position in listed:
                field = helper.tensor_dtype_to_field(tensor.data_type)
                made = helper.make_tensor("", tensor.data_type, weight.data.shape, weight.data)
                getattr(tensor, field).MergeFrom(getattr(made, field))
            else:
                tensor.raw_data = weight.data.tobytes()
        return model

    @cached_property
    def key(self) -> str:
        """By which another process knows a model that it has been sent."""
        return uuid.uuid4().hex

    def check(self) -> None:
        """For one that came from a file: it must be whole, and must send no runtime looking for other files."""
        from google.protobuf.message import DecodeError

        from workbench.formats.onnx.graphs import stored_tensors

        try:
            tensors = list(stored_tensors(self.restore()))
        except (DecodeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise FormatError(f"a stored ONNX model is damaged: {error}") from error
        for tensor in tensors:
            if tensor.data_location == tensor.EXTERNAL:
                raise FormatError(f"the weight {tensor.name} of a stored ONNX model is in another file")


def stored_model(snapshot: "Snapshot") -> StoredModel:
    assert isinstance(snapshot.artefact, StoredModel)
    return snapshot.artefact

"""ONNX models kept so that many versions, and the modules made from them, hold one copy of each weight."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.errors import FormatError
from workbench.ir import DTYPES, Constant, Expr, IRModule, rewrite
from workbench.ir.node import Node, node

if TYPE_CHECKING:
    from onnx import ModelProto

_WORTH_SHARING = 1024  # Bytes.


@node("workbench.StoredModel")
class StoredModel(Node):
    """A serialised model, less the data of the initializers at `positions`, which are `weights`."""

    skeleton: bytes
    positions: Sequence[int]
    weights: Sequence[Constant]

    @property
    def is_too_large(self) -> bool:
        """For Protocol Buffers, and so for any tool that takes it in one piece."""
        return len(self.skeleton) + sum(weight.data.nbytes + 16 for weight in self.weights) >= 2**31

    def restore(self) -> "ModelProto":
        """A fresh copy of the model, exactly as it was given."""
        import onnx

        model = onnx.load_from_string(self.skeleton)
        for position, weight in zip(self.positions, self.weights, strict=True):
            model.graph.initializer[position].raw_data = weight.data.tobytes()
        return model

    def check(self) -> None:
        """For one that came from a file: it must be whole, and must send no runtime looking for other files."""
        from google.protobuf.message import DecodeError

        from workbench.formats.onnx.graphs import stored_tensors

        try:
            tensors = list(stored_tensors(self.restore()))
        except (DecodeError, IndexError, ValueError) as error:
            raise FormatError(f"a stored ONNX model is damaged: {error}") from error
        for tensor in tensors:
            if tensor.data_location == tensor.EXTERNAL:
                raise FormatError(f"the weight {tensor.name} of a stored ONNX model is in another file")


class WeightPool:
    """One array for each distinct weight."""

    def __init__(self) -> None:
        self._weights: dict[Any, Constant] = {}

    @classmethod
    def holding(cls, module: IRModule) -> "WeightPool":
        pool = cls()
        pool.share(module)
        return pool

    def store(self, model: "ModelProto") -> StoredModel:
        """This takes the weights out of `model`."""
        from onnx import helper

        dtypes = {helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in DTYPES}
        weights = {}
        for position, tensor in enumerate(model.graph.initializer):
            if tensor.data_type in dtypes and len(raw := tensor.raw_data) >= _WORTH_SHARING:
                try:
                    data = np.frombuffer(raw, dtypes[tensor.data_type]).reshape(tensor.dims)
                except ValueError:
                    continue  # A pass made it so, and the verdict will say that.
                weights[position] = self._shared(Constant(data))
                tensor.ClearField("raw_data")
        return StoredModel(model.SerializeToString(), list(weights), list(weights.values()))

    def share(self, module: IRModule) -> IRModule:
        """A typed module, over the arrays that are held already."""

        def shared(old: Expr, new: Expr) -> Expr:
            if not isinstance(new, Constant) or new.data.nbytes < _WORTH_SHARING:
                return new
            known = self._shared(new)
            if known.data is new.data:
                return new
            copy = new.replace(data=known.data)
            vars(copy)["digest"] = known.digest
            return copy

        functions = {name: rewrite(function, shared) for name, function in module.functions.items()}
        return module.with_functions(functions).mark_typed()

    def _shared(self, constant: Constant) -> Constant:
        return self._weights.setdefault(constant.digest, constant)

"""ONNX models kept so that many versions, and the modules made from them, hold one copy of each weight."""

import uuid
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.debug.frontend import Artefact
from workbench.debug.weights import WORTH_SHARING, WeightPool
from workbench.errors import FormatError
from workbench.formats.atomic import FilePath
from workbench.ir import DTYPES, Constant
from workbench.ir.node import node
from workbench.numerics.mapping import chunks_of

if TYPE_CHECKING:
    from onnx import ModelProto

    from workbench.debug.snapshot import Snapshot

_LARGEST_SENT = 2**24  # Bytes of weights. More are written to a file once, and not copied for each call of the worker.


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
    def of(cls, model: "ModelProto", pool: WeightPool, model_file: FilePath | None = None) -> "StoredModel":
        """This takes the weights out of `model`. Those that are external are mapped from beside `model_file`."""
        from onnx import helper

        from workbench.formats.onnx.external import external_array, is_external
        from workbench.formats.onnx.graphs import stored_tensors
        from workbench.formats.onnx.types import data_bytes, plain_dtype

        weights, listed = {}, []
        for position, tensor in enumerate(stored_tensors(model)):
            is_listed = not (tensor.HasField("raw_data") or is_external(tensor))
            if not (dtype := plain_dtype(tensor)) or (is_listed and dtype not in DTYPES):
                continue
            if data_bytes(tensor) < WORTH_SHARING and not is_external(tensor):
                continue
            try:
                array = external_array(tensor, model_file)
            except FormatError:
                continue  # A pass made it so, and the verdict will say that.
            assert array is not None
            weights[position] = pool.shared(Constant(array))
            if is_external(tensor):
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
            listed += [position] if is_listed else []
            tensor.ClearField(helper.tensor_dtype_to_field(tensor.data_type) if is_listed else "raw_data")
        return cls(model.SerializeToString(), list(weights), list(weights.values()), listed)

    def outline(self) -> "ModelProto":
        """A fresh copy with no data in its large tensors."""
        import onnx

        return onnx.load_from_string(self.skeleton)

    def restore(self) -> "ModelProto":
        """A fresh copy of the model, exactly as it was given, with all its weights inside it."""
        return self._filled(self.outline(), dict(zip(self.positions, self.weights, strict=True)))

    def lent(self, for_worker: bool = False) -> "ModelProto":
        """As `restore`, but weights that lie in files, or are too large to copy, are references. See `lending`.

        `for_worker` is for a model that no user's code sees. Far smaller weights then go by file.
        """
        from workbench.debug.frontends.onnx.standalone.lending import LARGEST_LOOSE

        return self.with_references(min(LARGEST_LOOSE, _LARGEST_SENT) if for_worker else LARGEST_LOOSE)

    def with_references(self, largest_loose: float) -> "ModelProto":
        """Weights that lie in no file stay inside the model, unless together they have more bytes than this."""
        from workbench.debug.frontends.onnx.references import places_of
        from workbench.debug.frontends.onnx.standalone.lending import lend

        model, weights = self.outline(), dict(zip(self.positions, self.weights, strict=True))
        lendable = [each for each in weights if each < len(model.graph.initializer) and each not in self.listed]
        places = places_of([weights[each] for each in lendable], largest_loose)
        for position, place in zip(lendable, places, strict=True):
            if place:
                lend(model.graph.initializer[position], place)
                del weights[position]
        return self._filled(model, weights)

    def serialised(self, for_worker: bool = False) -> bytes:
        """The bytes of `lent`. In this form a model of any size can go to a pass or a runtime."""
        from workbench.debug.frontends.onnx.standalone.lending import serialise

        data: bytes = serialise(self.lent(for_worker))
        return data

    def _filled(self, model: "ModelProto", weights: Mapping[int, Constant]) -> "ModelProto":
        from onnx import helper

        from workbench.formats.onnx.graphs import stored_tensors

        tensors, listed = list(stored_tensors(model)), set(self.listed)
        for position, weight in weights.items():
            tensor = tensors[position]
            if position in listed:
                field = helper.tensor_dtype_to_field(tensor.data_type)
                made = helper.make_tensor("", tensor.data_type, weight.data.shape, weight.data)
                getattr(tensor, field).MergeFrom(getattr(made, field))
            else:
                tensor.raw_data = b"".join(chunks_of(weight.data))
        return model

    @cached_property
    def key(self) -> str:
        """The name under which the worker keeps this model."""
        return uuid.uuid4().hex

    def check(self) -> None:
        """Raise `FormatError` if a model from an archive is damaged, or would make a runtime read other files."""
        from google.protobuf.message import DecodeError

        from workbench.formats.onnx.graphs import stored_tensors

        try:
            weights = dict(zip(self.positions, self.weights, strict=True))
            tensors = list(stored_tensors(self._filled(self.outline(), {each: weights[each] for each in self.listed})))
            if not all(0 <= position < len(tensors) for position in weights):
                raise IndexError("a weight has no tensor")
        except (DecodeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise FormatError(f"a stored ONNX model is damaged: {error}") from error
        for tensor in tensors:
            if tensor.data_location == tensor.EXTERNAL:
                raise FormatError(f"the weight {tensor.name} of a stored ONNX model is in another file")


def stored_model(snapshot: "Snapshot") -> StoredModel:
    assert isinstance(snapshot.artefact, StoredModel)
    return snapshot.artefact

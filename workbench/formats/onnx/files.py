"""ONNX files, with the weights that they keep beside them."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import IR_VERSION, ModelProto, TensorProto, defs
from tqdm.auto import tqdm

from workbench.errors import FormatError, TypeCheckError
from workbench.formats.atomic import FilePath, atomic_write
from workbench.formats.onnx.exporter import to_onnx
from workbench.formats.onnx.functions import opsets_of
from workbench.formats.onnx.graphs import stored_tensors
from workbench.formats.onnx.importer import from_onnx
from workbench.formats.reading import open_checked
from workbench.ir import IRModule, Program
from workbench.limits import limits

LARGEST_INLINE = 2**31 - 2**27
"""The bytes of weights that fit in one file beside the graph: protobuf stops at 2 GiB."""


def load_onnx(
    path: FilePath, dims: Mapping[str, int] | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> IRModule:
    """The typed module of an ONNX file."""
    model = read_model(path)
    try:
        return from_onnx(model, dims, shapes)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error
    except TypeCheckError as error:
        raise TypeCheckError(f"{path}: {error.message}", error.span, error.detail) from error


def read_model(path: FilePath) -> ModelProto:
    """The model in a file, with its external data inside it. That data must lie in the file's own folder."""
    with open_checked(path) as file:
        try:
            model: ModelProto = ModelProto.FromString(file.read())
        except DecodeError:
            model = ModelProto()
        allowance = limits.file_bytes - file.tell()
    if not model.HasField("graph") or not model.opset_import:
        raise FormatError(f"{path} is not an ONNX model, or is cut short")
    opset, known = opsets_of(model).get("", 0), defs.onnx_opset_version()
    if model.ir_version > IR_VERSION or opset > known:
        raise FormatError(
            f"{path} is from a newer version of ONNX: it has IR version {model.ir_version} and opset {opset}, "
            f"and the installed onnx knows up to {IR_VERSION} and {known}; upgrade it"
        )
    external = [tensor for tensor in stored_tensors(model) if tensor.data_location == TensorProto.EXTERNAL]
    for tensor in tqdm(external, "Reading weights", unit="tensor", delay=2, leave=False):
        try:
            allowance -= _load_external(tensor, Path(os.path.expanduser(path)), allowance)
        except FormatError as error:
            raise FormatError(f"{path}: the external data of the tensor {tensor.name!r}: {error}") from error
    return model


def _load_external(tensor: TensorProto, model_file: Path, allowance: int) -> int:
    """Move a tensor's data into it, and give its size."""
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    try:
        source = (model_file.parent / location).resolve()
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
    except (ValueError, OSError, RuntimeError) as error:
        raise FormatError("its location, offset or length is malformed") from error
    # A model hub's cache links a model and its weights into one folder elsewhere.
    folders = (model_file.parent.resolve(), model_file.resolve().parent)
    if not any(source.is_relative_to(folder) for folder in folders):
        raise FormatError(f"{location!r} lies outside the model's folder")
    with open_checked(source) as file:
        available = file.seek(0, os.SEEK_END) - offset
        length = length if "length" in entries else available
        if offset < 0 or not 0 <= length <= available:
            raise FormatError(f"{location!r} is cut short")
        if length > allowance:
            raise FormatError(f"the model is too large: {limits.explain('file_bytes')}")
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.ClearField("data_location")
    del tensor.external_data[:]
    return length


def save_onnx(program: Program, path: FilePath) -> None:
    """Write `main` as an ONNX model. A failure leaves the old file whole.

    Weights that do not fit in one file go into a second one beside it.
    """
    model = to_onnx(program)
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > LARGEST_INLINE:
        _move_weights_out(model, Path(os.path.realpath(os.path.expanduser(path))))
    with atomic_write(path) as file:
        file.write(model.SerializeToString())


def _move_weights_out(model: ModelProto, path: Path) -> None:
    """The file is named for its contents, so that the old model keeps its own weights until it is replaced."""
    weights, digest = [tensor for tensor in model.graph.initializer if len(tensor.raw_data) > 1024], hashlib.sha256()
    for tensor in weights:
        digest.update(tensor.raw_data)
    location = f"{path.name}.{digest.hexdigest()[:12]}.data"
    with atomic_write(path.with_name(location)) as file:
        for tensor in weights:
            entries = {"location": location, "offset": file.tell(), "length": file.write(tensor.raw_data)}
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
            tensor.data_location = TensorProto.EXTERNAL
            tensor.ClearField("raw_data")

"""ONNX files, with the weights that they keep beside them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from workbench.errors import FormatError, TypeCheckError
from workbench.formats.onnx.graphs import stored_tensors
from workbench.formats.onnx.importer import from_onnx
from workbench.ir import IRModule
from workbench.limits import limits


def load_onnx(
    path: str | os.PathLike[str],
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> IRModule:
    """The typed module of an ONNX file."""
    model = read_model(path)
    try:
        return from_onnx(model, dims, shapes)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error
    except TypeCheckError as error:
        raise TypeCheckError(f"{path}: {error.message}", error.span, error.detail) from error


def read_model(path: str | os.PathLike[str]) -> ModelProto:
    """The model in a file, with its external data inside it. That data must lie in the file's own folder."""
    file = Path(path)
    try:
        allowance = limits.file_bytes - file.stat().st_size
        _check_size(allowance)
        model = _parsed(file.read_bytes())
        for tensor in stored_tensors(model):
            if tensor.data_location == TensorProto.EXTERNAL:
                allowance -= _load_external(tensor, file, allowance)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from error
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error
    return model


def _check_size(allowance: int) -> None:
    if allowance < 0:
        raise FormatError(f"the model is too large: {limits.explain('file_bytes')}")


def _refuse_pointer(start: bytes, what: str) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise FormatError(f"{what} is a Git LFS pointer, not the data; run git lfs pull")


def _parsed(data: bytes) -> ModelProto:
    _refuse_pointer(data, "the file")
    try:
        model = ModelProto.FromString(data)
    except DecodeError as error:
        raise FormatError("the file is not an ONNX model, or is cut short") from error
    if not model.HasField("graph") or not model.opset_import:
        raise FormatError("the file is not an ONNX model, or is cut short" if data else "the file is empty")
    return model


def _load_external(tensor: TensorProto, model_file: Path, allowance: int) -> int:
    """Move a tensor's data into it, and give its size."""
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    what = f"the external data {location!r} of the tensor {tensor.name!r}"
    try:
        file = (model_file.parent / location).resolve()
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", -1))
    except ValueError as error:
        raise FormatError(f"{what} has a bad location, offset or length") from error
    # A model hub's cache links the model and its weights into one folder elsewhere.
    folders = (model_file.parent.resolve(), model_file.resolve().parent)
    if not any(file.is_relative_to(folder) for folder in folders):
        raise FormatError(f"{what} lies outside the model's folder")
    if not file.is_file():
        raise FormatError(f"{what} is missing; it must be beside the model")
    with file.open("rb") as stream:
        _refuse_pointer(stream.read(32), what)
        available = file.stat().st_size - offset
        length = length if "length" in entries else available
        if offset < 0 or not 0 <= length <= available:
            raise FormatError(f"{what} is cut short")
        _check_size(allowance - length)
        stream.seek(offset)
        tensor.raw_data = stream.read(length)
    tensor.ClearField("data_location")
    del tensor.external_data[:]
    return length

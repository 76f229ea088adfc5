"""External data: the weights that a model keeps in files beside it, read or mapped."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import ModelProto, TensorProto
from tqdm import tqdm

from workbench.errors import FormatError
from workbench.formats.atomic import FilePath
from workbench.formats.onnx.graphs import stored_tensors
from workbench.formats.onnx.types import array_from_proto, data_bytes, plain_dtype
from workbench.formats.reading import open_checked
from workbench.ir import Array
from workbench.limits import MIB, limits
from workbench.numerics.mapping import MappedFile

SMALLEST_MAPPED_FILE = 64 * MIB
"""A smaller file is read, so that its model does not depend on what becomes of it."""
SMALLEST_WEIGHT = 1024
"""In bytes. A smaller tensor stays with the graph, since it may be a shape that tools must see."""


def is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def location_of(tensor: TensorProto) -> str:
    return next((str(entry.value) for entry in tensor.external_data if entry.key == "location"), "")


def refer_to(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    del tensor.external_data[:]
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    tensor.data_location = TensorProto.EXTERNAL


def load_weights(model: ModelProto, model_file: FilePath, *, mapped: bool = False) -> None:
    """Move external data into the model. With `mapped`, the graph's large initializers are only checked."""
    allowance = limits.file_bytes - os.path.getsize(os.path.expanduser(model_file))
    mappable = {id(tensor): tensor for tensor in model.graph.initializer if mapped}
    external = list(filter(is_external, stored_tensors(model)))
    for tensor in tqdm(external, "Reading weights", unit="tensor", delay=2, leave=False):
        data = b""
        if math.prod(tensor.dims):
            with _opened(tensor, model_file) as (file, length):
                if id(tensor) in mappable and _is_worth_mapping(tensor, file, length):
                    continue
                if (allowance := allowance - length) < 0:
                    raise FormatError(f"the model is too large: {limits.explain('file_bytes')}")
                data = file.read(length)
        tensor.raw_data = data
        tensor.ClearField("data_location")
        del tensor.external_data[:]


def external_array(tensor: TensorProto, model_file: FilePath | None) -> Array | None:
    """As `array_from_proto`, but external data is mapped from beside `model_file`."""
    if model_file is None or not is_external(tensor) or not (dtype := plain_dtype(tensor)):
        return array_from_proto(tensor)
    with _opened(tensor, model_file) as (file, length):
        if length != data_bytes(tensor) or min(tensor.dims, default=0) < 0:
            raise FormatError("it does not fit its shape")
        return MappedFile.of(file).array(file.tell(), np.dtype(dtype), tuple(tensor.dims))


def _is_worth_mapping(tensor: TensorProto, file: BinaryIO, length: int) -> bool:
    is_large = length >= SMALLEST_WEIGHT and os.fstat(file.fileno()).st_size >= SMALLEST_MAPPED_FILE
    return is_large and plain_dtype(tensor) is not None


@contextmanager
def _opened(tensor: TensorProto, model_file: FilePath) -> Iterator[tuple[BinaryIO, int]]:
    """The file of a tensor's data, at its start, and its length. It must lie in the model's own folder."""
    model, location = Path(os.path.expanduser(model_file)), location_of(tensor)
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    try:
        try:
            source = (model.parent / location).resolve()
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or data_bytes(tensor)
        except (ValueError, OSError, RuntimeError) as error:
            raise FormatError("its location, offset or length is malformed") from error
        # A model hub's cache links a model and its weights into one folder elsewhere.
        if not any(source.is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
            raise FormatError(f"{location!r} lies outside the model's folder")
        with open_checked(source, is_read_whole=False) as file:
            if offset < 0 or not 0 <= length <= file.seek(0, os.SEEK_END) - offset:
                raise FormatError(f"{location!r} is cut short")
            file.seek(offset)
            yield file, length
    except FormatError as error:
        raise FormatError(f"the external data of the tensor {tensor.name!r}: {error}") from error

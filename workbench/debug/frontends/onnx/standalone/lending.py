"""Lending a large model to a pass: its weights stay in their files, and read as if `onnx.load` had loaded them.

A lent tensor is external, and its location is `LENT` and then the file's path from the root. Serialising a model puts
the data back, since native code may misread a reference: onnxoptimizer takes external tensors of one shape as equal.
"""

import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import EncodeError, Message
from onnx import TensorProto

ROOT = Path(tempfile.gettempdir()).resolve().anchor
LENT, SPILLED = "./././", "workbench-weights-"
LARGEST_LOOSE = 2**28
"""The bytes of weights that may travel inside a model. More go into a temporary file."""
LARGEST_MESSAGE = 2**31 - 1
_SMALLEST_SPILLED, _PAGE = 1024, 4096
_HOLDERS = (onnx.ModelProto, onnx.GraphProto, onnx.NodeProto, onnx.AttributeProto, onnx.FunctionProto)
_NEED_DATA = {"external_data", "ClearField", "ListFields", "MergeFrom", "SerializeToString", "SerializePartialToString"}
_get, _set = TensorProto.__getattribute__, TensorProto.__setattr__
_one_at_a_time = threading.RLock()
serialise = onnx.ModelProto.SerializeToString
"""The unpatched method, which leaves lent tensors as references."""

Place = tuple[str, int, int]  # A path, an offset and a length.


class TooLarge(EncodeError, ValueError):  # type: ignore[misc]
    """Tools catch one or the other, by the version of protobuf that they were written for."""


def through(
    function: Callable[[onnx.ModelProto], Any],
    data: bytes,
    as_loaded: bool = True,
    on_spill: Callable[[str], object] | None = None,
) -> Any:
    """The model that `function` returns or edits, serialised, or whatever else it returns.

    Weights that it left alone are still lent. `as_loaded` is False for a tool that follows references by itself.
    `on_spill` is told the path of the temporary file, if the new weights need one.
    """
    model = onnx.load_from_string(data)
    lent = {each.name: place for each in model.graph.initializer if (place := place_of(each))}
    with ExitStack() as stack:
        if lent and as_loaded:
            stack.enter_context(_as_if_loaded())
        result = function(model)
    result = model if result is None else result
    if not isinstance(result, onnx.ModelProto):
        return result
    if (spill := _lend_again(result, lent)) and on_spill:
        on_spill(spill)
    return serialise(result)


def session_config(model: onnx.ModelProto) -> dict[str, str]:
    """The session entries that make ONNX Runtime map lent weights, and keep no packed copy of them."""
    if not any(map(place_of, model.graph.initializer)):
        return {}
    return {"session.model_external_initializers_file_folder_path": ROOT, "session.disable_prepacking": "1"}


def lend(tensor: TensorProto, place: Place) -> None:
    path, offset, length = place
    tensor.ClearField("raw_data")
    del tensor.external_data[:]
    for key, value in {"location": LENT + path.removeprefix(ROOT), "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    tensor.data_location = TensorProto.EXTERNAL


def lend_external(model: onnx.ModelProto, path: str) -> None:
    """Mark as lent the external tensors that a tool has just written to this file."""
    for tensor in _tensors_within(model):
        if tensor.data_location == TensorProto.EXTERNAL and not place_of(tensor):
            entries = {entry.key: entry.value for entry in tensor.external_data}
            lend(tensor, (path, int(entries.get("offset", 0)), int(entries["length"])))


def place_of(tensor: TensorProto) -> Place | None:
    if _get(tensor, "data_location") != TensorProto.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in _get(tensor, "external_data")}
    if not entries.get("location", "").startswith(LENT):
        return None
    return ROOT + entries["location"].removeprefix(LENT), int(entries["offset"]), int(entries["length"])


def _read(place: Place) -> bytes:
    with open(place[0], "rb") as file:
        file.seek(place[1])
        return file.read(place[2])


def _lend_again(model: onnx.ModelProto, lent: dict[str, Place]) -> str | None:
    """Unchanged weights become references again. It gives the file that the others went into, if they needed one."""
    loose, size = [], 0
    for tensor in model.graph.initializer:
        if place_of(tensor) or len(data := tensor.raw_data) < _SMALLEST_SPILLED:
            continue
        if (place := lent.get(tensor.name)) and place[2] == len(data) and _read(place) == data:
            lend(tensor, place)
        else:
            loose.append(tensor)
            size += len(data)
    if size <= LARGEST_LOOSE:
        return None
    descriptor, path = tempfile.mkstemp(prefix=SPILLED)
    try:
        with open(descriptor, "wb") as file:
            for tensor in loose:
                offset = file.seek(math.ceil(file.tell() / _PAGE) * _PAGE)
                lend(tensor, (os.path.realpath(path), offset, file.write(tensor.raw_data)))
    except BaseException:
        os.unlink(path)
        raise
    return path


@contextmanager
def _as_if_loaded() -> Iterator[None]:
    """Protobuf's messages cannot be subclassed, so their own classes change for a while. Only lent tensors notice."""
    from unittest.mock import patch

    with _one_at_a_time, ExitStack() as stack:
        stack.enter_context(patch.object(TensorProto, "__getattribute__", _attribute))
        stack.enter_context(patch.object(TensorProto, "__setattr__", _assign))
        for holder in _HOLDERS:
            for name in ("SerializeToString", "SerializePartialToString"):
                stack.enter_context(patch.object(holder, name, _with_weights(getattr(holder, name))))
            stack.enter_context(patch.object(holder, "ByteSize", _counting_weights(holder.ByteSize)))
        yield


def _attribute(tensor: TensorProto, name: str) -> Any:
    if not (name in _NEED_DATA or name in ("raw_data", "data_location", "HasField", "ByteSize")):
        return _get(tensor, name)
    if place := place_of(tensor):
        if name == "raw_data":
            return _read(place)
        if name == "data_location":
            return TensorProto.DEFAULT
        if name == "HasField":
            return lambda field: field == "raw_data" or (field != "data_location" and _get(tensor, name)(field))
        if name == "ByteSize":
            return lambda: _get(tensor, name)() + place[2]
        _hold(tensor, _read(place))
    return _get(tensor, name)


def _assign(tensor: TensorProto, name: str, value: Any) -> None:
    if name in ("raw_data", "data_location") and (place := place_of(tensor)):
        _hold(tensor, b"" if name == "raw_data" else _read(place))
    _set(tensor, name, value)


def _hold(tensor: TensorProto, data: bytes) -> None:
    for field in ("data_location", "external_data"):
        _get(tensor, "ClearField")(field)
    _set(tensor, "raw_data", data)


def _lent_within(message: Any) -> Iterator[tuple[TensorProto, Place]]:
    return ((tensor, place) for tensor in _tensors_within(message) if (place := place_of(tensor)))


def _tensors_within(message: Any) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
    elif isinstance(message, (*_HOLDERS, onnx.SparseTensorProto)):
        for field, value in message.ListFields():
            for each in () if field.message_type is None else [value] if isinstance(value, Message) else value:
                yield from _tensors_within(each)


def _lent_bytes(message: Any) -> int:
    return sum(place[2] for _, place in _lent_within(message))


def _counting_weights(byte_size: Callable[[Any], int]) -> Callable[[Any], int]:
    return lambda message: byte_size(message) + _lent_bytes(message)


def _with_weights(to_bytes: Callable[..., bytes]) -> Callable[..., bytes]:
    def whole(message: Any, **options: Any) -> bytes:
        if not (size := _lent_bytes(message)):
            return to_bytes(message, **options)
        if size > LARGEST_MESSAGE:
            raise TooLarge(f"a model with {size:,} bytes of weights is past protobuf's 2 GiB, and cannot be serialised")
        copy = type(message)()
        copy.CopyFrom(message)
        for tensor, place in _lent_within(copy):
            _hold(tensor, _read(place))
        return to_bytes(copy, **options)

    return whole

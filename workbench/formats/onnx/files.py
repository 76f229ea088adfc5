"""ONNX files, with the weights that they keep beside them."""

import io
import mmap
import os
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import IR_VERSION, ModelProto, defs

from workbench.errors import FormatError, TypeCheckError
from workbench.formats.atomic import FilePath, atomic_write, check_not_input
from workbench.formats.onnx.exporter import split_model
from workbench.formats.onnx.external import is_external, load_weights, location_of
from workbench.formats.onnx.functions import opsets_of
from workbench.formats.onnx.graphs import stored_tensors
from workbench.formats.onnx.importer import from_onnx
from workbench.formats.reading import open_checked, read_text
from workbench.ir import IRModule, Program

_BAD_TEXT = (json_format.Error, text_format.Error, onnx.parser.ParseError, DecodeError, RuntimeError, ValueError)


def load_onnx(
    path: FilePath, dims: Mapping[str, int] | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> IRModule:
    """The typed module of an ONNX file."""
    model = read_model(path, mapped=True)
    with _naming(path):
        return from_onnx(model, dims, shapes, model_file=path)


@contextmanager
def _naming(path: FilePath) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error
    except TypeCheckError as error:
        raise TypeCheckError(f"{path}: {error.message}", error.span, error.detail) from error


def read_model(path: FilePath, *, mapped: bool = False) -> ModelProto:
    """The model in a file, with its external data inside it. That data must lie in the file's own folder.

    With `mapped`, large initializers stay in their files. Whatever takes the model then needs `model_file=path`.
    """
    model = _parsed(path)
    if not model.HasField("graph") or not model.opset_import:
        raise FormatError(f"{path} is not an ONNX model, or is cut short")
    opset, known = opsets_of(model).get("", 0), defs.onnx_opset_version()
    if model.ir_version > IR_VERSION or opset > known:
        raise FormatError(
            f"{path} is from a newer version of ONNX: it has IR version {model.ir_version} and opset {opset}, "
            f"and the installed onnx knows up to {IR_VERSION} and {known}; upgrade it"
        )
    with _naming(path):
        load_weights(model, path, mapped=mapped)
    return model


def _parsed(path: FilePath) -> ModelProto:
    encoding = onnx.serialization.registry.get_format_from_file_extension(Path(path).suffix.lower())
    if encoding not in (None, "protobuf"):
        try:
            with warnings.catch_warnings(action="ignore"):  # That its own text format is experimental.
                return onnx.load_model_from_string(read_text(path), encoding)
        except _BAD_TEXT as error:
            raise FormatError(f"{path} is not an ONNX model as {encoding}: {str(error)[:300]}") from error
    with open_checked(path) as file:
        data = file.read()
    if data[4:8] == b"ORTM":
        raise FormatError(
            f"{path} is in ONNX Runtime's own ORT format, which cannot be read; open the .onnx that it was made from"
        )
    with suppress(DecodeError):
        return onnx.load_model_from_string(data)
    return ModelProto()


def write_model(source: ModelProto | Program, path: FilePath, model_file: FilePath | None = None) -> None:
    """Write a model, or `main` as one. A failure leaves the old file whole.

    Weights that do not fit in one file go into a second one beside it. Those of the model that it replaces are deleted.
    """
    check_not_input(path)
    target, split = Path(os.path.realpath(os.path.expanduser(path))), split_model(source, model_file)
    stale = _own_data_files(target)
    if split.fits_one_file:
        model = split.inlined()
    else:
        data_file = target.with_name(split.data_name(target.name))
        stale.discard(data_file)
        with atomic_write(data_file) as file:
            model = split.write_data(file, data_file.name)
    with atomic_write(path) as file:
        file.write(model.SerializeToString())
    for each in stale:
        with suppress(FormatError, OSError):
            check_not_input(each)
            each.unlink()


def _own_data_files(path: Path) -> set[Path]:
    """The data files that the model at `path` uses, that are named after it, and that no other model uses."""
    try:
        beside = {each for each in path.parent.iterdir() if each != path and each.is_file()}
        named = {each for each in beside if each.name.startswith(path.stem)}
        if not (named and path.is_file()):
            return set()
        tensors = filter(is_external, stored_tensors(ModelProto.FromString(path.read_bytes())))
        own = named & {path.parent / location_of(tensor) for tensor in tensors}
        others = [each for each in beside - own if {".onnx", ".pb"} & set(each.suffixes) and each.suffix != ".data"]
        return {each for each in own if not any(_mentions(other, each.name) for other in others)}
    except (OSError, DecodeError):
        return set()


def _mentions(path: Path, name: str) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(os.fsencode(name)) >= 0


def model_download(source: FilePath | ModelProto | Program, name: str = "model.onnx") -> tuple[str, bytes]:
    """A file's name and contents, with all the model's weights: one `.onnx`, or a `.zip` of two past 2 GiB."""
    if isinstance(source, str | os.PathLike):
        split = split_model(read_model(source, mapped=True), source)
    else:
        split = split_model(source)
    name = Path(name).with_suffix(".onnx").name
    if split.fits_one_file:
        return name, split.inlined().SerializeToString()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        with archive.open(f"{name}.data", "w", force_zip64=True) as member:
            model = split.write_data(member, f"{name}.data")
        archive.writestr(name, model.SerializeToString())
    return f"{Path(name).stem}.zip", buffer.getvalue()

"""Opening and saving a module in the format that its file's extension names."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from workbench.analysis import specialize
from workbench.errors import FormatError, WorkbenchError
from workbench.formats.archive import load_archive, save_archive
from workbench.formats.atomic import FilePath, write_text
from workbench.formats.reading import read_text
from workbench.formats.text import parse
from workbench.formats.torch import PT2_EXTENSION, load_pt2
from workbench.formats.tvm_json import read_tvm_json
from workbench.ir import Expr, IRModule, as_module
from workbench.ir.serialize import decode_json, save_json

# Text that is truncated between two definitions, or before its metadata, still parses. These marks reveal that.
_START_MARK = "// Saved by workbench. A whole file ends with its metadata, or with a closing comment."
_END_MARK = "// End of the program."
_METADATA = "#[metadata]"
SAVED_EXTENSIONS = (".relay", ".onnx", ".wbir")
"""One for each format that a menu offers."""
# The last is ONNX Runtime's own, which the reader of ONNX refuses by name.
_ONNX_EXTENSIONS = (
    ".onnx",
    ".pb",
    ".onnxtxt",
    ".onnxtext",
    ".textproto",
    ".txtpb",
    ".pbtxt",
    ".prototxt",
    ".onnxjson",
    ".ort",
)


def load_module(
    path: FilePath, dims: Mapping[str, int] | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> IRModule:
    """Open an ONNX model, `.pt2`, `.wbir`, `.json` from TVM's or our `save_json`, or else Relay text."""
    extension = _extension(path)
    if is_onnx_file(path):
        from workbench.formats.onnx.files import load_onnx

        return load_onnx(path, dims, shapes)
    if extension == PT2_EXTENSION:
        return load_pt2(path, dims, shapes)
    if extension == ".wbir":
        found = load_archive(path, programs_only=True)
    else:
        found = _load_json(path) if extension == ".json" else _load_text(path)
    if not isinstance(found, IRModule | Expr):
        raise FormatError(f"{path} holds a {type(found).__name__}, not a module")
    return specialize(as_module(found), dims, shapes) if dims or shapes else as_module(found)


def save_module(module: IRModule, path: FilePath) -> None:
    """Write `.relay` or `.txt`, `.wbir`, `.json` or `.onnx`. A failure leaves the old file whole."""
    extension = _extension(path)
    if extension == ".onnx":
        from workbench.formats.onnx.files import write_model

        write_model(module, path)
    elif extension == ".wbir":
        save_archive(module, path)
    elif extension in (".relay", ".txt", ".json"):
        text = save_json(module) if extension == ".json" else _marked_text(module)
        write_text(path, text)
    else:
        raise FormatError(f"cannot tell a format from the name {path}; end it in .relay, .txt, .wbir, .json or .onnx")


def module_download(module: IRModule, name: str) -> tuple[str, bytes]:
    """The name and contents of one file that holds the module and all its weights, in the format that `name` names."""
    if _extension(name) == ".onnx":
        from workbench.formats.onnx.files import model_download

        return model_download(module, name)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"program{_extension(name)}")
        save_module(module, path)
        return name, path.read_bytes()


def keeps_unused_code(path: FilePath) -> bool:
    """Whether a module that is saved under this name comes back with its unused lets."""
    return _extension(path) != ".onnx"


def is_onnx_file(path: FilePath) -> bool:
    """Whether it is in one of the encodings that `onnx.save` writes. TVM and we write `.json` too."""
    if _extension(path) == ".json":
        return bool(re.search(r'"opset(_i|I)mport"\s*:', read_text(path)))
    return _extension(path) in _ONNX_EXTENSIONS


def _extension(path: FilePath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"a file is named by a path, not by a {type(path).__name__}")
    if "\0" in str(path) or "\n" in str(path):
        raise FormatError(f"{str(path)[:40]!r} is not the name of a file; parse reads a program from text")
    return Path(path).suffix.lower()


def _marked_text(module: IRModule) -> str:
    version, _, rest = module.astext().partition("\n")
    return f"{version}\n{_START_MARK}\n{rest}" + ("" if f"\n{_METADATA}\n" in rest else f"{_END_MARK}\n")


def _load_text(path: FilePath) -> IRModule:
    text = read_text(path)
    has_end = _END_MARK in text or f"\n{_METADATA}" in text
    if _START_MARK in text[:200] and not has_end:
        raise FormatError(
            f"{path} is cut short: the metadata or closing comment that it was saved with is gone. "
            "If you removed that yourself, remove the comment on line 2 as well"
        )
    module = parse(text, os.fspath(path))
    if not (module.functions or module.type_definitions or has_end):
        raise FormatError(f"{path} is empty or cut short: it defines nothing")
    return module


def _load_json(path: FilePath) -> object:
    text = read_text(path)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is damaged, cut short, or not JSON: {error}") from error
    try:
        if isinstance(document, dict) and "b64ndarrays" in document:
            return read_tvm_json(document)
        return decode_json(document)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error

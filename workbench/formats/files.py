"""The table of file formats, and opening and saving a module in the one that its file's extension names."""

import os
import pkgutil
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.errors import FormatError, WorkbenchError
from workbench.formats.atomic import FilePath
from workbench.formats.reading import read_text
from workbench.ir import IRModule

Dims = Mapping[str, int] | None
Shapes = Mapping[str, Sequence[int]] | None


@dataclass(frozen=True)
class FileFormat:
    """Each function is named as `module:function` under `workbench.formats`, so that it is imported only when used."""

    extensions: tuple[str, ...]
    load: str
    """`load(path, dims, shapes)` gives the module."""
    saved_as: tuple[str, ...] = ()
    """The extensions that it can write."""
    save: str = ""
    """`save(module, path)` writes one."""
    download: str = ""
    """`download(module, name)` gives a file's name and bytes. Only a format that may write several files needs it."""
    json_mark: str = ""
    """A regular expression that identifies a `.json` file as being of this format."""
    keeps_unused_code: bool = True


# The last extension is ONNX Runtime's own, which the reader refuses by name.
_ONNX_EXTENSIONS = ".onnx .pb .onnxtxt .onnxtext .textproto .txtpb .pbtxt .prototxt .onnxjson .ort"
ONNX_FILES = FileFormat(
    tuple(_ONNX_EXTENSIONS.split()),
    "onnx.files:load_onnx",
    (".onnx",),
    "onnx.files:write_model",
    download="onnx.files:model_download",
    json_mark=r'"opset(_i|I)mport"\s*:',
    keeps_unused_code=False,
)
# The first also takes every extension that no other has.
_FORMATS = (
    FileFormat((".relay", ".txt"), "relay_files:load_text", (".relay", ".txt"), "relay_files:save_text"),
    FileFormat((".wbir",), "relay_files:load_wbir", (".wbir",), "archive:save_archive"),
    FileFormat((".json",), "relay_files:load_json", (".json",), "relay_files:save_json"),
    ONNX_FILES,
    FileFormat((".pt2",), "torch:load_pt2"),
)
WRITERS = {extension: each for each in _FORMATS for extension in each.saved_as}
"""The format that each extension is saved in."""
SAVED_EXTENSIONS = (".relay", ".onnx", ".wbir")
"""One for each format that a menu offers."""


def format_of(path: FilePath) -> FileFormat:
    """The format of an existing file. Several formats use `.json`, so such a file is read to tell which."""
    extension = _extension(path)
    if extension == ".json":
        text = read_text(path)
        if marked := [each for each in _FORMATS if each.json_mark and re.search(each.json_mark, text)]:
            return marked[0]
    return next((each for each in _FORMATS if extension in each.extensions), _FORMATS[0])


def load_module(path: FilePath, dims: Dims = None, shapes: Shapes = None) -> IRModule:
    """Open a file of any format in the table."""
    module: IRModule = format_function(format_of(path).load)(path, dims, shapes)
    return module


def save_module(module: IRModule, path: FilePath) -> None:
    """Write a file in the format that its extension names. A failure leaves the old file whole."""
    format_function(_writer(path).save)(module, path)


def module_download(module: IRModule, name: str) -> tuple[str, bytes]:
    """The name and contents of one file that holds the module and all its weights, in the format that `name` names."""
    if download := _writer(name).download:
        named: tuple[str, bytes] = format_function(download)(module, name)
        return named
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"program{_extension(name)}")
        save_module(module, path)
        return name, path.read_bytes()


def keeps_unused_code(path: FilePath) -> bool:
    """Whether a module that is saved under this name comes back with its unused lets."""
    return WRITERS.get(_extension(path), _FORMATS[0]).keeps_unused_code


def format_function(name: str) -> Any:
    """Import a function that a table of formats names."""
    return pkgutil.resolve_name(f"workbench.formats.{name}")


def _writer(path: FilePath) -> FileFormat:
    if _extension(path) not in WRITERS:
        *first, last = WRITERS
        raise FormatError(f"cannot tell a format from the name {path}; end it in {', '.join(first)} or {last}")
    return WRITERS[_extension(path)]


def _extension(path: FilePath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"a file is named by a path, not by a {type(path).__name__}")
    if "\0" in str(path) or "\n" in str(path):
        raise FormatError(f"{str(path)[:40]!r} is not the name of a file; parse reads a program from text")
    return Path(path).suffix.lower()

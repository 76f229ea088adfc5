"""The files that hold a module as it is: Relay text, JSON and the `.wbir` archive."""

import json
import os

from workbench.analysis import specialize
from workbench.errors import FormatError
from workbench.formats.archive import load_archive
from workbench.formats.atomic import FilePath, write_text
from workbench.formats.files import Dims, Shapes
from workbench.formats.reading import read_text
from workbench.formats.text import parse
from workbench.formats.tvm_json import read_tvm_json
from workbench.ir import Expr, IRModule, as_module, serialize

# Text that is truncated between two definitions, or before its metadata, still parses. These marks reveal that.
_START_MARK = "// Saved by workbench. A whole file ends with its metadata, or with a closing comment."
_END_MARK = "// End of the program."
_METADATA = "#[metadata]"


def load_wbir(path: FilePath, dims: Dims, shapes: Shapes) -> IRModule:
    return _specialised(load_archive(path, programs_only=True), path, dims, shapes)


def save_json(module: IRModule, path: FilePath) -> None:
    write_text(path, serialize.save_json(module))


def load_json(path: FilePath, dims: Dims, shapes: Shapes) -> IRModule:
    """Open the JSON that TVM's `save_json` or ours wrote."""
    return _specialised(_read_json(path), path, dims, shapes)


def save_text(module: IRModule, path: FilePath) -> None:
    version, _, rest = module.astext().partition("\n")
    end = "" if f"\n{_METADATA}\n" in rest else f"{_END_MARK}\n"
    write_text(path, f"{version}\n{_START_MARK}\n{rest}{end}")


def load_text(path: FilePath, dims: Dims, shapes: Shapes) -> IRModule:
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
    return _specialised(module, path, dims, shapes)


def _read_json(path: FilePath) -> object:
    text = read_text(path)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is damaged, cut short, or not JSON: {error}") from error
    try:
        if isinstance(document, dict) and "b64ndarrays" in document:
            return read_tvm_json(document)
        return serialize.decode_json(document)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error


def _specialised(found: object, path: FilePath, dims: Dims, shapes: Shapes) -> IRModule:
    if not isinstance(found, IRModule | Expr):
        raise FormatError(f"{path} holds a {type(found).__name__}, not a module")
    return specialize(as_module(found), dims, shapes) if dims or shapes else as_module(found)

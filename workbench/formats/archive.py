"""The `.wbir` archive of any registered nodes: a zip of one JSON table and `.npy` members. See docs/files.md."""

import json
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from workbench.errors import FormatError, WorkbenchError
from workbench.formats.atomic import FilePath, atomic_write
from workbench.formats.reading import open_checked
from workbench.formats.weight_files import References, WeightFolder
from workbench.ir import Array, Node, paused_gc
from workbench.ir.serialize import VERSION, decode_graph, encode_graph
from workbench.limits import limits
from workbench.numerics.dtypes import array_digest
from workbench.numerics.mapping import check_unchanged

_FORMAT, _TABLE = "wbir", "nodes.json"
_REFERRING_VERSION = 2
_TRACE_KEY = "workbench.Trace"
_CHUNK_BYTES = 2**20
_GREATEST_RATIO = 100  # Parsed JSON takes many times its size in memory. Real tables deflate about twentyfold.
_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError, EOFError, OSError, NotImplementedError),
    *(ArithmeticError, AttributeError, LookupError, RuntimeError, SyntaxError, TypeError, ValueError),
)


def save_archive(node: Node, path: FilePath, *, copy_weights: bool = True) -> None:
    """Store `node` and all that it holds. Equal tensors are stored once, and the file holds no time stamp.

    Without `copy_weights`, a tensor that is mapped from a user's file is stored as a reference to it.
    """
    document, arrays = encode_graph(node)
    members: dict[object, tuple[str, Array]] = {}
    references = References(path)
    names = [
        (not copy_weights and references.to(array))
        or members.setdefault(array_digest(array), (f"arrays/{len(members)}.npy", array))[0]
        for array in arrays
    ]
    if references.sizes:
        document |= {"version": _REFERRING_VERSION, "weight_files": references.sizes}
    table = json.dumps({"format": _FORMAT, **document, "arrays": names}, separators=(",", ":"))
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_TABLE), table, zipfile.ZIP_DEFLATED)
        for name, array in members.values():  # Weights hardly compress, so they are stored as they are.
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), allow_pickle=False)
        check_unchanged(arrays)


@paused_gc()
def load_archive(path: FilePath, programs_only: bool = False, *, weights: FilePath | None = None) -> Any:
    """The node that `save_archive` stored. Only registered classes are constructed, and nothing is unpickled.

    With `programs_only`, a trace is refused as such, even while the classes that it needs are not registered.
    Weight files that it refers to must lie in the folder `weights`, or else in its own.
    """
    with open_checked(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, programs_only, WeightFolder(weights, path))
        except WorkbenchError as error:
            raise FormatError(f"{path}: {error}") from error
        except _DAMAGE as error:
            raise FormatError(f"{path} is damaged, cut short, or not a .wbir archive: {error}") from error


def _read(archive: zipfile.ZipFile, programs_only: bool, folder: WeightFolder) -> Any:
    # zipfile never gives more of a member than its declared size, so the declared sizes can be trusted.
    if (size := sum(member.file_size for member in archive.infolist())) > limits.archive_bytes:
        raise FormatError(f"it unpacks to {size:,} bytes: {limits.explain('archive_bytes')}")
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
        raise FormatError("its members must be stored or deflated")
    table = archive.getinfo(_TABLE)
    if table.file_size > _GREATEST_RATIO * table.compress_size + limits.archive_bytes // 256:
        raise FormatError(
            f"its table unpacks to {table.file_size:,} bytes, over {_GREATEST_RATIO} times its packed size. "
            f"The excess may be 1/256 of what an archive unpacks to: {limits.explain('archive_bytes')}"
        )
    with archive.open(table) as member:
        document = json.loads(b"".join(iter(lambda: member.read(_CHUNK_BYTES), b"")))
    if document["format"] != _FORMAT:
        raise FormatError("this zip is not a .wbir archive")
    if document["version"] == _REFERRING_VERSION and "weight_files" in document:
        document["version"] = VERSION  # Its nodes are written in the same way.
    if programs_only and document["version"] <= VERSION and document["nodes"][-1]["type"] == _TRACE_KEY:
        raise FormatError("it holds a trace, not a module; open it with load_trace, or `workbench trace`")
    return decode_graph(document, _Arrays(archive, document, folder))


class _Arrays(Sequence[Array]):
    """Read on demand, so that a newer version is reported before anything in it can be misread."""

    def __init__(self, archive: zipfile.ZipFile, document: dict[str, Any], folder: WeightFolder) -> None:
        self._archive, self._document, self._folder = archive, document, folder
        self._loaded: dict[str, Array] = {}

    def __len__(self) -> int:
        return len(self._document["arrays"])

    def __getitem__(self, index: Any) -> Any:
        name = self._document["arrays"][index]
        if isinstance(name, dict):
            return self._folder.array(name, self._document["weight_files"][name["file"]])
        if name not in self._loaded:
            with self._archive.open(name) as member:
                self._loaded[name] = _read_array(member, self._archive.getinfo(name).file_size)
        return self._loaded[name]


def _read_array(member: IO[bytes], size: int) -> Array:
    shape, _, dtype = _HEADER_READERS[np.lib.format.read_magic(member)](member)
    if dtype.hasobject:
        raise FormatError("an array holds pickled objects, which are never loaded")
    if math.prod(shape) * dtype.itemsize != size - member.tell():  # Before NumPy allocates what the header asks for.
        raise FormatError("an array's data does not have the size that its header gives")
    member.seek(0)
    array: Array = np.lib.format.read_array(member, allow_pickle=False)
    array.flags.writeable = False
    return array

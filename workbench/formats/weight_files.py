"""An archive's references to weights that stay in the user's own files. See docs/files.md."""

import math
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import FormatError
from workbench.formats.atomic import FilePath
from workbench.formats.reading import open_checked
from workbench.ir import Array
from workbench.numerics.dtypes import DTYPES
from workbench.numerics.mapping import MappedFile, mapped_file


def _folder_of(archive: FilePath) -> Path:
    return Path(os.path.expanduser(archive)).parent.resolve()


class References:
    """The weight files of an archive that is being written. One outside its folder is recorded by name only."""

    def __init__(self, archive: FilePath) -> None:
        self._folder, self._files = _folder_of(archive), dict[str, MappedFile]()

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(file) for name, file in self._files.items()}

    def to(self, array: Array) -> dict[str, Any] | None:
        """A reference to the array. None if it is not in a lasting file, and so must be copied."""
        file = mapped_file(array)
        if file is None or file.is_temporary or not file.is_in_place or not array.flags.c_contiguous:
            return None
        is_beside = file.path.is_relative_to(self._folder)
        name = file.path.relative_to(self._folder).as_posix() if is_beside else file.path.name
        if self._files.setdefault(name, file) is not file:
            return None
        layout = {"offset": file.offset_of(array), "dtype": array.dtype.name, "shape": array.shape}
        return {"file": name, **layout, "sha256": file.digest(array).hex()}


class WeightFolder:
    """The only folder that weight files are read from: the one that the user names, or else the archive's."""

    def __init__(self, folder: FilePath | None, archive: FilePath) -> None:
        self._folder = _folder_of(archive) if folder is None else Path(folder).expanduser().resolve()
        self._files: dict[str, MappedFile] = {}
        self._spans: dict[MappedFile, set[tuple[int, int]]] = defaultdict(set)
        self._hashed = 0

    def array(self, reference: dict[str, Any], file_size: int) -> Array:
        """The array that a reference names. Raises `FormatError` unless it has the recorded digest."""
        name, offset, dtype, shape = (reference[key] for key in ("file", "offset", "dtype", "shape"))
        if dtype not in DTYPES or min([offset, *shape]) < 0:
            raise FormatError("a reference to a weight is malformed")
        if name not in self._files:
            self._files[name] = self._mapped(name, file_size)
        file, span = self._files[name], (offset, math.prod(shape) * np.dtype(dtype).itemsize)
        self._hashed += 0 if span in self._spans[file] else span[1]
        self._spans[file].add(span)
        if sum(span) > len(file) or self._hashed > 2 * sum(map(len, self._spans)):
            raise FormatError(f"its references do not fit in {file.path}")
        array = file.array(offset, np.dtype(dtype), tuple(shape))
        if file.digest(array).hex() != reference["sha256"]:
            raise FormatError(f"{file.path} no longer holds the weights that it was saved with")
        return array

    def _mapped(self, name: str, size: int) -> MappedFile:
        path = (self._folder / name).resolve()
        if not path.is_relative_to(self._folder):
            raise FormatError(f"the weight file {name!r} lies outside {self._folder}, and is not read")
        if not path.exists():
            advice = "put it there, or give load_trace its folder as `weights`"
            raise FormatError(f"it refers to the weight file {name!r}, which is not in {self._folder}; {advice}")
        with open_checked(path, is_read_whole=False) as file:
            if (found := os.fstat(file.fileno()).st_size) != size:
                raise FormatError(f"{path} has {found:,} bytes, and had {size:,} when the archive was saved")
            return MappedFile.of(file)

"""Weights that stay in their file, mapped into memory.

Reading past the end of a mapped file kills the process, so whatever is about to read such an array checks it first.
"""

import hashlib
import mmap
import os
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from workbench.errors import FormatError

_CHUNK_BYTES = 2**22
_mapped: "weakref.WeakValueDictionary[object, MappedFile]" = weakref.WeakValueDictionary()


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class MappedFile(mmap.mmap):
    """A whole file, read-only. It stays mapped while any array of it lives, even if it is deleted or replaced."""

    path: Path
    _descriptor: int
    _stamp: tuple[int, ...]
    _digests: dict[tuple[int, int], bytes]
    _arrays: "weakref.WeakValueDictionary[object, NDArray[Any]]"

    @classmethod
    def of(cls, file: BinaryIO) -> "MappedFile":
        """One mapping for each state of a file, however often it is opened."""
        key = (file.name, stamp := _stamp(os.fstat(file.fileno())))
        if (mapped := _mapped.get(key)) is None:
            mapped = _mapped[key] = cls(file.fileno(), 0, access=mmap.ACCESS_READ)
            mapped.path, mapped._stamp, mapped._descriptor = Path(file.name), stamp, os.dup(file.fileno())
            mapped._digests, mapped._arrays = {}, weakref.WeakValueDictionary()
            weakref.finalize(mapped, os.close, mapped._descriptor)
        return mapped

    def array(self, offset: int, dtype: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        """The same object each time, while it lives."""
        return self._arrays.setdefault((offset, dtype, shape), np.ndarray(shape, dtype, self, offset))

    def offset_of(self, array: NDArray[Any]) -> int:
        return int(array.ctypes.data - np.frombuffer(self, np.uint8).ctypes.data)

    def check(self) -> None:
        if _stamp(os.fstat(self._descriptor)) != self._stamp:
            raise FormatError(f"{self.path} was changed or cut short after its model was opened; open the model again")

    @property
    def is_in_place(self) -> bool:
        """Whether another program that opens `path` finds these bytes."""
        return self.path.is_file() and _stamp(self.path.stat()) == self._stamp

    def chunks(self, array: NDArray[Any]) -> Iterable[bytes]:
        """The bytes of a dense array, read from the file so that they take up none of this process's memory."""
        start = self.offset_of(array)
        for offset in range(start, start + array.nbytes, _CHUNK_BYTES):
            yield os.pread(self._descriptor, min(_CHUNK_BYTES, start + array.nbytes - offset), offset)
        self.check()

    def digest(self, array: NDArray[Any]) -> bytes:
        """The SHA-256 of a dense array, computed once."""
        if (key := (self.offset_of(array), array.nbytes)) not in self._digests:
            digest = hashlib.sha256()
            for chunk in self.chunks(array):
                digest.update(chunk)
            self._digests[key] = digest.digest()
        return self._digests[key]


def mapped_file(value: object) -> MappedFile | None:
    """The file that an array is a view of."""
    while isinstance(value, np.ndarray):
        value = value.base
    return value if isinstance(value, MappedFile) else None


def check_unchanged(values: Iterable[object]) -> None:
    """Raises `FormatError` if any of these is an array whose file has changed under it."""
    if _mapped:
        for file in set(filter(None, map(mapped_file, values))):
            file.check()

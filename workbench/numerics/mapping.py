"""Weights that stay in their file, mapped into memory.

A file may change under its mapping, so whatever reads such an array checks the file before and after.
"""

import hashlib
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from workbench.errors import FormatError
from workbench.numerics.bus_errors import Guard, guard

_CHUNK_BYTES = 2**22
_mapped: "weakref.WeakValueDictionary[object, MappedFile]" = weakref.WeakValueDictionary()
_in_use: "ContextVar[set[MappedFile] | None]" = ContextVar("files_in_use", default=None)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class MappedFile(mmap.mmap):
    """A whole file, read-only. It stays mapped while any array of it lives, even if it is deleted or replaced."""

    path: Path
    is_temporary = False
    _descriptor: int
    _guard: Guard
    _stamp: tuple[int, ...]
    _digests: dict[tuple[int, int], bytes]
    _arrays: "weakref.WeakValueDictionary[object, NDArray[Any]]"

    @classmethod
    def of(cls, file: BinaryIO) -> "MappedFile":
        """One mapping for each state of a file, however often it is opened."""
        key = (file.name, stamp := _stamp(os.fstat(file.fileno())))
        if (mapped := _mapped.get(key)) is None or mapped._guard.has_failed:
            mapped = cls(file.fileno(), 0, access=mmap.ACCESS_READ)
            mapped.path, mapped._stamp, mapped._descriptor = Path(file.name), stamp, os.dup(file.fileno())
            mapped._digests, mapped._arrays = {}, weakref.WeakValueDictionary()
            weakref.finalize(mapped, os.close, mapped._descriptor)
            mapped._guard = guard(mapped, np.frombuffer(mapped, np.uint8).ctypes.data)
            _mapped[key] = mapped
        return mapped

    @classmethod
    def at(cls, path: Path) -> "MappedFile | None":
        """The mapping of the file that is now at `path`, if there is one."""
        return next((each for each in list(_mapped.values()) if each.path == path and each.is_in_place), None)

    @classmethod
    def of_temporary(cls, path: Path) -> "MappedFile":
        """The file is deleted with the last array of it."""
        with path.open("rb") as file:
            mapped = cls.of(file)
        mapped.is_temporary = True
        weakref.finalize(mapped, path.unlink, missing_ok=True)
        return mapped

    def array(self, offset: int, dtype: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        """The same object each time, while it lives."""
        return self._arrays.setdefault((offset, dtype, shape), np.ndarray(shape, dtype, self, offset))

    def offset_of(self, array: NDArray[Any]) -> int:
        return int(array.ctypes.data - np.frombuffer(self, np.uint8).ctypes.data)

    def check(self) -> None:
        if _stamp(os.fstat(self._descriptor)) != self._stamp:
            raise FormatError(f"{self.path} was changed or cut short after its model was opened; open the model again")
        if self._guard.has_failed:
            raise FormatError(f"{self.path} could not be read while its model was in use; open the model again")
        if (in_use := _in_use.get()) is not None:
            in_use.add(self)

    @property
    def is_in_place(self) -> bool:
        """Whether another program that opens `path` finds these bytes."""
        return self.path.is_file() and _stamp(self.path.stat()) == self._stamp

    def chunks(self, array: NDArray[Any]) -> Iterable[bytes]:
        """The bytes of a dense array, read from the file so that they take up none of this process's memory."""
        start = self.offset_of(array)
        for offset in range(start, start + array.nbytes, _CHUNK_BYTES):
            length = min(_CHUNK_BYTES, start + array.nbytes - offset)
            yield os.pread(self._descriptor, length, offset) if hasattr(os, "pread") else self[offset : offset + length]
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


def in_temporary_file(arrays: Sequence[tuple[NDArray[Any], bytes]], prefix: str) -> list[NDArray[Any]]:
    """Mapped copies of dense arrays, for another program to read. Each is given with its digest."""
    offsets = []
    descriptor, name = tempfile.mkstemp(prefix=prefix)
    try:
        with open(descriptor, "wb") as file:
            for array, _ in arrays:
                offsets.append(file.seek(file.tell() + -file.tell() % mmap.PAGESIZE))
                file.writelines(chunks_of(array))
    except BaseException as error:
        os.unlink(name)
        if isinstance(error, OSError):
            raise FormatError(f"cannot write weights to {name}: {error.strerror}; TMPDIR moves them") from error
        raise
    mapped, placed = MappedFile.of_temporary(Path(name).resolve()), list(zip(offsets, arrays, strict=True))
    mapped._digests = {(offset, array.nbytes): digest for offset, (array, digest) in placed}
    return [mapped.array(offset, array.dtype, array.shape) for offset, (array, _) in placed]


def chunks_of(array: NDArray[Any]) -> Iterable[Any]:
    """The bytes of a dense array, with no copy of the whole."""
    file = mapped_file(array)
    return file.chunks(array) if file else [array.reshape(-1).view(np.uint8).data]


def check_unchanged(values: Iterable[object]) -> None:
    """Raises `FormatError` if any of these is an array whose file has changed under it."""
    if _mapped:
        for file in set(filter(None, map(mapped_file, values))):
            file.check()


class RecheckedFiles:
    """Each file that is checked inside this block is checked again as it ends, so no result rests on a changed one."""

    def __enter__(self) -> None:
        self._token = _in_use.set(set()) if _mapped and _in_use.get() is None else None

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._token:
            files = _in_use.get() or ()
            _in_use.reset(self._token)
            for file in files if kind is None or issubclass(kind, Exception) else ():
                file.check()

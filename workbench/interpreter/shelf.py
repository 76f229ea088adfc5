"""Keeping the inner values of a run without holding them in memory."""

import mmap
import tempfile
import weakref
from typing import IO

import numpy as np

from workbench.interpreter.values import Value
from workbench.ir import Array

MOST_HELD = 2**27
"""The bytes that one shelf keeps in memory."""
SMALLEST_SHELVED = 2**16
_SEGMENT_BYTES = 2**28


class Shelf:
    """Past `MOST_HELD`, tensors stream to a nameless file, and are read back only where they are looked at."""

    def __init__(self) -> None:
        self._held = 0
        self._segment: tuple[IO[bytes], mmap.mmap] | None = None

    def kept(self, value: Value) -> Value:
        """An equal value, to keep in place of this one."""
        if isinstance(value, tuple):
            return tuple(map(self.kept, value))
        # What is read-only is a view of a weight or a broadcast, and takes no memory of its own.
        if not isinstance(value, np.ndarray) or value.nbytes < SMALLEST_SHELVED or not value.flags.writeable:
            return value
        self._held += value.nbytes
        if self._held <= MOST_HELD or value.dtype.hasobject or isinstance(value.base, mmap.mmap):
            return value
        try:
            return self._written(value)
        except OSError:  # With no room on the disk, there may be some in memory.
            return value

    def _written(self, array: Array) -> Array:
        if not self._segment or self._segment[0].tell() + array.nbytes > len(self._segment[1]):
            file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the shelf)
            weakref.finalize(self, file.close)
            file.truncate(max(_SEGMENT_BYTES, array.nbytes))
            self._segment = file, mmap.mmap(file.fileno(), 0)
        file, mapping = self._segment
        offset = file.tell()
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.seek(file.tell() + -file.tell() % mmap.PAGESIZE)
        file.flush()
        return np.ndarray(array.shape, array.dtype, mapping, offset)

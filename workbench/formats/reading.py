"""The checks that every input file gets, whatever its format."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from workbench.errors import FormatError
from workbench.formats.atomic import FilePath, note_input
from workbench.limits import limits

_LFS_POINTER = b"version https://git-lfs."


@contextmanager
def open_checked(path: FilePath, is_read_whole: bool = True) -> Iterator[BinaryIO]:
    """Open a regular file that is neither empty, too large nor a Git LFS pointer."""
    note_input(path)
    try:
        status = os.stat(os.path.expanduser(path))
        if not stat.S_ISREG(status.st_mode):
            raise FormatError(f"{path} is {'a folder' if stat.S_ISDIR(status.st_mode) else 'not a regular file'}")
        if not status.st_size:
            raise FormatError(f"{path} is empty")
        if is_read_whole and status.st_size > limits.file_bytes:
            raise FormatError(f"{path} has {status.st_size:,} bytes: {limits.explain('file_bytes')}")
        with open(os.path.expanduser(path), "rb") as file:
            if _LFS_POINTER in file.read(len(_LFS_POINTER) + 3):  # With room for a byte-order mark.
                raise FormatError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` to fetch it")
            file.seek(0)
            yield file
    except MemoryError:
        raise FormatError(f"{path} does not fit in memory") from None
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror or error}") from error


def read_text(path: FilePath) -> str:
    """The text of a UTF-8 file, whatever its line endings."""
    with open_checked(path) as file:
        try:
            with io.TextIOWrapper(file, encoding="utf-8-sig") as text:
                return text.read()
        except UnicodeDecodeError as error:
            advice = "If it is text in UTF-16, as PowerShell's > writes it, or in another encoding, save it as UTF-8"
            raise FormatError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}. {advice}") from error

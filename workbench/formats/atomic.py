"""Writing a file so that a failure or a kill at any moment leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from workbench.errors import FormatError

FilePath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends without an error.

    A link is followed, and an existing file's permissions are kept.
    """
    target = Path(os.path.realpath(os.path.expanduser(path)))
    temporary = target.parent / f".{target.name[:40]}.{secrets.token_hex(4)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise FormatError(f"cannot write {path}: it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise FormatError(f"cannot write {path}: it is read-only")
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise FormatError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: FilePath, text: str) -> None:
    """In UTF-8. What that cannot hold, such as a stray byte of a file's name, is escaped."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))

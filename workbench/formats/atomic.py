"""Atomic writes, and the guard that keeps a command from writing over its own inputs."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, Self

from workbench.errors import FormatError

FilePath = str | os.PathLike[str]

_guards: ContextVar[tuple["InputFiles", ...]] = ContextVar("input_files", default=())


class InputFiles:
    """The files that a command or a widget has read, and so must not write over, under any name.

    Inside `with files:`, each file that we open to read is added, and `atomic_write` refuses them all.
    The block may be entered again, so a widget can load in one and save in another.
    """

    def __init__(self, *paths: FilePath) -> None:
        self._paths = set(map(_resolved, paths))

    def add(self, path: FilePath) -> None:
        self._paths.add(_resolved(path))

    def check(self, path: FilePath) -> None:
        """Raise if `path` is one of them."""
        target = _resolved(path)
        for source in tuple(self._paths):
            with suppress(OSError):
                if source.samefile(target):
                    which = "it" if source == Path(path).absolute() else f"it is {source}, which"
                    raise FormatError(f"cannot write {path}: {which} was read as input; choose another name")

    def __enter__(self) -> Self:
        _guards.set((*_guards.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _guards.set(_guards.get()[:-1])


def note_input(path: FilePath) -> None:
    """Tell the `InputFiles` in force, if any, that this file is being read."""
    for files in _guards.get():
        files.add(path)


def check_not_input(path: FilePath) -> None:
    """Raise if the `InputFiles` in force hold this file. Ask before long work, or before deleting one."""
    for files in _guards.get():
        files.check(path)


def _resolved(path: FilePath) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends without an error.

    A link is followed, and an existing file's permissions are kept.
    """
    check_not_input(path)
    target = _resolved(path)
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
    """Write text atomically, in UTF-8. An unencodable character, such as a stray byte of a file name, is escaped."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))

"""Object code on disk. Whatever goes wrong here costs only the time to compile again."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return Path(os.environ.get("WORKBENCH_CACHE_DIR") or platformdirs.user_cache_dir("workbench")) / "kernels"


def read(key: str) -> bytes | None:
    try:
        stored = (cache_folder() / key).read_bytes()
    except OSError:
        return None
    digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return code if digest == _digest(key, code) else None


def write(key: str, code: bytes) -> None:
    folder = cache_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as private:
            draft = Path(private, key)
            draft.write_bytes(_digest(key, code) + code)
            draft.replace(folder / key)


def _digest(key: str, code: bytes) -> bytes:
    """LLVM aborts the process on a damaged object file, so each is stored behind its checksum."""
    return hashlib.sha256(key.encode() + code).digest()

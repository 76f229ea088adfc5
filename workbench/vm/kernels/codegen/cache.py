"""Object code on disk. Whatever goes wrong here costs only the time to compile again."""

import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size
MOST_BYTES = 64 * 2**20
_KEY = re.compile("[km][0-9a-f]{40}")  # The user chooses the folder, so it may hold files that are not ours.


def cache_folder() -> Path:
    return Path(os.environ.get("WORKBENCH_CACHE_DIR") or platformdirs.user_cache_dir("workbench")) / "kernels"


def read(key: str) -> bytes | None:
    try:
        stored = (cache_folder() / key).read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(cache_folder() / key)  # So that `prune` sees it as recent.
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


def prune() -> None:
    """Remove the entries that were used longest ago, until the rest fit in `MOST_BYTES`."""
    with contextlib.suppress(OSError):
        entries = [(entry.stat(), entry.path) for entry in os.scandir(cache_folder()) if _KEY.fullmatch(entry.name)]
        kept = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            kept += status.st_size
            if kept > MOST_BYTES:
                Path(path).unlink(missing_ok=True)


def _digest(key: str, code: bytes) -> bytes:
    """LLVM aborts the process on a damaged object file, so each is stored behind its checksum."""
    return hashlib.sha256(key.encode() + code).digest()

"""Keeping what a Builder holds on disk, so that a restart or a second run of its cell can offer it back."""

import hashlib
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from workbench.errors import FormatError
from workbench.formats.files import load_module, save_module
from workbench.ir import Constant, IRModule, post_order, roots_of

_DAYS_KEPT, _MOST_KEPT = 30, 5
_MOST_BYTES = 256 * 2**20


class Recovery:
    """The drafts of the Builders that start from the same text in the same notebook. Each writes a file of its own."""

    def __init__(self, start: str) -> None:
        place = os.environ.get("JPY_SESSION_NAME") or os.getcwd()
        self._key = hashlib.sha256(f"{place}\n{start}".encode(errors="replace")).hexdigest()[:20]
        self._folder = platformdirs.user_state_path("ir-workbench") / "drafts"
        self._own = self._folder / f"{self._key}-{secrets.token_hex(4)}.wbir"
        self._earlier = sorted(self._dated(f"{self._key}-*.wbir"))

    @property
    def offered(self) -> float | None:
        """When the newest draft of an earlier Builder was written."""
        return self._earlier[-1][0] if self._earlier else None

    def read_offered(self) -> IRModule:
        """From now on it is this Builder's own draft."""
        path = self._earlier[-1][1]
        module = load_module(path)
        self._own, self._earlier = path, []
        return module

    def discard_offered(self) -> None:
        self._earlier.pop()[1].unlink(missing_ok=True)

    def keep(self, module: IRModule) -> None:
        constants = {term for root in roots_of(module) for term in post_order(root) if isinstance(term, Constant)}
        try:
            if sum(each.data.nbytes for each in constants) > _MOST_BYTES:
                raise FormatError(f"it has more than {_MOST_BYTES >> 20} MiB of constants")
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            save_module(module, self._own)
        except (FormatError, OSError) as error:
            raise FormatError(f"no draft of this program is kept, so press Save when you are done: {error}") from error
        too_old = [each for each in self._dated("*.wbir") if each[0] < time.time() - _DAYS_KEPT * 24 * 3600]
        for _, path in too_old + sorted(self._dated(f"{self._key}-*.wbir"))[:-_MOST_KEPT]:
            path.unlink(missing_ok=True)

    def _dated(self, pattern: str) -> list[tuple[float, Path]]:
        found = []
        with suppress(OSError):  # Another kernel may be tidying the folder.
            for path in self._folder.glob(pattern):
                found.append((path.stat().st_mtime, path))
        return found

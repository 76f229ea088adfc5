"""Files to and from the browser. Uploads arrive in pieces, since Jupyter limits the size of a message."""

import base64
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.errors import FormatError, WorkbenchError
from workbench.limits import limits
from workbench.widgets.base import Widget, action


def download_reply(name: str, contents: bytes) -> dict[str, str]:
    """What an action returns for the browser's `downloadFrom`."""
    return {"name": name, "data": base64.b64encode(contents).decode()}


class UploadingWidget(Widget):
    """The browser's `uploadButton` sends files to `receive_piece`, and then calls an action that uses `uploaded`."""

    _upload_folder: Path | None = None

    @action(busy="Uploading…")
    def receive_piece(self, name: str, size: int, offset: int, data: str) -> bool:
        if size > limits.file_bytes:
            raise FormatError(f"{name} has {size:,} bytes: {limits.explain('file_bytes')}")
        if self._upload_folder is None:
            self._upload_folder = Path(tempfile.mkdtemp(prefix="workbench-"))
            weakref.finalize(self, shutil.rmtree, self._upload_folder, ignore_errors=True)
        with (self._upload_folder / Path(name).name).open("ab" if offset else "wb") as file:
            file.write(base64.b64decode(data))
        return True

    @contextmanager
    def uploaded(self, names: list[str]) -> Iterator[list[Path]]:
        """The files that were received, side by side in one folder, until the end of a `with` block."""
        folder, self._upload_folder = self._upload_folder, None
        if folder is None:
            raise WorkbenchError("no file was uploaded")
        try:
            yield [folder / Path(name).name for name in names]
        except WorkbenchError as error:  # The user knows the file by its name, and not by our folder.
            raise FormatError(str(error).replace(str(folder / "_")[:-1], "")) from error
        finally:
            shutil.rmtree(folder, ignore_errors=True)

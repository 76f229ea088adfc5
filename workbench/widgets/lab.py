"""Opening the notebooks in JupyterLab, from a working copy that is the user's to edit."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from workbench.errors import WorkbenchError

TOUR = "1-tour.ipynb"


def shipped_notebooks() -> Path:
    """Inside the package when it came from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "_notebooks" if (package / "_notebooks").is_dir() else package.parent / "notebooks"


def copy_notebooks(folder: str | os.PathLike[str]) -> list[Path]:
    """Copy the notebooks and data that `folder` lacks, and list them. What is there already is never touched."""
    source, copied = shipped_notebooks(), []
    for original in sorted([*source.glob("*.ipynb"), *source.glob("data/*.*")]):
        copy = Path(folder, original.relative_to(source))
        try:
            if not os.path.lexists(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copied.append(shutil.copyfile(original, copy))
        except OSError as error:
            raise WorkbenchError(f"cannot copy the notebooks to {folder}: {error.strerror}") from error
    return copied


def launch(folder: str | os.PathLike[str] | None = None, extra_args: Sequence[str] = ()) -> None:
    """Serve `folder` and open the tour, until JupyterLab is stopped. Its token and address are left to Jupyter."""
    from jupyterlab.labapp import LabApp

    root = Path(folder or "workbench-notebooks").expanduser().resolve()
    copy_notebooks(root)
    os.chdir(root)
    LabApp.launch_instance(argv=[f"--LabApp.default_url=/lab/tree/{TOUR}", *extra_args])  # type: ignore[no-untyped-call]

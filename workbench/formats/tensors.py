"""A program's inputs and results in NumPy's files."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from workbench.errors import FormatError, WorkbenchError
from workbench.formats.atomic import FilePath, atomic_write
from workbench.formats.reading import open_checked
from workbench.ir import Array
from workbench.limits import limits


def read_tensors(path: FilePath, names: Sequence[str]) -> dict[str, Array]:
    """The arrays of a `.npz` by name. A `.npy` is the only input among `names`, or else the one it is named after."""
    with open_checked(path) as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {names[0] if len(names) == 1 else Path(path).stem: loaded}
            members: list[zipfile.ZipInfo] = loaded.zip.infolist()
            if (size := sum(member.file_size for member in members)) > limits.archive_bytes:
                raise FormatError(f"{path} unpacks to {size:,} bytes: {limits.explain('archive_bytes')}")
            return dict(loaded)
        except (WorkbenchError, MemoryError):
            raise
        except Exception as error:  # NumPy's and zipfile's errors share no base class.
            raise FormatError(f"{path} is not a .npy or .npz file of numbers, or is damaged") from error


def write_tensors(path: FilePath, arrays: Mapping[str, Array]) -> None:
    """As `np.savez` does, but for any names: it would take one called "file" for its own argument."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)

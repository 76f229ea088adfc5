"""A program's inputs and results in files: NumPy's, and ONNX's test data sets."""

import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from workbench.errors import FormatError, WorkbenchError
from workbench.formats.atomic import FilePath, atomic_write
from workbench.formats.files import format_function
from workbench.formats.reading import open_checked
from workbench.ir import Array
from workbench.limits import limits
from workbench.numerics.dtypes import widened

# For each extension: its reader, and the names of the files in a folder that are inputs. The last reads any other.
_TENSOR_FORMATS = {
    ".pb": ("onnx.data_sets:read_input", r"input_\d+\.pb"),
    ".npy": ("tensors:read_numpy", r"(?i).*\.npy"),
}


def read_tensors(path: FilePath, names: Sequence[str]) -> dict[str, Array]:
    """Some or all of one sample's inputs, by name. `names` are the program's, in order.

    A `.npz` has the arrays by name. A `.npy` is the only input, or else the one that it is named after. An ONNX
    `input_N.pb` is the input that it names, or else the Nth. A folder holds `input_N.pb` or `.npy` files.
    """
    if not (folder := _folder(path)):
        reader, _ = _TENSOR_FORMATS.get(Path(path).suffix.lower(), _TENSOR_FORMATS[".npy"])
        return dict(format_function(reader)(path, names))
    arrays: dict[str, Array] = {}
    for file in _tensor_files(folder):
        [(name, array)] = read_tensors(file, names).items()
        if name in arrays:
            raise FormatError(f"{path} has several files for the input {name}")
        arrays[name] = array
    if not arrays:
        found = "several samples; name one of them" if _samples_in(folder) else "no input_0.pb and no .npy file"
        raise FormatError(f"{path} holds {found}")
    return arrays


def sample_paths(path: FilePath) -> list[Path]:
    """The samples at `path`, each for `read_tensors`: a folder's `.npz` files and test data sets, or else itself."""
    folder = _folder(path)
    return (folder and not _tensor_files(folder) and _samples_in(folder)) or [Path(path)]


def _folder(path: FilePath) -> Path | None:
    expanded = os.path.expanduser(path)
    return Path(expanded) if os.path.isdir(expanded) else None


def _listing(folder: Path) -> list[Path]:
    """In natural order, so 2 before 10. Hidden files, such as the `._x.npy` of macOS, are left out."""
    try:
        paths = [each for each in folder.iterdir() if not each.name.startswith(".")]
    except OSError as error:
        raise FormatError(f"cannot read {folder}: {error.strerror}") from error
    return sorted(paths, key=lambda each: re.sub(r"\d+", lambda digits: digits[0].zfill(20), each.name))


def _tensor_files(folder: Path) -> list[Path]:
    files = _listing(folder)
    by_format = ([each for each in files if re.fullmatch(names, each.name)] for _, names in _TENSOR_FORMATS.values())
    return next(filter(None, by_format), [])


def _samples_in(folder: Path) -> list[Path]:
    return [
        each for each in _listing(folder) if each.suffix.lower() == ".npz" or (each.is_dir() and _tensor_files(each))
    ]


def read_numpy(path: FilePath, names: Sequence[str]) -> dict[str, Array]:
    """The arrays of a `.npz` file, or the one of a `.npy`."""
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
    """As `np.savez` does, but for any names: it would take one called "file" for its own argument.

    A type that NumPy's format cannot name, such as bfloat16, is widened.
    """
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, widened(array), allow_pickle=False)

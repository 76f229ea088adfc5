"""Opening a trace that was made elsewhere: a saved one, a folder of snapshots, or a log of TVM's."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from workbench.debug.settings import Samples, settings_for
from workbench.debug.snapshot import Snapshot
from workbench.debug.step import Event
from workbench.debug.storage import SavedTrace
from workbench.debug.stored_model import WeightPool
from workbench.debug.tracing import Trace
from workbench.debug.tvm_log import is_log, read_log
from workbench.errors import FormatError, ParseError
from workbench.formats import load_archive
from workbench.formats.reading import read_text

_SNAPSHOT_SUFFIXES = (".relay", ".onnx", ".wbir", ".json", ".txt")


def load_trace(path: str | os.PathLike[str], inputs: Samples = None, *, tolerance: float | None = None) -> Trace:
    """Open a saved trace, a folder of snapshots in natural order, or a log of TVM's PrintIR or PrintAfterAll."""
    path = Path(path).expanduser()
    if path.suffix.lower() == ".wbir" and not path.is_dir():
        return _open_archive(path, inputs, tolerance)
    notes: list[str] = []
    names, snapshots = zip(*(_read_folder(path) if path.is_dir() else read_log(path, notes)), strict=True)
    if len(snapshots) < 2:
        raise FormatError(f"{path} holds only one version of the program, so there is no step to check")
    settings = settings_for(snapshots[0], inputs, tolerance)
    return Trace(path.name, snapshots, [Event(name) for name in names[1:]], settings, notes=notes)


def holds_trace(path: Path) -> bool:
    """As opposed to one program."""
    if path.is_dir() or path.suffix.lower() in (".onnx", ".json"):
        return path.is_dir()
    return isinstance(load_archive(path), SavedTrace) if path.suffix.lower() == ".wbir" else is_log(read_text(path))


def _open_archive(path: Path, inputs: Samples, tolerance: float | None) -> Trace:
    saved = load_archive(path)
    if not isinstance(saved, SavedTrace):
        raise FormatError(f"{path} holds no trace; a module is opened with load")
    try:
        snapshots, stored_inputs = saved.snapshots(), saved.inputs()
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error
    if inputs is None and stored_inputs:
        names = snapshots[0].input_names()
        is_distinct = names == [param.name_hint for param in snapshots[0].module["main"].params]
        inputs = [dict(zip(names, each, strict=False)) if is_distinct else each for each in stored_inputs]
    settings = settings_for(snapshots[0], inputs, saved.tolerance if tolerance is None else tolerance)
    return Trace(saved.name, snapshots, saved.events(), settings, notes=saved.notes)


def _read_folder(folder: Path) -> Iterator[tuple[str, Snapshot]]:
    try:
        files = [each for each in folder.iterdir() if each.is_file() and not each.name.startswith(".")]
    except OSError as error:
        raise FormatError(f"{folder} cannot be read: {error.strerror}") from error
    # Only the commonest kind counts, so that a README or an index among them does no harm.
    by_kind = [[each for each in files if each.suffix.lower() == suffix] for suffix in _SNAPSHOT_SUFFIXES]
    chosen = [each for kind in by_kind[:3] for each in kind] or max(by_kind, key=len)
    if len(chosen) < 2:
        raise FormatError(f"{folder} must hold two or more snapshots, named {', '.join(_SNAPSHOT_SUFFIXES)}")
    pool, previous = WeightPool(), None
    for file in sorted(chosen, key=lambda each: _natural_order(each.name)):
        try:
            previous = Snapshot.open(file, pool, previous)
        except (FormatError, ParseError) as error:
            if previous is None:
                raise
            previous = Snapshot(previous.module, read_error=str(error))
        yield file.stem, previous


def _natural_order(name: str) -> list[tuple[str, int]]:
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d*)", Path(name).stem.lower())]

"""Opening a trace that was made elsewhere: a saved one, a folder of snapshots, or a log of TVM's."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from workbench.debug.frontend import frontend_for, frontends, module_frontend
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.event import Event
from workbench.debug.tracing.storage import SavedTrace
from workbench.debug.tracing.trace import Trace
from workbench.debug.validate.settings import Samples, settings_for
from workbench.debug.weights import WeightPool
from workbench.errors import FormatError, ParseError
from workbench.formats import load_archive
from workbench.formats.atomic import FilePath

_AMBIGUOUS_SUFFIXES = (".json", ".txt", ".pb")


def load_trace(
    path: str | os.PathLike[str],
    inputs: Samples = None,
    *,
    tolerance: float | None = None,
    weights: FilePath | None = None,
) -> Trace:
    """Open a saved trace, a folder of snapshots in natural order, or a log of TVM's PrintIR or PrintAfterAll.

    `weights` is the folder of the weight files that a saved trace refers to, if that is not the trace's own.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() == ".wbir" and not path.is_dir():
        return _open_archive(path, inputs, tolerance, weights)
    notes: list[str] = []
    names, snapshots = zip(
        *(_read_folder(path) if path.is_dir() else module_frontend().read_log(path, notes)), strict=True
    )
    if len(snapshots) < 2:
        raise FormatError(f"{path} holds only one version of the program, so there is no step to check")
    settings = settings_for(snapshots[0], inputs, tolerance)
    return Trace(path.name, snapshots, [Event(name) for name in names[1:]], settings, notes=notes)


def holds_trace(path: Path) -> bool:
    """Whether the path holds several versions of a program, and not just one."""
    if path.is_dir() or path.suffix.lower() == ".wbir":
        return path.is_dir() or isinstance(_archive(path), SavedTrace)
    return frontend_for(path).is_log(path)


def program_suffixes() -> list[str]:
    """The suffixes of the files that some front end opens."""
    return [suffix for frontend in frontends() for suffix in frontend.suffixes]


def _archive(path: Path, weights: FilePath | None = None) -> object:
    frontends()  # Each registers the node in which it keeps its programs.
    return load_archive(path, weights=weights)


def _open_archive(path: Path, inputs: Samples, tolerance: float | None, weights: FilePath | None) -> Trace:
    saved = _archive(path, weights)
    if not isinstance(saved, SavedTrace):
        raise FormatError(f"{path} holds no trace; a module is opened with load")
    try:
        snapshots, stored_inputs = saved.snapshots(), saved.inputs()
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error
    if inputs is None and stored_inputs:
        names = saved.sample_names
        inputs = (
            [dict(zip(*each, strict=True)) for each in zip(names, stored_inputs, strict=True)]
            if names
            else stored_inputs
        )
    settings = settings_for(snapshots[0], inputs, saved.tolerance if tolerance is None else tolerance)
    return Trace(saved.name, snapshots, saved.events(), settings, notes=saved.notes)


def _read_folder(folder: Path) -> Iterator[tuple[str, Snapshot]]:
    try:
        files = [each for each in folder.iterdir() if each.is_file() and not each.name.startswith(".")]
    except OSError as error:
        raise FormatError(f"{folder} cannot be read: {error.strerror}") from error
    # Only the commonest kind counts, so that a README or an index among them does no harm.
    by_kind = {suffix: [each for each in files if each.suffix.lower() == suffix] for suffix in program_suffixes()}
    plain = [each for suffix, kind in by_kind.items() if suffix not in _AMBIGUOUS_SUFFIXES for each in kind]
    chosen = plain or max(by_kind.values(), key=len)
    if len(chosen) < 2:
        raise FormatError(f"{folder} must hold two or more snapshots, named {', '.join(by_kind)}")
    pool, previous = WeightPool(), None
    for file in sorted(chosen, key=lambda each: _natural_order(each.name)):
        try:
            previous = Snapshot.open(file, pool, previous)
        except (FormatError, ParseError) as error:
            if previous is None:
                raise
            previous = previous.unreadable(str(error))
        yield file.stem, previous


def _natural_order(name: str) -> list[tuple[str, int]]:
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d*)", Path(name).stem.lower())]

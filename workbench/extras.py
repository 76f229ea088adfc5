"""Importing the optional packages, and what other packages offer by entry point."""

import importlib
import os
from functools import cache
from typing import Any

from workbench.errors import WorkbenchError

# ONNX Runtime uploads usage events unless this is set before it starts. Our child processes inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def import_extra(name: str, extra: str = "optimizers") -> Any:
    """A module of one of our extras, or an error that says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        advice = f'install it by running this in the project\'s folder: pip install ".[{extra}]"'
        raise WorkbenchError(
            f"this needs {name.partition('.')[0]}, which cannot be imported ({error}); {advice}"
        ) from error


def plugin_names(kind: str) -> list[str]:
    """The names in the entry-point group `workbench.<kind>`. Nothing is imported until one is loaded."""
    return sorted(_entry_points(kind))


def load_plugin(kind: str, name: str) -> Any:
    """The object behind one of `plugin_names(kind)`."""
    entries = _entry_points(kind)[name]
    if len(places := sorted({entry.value for entry in entries})) > 1:
        raise WorkbenchError(f"several packages offer {name} in workbench.{kind}: {' and '.join(places)}")
    try:
        return entries[0].load()
    except (Exception, SystemExit) as error:
        raise WorkbenchError(f"cannot load {name} from {places[0]}: {type(error).__name__}: {error}") from error


@cache
def _entry_points(kind: str) -> dict[str, list[Any]]:
    from importlib.metadata import entry_points  # Slow to import.

    found: dict[str, list[Any]] = {}
    for entry in entry_points(group=f"workbench.{kind}"):
        found.setdefault(entry.name, []).append(entry)
    return found

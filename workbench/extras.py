"""Importing the optional packages."""

import importlib
from typing import Any

from workbench.errors import WorkbenchError


def import_extra(name: str) -> Any:
    """A module of the `optimizers` extra, or an error that says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        advice = 'install it by running this in the project\'s folder: pip install ".[optimizers]"'
        raise WorkbenchError(
            f"this needs {name.partition('.')[0]}, which cannot be imported ({error}); {advice}"
        ) from error

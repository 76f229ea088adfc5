"""The passes that a command names, and the user's own code that defines passes and operators."""

import importlib
import runpy
import sys
from functools import cache
from pathlib import Path
from typing import Any

from workbench import debug, transform
from workbench.debug import optimizers
from workbench.debug.tracing import flat_passes
from workbench.errors import PassError
from workbench.transform.catalogue import built_in_passes, with_default_options


def find_passes(names: str) -> list[transform.Pass]:
    return flat_passes([_find_pass(name.strip()) for name in names.split(",") if name.strip()])


def import_code(place: str) -> dict[str, Any]:
    """The names that a Python file or a module defines."""
    is_file = Path(place).suffix.lower() == ".py"
    sys.path.insert(0, str(Path(place).resolve().parent if is_file else Path.cwd()))
    try:
        return _run_once(Path(place).resolve()) if is_file else vars(importlib.import_module(place))
    except (Exception, SystemExit) as error:  # Its own exit status must not pass for a verdict.
        raise PassError(f"cannot import {place}: {type(error).__name__}: {error}") from error


@cache
def _run_once(file: Path) -> dict[str, Any]:
    """A second run would register its operators again, as others than those that its first passes hold."""
    return runpy.run_path(str(file))


def _find_pass(name: str) -> Any:
    if ":" in name:
        return _users_pass(*name.rpartition(":")[::2])
    tool, _, step = name.partition(".")
    if tool in optimizers.NAMES:
        return optimizers.NAMES[tool](step or None)
    if name == "default":
        return transform.default_pipeline()
    if name not in built_in_passes():
        raise PassError(f"there is no pass named {name}; the passes are: default, {', '.join(built_in_passes())}")
    return with_default_options(built_in_passes()[name])


def _users_pass(place: str, name: str) -> Any:
    """A pass, a class or list of them, or else a function on ONNX models."""
    found = import_code(place).get(name)
    if found is None:
        raise PassError(f"{place} does not define {name}")
    if isinstance(found, transform.Pass) or (isinstance(found, type) and issubclass(found, transform.Pass)):
        return with_default_options(found)
    return debug.onnx_pass(found) if callable(found) else found

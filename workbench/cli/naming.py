"""The passes and backends that a command names, and the user's own code that defines passes and operators."""

import importlib
import runpy
import sys
from functools import cache
from pathlib import Path
from typing import Any

from workbench import debug, transform
from workbench.backends import Backend, create
from workbench.debug import optimizers
from workbench.debug.frontend import Frontend
from workbench.debug.tracing.trace import flat_passes
from workbench.errors import PassError, WorkbenchError
from workbench.formats.atomic import note_input
from workbench.transform.catalogue import find_pass, is_pass, with_options
from workbench.transform.pipeline_text import name_and_options, split_pipeline


def find_passes(names: str, frontend: Frontend | None = None) -> list[transform.Pass]:
    """`frontend` is the program's format, which says what a plain function works on."""
    return flat_passes([_find_pass(text, frontend) for text in split_pipeline(names)])


def find_backend(text: str) -> Backend:
    """By its name, or a class or object of the user's own as FILE.py:NAME, with options as for a pass."""
    name, options = name_and_options(text)
    if ":" not in name:
        return create(name, **options)
    place, _, name = name.rpartition(":")
    found = import_code(place).get(name)
    if isinstance(found, Backend) and not options:
        return found
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise WorkbenchError(f"{place} defines no class of backends named {name}")
    try:
        return found(**options)
    except TypeError as error:
        raise WorkbenchError(f"cannot create the backend {name}: {error}") from error


def import_code(place: str) -> dict[str, Any]:
    """The names that a Python file or a module defines."""
    is_file = Path(place).suffix.lower() == ".py"
    sys.path.insert(0, str(Path(place).resolve().parent if is_file else Path.cwd()))
    try:
        defined = _run_once(Path(place).resolve()) if is_file else vars(importlib.import_module(place))
    except (Exception, SystemExit) as error:  # The file's own exit status must not be mistaken for a verdict.
        raise PassError(f"cannot import {place}: {type(error).__name__}: {error}") from error
    note_input(defined.get("__file__") or place)
    return defined


@cache
def _run_once(file: Path) -> dict[str, Any]:
    """A second run would register new operator objects, which the passes of the first run would not match."""
    return runpy.run_path(str(file))


def _find_pass(text: str, frontend: Frontend | None) -> Any:
    name, options = name_and_options(text)
    tool, _, step = name.partition(".")
    if tool in optimizers.NAMES and ":" not in name:
        return optimizers.NAMES[tool](step or None, **options)
    found = _named(name, frontend)
    if is_pass(found):
        return with_options(found, options)
    if options:
        raise PassError(f"{name} has no options")
    return found


def _named(name: str, frontend: Frontend | None) -> Any:
    if ":" in name:
        return _users_pass(*name.rpartition(":")[::2], frontend)
    return transform.default_pipeline() if name == "default" else find_pass(name)


def _users_pass(place: str, name: str, frontend: Frontend | None) -> Any:
    """A pass, a pass class or a list of them. A plain function takes the front end's kind of program, or else ONNX."""
    found = import_code(place).get(name)
    if found is None:
        raise PassError(f"{place} does not define {name}")
    if is_pass(found) or not callable(found):
        return found
    return (frontend and frontend.as_pass(found)) or debug.onnx_pass(found)

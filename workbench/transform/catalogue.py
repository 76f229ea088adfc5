"""Passes by name, for menus and the command line: our own, and other packages'."""

import importlib
import inspect
import pkgutil
from functools import cache
from typing import Any

from workbench.errors import PassError
from workbench.extras import load_plugin, plugin_names
from workbench.transform import passes
from workbench.transform.manager import Pass
from workbench.wording import reason_of


@cache
def built_in_passes() -> dict[str, Pass | type[Pass]]:
    """The passes, and the classes of passes, that the files of `passes` define."""
    found: dict[str, Pass | type[Pass]] = {}
    for file in pkgutil.iter_modules(passes.__path__, f"{passes.__name__}."):
        for name, each in vars(importlib.import_module(file.name)).items():
            is_its_class = isinstance(each, type) and issubclass(each, Pass) and each.__module__ == file.name
            if (is_its_class or isinstance(each, Pass)) and not name.startswith("_"):
                found[name] = each
    return dict(sorted(found.items()))


def with_default_options(found: Pass | type[Pass]) -> Pass:
    if isinstance(found, Pass):
        return found
    try:
        return found()
    except Exception as error:
        raise PassError(f"cannot make {found.__name__} with no options: {reason_of(error)}") from error


def pass_names() -> list[str]:
    """The built-in passes, then those in the entry-point group `workbench.passes`, which cannot replace them."""
    return list(dict.fromkeys([*built_in_passes(), *plugin_names("passes")]))


def find_pass(name: str) -> Pass | type[Pass]:
    """One of `pass_names()`."""
    if name not in pass_names():
        raise PassError(f"there is no pass named {name}; the passes are: {', '.join(pass_names())}")
    found = built_in_passes().get(name) or load_plugin("passes", name)
    if not is_pass(found):
        raise PassError(f"the entry point {name} must be a pass or a class of passes, not a {type(found).__name__}")
    return found


def is_pass(found: object) -> bool:
    return isinstance(found, Pass) or (isinstance(found, type) and issubclass(found, Pass))


def with_options(found: Pass | type[Pass], options: dict[str, Any]) -> Pass:
    """A class of passes, made with these keyword arguments."""
    if not options:
        return with_default_options(found)
    if isinstance(found, Pass):
        raise PassError(f"{found.name} has no options")
    known = inspect.signature(found).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in known.values())
    for name, value in options.items():
        if name not in known and not takes_any:
            raise PassError(f"{found.__name__} has no option {name}; its options are: {', '.join(known) or 'none'}")
        default = known[name].default if name in known else None
        # Text would pass for true, and fail as a number only once the pass runs.
        if isinstance(default, int | float) and isinstance(value, str | list):
            wanted = "true or false" if isinstance(default, bool) else "a number"
            raise PassError(f"the option {name} of {found.__name__} must be {wanted}, not {value!r}")
    try:
        return found(**options)
    except Exception as error:
        raise PassError(f"cannot make {found.__name__} with these options: {reason_of(error)}") from error

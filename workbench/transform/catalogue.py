"""The built-in passes by name, for menus and the command line."""

import importlib
import pkgutil
from functools import cache

from workbench.errors import PassError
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

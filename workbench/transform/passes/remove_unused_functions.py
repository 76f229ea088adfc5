"""Dropping the global functions that no entry point leads to."""

from collections.abc import Iterable

from workbench.analysis.call_graph import reachable_functions
from workbench.errors import PassError
from workbench.ir import IRModule
from workbench.transform.manager import Pass, PassContext


class RemoveUnusedFunctions(Pass):
    """Keep `entry_functions` and all that they may lead to. Data types stay.

    The default entry is `main`; a module that has none is a library, and is left whole.
    """

    opt_level = 1
    keeps_types = True

    def __init__(self, entry_functions: Iterable[str] | None = None) -> None:
        names = [entry_functions] if isinstance(entry_functions, str) else entry_functions
        self.entry_functions = None if names is None else list(names)

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        if self.entry_functions is None and "main" not in module.functions:
            return module
        entries = ["main"] if self.entry_functions is None else self.entry_functions
        for name in entries:
            if name not in module.functions:
                raise PassError(f"RemoveUnusedFunctions cannot start from @{name}, which the module does not define")
        used = reachable_functions(module, entries)
        return module.with_functions({name: each for name, each in module.functions.items() if name in used})

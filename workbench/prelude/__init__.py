"""Lists, options and trees with their usual functions. They are written in prelude.relay."""

from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

from workbench.analysis import infer_types
from workbench.errors import WorkbenchError
from workbench.formats import parse
from workbench.ir import Constructor, GlobalTypeVar, GlobalVar, IRModule, alpha_equal

__all__ = ["Prelude"]


@cache
def _definitions() -> IRModule:
    return parse((resources.files(__name__) / "prelude.relay").read_text(encoding="utf-8"), "prelude.relay")


class Prelude:
    """Adds the prelude to `mod`, or to a new module. Each function is an attribute: `p.map`, `p.foldl`, `p.size`.

    So are the types `list`, `optional` and `tree`, and the constructors `cons`, `nil`, `some`, `none` and `rose`.
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        self.mod = IRModule() if mod is None else mod
        prelude = _definitions()
        self._add(prelude)
        self.list, self.optional, self.tree = map(GlobalTypeVar, ("List", "Option", "Tree"))
        self.l = self.list  # Relay's older name.
        self.cons, self.nil, self.some, self.none, self.rose = map(
            self.mod.constructor, ("Cons", "Nil", "Some", "None", "Rose")
        )
        vars(self).update({name: GlobalVar(name) for name in prelude.functions})

    def _add(self, prelude: IRModule) -> None:
        """Either all is added or, if a name is taken by something else, nothing."""
        merged = self.mod.snapshot()
        keys: list[GlobalTypeVar | GlobalVar] = [*map(GlobalTypeVar, prelude.type_definitions)]
        for key in keys + prelude.get_global_vars():
            if key not in merged:
                merged[key] = prelude[key]
            elif not alpha_equal(merged[key], prelude[key]) and not alpha_equal(merged[key], _typed()[key]):
                raise WorkbenchError(f"the module has its own {key.name_hint}, which the prelude would replace")
        self.mod.update(merged)

    def get_type(self, name: str) -> tuple[GlobalTypeVar | Constructor, ...]:
        """A data type and then its constructors: `List, Cons, Nil = p.get_type("List")`."""
        return self.mod.get_type(name)

    def get_var(self, canonical: str, dtype: str | None = None) -> GlobalVar:
        """A function by name. Relay adds `_dtype` to the names of those that exist once for each dtype."""
        typed = f"{canonical}_{dtype}"
        return self.mod.get_global_var(typed if typed in self.mod else canonical)

    get_global_var = get_var

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> GlobalVar: ...


@cache
def _typed() -> IRModule:
    return infer_types(_definitions())

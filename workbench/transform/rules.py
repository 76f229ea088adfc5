"""Named rewrite rules."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from workbench.errors import PassError
from workbench.ir import Expr
from workbench.transform.decorators import pickled_by_name
from workbench.transform.patterns import ExprPattern, Found, Uses


class Rule:
    """A pattern, and a function that gives what replaces a match, or None to leave it. Make one with `rule`."""

    def __init__(self, pattern: ExprPattern, build: Callable[..., Any], name: str, is_exact: bool) -> None:
        self.pattern, self.build, self.name, self.is_exact = pattern, build, name, is_exact
        self.__doc__ = build.__doc__
        names = pattern.names()
        parameters = inspect.signature(build).parameters.values()
        self._parameters = [each.name for each in parameters if each.name in names or each.default is each.empty]
        self._takes_root = bool(self._parameters) and self._parameters[0] not in names
        if self._takes_root:
            del self._parameters[0]
        if unknown := [each for each in self._parameters if each not in names and each != "uses"]:
            known = ", ".join(sorted(names)) or "nothing"
            raise PassError(f"the rule {name} takes {unknown[0]}, but its pattern names {known}")

    def replacement(self, root: Expr, found: Found, uses: Uses) -> Any:
        given = {"uses": uses, **found.named}
        return self.build(*[root] * self._takes_root, **{name: given.get(name) for name in self._parameters})

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    def __reduce__(self) -> Any:
        name = getattr(self.build, "__name__", "")
        if getattr(sys.modules["__main__"], name, None) is self:  # So that pickle finds the function inside the rule.
            self.build.__qualname__ = f"{name}.build"
        return pickled_by_name(self, self.build) or (Rule, (self.pattern, self.build, self.name, self.is_exact))


def rule(
    pattern: ExprPattern, *, name: str | None = None, is_exact: bool = True
) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule of the decorated function.

    Its first parameter gets the matched node, and the others the nodes of those names in the pattern; a name in an
    alternative that was not taken gets None. A parameter named `uses` gets a mapping from nodes to their use counts.
    Say `is_exact=False` if results may change at all, if only in rounding or in the sign of a zero.
    """
    if not isinstance(pattern, ExprPattern):
        raise PassError('a rule needs a pattern, as in @rule(is_op("exp")(wildcard("x")))')
    return lambda build: Rule(pattern, build, name or str(getattr(build, "__name__", "rule")), is_exact)

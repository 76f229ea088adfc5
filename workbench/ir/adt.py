"""Algebraic data types: their definitions, and the patterns that take their values apart."""

import zlib
from collections.abc import Sequence

from workbench.errors import WorkbenchError
from workbench.ir.expr import Atom, Expr, Syntax, Var
from workbench.ir.node import Node, binder, conforms, declaration, node
from workbench.ir.types import GlobalTypeVar, Type, TypeVar


@node("relay.Constructor")
class Constructor(Atom):
    """A constructor of the data type `belong_to`. It is identified by its name, which is unique in a module."""

    name_hint: str
    inputs: Sequence[Type] = declaration()
    belong_to: GlobalTypeVar

    @property
    def tag(self) -> int:
        """A number that is unique in a module, and the same in every module that has this constructor."""
        return zlib.crc32(self.name_hint.encode(errors="surrogatepass")) >> 1


@node("relay.TypeData")
class TypeData(Node):
    """The definition of a data type."""

    header: GlobalTypeVar
    type_vars: Sequence[TypeVar] = binder()
    constructors: Sequence[Constructor] = binder()

    is_scope = True


class _WithCheckedParts(Syntax):
    """Patterns and clauses are terms too, so each field is checked against its own declaration."""

    def __post_init__(self) -> None:
        Node.__post_init__(self)
        for field in self.declared_fields:
            value = getattr(self, field.name)
            if field.name in dict(self.child_fields) and not conforms(value, field.annotation):
                raise WorkbenchError(f"the {field.name} of a {type(self).__name__} cannot be {value!r}")


class Pattern(_WithCheckedParts):
    """The left side of a clause."""


@node("relay.PatternWildcard")
class PatternWildcard(Pattern):
    """Matches any value, and binds nothing."""


@node("relay.PatternVar")
class PatternVar(Pattern):
    """Matches any value, and binds it to `var`."""

    var: Var = binder()


@node("relay.PatternConstructor")
class PatternConstructor(Pattern):
    """Matches a value made by `constructor`, whose fields match `patterns`."""

    constructor: Constructor
    patterns: Sequence[Pattern] = ()


@node("relay.PatternTuple")
class PatternTuple(Pattern):
    """Matches a tuple whose fields match `patterns`."""

    patterns: Sequence[Pattern] = ()


@node("relay.Clause")
class Clause(_WithCheckedParts):
    """One case of a `Match`: if the pattern `lhs` matches, evaluate `rhs`."""

    lhs: Pattern
    rhs: Expr

    is_scope = True


@node("relay.Match")
class Match(Expr, _WithCheckedParts):
    """Evaluate the first clause that matches `data`. Unless `complete`, the clauses need not be exhaustive."""

    data: Expr
    clauses: Sequence[Clause]
    complete: bool = True


def pattern_vars(pattern: Pattern) -> list[Var]:
    """The variables that a pattern binds, left to right."""
    found, stack = [], [pattern]
    while stack:
        current = stack.pop()
        if isinstance(current, PatternVar):
            found.append(current.var)
        elif isinstance(current, PatternConstructor | PatternTuple):
            stack.extend(reversed(current.patterns))
    return found

"""Which values no clause of a match fits."""

from collections.abc import Iterator, Sequence
from itertools import islice

from workbench.errors import WorkbenchError
from workbench.ir import IRModule, Match, Pattern, PatternConstructor, PatternTuple, PatternWildcard

_MOST_CASES = 1000
_ANYTHING = PatternWildcard(provenance=None)
_Row = Sequence[Pattern]
_Shape = PatternConstructor | PatternTuple


def unmatched_cases(match: Match, module: IRModule | None = None) -> list[Pattern]:
    """Patterns for the values that no clause matches, at most a thousand. Empty if the match is exhaustive."""
    missing = _missing([[clause.lhs] for clause in match.clauses], 1, module or IRModule())
    try:
        return [row[0] for row in islice(missing, _MOST_CASES)]
    except RecursionError:
        raise WorkbenchError("this match has too many nested patterns to check") from None


def _missing(rows: list[_Row], width: int, module: IRModule) -> Iterator[_Row]:
    """The rows of `width` patterns that none of `rows` fits: split on the first column, then go on."""
    if not rows:
        yield [_ANYTHING] * width
        return
    if any(not any(isinstance(pattern, _Shape) for pattern in row) for row in rows):
        return
    first = next((row[0] for row in rows if isinstance(row[0], _Shape)), None)
    if first is None:
        yield from ([_ANYTHING, *rest] for rest in _missing([row[1:] for row in rows], width - 1, module))
        return
    for shape in _alternatives(first, module):
        arity = len(shape.patterns)
        opened: list[_Row] = [[*parts, *row[1:]] for row in rows if (parts := _parts(row[0], shape)) is not None]
        for rest in _missing(opened, arity + width - 1, module):
            yield [shape.replace(patterns=rest[:arity]), *rest[arity:]]


def _alternatives(pattern: _Shape, module: IRModule) -> list[_Shape]:
    if isinstance(pattern, PatternTuple):
        return [PatternTuple([_ANYTHING] * len(pattern.patterns))]
    constructors = module[pattern.constructor.belong_to].constructors
    return [PatternConstructor(each, [_ANYTHING] * len(each.inputs)) for each in constructors]


def _parts(pattern: Pattern, shape: _Shape) -> _Row | None:
    """What `pattern` asks of the fields of a value of this shape, or None if it cannot fit one."""
    if not isinstance(pattern, _Shape):
        return shape.patterns
    names = [each.constructor.name_hint if isinstance(each, PatternConstructor) else None for each in (pattern, shape)]
    return pattern.patterns if names[0] == names[1] and len(pattern.patterns) == len(shape.patterns) else None

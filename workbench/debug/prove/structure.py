"""Proving that wherever `before` returns, `after` returns the same. No pass is called.

Two things are shown for each function: both sides have one normal form, and all that `after` runs and that
could fail or loop, `before` runs too under conditions that are no stricter.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from operator import or_

from workbench.analysis.dataflow import is_group
from workbench.analysis.effects import STATEFUL, Effects, may_fail
from workbench.analysis.narrowing import narrows_arguments
from workbench.debug.prove.normal_form import (
    Allocation,
    FunctionScope,
    Guarded,
    Lambda,
    NoNormalForm,
    Normaliser,
    Param,
    TermTable,
)
from workbench.ir import Effect, Function, IRModule, TensorType, Type, TypeVar, leaf_types, paused_gc, post_order

_ALWAYS = -1


@paused_gc()
def is_proved(before: IRModule, after: IRModule) -> bool:
    """For two typed modules with compatible signatures. False means only that no proof was found."""
    effects = Effects(before), Effects(after)
    if _is_proved(before, after, effects, Effect.NONE):
        return True
    # An unknown callee may do what any function of its module does. So where the only function that does
    # something is gone, one call is classed in two ways, unless both sides assume the worse.
    uneven = (_all_effects(before, effects[0]) ^ _all_effects(after, effects[1])) & STATEFUL
    return bool(uneven) and _is_proved(before, after, effects, uneven)


def accepts(params: Sequence[Type], given: Sequence[Type]) -> bool:
    """Whether parameters of these types take all the arguments that `given` describes. Sizes may be renamed."""
    ours, theirs = leaf_types(params), leaf_types(given)
    if len(params) != len(given) or len(ours) != len(theirs) or narrows_arguments(params, given):
        return False
    pairs = zip(ours, theirs, strict=True)
    return all(type(a) is type(b) and (isinstance(a, TensorType | TypeVar) or str(a) == str(b)) for a, b in pairs)


def _all_effects(module: IRModule, effects: Effects) -> Effect:
    terms = (term for function in module.functions.values() for term in post_order(function))
    return reduce(or_, (effects.of(term.body) for term in terms if isinstance(term, Function)), Effect.NONE)


def _is_proved(before: IRModule, after: IRModule, effects: tuple[Effects, Effects], assumed: Effect) -> bool:
    old, new = Normaliser(before, effects[0], assumed), Normaliser(after, effects[1], assumed)
    pending = [
        name
        for name, function in before.functions.items()
        if name in after.functions and (name == "main" or not is_group(function))
    ]
    done = set(pending)
    try:
        while pending:
            name = pending.pop()
            if name not in before.functions or not _refines(old, new, name):
                return False
            pending += new.globals_used - done
            done |= new.globals_used
            new.globals_used.clear()
    except NoNormalForm:
        return False
    return bool(done)


def _refines(old: Normaliser, new: Normaliser, name: str) -> bool:
    if not accepts(*([param.checked_type for param in each.module[name].params] for each in (new, old))):
        return False
    shared = TermTable()
    old_guarded, new_guarded = old.normalise(name), new.normalise(name)
    old_names, new_names = _Renamer(old.terms, shared), _Renamer(new.terms, shared)
    if old_names.canonical(old_guarded.guard) != new_names.canonical(new_guarded.guard):
        return False
    return _Facts(old_guarded, old_names, shared).cover(new_guarded, new_names)


class _Renamer:
    """Gives parameters and cells names that do not depend on where their definitions stood.

    A parameter is named after the height to which functions nest inside its own. A cell is numbered by its first
    use within the function that allocates it.
    """

    def __init__(self, terms: TermTable, shared: TermTable) -> None:
        self._terms, self._shared = terms, shared
        self._canonical: dict[int, int] = {}
        self._heights: dict[int, int] = {}
        self._scope_names: dict[FunctionScope, Hashable] = {}
        self._cells: Counter[FunctionScope] = Counter()

    def is_used(self, term: int) -> bool:
        return term in self._canonical

    def canonical(self, root: int) -> int:
        for term in self._parts_first(root, self._canonical):
            head, parts = self._terms.rows[term]
            if isinstance(head, Param):
                head = "param", self._scope_name(head.scope), head.position
            elif isinstance(head, Lambda):
                head = "fn", self._scope_name(head.scope), head.types
            elif isinstance(head, Allocation):
                self._cells[head.scope] += 1
                head = "cell", self._scope_name(head.scope), self._cells[head.scope]
            self._canonical[term] = self._shared.make(head, *(self._canonical[part] for part in parts))
        return self._canonical[root]

    def _scope_name(self, scope: FunctionScope) -> Hashable:
        names, unnamed = self._scope_names, [scope]
        while unnamed[-1] not in names and unnamed[-1].parent:
            unnamed.append(unnamed[-1].parent)
        for each in reversed(unnamed):
            if each.parent is None:
                names[each] = float("inf")
            elif each not in names:
                # A function in dead code may be as high as the one around it, whose names it must not take.
                outer, height = names[each.parent], self._height(each.term)
                names[each] = height if isinstance(outer, int | float) and height < outer else (outer, height)
        return names[scope]

    def _height(self, root: int) -> int:
        for term in self._parts_first(root, self._heights):
            head, parts = self._terms.rows[term]
            self._heights[term] = max((self._heights[part] for part in parts), default=0) + isinstance(head, Lambda)
        return self._heights[root]

    def _parts_first(self, root: int, done: dict[int, int]) -> Iterator[int]:
        """The terms under `root` that are not in `done`. The caller adds each one to it."""
        stack = [(root, False)]
        while stack:
            term, is_ready = stack.pop()
            if term in done:
                continue
            if is_ready:
                yield term
            else:
                stack.append((term, True))
                stack += ((part, False) for part in reversed(self._terms.rows[term][1]) if part not in done)


class _Facts:
    """What `before` is known to have computed if it returned, and under which conditions.

    A condition is a chain of guards that starts at a function, since what a function runs does not depend on
    where it was made.
    """

    def __init__(self, root: Guarded, names: _Renamer, shared: TermTable) -> None:
        self._shared = shared
        self._conditions: dict[int, set[int]] = defaultdict(set)
        instances: dict[int, list[set[tuple[int, int]]]] = defaultdict(list)
        stack: list[tuple[Guarded, int, set[tuple[int, int]]]] = [(root, _ALWAYS, set())]
        while stack:
            guarded, outer, found = stack.pop()
            condition = self._condition(guarded, outer, names)
            if guarded.is_function:
                found = set()
                instances[condition].append(found)
            found.update((names.canonical(term), condition) for term in guarded.runs)
            stack += ((inner, condition, found) for inner in guarded.inner)
        for each in instances.values():  # Functions with one normal form may differ in their dead code.
            for term, condition in set.intersection(*each):
                self._conditions[term].add(condition)

    def cover(self, root: Guarded, names: _Renamer) -> bool:
        """Whether all that may fail in and under this part of `after` is known to succeed."""
        holding: Counter[int] = Counter()
        stack: list[tuple[Guarded, int, bool]] = [(root, _ALWAYS, False)]
        while stack:
            guarded, outer, is_leaving = stack.pop()
            # Later parts are taken first, so by now every use of a function has been seen.
            if guarded.is_function and not names.is_used(guarded.guard):
                continue
            holding[names.canonical(guarded.guard)] += -1 if is_leaving else 1
            if is_leaving:
                continue
            condition = self._condition(guarded, outer, names)
            for term, call in guarded.runs.items():
                known = self._conditions.get(names.canonical(term), ())
                if condition in known or (call is not None and not may_fail(call)):
                    continue
                if not any(self._holds(each, holding) for each in known):
                    return False
            stack.append((guarded, outer, True))
            stack += ((inner, condition, False) for inner in guarded.inner)
        return True

    def _condition(self, guarded: Guarded, outer: int, names: _Renamer) -> int:
        return self._shared.make("condition", names.canonical(guarded.guard), _ALWAYS if guarded.is_function else outer)

    def _holds(self, condition: int, holding: Counter[int]) -> bool:
        while condition != _ALWAYS:
            guard, condition = self._shared.rows[condition][1]
            if not holding[guard]:
                return False
        return True

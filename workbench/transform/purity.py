"""Rewriting around effects.

A shared node runs where it is first needed, so dropping or moving even one use of a stateful node can change when it
runs. A pass therefore moves pure nodes only. Where state is in the way, each stateful step is first pinned to its
place by a let, which leaves all else pure.
"""

from collections.abc import Callable
from functools import cached_property

from workbench.analysis import infer_types
from workbench.analysis.effects import STATEFUL, Effects
from workbench.analysis.narrowing import Narrowing
from workbench.errors import TypeCheckError
from workbench.ir import (
    Call,
    Expr,
    Function,
    If,
    IRModule,
    Match,
    Op,
    RefCreate,
    RefRead,
    RefWrite,
    Term,
    is_static,
    post_order,
    use_counts,
)
from workbench.transform.lets import bind_steps
from workbench.transform.manager import Pass, PassContext, map_functions


def _is_source_of_state(term: Term) -> bool:
    if isinstance(term, Op):
        return bool(term.definition.effect & STATEFUL)
    return type(term) in (RefCreate, RefRead, RefWrite)


class Purity:
    """`Effects` for a pass. Most modules have no state at all, and are then never analysed."""

    def __init__(self, module: IRModule) -> None:
        self.module = module
        self._was_hindered = False

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.module, self.narrowing)

    @cached_property
    def narrowing(self) -> Narrowing:
        return Narrowing(self.module, self._terms)

    @cached_property
    def _terms(self) -> list[Term]:
        """Without the calls of operators, which are most terms. An operator is a term itself, and stands for them."""
        terms = (post_order(function) for function in self.module.functions.values())
        return [term for order in terms for term in order if type(term) is not Call or type(term.op) is not Op]

    @cached_property
    def has_state(self) -> bool:
        """Whether the module has side effects. An annotation's check counts as one, since it must not move."""
        return any(map(_is_source_of_state, self._terms)) or self.narrowing.has_checks

    def is_pure(self, expr: Expr) -> bool:
        return not self.has_state or self.effects.is_pure(expr)

    def is_removable(self, expr: Expr) -> bool:
        return not self.has_state or self.effects.is_removable(expr)

    def is_stateful_step(self, step: Expr) -> bool:
        """Whether the step itself, as opposed to its operands, may touch state."""
        if not self.has_state:
            return False
        return bool((self.effects.of(step) if isinstance(step, If | Match) else self.effects.own(step)) & STATEFUL)

    def may_move(self, expr: Expr) -> bool:
        """Like `is_pure`. If it is not, `rewrite_safely` binds each stateful step with a let, and tries again."""
        is_pure = self.is_pure(expr)
        self._was_hindered |= not is_pure
        return is_pure

    def rewrite_safely(self, function: Function, rewrite: Callable[[Function], Function]) -> Function:
        """`rewrite(function)`, with stateful steps bound by lets if needed. These stay only if it changes something."""
        if not self._shares_state(function):
            self._was_hindered = False
            result = rewrite(function)
            if not self._was_hindered:
                return result
        pinned = bind_steps(function, self.is_stateful_step)
        result = rewrite(pinned)
        return function if result is pinned else result

    def _shares_state(self, function: Function) -> bool:
        return self.has_state and any(
            uses > 1 and isinstance(term, Expr) and not self.is_pure(term)
            for term, uses in use_counts(function).items()
        )


class LocalPass(Pass):
    """A pass that rewrites each function by itself, and is free to drop, copy and move whatever is pure."""

    def rewrite_function(self, function: Function, purity: Purity) -> Function:
        raise NotImplementedError

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        purity = Purity(module)
        return map_functions(
            module,
            lambda name, function: purity.rewrite_safely(function, lambda each: self.rewrite_function(each, purity)),
        )


def unless_sizes_clash(before: IRModule, after: IRModule) -> IRModule:
    """`after`, typed. If that fails, its functions with dynamic shapes stay as they were `before`.

    A size that a pass has worked out can turn a run-time check, even one that is never reached, into a type error.
    """
    try:
        return infer_types(after)
    except TypeCheckError:
        dynamic = {name: function for name, function in before.functions.items() if _has_dynamic_shapes(function)}
        return before.with_functions({**after.functions, **dynamic}) if dynamic else after


def _has_dynamic_shapes(function: Function) -> bool:
    types = (getattr(term, "known_type", None) for term in post_order(function))
    return not all(is_static(each) for each in types if each is not None)

"""The one rewrite engine: it applies rules until none fires, and can say what each did."""

from collections import Counter, deque
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from workbench.analysis import infer_types
from workbench.analysis.annotate import retyped
from workbench.errors import PassError, TypeCheckError, WorkbenchError
from workbench.ir import (
    Atom,
    Call,
    Constant,
    Expr,
    Function,
    IRModule,
    Op,
    Program,
    Provenance,
    Term,
    TupleWrapper,
    building_from,
    describe,
    merge_provenance,
    paused_gc,
    post_order,
    substitute,
)
from workbench.op.result_type import result_type
from workbench.transform.manager import Pass, PassContext, map_functions
from workbench.transform.patterns import Found, Uses, root_keys
from workbench.transform.purity import Purity
from workbench.transform.rules import Rule
from workbench.transform.walk import is_fused, unfused_terms
from workbench.wording import reason_of

# A rule set that exceeds these budgets is taken to have no fixed point. Each is a base, and an amount for each node.
_REWRITES, _REWRITES_PER_NODE = 5_000, 20
_VISITS, _VISITS_PER_NODE = 300_000, 30


@dataclass(frozen=True, eq=False)
class _Moment:
    """A sweep as it stood when it reached `node`: the first `count` entries of `done` had been made."""

    module: IRModule
    function: Function
    done: Mapping[Term, Any]
    count: int
    node: Expr

    def with_node(self, name: str, replacement: Expr) -> IRModule:
        function = substitute(self.function, {**dict(islice(self.done.items(), self.count)), self.node: replacement})
        return self.module.with_functions({**self.module.functions, name: function})


@dataclass(frozen=True, eq=False, repr=False)
class Rewrite:
    """One firing of `rule` in the global named `function`. `matched` holds the nodes that it took apart, root first."""

    rule: Rule
    function: str
    matched: tuple[Expr, ...]
    replacement: Expr
    _moment: _Moment = field(repr=False)

    @cached_property
    def before(self) -> IRModule:
        """The whole module just before this rewrite."""
        return infer_types(self._moment.with_node(self.function, self.matched[0]))

    @cached_property
    def after(self) -> IRModule:
        """The whole module just after this rewrite."""
        return infer_types(self.unchecked)

    @property
    def unchecked(self) -> IRModule:
        """As `after`, but before it is type-checked, for a debugger that must show an ill-typed one."""
        return self._moment.with_node(self.function, self.replacement)

    def __repr__(self) -> str:
        return f"<{self.rule.name} in @{self.function}: {describe(self.matched[0])} -> {describe(self.replacement)}>"


class RulePass(Pass):
    """Apply `rules`, operands first and earlier rules first, until none fires.

    A rule is offered pure nodes only, so it may drop, copy and reorder what it matches.
    """

    def __init__(self, rules: Rule | Iterable[Rule], name: str | None = None, opt_level: int = 0) -> None:
        self.rules = [rules] if isinstance(rules, Rule) else list(rules)
        for each in self.rules:
            if not isinstance(each, Rule):
                raise PassError(f"{each!r} is not a rule; make one with @rule(pattern)")
        self.name = name or ("+".join(each.name for each in self.rules) or "RulePass")
        self.opt_level, self.is_exact = opt_level, all(each.is_exact for each in self.rules)

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        """A rewrite that is ill-typed is the last one, and stays in the result."""
        return _Engine(self, module, is_recording=False).run()

    def passed_over(self, order: Sequence[Term], uses: Uses) -> Container[Term]:
        """The nodes that the first sweep skips, because a rule will match them together with their user."""
        return ()

    def __call__(self, program: Program) -> IRModule:
        try:
            return super().__call__(program)
        except PassError as error:
            if isinstance(error.__cause__, TypeCheckError):  # Find the rule at fault.
                engine = _Engine(self, infer_types(program), is_recording=False)
                engine.run()
                if engine.fault:
                    raise PassError(engine.fault) from error.__cause__
            raise

    @paused_gc()
    def record(self, program: Program) -> list[Rewrite]:
        """Every rewrite that this pass makes in `program`, in order."""
        engine = _Engine(self, infer_types(program), is_recording=True)
        engine.run()
        return [each for rewrites in engine.rewrites.values() for each in rewrites]


class _IllTyped(WorkbenchError):
    """A rule built a call whose operator cannot take its arguments."""


class _Engine:
    def __init__(self, step: RulePass, module: IRModule, is_recording: bool) -> None:
        self.rewrites: dict[str, list[Rewrite]] = {}
        self.fault: str | None = None
        """What is wrong with the last rewrite, if it is ill-typed."""
        self._step, self._module, self._is_recording = step, module, is_recording
        self._purity = Purity(module)
        self._keys = {each: root_keys(each.pattern) for each in step.rules}
        self._prefilters = {each: each.pattern.prefilter() for each in step.rules}
        self._rules_by_key: dict[object, list[Rule]] = {}
        self._uses: Counter[Term] = Counter()
        self._recent: deque[str] = deque(maxlen=50)
        self._rewrites_left = 0

    def run(self) -> IRModule:
        return map_functions(self._module, self._rewrite_function)

    def _rewrite_function(self, name: str, function: Function) -> Function:
        result = self._purity.rewrite_safely(function, lambda each: self._settle(name, each))
        if self._is_recording and result is not function:
            self._module = self._module.with_functions({**self._module.functions, name: result})
        return result

    def _settle(self, name: str, function: Function) -> Function:
        self.rewrites[name] = []
        order = unfused_terms(function)
        self._rewrites_left = _REWRITES + _REWRITES_PER_NODE * len(order)
        visits_left = _VISITS + _VISITS_PER_NODE * len(order)
        is_first = True
        while not self.fault and self._may_fire_among(order):
            self._uses = Counter(part for term in order for part in _parts(term))
            passed_over = self._step.passed_over(order, self._uses) if is_first else ()
            result, is_first = self._sweep(name, function, order, passed_over), False
            if result is function and not passed_over:
                break
            function, order = result, unfused_terms(result)
            visits_left -= len(order)
            if visits_left < 0:
                raise self._never_settles()
        return function

    def _sweep(self, name: str, function: Function, order: list[Term], passed_over: Container[Term]) -> Function:
        uses = self._uses
        done: dict[Term, Any] = {}
        for old in order:
            new: Any = old.with_children([done[part] for part in parts]) if (parts := _parts(old)) else old
            if new is not old:
                new = retyped(new) if isinstance(new, Expr) else new
                uses[new] = uses.pop(old, 0)
            while old is not function and old not in passed_over and not self.fault and (fired := self._fire(new)):
                rule, matched, new = fired
                if self._is_recording:
                    moment = _Moment(self._module, function, done, len(done), old)  # type: ignore[arg-type]
                    self.rewrites[name].append(Rewrite(rule, name, matched, new, moment))
            done[old] = new
        result: Function = done[function]
        return result

    def _may_fire_among(self, order: list[Term]) -> bool:
        try:
            for term in order:
                for rule in self._rules_for(term):
                    if (may_fit := self._prefilters[rule]) is None or may_fit(term):
                        return True
        except Exception as error:
            raise PassError(self._failure(rule, term, error)) from error  # type: ignore[arg-type]
        return False

    def _rules_for(self, term: Term) -> list[Rule]:
        key = (term.op.global_key if type(term) is Call else None) or type(term)
        if key not in self._rules_by_key:
            is_offered = isinstance(term, Constant) or (
                isinstance(term, Expr) and not isinstance(term, Atom | Function)
            )
            self._rules_by_key[key] = [
                each for each, keys in self._keys.items() if is_offered and (keys is None or key in keys)
            ]
        return self._rules_by_key[key]

    def _fire(self, node: Expr) -> tuple[Rule, tuple[Expr, ...], Expr] | None:
        for rule in self._rules_for(node):
            try:
                may_fit = self._prefilters[rule]
                applied = self._apply(rule, node) if may_fit is None or may_fit(node) else None
            except Exception as error:
                raise PassError(self._failure(rule, node, error)) from error
            if applied:
                self._recent.append(rule.name)
                self._rewrites_left -= 1
                if self._rewrites_left < 0:
                    raise self._never_settles()
                return rule, *applied
        return None

    def _apply(self, rule: Rule, node: Expr) -> tuple[tuple[Expr, ...], Expr] | None:
        for found in rule.pattern.fits(node, Found({}, (node,)), self._uses):
            matched = tuple(dict.fromkeys(found.nodes))
            provenance = merge_provenance(each.provenance for each in matched)
            with building_from(provenance):
                built = rule.replacement(node, found, self._uses)
            built = built.astuple() if isinstance(built, TupleWrapper) else built
            if built is None or built is node:
                continue
            if not isinstance(built, Expr):
                raise WorkbenchError(f"it must return an expression or None, not {type(built).__name__}")
            if self._purity.may_move(node):
                try:
                    return matched, self._adopt(node, built, provenance)
                except _IllTyped as error:
                    self.fault = self._failure(rule, node, error)
                    return matched, built
        return None

    def _failure(self, rule: Rule, node: Expr, error: Exception) -> str:
        where = f"the rule {rule.name} at {describe(node)}" + (f" ({node.span})" if node.span else "")
        return f"{self._step.name} failed in {where}: {reason_of(error)}"

    def _adopt(self, node: Expr, built: Expr, provenance: Provenance | None) -> Expr:
        """`built` with its new nodes typed, and with the use counts as they are once it stands for `node`."""
        uses = self._uses
        users, uses[node] = uses[node], 0
        typed: dict[Term, Any] = {}
        for term in [] if built in uses else post_order(built, stop_at=uses):
            if term not in uses:
                new = term.with_children([typed.get(part, part) for part in term.children()])
                if term is built:
                    new = built.with_children(
                        new.children(), provenance=merge_provenance([provenance, built.provenance])
                    )
                typed[term] = new = _typed(new)
                uses[new] += 0
                uses.update(new.children())
        replacement: Expr = typed.get(built, built)
        uses[replacement] += users
        unused: list[Term] = [] if uses[node] else [node]
        while unused:
            for part in _parts(unused.pop()):
                uses[part] -= 1
                if not uses[part]:
                    unused.append(part)
        return replacement

    def _never_settles(self) -> PassError:
        names = ", ".join(sorted(set(self._recent)))
        return PassError(f"{self._step.name} never settles: these rules keep firing: {names}")


def _parts(term: Term) -> tuple[Term, ...]:
    return () if is_fused(term) else term.children()


def _typed(term: Term) -> Term:
    """Unlike `retyped`, this raises if an operator cannot take its arguments, while the rule at fault is known."""
    if isinstance(term, Call) and isinstance(term.op, Op):
        types = [arg.known_type for arg in term.args if arg.known_type is not None]
        if len(types) == len(term.args):
            try:
                return term.replace(known_type=result_type(term.op, term.attrs, types))
            except WorkbenchError as error:
                raise _IllTyped(f"it made an ill-typed {term.op_name}: {error}") from error
    return retyped(term) if isinstance(term, Expr) else term

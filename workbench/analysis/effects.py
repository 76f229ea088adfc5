"""What evaluating each node may do besides giving a value. Every pass asks here."""

from functools import reduce
from operator import or_

from workbench.analysis.call_graph import callees_first, globals_among
from workbench.analysis.narrowing import Narrowing
from workbench.ir import (
    Binding,
    Call,
    Constructor,
    Effect,
    Expr,
    Function,
    Fusion,
    GlobalVar,
    IRModule,
    Let,
    Match,
    Op,
    RefCreate,
    RefRead,
    RefWrite,
    Schedule,
    Term,
    Tuple,
    TupleGetItem,
    is_static,
    post_order,
)

# As plain integers inside, since `Flag` arithmetic is slow.
_ALLOCATE, _READ, _WRITE, _EXTERNAL, _FAIL, _DIVERGE = (each.value for each in Effect)
_OWN = {RefCreate: _ALLOCATE, RefRead: _READ, RefWrite: _WRITE}

OBSERVABLE = Effect.WRITE | Effect.EXTERNAL
"""A node with one of these must run even if its value is unused. Failing or looping need not be kept."""
STATEFUL = Effect.ALLOCATE | Effect.READ | OBSERVABLE
"""A node with one of these cannot be merged with a copy, duplicated, or moved past another."""


class Effects:
    """The effects of a typed module's nodes. Nodes made later may be asked about too.

    A call has the effects of its callee's body. A callee that is not known may be any function of the module.
    With `checks`, the check of an annotation counts as external, so that nothing drops it or moves it.
    """

    def __init__(self, module: IRModule, checks: Narrowing | None = None) -> None:
        self._module, self._checks = module, checks if checks and checks.has_checks else None
        self._total: dict[Term, int] = {}
        self._aliases: dict[Term, Expr] = {}
        self._bodies: dict[Term, int] = {}  # Of calling each function.
        self._recursive: set[Function] = set()
        self._assumed: list[tuple[Function | None, int]] = []
        self._of_unknown_callee = 0
        orders = {name: post_order(function) for name, function in module.functions.items()}
        self._steps: dict[Term, list[Expr]] = {}
        self._captures: dict[Term, list[Expr]] = {}
        for name, function in module.functions.items():
            if any(type(term) is Function and not term.is_primitive for term in orders[name][:-1]):
                self._note_closures(Schedule(function))
        graph = {name: globals_among(order) for name, order in orders.items()}
        self._analyse([term for name in callees_first(graph) for term in orders[name]])

    def of(self, expr: Expr) -> Effect:
        """Of evaluating `expr` and all that it is made of. Making a closure runs only the nodes that it captures."""
        if expr not in self._total:
            self._analyse(post_order(expr, stop_at=self._total))
        return Effect(self._total[expr])

    def own(self, expr: Expr) -> Effect:
        """Of `expr`'s own step, once its operands have their values. An `If`'s or `Match`'s blocks are not counted."""
        self.of(expr)
        return Effect(self._own(expr))

    def is_removable(self, expr: Expr) -> bool:
        """Whether `expr` may be dropped when its value is unused."""
        return not self.of(expr) & OBSERVABLE

    def is_pure(self, expr: Expr) -> bool:
        """Whether its value depends on its operands alone, and it changes nothing. It may still fail or loop."""
        return not self.of(expr) & STATEFUL

    def _note_closures(self, schedule: Schedule) -> None:
        """A node that a closure shares with its surroundings runs there, and not when the closure is called."""
        for block in schedule.blocks[1:]:
            assert block.function is not None
            steps = self._steps.setdefault(block.function, [])
            steps += (step.let if isinstance(step, Binding) else step for step in block.steps)
            if block.owner is block.function:
                self._captures.setdefault(block.function, []).extend(schedule.captures(block.function))

    def _analyse(self, order: list[Term]) -> None:
        order = [term for term in order if term not in self._total]
        for term in order:
            if type(term) is Let:
                self._aliases[term.var] = term.value
        # Calls make the equations cyclic. Effects only grow, so start from none and repeat until they settle.
        while True:
            self._assumed.clear()
            for term in order:
                self._visit(term)
            if all(self._of_calling(callee) == effects for callee, effects in self._assumed):
                return

    def _visit(self, term: Term) -> None:
        total = self._total
        if type(term) is Function:
            total[term] = reduce(or_, (total[each] for each in self._captures.get(term, ())), 0)
            steps = self._steps.get(term)
            self._bodies[term] = total[term.body] if steps is None else reduce(or_, map(self._own, steps), 0)
            self._bodies[term] |= self._of_check(term)
            self._of_unknown_callee |= self._bodies[term]
            return
        if type(term) is Call and not isinstance(term.op, Op | Constructor):
            callee = self._callee(term)
            if callee is not None and callee not in self._bodies:
                self._recursive.add(callee)  # Callees come first, so this call is part of a cycle.
            self._assumed.append((callee, self._of_calling(callee)))
        effects = self._own(term)
        for child in term.children():
            effects |= total[child]
        total[term] = effects

    def _callee(self, call: Call) -> Function | None:
        callee = self._source(call.op)
        if isinstance(callee, GlobalVar):
            return self._module.functions.get(callee.name_hint)
        return callee if isinstance(callee, Function) else None

    def _source(self, expr: Expr) -> Expr:
        """What `expr` stands for, seen through lets and through projections of tuples."""
        names: list[Expr] = []
        path: list[int] = []
        while True:
            if not path:
                names.append(expr)
            if expr in self._aliases:
                expr = self._aliases[expr]
            elif isinstance(expr, Let):
                expr = expr.body
            elif isinstance(expr, TupleGetItem):
                path.append(expr.index)
                expr = expr.tuple_value
            elif isinstance(expr, Tuple) and path:
                expr = expr.fields[path.pop()]
            else:  # Remembered, so that a long chain of aliases is followed once.
                self._aliases.update(dict.fromkeys(names[:-1], names[-1]))
                return names[-1]

    def _of_calling(self, callee: Function | None) -> int:
        if callee is None:  # Through a reference or a data type, even this can be recursion.
            return self._of_unknown_callee | _DIVERGE | _FAIL
        return self._bodies.get(callee, 0) | (_DIVERGE if callee in self._recursive else 0)

    def _of_check(self, term: Term) -> int:
        return _EXTERNAL | _FAIL if self._checks and self._checks.is_checked(term) else 0

    def _own(self, term: Term) -> int:
        return self._of_step(term) | (self._of_check(term) if self._checks and type(term) is not Function else 0)

    def _of_step(self, term: Term) -> int:
        if type(term) is not Call:
            return _FAIL if type(term) is Match and not term.complete else _OWN.get(type(term), 0)
        if isinstance(term.op, Op):
            return term.op.definition.effect.value | (_FAIL if may_fail(term) else 0)
        return 0 if isinstance(term.op, Constructor) else self._of_calling(self._callee(term))


def may_fail(call: Call) -> bool:
    """Whether this call of an operator may raise: on some values, or on sizes that are checked only as it runs."""
    assert isinstance(call.op, Op)
    definition = call.op.definition
    types = [arg.known_type for arg in call.args if arg.known_type is not None]
    if len(types) < len(call.args) or call.known_type is None:
        return True
    if not all(map(is_static, (*types, call.known_type))):
        shapes = {str(getattr(each, "shape", None)) for each in types} - {"()"}
        is_elementwise = definition.fusion is Fusion.ELEMENTWISE and len(types) == 1
        is_aligned = definition.fusion is Fusion.BROADCAST and not call.attrs.declared_fields and len(shapes) == 1
        if not is_elementwise and not (is_aligned and "?" not in min(shapes) and "None" not in shapes):
            return True
    return bool(definition.may_fail and definition.may_fail(call.attrs, *types))

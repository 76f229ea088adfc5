"""Turning local functions into global ones."""

from collections.abc import Container
from itertools import count
from typing import Any, NamedTuple

from workbench.analysis import free_type_vars
from workbench.ir import (
    Call,
    Expr,
    Function,
    FuncType,
    GlobalVar,
    IRModule,
    Let,
    Schedule,
    Term,
    Var,
    clone,
    free_vars,
    post_order,
)
from workbench.transform.instantiate import is_polymorphic
from workbench.transform.lets import bind_steps
from workbench.transform.manager import Pass, PassContext, is_optimisable
from workbench.transform.purity import Purity


class LambdaLift(Pass):
    """Lambda lifting: make each local function global. Fused functions stay.

    One that captures variables becomes a global with `Closure=1`, which takes them and returns the function.
    """

    opt_level = 1

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        names, purity = _GlobalNames(module), Purity(module)
        functions = {name: _with_captures_named(each, purity) for name, each in module.functions.items()}
        pending = [name for name, function in reversed(functions.items()) if is_optimisable(function)]
        while pending:
            name = pending.pop()
            if _closures(functions[name]):
                lifter = _Lifter(names)
                functions[name] = lifter.lift_from(functions[name])
                functions.update(lifter.globals)
                pending += reversed(lifter.globals)
        return module if functions == module.functions else module.with_functions(functions)


class _GlobalNames:
    def __init__(self, module: IRModule) -> None:
        self._taken, self._numbers = set(module.functions), count(2)

    def fresh(self, hint: str) -> str:
        name = f"lifted_{hint}"
        while name in self._taken:
            name = f"lifted_{hint}{next(self._numbers)}"
        self._taken.add(name)
        return name


class _Lifted(NamedTuple):
    name: str
    captures: list[Var]
    function: Function

    def use(self) -> Expr:
        """A new node each time, since each use of a polymorphic function has a type of its own."""
        callee = GlobalVar(self.name, provenance=self.function.provenance)
        return Call(callee, self.captures, provenance=self.function.provenance) if self.captures else callee


class _Lifter:
    """Lifts the outermost closures of one global. Those inside them are lifted when their new globals get a turn."""

    def __init__(self, names: _GlobalNames) -> None:
        self.globals: dict[str, Function] = {}
        self._names = names
        self._lifted: dict[Term, _Lifted] = {}
        self._aliases: dict[Term, Expr] = {}

    def lift_from(self, function: Function) -> Function:
        closures = _closures(function)
        order = post_order(function, stop_at=closures)
        lets = [term for term in order if isinstance(term, Let)]
        # A polymorphic value cannot be passed as a capture, so its uses name what it stands for.
        self._aliases = {let.var: let.value for let in lets if is_polymorphic(let.var.type_annotation)}
        own_variable: dict[Term, Var] = {let.value: let.var for let in lets}  # The outermost let comes last.
        for term in order:
            if term in closures and isinstance(term, Function):
                self._lift(term, own_variable.get(term))
        result: Function = self._replace_uses(function, closures)
        return result

    def _resolved(self, term: Term) -> Term:
        while term in self._aliases:
            term = self._aliases[term]
        return term

    def _lift(self, function: Function, variable: Var | None) -> None:
        captures: dict[Var, None] = {}
        for used in map(self._resolved, free_vars(function)):
            if used in self._lifted:
                captures.update(dict.fromkeys(self._lifted[used].captures))
            elif isinstance(used, Var) and used is not variable:
                captures[used] = None
        lifted = _Lifted(self._names.fresh(variable.name_hint if variable else "fn"), list(captures), function)
        self._lifted[function] = lifted
        closed = self._replace_uses(function, (), {variable: function})
        type_params = [*free_type_vars(closed), *closed.type_params]
        if captures:
            signature = FuncType([param.checked_type for param in function.params], function.ret_type)  # type: ignore[arg-type]
            inner = closed.replace(type_params=())
            closed = Function(lifted.captures, inner, signature, attrs={"Closure": 1}, provenance=function.provenance)
        self.globals[lifted.name] = clone(closed.replace(type_params=type_params))

    def _replace_uses(self, root: Function, closures: Container[Term], itself: dict[Any, Term] | None = None) -> Any:
        done: dict[Term, Term] = {}

        def use(part: Term) -> Term:
            meant = self._resolved(itself.get(part, part) if itself else part)
            return self._lifted[meant].use() if meant in self._lifted else done.get(meant, meant)

        for term in post_order(root, stop_at=closures):
            if isinstance(term, Let) and term.var in self._aliases:
                done[term] = use(term.body)
            elif term not in closures:
                done[term] = term.with_children([use(part) for part in term.children()])
        return done[root]


def _closures(function: Function) -> set[Term]:
    """The functions to lift out of `function`. What a lifted global returns is not one."""
    own = (function, function.body) if function.attrs.get("Closure") else (function,)
    inner = (term for term in post_order(function) if term not in own)
    return {term for term in inner if isinstance(term, Function) and is_optimisable(term)}


def _with_captures_named(function: Function, purity: Purity) -> Function:
    """A closure may share a node with its surroundings. This gives each such node a variable to be captured by."""
    if not is_optimisable(function) or not _closures(function):
        return function
    schedule, shared = Schedule(function), set()
    for owner in schedule.blocks_of:
        for captured in schedule.captures(owner) if isinstance(owner, Function) else ():
            while isinstance(captured, Let):
                captured = captured.body
            if captured.children():
                shared.add(captured)
    return bind_steps(function, lambda step: step in shared or purity.is_stateful_step(step)) if shared else function

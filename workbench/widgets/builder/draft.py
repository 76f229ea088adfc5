"""One state of a program that is being built: `main` taken apart, so that an edit can change one part."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Atom, Expr, Function, IRModule, Let, Term, Tuple, Var, free_vars, post_order, substitute


@dataclass(frozen=True, eq=False)
class Draft:
    """`loose` holds what was built but leads to no output. `source` gives the other functions and the data types."""

    source: IRModule
    inputs: tuple[Var, ...] = ()
    lets: tuple[tuple[Var, Expr], ...] = ()
    outputs: tuple[Expr, ...] = ()
    loose: tuple[Expr, ...] = ()

    @classmethod
    def of(cls, module: IRModule, loose_names: Collection[str] = ()) -> "Draft":
        """Unused lets with a name in `loose_names` are loose nodes, as `shown` wrote them."""
        source = module.snapshot()
        main = source.functions.setdefault("main", Function([], Tuple([])))
        lets, result = [], main.body
        while isinstance(result, Let):
            lets.append((result.var, result.value))
            result = result.body
        outputs = tuple(result.fields) if isinstance(result, Tuple) and len(result.fields) != 1 else (result,)
        used = set(post_order(Tuple([result, *(value for _, value in lets)])))
        loose = {var: value for var, value in lets if var.name_hint in loose_names and var not in used}
        kept = tuple(pair for pair in lets if pair[0] not in loose)
        return cls(source, tuple(main.params), kept, outputs, tuple(loose.values()))

    @cached_property
    def module(self) -> IRModule:
        return self._assembled(self.lets)

    @cached_property
    def shown(self) -> IRModule:
        """The module with each loose node as an unused let, which is how it can be drawn and printed."""
        return self._assembled((*self.lets, *zip(map(Var, self.loose_names), self.loose, strict=True)))

    @cached_property
    def loose_names(self) -> list[str]:
        names = (name for number in count(1) if (name := f"unused{number}") not in self.names)
        return [next(names) for _ in self.loose]

    @cached_property
    def names(self) -> set[str]:
        return {var.name_hint for var in self.variables}

    @cached_property
    def variables(self) -> list[Var]:
        return [*self.inputs, *(var for var, _ in self.lets)]

    @cached_property
    def nodes(self) -> dict[Term, None]:
        """Every part of `main`, each after its operands."""
        roots = Tuple([*self.variables, *(value for _, value in self.lets), *self.outputs, *self.loose])
        return dict.fromkeys(post_order(roots)[:-1])

    def variable_of(self, node: Expr) -> Var | None:
        """The input that `node` is, or the let that names it."""
        if isinstance(node, Var) and node in self.variables:
            return node
        return next((var for var, value in self.lets if value is node), None)

    def value_of(self, node: Expr) -> Expr:
        """What a let's variable stands for. Any other node stands for itself."""
        return next((value for var, value in self.lets if var is node), node)

    def dependents(self, node: Expr) -> set[Term]:
        """`node` and all in `main` that is computed from it."""
        found: set[Term] = {node}
        var_of = {value: var for var, value in self.lets}
        for term in self.nodes:
            if term in found or any(child in found for child in term.children()):
                found.add(term)
                found.add(var_of.get(term, term))  # type: ignore[call-overload]
        return found

    def substituted(self, replacements: Mapping[Any, Expr]) -> "Draft":
        """With nodes replaced wherever they are, in other functions too."""
        parts = self.inputs, [var for var, _ in self.lets], [value for _, value in self.lets], self.outputs, self.loose
        together = substitute(Tuple([Tuple(part) for part in parts]), replacements)
        inputs, variables, values, outputs, loose = (part.fields for part in together.fields)
        functions = {
            name: function if name == "main" else substitute(function, replacements)
            for name, function in self.source.functions.items()
        }
        return Draft(
            self.source.with_functions(functions), inputs, tuple(zip(variables, values, strict=True)), outputs, loose
        )

    def tidied(self) -> "Draft":
        """After an edit: lets come before their uses, only unused nodes are loose, and the result's type is open."""
        used = set(post_order(Tuple([*(value for _, value in self.lets), *self.outputs])))
        used.update(child for term in post_order(Tuple(self.loose))[:-1] for child in term.children())
        loose = tuple(node for node in dict.fromkeys(self.loose) if node not in used and not isinstance(node, Atom))
        source = self.source.snapshot()
        source["main"] = source["main"].replace(ret_type=None, known_type=None)
        return replace(self, source=source, lets=_in_order_of_use(self.lets), loose=loose)

    @cached_property
    def _result(self) -> Expr:
        return self.outputs[0] if len(self.outputs) == 1 else Tuple(self.outputs)

    def _assembled(self, lets: tuple[tuple[Var, Expr], ...]) -> IRModule:
        body = self._result
        for var, value in reversed(lets):
            body = Let(var, value, body)
        main = self.source["main"].replace(params=self.inputs, body=body)
        return self.source.with_functions({**self.source.functions, "main": main})


def _in_order_of_use(lets: tuple[tuple[Var, Expr], ...]) -> tuple[tuple[Var, Expr], ...]:
    """Lets keep their order, and so that of their effects, unless one needs a later one."""
    values = dict(lets)
    placed: dict[Var, Expr] = {}
    entered: set[Var] = set()
    stack = list(reversed(values))
    while stack:
        var = stack[-1]
        needs = [used for used in free_vars(values[var]) if used in values and used not in placed]
        needs = [used for used in needs if used is not var or not isinstance(values[var], Function)]
        if not needs:
            placed[stack.pop()] = values[var]
        elif var in entered:
            raise WorkbenchError(f"%{var.name_hint} would depend on itself")
        else:
            entered.add(var)
            stack += needs
    return tuple(placed.items())

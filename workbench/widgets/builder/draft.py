"""One state of a program that is being built: one function taken apart, so that an edit can change one part."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

from workbench.analysis import infer_types
from workbench.errors import TypeCheckError, WorkbenchError
from workbench.ir import Atom, Expr, Function, IRModule, Let, Term, Tuple, Var, free_vars, post_order, substitute

_LOOSE_NAMES = "unused_nodes"  # Among the `attrs` of a saved draft.


@dataclass(frozen=True, eq=False)
class Draft:
    """`loose` holds what was built in the function `name` but leads to no output.

    `source` gives the data types and the other functions, and `parked` their loose nodes.
    """

    source: IRModule
    inputs: tuple[Var, ...] = ()
    lets: tuple[tuple[Var, Expr], ...] = ()
    outputs: tuple[Expr, ...] = ()
    loose: tuple[Expr, ...] = ()
    name: str = "main"
    parked: Mapping[str, tuple[Expr, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, module: IRModule, loose_names: Collection[str] = ()) -> "Draft":
        """Unused lets with a name in `loose_names` are loose nodes, as `shown` wrote them. `saved` notes the names."""
        source, parked = module.snapshot(), {}
        source.functions.setdefault("main", Function([], Tuple([])))
        loose_names = {*loose_names, *source.attrs.pop(_LOOSE_NAMES, ())}
        for name, function in list(source.functions.items()) if loose_names else ():
            lets, result = _unchained(function.body)
            used = set(post_order(Tuple([result, *(value for _, value in lets)])))
            if loose := {var: value for var, value in lets if var.name_hint in loose_names and var not in used}:
                source[name] = function.replace(body=_chained([each for each in lets if each[0] not in loose], result))
                parked[name] = tuple(loose.values())
        return cls._taken_apart(source, "main", parked)

    @classmethod
    def _taken_apart(cls, source: IRModule, name: str, parked: Mapping[str, tuple[Expr, ...]]) -> "Draft":
        lets, result = _unchained(source[name].body)
        outputs = tuple(result.fields) if isinstance(result, Tuple) and len(result.fields) != 1 else (result,)
        others = {each: nodes for each, nodes in parked.items() if each != name}
        return cls(source, tuple(source[name].params), tuple(lets), outputs, parked.get(name, ()), name, others)

    def opened(self, name: str) -> "Draft":
        """The same program, with another function taken apart."""
        other = self._taken_apart(self.module, name, self._loose_by_function)
        vars(other)["shown"] = self.shown  # So that what is drawn is still made of this draft's nodes.
        return other

    @cached_property
    def module(self) -> IRModule:
        result = self.outputs[0] if len(self.outputs) == 1 else Tuple(self.outputs)
        function = self.source[self.name].replace(params=self.inputs, body=_chained(self.lets, result))
        module = self.source.with_functions({**self.source.functions, self.name: function})
        # A model's outputs keep their names when they are reordered, or some are dropped.
        names = [self.value_of(each).value_name for each in self.outputs]
        if self.name == "main" and names and set(names) <= set(module.attrs.get("output_names", ())):
            module.attrs["output_names"] = names
        return module

    @cached_property
    def shown(self) -> IRModule:
        """The module with each loose node as an unused let, which is how it can be drawn and printed."""
        functions = dict(self.module.functions)
        for name, nodes in self._loose_by_function.items():
            lets, result = _unchained(functions[name].body)
            lets += zip(map(Var, self.loose_names), nodes, strict=False)
            functions[name] = functions[name].replace(body=_chained(lets, result))
        return self.module.with_functions(functions)

    @property
    def saved(self) -> IRModule:
        """What `of` reads back, loose nodes and all."""
        notes = {_LOOSE_NAMES: self.loose_names} if self.loose_names else {}
        return self.shown.replace(attrs={**self.shown.attrs, **notes})

    @property
    def all_loose(self) -> list[Expr]:
        return [node for nodes in self._loose_by_function.values() for node in nodes]

    @cached_property
    def loose_names(self) -> list[str]:
        functions = self.module.functions.values()
        taken = {var.name_hint for each in functions for var in (*each.params, *dict(_unchained(each.body)[0]))}
        names = (name for number in count(1) if (name := f"unused{number}") not in taken)
        return [next(names) for _ in range(max(map(len, self._loose_by_function.values()), default=0))]

    def function_of(self, node: Expr) -> str:
        """The name of the function of `shown` that holds `node`: this one, if several do."""
        if node in self.nodes:
            return self.name
        return next((name for name, each in self.shown.functions.items() if node in post_order(each)), self.name)

    @property
    def _loose_by_function(self) -> dict[str, tuple[Expr, ...]]:
        return {name: nodes for name, nodes in {**self.parked, self.name: self.loose}.items() if nodes}

    @cached_property
    def names(self) -> set[str]:
        return {var.name_hint for var in self.variables}

    @cached_property
    def variables(self) -> list[Var]:
        return [*self.inputs, *(var for var, _ in self.lets)]

    @cached_property
    def nodes(self) -> dict[Term, None]:
        """Every part of the function, each after its operands."""
        roots = Tuple([*self.variables, *(value for _, value in self.lets), *self.outputs, *self.loose])
        return dict.fromkeys(post_order(roots)[:-1])

    @cached_property
    def type_error(self) -> TypeCheckError | None:
        """The first one, among the loose nodes too."""
        try:
            infer_types(self.shown)
        except TypeCheckError as error:
            return error
        return None

    def is_in_scope(self, node: Any) -> bool:
        """Whether it uses only the function's inputs and outermost lets."""
        return set(free_vars(node)) <= set(self.variables)

    def variable_of(self, node: Expr) -> Var | None:
        """The input that `node` is, or the let that names it."""
        if isinstance(node, Var) and node in self.variables:
            return node
        return next((var for var, value in self.lets if value is node), None)

    def value_of(self, node: Expr) -> Expr:
        """What a let's variable stands for. Any other node stands for itself."""
        return next((value for var, value in self.lets if var is node), node)

    def dependents(self, node: Expr) -> set[Term]:
        """`node` and all in the function that is computed from it."""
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
            name: function if name == self.name else substitute(function, replacements)
            for name, function in self.source.functions.items()
        }
        parked = {name: substitute(Tuple(nodes), replacements).fields for name, nodes in self.parked.items()}
        lets = tuple(zip(variables, values, strict=True))
        return Draft(self.source.with_functions(functions), inputs, lets, outputs, loose, self.name, parked)

    def tidied(self) -> "Draft":
        """After an edit: lets come before their uses, only unused nodes are loose, and the type of `main` is open."""
        used = set(post_order(Tuple([*(value for _, value in self.lets), *self.outputs])))
        used.update(child for term in post_order(Tuple(self.loose))[:-1] for child in term.children())
        loose = tuple(node for node in dict.fromkeys(self.loose) if node not in used and not isinstance(node, Atom))
        source = self.source.snapshot()
        source[self.name] = source[self.name].replace(known_type=None)
        source["main"] = source["main"].replace(ret_type=None, known_type=None)
        return replace(self, source=source, lets=_in_order_of_use(self.lets), loose=loose)


def _unchained(body: Expr) -> tuple[list[tuple[Var, Expr]], Expr]:
    lets = []
    while isinstance(body, Let):
        lets.append((body.var, body.value))
        body = body.body
    return lets, body


def _chained(lets: Sequence[tuple[Var, Expr]], body: Expr) -> Expr:
    for var, value in reversed(lets):
        body = Let(var, value, body)
    return body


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

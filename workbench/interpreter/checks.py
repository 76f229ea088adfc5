"""Writing out the checks that annotations imply, as calls that the interpreter and the VM both run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench.analysis.narrowing import Narrowing, narrows, narrows_arguments
from workbench.errors import ExecutionError
from workbench.interpreter.operators import located
from workbench.ir import (
    UNKNOWN_DTYPE,
    Array,
    Atom,
    Call,
    Clause,
    Constructor,
    Effect,
    Expr,
    Function,
    Fusion,
    GlobalVar,
    If,
    IRModule,
    Let,
    Match,
    Op,
    RefRead,
    RefWrite,
    SymbolicDim,
    TensorType,
    Term,
    TupleGetItem,
    TupleType,
    Type,
    Var,
    as_dim,
    describe,
    dim_names,
    get_op,
    leaf_types,
    pattern_vars,
    post_order,
    scalar_type,
)
from workbench.ir.dims import substitute_dim

CHECK = "check_type"
_BOOL = scalar_type("bool")


class Claim(NamedTuple):
    """That a tensor, which a message calls `label`, has this type."""

    label: str
    type: TensorType
    by_name: bool = True
    by_dtype: bool = True
    """Not where inference has settled it, since a run in higher precision carries other dtypes on purpose."""


def check_claims(claims: Sequence[Claim], arrays: Sequence[Array]) -> None:
    """Raise unless each array fits its claim, and each name is one size throughout."""
    sizes: dict[str, int] = {}
    sources: dict[str, str] = {}
    formulas = []
    for (label, type_, by_name, by_dtype), array in zip(claims, arrays, strict=True):
        if not (type_ if by_dtype else TensorType(type_.shape, UNKNOWN_DTYPE)).admits(array):
            raise ExecutionError(f"{label} must be {type_}, not {TensorType.of(array)}")
        for dim, size in zip((by_name and type_.shape) or (), array.shape, strict=False):
            if isinstance(dim, SymbolicDim):
                key = dim.name or str(dim)
                source = sources.setdefault(key, label)
                if sizes.setdefault(key, size) != size:
                    raise ExecutionError(f"{dim} is {size} in {label}, but {sizes[key]} in {source}")
                if not dim.name:
                    formulas.append((label, dim, size))
    for label, dim, size in formulas:
        if isinstance(wanted := substitute_dim(dim, sizes), int) and wanted != size:
            raise ExecutionError(f"{dim} is {wanted}, but that dimension of {label} is {size}")


class Checked(NamedTuple):
    module: IRModule
    originals: Mapping[Term, Any]
    """For each node that had to be rebuilt, the one that it stands for; None for one that was added."""


def with_checks(module: IRModule) -> Checked:
    """A typed module, with a call of `CHECK` wherever an annotation needs one. Most need none, and stay as they are."""
    narrowing = Narrowing(module)
    if not narrowing.has_checks:
        return Checked(module, {})
    writer = _CheckWriter(narrowing)
    functions = {name: writer.function(name, function) for name, function in module.functions.items()}
    return Checked(module.with_functions(functions).mark_typed(), writer.originals)


@dataclass(eq=False)
class _SizeScope:
    """For each named size, the variable that gives it: a parameter, or else the first one that is declared with it."""

    parent: "_SizeScope | None" = None
    depth: int = 0
    witnesses: dict[str, Var] = field(default_factory=dict)

    def with_variables(self, variables: Sequence[Var], shadows: bool = False) -> "_SizeScope":
        found = {name: each for each in reversed(variables) for name in _bare_names(each.known_type)}
        if not found or not (shadows or found.keys() - self.witnesses.keys()):
            return self
        return _SizeScope(self, self.depth + 1, self.witnesses | found if shadows else found | self.witnesses)

    def shared_with(self, other: "_SizeScope") -> "_SizeScope":
        left, right = self, other
        while left is not right:
            left, right = (left.parent or left, right) if left.depth >= right.depth else (left, right.parent or right)
        return left


def _dims(type_: Any) -> Iterator[Any]:
    return (as_dim(dim) for leaf in leaf_types([type_]) for dim in getattr(leaf, "shape", None) or ())


def _bare_names(type_: Type | None) -> list[str]:
    return [dim.name for dim in _dims(type_) if isinstance(dim, SymbolicDim) and dim.name]


def _scopes(order: Sequence[Term]) -> dict[Term, _SizeScope]:
    """What is in scope at each term, on every path to it."""
    outermost = _SizeScope()
    scopes = {order[-1]: outermost}
    for term in reversed(order):
        outer = inner = scopes[term]
        if isinstance(term, Let):
            inner = outer.with_variables([term.var])
        elif isinstance(term, Function):
            inner = (outermost if term.is_primitive else outer).with_variables(term.params, shadows=True)
        elif isinstance(term, Clause):
            inner = outer.with_variables(pattern_vars(term.lhs))
        children = term.children()
        for index, child in enumerate(children, 1):
            scope = inner if index == len(children) else outer  # A body comes last.
            scopes[child] = scopes.get(child, scope).shared_with(scope)
    return scopes


_Subject = tuple[str, Expr, Any]  # A label, an atom, and the type that is declared for it.


class _CheckWriter:
    def __init__(self, narrowing: Narrowing) -> None:
        self._narrowing = narrowing
        self.originals: dict[Term, Any] = {}

    def function(self, name: str, root: Function) -> Function:
        order = post_order(root)
        self._root, self._name, self._scopes = root, name, _scopes(order)
        uses = Counter(child for term in order for child in term.children())
        self._results = {
            place: term for term in order if isinstance(term, Function) for place in _narrowed_results(term, uses)
        }
        done: dict[Term, Any] = {}
        for old in order:
            children = [done[child] for child in old.children()]
            for index in range(len(children)) if isinstance(old, Function | Let | If | Clause) else ():
                if function := self._results.get((old, index)):
                    children[index] = self._checking_result(function, children[index])
            new = self._rebuilt(old, old, children)
            done[old] = self._checking(old, new) if self._narrowing.is_checked(old) else new
        result: Function = done[root]
        return result

    def _rebuilt(self, old: Term, new: Any, children: Sequence[Term]) -> Any:
        new = new.with_children(children)
        if new is not old:
            self.originals[new] = old
        return new

    def _checking(self, old: Any, new: Any) -> Any:
        scope, children = self._scopes[old], list(new.children())
        match new:
            case Let():
                children[1] = self._checked_value(old, scope, f"%{old.var.name_hint}", new.value, old.var.known_type)
            case RefWrite():
                cell = old.ref.known_type.value
                children[1] = self._checked_value(old, None, "what a reference holds", new.value, cell)
            case RefRead():
                return self._checked_value(old, None, "what a reference holds", new, old.known_type)
            case Function() if self._narrowing.is_deferred and not new.is_primitive:
                children[-1] = self._after_check(old, _SizeScope(), _declared(new.params), new.body)
            case Match():
                for index, clause in enumerate(new.clauses, 1):
                    variables = pattern_vars(clause.lhs)
                    by_name = scope if self._narrowing.narrows_patterns(old) else None
                    rhs = self._after_check(old, by_name, _declared(variables), clause.rhs)
                    children[index] = clause.with_children([clause.lhs, rhs])
            case Call():
                return self._checking_call(old, new)
        return self._rebuilt(old, new, children)

    def _checking_call(self, old: Call, new: Call) -> Expr:
        params, result = self._narrowing.parameter_types(old), new
        callee = "the function" if old.op.children() else describe(old.op, depth=0)
        if narrows_arguments(params, [arg.known_type for arg in old.args]):
            parts: Any = new.children()
            atoms = [each if isinstance(each, Atom | Function) else _variable(each.known_type) for each in parts]
            subjects = [(f"argument {at} of {callee}", atoms[at], type_) for at, type_ in enumerate(params, 1)]
            own = {name for type_ in params for name in _bare_names(type_)}
            outer = self._scopes[old].witnesses if isinstance(old.op, Var | Function) else {}
            scope = _SizeScope(
                witnesses={name: each for name, each in outer.items() if own.isdisjoint(_bare_names(each.known_type))}
            )
            result = self._after_check(old, scope, subjects, self._rebuilt(old, new, atoms))
            for atom, part in reversed(list(zip(atoms, parts, strict=True))):
                result = result if atom is part else self._let(atom, part, result)
        if self._narrowing.is_deferred and not isinstance(old.op, Constructor | Function | GlobalVar):
            return self._checked_value(old, None, f"the result of {callee}", result, old.known_type)
        return result

    def _checking_result(self, function: Function, value: Expr) -> Expr:
        label = f"the result of @{self._name}" if function is self._root else "the function's result"
        scope = self._scopes[function].with_variables(function.params, shadows=True)
        scope = _SizeScope().with_variables(function.params) if function.is_primitive else scope
        return self._checked_value(function, scope, label, value, function.ret_type)

    def _checked_value(self, site: Expr, scope: _SizeScope | None, label: str, value: Expr, declared: Any) -> Expr:
        variable = _variable(value.known_type)
        body = self._after_check(site, scope, [(label, variable, declared)], variable)
        return value if body is variable else self._let(variable, value, body)

    def _after_check(self, site: Expr, scope: _SizeScope | None, subjects: Sequence[_Subject], body: Any) -> Any:
        """`body`, once the subjects are seen to fit. Without a scope, names are not compared."""
        names = [name for *_, type_ in subjects for dim in _dims(type_) for name in dim_names(dim)]
        witnesses = dict.fromkeys(scope.witnesses[name] for name in names if scope and name in scope.witnesses)
        leaves = [leaf for subject in (*_declared(list(witnesses)), *subjects) for leaf in self._tensors(*subject)]
        if not leaves:
            return body
        claims = [
            Claim(label, type_, scope is not None, type_.dtype != getattr(each.known_type, "dtype", None))
            for label, each, type_ in leaves
        ]
        call = Call(
            _check_op(claims, site), [each for _, each, _ in leaves], known_type=_BOOL, provenance=site.provenance
        )
        self.originals[call] = None
        return self._let(_variable(_BOOL), call, body)

    def _tensors(self, label: str, value: Any, declared: Type) -> Iterator[_Subject]:
        if isinstance(declared, TensorType):
            yield label, value, declared
        elif isinstance(declared, TupleType) and isinstance(value.known_type, TupleType):
            for index, (wanted, type_) in enumerate(zip(declared.fields, value.known_type.fields, strict=True)):
                part = TupleGetItem(value, index, known_type=type_)
                self.originals[part] = None
                yield from self._tensors(f"field {index} of {label}", part, wanted)

    def _let(self, variable: Any, value: Expr, body: Expr) -> Any:
        let = Let(variable, value, body, known_type=body.known_type, provenance=value.provenance)
        self.originals[let] = None
        return let


def _variable(type_: Type | None) -> Var:
    return Var("checked", type_, known_type=type_)


def _declared(variables: Sequence[Var]) -> list[_Subject]:
    return [(f"%{each.name_hint}", each, each.known_type) for each in variables]


def _narrowed_results(function: Function, uses: Mapping[Term, int]) -> Iterator[tuple[Term, int]]:
    """The parent and position of each result that may not fit. Branches are entered, so that tail calls stay so."""
    pending: list[tuple[Any, int]] = [(function, len(function.params))]
    for parent, index in pending:
        result = parent.children()[index]
        if not narrows(function.ret_type, result.known_type):
            continue
        if uses[result] > 1 or not isinstance(result, Let | If | Match):
            yield parent, index
        elif isinstance(result, Match):
            pending += ((clause, 1) for clause in result.clauses)
        else:
            pending += ((result, at) for at in ((1, 2) if isinstance(result, If) else (2,)))


def _check_op(claims: Sequence[Claim], site: Expr) -> Op:
    """An operator for this one place. It is in no registry, since no program that is printed or saved has one."""
    like = get_op("copy").definition  # It has no attributes.
    plain = replace(like, inputs=(), is_variadic=True, is_foldable=False, values=None, fusion=Fusion.OPAQUE)
    meaning = {"relation": lambda *ignored: _BOOL, "reference": partial(_check, claims, site)}
    return Op(CHECK, definition=replace(plain, effect=Effect.EXTERNAL, **meaning), provenance=None)  # type: ignore[arg-type]


def _check(claims: Sequence[Claim], site: Expr, *arrays: Array) -> Array:
    try:
        check_claims(claims, arrays)
    except ExecutionError as error:
        raise located(error, site) from None
    return np.array(True)

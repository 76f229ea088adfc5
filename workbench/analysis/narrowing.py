"""Finding the annotations that are more precise than the inferred type, and so need a run-time check."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from workbench.ir import (
    ANY,
    UNKNOWN_DTYPE,
    Call,
    Constructor,
    Dim,
    Function,
    FuncType,
    GlobalVar,
    If,
    IRModule,
    Let,
    Match,
    Op,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    RefRead,
    RefType,
    RefWrite,
    SymbolicDim,
    TensorType,
    Term,
    TupleType,
    Type,
    leaf_types,
    named_dim,
    post_order,
    substitute_dims,
    substitute_types,
    without_names,
)


def narrows(declared: Any, actual: Any, by_name: bool = True) -> bool:
    """Whether a tensor in a value of type `actual`, or in its tuples, may not fit `declared`."""
    if declared is actual:
        return False
    if isinstance(declared, TupleType) and isinstance(actual, TupleType):
        return any(narrows(*pair, by_name) for pair in zip(declared.fields, actual.fields, strict=False))
    if not (isinstance(declared, TensorType) and isinstance(actual, TensorType)):
        return False
    if declared.dtype not in (UNKNOWN_DTYPE, actual.dtype):
        return True
    if declared.shape is None or actual.shape is None or declared.rank != actual.rank:
        return declared.shape is not None
    pairs = zip(declared.dims, actual.dims, strict=True)
    return any(dim != size and (isinstance(dim, int) or (by_name and dim != ANY)) for dim, size in pairs)


def is_checked_let(let: Let) -> bool:
    """Whether the let's annotation is checked. Such a let must stay even if its variable is unused."""
    return narrows(let.var.known_type, let.value.known_type)


def named_sizes(params: Sequence[Any], args: Sequence[Any]) -> Iterator[tuple[str, Dim]]:
    """Each bare name in the parameters' shapes, with the argument's size at that place."""
    for param, arg in zip(params, args, strict=False):
        if isinstance(param, TupleType):
            yield from named_sizes(param.fields, getattr(arg, "fields", [None] * len(param.fields)))
        elif isinstance(param, TensorType) and param.shape:
            sizes = getattr(arg, "shape", None) or [ANY] * param.rank
            for dim, size in zip(param.dims, sizes, strict=False):
                if isinstance(dim, SymbolicDim) and dim.name:
                    yield dim.name, size


def narrows_arguments(params: Sequence[Type], args: Sequence[Any]) -> bool:
    """As `narrows`, but a name that a parameter has is the callee's own, and need only agree with itself."""
    if tuple(params) == tuple(args):
        return False
    sizes: dict[str, Dim] = {}
    for name, size in named_sizes(params, args):
        if name in sizes and (size == ANY or size != sizes[name]):
            return True
        sizes[name] = size
    unknown = {name for name, size in sizes.items() if size == ANY}
    formulas = (dim for leaf in leaf_types(params) for dim in getattr(leaf, "shape", None) or ())
    if unknown and any(isinstance(dim, SymbolicDim) and not dim.name for dim in formulas):
        return True
    return any(narrows(substitute_dims(param, sizes), arg) for param, arg in zip(params, args, strict=False))


def _narrows_within(declared: Any, actual: Any, by_name: bool = False) -> bool:
    """Whether it narrows inside a function, a reference or a data type, where it cannot be checked on the spot."""
    if declared is actual or type(declared) is not type(actual) or not getattr(declared, "depth", 0):
        return False
    pairs = list(zip(declared.parts(), actual.parts(), strict=False))
    if isinstance(declared, FuncType):
        if narrows_arguments(actual.arg_types, declared.arg_types):
            return True
        sizes = dict(named_sizes(actual.arg_types, declared.arg_types))
        pairs = list(zip(actual.arg_types, declared.arg_types, strict=False))
        pairs.append((declared.ret_type, substitute_dims(actual.ret_type, sizes)))
    elif isinstance(declared, RefType):
        pairs.append((actual.value, declared.value))
    is_open = isinstance(declared, TupleType)
    return any((not is_open and narrows(*pair, by_name)) or _narrows_within(*pair, by_name) for pair in pairs)


_MEETINGS = (Let, Function, Call, If, Match, RefWrite)


class Narrowing:
    """The places in a typed module at which a value meets an annotation that it may not fit.

    Most are checked there. One inside a function, a reference or a data type cannot be, so in a module that has such
    a place every tensor is checked as it comes out of any of those.
    """

    def __init__(self, module: IRModule, terms: Iterable[Term] | None = None) -> None:
        """`terms` are all the module's, from a caller that has listed them already."""
        self._module = module
        terms = terms or (term for function in module.functions.values() for term in post_order(function))
        self._terms = [
            term for term in terms if type(term) in _MEETINGS and not (type(term) is Call and type(term.op) is Op)
        ]
        self.is_deferred = any(_narrows_within(*pair) for term in self._terms for pair in self._meetings(term))

    @cached_property
    def has_checks(self) -> bool:
        return self.is_deferred or any(map(self.is_checked, self._terms))

    def has_unproved_names(self) -> bool:
        """Whether a size name inside a function, a reference or a data type may be false.

        No check can settle that, since the tensor that gives the name its size may be out of reach by then.
        """
        fields = (field for constructor in self._module.constructors for field in constructor.inputs)
        if any(without_names(field) != field for field in fields):
            return True
        for term in self._terms:
            meetings = list(self._meetings(term))
            if type(term) is RefWrite and narrows(*meetings[0]):
                return True
            if type(term) is Call and not isinstance(term.op, Constructor):  # Its parameters' names are its own.
                sizes = named_sizes([param for param, _ in meetings], [arg for _, arg in meetings])
                own = {name: named_dim(f"{name}'") if size == ANY else size for name, size in sizes}
                meetings = [(substitute_dims(param, own), arg) for param, arg in meetings]
            if any(_narrows_within(*pair, by_name=True) for pair in meetings):
                return True
        return False

    def is_checked(self, term: Term) -> bool:
        """Whether a check belongs to this let, call, match or use of a reference, or to running this function."""
        if type(term) is Call:
            if type(term.op) is Op:
                return False
            is_deferred = self.is_deferred and not isinstance(term.op, Constructor | Function | GlobalVar)
            return is_deferred or narrows_arguments(self.parameter_types(term), [arg.known_type for arg in term.args])
        if type(term) is RefRead:
            return self.is_deferred
        if type(term) is If:
            return False
        if type(term) is Match:
            return self.is_deferred or self.narrows_patterns(term)
        if self.is_deferred and type(term) is Function and not term.is_primitive:
            return True
        return any(narrows(*pair, by_name=type(term) is not RefWrite) for pair in self._meetings(term))

    def narrows_patterns(self, match: Match) -> bool:
        return any(narrows(*pair) for pair in self._pattern_meetings(match))

    def parameter_types(self, call: Call) -> Sequence[Type]:
        if isinstance(call.op, Constructor):
            return self._field_types(call.op, call.type_args)
        callee = call.op.known_type
        if not isinstance(callee, FuncType):
            return ()
        arguments = dict(zip(callee.type_params, call.type_args, strict=False))
        return [substitute_types(each, arguments) for each in callee.arg_types]

    def _field_types(self, constructor: Constructor, type_args: Sequence[Type]) -> list[Type]:
        arguments = dict(zip(self._module[constructor.belong_to].type_vars, type_args, strict=False))
        return [substitute_types(each, arguments) for each in self._module.constructor(constructor.name_hint).inputs]

    def _meetings(self, term: Term) -> Iterator[tuple[Any, Any]]:
        """Each type that `term` declares for a value, with that value's own."""
        match term:
            case Let():
                yield term.var.known_type, term.value.known_type
            case Function():
                yield term.ret_type, term.body.known_type
            case Call():
                yield from zip(self.parameter_types(term), [arg.known_type for arg in term.args], strict=False)
            case RefWrite():
                yield getattr(term.ref.known_type, "value", None), term.value.known_type
            case If():
                yield from ((term.known_type, each.known_type) for each in (term.true_branch, term.false_branch))
            case Match():
                yield from ((term.known_type, clause.rhs.known_type) for clause in term.clauses)
                yield from self._pattern_meetings(term)

    def _pattern_meetings(self, match: Match) -> Iterator[tuple[Any, Any]]:
        pending: list[tuple[Pattern, Any]] = [(clause.lhs, match.data.known_type) for clause in match.clauses]
        for pattern, matched in pending:
            if isinstance(pattern, PatternVar):
                yield pattern.var.known_type, matched
            elif isinstance(pattern, PatternTuple):
                pending += zip(pattern.patterns, getattr(matched, "fields", ()), strict=False)
            elif isinstance(pattern, PatternConstructor):
                fields = self._field_types(pattern.constructor, getattr(matched, "args", ()))
                pending += zip(pattern.patterns, fields, strict=False)


def rebinds_names(function: Function) -> bool:
    """Whether a function inside `function` may run with other sizes under the names that its parameters have."""
    for term in post_order(function):
        used = term.children()
        if type(term) is Call:
            used = tuple(term.args)
            if isinstance(callee := term.op.known_type, FuncType) and type(term.op) is not GlobalVar:
                sizes = named_sizes(callee.arg_types, [arg.known_type for arg in term.args])
                if any(getattr(size, "name", None) != name for name, size in sizes):
                    return True
        elif type(term) is Let:
            used = (term.body,) if term.var.known_type == term.value.known_type else (term.value, term.body)
        if any(_names_its_sizes(getattr(each, "known_type", None)) for each in used):  # It escapes.
            return True
    return False


def _names_its_sizes(type_: Type | None) -> bool:
    return isinstance(type_, FuncType) and any(named_sizes(type_.arg_types, type_.arg_types))

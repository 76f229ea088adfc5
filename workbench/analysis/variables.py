"""The variables and type variables of a program, and whether they are bound as they must be."""

from collections.abc import Iterator

from workbench.analysis.solver import type_error
from workbench.ir import (
    UNIT,
    Call,
    Expr,
    Function,
    FuncType,
    IRModule,
    Program,
    Term,
    Type,
    TypeVar,
    Var,
    post_order,
    roots_of,
    types_within,
)
from workbench.ir.scopes import VariableScan


def bound_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` binds, in order of first appearance."""
    return VariableScan(expr).bound


def all_vars(expr: Expr) -> list[Var]:
    return VariableScan(expr).all


def well_formed(program: Program) -> bool:
    """Whether each variable is bound at most once, and is used only in reach of its binder.

    An expression may have free variables; a module's function may not.
    """
    for scan in map(VariableScan, roots_of(program)):
        if scan.bound_twice or (scan.free if isinstance(program, IRModule) else set(scan.free) & set(scan.bound)):
            return False
    return True


def check_scoping(function: Function, order: list[Term]) -> None:
    scan = VariableScan(function, order)
    for var in scan.bound_twice:
        raise type_error(var, f"%{var.name_hint} is bound twice", "make a new variable for each binder")
    for var in scan.free:
        user = next(term for term in order if var in term.children())
        reason = "is used outside the scope that binds it" if var in scan.bound else "is not bound"
        raise type_error(user if isinstance(user, Expr) else var, f"%{var.name_hint} {reason}")


def _written_types(subject: Expr | Type) -> Iterator[Type]:
    if isinstance(subject, Type):
        yield subject
        return
    for term in post_order(subject):
        if isinstance(term, Var) and term.type_annotation:
            yield term.type_annotation
        elif isinstance(term, Call):
            yield from term.type_args
        elif isinstance(term, Function):  # It binds its type parameters as its type does.
            yield FuncType(term.type_params, term.ret_type or UNIT, term.type_params)


def all_type_vars(subject: Expr | Type, module: IRModule | None = None) -> list[TypeVar]:
    """The type variables in a type, or in an expression's annotations, in order of first appearance."""
    parts = (part for written in _written_types(subject) for part in types_within(written))
    return list(dict.fromkeys(part for part in parts if isinstance(part, TypeVar)))


def bound_type_vars(subject: Expr | Type, module: IRModule | None = None) -> list[TypeVar]:
    parts = (part for written in _written_types(subject) for part in types_within(written))
    return list(dict.fromkeys(param for part in parts if isinstance(part, FuncType) for param in part.type_params))


def free_type_vars(subject: Expr | Type, module: IRModule | None = None) -> list[TypeVar]:
    bound = set(bound_type_vars(subject))
    return [var for var in all_type_vars(subject) if var not in bound]

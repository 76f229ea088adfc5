"""The variables and type variables of a program, and whether they are bound as they must be."""

from collections.abc import Iterator
from typing import Any

from workbench.analysis.solver import type_error
from workbench.ir import (
    Call,
    Constructor,
    Expr,
    Function,
    FuncType,
    IRModule,
    Program,
    Term,
    Type,
    TypeVar,
    Var,
    roots_of,
)
from workbench.ir.scopes import VariableScan


def bound_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` binds, in order of first appearance."""
    return VariableScan(expr).bound


def all_vars(expr: Expr) -> list[Var]:
    """The free and the bound variables, in order of first appearance."""
    return VariableScan(expr).all


def well_formed(program: Program) -> bool:
    """Whether each variable is bound at most once, and is used only in scope.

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


def _type_vars(subject: Expr | Type, module: IRModule | None) -> Iterator[tuple[TypeVar, bool]]:
    """Each mention of a type variable in Relay's order, binders first, and whether it binds."""
    pending: list[Any] = [subject]
    seen: set[int] = set()
    while pending:
        item = pending.pop()
        if item is None or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, TypeVar):
            yield item, False
        elif isinstance(item, Function | FuncType):
            yield from ((param, True) for param in item.type_params)
        elif isinstance(item, Constructor) and module is not None and item.belong_to in module:
            yield from ((param, True) for param in module[item.belong_to].type_vars)
        pending += reversed(_parts(item))


def _parts(item: Any) -> list[Any]:
    if isinstance(item, Type):
        return list(item.parts())
    if isinstance(item, Call):
        return [item.op, *item.type_args, *item.args]
    return [*item.children(), getattr(item, "type_annotation", None), getattr(item, "ret_type", None)]


def all_type_vars(subject: Expr | Type, module: IRModule | None = None) -> list[TypeVar]:
    """The type variables in a type, or in an expression's annotations, in order of first appearance."""
    return list(dict.fromkeys(var for var, _ in _type_vars(subject, module)))


def bound_type_vars(subject: Expr | Type, module: IRModule | None = None) -> list[TypeVar]:
    """The type variables that functions bind. With `module`, also those of each data type whose constructor is used."""
    return list(dict.fromkeys(var for var, binds in _type_vars(subject, module) if binds))


def free_type_vars(subject: Expr | Type, module: IRModule | None = None) -> list[TypeVar]:
    """The type variables that nothing in `subject` binds, in order of first appearance."""
    bound = set(bound_type_vars(subject, module))
    return [var for var in all_type_vars(subject, module) if var not in bound]

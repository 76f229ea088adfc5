"""Writing inferred types onto a copy of a function, and typing single new nodes from their operands."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from workbench.analysis.solver import type_error
from workbench.analysis.unify import Unifier
from workbench.ir import (
    UNIT,
    Call,
    Constant,
    Expr,
    Function,
    FuncType,
    IncompleteType,
    Let,
    Op,
    RelationError,
    TensorType,
    Term,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    Var,
    map_leaves,
    types_within,
    without_values,
)
from workbench.op.result_type import contents_key, result_type

Typed = TypeVar("Typed", bound=Expr)


def annotate(
    order: list[Term], types: Mapping[Term, Type], type_args: Mapping[Term, Sequence[Type]], unifier: Unifier
) -> Function:
    """The function at the end of `order`, with its types. Nodes that are right already are reused."""

    def settled(type_: Type) -> Type:
        if type(type_) is TensorType:
            return type_
        # What nothing constrains, such as the elements of a list that stays empty, may be anything.
        return map_leaves(unifier.resolve(type_), lambda leaf: UNIT if type(leaf) is IncompleteType else leaf)

    root: Any = order[-1]
    for param in root.params:
        if any(type(part) is IncompleteType for part in types_within(unifier.resolve(types[param]))):
            raise type_error(param, f"cannot infer the type of %{param.name_hint}; annotate it")
    done: dict[Term, Any] = {}
    for term in order:
        if type(term) is Call and type(term.op) is Op and type(types[term]) is TensorType and not term.type_args:
            done[term] = _typed_operator_call(term, tuple([done[arg] for arg in term.args]), types[term])
            continue
        if type(term) is Constant:  # It has its type from the start.
            done[term] = term
            continue
        changes: dict[str, Any] = {}
        if isinstance(term, Expr) and term in types:
            found = settled(types[term])
            if not _is_same(term.known_type, found):
                changes["known_type"] = found
            if isinstance(term, Var) and term.type_annotation != found:
                changes["type_annotation"] = without_values(found)
            elif isinstance(term, Function) and isinstance(found, FuncType) and term.ret_type != found.ret_type:
                changes["ret_type"] = found.ret_type
            elif isinstance(term, Call) and term.type_args != (args := tuple(map(settled, type_args.get(term, ())))):
                changes["type_args"] = args
        done[term] = term.with_children([done[child] for child in term.children()], **changes)
    typed: Function = done[root]
    return typed


def _typed_operator_call(call: Call, args: tuple[Expr, ...], type_: Type) -> Call:
    """As `with_children` would give it, but quicker, since most nodes are such calls."""
    if args == call.args and _is_same(call.known_type, type_):
        return call
    return Call(call.op, args, call.attrs, known_type=type_, provenance=call.provenance, value_name=call.value_name)


def _is_same(old: Type | None, new: Type) -> bool:
    return old is new or (old == new and contents_key(old) == contents_key(new))


def retyped(expr: Typed) -> Typed:
    """`expr` with the type that its operands' types give it, where that needs no inference.

    A pass uses this to see the types of the operator calls, tuples and projections that it has just made.
    """
    found = _local_type(expr)
    return expr if found is None or _is_same(expr.known_type, found) else expr.replace(known_type=found)


def _local_type(expr: Expr) -> Type | None:
    if isinstance(expr, Let):
        return expr.body.known_type
    if isinstance(expr, TupleGetItem):
        fields = getattr(expr.tuple_value.known_type, "fields", ())
        return fields[expr.index] if 0 <= expr.index < len(fields) else None
    operands = expr.fields if isinstance(expr, Tuple) else expr.args if isinstance(expr, Call) else None
    known = [operand.known_type for operand in operands or () if operand.known_type is not None]
    if operands is None or len(known) < len(operands):
        return None
    if isinstance(expr, Call):
        try:
            return result_type(expr.op, expr.attrs, known) if isinstance(expr.op, Op) else None
        except RelationError:
            return None
    return TupleType(known)

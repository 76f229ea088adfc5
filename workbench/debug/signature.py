"""Whether `after` can be called as `before` was."""

from typing import NamedTuple

from workbench.analysis import alpha_equal
from workbench.ir import (
    UNKNOWN_DTYPE,
    Function,
    FuncType,
    IRModule,
    OpaqueType,
    TensorType,
    Type,
    TypeVar,
    Var,
    substitute_types,
)


class IncompatibleSignature(Exception):
    """Its text says how."""


class Alignment(NamedTuple):
    after: IRModule
    """With the parameters of `main` in the order of those of `before`."""
    input_types: list[Type]
    """What both sides accept."""
    notes: list[str]


def align(before: IRModule, after: IRModule, by_name: bool) -> Alignment:
    """Of typed modules. ONNX models take their inputs `by_name`, and may drop those that they no longer use."""
    for name, definition in before.type_definitions.items():
        if not alpha_equal(definition, after.type_definitions.get(name, definition)):
            raise IncompatibleSignature(f"the definition of the type {name} changed")
    if "main" not in before.functions:
        return Alignment(after, [], [])
    if "main" not in after.functions:
        raise IncompatibleSignature("@main is gone")
    old, new = before.functions["main"], after.functions["main"]
    notes: list[str] = []
    if by_name and _names(old) != _names(new):
        new = _with_params_of(old, new, notes)
        after = after.with_functions({**after.functions, "main": new}).mark_typed()
    if len(old.params) != len(new.params):
        raise IncompatibleSignature(f"@main takes {len(new.params)} inputs, not {len(old.params)}")
    renamed = dict(zip(new.type_params, old.type_params, strict=False))
    input_types = []
    for param, other in zip(old.params, new.params, strict=True):
        theirs = substitute_types(other.checked_type, renamed)
        input_types.append(_meet(param.checked_type, theirs, f"the input {param.name_hint}"))
        if input_types[-1] != param.checked_type:
            notes.append(f"The input {param.name_hint} was narrowed from {param.checked_type} to {theirs}.")
    _meet(old.body.checked_type, substitute_types(new.body.checked_type, renamed), "the result")
    return Alignment(after, input_types, notes)


def _names(function: Function) -> list[str]:
    return [param.name_hint for param in function.params]


def _with_params_of(old: Function, new: Function, notes: list[str]) -> Function:
    kept = {param.name_hint: param for param in new.params}
    if unknown := kept.keys() - set(_names(old)):
        if len(old.params) != len(new.params):
            raise IncompatibleSignature(f"it needs an input named {min(unknown)}, which the original does not have")
        notes.append("The inputs were renamed, and are paired by position.")
        return new
    if dropped := [name for name in _names(old) if name not in kept]:
        notes.append(f"It no longer takes the input {', '.join(dropped)}.")
    params: list[Var] = [kept.get(param.name_hint) or param.replace() for param in old.params]
    signature = FuncType([param.checked_type for param in params], new.body.checked_type)
    return new.replace(params=params, known_type=signature)


def _meet(old: Type, new: Type, subject: str) -> Type:
    """`old`, with whatever `new` says more exactly."""
    mismatch = IncompatibleSignature(f"{subject} was {old} and is {new}")

    def meet(left: Type, right: Type) -> Type:
        if isinstance(left, TensorType) and isinstance(right, TensorType):
            if UNKNOWN_DTYPE not in (left.dtype, right.dtype) and left.dtype != right.dtype:
                raise mismatch
            dtype = right.dtype if left.dtype == UNKNOWN_DTYPE else left.dtype
            if left.shape is None or right.shape is None:
                return TensorType(right.shape if left.shape is None else left.shape, dtype)
            sizes = list(zip(left.dims, right.dims, strict=False))
            if left.rank != right.rank or any(type(a) is type(b) is int and a != b for a, b in sizes):
                raise mismatch
            return TensorType([b if isinstance(b, int) else a for a, b in sizes], dtype)
        if any(isinstance(each, OpaqueType) for each in (left, right)):
            return left  # We do not know enough of it to object.
        if type(left) is not type(right) or len(left.parts()) != len(right.parts()):
            raise mismatch
        if not left.parts() and left != right and not isinstance(left, TypeVar):
            raise mismatch
        others = iter(right.parts())
        return left.map_parts(lambda part: meet(part, next(others, part)))

    return meet(old, new)

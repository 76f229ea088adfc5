"""Whether `after` can be called as `before` was."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.analysis import alpha_equal
from workbench.debug.frontend import Convention
from workbench.debug.prove.structure import accepts
from workbench.interpreter.values import Value
from workbench.ir import (
    UNKNOWN_DTYPE,
    Dim,
    Expr,
    Function,
    FuncType,
    IRModule,
    OpaqueType,
    SymbolicDim,
    TensorType,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    TypeVar,
    substitute_dims,
    substitute_types,
)


class IncompatibleSignature(Exception):
    """Its text says how."""


class SignaturePairing(NamedTuple):
    """Which of `after`'s inputs and outputs stand for each of `before`'s."""

    inputs: Sequence[int | None]
    """None for one that was dropped."""
    outputs: Sequence[int] | None
    """None if the result is as it was."""
    output_count: int
    notes: list[str]

    def arranged(self, result: Value) -> Value:
        """A result of `after`, laid out like those of `before`."""
        if self.outputs is None:
            return result
        fields = [(result if self.output_count > 1 else [result])[index] for index in self.outputs]
        return tuple(fields) if len(fields) > 1 else fields[0]


class Alignment(NamedTuple):
    after: IRModule
    """With the parameters and results of `main` in the order of those of `before`."""
    input_types: list[Type]
    """Those of `before`, with each size that `after` fixes."""
    is_narrowed: bool
    """Whether `after` refuses some arguments that `before` takes."""
    notes: list[str]


def pair_up(old: Convention, new: Convention) -> SignaturePairing:
    """By name where both are called that way. An input that is no longer used may then go."""
    if not (old.is_by_name and new.is_by_name):
        if len(old.inputs) != len(new.inputs):
            raise IncompatibleSignature(f"@main takes {len(new.inputs)} inputs, not {len(old.inputs)}")
        return SignaturePairing(range(len(old.inputs)), None, 0, [])
    for name in (name for name in new.inputs if name not in old.inputs):
        raise IncompatibleSignature(f"it needs an input named {name}, which the original does not")
    for name in (name for name in old.defaults if name not in new.defaults):
        raise IncompatibleSignature(f"the default of the input {name} can no longer be overridden")
    for name in (name for name in old.outputs if name not in new.outputs):
        raise IncompatibleSignature(f"there is no output named {name} any more; it has {', '.join(new.outputs)}")
    notes = [f"It no longer takes the input {name}." for name in old.inputs if name not in new.inputs]
    notes += [f"It has a new output, {name}." for name in new.outputs if name not in old.outputs]
    outputs = [new.outputs.index(name) for name in old.outputs]
    notes += ["The outputs are in another order, and are paired by name."] if outputs != sorted(outputs) else []
    inputs = [new.inputs.index(name) if name in new.inputs else None for name in old.inputs]
    return SignaturePairing(
        inputs, None if list(old.outputs) == list(new.outputs) else outputs, len(new.outputs), notes
    )


def align(before: IRModule, after: IRModule, pairing: SignaturePairing | None = None) -> Alignment:
    """Of typed modules. With no `pairing`, parameters and results correspond by position."""
    for name, definition in before.type_definitions.items():
        if not alpha_equal(definition, after.type_definitions.get(name, definition)):
            raise IncompatibleSignature(f"the definition of the type {name} changed")
    if "main" not in before.functions:
        return Alignment(after, [], False, [])
    old, new = before.functions["main"], after.functions["main"]
    if pairing and (pairing.outputs is not None or list(pairing.inputs) != list(range(len(new.params)))):
        new = _rearranged(old, new, pairing)
        after = after.with_functions({**after.functions, "main": new}).mark_typed()
    if len(old.params) != len(new.params):
        raise IncompatibleSignature(f"it takes {len(new.params)} inputs, not {len(old.params)}")
    renamed = dict(zip(new.type_params, old.type_params, strict=False))
    ours = [param.checked_type for param in old.params]
    theirs = [substitute_types(param.checked_type, renamed) for param in new.params]
    fixed: dict[str, Dim] = {}
    names = (f"the input {param.name_hint}" for param in old.params)
    met = [_meet(*each, fixed) for each in zip(ours, theirs, names, strict=True)]
    _meet(old.body.checked_type, substitute_types(new.body.checked_type, renamed), "the result", {})
    notes = [
        f"The input {param.name_hint} was narrowed from {param.checked_type} to {narrow}."
        for param, narrow in zip(old.params, met, strict=True)
        if narrow != param.checked_type
    ]
    return Alignment(after, [substitute_dims(each, fixed) for each in met], not accepts(theirs, ours), notes)


def _rearranged(old: Function, new: Function, pairing: SignaturePairing) -> Function:
    params = [
        param.replace() if index is None else new.params[index]
        for param, index in zip(old.params, pairing.inputs, strict=True)
    ]
    body: Expr = new.body
    if pairing.outputs is not None:
        parts = body.checked_type.parts() if pairing.output_count > 1 else ()
        fields = [TupleGetItem(body, index, known_type=part) for index, part in enumerate(parts)]
        chosen = pairing.arranged(fields or body)
        if isinstance(chosen, tuple):
            chosen = Tuple(chosen, known_type=TupleType([each.checked_type for each in chosen]))
        body = chosen
    signature = FuncType([param.checked_type for param in params], body.checked_type)
    return new.replace(params=params, body=body, ret_type=body.checked_type, known_type=signature)


def _meet(old: Type, new: Type, subject: str, fixed: dict[str, Dim]) -> Type:
    """`old`, with whatever `new` says more exactly. The named sizes that it gives a number are added to `fixed`."""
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
            fixed.update({a.name: b for a, b in sizes if isinstance(a, SymbolicDim) and a.name and isinstance(b, int)})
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

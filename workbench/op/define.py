"""Defining an operator: one decorated NumPy function gives its name, inputs, attributes and meaning."""

import dataclasses
import inspect
import typing
from collections.abc import Callable
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Attrs, Dim, Effect, Expr, Fusion, Op, RelationError, TensorType, TupleType, Type, find_op
from workbench.ir.node import node
from workbench.ir.op import OpDefinition, add_op
from workbench.op.relations import like_first, no_flops
from workbench.op.values import moved_values

_RESERVED = frozenset(dir(Attrs)) - {"keys"} | {"type_key"}


def register(
    name: str,
    relation: Callable[..., Type] = like_first,
    *,
    fusion: Fusion = Fusion.OPAQUE,
    flops: Callable[..., Dim] | None = None,
    effect: Effect = Effect.NONE,
    may_fail: Callable[..., bool] | None = None,
    domain: Callable[..., Any] | None = None,
    values: Callable[..., Any] | None = None,
    weight_shape: Callable[..., Any] | None = None,
    expansion: Callable[..., Expr | None] | None = None,
    moves_data: bool = False,
    is_foldable: bool = True,
) -> Callable[[Callable[..., Any]], Op]:
    """Turn the decorated NumPy function into the operator `name`.

    Its positional parameters are the inputs: tensors, unless annotated as a `tuple` of them or as `Any`.
    Its keyword-only parameters are the attributes, converted to their annotations.

    - `relation(attrs, *input_types)` gives the result's type, or raises `RelationError`. By default the result
      has the type of the first input.
    - `flops(attrs, result_type, *input_types)` is the cost, by default one for each element.
    - `may_fail(attrs, *input_types)` says whether some inputs of these types make it raise.
    - `domain(attrs, *arrays)` says whether its result is meaningful for these inputs: as a whole, or in each element.
    - `values(attrs, *input_types)` gives the contents of a small integer result from the inputs' `.value`.
    - `weight_shape(attrs, first_type)` is the shape of the later inputs, or None, for when nothing else types them.
    - `expansion(attrs, *inputs)` gives the same value in other operators, over typed expressions, or None.
    - `moves_data` declares that it only rearranges elements: it costs no FLOPs, and `values` comes for free.
    - `is_foldable=False` keeps it from being evaluated ahead of time.
    """
    options = {key: value for key, value in locals().items() if key != "name"}

    def define(reference: Callable[..., Any]) -> Op:
        earlier = find_op(name)
        if not all(part.isidentifier() for part in name.split(".")):
            raise WorkbenchError(f"an operator's name is identifiers joined by dots, not {name!r}")
        if earlier and earlier.definition.is_built_in:
            raise WorkbenchError(f"{name} is a built-in operator, and cannot be defined again")
        parameters = inspect.signature(reference, eval_str=True).parameters.values()
        inputs = [each for each in parameters if each.kind is not each.KEYWORD_ONLY]
        definition = OpDefinition(
            inputs=tuple(each.name for each in inputs if each.kind is not each.VAR_POSITIONAL),
            is_variadic=any(each.kind is each.VAR_POSITIONAL for each in inputs),
            attrs_class=_attrs_class(name, [each for each in parameters if each.kind is each.KEYWORD_ONLY]),
            relation=_checking_inputs(relation, inputs),
            reference=reference,
            fusion=fusion,
            flops=flops or (no_flops if moves_data else None),
            effect=effect,
            may_fail=may_fail,
            domain=domain,
            values=values or (moved_values(reference) if moves_data else None),
            weight_shape=weight_shape,
            expansion=expansion,
            is_foldable=is_foldable and not effect,
            doc=inspect.getdoc(reference) or "",
            options=options,
        )
        return add_op(name, definition)

    return define


def _attrs_class(name: str, parameters: list[inspect.Parameter]) -> type[Attrs]:
    namespace: dict[str, Any] = {"__annotations__": {}, "__module__": __name__, "op_name": name}
    for each in parameters:
        if each.name in _RESERVED:
            raise WorkbenchError(f"{name} cannot have an attribute named {each.name}")
        has_default = each.default is not each.empty
        implied = type(each.default) if isinstance(each.default, int | float | str) else Any
        namespace["__annotations__"][each.name] = implied if each.annotation is each.empty else each.annotation
        default = tuple(each.default) if isinstance(each.default, list) else each.default
        namespace[each.name] = dataclasses.field(default=default if has_default else dataclasses.MISSING, kw_only=True)
    cls: type[Attrs] = node(f"relay.attrs.{name}")(type(f"{name}.attrs", (Attrs,), namespace))
    cls.defaults = {
        field.name: cls.convert(field, getattr(cls, field.name))
        for field in cls.declared_fields
        if not field.is_required
    }
    return cls


def _checking_inputs(relation: Callable[..., Type], inputs: list[inspect.Parameter]) -> Callable[..., Type]:
    """`relation`, for which each input is first checked to be the tensor or tuple that it expects."""

    def checked(attrs: Attrs, *args: Type) -> Type:
        for index, arg in enumerate(args):
            parameter = inputs[min(index, len(inputs) - 1)]
            if typing.get_origin(parameter.annotation) is tuple or parameter.annotation is tuple:
                if not isinstance(arg, TupleType) or not all(isinstance(each, TensorType) for each in arg.fields):
                    raise RelationError(f"{parameter.name} must be a tuple of tensors")
            elif parameter.annotation is not Any and not isinstance(arg, TensorType):
                raise RelationError(f"{parameter.name} must be a tensor")
        return relation(attrs, *args)

    return checked

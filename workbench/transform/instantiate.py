"""What a function's types become when its body is copied into a caller."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.ir import (
    Expr,
    Function,
    FuncType,
    Type,
    Var,
    rewrite,
    substitute_types,
    without_names,
)


@dataclass(frozen=True)
class Instance:
    """The callee's type arguments. With `forgets_names`, its named dimensions become `?` in the caller."""

    type_args: Mapping[Any, Type] = field(default_factory=dict)
    forgets_names: bool = False

    def entering(self, callee: Function, type_args: Sequence[Type], arg_types: Sequence[Type | None]) -> "Instance":
        """The instance for a call of `callee`, which was defined under this one."""
        given = {**self.type_args, **dict(zip(callee.type_params, type_args, strict=True))}
        param_types = [substitute_types(param.checked_type, given) for param in callee.params]
        return Instance(given, self.forgets_names or param_types != list(arg_types))

    def type_of(self, type_: Type) -> Type:
        return substitute_types(without_names(type_) if self.forgets_names else type_, self.type_args)

    def variable(self, variable: Var) -> Var:
        """A fresh variable in place of one of the callee's."""
        type_ = variable.type_annotation and self.type_of(variable.type_annotation)
        return variable.replace(type_annotation=type_, known_type=type_)

    def function(self, callee: Function) -> Function:
        """`callee` with every annotation in the caller's terms."""

        def annotated(old: Expr, new: Expr) -> Expr:
            if isinstance(new, Function):
                return new.replace(ret_type=new.ret_type and self.type_of(new.ret_type))
            return self.variable(new) if isinstance(new, Var) else new

        result: Function = rewrite(callee, annotated) if self.type_args or self.forgets_names else callee
        return result


def is_polymorphic(type_: Type | None) -> bool:
    return isinstance(type_, FuncType) and bool(type_.type_params)

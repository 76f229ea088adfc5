"""Unification of types, with an occurs check. Dimensions that are not both integers are left for run time."""

from collections.abc import Callable, Container

from workbench.ir import (
    UNKNOWN_DTYPE,
    FuncType,
    IncompleteType,
    TensorType,
    Type,
    map_leaves,
    substitute_types,
    types_within,
    without_values,
)
from workbench.op.result_type import common_tensor_type


class TypeMismatch(Exception):
    """Two types cannot be made the same. The message names the innermost parts that disagree."""


class Unifier:
    def __init__(self, on_bound: Callable[[IncompleteType], None]) -> None:
        self._bindings: dict[Type, Type] = {}
        self._on_bound = on_bound

    def head(self, type_: Type) -> Type:
        """`type_`, or what it is known to be if it is incomplete."""
        if type(type_) is not IncompleteType:
            return type_
        trail = []
        while type(type_) is IncompleteType and type_ in self._bindings:
            trail.append(type_)
            type_ = self._bindings[type_]
        self._bindings.update(dict.fromkeys(trail, type_))
        return type_

    def resolve(self, type_: Type) -> Type:
        """`type_` with all that is known filled in."""
        if type(type_) is TensorType or not self._bindings:
            return type_
        return map_leaves(type_, lambda leaf: leaf if (found := self.head(leaf)) is leaf else self.resolve(found))

    def unify(self, left: Type, right: Type, widening: Container[Type] = ()) -> Type:
        """Make the two the same, and give the most exact type that covers both.

        The unknowns in `widening` have not been relied on yet, so they may still grow to cover what they meet.
        """
        sides = (left, right)
        left, right = self.head(left), self.head(right)
        if left is right:
            return left
        if isinstance(left, IncompleteType) or isinstance(right, IncompleteType):
            return self._bind(left, right) if isinstance(left, IncompleteType) else self._bind(right, left)
        if isinstance(left, TensorType) and isinstance(right, TensorType):
            _check_tensors(left, right)
            common = common_tensor_type(left, right)
            self._bindings.update((side, common) for side in sides if type(side) is IncompleteType and side in widening)
            return common
        if isinstance(left, FuncType) and isinstance(right, FuncType):
            if (len(left.arg_types), len(left.type_params)) != (len(right.arg_types), len(right.type_params)):
                raise self._mismatch(left, right)
            right = substitute_types(self.resolve(right), dict(zip(right.type_params, left.type_params, strict=True)))
        if (
            type(left) is not type(right)
            or len(left.parts()) != len(right.parts())
            or (not left.depth and left != right)
        ):
            raise self._mismatch(left, right)
        others = iter(right.parts())
        return left.map_parts(lambda part: self.unify(part, next(others), widening))

    def _bind(self, unknown: Type, type_: Type) -> Type:
        assert isinstance(unknown, IncompleteType)
        if type_.depth and any(part is unknown for part in types_within(self.resolve(type_))):
            raise TypeMismatch(f"a type cannot contain itself, as _ = {self.resolve(type_)} would")
        self._bindings[unknown] = without_values(type_)  # Other values of this type may flow in later.
        self._on_bound(unknown)
        return self._bindings[unknown]

    def _mismatch(self, left: Type, right: Type) -> TypeMismatch:
        return TypeMismatch(f"{self.resolve(left)} is not {self.resolve(right)}")


def _check_tensors(left: TensorType, right: TensorType) -> None:
    if left.dtype != right.dtype and UNKNOWN_DTYPE not in (left.dtype, right.dtype):
        raise TypeMismatch(f"the dtypes must agree: {left.dtype} is not {right.dtype}")
    if left.shape is None or right.shape is None:
        return
    if left.rank != right.rank:
        raise TypeMismatch(f"the ranks must agree: {left.rank} is not {right.rank}")
    for axis, (a, b) in enumerate(zip(left.dims, right.dims, strict=True)):
        if isinstance(a, int) and isinstance(b, int) and a != b:
            raise TypeMismatch(f"dimension {axis} must agree: {a} is not {b}")

"""Relay's types. `==` on them is structural, and `str` gives their text."""

import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, ClassVar, Self

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dims import Dim, as_dim, dim_names, product, substitute_dim
from workbench.ir.node import Node, binder, derived, fields_holding, hint, node
from workbench.limits import limits
from workbench.numerics.dtypes import DTYPES, STRING_DTYPE, UNKNOWN_DTYPE, Array, dtype_name

MAX_TRACKED_ELEMENTS = 64


class TypeKind(IntEnum):
    """The kind of a type: what a type variable may stand for."""

    Type = 0
    ShapeVar = 1
    BaseType = 2
    Shape = 3
    Constraint = 4
    AdtHandle = 5
    TypeData = 6


class Type(Node):
    """The base class of types. They are immutable, and `==` compares them by structure."""

    depth: ClassVar[int] = 0
    part_fields: ClassVar[tuple[tuple[str, bool], ...]] = ()  # Each name, and whether it holds a sequence.

    @classmethod
    def fields_declared(cls) -> None:
        cls.part_fields = fields_holding(cls, Type)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (kind := getattr(self, "kind", None)) is not None:
            object.__setattr__(self, "kind", TypeKind(kind))
        if parts := self.parts():
            if not all(isinstance(part, Type) for part in parts):
                raise WorkbenchError(f"a {type(self).__name__} is made of types")
            # Algorithms on types recurse, so their depth is bounded where they are made.
            object.__setattr__(self, "depth", 1 + max(part.depth for part in parts))
            if self.depth > limits.nesting:
                raise WorkbenchError(f"a type is nested too deeply: {limits.explain('nesting')}")

    def parts(self) -> tuple["Type", ...]:
        """The types directly inside this one."""
        found: list[Type] = []
        for name, is_sequence in self.part_fields:
            value = getattr(self, name)
            found += value if is_sequence else (value,)
        return tuple(found)

    def map_parts(self, fn: Callable[["Type"], "Type"]) -> Self:
        """This type with `fn` applied to its parts. The same object if none changes."""
        changes: dict[str, Any] = {}
        for name, is_sequence in self.part_fields:
            value = getattr(self, name)
            mapped = tuple(map(fn, value)) if is_sequence else fn(value)
            if any(map(operator.is_not, mapped, value)) if isinstance(mapped, tuple) else mapped is not value:
                changes[name] = mapped
        return self.replace(**changes) if changes else self

    def __repr__(self) -> str:
        return str(self) if type(self).__str__ is not object.__str__ else super().__repr__()


class UnknownRank(WorkbenchError):
    """Raised by `TensorType.dims`. Inference answers it by trying each rank, so type relations need not."""


@node("relay.TensorType", by_value=True)
class TensorType(Type):
    """A tensor. `shape` is None if even the rank is unknown, and `dtype` may be `"?"`.

    `value` is the flat contents of a small tensor where inference knows them, as it does for shapes.
    """

    shape: Sequence[Dim | str | None] | None
    dtype: str = "float32"
    value: tuple[Any, ...] | None = derived(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.shape is not None:
            given = (self.shape,) if isinstance(self.shape, int) else self.shape
            shape = tuple([dim if type(dim) is int else as_dim(dim) for dim in given])
            if any(type(dim) is int and dim < 0 for dim in shape):
                raise WorkbenchError(f"the shape {shape} has a negative dimension")
            object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", dtype_name(self.dtype))

    @classmethod
    def of(cls, array: Array, with_value: bool = False) -> "TensorType":
        """The type of an array. `with_value` also records the contents of a small one."""
        dtype = dtype_name(array.dtype)
        is_small = array.size <= MAX_TRACKED_ELEMENTS and (array.dtype.kind != "f" or array.ndim <= 1)
        is_tracked = with_value and is_small and dtype in DTYPES
        return cls(array.shape, dtype, value=tuple(array.ravel().tolist()) if is_tracked else None)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The shape, which must have a known rank."""
        if self.shape is None:
            raise UnknownRank(f"the rank of {self} is unknown")
        return self.shape  # type: ignore[return-value]

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Dim:
        """The number of elements."""
        return as_dim(None) if self.shape is None else product(self.dims)

    @property
    def is_static(self) -> bool:
        """Whether the dtype and every dimension are known."""
        return self.shape is not None and self.dtype != UNKNOWN_DTYPE and all(type(dim) is int for dim in self.shape)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if not all(type(dim) is int for dim in self.dims):
            raise WorkbenchError(f"{self} has no fixed shape")
        return self.shape  # type: ignore[return-value]

    @property
    def nbytes(self) -> Dim:
        """A string counts as a pointer, since its type does not give its length."""
        if self.dtype == UNKNOWN_DTYPE:
            return as_dim(None)
        return self.size * np.dtype(object if self.dtype == STRING_DTYPE else self.dtype).itemsize

    def admits(self, array: Array) -> bool:
        """Whether `array` has this dtype, rank and integer dimensions, as far as they are known."""
        is_text = self.dtype == STRING_DTYPE and array.dtype.kind == "U"
        if self.dtype != UNKNOWN_DTYPE and array.dtype != self.dtype and not is_text:
            return False
        if self.shape is None or self.shape == array.shape:
            return True
        sizes = zip(self.shape, array.shape, strict=False)
        return self.rank == array.ndim and all(dim == size for dim, size in sizes if isinstance(dim, int))

    def parts(self) -> tuple[Type, ...]:
        return ()

    def map_parts(self, fn: Callable[[Type], Type]) -> Self:
        return self

    def equality_token(self) -> object:
        return self

    def __str__(self) -> str:
        if self.shape is None:
            return f"Tensor[?, {self.dtype}]"
        if not self.shape and self.dtype != UNKNOWN_DTYPE:
            return self.dtype
        return f"Tensor[({_commas(self.shape)}), {self.dtype}]"


@node("relay.TupleType", by_value=True)
class TupleType(Type):
    """The type of a tuple. With no fields, it is the unit type."""

    fields: Sequence[Type]

    def __str__(self) -> str:
        return f"({_commas(self.fields)}{',' if len(self.fields) == 1 else ''})"


@node("relay.TypeVar")
class TypeVar(Type):
    """A type parameter of a function or a data type."""

    name_hint: str = hint()
    kind: TypeKind = TypeKind.Type

    is_variable = True

    def __str__(self) -> str:
        return self.name_hint


@node("relay.GlobalTypeVar", by_value=True)
class GlobalTypeVar(Type):
    """The name of a data type that a module defines. Call it to apply it: `List(int32)`."""

    name_hint: str
    kind: TypeKind = TypeKind.AdtHandle

    def __call__(self, *args: Type) -> "TypeCall":
        return TypeCall(self, args)

    def __str__(self) -> str:
        return self.name_hint


@node("relay.TypeCall", by_value=True)
class TypeCall(Type):
    """A data type applied to its type arguments."""

    func: Type
    args: Sequence[Type]

    def __str__(self) -> str:
        return f"{self.func}[{_commas(self.args)}]"


@node("relay.IncompleteType")
class IncompleteType(Type):
    """A placeholder for a type that inference has not yet determined."""

    kind: TypeKind = TypeKind.Type

    is_variable = True

    def __str__(self) -> str:
        return "_"


class TypeConstraint(Type):
    """A condition that a function's type puts on its arguments and result."""


@node("relay.TypeRelation", by_value=True)
class TypeRelation(TypeConstraint):
    """The last of `args` is what the operator named `func` gives for the first `num_inputs` of them."""

    func: str
    args: Sequence[Type]
    num_inputs: int
    attrs: Node | None = None

    def __str__(self) -> str:
        return f"{self.func}({_commas(self.args)})"


@node("relay.FuncType")
class FuncType(Type):
    """The type of a function. It is polymorphic in `type_params`, subject to `type_constraints`."""

    arg_types: Sequence[Type]
    ret_type: Type
    type_params: Sequence[TypeVar] = binder(default=())
    type_constraints: Sequence[TypeConstraint] = ()

    is_scope = True

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FuncType) or len(self.type_params) != len(other.type_params):
            return False
        renamed = substitute_types(other, dict(zip(other.type_params, self.type_params, strict=True)))
        return len(self.arg_types) == len(other.arg_types) and self.parts() == renamed.parts()

    def __hash__(self) -> int:
        return hash((len(self.arg_types), len(self.type_params)))

    def __str__(self) -> str:
        params = f"[{_commas(self.type_params)}]" if self.type_params else ""
        constraints = f" where {_commas(self.type_constraints)}" if self.type_constraints else ""
        return f"fn {params}({_commas(self.arg_types)}) -> {self.ret_type}{constraints}"


@node("relay.RefType", by_value=True)
class RefType(Type):
    """The type of a reference cell that holds a `value`."""

    value: Type

    def __str__(self) -> str:
        return f"ref({self.value})"


@node("relay.OpaqueType", by_value=True)
class OpaqueType(Type):
    """A value that only Python handles, such as an ONNX sequence, map or optional. It agrees only with itself.

    A model's input or output also tells the type of its `element`, and a map that of its `key`.
    """

    name: str
    element: Type | None = hint(default=None)
    key: str | None = hint(default=None)

    @property
    def container(self) -> str:
        """`seq` for a list, `map` for a dict, and `optional` for a value or None."""
        return self.name.partition("(")[0]

    def __str__(self) -> str:
        return f"Opaque[{json.dumps(self.name, ensure_ascii=False)}]"


UNIT = TupleType(())
UNKNOWN_TENSOR = TensorType(None, UNKNOWN_DTYPE)


def scalar_type(dtype: str) -> TensorType:
    """The type of a tensor of rank 0."""
    return TensorType((), dtype)


def _commas(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def types_within(root: Type) -> Iterator[Type]:
    """`root` and every type inside it, outermost first and each object once."""
    stack, seen = [root], set()
    while stack:
        current = stack.pop()
        if id(current) not in seen:
            seen.add(id(current))
            yield current
            stack.extend(reversed(current.parts()))


def map_leaves(root: Type, fn: Callable[[Type], Type]) -> Type:
    """`root` with `fn` applied to each type in it that has no parts."""
    done: dict[int, Type] = {}

    def visit(current: Type) -> Type:
        if id(current) not in done:
            done[id(current)] = current.map_parts(visit) if current.depth else fn(current)
        return done[id(current)]

    return visit(root) if root.depth else fn(root)


def substitute_types(root: Type, replacements: Mapping[Any, Type]) -> Type:
    """`root` with type variables replaced."""
    if not replacements:
        return root
    return map_leaves(root, lambda leaf: replacements.get(leaf, leaf) if leaf.is_variable else leaf)


def substitute_dims(root: Type, sizes: Mapping[str, Dim]) -> Type:
    """`root` with named dimensions replaced."""

    def substitute(leaf: Type) -> Type:
        if isinstance(leaf, TensorType) and any(
            name in sizes for dim in leaf.shape or () for name in dim_names(as_dim(dim))
        ):
            return TensorType([substitute_dim(dim, sizes) for dim in leaf.dims], leaf.dtype)
        return leaf

    return map_leaves(root, substitute)


def without_values(root: Type) -> Type:
    """`root` without the tracked contents of its tensors. Use it wherever other values can flow in."""
    return map_leaves(
        root,
        lambda leaf: (
            TensorType(leaf.shape, leaf.dtype) if isinstance(leaf, TensorType) and leaf.value is not None else leaf
        ),
    )


def size_names(root: Type) -> list[str]:
    """The named dimensions in `root`, in order of appearance."""
    shapes = (part.shape or () for part in types_within(root) if isinstance(part, TensorType))
    return list(dict.fromkeys(name for shape in shapes for dim in shape for name in dim_names(as_dim(dim))))


def without_names(root: Type) -> Type:
    """`root` with `?` for each dimension that is a name or a formula."""

    def unnamed(leaf: Type) -> Type:
        if not isinstance(leaf, TensorType) or leaf.shape is None or leaf.is_static:
            return leaf
        return TensorType([dim if isinstance(dim, int) else None for dim in leaf.dims], leaf.dtype)

    return map_leaves(root, unnamed)


def is_static(root: Type) -> bool:
    """Whether every tensor in `root` has a known dtype and shape."""
    if isinstance(root, TensorType):
        return root.is_static
    return all(part.is_static for part in types_within(root) if isinstance(part, TensorType))


def is_data(root: Type | None) -> bool:
    """Whether its values can be inputs and results: it is known, and holds no function and no reference."""
    return root is not None and not any(isinstance(part, FuncType | RefType) for part in types_within(root))


def leaf_types(types: Iterable[Type]) -> tuple[Type, ...]:
    """The types in order, with tuples flattened."""
    return tuple(
        leaf for type_ in types for leaf in (leaf_types(type_.fields) if isinstance(type_, TupleType) else (type_,))
    )


def nest(type_: Type, leaves: Iterator[Any], join: Any = tuple) -> Any:
    """The reverse of flattening: as many of `leaves` as `type_` has, in tuples made by `join`."""
    return join([nest(each, leaves, join) for each in type_.fields]) if isinstance(type_, TupleType) else next(leaves)


def tensor_types(root: Type) -> list[TensorType] | None:
    """The tensors of a tensor or of nested tuples, in order. None if `root` holds anything else."""
    if isinstance(root, TensorType):
        return [root]
    leaves = leaf_types([root])
    tensors = [leaf for leaf in leaves if isinstance(leaf, TensorType)]
    return tensors if len(tensors) == len(leaves) else None

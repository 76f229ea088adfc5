"""The pieces that type relations are made of. Each raises `RelationError` to say which two things disagree."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from workbench.ir import (
    ANY,
    DTYPES,
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    UNKNOWN_DTYPE,
    Attrs,
    Dim,
    RelationError,
    TensorType,
    TupleType,
)
from workbench.ir.dims import is_capped

NUMBER_DTYPES = INTEGER_DTYPES + FLOAT_DTYPES
_KIND_NAMES = {FLOAT_DTYPES: "floats", INTEGER_DTYPES: "integers", NUMBER_DTYPES: "numbers"}


def require(condition: object, message: str) -> None:
    if not condition:
        raise RelationError(message)


def require_rank(tensor: TensorType, rank: int, name: str) -> None:
    require(tensor.rank == rank, f"{name} must have rank {rank}, not {tensor.rank}")


def require_dtype(tensor: TensorType, allowed: tuple[str, ...], name: str = "the elements") -> None:
    """bfloat16 is allowed wherever float16 is. Other narrow types, and strings, only if `allowed` is `DTYPES`."""
    dtype = "float16" if tensor.dtype == "bfloat16" else tensor.dtype
    if dtype not in allowed and dtype != UNKNOWN_DTYPE and allowed != DTYPES:
        raise RelationError(f"{name} must be {_KIND_NAMES.get(allowed, ' or '.join(allowed))}, not {tensor.dtype}")


def same_dtype(*tensors: TensorType) -> str:
    known = list(dict.fromkeys(tensor.dtype for tensor in tensors if tensor.dtype != UNKNOWN_DTYPE))
    if len(known) > 1:
        raise RelationError(f"the dtypes must agree: {known[0]} is not {known[1]}")
    return known[0] if known else UNKNOWN_DTYPE


def agree(left: Dim, right: Dim, what: str) -> Dim:
    """The better known of two dimensions that must be equal. Unless both are integers, that is checked at run time."""
    if isinstance(left, int) and isinstance(right, int):
        require(left == right, f"{what} must agree: {left} is not {right}")
    return right if isinstance(right, int) or left == ANY else left


def agree_shapes(left: Sequence[Dim], right: Sequence[Dim], what: str) -> list[Dim]:
    require(len(left) == len(right), f"the ranks of {what} must agree: {len(left)} is not {len(right)}")
    return [agree(a, b, f"dimension {axis} of {what}") for axis, (a, b) in enumerate(zip(left, right, strict=True))]


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), f"the axes {found} repeat")
    return found


def broadcast_dims(left: Dim, right: Dim) -> Dim:
    if left == 1 or right == 1:
        return right if left == 1 else left
    if isinstance(left, int) and isinstance(right, int):
        require(left == right, f"the shapes do not broadcast: {left} is not {right}, and neither is 1")
    if isinstance(left, int) or left == right or is_capped(right, by=left):
        return left
    return right if isinstance(right, int) or is_capped(left, by=right) else ANY


def broadcast_shapes(*shapes: Sequence[Dim]) -> list[Dim]:
    result: list[Dim] = []
    for shape in shapes:
        result = [broadcast_dims(a, b) for a, b in zip_longest(result, reversed(shape), fillvalue=1)]
    return result[::-1]


def broadcast_type(dtype: str, *tensors: TensorType) -> TensorType:
    if any(tensor.shape is None for tensor in tensors):
        return TensorType(None, dtype)
    return TensorType(broadcast_shapes(*(tensor.dims for tensor in tensors)), dtype)


def with_dim(shape: Sequence[Dim], axis: int, size: Dim) -> list[Dim]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def fields_of(tensors: TupleType) -> list[TensorType]:
    require(tensors.fields, "the tuple is empty")
    return [field for field in tensors.fields if isinstance(field, TensorType)]


def listed_dims(vector: TensorType, name: str) -> list[Dim]:
    """The entries of an integer vector, such as a shape given at run time, as far as they are known."""
    require_dtype(vector, INTEGER_DTYPES, name)
    require(vector.rank <= 1, f"{name} must be a vector, not of rank {vector.rank}")
    if vector.value is not None:
        return list(vector.value)
    if not isinstance(vector.size, int):
        raise UnknownLength(name)
    return [ANY] * vector.size


class UnknownLength(Exception):
    """Raised by `listed_dims` for a vector of unknown length. The operator's result then has an unknown rank."""


def known_ints(vector: TensorType) -> list[int] | None:
    """The entries of a small integer tensor, if all are known."""
    value: Any = vector.value
    return list(value) if value is not None and all(isinstance(item, int) for item in value) else None


def like_first(attrs: Attrs, first: TensorType, *rest: object) -> TensorType:
    """The relation of an operator whose result has the type of its first input."""
    return TensorType(first.shape, first.dtype)


def like_first_float(attrs: Attrs, first: TensorType, *rest: object) -> TensorType:
    require_dtype(first, FLOAT_DTYPES)
    return like_first(attrs, first)


def always(*ignored: object) -> bool:
    """The `may_fail` of an operator that checks the values of its inputs."""
    return True


def no_flops(*ignored: object) -> Dim:
    """The `flops` of an operator that does no arithmetic."""
    return 0

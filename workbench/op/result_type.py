"""The type of an operator's result, by its relation, for inputs that may be only partly known."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import (
    ANY,
    UNKNOWN_DTYPE,
    UNKNOWN_TENSOR,
    Attrs,
    Op,
    RelationError,
    TensorType,
    TupleType,
    Type,
    map_leaves,
    types_within,
    without_values,
)
from workbench.ir.types import UnknownRank
from workbench.op.relations import UnknownLength
from workbench.op.values import is_tracked, known_contents

_RANKS_TRIED = range(8)


def result_type(op: Op, attrs: Attrs, args: Sequence[Type]) -> Type:
    """Raises `RelationError` if the inputs do not suit the operator."""
    return _result_type(op, attrs, tuple(args), tuple(map(contents_key, args)))


def contents_key(type_: Type) -> object:
    """What is known of the contents of a type's tensors, which `==` on types ignores."""
    if isinstance(type_, TensorType):
        return type_.value
    return tuple(part.value for part in types_within(type_) if isinstance(part, TensorType))


@lru_cache(maxsize=4096)
def _result_type(op: Op, attrs: Attrs, args: tuple[Type, ...], contents: object) -> Type:
    definition = op.definition
    if len(args) < op.num_inputs or (len(args) > op.num_inputs and not definition.is_variadic):
        raise RelationError(f"it takes {op.num_inputs} inputs ({', '.join(definition.inputs)}), not {len(args)}")
    try:
        result = _relate(op, attrs, args)
    except UnknownRank:
        return _over_all_ranks(op, attrs, args)
    if isinstance(result, TensorType) and is_tracked(result):
        value = _contents(op, attrs, args, result)
        if value is not None and len(value) == result.size and any(item != ANY for item in value):
            return TensorType(result.shape, result.dtype, value=tuple(value))
    return result


def _relate(op: Op, attrs: Attrs, args: Sequence[Type]) -> Type:
    try:
        result = op.definition.relation(attrs, *args)
    except UnknownLength:
        return TensorType(None, getattr(attrs, "dtype", None) or getattr(args[0], "dtype", UNKNOWN_DTYPE))
    except (RelationError, UnknownRank):
        raise
    except WorkbenchError as error:
        raise RelationError(str(error)) from error
    except Exception as error:  # A user's relation, or attributes that no relation expected.
        raise RelationError(f"its type relation raised {error!r}") from error
    if not isinstance(result, Type):
        raise RelationError(f"its type relation gave {result!r}, which is not a type")
    return without_values(result)


def _contents(op: Op, attrs: Attrs, args: Sequence[Type], result: TensorType) -> Sequence[Any] | None:
    definition = op.definition
    if not definition.is_foldable:
        return None
    known = [known_contents(arg) for arg in args]
    # A float's zero sign is lost in the cache's key, so floats fix only shapes and never contents.
    has_floats = any(getattr(part, "dtype", "").startswith("float") for arg in args for part in types_within(arg))
    with suppress(Exception), np.errstate(all="ignore"):  # It will fail again, with a message, if it is ever run.
        if all(each is not None for each in known) and not has_floats:
            return list(
                np.asarray(definition.reference(*known, **attrs.as_dict())).astype(result.dtype).ravel().tolist()
            )
        if definition.values:
            found: Sequence[Any] | None = definition.values(attrs, *args)
            return found
    return None


def _over_all_ranks(op: Op, attrs: Attrs, args: Sequence[Type]) -> Type:
    """What the results have in common, whichever ranks the unranked inputs turn out to have."""
    unranked = [[part for part in types_within(arg) if getattr(part, "shape", ()) is None] for arg in args]
    results = []
    for ranks in _rank_choices([bool(parts) for parts in unranked]):
        with suppress(RelationError, UnknownRank):
            results.append(_relate(op, attrs, list(map(_with_rank, args, ranks))))
    if not results:
        return UNKNOWN_TENSOR
    common = reduce(_common_type, results)
    if sum(map(bool, unranked)) > 2:  # Not every combination was tried.
        return map_leaves(common, lambda leaf: TensorType(None, leaf.dtype) if isinstance(leaf, TensorType) else leaf)
    return common


def _rank_choices(is_unranked: list[bool]) -> Iterator[list[int]]:
    """One rank for the first unranked input, and another for all the rest."""
    first = is_unranked.index(True) if any(is_unranked) else 0
    for head, rest in itertools.product(_RANKS_TRIED, _RANKS_TRIED if sum(is_unranked) > 1 else [0]):
        yield [head if index == first else rest for index in range(len(is_unranked))]


def _with_rank(type_: Type, rank: int) -> Type:
    def ranked(leaf: Type) -> Type:
        return TensorType([ANY] * rank, leaf.dtype) if isinstance(leaf, TensorType) and leaf.shape is None else leaf

    return map_leaves(type_, ranked)


def _common_type(left: Type, right: Type) -> Type:
    if isinstance(left, TupleType) and isinstance(right, TupleType) and len(left.fields) == len(right.fields):
        return TupleType(list(map(_common_type, left.fields, right.fields)))
    if isinstance(left, TensorType) and isinstance(right, TensorType):
        return common_tensor_type(left, right)
    return left


def common_tensor_type(left: TensorType, right: TensorType) -> TensorType:
    """The most exact type that covers both."""
    dtype = left.dtype if left.dtype == right.dtype else UNKNOWN_DTYPE
    if left.shape is None or right.shape is None or left.rank != right.rank:
        return TensorType(None, dtype)
    return TensorType([a if a == b else ANY for a, b in zip(left.dims, right.dims, strict=True)], dtype)

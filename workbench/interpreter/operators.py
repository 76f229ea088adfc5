"""Running one operator by its NumPy reference, with its inputs and its size checked first."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.errors import ExecutionError, LimitError
from workbench.interpreter.memory import out_of_memory
from workbench.interpreter.values import Value, type_of_value
from workbench.ir import (
    UNKNOWN_DTYPE,
    Attrs,
    Call,
    Effect,
    Expr,
    Fusion,
    Op,
    OpaqueType,
    RelationError,
    TensorType,
    TupleType,
    Type,
    describe,
    is_static,
    tensor_types,
)
from workbench.limits import limits
from workbench.numerics.dtypes import is_float, widened, working_dtype
from workbench.op.result_type import result_type
from workbench.wording import reason_of


def located(error: ExecutionError, node: Expr) -> ExecutionError:
    """`error`, pointing at `node` unless it points somewhere already."""
    if error.node is None:
        error.node, error.span = node, node.span
        if not (node.span and node.span.excerpt()):
            origin = f" (from {', '.join(node.origin)})" if node.origin else ""
            error.message += f"\n    in {describe(node)}{origin}"
    return error


def apply_op(call: Call, args: Sequence[Value], held_bytes: int = 0) -> Value:
    """The value of a call of an operator on these arguments. It may share memory with them.

    `held_bytes` is what the run holds already, which counts towards its limit on memory.
    """
    op = call.op
    assert isinstance(op, Op)
    try:
        expected = concrete_result_type(call, args, held_bytes)
        with np.errstate(all="ignore"):
            result = op.definition.reference(*_computable(op, args, expected is not None), **call.attrs.as_dict())
            return result if expected is None else _conformed(result, expected, op)
    except ExecutionError as error:
        raise located(error, call) from error.__cause__
    except MemoryError as error:
        raise located(LimitError(f"{op.name} ran out of memory"), call) from error
    except Exception as error:
        raise located(ExecutionError(f"{op.name} failed: {reason_of(error)}"), call) from error


def _computable(op: Op, args: Sequence[Value], is_typed: bool) -> Sequence[Value]:
    """bfloat16 and its like are computed in a wider type, and the result is rounded once."""
    takes_bits = op.definition.options.get("moves_data") or op.name in ("take", "reinterpret", "opaque")
    if takes_bits:
        return args
    # NumPy computes in float16 too, which is right for one step but not for sums, squares or coordinates.
    has_steps = op.definition.fusion > Fusion.BROADCAST and op.definition.is_built_in and not op.definition.effect
    return [_in_working_dtype(widened(arg)) if has_steps and is_typed else widened(arg) for arg in args]


def _in_working_dtype(value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(map(_in_working_dtype, value))
    is_floats = isinstance(value, np.ndarray) and is_float(value.dtype)
    return value.astype(working_dtype(value.dtype), copy=False) if is_floats else value


def concrete_result_type(call: Call, args: Sequence[Value], held_bytes: int = 0) -> Type | None:
    """The result's type for these very arguments, checked against the limits. None for an opaque call or value."""
    op = call.op
    assert isinstance(op, Op)
    is_opaque = op.definition.effect is Effect.EXTERNAL and op.definition.is_variadic and not op.num_inputs
    if is_opaque or (call.args and isinstance(call.args[0].known_type, OpaqueType)):
        return None
    try:
        found, size = _typed_by_shapes(op, call.attrs, tuple(map(_signature, args)))
        if size is None:  # It depends on the arguments' contents.
            found = result_type(op, call.attrs, [type_of_value(arg, with_value=True) for arg in args])
            size = _largest_tensor(found)
    except RelationError as error:
        shown = " and ".join(str(type_of_value(arg)) for arg in args)
        raise located(ExecutionError(f"{op.name} cannot take {shown}", detail=str(error)), call) from None
    if size > limits.tensor_bytes:
        raise located(
            LimitError(f"{op.name} would make {found}, of {size:,} bytes: {limits.explain('tensor_bytes')}"), call
        )
    if held_bytes + size > limits.memory_bytes:
        raise located(out_of_memory(), call)
    return found


def _signature(value: Value) -> Any:
    return (None, tuple(map(_signature, value))) if isinstance(value, tuple) else (value.shape, value.dtype)


def _type_from(signature: Any) -> Type:
    shape, contents = signature
    return TupleType(list(map(_type_from, contents))) if shape is None else TensorType(shape, contents)


@lru_cache(maxsize=4096)
def _typed_by_shapes(op: Op, attrs: Attrs, signatures: tuple[Any, ...]) -> tuple[Type, int | None]:
    found = result_type(op, attrs, list(map(_type_from, signatures)))
    return found, _largest_tensor(found) if is_static(found) else None


def _largest_tensor(type_: Type) -> int:
    return max((size for tensor in tensor_types(type_) or () if isinstance(size := tensor.nbytes, int)), default=0)


def _conformed(result: Any, expected: Type, op: Op) -> Value:
    if isinstance(expected, TupleType):
        return tuple(_conformed(*pair, op) for pair in zip(result, expected.fields, strict=True))
    if not isinstance(expected, TensorType):
        return result
    is_cast = expected.dtype != UNKNOWN_DTYPE and (op.definition.is_built_in or _is_like(result, expected.dtype))
    array = np.asarray(result, dtype=expected.dtype if is_cast else None)
    if not expected.admits(array):
        raise ExecutionError(f"{op.name} gave {TensorType.of(array)}, but its type relation says {expected}")
    return array


def _is_like(result: Any, dtype: str) -> bool:
    """NumPy widens freely, which a cast undoes. But floats as integers, or bools as numbers, mean a wrong relation."""
    given, wanted = np.asarray(result).dtype.kind, np.dtype(dtype).kind
    return given == wanted or (given in "iu" and wanted in "iuf")

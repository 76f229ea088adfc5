"""Arithmetic on unboxed scalars. An integer is held extended to 64 bits, and a float as its own bits."""

from typing import Any

import numpy as np

from workbench.vm.layout import (
    ABOVE,
    BELOW,
    BOOL,
    FLOAT32,
    FLOAT64,
    INDEX_SHIFT,
    INT8,
    INT64,
    SAME,
    UINT64,
    UNORDERED,
    Operation,
)
from workbench.vm.native.intrinsics import (
    float32_bits,
    float32_from_bits,
    float64_bits,
    float64_from_bits,
    jitted,
    rarely,
)


@jitted
def wrap(dtype: int, value: int) -> int:
    """`value` brought into the range of an integer dtype."""
    spare_bits = 64 - (8 << (((dtype - INT8) >> INDEX_SHIFT) & 3))
    if rarely(dtype > INT64):
        return value if dtype == UINT64 else value & ~(-1 << (64 - spare_bits))
    return (value << spare_bits) >> spare_bits


@jitted
def order(lhs: int, rhs: int) -> int:
    return BELOW if lhs < rhs else SAME if lhs == rhs else ABOVE


@jitted
def _as_float(dtype: int, bits: int) -> Any:
    return np.float64(float32_from_bits(np.int32(bits))) if dtype == FLOAT32 else float64_from_bits(bits)


@jitted
def compare(dtype: int, lhs: int, rhs: int) -> int:
    if dtype < FLOAT32:
        return order(lhs, rhs)
    x, y = _as_float(dtype, lhs), _as_float(dtype, rhs)
    return BELOW if x < y else SAME if x == y else ABOVE if x > y else UNORDERED


@jitted
def divides_by_zero(dtype: int, operation: int, rhs: int) -> bool:
    divides = operation == Operation.DIVIDE or Operation.FLOOR_DIVIDE <= operation <= Operation.FLOOR_MOD
    return rhs == 0 and dtype < FLOAT32 and divides


@jitted
def _float_result(dtype: int, operation: int, lhs: int, rhs: int) -> Any:
    """A float32 result that is rounded from float64 is the correctly rounded one, for these operations."""
    x, y = _as_float(dtype, lhs), _as_float(dtype, rhs)
    if operation == Operation.ADD:
        result = x + y
    elif operation == Operation.SUBTRACT:
        result = x - y
    elif operation == Operation.MULTIPLY:
        result = x * y
    elif operation == Operation.DIVIDE:
        result = x / y
    elif operation == Operation.MAXIMUM:
        result = x if x > y or x != x else y
    elif operation == Operation.MINIMUM:
        result = x if x < y or x != x else y
    else:
        result = -x
    return np.int64(float32_bits(np.float32(result))) if dtype == FLOAT32 else float64_bits(result)


@jitted
def _divide(operation: int, lhs: int, rhs: int) -> int:
    quotient = -lhs if rhs == -1 else lhs // rhs  # The processor traps on the least integer over -1.
    remainder = lhs - quotient * rhs
    if remainder and (lhs < 0) != (rhs < 0) and (operation == Operation.DIVIDE or operation == Operation.MOD):
        quotient, remainder = quotient + 1, remainder - rhs
    return quotient if operation == Operation.DIVIDE or operation == Operation.FLOOR_DIVIDE else remainder


@jitted
def _integer_result(operation: int, lhs: int, rhs: int) -> int:
    if operation == Operation.ADD:
        return lhs + rhs
    if operation == Operation.SUBTRACT:
        return lhs - rhs
    if operation == Operation.MULTIPLY:
        return lhs * rhs
    if operation == Operation.MAXIMUM:
        return lhs if lhs > rhs else rhs
    if operation == Operation.MINIMUM:
        return lhs if lhs < rhs else rhs
    if operation == Operation.NEGATIVE:
        return -lhs
    if operation == Operation.BITWISE_AND:
        return lhs & rhs
    if operation == Operation.BITWISE_OR:
        return lhs | rhs
    if operation == Operation.BITWISE_XOR:
        return lhs ^ rhs
    if operation == Operation.BITWISE_NOT:
        return ~lhs
    return _divide(operation, lhs, rhs)


@jitted
def arithmetic(dtype: int, operation: int, lhs: int, rhs: int) -> Any:
    if dtype >= FLOAT32:
        return _float_result(dtype, operation, lhs, rhs)
    result = _integer_result(operation, lhs, rhs)
    return result & 1 if dtype == BOOL else wrap(dtype, result)


@jitted
def cast(source: int, target: int, bits: int) -> Any:
    """Any cast but that of a float to an integer, which saturates and is left to a kernel."""
    is_float = source >= FLOAT32
    if target == BOOL:
        return np.int64(compare(source, bits, 0) != SAME)
    if target == FLOAT32:
        return np.int64(float32_bits(np.float32(_as_float(source, bits)) if is_float else np.float32(bits)))
    if target == FLOAT64:
        return float64_bits(_as_float(source, bits) if is_float else np.float64(bits))
    return wrap(target, bits)

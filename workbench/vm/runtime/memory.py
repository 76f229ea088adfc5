"""Memory that Python owns and the jitted loop sees by address."""

import ctypes
from collections.abc import Sequence

import numpy as np

from workbench.errors import LimitError
from workbench.ir import Array
from workbench.vm.plan import ALIGNMENT


def address_of(array: Array) -> int:
    address: int = array.ctypes.data
    return address


def words(values: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(values))(*values)


def read_words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def aligned_bytes(size: int) -> Array:
    """Uninitialised, so that pages that are never used cost nothing."""
    try:
        raw = np.empty(size + ALIGNMENT, np.uint8)
    except MemoryError:
        raise refused(size) from None
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + size]


def aligned(array: Array) -> Array:
    """A read-only copy in which no vector straddles two cache lines."""
    result = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    result[...] = array
    result.flags.writeable = False
    return result


def refused(size: int) -> LimitError:
    return LimitError(f"the program ran out of memory: the system refused {size:,} bytes")

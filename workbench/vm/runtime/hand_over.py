"""Giving the memory of a large result to the caller, in place of a copy."""

import ctypes
import weakref
from typing import Any

from workbench.vm.layout import ALLOCATION, NEXT, PREVIOUS, SIZE, TENSOR_HEADER, WORD, State
from workbench.vm.runtime.threads import python_function

_SMALLEST = 2**16
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(python_function("PyMem_RawFree"))


def _header(tensor: int) -> Any:
    return (ctypes.c_int64 * (TENSOR_HEADER // WORD)).from_address(tensor - TENSOR_HEADER)


def hand_over(state: State, tensor: int) -> Any:
    """A buffer of a counted tensor's bytes, which the machine forgets. None if it is small, or was given already."""
    header = _header(tensor)
    previous, following, allocation = header[PREVIOUS], header[NEXT], header[ALLOCATION]
    if header[SIZE] < _SMALLEST or not allocation:
        return None
    memory = (ctypes.c_char * header[SIZE]).from_address(tensor)
    before, after = (_header(each) if each else None for each in (previous, following))
    # No call comes between these assignments, so no interrupt can leave the list broken.
    header[ALLOCATION] = 0
    if before is None:
        state.tensors = following
    else:
        before[NEXT] = following
    if after is not None:
        after[PREVIOUS] = previous
    weakref.finalize(memory, _free, allocation).atexit = False
    return memory

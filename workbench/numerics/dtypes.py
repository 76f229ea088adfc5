"""The table of element types, named as NumPy and ml_dtypes name them."""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.numerics.mapping import mapped_file

Array = NDArray[Any]


@dataclass(frozen=True)
class ElementType:
    storage: np.dtype[Any]
    kind: Literal["bool", "integer", "float"]
    bits: int
    lowest: float
    """The lowest finite value."""
    highest: float
    epsilon: float = 0.0
    """The gap between 1 and the next value. Only a float rounds."""
    smallest_normal: float = 0.0


def _integer(scalar: Any) -> ElementType:
    info = ml_dtypes.iinfo(scalar)
    return ElementType(np.dtype(scalar), "integer", info.bits, int(info.min), int(info.max))


def _float(scalar: Any) -> ElementType:
    info = ml_dtypes.finfo(scalar)
    figures = map(float, (info.min, info.max, info.eps, info.smallest_normal))
    return ElementType(np.dtype(scalar), "float", info.bits, *figures)


FLOAT_DTYPES = ("float16", "float32", "float64")
INTEGER_DTYPES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = ("bool", *INTEGER_DTYPES, *FLOAT_DTYPES)
"""Those that NumPy and the VM's kernels compute in."""
UNKNOWN_DTYPE = "?"
_NARROW_FLOATS = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn")
_NARROW_INTEGERS = ("int4", "uint4", "int2", "uint2")
NARROW_DTYPES = (*_NARROW_FLOATS, *_NARROW_INTEGERS)
"""Those of ml_dtypes. An operator computes in a `widened` type, and rounds its result once."""
STRING_DTYPE = "str"
"""Text, held in NumPy's Unicode arrays of any width."""
ALL_DTYPES = (*DTYPES, *NARROW_DTYPES, STRING_DTYPE)

ELEMENT_TYPES = {
    "bool": ElementType(np.dtype(bool), "bool", 8, 0, 1),
    **{name: _integer(name) for name in (*INTEGER_DTYPES, *_NARROW_INTEGERS)},
    **{name: _float(name) for name in (*FLOAT_DTYPES, *_NARROW_FLOATS)},
}
_BY_SPELLING: dict[Any, ElementType] = ELEMENT_TYPES | {entry.storage: entry for entry in ELEMENT_TYPES.values()}
_NAMES = {entry.storage: name for name, entry in ELEMENT_TYPES.items()}  # `dtype.name` takes microseconds.
_WIDER = {np.dtype(name): np.float32 if name in _NARROW_FLOATS else np.int8 for name in NARROW_DTYPES}


def element_type(dtype: str | np.dtype[Any]) -> ElementType:
    return _BY_SPELLING[dtype]


def is_float(dtype: str | np.dtype[Any]) -> bool:
    """Ask this, since NumPy's `kind` does not know bfloat16 or float8 for floats."""
    return dtype in _BY_SPELLING and _BY_SPELLING[dtype].kind == "float"


def is_integer(dtype: str | np.dtype[Any]) -> bool:
    return dtype in _BY_SPELLING and _BY_SPELLING[dtype].kind == "integer"


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype in _WIDER


def widened(value: Any) -> Any:
    """An array of ml_dtypes, or a tuple of them, in a type of NumPy's that holds the same numbers."""
    if isinstance(value, tuple):
        return tuple(map(widened, value))
    return value.astype(_WIDER[value.dtype]) if isinstance(value, np.ndarray) and value.dtype in _WIDER else value


def working_dtype(dtype: Any) -> str:
    """What the steps of an operator on `dtype` are computed in, before its result is rounded once."""
    return "float32" if is_float(dtype) and element_type(dtype).bits < 32 else dtype_name(dtype)


def dtype_name(dtype: Any) -> str:
    """Our name for a dtype given in any of NumPy's ways."""
    if isinstance(dtype, str) and (dtype in ALL_DTYPES or dtype == UNKNOWN_DTYPE):
        return dtype
    try:
        if dtype is not None:
            return STRING_DTYPE if (found := np.dtype(dtype)).kind == "U" else _NAMES[found]
    except (TypeError, KeyError, ValueError, SyntaxError):
        pass
    raise WorkbenchError(f"{dtype} is not an element type; they are {', '.join(ALL_DTYPES)}")


def array_digest(array: Array) -> tuple[str, tuple[int, ...], bytes]:
    """Equal for two arrays just when they are equal bit for bit."""
    if array.dtype.kind == "U":  # The width that it happens to be stored in is no part of a string.
        array = array.astype(object).astype(str)
    name = _NAMES.get(array.dtype) or array.dtype.str
    if array.nbytes >= 32 and array.flags.c_contiguous and (file := mapped_file(array)):
        return name, array.shape, file.digest(array)
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return name, array.shape, bytes(raw) if len(raw) < 32 else hashlib.sha256(raw).digest()

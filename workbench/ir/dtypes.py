"""Element types, named as NumPy names them."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError

Array = NDArray[Any]

FLOAT_DTYPES = ("float16", "float32", "float64")
INTEGER_DTYPES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = ("bool", *INTEGER_DTYPES, *FLOAT_DTYPES)
UNKNOWN_DTYPE = "?"

_NAMES = {np.dtype(name): name for name in DTYPES}  # `dtype.name` takes microseconds.


def dtype_name(dtype: Any) -> str:
    """Our name for a dtype given in any of NumPy's ways."""
    if isinstance(dtype, str) and (dtype in DTYPES or dtype == UNKNOWN_DTYPE):
        return dtype
    try:
        if dtype is not None:
            return _NAMES[np.dtype(dtype)]
    except (TypeError, KeyError, ValueError, SyntaxError):
        pass
    raise WorkbenchError(f"{dtype} is not an element type; they are {', '.join(DTYPES)}")


def array_digest(array: Array) -> tuple[str, tuple[int, ...], bytes]:
    """Equal for two arrays just when they are equal bit for bit."""
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return array.dtype.str, array.shape, bytes(raw) if len(raw) < 32 else hashlib.sha256(raw).digest()

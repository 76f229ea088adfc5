"""Tensors as arrays and back, with no copy where the memory allows."""

import warnings
from typing import Any

import numpy as np
import torch

from workbench.ir import Array
from workbench.numerics.dtypes import ELEMENT_TYPES, is_narrow


def dtype_name(dtype: Any) -> str:
    """PyTorch's names are NumPy's."""
    return str(dtype).removeprefix("torch.")


def is_plain(tensor: Any) -> bool:
    """Whether one of our tensor types describes it."""
    return dtype_name(tensor.dtype) in ELEMENT_TYPES and tensor.layout is torch.strided


def array_of(tensor: Any) -> Array:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    entry = ELEMENT_TYPES.get(dtype_name(tensor.dtype))
    if entry and is_narrow(entry.storage):
        return np.asarray(tensor.view(getattr(torch, f"uint{8 * tensor.itemsize}")).numpy().view(entry.storage))
    return np.asarray(tensor.numpy())


def tensor_of(array: Array) -> Any:
    """It shares the array's memory even if that is read-only, so clone it before anything writes to it."""
    array = np.asarray(array, order="C")
    with warnings.catch_warnings(action="ignore"):
        if is_narrow(array.dtype):
            return torch.from_numpy(array.view(f"u{array.itemsize}")).view(getattr(torch, array.dtype.name))
        return torch.from_numpy(array)

"""Arrays of weights in the layouts and encodings of `workbench.op.packed`."""

import numpy as np

from workbench.ir import Array
from workbench.op import packed
from workbench.vm.kernels.library.product import cut_into_panels
from workbench.vm.kernels.library.tile import Operands
from workbench.vm.target import current_target

_SMALLEST_NARROWED = 4096  # Fewer weights than this stay in cache anyway.
_SAMPLE = 64


def panels_of(words: Array, operands: Operands, axis: int, is_cut_short: bool = False) -> Array:
    """Cut the last axis into panels, and put the axis that counts them at `axis`."""
    target, itemsize = current_target(), np.dtype(operands.dtype).itemsize
    return cut_into_panels(
        words, target.panel_width(words.shape[-1], itemsize, operands.spare_registers(target), is_cut_short), axis
    )


def float_words(weight: Array) -> tuple[Array, Operands]:
    """Encode float weights, in 16 bits if that is lossless, as when they were cast from float16 or bfloat16."""
    if weight.dtype == np.float32 and weight.size >= _SMALLEST_NARROWED:
        sample = weight.flat[:_SAMPLE]
        if not any((each.view(np.uint32) & 0xFFFF).any() for each in (sample, weight)):
            return (weight.view(np.uint32) >> 16).astype(np.uint16), Operands("float32", "uint16", "bfloat16")
        with np.errstate(over="ignore"):
            if current_target().converts_half and all(
                (each.astype(np.float16) == each).all() for each in (sample, weight)
            ):
                weight = weight.astype(np.float16)
    return weight, Operands("float64" if weight.dtype == np.float64 else "float32", weight.dtype.name)


def integer_words(weight: Array, has_byte_data: bool) -> tuple[Array, Operands] | None:
    """Encode integer weights of shape (..., input, output). None if they do not fit in 16 bits."""
    lowest, highest = int(weight.min()), int(weight.max())
    if lowest < -(2**15) or highest >= 2**15:
        return None
    if lowest < -(2**7) or highest >= 2**7:
        operands = Operands("int16", "int32", "int16")
    elif has_byte_data and current_target().has_vnni:
        operands = Operands("uint8", "int32", "int8")
    elif has_byte_data and current_target().adds_byte_pairs and max(-lowest, highest) <= 64:
        operands = Operands("uint8", "int32", "int7")
    else:
        operands = Operands("int16", "int16", "int8")
    *outer, inputs, outputs = weight.shape
    filled = np.pad(
        weight.astype(packed.INTEGERS[operands.encoding]),
        [(0, 0)] * len(outer) + [(0, -inputs % operands.group), (0, 0)],
    )
    grouped = filled.reshape(*outer, -1, operands.group, outputs).swapaxes(-1, -2)
    return np.ascontiguousarray(grouped).view(operands.stored)[..., 0], operands


def block_words(codes: Array, scales: Array, zero_points: Array, bits: int) -> tuple[Array, Operands]:
    """Encode block-quantised weights: (output, block, byte) codes, and (output, block) scales and zero points."""
    header = np.stack([scales, zero_points], -1).astype(np.float32).view(np.uint32)
    rows = np.concatenate([header, np.ascontiguousarray(codes).view("<u4")], -1)
    return rows.reshape(len(codes), -1).T, Operands("float32", "uint32", f"blocks{bits}")

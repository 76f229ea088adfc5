"""Products with weights of a few bits each, which stay packed."""

from typing import Any

import numpy as np

from workbench.ir import FLOAT_DTYPES, Array, Attrs, Fusion, TensorType
from workbench.op.define import register
from workbench.op.relations import agree_shapes, require, require_dtype, require_rank, same_dtype


def unpacked_codes(packed: Array, bits: int) -> Array:
    """Each byte of the last axis as its unsigned codes, lowest bits first."""
    codes = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def _dense_nbits_type(
    attrs: Attrs, data: TensorType, weight: TensorType, scales: TensorType, zero_points: TensorType
) -> TensorType:
    require(attrs.bits in (2, 4, 8), f"a code has 2, 4 or 8 bits, not {attrs.bits}")
    require_dtype(data, FLOAT_DTYPES)
    require_dtype(weight, ("uint8",), "the weight")
    require_rank(weight, 3, "the weight")
    require(data.rank >= 1, "the data cannot be a scalar")
    units, blocks, width = weight.dims
    for each in (scales, zero_points):
        agree_shapes(each.dims, (units, blocks), "the weight's blocks and their parameters")
    depth, block_size = data.dims[-1], width * (8 // attrs.bits)
    if isinstance(depth, int) and isinstance(blocks, int) and isinstance(block_size, int):
        require(
            0 <= blocks * block_size - depth < block_size, f"{depth} inputs are not {blocks} blocks of {block_size}"
        )
    return TensorType([*data.dims[:-1], units], same_dtype(data, scales, zero_points))


@register(
    "nn.dense_nbits",
    _dense_nbits_type,
    fusion=Fusion.OUT_ELEMENTWISE_FUSABLE,
    flops=lambda attrs, result, data, *weights: 2 * result.size * data.dims[-1],
)
def dense_nbits(data: Array, weight: Array, scales: Array, zero_points: Array, *, bits: int = 4) -> Any:
    """`nn.dense` by `(code - zero_point) * scale`. `weight` is (units, blocks, bytes), with the lowest bits first."""
    dtype = np.promote_types(data.dtype, np.float32)
    real = np.subtract(unpacked_codes(weight, bits), zero_points[..., None], dtype=dtype)
    real *= scales[..., None]
    return data.astype(dtype, copy=False) @ real.reshape(len(real), -1)[:, : data.shape[-1]].T

"""Packed weights, as ONNX Runtime's MatMulNBits."""

from typing import Any

import numpy as np
from onnx import helper

from workbench.formats.onnx.converters.runtime.fused import DOMAIN
from workbench.formats.onnx.exporters.writer import GraphValue, GraphWriter, Inexpressible, exports
from workbench.ir import Attrs


@exports("nn.dense_nbits")
def dense_nbits(
    g: GraphWriter, attrs: Attrs, x: GraphValue, weight: GraphValue, scales: GraphValue, zero_points: GraphValue
) -> Any:
    bits, depth = attrs.bits, x.type.dims[-1]
    if not (weight.type.is_static and isinstance(depth, int)):
        raise Inexpressible("MatMulNBits needs the sizes of its weight")
    units, _, width = weight.type.dims
    inputs, codes = [x, weight, scales, zero_points], zero_points.data
    if codes is not None and (codes == 2 ** (bits - 1)).all():
        inputs.pop()
    elif codes is not None and np.isin(codes, np.arange(2**bits)).all():
        padded = np.pad(codes.astype(np.uint8), [(0, 0), (0, -codes.shape[1] % (8 // bits))])
        packed = (padded.reshape(units, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1)
        inputs[3] = g.constant(packed, "uint8", g.suggested_names.get(zero_points.name))
    g.opsets.setdefault(DOMAIN, 1)
    result, sizes = (
        GraphValue(g.fresh(), g.result),
        {"K": depth, "N": units, "bits": bits, "block_size": width * 8 // bits},
    )
    g.append(helper.make_node("MatMulNBits", [each.name for each in inputs], [result.name], domain=DOMAIN, **sizes))
    return result

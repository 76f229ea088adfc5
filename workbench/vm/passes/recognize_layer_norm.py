"""Put back together the layer normalisations that exporters take apart."""

from typing import Any

import numpy as np

from workbench.ir import Constant, Expr, Function, IRModule, building_from, get_op, merge_provenance
from workbench.transform.manager import FunctionPass, PassContext
from workbench.vm.passes.kinds import operands_of, ranked_type, rewrite_unfused


class RecognizeLayerNorm(FunctionPass):
    """`(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon)` over the last axis becomes `nn.layer_norm`.

    The scale and shift that follow it stay as they are, and are fused with it later.
    """

    is_exact = False

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        return rewrite_unfused(function, ["mean"], lambda old, new: _layer_norm(new) or new)


def _number(expr: Any) -> float | None:
    return float(expr.data.item()) if isinstance(expr, Constant) and expr.data.size == 1 >= expr.data.ndim else None


def _averaged_row(expr: Any) -> Any:
    data, _ = operands_of(expr, "mean")
    type_ = data and ranked_type(data)
    is_row_mean = type_ and expr.attrs.axis in ((-1,), (type_.rank - 1,))
    return data if is_row_mean and expr.attrs.keepdims and not expr.attrs.exclude else None


def _layer_norm(result: Expr) -> Expr | None:
    centred, deviation = operands_of(result, "divide")
    data, mean = operands_of(centred, "subtract")
    padded, _ = operands_of(deviation, "sqrt")
    variance, epsilon = operands_of(padded, "add")
    squares = _averaged_row(variance)
    base, exponent = operands_of(squares, "power")
    is_square = (base is centred and _number(exponent) == 2) or operands_of(squares, "multiply") == (centred, centred)
    if data is None or _averaged_row(mean) is not data or not is_square or _number(epsilon) is None:
        return None
    type_ = data.checked_type
    if type_.dtype not in ("float32", "float64") or not isinstance(type_.dims[-1], int):
        return None
    parts = (mean, centred, squares, variance, padded, deviation, result)
    with building_from(merge_provenance(part.provenance for part in parts)):
        unused = Constant(np.zeros(type_.dims[-1], type_.dtype))
        call = get_op("nn.layer_norm")(data, unused, unused, epsilon=_number(epsilon), center=False, scale=False)
    return call.replace(known_type=type_)

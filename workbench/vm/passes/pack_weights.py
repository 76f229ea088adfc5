"""Lay constant weights out once, in the order in which the register tile reads them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.ir import Array, Call, Constant, Expr, Function, IRModule
from workbench.op import packed
from workbench.op.window import layout_order
from workbench.transform.manager import FunctionPass, PassContext
from workbench.vm.passes.kinds import ranked_type, rewrite_unfused
from workbench.vm.runtime.memory import aligned_bytes
from workbench.vm.target import current_target


class PackWeights(FunctionPass):
    """Pack the constant weights of NHWC convolutions and matrix products into panels for this processor."""

    is_exact = False  # Sums are taken in another order.

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        return rewrite_unfused(function, _Packer().pack)


class _Packer:
    def __init__(self) -> None:
        self._packed: dict[object, Constant] = {}  # So that a shared weight stays shared.

    def pack(self, old: Expr, new: Any) -> Any:
        if is_convolution(old):
            return self._convolution(new)
        if _has_constant_weight(old, "nn.dense", "nn.matmul", "matmul") and new.args[1].data.ndim == 2:
            return self._product(new)
        return new

    def _convolution(self, call: Call) -> Expr:
        attrs, filters = call.attrs, filters_of(call)
        key, channels = (call.args[1], attrs.kernel_layout, "groups", attrs.groups), filters.shape[-1]
        if 1 < attrs.groups == channels and filters.shape[2] == 1:  # Depthwise, which is no matrix product.
            if attrs.kernel_layout == "HWIO":
                return call
            weight = self._once(key, lambda: filters)
            return Call(call.op, [call.args[0], weight], attrs.as_dict() | {"kernel_layout": "HWIO"})
        by_group = np.moveaxis(filters.reshape(*filters.shape[:3], attrs.groups, -1), 3, 0)
        panels = self._once(key, lambda: panels_of(by_group, axis=1))
        window = {name: getattr(attrs, name) for name in ("strides", "padding", "dilation")}
        return packed.conv2d(call.args[0], panels, channels=channels, **window)

    def _product(self, call: Any) -> Any:
        if getattr(call.attrs, "transpose_a", False):
            return call
        is_transposed = call.op_name == "nn.dense" or getattr(call.attrs, "transpose_b", False)
        matrix = call.args[1].data.T if is_transposed else call.args[1].data
        panels = self._once((call.args[1], is_transposed), lambda: panels_of(matrix, axis=0))
        return packed.dense(call.args[0], panels, units=matrix.shape[1])

    def _once(self, key: object, make: Callable[[], Array]) -> Constant:
        if key not in self._packed:
            self._packed[key] = Constant(aligned(make()))
        return self._packed[key]


def _has_constant_weight(expr: Expr, *names: str) -> bool:
    if not (isinstance(expr, Call) and expr.op_name in names and isinstance(expr.args[1], Constant)):
        return False
    weight, types = expr.args[1].data, [ranked_type(expr), ranked_type(expr.args[0])]
    is_uniform = all(type_ and type_.dtype == weight.dtype for type_ in types)
    return is_uniform and weight.size > 0 and weight.dtype in (np.float32, np.float64)


def is_convolution(expr: Any) -> bool:
    return _has_constant_weight(expr, "nn.conv2d") and {expr.attrs.data_layout, expr.attrs.out_layout} <= {"NHWC", ""}


def filters_of(call: Any) -> Any:
    """As (row, column, input, output)."""
    return call.args[1].data.transpose(layout_order(call.attrs.kernel_layout, "HWIO"))


def panels_of(weight: Array, axis: int) -> Array:
    """Cut the last axis into panels, and put the axis that counts them at `axis`."""
    *outer, columns = weight.shape
    width = current_target().panel_width(columns, weight.itemsize)
    if columns % width:
        weight = np.pad(weight, [(0, 0)] * len(outer) + [(0, -columns % width)])
    return np.moveaxis(weight.reshape(*outer, -1, width), -2, axis)


def aligned(array: Array) -> Array:
    """A read-only copy in which no vector straddles two cache lines."""
    result = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    result[...] = array
    result.flags.writeable = False
    return result

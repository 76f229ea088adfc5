"""Lay constant weights out once, in the order in which the register tile reads them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.ir import Array, Call, Constant, Expr, Function, IRModule, TensorType
from workbench.op import packed
from workbench.op.window import both_sides, layout_order
from workbench.transform.manager import FunctionPass, PassContext
from workbench.vm.passes.kinds import ranked_type, rewrite_unfused
from workbench.vm.runtime.memory import aligned_bytes
from workbench.vm.target import current_target

# Costs in multiply-adds of the tile, as measured: transforming one number, and fetching a weight from main memory.
_TRANSFORM_COST = 14
_WEIGHT_COST = 6
_WORTH_THE_ROUNDING = 0.8


class WinogradConvolutions(FunctionPass):
    """Use Winograd's algorithm for 3x3 convolutions with constant weights, where it saves time.

    It rounds about ten times as much, and spreads a NaN or an infinity over a patch of up to 4x4 outputs.
    """

    is_exact = False

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        return rewrite_unfused(function, _Packer().winograd)


class PackWeights(FunctionPass):
    """Pack the constant weights of NHWC convolutions and matrix products into panels for this processor."""

    is_exact = False  # Sums are taken in another order.

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        return rewrite_unfused(function, _Packer().pack)


class _Packer:
    def __init__(self) -> None:
        self._packed: dict[object, Constant] = {}  # So that a shared weight stays shared.

    def winograd(self, old: Expr, new: Any) -> Any:
        if not _is_convolution(old):
            return new
        attrs, filters = new.attrs, _filters(new)
        is_plain = {*attrs.strides, *attrs.dilation, attrs.groups} == {1} and filters.shape[:2] == (3, 3)
        span = is_plain and filters.dtype == np.float32 and _best_span(new.checked_type, *filters.shape[2:])
        if not span or not np.isfinite(filters).all():
            return new
        panels = self._once((new.args[1], attrs.kernel_layout, span), lambda: _transformed(filters, span))
        padding = both_sides(attrs.padding, 2)
        return packed.winograd_conv2d(new.args[0], panels, channels=filters.shape[-1], padding=padding)

    def pack(self, old: Expr, new: Any) -> Any:
        if _is_convolution(old):
            return self._convolution(new)
        if _has_constant_weight(old, "nn.dense", "nn.matmul", "matmul") and new.args[1].data.ndim == 2:
            return self._product(new)
        return new

    def _convolution(self, call: Call) -> Expr:
        attrs, filters = call.attrs, _filters(call)
        key, channels = (call.args[1], attrs.kernel_layout, "groups", attrs.groups), filters.shape[-1]
        if 1 < attrs.groups == channels and filters.shape[2] == 1:  # Depthwise, which is no matrix product.
            if attrs.kernel_layout == "HWIO":
                return call
            weight = self._once(key, lambda: filters)
            return Call(call.op, [call.args[0], weight], attrs.as_dict() | {"kernel_layout": "HWIO"})
        by_group = np.moveaxis(filters.reshape(*filters.shape[:3], attrs.groups, -1), 3, 0)
        panels = self._once(key, lambda: _panels(by_group, axis=1))
        window = {name: getattr(attrs, name) for name in ("strides", "padding", "dilation")}
        return packed.conv2d(call.args[0], panels, channels=channels, **window)

    def _product(self, call: Any) -> Any:
        if getattr(call.attrs, "transpose_a", False):
            return call
        is_transposed = call.op_name == "nn.dense" or getattr(call.attrs, "transpose_b", False)
        matrix = call.args[1].data.T if is_transposed else call.args[1].data
        panels = self._once((call.args[1], is_transposed), lambda: _panels(matrix, axis=0))
        return packed.dense(call.args[0], panels, units=matrix.shape[1])

    def _once(self, key: object, make: Callable[[], Array]) -> Constant:
        if key not in self._packed:
            self._packed[key] = Constant(_aligned(make()))
        return self._packed[key]


def _has_constant_weight(expr: Expr, *names: str) -> bool:
    if not (isinstance(expr, Call) and expr.op_name in names and isinstance(expr.args[1], Constant)):
        return False
    weight, types = expr.args[1].data, [ranked_type(expr), ranked_type(expr.args[0])]
    is_uniform = all(type_ and type_.dtype == weight.dtype for type_ in types)
    return is_uniform and weight.size > 0 and weight.dtype in (np.float32, np.float64)


def _is_convolution(expr: Any) -> bool:
    return _has_constant_weight(expr, "nn.conv2d") and {expr.attrs.data_layout, expr.attrs.out_layout} <= {"NHWC", ""}


def _filters(call: Any) -> Any:
    """As (row, column, input, output)."""
    return call.args[1].data.transpose(layout_order(call.attrs.kernel_layout, "HWIO"))


def _best_span(result: TensorType, inputs: int, outputs: int) -> int | None:
    """The side of the transform that is quickest, or None if the direct convolution is about as quick."""
    images, height, width, _ = result.dims
    if not (isinstance(height, int) and isinstance(width, int)):
        return None
    images = images if isinstance(images, int) else 1
    lanes = current_target().lanes(4)
    transformed = sum(math.ceil(channels / lanes) * lanes for channels in (inputs, outputs))

    def cost(span: int) -> float:
        patches = images * math.ceil(height / (span - 2)) * math.ceil(width / (span - 2))
        products = max(patches, 2 * _WEIGHT_COST) * inputs * outputs
        return span**2 * (products + patches * transformed * _TRANSFORM_COST)

    best = min(packed.WINOGRAD_FILTER_TRANSFORMS, key=cost)
    direct = 9 * max(images * height * width, 2 * _WEIGHT_COST) * inputs * outputs
    return best if cost(best) < _WORTH_THE_ROUNDING * direct else None


def _transformed(filters: Array, span: int) -> Array:
    transform = packed.WINOGRAD_FILTER_TRANSFORMS[span]
    panels = np.ascontiguousarray(_panels(filters, axis=0))
    count, _, _, inputs, width = panels.shape
    spectra: Array = np.kron(transform, transform).astype(np.float32) @ panels.reshape(count, 9, inputs * width)
    return spectra.reshape(count, span, span, inputs, width)


def _panels(weight: Array, axis: int) -> Array:
    """Cut the last axis into panels, and put the axis that counts them at `axis`."""
    *outer, columns = weight.shape
    width = current_target().panel_width(columns, weight.itemsize)
    if columns % width:
        weight = np.pad(weight, [(0, 0)] * len(outer) + [(0, -columns % width)])
    return np.moveaxis(weight.reshape(*outer, -1, width), -2, axis)


def _aligned(array: Array) -> Array:
    """A read-only copy in which no vector straddles two cache lines."""
    result = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    result[...] = array
    result.flags.writeable = False
    return result

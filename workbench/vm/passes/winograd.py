"""Choose the convolutions for which Winograd's algorithm is both quick and right."""

import functools
import math
from typing import Any

import numpy as np

from workbench.ir import Array, Constant, Function, IRModule, TensorType
from workbench.op import packed
from workbench.op.window import both_sides
from workbench.transform.manager import FunctionPass, PassContext
from workbench.vm.kernels.library.tile import FLOAT32
from workbench.vm.kernels.library.winograd_guard import FEWEST_TERMS
from workbench.vm.passes.kinds import rewrite_unfused
from workbench.vm.passes.pack_weights import filters_of, has_one_dtype, is_convolution
from workbench.vm.passes.panels import panels_of
from workbench.vm.runtime.memory import aligned
from workbench.vm.target import current_target

# Costs in multiply-adds of the tile, as measured: transforming one number, and fetching a weight from main memory.
_TRANSFORM_COST = 14
_WEIGHT_COST = 6
_WORTH_THE_ROUNDING = 0.8
_RANGE = 2.0**50  # With the guard's range for the data, this keeps every transform a normal float32.


class WinogradConvolutions(FunctionPass):
    """Use Winograd's algorithm for 3x3 convolutions with constant weights, where it saves time.

    Weights with which a direct sum could be exact, or could rest on a few terms, are left alone. The kernel checks
    the data in the same way, patch by patch.
    """

    is_exact = False

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        made: dict[object, list[Constant]] = {}  # So that a shared weight stays shared.
        return rewrite_unfused(function, ["nn.conv2d"], functools.partial(_winograd, made))


def _winograd(made: dict[object, list[Constant]], old: Any, new: Any) -> Any:
    if not (is_convolution(old) and old.op_name == "nn.conv2d" and has_one_dtype(old)):
        return new
    attrs, filters = new.attrs, filters_of(new)
    is_plain = {*attrs.strides, *attrs.dilation, attrs.groups} == {1} and filters.shape[:2] == (3, 3)
    span = is_plain and filters.dtype == np.float32 and _best_span(new.checked_type, *filters.shape[2:])
    if not span:
        return new
    if (key := (new.args[1], attrs.kernel_layout, span)) not in made:
        scales = _channel_scales(filters)
        made[key] = [] if scales is None else [Constant(aligned(each)) for each in (*_stored(filters, span), scales)]
    if not made[key]:
        return new
    padding = both_sides(attrs.padding, 2)
    return packed.winograd_conv2d(new.args[0], *made[key], channels=filters.shape[-1], padding=padding)


def _channel_scales(filters: Array) -> Array | None:
    """The size of each input channel's weights, the largest being 1. None if the filters do not suit Winograd."""
    weights = np.ascontiguousarray(filters.transpose(3, 2, 0, 1)).reshape(filters.shape[3], filters.shape[2], 9)
    bits, sizes = weights.view(np.uint32), np.abs(weights)
    # Integers and short fractions can give exact sums. Seven in eight ordinary floats use their last three bits.
    is_long = (bits & 7) != 0
    if not (sizes.max() <= _RANGE and min(is_long.mean((1, 2)).min(), is_long.mean(0).mean(1).min()) > 0.5):
        return None
    by_filter = sizes.mean((1, 2), keepdims=True)
    if by_filter.min() < 1 / _RANGE:
        return None
    sizes /= by_filter
    scales: Array = sizes.mean(0).mean(1)
    if scales.min() < scales.max() / _RANGE:
        return None
    sizes = (sizes / scales[:, None]).reshape(len(sizes), -1)
    # The guard spreads a window's mass over several terms. Those must count even if they meet the smallest weights.
    lightest, total = np.partition(sizes, FEWEST_TERMS, axis=1)[:, :FEWEST_TERMS].sum(1), sizes.sum(1)
    is_even = (lightest * sizes.shape[1] ** 2 >= total) & (sizes.max(1) * FEWEST_TERMS <= total)
    return scales / scales.max() if is_even.all() else None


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


def _stored(filters: Array, span: int) -> tuple[Array, Array]:
    """The panels of the transformed filters, and of the plain ones."""
    transform = packed.WINOGRAD_FILTER_TRANSFORMS[span]
    panels = np.ascontiguousarray(panels_of(filters, FLOAT32, axis=0))
    count, _, _, inputs, width = panels.shape
    spectra = np.kron(transform, transform).astype(np.float32) @ panels.reshape(count, 9, inputs * width)
    return spectra.reshape(count, span, span, inputs, width), panels

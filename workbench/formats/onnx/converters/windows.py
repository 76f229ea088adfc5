"""Convolutions and pools."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.formats.onnx.converters.build import (
    TO_THE_END,
    Unsupported,
    call,
    dtype_of,
    ints,
    literal_list,
    reshaped,
    scalar,
    shape_of,
    size_of,
    tensor,
    vector,
)
from workbench.formats.onnx.converters.registry import NodeSite, converts, wants_output
from workbench.ir import Expr
from workbench.op.reductions import extremes


@dataclass(frozen=True)
class _Geometry:
    """A node's window attributes with their defaults. `pads` is None where it depends on sizes that are not known."""

    kernel: Sequence[Any]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int] | None
    auto_pad: str

    @classmethod
    def of(
        cls,
        x: Expr,
        kernel: Sequence[Any],
        *,
        strides: Any = None,
        dilations: Any = None,
        pads: Any = None,
        auto_pad: str = "NOTSET",
    ) -> "_Geometry":
        rank = len(kernel)
        if rank not in (1, 2, 3) or auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
            raise Unsupported
        pads = pads if pads and auto_pad in ("", "NOTSET") else [0] * 2 * rank
        geometry = cls(kernel, strides or [1] * rank, dilations or [1] * rank, pads, auto_pad)
        if len(pads) != 2 * rank or min(pads) < 0 or not len(geometry.strides) == len(geometry.dilations) == rank:
            raise Unsupported
        if not auto_pad.startswith("SAME"):
            return geometry
        sizes = zip((tensor(x).shape or [None] * (rank + 2))[2:], geometry.strides, strict=True)
        spans = [
            1 if stride == 1 else (size - 1) % stride + 1 if isinstance(size, int) else 0 for size, stride in sizes
        ]
        if not all(spans):
            return replace(geometry, pads=None)
        return geometry.sharing([max(extent - span, 0) for extent, span in zip(geometry.extents, spans, strict=True)])

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def extents(self) -> list[Any]:
        return [(size - 1) * step + 1 for size, step in zip(self.kernel, self.dilations, strict=True)]

    def sharing(self, totals: Sequence[int]) -> "_Geometry":
        """With this much padding on each axis, and the odd element where `auto_pad` wants it."""
        before = [(total + (self.auto_pad != "SAME_UPPER")) // 2 for total in totals]
        return replace(self, pads=[*before, *(total - first for total, first in zip(totals, before, strict=True))])

    def padded(self, x: Expr, fill: float) -> Expr:
        """`x`, padded here if the window's own attribute cannot say how much."""
        if self.pads is not None:
            return x
        spans = call("floor_mod", call("subtract", shape_of(x, 2), 1), ints(self.strides))
        totals = call("maximum", call("subtract", ints([extent - 1 for extent in self.extents]), spans), 0)
        totals = vector(0, 0, totals)
        before = call("divide", totals if self.auto_pad == "SAME_UPPER" else call("add", totals, 1), 2)
        return call("dyn.nn.pad", x, call("stack", [before, call("subtract", totals, before)], axis=1), scalar(fill, x))

    @property
    def attrs(self) -> dict[str, Any]:
        return {"strides": self.strides, "dilation": self.dilations, "padding": self.pads or [0] * 2 * self.rank}


def _kernel(weight: Expr, kernel_shape: Any) -> Sequence[Any]:
    kernel: Sequence[Any] = kernel_shape or tensor(weight).dims[2:]
    return kernel


def _biased(result: Expr, bias: Expr | None) -> Expr:
    return call("nn.bias_add", result, bias) if bias else result


@converts("Conv")
def conv(
    x: Expr, weight: Expr, bias: Expr | None = None, *, group: int = 1, kernel_shape: Any = None, **window: Any
) -> Expr:
    geometry = _Geometry.of(x, _kernel(weight, kernel_shape), **window)
    return _biased(
        call(f"nn.conv{geometry.rank}d", geometry.padded(x, 0), weight, groups=group, **geometry.attrs), bias
    )


@converts("ConvTranspose")
def conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    **window: Any,
) -> Expr:
    geometry = _Geometry.of(x, _kernel(weight, kernel_shape), **window)
    rank, strides = geometry.rank, geometry.strides
    extra = output_padding or [0] * rank
    if output_shape or geometry.auto_pad.startswith("SAME"):
        totals = [extent + more - stride for extent, more, stride in zip(geometry.extents, extra, strides, strict=True)]
        if output_shape:
            axes = zip(totals, tensor(x).dims[2:], strides, output_shape[-rank:], strict=True)
            totals = [total + size * stride - wanted for total, size, stride, wanted in axes]
            extra = [more + max(-total, 0) for more, total in zip(extra, totals, strict=True)]
        geometry = geometry.sharing([max(total, 0) for total in totals])
    result = call(f"nn.conv{rank}d_transpose", x, weight, groups=group, output_padding=extra, **geometry.attrs)
    return _biased(result, bias)


def _pool(name: str, x: Expr, geometry: _Geometry, ceil_mode: int, **attrs: Any) -> Expr:
    is_ceil = bool(ceil_mode) and not geometry.auto_pad.startswith("SAME")
    result = call(
        name.format(geometry.rank), x, pool_size=geometry.kernel, ceil_mode=is_ceil, **geometry.attrs, **attrs
    )
    return _without_windows_past_the_end(result, x, geometry) if is_ceil else result


def _without_windows_past_the_end(pooled: Expr, x: Expr, geometry: _Geometry) -> Expr:
    """With `ceil_mode`, Relay keeps a last window that starts after the data, and ONNX does not."""
    pads, rank = geometry.attrs["padding"], geometry.rank
    for axis, (stride, extent) in enumerate(zip(geometry.strides, geometry.extents, strict=True)):
        if pads[rank + axis] + stride <= extent:
            continue
        size, reach = size_of(x, axis + 2), pads[axis] + stride - 1
        if known := literal_list(size):
            if (count := (known[0] + reach) // stride) != tensor(pooled).dims[axis + 2]:
                pooled = call("strided_slice", pooled, begin=[0], end=[count], axes=[axis + 2])
        else:
            end = vector(call("divide", call("add", size, reach), stride))
            pooled = call("dyn.strided_slice", pooled, ints([0]), end, ints([1]), axes=[axis + 2])
    return pooled


@converts("MaxPool")
def max_pool(
    x: Expr, *, site: NodeSite, kernel_shape: Any, ceil_mode: int = 0, storage_order: int = 0, **window: Any
) -> list[Expr]:
    geometry = _Geometry.of(x, kernel_shape, **window)
    padded = x if geometry.pads else geometry.padded(x, extremes(np.dtype(dtype_of(x)))[0])
    maxima = _pool("nn.max_pool{}d", padded, geometry, ceil_mode)
    if not wants_output(site, 1) or geometry.pads is None:
        return [maxima]
    return [maxima, _pool("nn.argmax_pool", x, geometry, ceil_mode, column_major=storage_order)]


@converts("AveragePool")
def average_pool(x: Expr, *, kernel_shape: Any, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any) -> Expr:
    geometry = _Geometry.of(x, kernel_shape, **window)

    if ceil_mode and count_include_pad and max(geometry.dilations) > 1 and max(geometry.strides) > 1:
        raise Unsupported  # ONNX's test cases count what such a window overhangs, and ONNX Runtime does not.

    def pooled(data: Expr) -> Expr:
        return _pool(
            "nn.avg_pool{}d", geometry.padded(data, 0), geometry, ceil_mode, count_include_pad=count_include_pad
        )

    if geometry.pads is None and not count_include_pad:
        return call("divide", pooled(x), pooled(call("ones_like", x)))
    return pooled(x)


@converts("LpPool")
def lp_pool(x: Expr, *, kernel_shape: Any, ceil_mode: int = 0, p: int = 2, **window: Any) -> Expr:
    geometry = whole = _Geometry.of(x, kernel_shape, **window)
    is_ceil = ceil_mode and geometry.pads and not geometry.auto_pad.startswith("SAME")
    if is_ceil:  # As padding, an overhang is counted, so that every mean is of a whole window.
        overhang = [0] * geometry.rank + [stride - 1 for stride in geometry.strides]
        whole = replace(geometry, pads=[a + b for a, b in zip(geometry.attrs["padding"], overhang, strict=True)])
    mean = _pool("nn.avg_pool{}d", whole.padded(call("power", call("abs", x), p), 0), whole, 0, count_include_pad=True)
    if is_ceil:
        mean = _without_windows_past_the_end(mean, x, geometry)
    return call("power", call("multiply", mean, math.prod(kernel_shape)), 1 / p)


def _over_the_image(name: str, x: Expr) -> Expr:
    return call(name, x, axis=[0, 1], exclude=True, keepdims=True)


@converts("GlobalAveragePool")
def global_average_pool(x: Expr) -> Expr:
    return call("nn.global_avg_pool2d", x) if len(tensor(x).shape or ()) == 4 else _over_the_image("mean", x)


@converts("GlobalMaxPool")
def global_max_pool(x: Expr) -> Expr:
    return call("nn.global_max_pool2d", x) if len(tensor(x).shape or ()) == 4 else _over_the_image("max", x)


@converts("GlobalLpPool")
def global_lp_pool(x: Expr, *, p: int = 2) -> Expr:
    return call("power", _over_the_image("sum", call("power", call("abs", x), p)), 1 / p)


@converts("MaxUnpool")
def max_unpool(
    x: Expr, indices: Expr, shape: Expr | None = None, *, kernel_shape: Any, strides: Any = None, pads: Any = None
) -> Expr:
    if shape is None:
        geometry = _Geometry.of(x, kernel_shape, strides=strides, pads=pads)
        steps, margins = np.array(geometry.strides), np.reshape(geometry.attrs["padding"], (2, -1)).sum(0)
        spatial = call("multiply", shape_of(x, 2, TO_THE_END), ints(steps))
        shape = vector(shape_of(x, 0, 2), call("add", spatial, ints(kernel_shape - steps - margins)))
    empty = call("dyn.full", scalar(0, x), shape)
    return call("reshape_like", call("scatter_elements", *(reshaped(each, -1) for each in (empty, indices, x))), empty)

"""Convolutions, pools and resampling."""

import itertools
from functools import partial, reduce
from typing import Any

import numpy as np

from workbench.formats.onnx.converters.build import TO_THE_END
from workbench.formats.onnx.exporters.shapes import in_layout, result_sizes
from workbench.formats.onnx.exporters.writer import GraphValue, GraphWriter, Inexpressible, exports
from workbench.ir import Attrs
from workbench.op.reductions import extremes
from workbench.op.window import SPATIAL_LETTERS, Window, layout_order, per_axis


def _window_attributes(window: Window) -> dict[str, Any]:
    kernel = list(window.size) if all(isinstance(size, int) for size in window.size) else None
    pads = [*window.before, *window.after]
    return {"kernel_shape": kernel, "strides": window.strides, "dilations": window.dilation, "pads": pads}


def _padded(g: GraphWriter, x: GraphValue, before: Any, after: Any, fill: Any = 0) -> Any:
    return g.node("Pad", x, [0, 0, *before, 0, 0, *after], fill) if any(before) or any(after) else x


def _convolution(
    rank: int, is_transposed: bool, g: GraphWriter, attrs: Attrs, x: GraphValue, weight: GraphValue
) -> Any:
    order, dtype = "NC" + SPATIAL_LETTERS[rank], g.result.dtype
    x = g.transpose(x, layout_order(attrs.data_layout, order))
    weight = g.transpose(weight, layout_order(attrs.kernel_layout, ("IO" if is_transposed else "OI") + order[2:]))
    window = Window.of(weight.type.dims[2:], attrs.strides, attrs.dilation, attrs.padding)
    options = {"group": attrs.groups, **_window_attributes(window)}
    if is_transposed:
        extra = per_axis(attrs.output_padding, rank, "output_padding")
        # It only undoes padding, and adds zeros beyond that. Runtimes want it below the stride.
        after = [max(pad - more, 0) for pad, more in zip(window.after, extra, strict=True)]
        options["pads"] = [*window.before, *after]
        result = g.node("ConvTranspose", g.cast(x, dtype), g.cast(weight, dtype), **options)
        result = _padded(
            g, result, [0] * rank, [max(more - pad, 0) for pad, more in zip(window.after, extra, strict=True)]
        )
    elif dtype.endswith(("int8", "int16", "int32")):
        result = _integer_convolution(g, x, weight, options)
    else:
        result = g.node("Conv", g.cast(x, dtype), g.cast(weight, dtype), **options)
    return in_layout(g, result, order, attrs.out_layout or attrs.data_layout)


def _integer_convolution(g: GraphWriter, x: GraphValue, weight: GraphValue, options: dict[str, Any]) -> Any:
    """ConvInteger takes only bytes. Wider integers are multiplied byte by byte, modulo 2**32."""

    def bytes_of(value: GraphValue) -> list[GraphValue]:
        if value.dtype == "uint8":
            return [value]
        wide = g.cast(value, "uint32")
        return [g.cast(g.node("BitShift", wide, 8 * place, direction="RIGHT"), "uint8") for place in range(4)]

    is_narrow = x.dtype == weight.dtype == "int8"
    lefts, rights = ([value] if is_narrow else bytes_of(value) for value in (x, weight))
    terms = []
    for (first, left), (second, right) in itertools.product(enumerate(lefts), enumerate(rights)):
        if (place := first + second) < 4:
            term = g.node("ConvInteger", left, right, gives=["int32"], **options)
            terms.append(g.node("Mul", term, 256**place) if place else term)
    return reduce(partial(g.node, "Add"), terms)


def _is_as_in_onnx(window: Window) -> bool:
    """ONNX wants less padding than window, and drops a last window that starts after the data."""
    axes = zip(window.size, window.extents, window.strides, window.before, window.after, strict=True)
    return all(
        max(before, after) < size and not (window.ceil_mode and after + stride > extent)
        for size, extent, stride, before, after in axes
    )


def _explicitly_padded(g: GraphWriter, x: GraphValue, window: Window, fill: Any, overhang_fill: Any) -> Any:
    overhang = [stride - 1 if window.ceil_mode else 0 for stride in window.strides]
    return _padded(g, _padded(g, x, window.before, window.after, fill), [0] * len(overhang), overhang, overhang_fill)


def _unpadded(window: Window) -> dict[str, Any]:
    return _window_attributes(window) | {"pads": None}


def _max_pool(g: GraphWriter, attrs: Attrs, x: GraphValue, window: Window) -> Any:
    if x.dtype in ("int32", "int64", "uint32", "uint64"):  # MaxPool lacks these, and floats do not hold them all.
        lowest = extremes(np.dtype(x.dtype))[0]
        padded, axes = _explicitly_padded(g, x, window, lowest, lowest), list(range(2, x.rank))
        taps = []
        for tap in np.ndindex(*window.size):
            starts = [at * step for at, step in zip(tap, window.dilation, strict=True)]
            ends = [start + 1 - extent or TO_THE_END for start, extent in zip(starts, window.extents, strict=True)]
            taps.append(g.node("Slice", padded, starts, ends, axes, list(window.strides)))
        return reduce(partial(g.node, "Max"), taps)
    if _is_as_in_onnx(window):
        return g.node("MaxPool", x, ceil_mode=window.ceil_mode, **_window_attributes(window))
    lowest = -np.inf if x.is_float else extremes(np.dtype(x.dtype))[0]
    return g.node("MaxPool", _explicitly_padded(g, x, window, lowest, lowest), **_unpadded(window))


def _average_pool(g: GraphWriter, attrs: Attrs, x: GraphValue, window: Window) -> Any:
    is_disputed = window.ceil_mode and attrs.count_include_pad  # Runtimes differ on counting an overhang.
    if _is_as_in_onnx(window) and not is_disputed:
        options = {"ceil_mode": window.ceil_mode, "count_include_pad": attrs.count_include_pad}
        return g.node("AveragePool", x, **options, **_window_attributes(window))
    total = g.node("AveragePool", _explicitly_padded(g, x, window, 0, 0), **_unpadded(window))
    counted = _explicitly_padded(g, g.op("ones_like", x), window, int(attrs.count_include_pad), 0)
    share = g.node("AveragePool", counted, **_unpadded(window))
    return g.node("Div", total, g.node("Where", g.test("Equal", share, 0), 1, share))


def _pool(rank: int, pool: Any, g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    size = per_axis(attrs.pool_size, rank, "pool_size")
    window, order = (
        Window.of(size, attrs.strides, attrs.dilation, attrs.padding, attrs.ceil_mode),
        "NC" + SPATIAL_LETTERS[rank],
    )
    result = pool(g, attrs, g.transpose(x, layout_order(attrs.layout, order)), window)
    return in_layout(g, result, order, attrs.out_layout or attrs.layout)


for _rank in SPATIAL_LETTERS:
    exports(f"nn.conv{_rank}d")(partial(_convolution, _rank, False))
    exports(f"nn.conv{_rank}d_transpose")(partial(_convolution, _rank, True))
    exports(f"nn.max_pool{_rank}d")(partial(_pool, _rank, _max_pool))
    exports(f"nn.avg_pool{_rank}d")(partial(_pool, _rank, _average_pool))


@exports("nn.argmax_pool")
def argmax_pool(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    window = Window.of(attrs.pool_size, attrs.strides, attrs.dilation, attrs.padding, attrs.ceil_mode)
    options: dict[str, Any] = {
        "gives": ["", "int64"],
        "storage_order": attrs.column_major,
        **_window_attributes(window),
    }
    if _is_as_in_onnx(window):
        return g.node("MaxPool", x, ceil_mode=window.ceil_mode, **options)[1]
    # ONNX's inference and its runtime disagree on a last window that holds no element, so padding stands for ceil_mode.
    axes = zip(window.after, window.strides, window.extents, strict=True)
    after = [min(pad + (stride - 1) * window.ceil_mode, extent - 1) for pad, stride, extent in axes]
    if any(max(pads) >= size for *pads, size in zip(window.before, after, window.size, strict=True)):
        return _argmax_of_padded(g, x, window, attrs.column_major)
    options["pads"] = [*window.before, *after]
    found = g.node("MaxPool", x, **options)[1]
    wanted = g.vector(result_sizes(g, "nn.argmax_pool", attrs, x))
    return g.node("Pad", found, g.node("Concat", [0] * x.rank, g.node("Sub", wanted, g.shape(found)), axis=0), -1)


def _argmax_of_padded(g: GraphWriter, x: GraphValue, window: Window, column_major: bool) -> Any:
    """For more padding than runtimes take as an attribute. Each position in the padded data is looked up."""
    sizes, spatial = g.sizes(x), range(2, x.rank)
    order = [0, 1, *(reversed(spatial) if column_major else spatial)]
    count = g.node("Range", g.constant(0, "int64"), g.node("Size", x, gives=["int64"]), 1)
    places = g.transpose(g.reshape(count, [sizes[axis] for axis in order]), order)
    lowest = extremes(np.dtype(x.dtype))[0]
    found = g.node(
        "MaxPool", _explicitly_padded(g, x, window, lowest, lowest), gives=["", "int64"], **_unpadded(window)
    )
    return g.node("Gather", g.node("Reshape", _explicitly_padded(g, places, window, -1, -1), [-1]), found[1])


def _whole_image(op_type: str, reduction: str, g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    if attrs.layout == "NCHW" and x.dtype in ("float16", "float32"):
        result = g.node(op_type, x)
    else:
        result = g.op(reduction, x, axis=layout_order(attrs.layout, "NCHW")[2:], keepdims=True)
    return in_layout(g, result, attrs.layout, attrs.out_layout or attrs.layout)


exports("nn.global_avg_pool2d")(partial(_whole_image, "GlobalAveragePool", "mean"))
exports("nn.global_max_pool2d")(partial(_whole_image, "GlobalMaxPool", "max"))


@exports("nn.adaptive_avg_pool2d")
def adaptive_avg_pool2d(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    sizes, result = g.sizes(x), x if x.is_float else g.cast(x, "float64")
    counts = per_axis(attrs.output_size, 2, "output_size") if attrs.output_size else ()
    for axis, count in zip(layout_order(attrs.layout, "NCHW")[2:], counts, strict=False):
        length = sizes[axis]
        bins = [([index * length // count], [((index + 1) * length + count - 1) // count]) for index in range(count)]
        means = [g.node("ReduceMean", g.node("Slice", result, *bounds, [axis]), [axis]) for bounds in bins]
        result = g.node("Concat", *means, axis=axis)
    return in_layout(g, result, attrs.layout, attrs.out_layout or attrs.layout)


def _resized(g: GraphWriter, x: GraphValue, layout: str, sizes: Any, roi: Any = None, **options: Any) -> Any:
    image = g.transpose(x, layout_order(layout, "NCHW"))
    if options["mode"] != "nearest" and not x.is_float:
        image = g.cast(image, "float32" if x.dtype.endswith(("8", "16")) else "float64")
    if options["coordinate_transformation_mode"] == "tf_half_pixel_for_nn":
        raise Inexpressible("Resize no longer has the mode tf_half_pixel_for_nn")
    return in_layout(g, g.node("Resize", image, roi, None, [*g.sizes(image)[:2], *sizes], **options), "NCHW", layout)


@exports("image.resize2d")
def resize2d(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    mode, box = attrs.coordinate_transformation_mode, attrs.roi or (0.0,) * 4
    rounding = attrs.rounding_method or ("round" if mode == "align_corners" else "floor")
    if mode == "tf_half_pixel_for_nn" and attrs.method == "nearest_neighbor" and rounding == "floor":
        mode, rounding = "half_pixel", "round"
    return _resized(
        g,
        x,
        attrs.layout,
        per_axis(attrs.size, 2, "size"),
        g.constant([0, 0, *box[:2], 1, 1, *box[2:]], "float32") if mode == "tf_crop_and_resize" else None,
        mode=attrs.method.removesuffix("_neighbor"),
        coordinate_transformation_mode=mode,
        nearest_mode="round_prefer_ceil" if rounding == "round" else rounding,
        cubic_coeff_a=attrs.cubic_alpha,
        exclude_outside=attrs.method == "cubic" and bool(attrs.cubic_exclude),
        extrapolation_value=attrs.extrapolation_value,
    )


@exports("nn.upsampling")
def upsampling(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    sizes = result_sizes(g, "nn.upsampling", attrs, x)
    return _resized(
        g,
        x,
        attrs.layout,
        [sizes[axis] for axis in layout_order(attrs.layout, "NCHW")[2:]],
        mode=attrs.method.removeprefix("bi").removesuffix("_neighbor"),
        coordinate_transformation_mode="align_corners" if attrs.align_corners else "asymmetric",
        nearest_mode="round_prefer_ceil" if attrs.align_corners else "floor",
        cubic_coeff_a=-0.5,
    )


@exports("dyn.image.resize")
def resize(g: GraphWriter, attrs: Attrs, x: GraphValue, target: GraphValue, roi: GraphValue) -> Any:
    options = attrs.as_dict()
    if attrs.coordinate_transformation_mode == "tf_half_pixel_for_nn":
        if (attrs.mode, attrs.nearest_mode) != ("nearest", "floor"):
            raise Inexpressible("Resize no longer has the mode tf_half_pixel_for_nn")
        options |= {"coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"}
    region = roi if attrs.coordinate_transformation_mode == "tf_crop_and_resize" else None
    targets = (g.cast(target, "float32"),) if target.is_float else (None, g.cast(target, "int64"))
    return g.node("Resize", x, region, *targets, **options)


@exports("image.sample_grid")
def sample_grid(g: GraphWriter, attrs: Attrs, x: GraphValue, grid: GraphValue) -> Any:
    return g.node("GridSample", x, grid, **attrs.as_dict())


@exports("image.align_regions")
def align_regions(g: GraphWriter, attrs: Attrs, x: GraphValue, regions: GraphValue, batches: GraphValue) -> Any:
    return g.node("RoiAlign", x, g.cast(regions, x.dtype), g.cast(batches, "int64"), **attrs.as_dict())


@exports("image.suppress_boxes")
def suppress_boxes(g: GraphWriter, attrs: Attrs, *inputs: GraphValue) -> Any:
    dtypes = ("float32", "float32", "int64", "float32", "float32")
    return g.node("NonMaxSuppression", *map(g.cast, inputs, dtypes), gives=["int64"], **attrs.as_dict())

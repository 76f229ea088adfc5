"""Operators that read, write or pad by position."""

from typing import Any

import numpy as np

from workbench.formats.onnx.converters.build import (
    TO_THE_END,
    Unsupported,
    along,
    call,
    cast,
    count_up,
    dtype_of,
    inferred_list,
    ints,
    is_float,
    item,
    literal,
    literal_list,
    moved_axis,
    reshaped,
    scalar,
    shape_of,
    size_of,
    static_if_literal,
    tensor,
    vector,
)
from workbench.formats.onnx.converters.registry import NodeSite, converts
from workbench.ir import ANY, Constant, Expr, is_nonnegative


@converts("Gather")
def gather(data: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return call("take", data, indices, axis=axis, mode="fast")


@converts("GatherElements")
def gather_elements(data: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return call("gather", data, indices, axis=axis)


@converts("GatherND")
def gather_nd(data: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    return call("gather_nd", data, moved_axis(indices, -1, 0), batch_dims=batch_dims)


def _scatter(name: str, key: str, data: Expr, indices: Expr, updates: Expr, reduction: str, **attrs: Any) -> Expr:
    if reduction != "mean":
        return call(name, data, indices, updates, **{key: "update" if reduction == "none" else reduction}, **attrs)
    total = _scatter(name, key, data, indices, updates, "add", **attrs)
    count = _scatter(name, key, call("ones_like", data), indices, call("ones_like", updates), "add", **attrs)
    return call("divide" if is_float(data) else "floor_divide", total, count)


@converts("ScatterElements", "Scatter")
def scatter_elements(data: Expr, indices: Expr, updates: Expr, *, axis: int = 0, reduction: str = "none") -> Expr:
    return _scatter("scatter_elements", "reduction", data, indices, updates, reduction, axis=axis)


@converts("ScatterND")
def scatter_nd(data: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    return _scatter("scatter_nd", "mode", data, moved_axis(indices, -1, 0), updates, reduction)


def _for_every_axis(values: Expr, axes: Expr, rank: int, default: int) -> Expr:
    return call("scatter_elements", ints([default] * rank), axes, cast(values, "int64"))


@converts("Slice")
def slice_(data: Expr, *inputs: Expr | None, **attributes: Any) -> Expr:
    if not attributes.keys() <= {"starts", "ends", "axes"}:
        raise Unsupported
    old_form = [ints(attributes[name]) for name in ("starts", "ends", "axes") if name in attributes]
    given: list[Any] = [*(old_form or inputs), None, None]
    starts, ends, axes, steps = given[:4]
    if steps is None:
        count = tensor(starts).size
        steps = ints([1] * count) if isinstance(count, int) else call("ones_like", starts)
    bounds, cut = [starts, ends, steps], axes and inferred_list(axes)
    if axes is not None and cut is None:
        defaults = zip(bounds, (0, TO_THE_END, 1), strict=True)
        bounds = [_for_every_axis(bound, axes, tensor(data).rank, default) for bound, default in defaults]
    bounds[0] = _clamped_starts(data, bounds[0], bounds[2], cut)
    begin, end, strides = map(literal_list, bounds)
    if begin is None or end is None or strides is None:
        return call("dyn.strided_slice", data, *bounds, axes=cut)
    return call("strided_slice", data, begin=begin, end=end, strides=strides, axes=cut)


def _clamped_starts(data: Expr, starts: Expr, steps: Expr, axes: list[int] | None) -> Expr:
    """ONNX clamps a backward slice's start to the first element, and Python to before it."""
    begin, strides = inferred_list(starts), inferred_list(steps)
    if strides is not None and min(strides, default=1) > 0:
        return starts
    if begin is not None and strides is not None:
        shape = tensor(data).shape
        sizes = [shape[axis] if shape else None for axis in axes or range(len(begin))]
        at_risk = [
            index for index, (start, step) in enumerate(zip(begin, strides, strict=True)) if step < 0 and start < -1
        ]
        if all(isinstance(sizes[index], int) for index in at_risk):
            early = [index for index in at_risk if begin[index] + sizes[index] < 0]  # type: ignore[operator]
            return ints([0 if index in early else start for index, start in enumerate(begin)]) if early else starts
    sliced = ints(axes) if axes else count_up(size_of(starts, 0))
    first = call("negative", call("take", shape_of(data), sliced, axis=0, mode="fast"))
    return call("maximum", cast(starts, "int64"), first)


@converts("Pad")
def pad(
    data: Expr,
    widths: Expr | None = None,
    fill: Expr | None = None,
    axes: Expr | None = None,
    *,
    mode: str = "constant",
    pads: Any = None,
    value: float = 0,
) -> Expr:
    widths = widths or ints(pads)
    fill = reshaped(fill) if fill and tensor(fill).size != 0 else scalar(value, data)
    listed, padded_axes = literal(widths), inferred_list(axes) if axes else None
    if listed is not None and (axes is None or padded_axes is not None):
        pairs = listed.reshape(2, -1).T
        if padded_axes is not None:
            pairs, named = np.zeros((tensor(data).rank, 2), np.int64), pairs
            pairs[padded_axes] = named
        if mode != "constant" and pairs.min(initial=0) < 0:  # ONNX removes elements first, and then repeats the rest.
            data = call("nn.pad", data, fill, pad_width=np.minimum(pairs, 0).tolist())
            pairs = np.maximum(pairs, 0)
        return static_if_literal("dyn.nn.pad", data, ints(pairs), fill, pad_mode=mode)
    computed = call("transpose", reshaped(widths, 2, -1))
    if axes is not None:
        computed = call("scatter_nd", ints([[0, 0]] * tensor(data).rank), reshaped(axes, 1, -1), computed)
    if mode != "constant" and not all(map(is_nonnegative, tensor(computed).value or [ANY])):
        data = call("dyn.nn.pad", data, call("minimum", computed, 0), fill)
        computed = call("maximum", computed, 0)
    return call("dyn.nn.pad", data, computed, fill, pad_mode=mode)


@converts("Trilu")
def trilu(data: Expr, k: Expr | None = None, *, upper: int = 1) -> Expr:
    return call("trilu", data, k or ints(0), upper=upper)


@converts("ReverseSequence")
def reverse_sequence(data: Expr, lengths: Expr, *, batch_axis: int = 1, time_axis: int = 0) -> Expr:
    return call("reverse_sequence", data, lengths, seq_axis=time_axis, batch_axis=batch_axis)


@converts("NonZero")
def non_zero(data: Expr) -> Expr:
    return call("transpose", cast(call("argwhere", data), "int64"))


@converts("Compress")
def compress(data: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    return call("take", data, call("squeeze", call("argwhere", condition), axis=[1]), axis=axis, mode="fast")


@converts("Unique")
def unique(data: Expr, *, axis: int | None = None, sorted: int = 1) -> list[Expr]:
    found = call("distinct", reshaped(data, -1) if axis is None else data, axis=axis or 0, sorted=sorted)
    return [item(found, index) for index in range(4)]


@converts("TopK")
def top_k(
    data: Expr, count: Expr | None = None, *, axis: int = -1, largest: int = 1, sorted: int = 1, k: int = 0
) -> list[Expr]:
    """The result is always sorted, which is one of the orders that `sorted=0` allows."""
    count, options = count or ints([k]), {"axis": axis, "is_ascend": not largest, "dtype": "int64"}
    if (known := literal_list(count)) and known[0] > 0:
        both = call("topk", data, k=known[0], **options)
        return [item(both, 0), item(both, 1)]
    indices = call(
        "dyn.strided_slice", call("argsort", data, **options), ints([0]), vector(count), ints([1]), axes=[axis]
    )
    return [call("gather", data, indices, axis=axis), indices]


@converts("OneHot")
def one_hot(indices: Expr, depth: Expr, values: Expr, *, axis: int = -1) -> Expr:
    known = literal(values)
    off, on = (gather(values, ints(index)) if known is None else Constant(known[index, ...]) for index in (0, 1))
    depth = cast(reshaped(depth), "int64")
    indices = cast(indices, "int64")
    indices = call("where", call("less", indices, 0), call("add", indices, depth), indices)
    if count := literal_list(depth):
        return call("one_hot", indices, on, off, depth=count[0], axis=axis, dtype=dtype_of(values))
    spread = call("expand_dims", indices, axis=axis)
    return call("where", call("equal", spread, along(count_up(depth), axis, tensor(spread).rank)), on, off)


_NO_REGION = Constant(np.zeros(0, np.float32), provenance=None)


@converts("Resize")
def resize(
    data: Expr,
    roi: Expr | None = None,
    scales: Expr | None = None,
    sizes: Expr | None = None,
    *,
    site: NodeSite,
    **attributes: Any,
) -> Expr:
    if site.opset < 11:  # The second input was the scales.
        return upsample(data, roi, site=site, **attributes)
    target = sizes if sizes and tensor(sizes).size != 0 else scales
    if target is None:
        raise Unsupported
    is_cropping = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return static_if_literal("dyn.image.resize", data, target, roi if is_cropping else _NO_REGION, **attributes)


@converts("Upsample")
def upsample(
    data: Expr, computed: Expr | None = None, *, site: NodeSite, mode: str = "nearest", scales: Any = None
) -> Expr:
    """ONNX Runtime takes the nearest element below where an axis grows, and above where it shrinks."""
    target = computed or Constant(np.array(scales, np.float32))
    options = {"mode": mode.removeprefix("bi"), "coordinate_transformation_mode": "asymmetric"}
    known = literal(target)
    if mode == "nearest" and site.opset >= 10 and (known is None or (known < 1).any()):
        shrinking, target = (
            call(name, target, 1) if known is None else Constant(getattr(np, name)(known, np.float32(1)))
            for name in ("minimum", "maximum")
        )
        data = static_if_literal("dyn.image.resize", data, shrinking, _NO_REGION, nearest_mode="ceil", **options)
    return static_if_literal("dyn.image.resize", data, target, _NO_REGION, nearest_mode="floor", **options)


@converts("GridSample")
def grid_sample(data: Expr, grid: Expr, *, mode: str = "linear", **attributes: Any) -> Expr:
    return call("image.sample_grid", data, grid, mode=mode.removeprefix("bi"), **attributes)

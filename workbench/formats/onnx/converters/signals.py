"""Fourier transforms, and the operators of object detectors."""

from typing import Any

import numpy as np

from workbench.formats.onnx.converters.build import (
    along,
    call,
    cast,
    count_up,
    ints,
    literal_list,
    reshaped,
    shape_of,
    size_of,
    tensor,
)
from workbench.formats.onnx.converters.registry import NodeSite, converts
from workbench.ir import Constant, Expr


@converts("DFT")
def dft(
    x: Expr,
    length: Expr | None = None,
    computed: Expr | None = None,
    *,
    site: NodeSite,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Expr:
    computed = computed or ints(axis if site.opset < 20 else -2)
    if length is None:
        known = literal_list(computed)
        length = size_of(x, known[0]) if known else call("take", shape_of(x), computed, axis=0, mode="fast")
        if inverse and onesided:
            length = call("multiply", call("subtract", length, 1), 2)
    return call("fourier", x, length, computed, inverse=inverse, onesided=onesided)


@converts("STFT")
def stft(
    signal: Expr, step: Expr, window: Expr | None = None, length: Expr | None = None, *, onesided: int = 1
) -> Expr:
    if len(tensor(signal).shape or ()) == 2:  # As torch writes a real signal, and ONNX Runtime allows.
        signal = call("expand_dims", signal, axis=2)
    step = cast(reshaped(step), "int64")
    length = cast(reshaped(length), "int64") if length else size_of(window, 0) if window else size_of(signal, 1)
    count = call("add", call("divide", call("subtract", size_of(signal, 1), length), step), 1)
    positions = call("add", along(call("multiply", count_up(count), step), 0, 2), count_up(length))
    frames = call("take", signal, positions, axis=1, mode="fast")
    windowed = call("multiply", frames, along(window, 0, 2)) if window else frames
    return call("fourier", windowed, length, ints(2), onesided=onesided)


@converts("NonMaxSuppression")
def non_max_suppression(
    boxes: Expr,
    scores: Expr,
    most: Expr | None = None,
    iou: Expr | None = None,
    score: Expr | None = None,
    *,
    center_point_box: int = 0,
) -> Expr:
    bounds = most or ints(0), iou or Constant(np.array(0, np.float32)), score or Constant(np.array(-np.inf, np.float32))
    return call("image.suppress_boxes", boxes, scores, *bounds, center_point_box=center_point_box)


@converts("RoiAlign")
def roi_align(x: Expr, regions: Expr, batches: Expr, *, site: NodeSite, **attributes: Any) -> Expr:
    old_default = {"coordinate_transformation_mode": "output_half_pixel"} if site.opset < 16 else {}
    return call("image.align_regions", x, regions, batches, **old_default | attributes)

"""`dyn.reshape(x, shape)` is `reshape(x, newshape=...)` once the shape is known, and so on."""

from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.ir import Call, Expr, get_op
from workbench.op.dynamic import known_axes, reduction_attrs
from workbench.op.expansion import expand
from workbench.op.relations import known_ints
from workbench.op.values import known_contents

_RESIZE2D_COORDINATES = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")


def static_form(call: Call) -> Expr | None:
    """An expression with the value of this typed call and no computed shape operand, if there is one."""
    form = _FORMS.get(call.op_name or "")
    if form is None:
        return expand(call) if str(call.op_name).startswith("dyn.") else None
    types = [each.known_type for each in (call, *call.args)]
    return None if None in types else form(call, *types)


def _with_attributes(names: tuple[str, ...], call: Call, result: Any, *args: Any) -> Expr | None:
    """For Relay's dynamic operators, whose last inputs become these attributes of their twins."""
    attrs = call.attrs.as_dict()
    for name, arg in zip(names, args[-len(names) :], strict=True):
        if (contents := known_contents(arg)) is None:
            return None
        attrs[name] = contents.ravel().tolist()
    return get_op(str(call.op_name).removeprefix("dyn."))(*call.args[: -len(names)], **attrs)


def _expand(call: Call, result: Any, data: Any, shape: Any) -> Expr | None:
    if not result.is_static or known_axes(shape) is None:
        return None
    return get_op("broadcast_to")(call.args[0], result.shape)


def _squeeze(call: Call, result: Any, data: Any, axes: Any) -> Expr | None:
    known = known_axes(axes)
    return None if known is None else get_op("squeeze")(call.args[0], known)


def _unsqueeze(call: Call, result: Any, data: Any, axes: Any) -> Expr | None:
    if (known := known_axes(axes)) is None:
        return None
    if result.shape is not None and len(known) > 1:
        known = [axis % result.rank for axis in known]
    elif min(known, default=0) < 0 <= max(known, default=0):
        return None
    runs: list[list[int]] = []
    for axis in sorted(known, key=abs):  # From the end that they count from, so that later ones move none.
        if runs and axis >= 0 and sum(runs[-1]) == axis:
            runs[-1][1] += 1
        else:
            runs.append([axis, 1])
    expanded = call.args[0]
    for axis, count in runs:
        expanded = get_op("expand_dims")(expanded, axis, count)
    return expanded


def _reduce(call: Call, result: Any, data: Any, axes: Any) -> Expr | None:
    attrs, known = call.attrs, known_axes(axes)
    if known is None:
        return None
    return get_op(attrs.kind)(call.args[0], **reduction_attrs(known, attrs.keepdims, attrs.empty_is_all))


def _pad(call: Call, result: Any, data: Any, widths: Any, pad_value: Any) -> Expr | None:
    if (known := known_ints(widths)) is None:
        return None
    pairs = list(zip(known[::2], known[1::2], strict=True))
    return get_op("nn.pad")(call.args[0], call.args[2], pairs, call.attrs.pad_mode)


def _cumulative(call: Call, result: Any, data: Any, axis: Any) -> Expr | None:
    attrs, known = call.attrs, known_ints(axis)
    if known is None:
        return None

    def oriented(tensor: Expr) -> Expr:
        return get_op("reverse")(tensor, known[0]) if attrs.reverse else tensor

    return oriented(get_op(f"cum{attrs.kind}")(oriented(call.args[0]), known[0], exclusive=attrs.exclusive))


def _resize(call: Call, result: Any, data: Any, target: Any, roi: Any) -> Expr | None:
    attrs, coordinates = call.attrs, call.attrs.coordinate_transformation_mode
    is_plain = not attrs.antialias and attrs.keep_aspect_ratio_policy == "stretch"
    if not is_plain or coordinates not in _RESIZE2D_COORDINATES or target.value is None:
        return None
    if data.shape is None or data.rank != 4 or result.dims[:2] != data.dims[:2]:
        return None
    is_nearest = attrs.mode == "nearest"
    if not is_nearest and not data.dtype.startswith("float"):
        return None
    if target.dtype.startswith("float"):
        given = dict(zip([axis % 4 for axis in attrs.axes or range(4)], target.value, strict=True))
        batch, channels, *scales = (given.get(axis, 1.0) for axis in range(4))
        if batch != 1 or channels != 1:
            return None
        is_whole = all(scale.is_integer() for scale in scales)
        if is_whole and is_nearest and (coordinates, attrs.nearest_mode) == ("asymmetric", "floor"):
            return get_op("nn.upsampling")(call.args[0], *scales)
        # A scale that the new size rounds places its samples otherwise than that size does.
        sizes = zip(data.dims[2:], scales, result.dims[2:], strict=True)
        if not all(isinstance(old, int) and old * scale == new for old, scale, new in sizes):
            return None
    if not all(isinstance(dim, int) for dim in result.dims[2:]):
        return None
    return get_op("image.resize2d")(
        call.args[0],
        size=result.dims[2:],
        method="nearest_neighbor" if is_nearest else attrs.mode,
        coordinate_transformation_mode=coordinates,
        rounding_method=attrs.nearest_mode,
        cubic_alpha=attrs.cubic_coeff_a,
        cubic_exclude=attrs.exclude_outside,
    )


_FORMS: dict[str, Callable[..., Expr | None]] = {
    "dyn.broadcast_to": partial(_with_attributes, ("shape",)),
    "dyn.full": partial(_with_attributes, ("shape",)),
    "dyn.reshape": partial(_with_attributes, ("newshape",)),
    "dyn.strided_slice": partial(_with_attributes, ("begin", "end", "strides")),
    "dyn.tile": partial(_with_attributes, ("reps",)),
    "dyn.expand": _expand,
    "dyn.squeeze": _squeeze,
    "dyn.unsqueeze": _unsqueeze,
    "dyn.reduce": _reduce,
    "dyn.nn.pad": _pad,
    "dyn.cumulative": _cumulative,
    "dyn.image.resize": _resize,
}

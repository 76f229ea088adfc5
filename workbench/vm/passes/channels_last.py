"""Move the channels of images to the last axis, where the kernels keep them in vector lanes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import Call, Constant, Expr, Function, IRModule, Tuple, TupleGetItem, get_op, leaf_types
from workbench.transform.manager import FunctionPass, PassContext
from workbench.vm.kernels.operators import POINTWISE
from workbench.vm.passes.kinds import (
    PER_CHANNEL,
    POOLS,
    REDUCTIONS,
    RESHAPES,
    ranked_type,
    rewrite_unfused,
)

Order = tuple[int, ...]
"""For each axis of a tensor as it is stored, the axis of the program's tensor that it holds."""

_CONVOLUTIONS = [f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")]
_LAYOUT_ATTRIBUTE = dict.fromkeys(_CONVOLUTIONS, "data_layout") | dict.fromkeys(POOLS, "layout")
_ALONG_AN_AXIS = PER_CHANNEL | {"nn.lrn", "nn.softmax", "nn.log_softmax"}


class ChannelsLast(FunctionPass):
    """Turn channels-first convolutions and pools into channels-last ones, and carry that layout onwards.

    A transpose is left only where a value enters or leaves a stretch of such operators.
    """

    is_exact = False  # Sums are taken in another order.

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        return rewrite_unfused(function, _LAYOUT_ATTRIBUTE, _Layouts().convert)


class _Layouts:
    """Each converted call is wrapped in a transpose that restores it. Its users look through that, if they can."""

    def __init__(self) -> None:
        self._stored: dict[Expr, tuple[Expr, Order]] = {}  # By restoring transpose.
        self._transposed: dict[tuple[Expr, Order], Expr] = {}
        self._shapes: dict[Expr, tuple[Expr, Order]] = {}  # Of stored tensors, by the shape that the program sees.
        self._splits: set[Expr] = set()

    def convert(self, old: Expr, new: Any) -> Expr:
        if isinstance(new, TupleGetItem) and isinstance(new.tuple_value, Tuple) and new.tuple_value in self._splits:
            return new.tuple_value.fields[new.index]
        if isinstance(old, Call) and old.op_name == "split" and new.args[0] in self._stored:
            return self._split(new, len(leaf_types([old.checked_type])))
        if not (isinstance(old, Call) and old.args and ranked_type(old)):
            return new  # type: ignore[no-any-return]
        name = old.op_name
        if name in _LAYOUT_ATTRIBUTE:
            return self._image(new, _LAYOUT_ATTRIBUTE[name])
        if name in POINTWISE:
            return self._pointwise(old, new)
        if name == "concatenate":
            return self._concatenate(new)
        if name == "dyn.full" and new.args[1] in self._shapes:
            stored, order = self._shapes[new.args[1]]
            return self._restored(Call(new.op, [new.args[0], stored], new.attrs), order)
        if new.args[0] in self._stored:
            return self._follow(old, new, *self._stored[new.args[0]])
        return new  # type: ignore[no-any-return]

    def _image(self, call: Call, attribute: str) -> Expr:
        layout = getattr(call.attrs, attribute)
        if layout not in ("NCW", "NCHW", "NCDHW") or getattr(call.attrs, "out_layout", "") not in ("", layout):
            return call
        changes = {attribute: f"N{layout[2:]}C"} | ({"out_layout": ""} if hasattr(call.attrs, "out_layout") else {})
        order = (0, *range(2, len(layout)), 1)
        return self._restored(_again(call, self._in_order(call.args[0], order), **changes), order)

    def _pointwise(self, old: Call, new: Call) -> Expr:
        rank, types = _rank(old), [ranked_type(argument) for argument in old.args]
        orders = [self._stored[each][1] for each in new.args if each in self._stored]
        order = next((order for order in orders if len(order) == rank), None)
        if order is None or not all(types):
            return new
        arguments = []
        for original, argument in zip(old.args, new.args, strict=True):
            if 0 < _rank(original) < rank:
                argument = _with_leading_axes(argument, rank - _rank(original))
            arguments.append(self._in_order(argument, order) if _rank(original) else argument)
        return self._restored(Call(new.op, arguments, new.attrs), order)

    def _concatenate(self, call: Call) -> Expr:
        pieces = call.args[0].fields if isinstance(call.args[0], Tuple) else ()
        order = next((self._stored[piece][1] for piece in pieces if piece in self._stored), None)
        if order is None:
            return call
        stored = Tuple([self._in_order(piece, order) for piece in pieces])
        return self._restored(_again(call, stored, axis=order.index(call.attrs.axis % len(order))), order)

    def _split(self, call: Call, count: int) -> Expr:
        stored, order = self._stored[call.args[0]]
        pieces = _again(call, stored, axis=order.index(call.attrs.axis % len(order)))
        result = Tuple([self._restored(TupleGetItem(pieces, index), order) for index in range(count)])
        self._splits.add(result)
        return result

    def _follow(self, old: Call, new: Call, stored: Expr, order: Order) -> Expr:
        """Operators whose first argument is stored in `order`."""
        name, attrs, rank = old.op_name, old.attrs, len(order)
        if name in _ALONG_AN_AXIS:
            return self._restored(_again(new, stored, axis=order.index(attrs.axis % rank)), order)
        if name == "shape_of":
            shape = _again(new, stored)
            restored = get_op("take")(shape, Constant(np.argsort(order)), axis=0)
            self._shapes[restored] = shape, order
            return restored
        if name == "nn.pad":
            return self._restored(_again(new, stored, pad_width=[attrs.pad_width[axis] for axis in order]), order)
        if name in ("image.resize2d", "nn.upsampling"):
            return self._restored(_again(new, stored, layout="".join(attrs.layout[axis] for axis in order)), order)
        if name == "strided_slice" and len(attrs.begin) == len(attrs.end):
            sliced = range(len(attrs.begin)) if attrs.axes is None else attrs.axes
            return self._restored(_again(new, stored, axes=[order.index(axis % rank) for axis in sliced]), order)
        if name == "transpose":
            axes = [axis % rank for axis in attrs.axes or reversed(range(rank))]
            return self._restored(stored, tuple(axes.index(axis) for axis in order))
        if name in REDUCTIONS and attrs.axis is not None and not attrs.exclude:
            gone = [axis % rank for axis in attrs.axis]
            kept = order if attrs.keepdims else [axis for axis in order if axis not in gone]
            reduced = _again(new, stored, axis=[order.index(axis) for axis in gone])
            return self._restored(reduced, tuple(sorted(kept).index(axis) for axis in kept))
        before, after = ranked_type(old.args[0]), ranked_type(old)
        if (
            name in RESHAPES
            and before
            and after
            and before.is_static
            and after.is_static
            and before.size
            and after.rank
        ):
            return self._reshape(new.args[0], order, before.concrete_shape, after.concrete_shape)
        return new

    def _reshape(self, data: Expr, order: Order, before: Sequence[int], after: Sequence[int]) -> Expr:
        """Split and merge axes where they are stored, as a channel shuffle does."""
        groups = sorted(_regrouping(before, after), key=lambda group: min(map(order.index, group[0])))
        stored = self._in_order(data, tuple(axis for axes, _ in groups for axis in axes))
        new_order = tuple(axis for _, axes in groups for axis in axes)
        return self._restored(get_op("reshape")(stored, newshape=[after[axis] for axis in new_order]), new_order)

    def _in_order(self, expr: Expr, order: Order) -> Expr:
        stored, current = self._stored.get(expr, (expr, tuple(sorted(order))))
        axes = tuple(current.index(axis) for axis in order)
        if axes == tuple(sorted(axes)):
            return stored
        if (stored, axes) not in self._transposed:
            self._transposed[stored, axes] = (
                Constant(stored.data.transpose(axes))
                if isinstance(stored, Constant)
                else get_op("transpose")(stored, axes=axes)
            )
        return self._transposed[stored, axes]

    def _restored(self, stored: Expr, order: Order) -> Expr:
        if order == tuple(sorted(order)):
            return stored
        restored = get_op("transpose")(stored, axes=np.argsort(order).tolist())
        self._stored[restored] = stored, order
        return restored


def _rank(expr: Expr) -> int:
    type_ = ranked_type(expr)
    assert type_ is not None
    return type_.rank


def _again(call: Call, first: Expr, **changes: Any) -> Call:
    return Call(call.op, [first, *call.args[1:]], call.attrs.as_dict() | changes)


def _with_leading_axes(expr: Expr, count: int) -> Expr:
    if isinstance(expr, Constant):
        return Constant(expr.data.reshape((1,) * count + expr.data.shape))
    return get_op("expand_dims")(expr, axis=0, num_newaxis=count)


def _regrouping(before: Sequence[int], after: Sequence[int]) -> list[tuple[range, range]]:
    """The shortest runs of axes of one shape that hold the same elements as runs of the other."""
    groups = []
    first = second = 0
    while first < len(before) and second < len(after):
        stop, other_stop = first + 1, second + 1
        while (excess := math.prod(before[first:stop]) - math.prod(after[second:other_stop])) != 0:
            stop, other_stop = (stop + 1, other_stop) if excess < 0 else (stop, other_stop + 1)
        if stop == len(before) or other_stop == len(after):  # Only axes of size 1 remain.
            stop, other_stop = len(before), len(after)
        groups.append((range(first, stop), range(second, other_stop)))
        first, second = stop, other_stop
    return groups

"""Lay constant weights out once, in the order in which the register tile reads them."""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from workbench.ir import DTYPES, FLOAT_DTYPES, Array, Call, Constant, Expr, Function, IRModule, get_op
from workbench.op import packed
from workbench.op.window import SPATIAL_LETTERS, both_sides, layout_order
from workbench.transform.manager import FunctionPass, PassContext
from workbench.vm.kernels.library.tile import Operands
from workbench.vm.passes.kinds import ranked_type, rewrite_unfused
from workbench.vm.passes.panels import block_words, float_words, integer_words, panels_of
from workbench.vm.passes.small_integers import SmallIntegers
from workbench.vm.runtime.memory import aligned
from workbench.vm.target import current_target

_CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")
_PRODUCTS = ("nn.dense", "nn.matmul", "matmul")

_made: WeakKeyDictionary[Constant, WeakValueDictionary[object, Any]] = WeakKeyDictionary()
_operands: WeakKeyDictionary[Constant, Operands] = WeakKeyDictionary()


class PackWeights(FunctionPass):
    """Pack the constant weights of channels-last convolutions and matrix products into panels for this processor.

    Weights keep every bit of their values, in the narrowest encoding that holds them.
    """

    is_exact = False  # Sums are taken in another order.

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        return rewrite_unfused(function, (*_CONVOLUTIONS, *_PRODUCTS, "nn.dense_nbits", "argwhere"), _Packer().pack)


class _Packed(NamedTuple):
    panels: Constant
    operands: Operands
    totals: Constant | None = None  # Of each output's weights, if the data is to be shifted into bytes.


class _Packer:
    def __init__(self) -> None:
        self._narrowed: dict[object, Expr] = {}
        self._integers = SmallIntegers()

    def pack(self, old: Any, new: Any) -> Any:
        self._integers.note(old, new)
        if getattr(old, "op_name", None) == "argwhere":
            type_ = ranked_type(old.args[0])
            return _counted_argwhere(new.args[0]) if type_ and type_.rank and type_.dtype in DTYPES else new
        if is_convolution(old):
            return self._convolution(old, new)
        if _has_constant_weight(old, *_PRODUCTS) and new.args[1].data.ndim == 2:
            return self._product(old, new)
        if _has_constant_weight(old, "nn.dense_nbits") and all(isinstance(each, Constant) for each in new.args[2:]):
            return self._block_product(new)
        return new

    def _convolution(self, old: Call, call: Any) -> Any:
        attrs, filters = call.attrs, filters_of(call)
        *window, inputs, channels = filters.shape
        if 1 < attrs.groups == channels and inputs == 1:  # Depthwise, which is no matrix product.
            return self._reordered(call)
        by_group = np.moveaxis(filters.reshape(*window, inputs, attrs.groups, -1), -2, 0)
        if not (weights := self._packed(old, call, by_group, 1, (attrs.kernel_layout, attrs.groups))):
            return call
        data, padding = self._data(call, weights), both_sides(attrs.padding, len(window))
        if weights.totals and any(padding):  # The bytes that stand for zero are not zeros.
            widths = [(0, 0), *zip(padding[: len(window)], padding[len(window) :], strict=True), (0, 0)]
            zero = get_op("cast")(self._integers.shift(call.args[0]), dtype="uint8")
            data, padding = get_op("nn.pad")(data, zero, pad_width=widths), (0,) * len(padding)
        options = {"strides": attrs.strides, "padding": padding, "dilation": attrs.dilation}
        convolve = packed.CONVOLUTIONS[len(window)]
        result = convolve(data, weights.panels, channels=channels, encoding=weights.operands.encoding, **options)
        return self._unshifted(call, result, weights)

    def _reordered(self, call: Any) -> Any:
        """A depthwise convolution with its weights' output axis last, as the window kernel reads them."""
        layout = _channels_last_weights(call)
        if call.attrs.kernel_layout == layout:
            return call
        weight = self._once(call.args[1], call.attrs.kernel_layout, lambda: Constant(aligned(filters_of(call))))
        return Call(call.op, [call.args[0], weight], call.attrs.as_dict() | {"kernel_layout": layout})

    def _product(self, old: Call, call: Any) -> Any:
        is_transposed = call.op_name == "nn.dense" or getattr(call.attrs, "transpose_b", False)
        matrix = call.args[1].data.T if is_transposed else call.args[1].data
        if getattr(call.attrs, "transpose_a", False) or not (
            weights := self._packed(old, call, matrix, 0, is_transposed)
        ):
            return call
        options = {"units": matrix.shape[1], "encoding": weights.operands.encoding}
        return self._unshifted(call, packed.dense(self._data(call, weights), weights.panels, **options), weights)

    def _block_product(self, call: Any) -> Any:
        data, codes, scales, zero_points = call.args
        bits, (units, blocks, size) = call.attrs.bits, codes.data.shape
        block, type_ = size * 8 // bits, ranked_type(data)
        inputs = type_.dims[-1] if type_ and type_.dtype in ("float16", "float32") else None
        if size % 4 or not isinstance(inputs, int) or -(-inputs // block) != blocks:
            return call

        def make() -> Constant:
            words, operands = block_words(codes.data, scales.data, zero_points.data, bits)
            return Constant(aligned(panels_of(words, operands, 0)))

        panels = self._once(codes, (scales.digest, zero_points.digest, bits), make)
        return packed.dense(data, panels, units=units, encoding=f"blocks{bits}", block=block)

    def _packed(self, old: Call, call: Any, weight: Array, axis: int, key: object) -> _Packed | None:
        """`weight` is (..., input, output), and `axis` is where the panels are to be counted."""
        is_float, has_bytes = weight.dtype.name in FLOAT_DTYPES, self._integers.shift(call.args[0]) is not None
        is_integer = call.checked_type.dtype == "int32" and weight.dtype.kind in "iu"
        if not (has_one_dtype(old) if is_float else is_integer and self._integers.fits_int16(call.args[0])):
            return None

        def make() -> Constant | None:
            if not (encoded := float_words(weight) if is_float else integer_words(weight, has_bytes)):
                return None
            panels = Constant(aligned(panels_of(*encoded, axis, is_cut_short=weight.ndim > 2)))
            _operands[panels] = encoded[1]
            return panels

        if (panels := self._once(call.args[1], (key, has_bytes), make)) is None:
            return None
        if _operands[panels].data != "uint8":
            return _Packed(panels, _operands[panels])
        totals = weight.sum(tuple(range(axis, weight.ndim - 1)), np.int32).ravel()
        return _Packed(panels, _operands[panels], Constant(totals))

    def _data(self, call: Any, weights: _Packed) -> Any:
        if weights.operands.dtype != "int32":
            return call.args[0]
        narrow = self._integers.as_bytes if weights.totals else self._integers.as_int16
        return self._narrowed.setdefault((call.args[0], weights.operands.data), narrow(call.args[0]))

    def _unshifted(self, call: Any, sums: Expr, weights: _Packed) -> Expr:
        """Take away what the data's shift into bytes added."""
        return sums - self._integers.shift(call.args[0]) * weights.totals if weights.totals else sums

    def _once(self, weight: Constant, key: object, make: Callable[[], Any]) -> Any:
        """What is made of a weight is shared by all its users, and by every specialisation that is still alive."""
        made = _made.setdefault(weight, WeakValueDictionary())
        if (found := made.get((key, current_target()))) is None and (found := make()) is not None:
            made[key, current_target()] = found
        return found


def _counted_argwhere(condition: Expr) -> Expr:
    """A kernel's result has a shape that is known before it runs, so another must count the elements first."""
    ones = get_op("cast")(get_op("cast")(condition, dtype="bool"), dtype="int64")
    return packed.argwhere(condition, get_op("reshape")(get_op("sum")(ones), newshape=[1]))


def _has_constant_weight(expr: Expr, *names: str) -> bool:
    if not (isinstance(expr, Call) and expr.op_name in names and isinstance(expr.args[1], Constant)):
        return False
    return bool(expr.args[1].data.size and ranked_type(expr) and ranked_type(expr.args[0]))


def has_one_dtype(call: Any) -> bool:
    return len({each.checked_type.dtype for each in (call, *call.args)}) == 1


def is_convolution(expr: Any) -> bool:
    """Whether it is a channels-last convolution with constant weights."""
    if not _has_constant_weight(expr, *_CONVOLUTIONS):
        return False
    return {expr.attrs.data_layout, expr.attrs.out_layout} <= {f"N{_channels_last_weights(expr)[:-2]}C", ""}


def _channels_last_weights(call: Any) -> str:
    return SPATIAL_LETTERS[int(call.op_name[len("nn.conv")])] + "IO"


def filters_of(call: Any) -> Any:
    """A convolution's constant weights, as (*window, input, output)."""
    return call.args[1].data.transpose(layout_order(call.attrs.kernel_layout, _channels_last_weights(call)))

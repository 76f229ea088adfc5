"""Elementwise operators, reductions and random numbers."""

import math
from functools import partial
from typing import Any

import numpy as np

from workbench.formats.onnx.converters.arithmetic import RENAMED
from workbench.formats.onnx.exporters.writer import GraphValue, GraphWriter, cast_attributes, exports
from workbench.formats.onnx.types import ELEMENT_CODES
from workbench.ir import UNKNOWN_DTYPE, Attrs, product
from workbench.numerics.dtypes import is_float
from workbench.op.elementwise import convert
from workbench.op.reductions import reduced_axes


def _renamed(op_type: str, g: GraphWriter, attrs: Attrs, *inputs: GraphValue) -> Any:
    return g.node(op_type, *inputs)


def _compared(op_type: str, g: GraphWriter, attrs: Attrs, *inputs: GraphValue) -> Any:
    return g.test(op_type, *inputs)


def _bitwise(name: str, g: GraphWriter, attrs: Attrs, *inputs: GraphValue) -> Any:
    return g.node(name if inputs[0].dtype == "bool" else f"Bitwise{name}", *inputs)


def _rounding(op_type: str, g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.node(op_type, x) if x.is_float else x


# Those that need more than a new name are registered again below.
for _op_type, _name in {**RENAMED, "Max": "maximum", "Min": "minimum", "Identity": "copy"}.items():
    exports(_name)(partial(_renamed, _op_type))
for _op_type in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN"):
    exports(RENAMED[_op_type])(partial(_compared, _op_type))
for _op_type in ("And", "Or", "Xor", "Not"):
    exports(f"bitwise_{_op_type.lower()}")(partial(_bitwise, _op_type))
exports("isinf")(partial(_compared, "IsInf"))
exports("ceil")(partial(_rounding, "Ceil"))
exports("floor")(partial(_rounding, "Floor"))


@exports("not_equal")
def not_equal(g: GraphWriter, attrs: Attrs, lhs: GraphValue, rhs: GraphValue) -> Any:
    return g.node("Not", g.test("Equal", lhs, rhs))


@exports("negative")
def negative(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.node("Sub", 0, x) if x.dtype.startswith("u") else g.node("Neg", x)


@exports("nn.relu")
def relu(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return x if x.dtype.startswith("u") else g.node("Max", x, 0) if x.dtype == "int64" else g.node("Relu", x)


@exports("rsqrt")
def rsqrt(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.node("Reciprocal", g.node("Sqrt", x))


@exports("log1p")
def log1p(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    """Kahan's correction for the rounding of `1 + x`, since Log1p is newer than runtimes are."""
    shifted = g.node("Add", x, 1)
    corrected = g.node("Mul", g.node("Log", shifted), g.node("Div", x, g.node("Sub", shifted, 1)))
    return g.node("Where", g.node("Or", g.test("Equal", shifted, 1), g.test("Equal", x, math.inf)), x, corrected)


@exports("expm1")
def expm1(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    power = g.node("Exp", x)
    plain = g.node("Sub", power, 1)
    corrected = g.node(
        "Where", g.test("Equal", power, 1), x, g.node("Mul", plain, g.node("Div", x, g.node("Log", power)))
    )
    return g.node("Where", g.test("Less", g.node("Abs", x), 1), corrected, plain)


@exports("trunc")
def trunc(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.node("Where", g.test("Less", x, 0), g.node("Ceil", x), g.node("Floor", x)) if x.is_float else x


@exports("round")
def round_half_away(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    if not x.is_float:
        return x
    whole = g.op("trunc", x)
    is_far = g.test("GreaterOrEqual", g.node("Abs", g.node("Sub", x, whole)), 0.5)
    return g.node("Where", is_far, g.node("Add", whole, g.node("Sign", x)), whole)


@exports("power")
def power(g: GraphWriter, attrs: Attrs, base: GraphValue, exponent: GraphValue) -> Any:
    if base.dtype == UNKNOWN_DTYPE or base.is_float:
        return g.node("Pow", base, exponent)
    # Runtimes raise integers in floating point, which neither wraps nor keeps 64 bits. So square and multiply.
    is_signed = not base.dtype.startswith("u")
    bits = (
        8 * np.dtype(base.dtype).itemsize
        if exponent.data is None
        else int(abs(exponent.data).max(initial=1)).bit_length()
    )
    result, square, rest = g.scalar(1, base), base, exponent
    for _ in range(bits):
        bit = g.node("BitwiseAnd", rest, 1)
        result = g.node("Mul", result, g.node("Add", g.node("Mul", g.node("Sub", square, 1), bit), 1))
        square, rest = g.node("Mul", square, square), g.node("Div", g.node("Sub", rest, bit), 2)
    if not is_signed or (exponent.data is not None and (exponent.data >= 0).all()):
        return result
    vanishes = g.node("And", g.test("Less", exponent, 0), g.node("Not", g.test("Equal", g.node("Abs", base), 1)))
    return g.node("Where", vanishes, 0, result)


@exports("mod")
def mod(g: GraphWriter, attrs: Attrs, lhs: GraphValue, rhs: GraphValue) -> Any:
    if lhs.is_float:
        return g.node("Mod", lhs, rhs, fmod=1)
    return g.node("Sub", lhs, g.node("Mul", g.node("Div", lhs, rhs), rhs))


@exports("floor_mod")
def floor_mod(g: GraphWriter, attrs: Attrs, lhs: GraphValue, rhs: GraphValue) -> Any:
    if not lhs.is_float:
        return g.node("Mod", lhs, rhs)
    rest = g.node("Mod", lhs, rhs, fmod=1)
    has_other_sign = g.test("Less", g.node("Mul", g.node("Sign", rest), g.node("Sign", rhs)), 0)
    return g.node("Where", has_other_sign, g.node("Add", rest, rhs), rest)


@exports("floor_divide")
def floor_divide(g: GraphWriter, attrs: Attrs, lhs: GraphValue, rhs: GraphValue) -> Any:
    quotient = g.node("Div", lhs, rhs)
    if lhs.is_float:
        return g.node("Floor", quotient)
    is_inexact = g.node("Not", g.test("Equal", g.node("Mul", quotient, rhs), lhs))
    is_negative = g.node("Xor", g.test("Less", lhs, 0), g.test("Less", rhs, 0))
    return g.node("Sub", quotient, g.cast(g.node("And", is_inexact, is_negative), lhs.dtype))


def _shift(direction: str, g: GraphWriter, attrs: Attrs, x: GraphValue, count: GraphValue) -> Any:
    """BitShift is for unsigned integers. Flipping the bits of a negative number keeps its sign in a right shift."""
    unsigned = "uint64" if x.dtype.endswith("64") else "uint32"

    def shifted(value: GraphValue) -> GraphValue:
        return g.cast(
            g.node("BitShift", g.cast(value, unsigned), g.cast(count, unsigned), direction=direction), x.dtype
        )

    if direction == "LEFT" or x.dtype.startswith("u"):
        return shifted(x)
    flip = g.node("Neg", g.cast(g.test("Less", x, 0), x.dtype))
    return g.node("BitwiseXor", shifted(g.node("BitwiseXor", x, flip)), flip)


exports("left_shift")(partial(_shift, "LEFT"))
exports("right_shift")(partial(_shift, "RIGHT"))


@exports("cast")
def cast(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    return g.node("Cast", x, gives=[attrs.dtype], **cast_attributes(attrs.dtype))


@exports("cast_like")
def cast_like(g: GraphWriter, attrs: Attrs, x: GraphValue, like: GraphValue) -> Any:
    return g.node("CastLike", x, like, gives=[like.dtype], saturate=0 if like.dtype.startswith("float8") else None)


@exports("reinterpret")
def reinterpret(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    if not (is_float(attrs.dtype) or x.is_float) or attrs.dtype == x.dtype:  # Between integers, a cast keeps the bits.
        return x
    return g.node("BitCast", x, to=ELEMENT_CODES[attrs.dtype], gives=[attrs.dtype])


@exports("clip")
def clip(g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    bounds = np.array([attrs.a_min, max(attrs.a_min, attrs.a_max)])  # Where they cross, Relay gives the lower.
    with np.errstate(all="ignore"):
        return g.node("Clip", x, *(bounds if x.dtype == UNKNOWN_DTYPE else convert(bounds, x.dtype)).tolist())


@exports("where")
def where(g: GraphWriter, attrs: Attrs, condition: GraphValue, x: GraphValue, y: GraphValue) -> Any:
    return g.node("Where", g.cast(condition, "bool"), x, y)


def _reduce(op_type: str, g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    axes = attrs.axis if not attrs.exclude or attrs.axis is None else reduced_axes(attrs.axis, True, x.rank)
    if axes == ():
        return x
    if axes and x.type.shape is not None:  # ONNX Runtime mistakes a negative axis of an empty tensor.
        axes = [axis % x.rank for axis in axes]
    if op_type == "ReduceMean" and x.dtype != UNKNOWN_DTYPE and not x.is_float:
        sizes = g.sizes(x)
        count = g.reshape(g.vector([product(sizes[axis] for axis in axes or range(x.rank))]), [])
        return g.node("Div", g.cast(_reduce("ReduceSum", g, attrs, x), "int64"), g.node("Max", count, 1))
    if x.dtype == "bool":
        return _reduce_bools(g, op_type == "ReduceMin", x, axes and list(axes), keepdims=attrs.keepdims)
    return g.node(op_type, x, axes and list(axes), keepdims=attrs.keepdims)


def _reduce_bools(g: GraphWriter, is_all: bool, x: GraphValue, axes: Any, **options: Any) -> Any:
    """By counting, which is also right for no elements."""
    total = g.node("ReduceSum", g.cast(g.node("Not", x) if is_all else x, "int64"), axes, **options)
    return g.test("Equal" if is_all else "Greater", total, 0)


for _name in ("sum", "mean", "prod", "max", "min"):
    exports(_name)(partial(_reduce, f"Reduce{_name.title()}"))
exports("all")(partial(_reduce, "ReduceMin"))
exports("any")(partial(_reduce, "ReduceMax"))


@exports("dyn.reduce")
def dyn_reduce(g: GraphWriter, attrs: Attrs, x: GraphValue, axes: GraphValue) -> Any:
    options = {"keepdims": attrs.keepdims, "noop_with_empty_axes": not attrs.empty_is_all}
    if x.dtype == "bool":
        return _reduce_bools(g, attrs.kind == "min", x, index_vector(g, axes), **options)
    return g.node(f"Reduce{attrs.kind.title()}", x, index_vector(g, axes), **options)


def index_vector(g: GraphWriter, value: GraphValue) -> Any:
    """As the int64 vector that ONNX wants for shapes, axes and bounds."""
    wide = g.cast(value, "int64")
    return g.node("Reshape", wide, [-1]) if value.type.shape is not None and value.rank != 1 else wide


@exports("variance")
def variance(g: GraphWriter, attrs: Attrs, x: GraphValue, mean: GraphValue) -> Any:
    x = g.widened(x)
    centred = g.op("subtract", x, g.widened(mean))
    squares, over = (
        g.op("multiply", centred, centred),
        {key: getattr(attrs, key) for key in ("axis", "keepdims", "exclude")},
    )
    if not attrs.unbiased:
        return g.op("mean", squares, **over)
    sizes = g.sizes(x)
    count = product(sizes[axis] for axis in reduced_axes(attrs.axis, attrs.exclude, x.rank))
    return g.node("Div", g.op("sum", squares, **over), g.cast(g.reshape(g.vector([count - 1]), []), x.dtype))


def _arg_reduce(op_type: str, g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    node = partial(g.node, op_type, gives=["int64"], select_last_index=attrs.select_last_index)
    if attrs.axis is not None and len(attrs.axis) == 1 and not attrs.exclude:
        return node(x, axis=attrs.axis[0], keepdims=attrs.keepdims)
    axes, sizes = reduced_axes(attrs.axis, attrs.exclude, x.rank), g.sizes(x)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    rows = g.reshape(
        g.transpose(x, [*kept, *axes]), [*(sizes[each] for each in kept), product(sizes[each] for each in axes)]
    )
    found = node(rows, axis=len(kept), keepdims=0)
    return g.node("Unsqueeze", found, list(axes)) if attrs.keepdims and axes else found


exports("argmax")(partial(_arg_reduce, "ArgMax"))
exports("argmin")(partial(_arg_reduce, "ArgMin"))


def _running(op_type: str, g: GraphWriter, attrs: Attrs, x: GraphValue) -> Any:
    x = g.cast(g.node("Reshape", x, [-1]) if attrs.axis is None else x, g.result.dtype)
    return g.node(op_type, x, g.constant(attrs.axis or 0, "int64"), exclusive=attrs.exclusive)


exports("cumsum")(partial(_running, "CumSum"))
exports("cumprod")(partial(_running, "CumProd"))


@exports("dyn.cumulative")
def cumulative(g: GraphWriter, attrs: Attrs, x: GraphValue, axis: GraphValue) -> Any:
    along = g.reshape(g.cast(axis, "int64"), [])
    return g.node(f"Cum{attrs.kind.title()}", x, along, exclusive=attrs.exclusive, reverse=attrs.reverse)


def _random(op_type: str, g: GraphWriter, attrs: Attrs, shape: GraphValue, *iteration: GraphValue) -> Any:
    """An ONNX node draws anew in each iteration by itself."""
    like = g.node("ConstantOfShape", index_vector(g, shape), gives=["float32"])
    return g.node(op_type, like, gives=[attrs.dtype], **attrs.as_dict() | {"dtype": ELEMENT_CODES[attrs.dtype]})


exports("random_normal")(partial(_random, "RandomNormalLike"))
exports("random_uniform")(partial(_random, "RandomUniformLike"))

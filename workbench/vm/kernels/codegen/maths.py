"""Conversions, and vector versions of the functions that libm computes one element at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from workbench.numerics.dtypes import is_float
from workbench.vm.kernels.codegen.values import ITEMSIZE, Value, is_signed, llvm_type

# Near-minimax fits, lowest power first. The ratios are polynomials in x², to be multiplied by x.
_EXP_SERIES = (1, 1, 0.5, 0.16666577, 0.0416665546, 0.00836317763, 0.00139261818)
_ERF_NUMERATOR = (1.12837915, 0.190406962, 0.0527487933, 0.00376563943, 0.000284883441, 2.05008621e-06)
_ERF_DENOMINATOR = (1, 0.502076517, 0.114109321, 0.0149692615, 0.00116254135, 3.80917414e-05)
_TANH_NUMERATOR = (1, 0.133797196, 0.00349403644, 2.05835101e-05, 1.33191078e-08)
_TANH_DENOMINATOR = (1, 0.467130348, 0.0258710805, 0.000328309582, 7.76203498e-07)

# The first part has few enough bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
_ROUNDING_SHIFT = 1.5 * 2**23  # Adding it leaves a float32 with no fraction bits.
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


def libm(name: str, *operands: Value) -> Value:
    first = operands[0]
    code, function = first.code, name + "f" * (first.dtype == "float32")
    result = first
    for lane in range(first.lanes):
        scalar = code.call(function, first.dtype, 1, [operand.lane(lane) for operand in operands])
        if first.lanes == 1:
            return scalar
        result = code.value(first.dtype, first.lanes, f"insertelement {result}, {scalar}, i32 {lane}")
    return result


def exp(x: Value) -> Value:
    if x.dtype != "float32":
        return libm("exp", x)
    # Masked attention scores land here, and computing an underflow is slow on some processors.
    vanishes = x < -104
    x = x.at_most(89).unless(vanishes, 0)
    shifted = x.multiply_add(1 / math.log(2), _ROUNDING_SHIFT)
    exponent = shifted - _ROUNDING_SHIFT
    rest = exponent.multiply_add(-_LN2_LOW, exponent.multiply_add(-_LN2_HIGH, x))
    whole = shifted.bits_as("int32") - int(np.float32(_ROUNDING_SHIFT).view(np.int32))
    half = whole >> 1  # Two factors reach both subnormal results and infinity.
    return (_polynomial(rest, _EXP_SERIES) * _power_of_two(half) * _power_of_two(whole - half)).unless(vanishes, 0)


def exp_of_negative(x: Value) -> Value:
    """Quicker than `exp`, for numbers that are not positive."""
    if x.dtype != "float32":
        return libm("exp", x)
    vanishes = x < -104
    x = x.unless(vanishes, 0)
    shift = _ROUNDING_SHIFT + _EXPONENT_BIAS + 64  # The power is too large by 2**64, so that it is never subnormal.
    shifted = x.multiply_add(1 / math.log(2), shift)
    exponent = shifted - shift
    rest = exponent.multiply_add(-_LN2_LOW, exponent.multiply_add(-_LN2_HIGH, x))
    power = (shifted.bits_as("int32") << _MANTISSA_BITS).bits_as("float32")
    return (_polynomial(rest, [each * 2.0**-64 for each in _EXP_SERIES]) * power).unless(vanishes, 0)


def sigmoid(x: Value) -> Value:
    small = exp_of_negative(-x.intrinsic("fabs"))  # The other sign would overflow where the result is tiny.
    return small.where(x < 0, 1) / (small + 1)


def log(x: Value) -> Value:
    if x.dtype != "float32":
        return libm("log", x)
    subnormal = x < 2.0**-126
    bits = x.unless(subnormal, x * 2.0**_MANTISSA_BITS).bits_as("int32")
    whole = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> _MANTISSA_BITS
    mantissa = (bits - (whole << _MANTISSA_BITS)).bits_as("float32")
    exponent = whole.unless(subnormal, whole - _MANTISSA_BITS).convert("sitofp", "float32")
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / odd for odd in (1, 3, 5, 7, 9)]) * ratio
    result = exponent.multiply_add(_LN2_HIGH, exponent.multiply_add(_LN2_LOW, series))
    return result.where(x < math.inf, x).unless(x.equals(0), -math.inf).unless(x < 0, math.nan)


def erf(x: Value) -> Value:
    return _saturating(x, 3.92, _ERF_NUMERATOR, _ERF_DENOMINATOR) if x.dtype == "float32" else libm("erf", x)


def tanh(x: Value) -> Value:
    return _saturating(x, 9.02, _TANH_NUMERATOR, _TANH_DENOMINATOR) if x.dtype == "float32" else libm("tanh", x)


def round_bfloat16(x: Value) -> Value:
    bits = x.bits_as("uint32")
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).bits_as("float32").unless(x.differs(x), x)


def maximum(left: Value, right: Value) -> Value:
    """A NaN on either side wins, as in NumPy."""
    larger = left.at_least(right)
    return larger.unless(right.differs(right), right) if is_float(left.dtype) else larger


def minimum(left: Value, right: Value) -> Value:
    smaller = left.at_most(right)
    return smaller.unless(right.differs(right), right) if is_float(left.dtype) else smaller


def across_lanes(value: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while value.lanes > 2:
        half = value.lanes // 2
        value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
    return combine(value.lane(0), value.lane(1)) if value.lanes == 2 else value


def cast(value: Value, dtype: str) -> Value:
    source = value.dtype
    if source == dtype:
        return value
    if source == "float16":
        return cast(_from_half(value), dtype)
    if dtype == "float16":
        return _to_half(_narrow_to_odd(value) if source == "float64" else cast(value, "float32"))
    if dtype == "bool":
        return value.differs(0)
    if is_float(source) and is_float(dtype):
        return value.convert("fpext" if dtype == "float64" else "fptrunc", dtype)
    if is_float(source):
        return _float_to_integer(value, dtype)
    if is_float(dtype):
        return value.convert("sitofp" if is_signed(source) else "uitofp", dtype)
    if source == "bool" or ITEMSIZE[dtype] > ITEMSIZE[source]:
        return value.convert("sext" if is_signed(source) else "zext", dtype)
    return value.convert("trunc" if ITEMSIZE[dtype] < ITEMSIZE[source] else "bitcast", dtype)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS).bits_as("float32")


def _saturating(x: Value, limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Value:
    """An odd function that rounds to ±1 from `limit` on."""
    size = x.intrinsic("fabs")
    square = size * size
    ratio = size * _polynomial(square, numerator) / _polynomial(square, denominator)
    return ratio.at_most(1).unless(size >= limit, 1).intrinsic("copysign", x)


def _float_to_integer(value: Value, dtype: str) -> Value:
    """A saturating cast, which gives 0 for NaN."""
    if ITEMSIZE[dtype] <= 2:  # LLVM's own saturation takes a vector apart.
        limits = np.iinfo(dtype)
        clamped = value.unless(value.differs(value), 0).at_least(limits.min).at_most(limits.max)
        return clamped.convert("fptosi", "int32").convert("trunc", dtype)
    like = value.code.constant(0, dtype, value.lanes)
    name = f"llvm.{'fptosi' if is_signed(dtype) else 'fptoui'}.sat.{like.suffix}.{value.suffix}"
    return value.code.call(name, dtype, value.lanes, [value])


def _from_half(half: Value) -> Value:
    if half.code.target.converts_half:
        halves = half.type.replace("i16", "half")
        native = half.code.assign(f"bitcast {half} to {halves}")
        return half.code.value("float32", half.lanes, f"fpext {halves} {native} to {llvm_type('float32', half.lanes)}")
    bits = half.convert("zext", "uint32")
    magnitude = (bits & 0x7FFF) << 13
    finite = (magnitude.bits_as("float32") * 2.0**112).bits_as("uint32")
    special = (bits & 0x7C00).equals(0x7C00)
    return (finite.unless(special, magnitude | 0x7F800000) | ((bits & 0x8000) << 16)).bits_as("float32")


def _to_half(value: Value) -> Value:
    if value.code.target.converts_half:
        halves, words = value.type.replace("float", "half"), llvm_type("float16", value.lanes)
        native = value.code.assign(f"fptrunc {value} to {halves}")
        return value.code.value("float16", value.lanes, f"bitcast {halves} {native} to {words}")
    size = value.intrinsic("fabs")
    bits = size.bits_as("uint32")
    ties_to_even = ((bits >> 13) & 1) + 0xFFF
    normal = (bits - (112 << _MANTISSA_BITS) + ties_to_even) >> 13
    subnormal = (size + 0.5).bits_as("uint32") - 0x3F000000  # The addition does the shifting and rounding.
    result = normal.unless(size < 2.0**-14, subnormal).unless(size >= 65520, 0x7C00).unless(size.differs(size), 0x7E00)
    return (result | ((value.bits_as("uint32") >> 16) & 0x8000)).convert("trunc", "float16")


def _narrow_to_odd(value: Value) -> Value:
    """A float32 that rounds to the same float16 as the float64 does, which rounding to nearest twice would not."""
    dropped = 2**29 - 1
    bits = value.bits_as("uint64")
    sticky = (bits & ~dropped).unless((bits & dropped).differs(0), (bits & ~dropped) | (dropped + 1))
    return sticky.bits_as("float64").convert("fptrunc", "float32")

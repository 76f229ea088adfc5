"""The code of each elementwise operator, by name, for every dtype."""

import functools
import operator
from collections.abc import Callable, Sequence

from workbench.numerics.dtypes import is_float
from workbench.vm.kernels.codegen import maths
from workbench.vm.kernels.codegen.values import ITEMSIZE, Value, is_signed
from workbench.vm.plan import Status

Emitter = Callable[..., Value]


def _sign(x: Value) -> Value:
    return x.unless(x.equals(0), 0).unless(x > 0, 1).unless(x < 0, -1)


def _differs_in_sign(remainder: Value, divisor: Value) -> Value:
    return remainder.differs(0) & ((remainder < 0) ^ (divisor < 0))


def _float_floor_mod(x: Value, y: Value) -> Value:
    remainder = maths.libm("fmod", x, y)
    zero = x.like(0).intrinsic("copysign", y)
    return remainder.unless(_differs_in_sign(remainder, y), remainder + y).unless(remainder.equals(0), zero)


def _quotient(x: Value, y: Value) -> Value:
    """The lowest integer over -1 traps in hardware, and wraps in NumPy."""
    if not is_signed(x.dtype):
        return x / y
    return (x / y.unless(y.equals(-1), 1)).unless(y.equals(-1), -x)


def _remainder(x: Value, y: Value) -> Value:
    return x - _quotient(x, y) * y


def _floor_quotient(x: Value, y: Value) -> Value:
    quotient = _quotient(x, y)
    return quotient.unless(_differs_in_sign(x - quotient * y, y), quotient - 1)


def _integer_power(base: Value, exponent: Value) -> Value:
    """A negative exponent gives the truncated reciprocal."""
    result, square = base.like(1), base
    for bit in range(8 * ITEMSIZE[base.dtype]):
        result = result.unless(((exponent >> bit) & 1).differs(0), result * square)
        square = square * square
    return result.unless((exponent < 0) & base.differs(1) & base.differs(-1), 0)


def _shifts_out(x: Value, count: Value) -> Value:
    return (count < 0) | (count >= 8 * ITEMSIZE[x.dtype])


def _right_shift(x: Value, count: Value) -> Value:
    return (x >> count).unless(_shifts_out(x, count), x.like(0).unless(x < 0, -1))


def _checked_index(index: Value, length: Value) -> Value:
    index.code.fail_if((index < -length) | (index >= length), Status.INDEX_OUT_OF_RANGE)
    return index.unless(index < 0, index + length)


_LIBM = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "log1p", "expm1")
_ANY: dict[str, Emitter] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "maximum": maths.maximum,
    "minimum": maths.minimum,
    "at_least": Value.at_least,
    "at_most": Value.at_most,
    "sign": _sign,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_LOGIC: dict[str, Emitter] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert}
_BITWISE = {f"{kind}_{name}": emitter for kind in ("bitwise", "logical") for name, emitter in _LOGIC.items()}
_FLOAT: dict[str, Emitter] = _ANY | {
    "divide": operator.truediv,
    "mod": lambda x, y: maths.libm("fmod", x, y),
    "floor_mod": _float_floor_mod,
    "power": lambda x, y: maths.libm("pow", x, y),
    "abs": lambda x: x.intrinsic("fabs"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "trunc": lambda x: x.intrinsic("trunc"),
    "round": lambda x: x.intrinsic("round"),
    "exp": maths.exp,
    "log": maths.log,
    "erf": maths.erf,
    "tanh": maths.tanh,
    "sigmoid": maths.sigmoid,
    "packed.round_bfloat16": maths.round_bfloat16,
    "round_even": lambda x: x.intrinsic("rint"),
    **{name: functools.partial(maths.libm, name) for name in _LIBM},
    "isnan": lambda x: x.differs(x),
    "isinf": lambda x: x.intrinsic("fabs").equals(float("inf")),
}
_DIVISIONS: dict[str, Emitter] = {
    "divide": _quotient,
    "mod": _remainder,
    "floor_divide": _floor_quotient,
    "floor_mod": lambda x, y: x - _floor_quotient(x, y) * y,
}
_INTEGER: dict[str, Emitter] = (
    _ANY
    | _BITWISE
    | _DIVISIONS
    | {
        "abs": lambda x: x.unless(x < 0, -x),
        "power": _integer_power,
        "checked_index": _checked_index,
        "left_shift": lambda x, count: (x << count).unless(_shifts_out(x, count), 0),
        "right_shift": _right_shift,
        **dict.fromkeys(("floor", "ceil", "trunc", "round"), lambda x: x),
    }
)
_SCALAR_ONLY = frozenset({"mod", "floor_mod", "power", *_LIBM})
_POLYNOMIALS = frozenset({"exp", "log", "erf", "tanh", "sigmoid"})


def _emitters(dtype: str) -> dict[str, Emitter]:
    return _FLOAT if is_float(dtype) else _ANY | _BITWISE if dtype == "bool" else _INTEGER


def names() -> set[str]:
    return {*_FLOAT, *_INTEGER}


def supports(name: str, dtype: str) -> bool:
    return name in ("cast", "where") or name in _emitters(dtype)


def may_fail(name: str, dtype: str) -> bool:
    return name == "checked_index" or (name in _DIVISIONS and not is_float(dtype))


def vectorises(name: str, dtype: str) -> bool:
    """False where the code would only take a vector apart, to call libm, or could fail on a lane that is masked off."""
    if is_float(dtype):
        return name not in _SCALAR_ONLY and not (dtype == "float64" and name in _POLYNOMIALS)
    return name != "power" and not may_fail(name, dtype)


def cycles(name: str, dtype: str) -> int:
    """A rough cost for one vector, or for one element where the operator does not vectorise."""
    return 20 if name in _POLYNOMIALS or not vectorises(name, dtype) else 1


def apply(name: str, dtype: str, operands: Sequence[Value]) -> Value:
    """Compute one operator, whose result has type `dtype`."""
    if name == "cast":
        return maths.cast(operands[0], dtype)
    if name == "where":
        return operands[1].where(maths.cast(operands[0], "bool"), operands[2])
    # As in NumPy, float16 is computed in float32 and rounded after every operator.
    operands = [maths.cast(value, "float32") if value.dtype == "float16" else value for value in operands]
    if name in _DIVISIONS and not is_float(dtype):
        operands[0].code.fail_if(operands[1].equals(0), Status.DIVISION_BY_ZERO)
    return maths.cast(_emitters(operands[0].dtype)[name](*operands), dtype)

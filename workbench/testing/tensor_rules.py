"""Random operator calls that give a tensor of a wanted type.

Results must be comparable across executors and passes. So no call can fail, floats stay of moderate size, and a
float that may have been rounded never decides a comparison or an integer.
"""

import math
from collections.abc import Callable, Sequence
from random import Random

import numpy as np

from workbench import op
from workbench.ir import ANY, Expr, If, Let, TensorType, Tuple, Var, const

DTYPES = ("float32", "float32", "float32", "int32", "int32", "bool", "float64", "int64", "int8", "uint8")
SHAPES = ((), (), (), (3,), (3,), (2, 3), (3, 2), (6,), (1, 2, 3))
INT, BOOL = TensorType((), "int32"), TensorType((), "bool")
VECTOR = TensorType((ANY,), "float32")

_UNARY = {
    "f": ("negative", "abs", "tanh", "sigmoid", "erf", "copy"),
    "i": ("negative", "abs", "sign", "bitwise_not"),
    "u": ("bitwise_not", "copy"),
    "b": ("logical_not",),
}
_BINARY = {
    "f": ("add", "add", "subtract", "maximum", "minimum"),
    "i": ("add", "add", "subtract", "multiply", "maximum", "minimum", "bitwise_xor"),
    "u": ("add", "subtract", "multiply", "bitwise_and", "bitwise_or"),
    "b": ("logical_and", "logical_or", "logical_xor"),
}
_REDUCTIONS = {"f": ("sum", "mean", "max"), "i": ("sum", "min", "prod"), "u": ("max",), "b": ("all", "any")}
_COMPARISONS = ("less", "less_equal", "greater", "equal", "not_equal")


def random_constant(rng: Random, shape: Sequence[int], dtype: str) -> Expr:
    """Often 0 or 1, which simplifications look for."""
    choices = {"f": (0, 1, 1, -1, 2, 0.5, -1.25, 0.1), "i": (0, 1, 1, -1, 2, 3, -5), "u": (0, 1, 2, 200), "b": (0, 1)}
    return const(np.reshape(rng.choices(choices[np.dtype(dtype).kind], k=math.prod(shape)), shape), dtype)


class TensorRules:
    """`operand(type)` makes a smaller expression, and `inputs` are the tensors in reach that nothing has rounded."""

    def __init__(
        self, rng: Random, wanted: TensorType, operand: Callable[[TensorType], Expr], inputs: Sequence[Var]
    ) -> None:
        self._rng, self._wanted, self._operand, self._inputs = rng, wanted, operand, inputs
        self._kind = np.dtype(wanted.dtype).kind
        self._shape = wanted.concrete_shape if wanted.is_static else ()

    def call(self, has_vectors: bool, may_branch: bool) -> Expr:
        """With `has_vectors`, operands may be of the type `VECTOR`."""
        rules = [self._unary, self._binary, self._binary, self._binary]
        if self._kind == "f":
            rules += [self._product, self._clip]
        if self._wanted == VECTOR:
            return self._rng.choice([*rules, self._longer, self._longer, self._range])()
        rules += [self._reduction, self._selection, self._cast]
        rules += [self._movement, self._movement, self._joined] if self._shape else [self._element]
        if self._kind == "b":
            rules += [self._comparison] * 6
        elif self._kind != "f":
            rules += [self._division, self._guarded_division if may_branch else self._division]
        elif len(self._shape) == 2:
            rules += [self._dense, self._dense, self._normalised]
        if has_vectors and self._wanted in (INT, TensorType((), "float32")):
            rules += [self._vector_summary] * 3
        return self._rng.choice(rules)()

    def _like(self, shape: Sequence[int] | None = None, dtype: str | None = None) -> Expr:
        return self._operand(TensorType(self._wanted.shape if shape is None else shape, dtype or self._wanted.dtype))

    def _narrower_shape(self) -> tuple[int, ...]:
        return self._shape[self._rng.choice([0, self._rng.randint(0, len(self._shape))]) :]

    def _apply(self, names: Sequence[str], *args: Expr, **attrs: object) -> Expr:
        return op.get(self._rng.choice(names))(*args, **attrs)

    def _unary(self) -> Expr:
        return self._apply(_UNARY[self._kind] + ("nn.relu",) * (self._kind == "f"), self._like())

    def _binary(self) -> Expr:
        operands = [self._like(), self._like(self._narrower_shape())]
        return self._apply(_BINARY[self._kind], *self._rng.sample(operands, 2))

    def _product(self) -> Expr:
        shape = self._narrower_shape()
        if self._rng.random() < 0.5:
            return self._like() * random_constant(self._rng, shape, self._wanted.dtype)
        return self._like() * self._apply(("tanh", "sigmoid"), self._like(shape))

    def _clip(self) -> Expr:
        return self._apply(["clip"], self._like(), a_min=-1.5, a_max=self._rng.choice((2.0, math.inf)))

    def _division(self) -> Expr:
        divisor = const(self._rng.randint(1, 5), self._wanted.dtype)
        return self._apply(("divide", "mod", "floor_divide", "floor_mod"), self._like(), divisor)

    def _guarded_division(self) -> Expr:
        """It fails if a pass moves it out of its branch."""
        dtype, divisor = self._wanted.dtype, Var("divisor")
        value = op.floor_mod(self._like(()), const(3, dtype))
        return Let(divisor, value, If(op.equal(divisor, const(0, dtype)), self._like(), self._like() / divisor))

    def _comparison(self) -> Expr:
        exact = [each for each in self._inputs if each.type_annotation == TensorType(self._shape, "float32")]
        if exact and self._rng.random() < 0.5:
            return self._apply(_COMPARISONS[:3], self._rng.choice(exact), random_constant(self._rng, (), "float32"))
        dtype = self._rng.choice(("int32", "int32", "int64", "uint8"))
        return self._apply(_COMPARISONS, self._like(dtype=dtype), self._like(self._narrower_shape(), dtype))

    def _selection(self) -> Expr:
        return self._apply(["where"], self._like(dtype="bool"), self._like(), self._like())

    def _cast(self) -> Expr:
        source = self._rng.choice([each for each in DTYPES if self._kind == "f" or "float" not in each])
        value = self._like(dtype=source)
        if self._kind == "f" and "int" in source:
            value = op.mod(value, const(5, source))
        return value.astype(self._wanted.dtype)

    def _reduction(self) -> Expr:
        if len(self._shape) > 2:
            return self._unary()
        axis = self._rng.randint(0, len(self._shape))
        wider = (*self._shape[:axis], self._rng.choice((2, 3)), *self._shape[axis:])
        return self._apply(_REDUCTIONS[self._kind], self._like(wider), axis=axis)

    def _element(self) -> Expr:
        return self._apply(["take"], self._like((3,)), self._operand(INT), mode=self._rng.choice(("clip", "wrap")))

    def _movement(self) -> Expr:
        shape = self._shape
        match self._rng.randrange(4):
            case 0:
                return self._apply(["transpose"], self._like(shape[::-1]), axes=None)
            case 1:
                return self._apply(["reshape"], self._like((math.prod(shape),)), newshape=shape)
            case 2:
                return self._apply(["broadcast_to"], self._like(shape[1:]), shape=shape)
        return self._apply(["reverse"], self._like(), axis=0)

    def _joined(self) -> Expr:
        rows, *rest = self._shape
        if rows == 1:
            return self._apply(["split"], self._like((2, *rest)), indices_or_sections=2)[self._rng.randrange(2)]
        return self._apply(["concatenate"], Tuple([self._like((1, *rest)), self._like((rows - 1, *rest))]), axis=0)

    def _dense(self) -> Expr:
        (rows, units), dtype = self._shape, self._wanted.dtype
        product = op.nn.dense(self._like((rows, 3)), random_constant(self._rng, (units, 3), dtype), units=units)
        return self._apply(["nn.bias_add"], product, random_constant(self._rng, (units,), dtype))

    def _normalised(self) -> Expr:
        shape, dtype = self._shape[1:], self._wanted.dtype
        if self._rng.random() < 0.5:
            return self._apply(["nn.softmax"], self._like())
        statistics = [random_constant(self._rng, shape, dtype) for _ in range(3)]
        return self._apply(["nn.batch_norm"], self._like(), *statistics, const(np.full(shape, 2), dtype))[0]

    def _longer(self) -> Expr:
        return self._apply(["concatenate"], Tuple([self._like(), self._like((3,))]), axis=0)

    def _range(self) -> Expr:
        return op.arange(const(0), self._length(), const(1), "int32").astype("float32") * const(0.125)  # type: ignore[no-any-return]

    def _length(self) -> Expr:
        return self._apply(["take"], op.shape_of(self._operand(VECTOR), "int32"), const(0))

    def _vector_summary(self) -> Expr:
        return self._length() if self._wanted == INT else self._apply(_REDUCTIONS["f"], self._operand(VECTOR))

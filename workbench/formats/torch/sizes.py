"""Symbolic numbers, as expressions that compute them from the shapes of the inputs."""

from functools import reduce
from typing import Any

import numpy as np
import torch

from workbench.errors import FormatError
from workbench.formats.onnx.converters.build import call, cast, dtype_of, size_of
from workbench.formats.torch import private
from workbench.ir import Constant, Expr, building_from

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# By the name of SymPy's class, or of PyTorch's.
_OPERATORS = {
    **{"Add": "add", "Mul": "multiply", "Max": "maximum", "Min": "minimum", "Abs": "abs"},
    **{"FloorDiv": "floor_divide", "CleanDiv": "floor_divide", "Mod": "floor_mod", "PythonMod": "floor_mod"},
    **{"Equality": "equal", "Unequality": "not_equal", "StrictLessThan": "less", "LessThan": "less_equal"},
    **{"StrictGreaterThan": "greater", "GreaterThan": "greater_equal", "Pow": "power", "PowByNatural": "power"},
    **{"And": "logical_and", "Or": "logical_or", "Not": "logical_not"},
}
_ON_FLOATS = {"IntTrueDiv": "divide", "FloatTrueDiv": "divide", "FloatPow": "power", "OpaqueUnaryFn_sqrt": "sqrt"}
_ON_FLOATS |= {"ToFloat": "copy", "TruncToFloat": "trunc"}
_ROUNDINGS = {"TruncToInt": "trunc", "FloorToInt": "floor", "CeilToInt": "ceil", "RoundToInt": "round_even"}


class Sizes:
    def __init__(self) -> None:
        self._known: dict[Any, Expr] = {}

    def learn(self, number: Any, value: Expr) -> None:
        """Record that `value` computes `number`. If that is `a * symbol + b`, the symbol is solved for too."""
        if not isinstance(number, SYMBOLIC) or isinstance(expr := private.formula(number), int):
            return
        if all(symbol in self._known for symbol in expr.free_symbols):
            return
        self._known[expr] = value
        if isinstance(number, torch.SymBool):  # It is `Eq(u0, 1)`.
            self._known.update(dict.fromkeys(expr.free_symbols, cast(value, "int64")))
        elif isinstance(number, torch.SymInt) and not expr.is_Symbol:
            offset, rest = expr.as_coeff_Add()
            scale, symbol = rest.as_coeff_Mul()
            if symbol.is_Symbol:
                self._known[symbol] = call("floor_divide", call("subtract", value, int(offset)), int(scale))

    def learn_shape(self, tensor: Any, value: Expr) -> None:
        with building_from(None):
            for axis, size in enumerate(tensor.shape):
                if not isinstance(private.formula(size), int):
                    self.learn(size, size_of(value, axis))

    def operand(self, number: Any) -> Any:
        """A Python number if it is one, and otherwise a scalar expression."""
        expr = private.formula(number)
        if isinstance(expr, bool | int | float):
            return expr
        with building_from(None):
            found = self._expression(expr)
        return found.data.item() if isinstance(found, Constant) else found

    def _expression(self, expr: Any) -> Expr:
        if expr not in self._known:
            self._known[expr] = self._made(expr)
        return self._known[expr]

    def _made(self, expr: Any) -> Expr:
        kind = type(expr).__name__
        if kind in ("BooleanTrue", "BooleanFalse"):
            return Constant(np.array(bool(expr)))
        if expr.is_Number:
            return Constant(np.array(int(expr), np.int64) if expr.is_Integer else np.array(float(expr)))
        name = _OPERATORS.get(kind) or _ON_FLOATS.get(kind) or _ROUNDINGS.get(kind)
        if name is None:
            raise FormatError(f"the size {expr} cannot be computed from the inputs")
        parts = list(map(self._expression, expr.args))
        if kind not in _OPERATORS or any(dtype_of(each) == "float64" for each in parts):
            parts = [cast(each, "float64") for each in parts]
        found = call(name, *parts) if len(parts) == 1 else reduce(lambda left, right: call(name, left, right), parts)
        return cast(found, "int64") if kind in _ROUNDINGS else found

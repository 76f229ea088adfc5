"""A dimension is an integer, `?`, or a polynomial over named sizes. All three do arithmetic together."""

import json
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any as AnyValue

from workbench.errors import WorkbenchError
from workbench.ir.node import Node, node

_LONGEST_FORMULA = 200  # Characters. A longer formula tells a reader nothing, and can grow without bound.


class DynamicDim(Node):
    """A size that is not a known integer."""

    def __add__(self, other: "Dim") -> "Dim":
        return _combine(_add, self, other)

    def __mul__(self, other: "Dim") -> "Dim":
        return 0 if other == 0 else _combine(_multiply, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        return _combine(_divide, self, other)

    def __rfloordiv__(self, other: "Dim") -> "Dim":
        return _combine(_divide, other, self)

    def __mod__(self, other: "Dim") -> "Dim":
        return self - self // other * other

    def __rmod__(self, other: "Dim") -> "Dim":
        return other - other // self * self

    def __repr__(self) -> str:
        return str(self)


Dim = int | DynamicDim


@node("relay.Any", by_value=True)
class Any(DynamicDim):
    """An unknown dimension, written `?`. Two of them need not be equal."""

    def __str__(self) -> str:
        return "?"


ANY = Any()

# A factor is a name, or an operation that a polynomial cannot express: ("//" | "min" | "max", left, right).
_Factor = str | tuple[str, Dim, Dim]
_Terms = dict[tuple[_Factor, ...], int]


@node("relay.SymbolicDim", by_value=True)
class SymbolicDim(DynamicDim):
    """A sum of products of factors, kept in one canonical order so that equal formulas compare equal."""

    terms: tuple[tuple[tuple[_Factor, ...], int], ...]

    @property
    def name(self) -> str | None:
        """The name, if this is a bare name."""
        factor = _sole_factor(self)
        return factor if isinstance(factor, str) else None

    def __str__(self) -> str:
        text = ""
        for factors, coefficient in self.terms:
            parts = [str(abs(coefficient))] if abs(coefficient) != 1 or not factors else []
            is_alone = len(self.terms) == len(factors) == coefficient == 1
            parts += [_factor_text(factor, is_alone) for factor in factors]
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + "*".join(parts)
        return text


def named_dim(name: str) -> SymbolicDim:
    return SymbolicDim((((name,), 1),))


def as_dim(value: AnyValue) -> Dim:
    """An integer, a name, or `"?"` or None for an unknown size."""
    if isinstance(value, DynamicDim):
        return value
    if value is None or isinstance(value, str):
        return ANY if value in (None, "?") else named_dim(value)
    try:
        return operator.index(value)
    except TypeError:
        raise WorkbenchError(f"a dimension is an integer, a name or Any(), not {value!r}") from None


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim >= 0` for all sizes. False means "not shown"."""
    if isinstance(dim, Any):
        return False
    return all(count >= 0 and all(map(_is_nonnegative_factor, factors)) for factors, count in _terms(dim).items())


def dim_min(left: Dim, right: Dim) -> Dim:
    if is_nonnegative(right - left):
        return left
    return right if is_nonnegative(left - right) else _opaque("min", *sorted((left, right), key=str))


def dim_max(left: Dim, right: Dim) -> Dim:
    if is_nonnegative(left - right):
        return left
    return right if is_nonnegative(right - left) else _opaque("max", *sorted((left, right), key=str))


def is_capped(dim: Dim, by: Dim) -> bool:
    """Whether `dim` is `min(by, n)` for a positive integer n, as when a position table is cut to length."""
    factor = _sole_factor(dim)
    if not isinstance(factor, tuple) or factor[0] != "min":
        return False
    return by in factor[1:] and any(isinstance(bound, int) and bound > 0 for bound in factor[1:])


def dim_names(dim: Dim) -> list[str]:
    """The names in a dimension, each once."""
    names: list[str] = []
    for factors, _ in dim.terms if isinstance(dim, SymbolicDim) else ():
        for factor in factors:
            names += [factor] if isinstance(factor, str) else dim_names(factor[1]) + dim_names(factor[2])
    return list(dict.fromkeys(names))


def substitute_dim(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """`dim` with the names in `sizes` replaced."""
    if not isinstance(dim, SymbolicDim):
        return dim

    def value_of(factor: _Factor) -> Dim:
        if isinstance(factor, str):
            return sizes.get(factor, named_dim(factor))
        name, left, right = factor
        return _OPERATIONS[name](substitute_dim(left, sizes), substitute_dim(right, sizes))

    total: Dim = 0
    for factors, coefficient in dim.terms:
        total = total + coefficient * product(map(value_of, factors))
    return total


def _floor_divide(left: Dim, right: Dim) -> Dim:
    return ANY if right == 0 else left // right


_OPERATIONS: dict[str, Callable[[Dim, Dim], Dim]] = {"//": _floor_divide, "min": dim_min, "max": dim_max}


def _terms(dim: Dim) -> _Terms:
    return dict(dim.terms) if isinstance(dim, SymbolicDim) else {(): operator.index(dim)}  # type: ignore[arg-type]


def _from_terms(terms: _Terms) -> Dim:
    kept = sorted(((factors, count) for factors, count in terms.items() if count), key=_term_order)
    if not kept or not kept[0][0]:
        return kept[0][1] if kept else 0
    result = SymbolicDim(tuple(kept))
    return result if len(str(result)) <= _LONGEST_FORMULA else ANY


def _term_order(term: tuple[tuple[_Factor, ...], int]) -> tuple[int, str]:
    return -len(term[0]), str(term[0])


def _combine(operation: Callable[[Dim, Dim], Dim], left: Dim, right: Dim) -> Dim:
    return ANY if isinstance(left, Any) or isinstance(right, Any) else operation(left, right)


def _add(left: Dim, right: Dim) -> Dim:
    total = Counter(_terms(left))
    total.update(_terms(right))
    return _from_terms(total)


def _multiply(left: Dim, right: Dim) -> Dim:
    total: Counter[tuple[_Factor, ...]] = Counter()
    for left_factors, left_count in _terms(left).items():
        for right_factors, right_count in _terms(right).items():
            total[tuple(sorted(left_factors + right_factors, key=str))] += left_count * right_count
    return _from_terms(total)


def _divide(left: Dim, right: Dim) -> Dim:
    if right == 0:
        return ANY
    if left == right:
        return 1
    if len(_terms(right)) > 1:
        return _opaque("//", left, right)
    [(divisor_factors, divisor)] = _terms(right).items()
    quotient: _Terms = {}
    remainder: _Terms = {}
    for factors, count in _terms(left).items():
        if Counter(divisor_factors) <= Counter(factors) and (count % divisor == 0 or not factors):
            quotient[tuple(sorted((Counter(factors) - Counter(divisor_factors)).elements(), key=str))] = (
                count // divisor
            )
            count %= divisor
        remainder[factors] = count
    rest = _from_terms(remainder)
    if isinstance(rest, int) and (rest == 0 or isinstance(right, int)):
        return _from_terms(quotient)
    return _from_terms(quotient) + _divide_remainder(rest, right)


def _divide_remainder(rest: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, int) and divisor > 0 and isinstance(rest, SymbolicDim):
        common = math.gcd(divisor, *_terms(rest).values())
        if common > 1:
            return rest // common // (divisor // common)
        offset = _terms(rest).get((), 0)
        match _sole_factor(rest - offset):
            case ("//", inner, int(inner_divisor)) if inner_divisor > 0:  # Strided layers stay one division.
                return (inner + offset * inner_divisor) // (inner_divisor * divisor)
    return _opaque("//", rest, divisor)


def _opaque(name: str, left: Dim, right: Dim) -> Dim:
    return _combine(lambda a, b: _from_terms({((name, a, b),): 1}), left, right)


def _sole_factor(dim: Dim) -> _Factor | None:
    match dim:
        case SymbolicDim(terms=(((factor,), 1),)):
            return factor
    return None


def _is_nonnegative_factor(factor: _Factor) -> bool:
    if isinstance(factor, str):
        return True
    return (any if factor[0] == "max" else all)(map(is_nonnegative, factor[1:]))


def _factor_text(factor: _Factor, is_alone: bool) -> str:
    if isinstance(factor, str):
        is_plain = factor.isascii() and factor.isidentifier() and factor not in ("min", "max")
        return factor if is_plain else json.dumps(factor, ensure_ascii=False)
    name, left, right = factor
    if name != "//":
        return f"{name}({left}, {right})"
    # `//` would start a comment in Relay text.
    text = " / ".join(
        str(side) if isinstance(side, int) or isinstance(_sole_factor(side), str) else f"({side})"
        for side in (left, right)
    )
    return text if is_alone else f"({text})"

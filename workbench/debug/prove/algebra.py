"""Floats as real numbers: a tensor is a sum of monomials, whose coefficients are compared up to their rounding.

The factors of a monomial are terms that are no polynomial, such as inputs, `tanh` of a sum, or a convolution.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce

import numpy as np

from workbench.debug.prove.layouts import Move, Shape, by_axis, size_of
from workbench.debug.prove.tables import Table
from workbench.debug.prove.terms import TensorTerm, Terms, holds
from workbench.ir import Dim
from workbench.numerics.dtypes import element_type, is_float

Monomial = tuple[tuple[TensorTerm, int], ...]
Polynomial = dict[Monomial, Table]
REAL = "float64"
_MOST_MONOMIALS = 48
_HIGHEST_POWER = 8
_RECTIFIER = (0.0, math.inf)

DEFINED = "no divisor is zero, and no root or logarithm is of a negative number"
NOT_EMPTY = "no size is zero"


class Algebra(Terms):
    """`dtype` is the precision that the region is held to. A cast to a lower one is not taken for a mere rounding."""

    is_real = True

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.dtype, self.precision = dtype, element_type(dtype)
        self._rectified: dict[Hashable, list[tuple[TensorTerm, TensorTerm]]] = defaultdict(list)

    def _have_same_tables(self, first: TensorTerm, second: TensorTerm) -> bool:
        if not is_float(first.dtype):
            return super()._have_same_tables(first, second)
        slack = int(first.kind != "constant")  # A threshold is exact, where a factor may have been folded.
        return all(a.is_close(b, self.precision, slack) for a, b in zip(first.tables, second.tables, strict=True))

    def settled(self, term: TensorTerm) -> TensorTerm:
        if term.settled is None and term.kind == "sum":
            polynomial = self.absorbed(self.expanded(term), term.size)
            tidy = self.collected(polynomial, term.size)
            if tidy.kind == "sum" and (factor := sole_factor(tidy.head)):
                is_one = tidy.tables[0].is_close(Table.filled(term.size, 1.0), self.precision, 0)
                tidy = factor if is_one else tidy
            term.settled = super().settled(tidy)
        return super().settled(term)

    def absorbed(self, polynomial: Polynomial, size: Dim) -> Polynomial:
        """With its coefficients moved into the factors that can take them."""
        return polynomial

    # Polynomials

    def expanded(self, term: TensorTerm) -> Polynomial:
        if term.kind == "sum":
            return dict(zip(term.head, term.tables, strict=True))
        if term.kind == "constant" and not term.is_partial:
            return {(): term.tables[0]}
        return self._as_factor(term)

    def _as_factor(self, term: TensorTerm, power: int = 1) -> Polynomial:
        return {((self.settled(term), power),): Table.filled(term.size, 1.0)}

    def collected(self, polynomial: Polynomial, size: Dim) -> TensorTerm:
        kept = {monomial: table for monomial, table in polynomial.items() if table.data.any()}
        self.note_dropped(factor for monomial in polynomial.keys() - kept.keys() for factor in monomial)
        if not kept or list(kept) == [()]:
            return self.constant(kept.get((), Table.filled(size, 0.0)), REAL)
        monomials = tuple(sorted(kept, key=lambda each: [(factor.serial, power) for factor, power in each]))
        tables = [kept[each] for each in monomials]
        if (factor := sole_factor(monomials)) and tables[0].number == 1:
            return factor
        factors = list(dict.fromkeys(factor for monomial in monomials for factor, _ in monomial))
        has_divisor = any(_may_be_undefined(*each) for monomial in monomials for each in monomial)
        return self.loose("sum", monomials, factors, REAL, size, tables, has_divisor)

    def note_dropped(self, factors: Iterable[tuple[TensorTerm, int]]) -> None:
        """`0 * sqrt(x)` is 0 only where the root is defined. `after` may assume that only if `before` did."""
        for factor, power in factors:
            if _may_be_undefined(factor, power):
                self.obligations.add(("defined", factor))
                self.assumptions.add(DEFINED)

    def total(self, terms: Sequence[TensorTerm], size: Dim) -> TensorTerm:
        result: Polynomial = {}
        for term in terms:
            parts = self.expanded(term)
            for monomial, table in (parts if len(parts) <= _MOST_MONOMIALS else self._as_factor(term)).items():
                result[monomial] = result[monomial].plus(table) if monomial in result else table
        return self.collected(result, size)

    def times(self, left: TensorTerm, right: TensorTerm) -> TensorTerm:
        first, second = self.expanded(left), self.expanded(right)
        if len(first) * len(second) > _MOST_MONOMIALS and min(len(first), len(second)) > 1:
            first, second = self._as_factor(left), self._as_factor(right)
        result: Polynomial = {}
        for a, a_table in first.items():
            for b, b_table in second.items():
                monomial, table = self._merged(a, b), a_table.times(b_table)
                result[monomial] = result[monomial].plus(table) if monomial in result else table
        return self.collected(result, left.size)

    def _merged(self, first: Monomial, second: Monomial) -> Monomial:
        powers = dict(first)
        for factor, power in second:
            if powers.get(factor, 0) * power < 0:
                self.note_dropped([(factor, -1)])
            powers[factor] = powers.get(factor, 0) + power
        return tuple(sorted(((each, power) for each, power in powers.items() if power), key=lambda it: it[0].serial))

    def scaled(self, term: TensorTerm, factor: float | Table) -> TensorTerm:
        return self.times(
            term, self.constant(factor if isinstance(factor, Table) else Table.filled(term.size, factor), REAL)
        )

    def inverse(self, term: TensorTerm) -> TensorTerm:
        polynomial = self.expanded(term)
        [(monomial, table), *others] = polynomial.items()
        if others or not table.data.all():
            return self.collected(self._as_factor(term, -1), term.size)
        return self.collected({tuple((factor, -power) for factor, power in monomial): table.inverse()}, term.size)

    def power(self, term: TensorTerm, exponent: int) -> TensorTerm:
        if exponent < 0:
            return self.power(self.inverse(term), -exponent)
        if exponent > _HIGHEST_POWER and len(self.expanded(term)) > 1:
            return self.collected(self._as_factor(term, exponent), term.size)
        if exponent == 1:
            return term
        half = self.power(term, exponent // 2)
        return self.times(self.times(half, half), term) if exponent % 2 else self.times(half, half)

    def monomial(self, factors: Iterable[tuple[TensorTerm, int]], table: Table) -> TensorTerm:
        return reduce(self.times, (self.power(*each) for each in factors), self.constant(table, REAL))

    # Pointwise operators

    def pointwise(self, name: str, args: Sequence[TensorTerm], dtypes: Sequence[str]) -> TensorTerm:
        is_infinite = any(each.kind == "constant" and each.is_partial for each in args)
        if name == "cast" and is_float(dtypes[1]) and args[0].kind != "constant":
            real = args[0] if is_float(dtypes[0]) else self.make("pointwise", name, args, REAL, args[0].size)
            if holds(dtypes[1], self.dtype) or holds(dtypes[1], dtypes[0]):
                return real
            return self.make("pointwise", ("rounded", dtypes[1]), [real], REAL, real.size)
        if all(map(is_float, dtypes)) and (found := self._arithmetic(name, args, dtypes, is_infinite)):
            return found
        return super().pointwise(name, args, dtypes)

    def _simplified(self, name: str, args: Sequence[TensorTerm], dtypes: Sequence[str]) -> TensorTerm | None:
        # A term no longer says which float it was cast to, and so whether that lost anything.
        return None if name == "cast" and args[0].dtype == REAL else super()._simplified(name, args, dtypes)

    def _arithmetic(
        self, name: str, args: Sequence[TensorTerm], dtypes: Sequence[str], is_infinite: bool
    ) -> TensorTerm | None:
        first, last, size = args[0], args[-1], args[0].size
        is_constant = all(each.kind == "constant" for each in args)
        if name in ("maximum", "minimum") and not is_constant:
            first, last = sorted(map(self.settled, args), key=lambda each: (each.kind == "constant", each.serial))
            if last.number is None or math.isnan(last.number) or np.any(last.tables[0].roundings):
                return super().pointwise(name, [first, last], dtypes)
            bounds = (last.number, math.inf) if name == "maximum" else (-math.inf, last.number)
            return self._clamp(args[0] if self.settled(args[0]) is first else args[1], *bounds)
        if is_infinite:
            return None
        match name:
            case "add":
                return self.total(args, size)
            case "subtract":
                return self.total([first, self.scaled(last, -1)], size)
            case "negative":
                return self.scaled(first, -1)
            case "multiply":
                return self.times(first, last)
            case "divide" if last.table is None or last.table.data.all():
                return self.times(first, self.inverse(last))
            case "power" if not is_constant and last.number in _EXPONENTS:
                is_whole = last.number % 1 == 0
                base = first if is_whole else self.pointwise("sqrt", [first], dtypes[1:])
                return self.power(base, int(last.number if is_whole else 2 * last.number))
            case "exp" if not is_constant:
                return self._exponential(first)
        return None

    def _exponential(self, exponent: TensorTerm) -> TensorTerm:
        """`exp(a - b)` is `exp(a) / exp(b)`, which is how a softmax loses the maximum that it takes off."""
        polynomial, size = self.expanded(exponent), exponent.size
        whole = {each: int(table.number) for each, table in polynomial.items() if each and table.number in (1, -1)}
        parts = [(self.monomial(each, Table.filled(size, 1.0)), sign) for each, sign in whole.items()]
        if rest := {each: table for each, table in polynomial.items() if each not in whole}:
            parts.append((self.collected(rest, size), 1))
        factors = ((self.make("pointwise", "exp", [part], REAL, size), sign) for part, sign in parts)
        return self.monomial(factors, Table.filled(size, 1.0))

    def _clamp(self, term: TensorTerm, low: float, high: float) -> TensorTerm:
        if term.kind == "pointwise" and term.head[0] == "clamp":
            low, high = (min(max(bound, low), high) for bound in term.head[1:])
            term = term.args[0]
        if (low, high) == (-math.inf, math.inf):
            return term
        is_infinite = low == math.inf or high == -math.inf
        clamped = self.make(
            "pointwise", ("clamp", low + 0.0, high + 0.0), [term], REAL, term.size, is_partial=is_infinite
        )
        return self._as_earlier_rectifier(clamped) if (low, high) == _RECTIFIER else clamped

    def _as_earlier_rectifier(self, rectified: TensorTerm) -> TensorTerm:
        """`relu(s * x)` is `s * relu(x)` if `s` is positive."""
        term = rectified.args[0]
        earlier = self._rectified[frozenset(map(self.outline, self.expanded(term))), term.size]
        if any(each is rectified for each, _ in earlier):
            return rectified
        for other, its_term in earlier:
            ours, theirs = self.magnitude(term), self.magnitude(its_term)
            if ours and theirs and self.are_equal(term, self.scaled(its_term, ratio := ours.times(theirs.inverse()))):
                return self.scaled(other, ratio)
        earlier.append((rectified, term))
        return rectified

    def outline(self, monomial: Monomial) -> Hashable:
        """The same for two that may be multiples of each other."""
        return monomial

    def magnitude(self, term: TensorTerm) -> Table | None:
        """A positive number for each element, which grows in proportion to the term."""
        table = next((table for monomial, table in self.expanded(term).items() if monomial), None)
        return Table(table.shape, abs(table.data), table.roundings) if table and table.data.all() else None

    # Moves and means

    def _pushed(self, term: TensorTerm, move: Move) -> TensorTerm | None:
        if term.kind == "sum":
            parts = []
            for monomial, table in self.expanded(term).items():
                coefficient = self.move(self.constant(table, REAL), move)
                factors = [(self.move(factor, move), power) for factor, power in monomial]
                parts.append(self.times(coefficient, self.monomial(factors, Table.filled(move.size, 1.0))))
            return self.total(parts, move.size)
        if term.kind == "pointwise" and (isinstance(term.head, tuple) or term.head == "exp"):
            inner = self.move(term.args[0], move)
            if term.head[0] == "clamp":
                return self._clamp(inner, *term.head[1:])
            return self.make("pointwise", term.head, [inner], REAL, move.size)
        if term.kind == "rows" and term.head[0] == "mean" and not move.repeats:
            return self.mean(self.move(term.args[0], move.of_rows(term.head[1])), move.size, term.head[1])
        return super()._pushed(term, move)

    def narrowed(self, term: TensorTerm, shape: Shape, kept: Sequence[int]) -> TensorTerm | None:
        """The term over the axes in `kept` alone, if it is the same all along the others."""
        smaller = [shape[axis] if axis in kept else 1 for axis in range(len(shape))]
        first = Move.transposing(shape, kept)
        if term.table is not None:
            groups = by_axis(term.table.layout.runs, shape)
            strides = (stride for axis, group in enumerate(groups or ()) if axis not in kept for _, stride in group)
            return self.move(term, first) if groups is not None and all(each == 0 for each in strides) else None
        part = self.move(term, first)
        return part if self.are_equal(self.move(part, Move.broadcasting(smaller, shape)), term) else None

    def factors(
        self, monomial: Monomial, place: Callable[[TensorTerm], TensorTerm | None]
    ) -> tuple[Monomial, Monomial]:
        """Those that `place` has another form for, in that form, and the rest."""
        placed = [(place(factor), factor, power) for factor, power in monomial]
        return (
            tuple((new, power) for new, _, power in placed if new),
            tuple((factor, power) for new, factor, power in placed if not new),
        )

    def mean(self, term: TensorTerm, rows: Dim, width: Dim) -> TensorTerm:
        """Of each row. What is the same all along a row is taken out."""
        if not isinstance(width, int):
            self.assumptions.add(NOT_EMPTY)
        shape, parts = (rows, width), []
        for monomial, table in self.expanded(term).items():
            outside, inside = self.factors(monomial, lambda each: self.narrowed(each, shape, [0]))
            even = self.narrowed(self.constant(table, REAL), shape, [0])
            if not inside and even:
                part = even
            elif not inside and (shaped := table.shaped(shape)):
                part = self.constant(shaped.mean((1,)), REAL)
            else:
                row = self.monomial(inside, Table.filled(size_of(shape), 1.0) if even else table)
                part = self.make("rows", ("mean", width, 1), [row], REAL, rows)
                part = self.times(part, even) if even else part
            parts.append(self.times(part, self.monomial(outside, Table.filled(rows, 1.0))))
        return self.total(parts, rows)


_EXPONENTS = frozenset([0.5, -0.5, *range(1, _HIGHEST_POWER + 1), *range(-_HIGHEST_POWER, 0)])


def sole_factor(monomials: Sequence[Monomial]) -> TensorTerm | None:
    match monomials:
        case [[(factor, 1)]]:
            return factor
    return None


def _may_be_undefined(factor: TensorTerm, power: int) -> bool:
    return factor.is_partial or (power < 0 and not factor.is_call("exp"))

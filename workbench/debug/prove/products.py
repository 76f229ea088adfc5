"""Matrix products and convolutions over the reals. Each is linear in both operands, and its weight takes scales."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from workbench.debug.prove.algebra import REAL, Algebra, Monomial, Polynomial, sole_factor
from workbench.debug.prove.layouts import Move, Shape, quotient, size_of
from workbench.debug.prove.tables import Table, aligned
from workbench.debug.prove.terms import TensorTerm
from workbench.ir import Dim

_MOST_PRODUCTS = 64
_LEFT, _RIGHT, _RESULT = range(3)


class Contraction(NamedTuple):
    """Axes are lettered as in `einsum`: `k` is summed over, and `n` runs over the weight's outputs.

    A capital is an axis along which a window slides. It is one operand's own, and nothing is known about it.
    """

    letters: tuple[str, str, str]
    sizes: tuple[tuple[str, Dim], ...]
    window: Hashable = None
    is_padded: bool = False
    """Whether some results have fewer terms than others."""

    @classmethod
    def matmul(cls, batch: Dim, rows: Dim, depth: Dim, columns: Dim) -> "Contraction":
        return cls(("bmk", "bkn", "bmn"), (("b", batch), ("m", rows), ("k", depth), ("n", columns)))

    def size(self, letter: str) -> Dim:
        return dict(self.sizes)[letter]

    def shape(self, place: int) -> Shape:
        return tuple(map(self.size, self.letters[place]))

    def resized(self, letter: str, size: Dim) -> "Contraction":
        return self._replace(sizes=tuple({**dict(self.sizes), letter: size}.items()))


class LinearAlgebra(Algebra):
    """A term of the kind `product` has a monomial for each operand, and a table that multiplies the second."""

    def product(self, how: Contraction, left: TensorTerm, right: TensorTerm) -> TensorTerm:
        lefts, rights = self.expanded(left), self.expanded(right)
        if len(lefts) * len(rights) > _MOST_PRODUCTS:
            lefts, rights = self._as_factor(left), self._as_factor(right)
        parts = [self._of_monomials(how, *a, *b) for a in lefts.items() for b in rights.items()]
        return self.total(parts, size_of(how.shape(_RESULT)))

    def _carried(self, how: Contraction, term: TensorTerm, source: int, target: int) -> TensorTerm | None:
        """A factor of one operand as a factor of another, or of the result, if it varies only along axes of both."""
        ours, theirs = how.letters[source], how.letters[target]
        shared = [letter for letter in ours if letter in theirs]
        if not (part := self.narrowed(term, how.shape(source), [ours.index(letter) for letter in shared])):
            return None
        axes = ((shared.index(letter) if letter in shared else None, how.size(letter)) for letter in theirs)
        return self.move(part, Move.arranging([how.size(letter) for letter in shared], axes))

    def _of_monomials(
        self, how: Contraction, left: Monomial, scale: Table, right: Monomial, weight: Table
    ) -> TensorTerm:
        def one(place: int) -> Table:
            return Table.filled(size_of(how.shape(place)), 1.0)

        outer_left, left = self.factors(left, lambda each: self._carried(how, each, _LEFT, _RESULT))
        outer_right, right = self.factors(right, lambda each: self._carried(how, each, _RIGHT, _RESULT))
        crossed, right = self.factors(right, lambda each: self._carried(how, each, _RIGHT, _LEFT))
        outside = self.monomial([*outer_left, *outer_right], one(_RESULT))
        if (found := self._carried(how, self.constant(scale, REAL), _LEFT, _RIGHT)) and found.table:
            scale, weight = one(_LEFT), weight.times(found.table)
        elif found := self._carried(how, self.constant(scale, REAL), _LEFT, _RESULT):
            scale, outside = one(_LEFT), self.times(outside, found)
        operands = self.monomial([*left, *crossed], scale), self.monomial(right, one(_RIGHT))
        return self.times(outside, self._weighted(how, *operands, weight))

    def _weighted(self, how: Contraction, left: TensorTerm, right: TensorTerm, weight: Table) -> TensorTerm:
        size, table = size_of(how.shape(_RESULT)), weight.shaped(how.shape(_RIGHT))
        if not weight.data.any():
            self.note_dropped([(left, 1), (right, 1)])
            return self.filled(size, 0, REAL)
        if table and right.number == 1:
            if left.number == 1 and not how.is_padded and (found := self._of_ones(how, table)):
                return found
            if found := self._of_two_layers(how, left, table):
                return found
            axis = how.letters[_RIGHT].index("k")
            if table.data.shape[axis] > 1 and not table.data.take(-1, axis).any():  # Channels that only pad.
                used = (
                    int(np.flatnonzero(np.moveaxis(table.data, axis, 0).reshape(table.data.shape[axis], -1).any(1))[-1])
                    + 1
                )
                self.note_dropped([(left, 1)])
                return self._part(how, left, self.constant(weight, REAL), "k", (0, used, 1))
        if left.kind == "join" and (widths := self._joined_depths(how, left)):
            whole, starts = self.scaled(right, weight), np.cumsum([0, *widths]).tolist()
            cuts = ((start, width, 1) for start, width in zip(starts, widths, strict=False))
            return self.total([self._part(how, left, whole, "k", cut) for cut in cuts], size)
        return self.make("product", how, [left, right], REAL, size, [weight])

    def _of_ones(self, how: Contraction, weight: Table) -> TensorTerm | None:
        """What a bias before a layer comes to after it."""
        summed = tuple(axis for axis, letter in enumerate(how.letters[_RIGHT]) if letter not in how.letters[_RESULT])
        if not isinstance(count := size_of(tuple(weight.shape[axis] for axis in summed)), int):
            return None
        spread = self.move(
            self.constant(mean := weight.mean(summed), REAL), Move.broadcasting(mean.shape, weight.shape)
        )
        found = self._carried(how, spread, _RIGHT, _RESULT)
        return found and self.scaled(found, float(count))

    def _of_two_layers(self, how: Contraction, left: TensorTerm, weight: Table) -> TensorTerm | None:
        """`(x @ a) @ b` is `x @ (a @ b)`."""
        if how.window or left.kind != "product" or left.head.window or left.args[1].number != 1:
            return None
        inner: Contraction = left.head
        shapes = inner.shape(_RIGHT)[1:], how.shape(_RIGHT)[1:]
        if how.size("b") != 1 or inner.shape(_RESULT) != how.shape(_LEFT):
            return None
        first, second = left.tables[0].shaped(shapes[0]), weight.shaped(shapes[1])
        if not (first and second and isinstance(work := size_of((*shapes[0], shapes[1][1])), int) and work <= 2**32):
            return None
        return self._weighted(inner.resized("n", how.size("n")), left.args[0], left.args[1], first.matmul(second))

    def _joined_depths(self, how: Contraction, left: TensorTerm) -> list[int] | None:
        """How much of the summed axis each part takes, if that is where `left` is joined."""
        axis, shape = how.letters[_LEFT].index("k"), how.shape(_LEFT)
        if left.head != size_of(shape[:axis]):
            return None
        found = [quotient(each.size, size_of((left.head, *shape[axis + 1 :]))) for each in left.args]
        widths = [each for each in found if isinstance(each, int)]
        return widths if len(widths) == len(found) else None

    def _part(
        self, how: Contraction, left: TensorTerm, right: TensorTerm, letter: str, cut: tuple[Dim, Dim, int]
    ) -> TensorTerm:
        """The product over a slice of one axis."""
        operands = [
            self.move(each, Move.slicing(how.shape(place), letters.index(letter), *cut)) if letter in letters else each
            for place, (each, letters) in enumerate(zip((left, right), how.letters, strict=False))
        ]
        return self.product(how.resized(letter, cut[1]), *operands)

    def _pushed(self, term: TensorTerm, move: Move) -> TensorTerm | None:
        if term.kind == "product" and move.cut:
            how: Contraction = term.head
            shape = how.shape(_RESULT)
            for axis, letter in enumerate(how.letters[_RESULT]):
                if letter.islower() and move.shape[:2] == (size_of(shape[:axis]), shape[axis]):
                    return self._part(how, term.args[0], self.scaled(term.args[1], term.tables[0]), letter, move.cut)
        return super()._pushed(term, move)

    # Scales

    def absorbed(self, polynomial: Polynomial, size: Dim) -> Polynomial:
        """Products that differ only in their weights become one."""
        kept: Polynomial = {}
        groups: dict[Hashable, list[tuple[TensorTerm, Table]]] = defaultdict(list)
        for monomial, table in polynomial.items():
            factor = sole_factor([monomial])
            if factor and _product_in(factor) and (weight := self._scaled_weight(factor, table)):
                groups[self.outline(monomial)].append((factor, weight))
            else:
                kept[monomial] = table
        parts = [self.collected(kept, size)]
        for (factor, weight), *others in groups.values():
            for _, other in others:
                weight = weight.plus(other)
            product = _product_in(factor)
            assert product is not None
            is_same, (left, right) = weight is product.tables[0], product.args
            parts.append(
                factor if is_same else self._seen_as(factor, self._weighted(product.head, left, right, weight))
            )
        return self.expanded(self.total(parts, size)) if groups else polynomial

    def _seen_as(self, factor: TensorTerm, term: TensorTerm) -> TensorTerm:
        for move in factor.moves if factor.kind == "view" else ():
            term = self.move(term, move)
        return term

    def _scaled_weight(self, factor: TensorTerm, scale: Table) -> Table | None:
        """None unless each of the weight's outputs has one scale."""
        product = _product_in(factor)
        assert product is not None
        how, weight = product.head, product.tables[0]
        if scale.number is not None:
            return weight.times(Table((weight.size,), scale.data.reshape(1), float(np.max(scale.roundings))))
        shape = tuple(how.size(each) if each in how.letters[_RESULT] else 1 for each in how.letters[_RIGHT])
        shape = tuple(size if isinstance(size, int) else 1 for size in shape)
        outputs = Table(how.shape(_RIGHT), np.arange(size_of(shape), dtype=np.float64).reshape(shape))  # type: ignore[arg-type]
        spread = self._carried(how, self.constant(outputs, REAL), _RIGHT, _RESULT)
        seen = spread and self._seen_as(factor, spread).table
        if not (seen and (pair := aligned([seen, scale]))):
            return None
        places, values, roundings = np.broadcast_arrays(pair[0].data.astype(np.int64), pair[1].data, pair[1].roundings)
        each, most = np.ones(outputs.data.size), np.zeros(outputs.data.size)
        each[places], most[places] = values, roundings
        if not (each[places] == values).all():
            return None
        counts = most.reshape(outputs.data.shape) if isinstance(scale.roundings, np.ndarray) else scale.roundings
        return weight.times(Table(outputs.shape, each.reshape(outputs.data.shape), counts))

    def outline(self, monomial: Monomial) -> Hashable:
        if (factor := sole_factor([monomial])) and (product := _product_in(factor)):
            return product.head, product.args, factor.head
        return monomial

    def magnitude(self, term: TensorTerm) -> Table | None:
        for monomial, scale in self.expanded(term).items():
            if (factor := sole_factor([monomial])) and (product := _product_in(factor)):
                how, weight = product.head, product.tables[0].shaped(product.head.shape(_RIGHT))
                found = weight and self._of_ones(how, Table(weight.shape, abs(weight.data), weight.roundings))
                if not (table := found and self._seen_as(factor, found).table):
                    return None
                table = table.times(scale)
                return Table(table.shape, np.where(table.data == 0, 1, abs(table.data)), table.roundings)
        return super().magnitude(term)


def _product_in(factor: TensorTerm) -> TensorTerm | None:
    term = factor.args[0] if factor.kind == "view" else factor
    return term if term.kind == "product" else None

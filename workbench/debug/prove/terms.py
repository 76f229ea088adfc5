"""Tensors as terms, in a normal form that keeps every bit: two that come out as one term are equal on all inputs.

A term has a number of elements but no shape. Constants are evaluated, operands that commute are sorted, and moved
data is one index map, pushed through pointwise operators down to where the elements come from.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

import numpy as np

from workbench.debug.prove.layouts import IndexMap, Move, NoProof, known, moved, quotient
from workbench.debug.prove.tables import Table, aligned
from workbench.errors import ExecutionError
from workbench.interpreter.operators import apply_op
from workbench.ir import Call, Dim, Op, SymbolicDim, get_op, is_nonnegative, named_dim
from workbench.numerics.dtypes import DTYPES, element_type, is_float

TermKind = Literal["constant", "pointwise", "view", "join", "rows", "opaque", "sum", "product"]
_COMMUTING = frozenset(["add", "multiply", "equal", "not_equal"]) | {
    f"{family}_{name}" for family in ("logical", "bitwise") for name in ("and", "or", "xor")
}
_PARTIAL = frozenset(
    [
        "divide",
        "floor_divide",
        "mod",
        "floor_mod",
        "power",
        "sqrt",
        "rsqrt",
        "log",
        "log1p",
        "asin",
        "acos",
        "acosh",
        "atanh",
    ]
)
_DEEPEST_PUSH = 48  # Operators through which a move is pushed.
_MOST_TERMS = 200_000


@dataclass(eq=False)
class TensorTerm:
    kind: TermKind
    head: Any
    """What else tells it from others, such as the operator or the layout."""
    args: tuple["TensorTerm", ...]
    dtype: str
    size: Dim
    tables: tuple[Table, ...]
    serial: int
    height: int
    is_partial: bool
    """Whether it may be NaN or infinite though the inputs are not, and nothing overflows."""
    moves: tuple[Move, ...] = ()
    """Of a view: one way to make it from its argument."""
    settled: "TensorTerm | None" = None

    @property
    def table(self) -> Table | None:
        return self.tables[0] if self.kind == "constant" else None

    @property
    def number(self) -> Any:
        """The value of all its elements, if that is known."""
        return self.tables[0].number if self.kind == "constant" else None

    def is_call(self, name: str) -> bool:
        return self.kind == "pointwise" and self.head == name


class Terms:
    """Makes the terms of both sides of a region."""

    is_real = False
    """Whether floats are read as real numbers."""

    def __init__(self) -> None:
        self.obligations: set[Hashable] = set()
        """What must hold for the side being read not to fail. The other side may rely on it."""
        self.assumptions: set[str] = set()
        self._alike: dict[Hashable, list[TensorTerm]] = defaultdict(list)
        self._moved: dict[tuple[TensorTerm, Move], TensorTerm] = {}
        self._sizes: dict[Hashable, SymbolicDim] = {}
        self._serials = count()

    def unknown_size(self, key: Hashable) -> SymbolicDim:
        """A name that no program has, the same for the same key."""
        return self._sizes.setdefault(key, named_dim(f"\0{len(self._sizes)}"))

    def loose(
        self,
        kind: TermKind,
        head: Any,
        args: Sequence[TensorTerm],
        dtype: str,
        size: Dim,
        tables: Sequence[Table] = (),
        is_partial: bool = False,
    ) -> TensorTerm:
        """A term that is not yet merged with its equals."""
        if (serial := next(self._serials)) > _MOST_TERMS:
            raise NoProof("its normal form is too large")
        height = 1 + max((each.height for each in args), default=0) if kind in ("pointwise", "sum", "rows") else 0
        is_partial = is_partial or any(each.is_partial for each in args)
        dtype = "float64" if self.is_real and is_float(dtype) else dtype
        return TensorTerm(kind, head, tuple(args), dtype, known(size), tuple(tables), serial, height, is_partial)

    def make(self, kind: TermKind, head: Any, args: Sequence[TensorTerm], *rest: Any, **options: Any) -> TensorTerm:
        return self.settled(self.loose(kind, head, [self.settled(each) for each in args], *rest, **options))

    def settled(self, term: TensorTerm) -> TensorTerm:
        """The one term that stands for all that equal this."""
        if term.settled is None:
            alike = self._alike[term.kind, term.head, term.args, term.dtype, term.size]
            term.settled = next((each for each in alike if self._have_same_tables(term, each)), term)
            if term.settled is term:
                alike.append(term)
        return term.settled

    def _have_same_tables(self, first: TensorTerm, second: TensorTerm) -> bool:
        return all(map(Table.is_identical, first.tables, second.tables))

    def are_equal(self, first: TensorTerm, second: TensorTerm) -> bool:
        return self.settled(first) is self.settled(second)

    def constant(self, table: Table, dtype: str) -> TensorTerm:
        return self.loose("constant", None, (), dtype, table.size, [table], is_float(dtype) and not table.is_finite)

    def filled(self, size: Dim, value: Any, dtype: str) -> TensorTerm:
        return self.constant(Table.filled(size, np.asarray(value).astype(dtype)), dtype)

    def sizes(self, formulas: tuple[Dim, ...], dtype: str) -> TensorTerm:
        """A small integer tensor with these elements."""
        return self.make("opaque", ("sizes", formulas), (), dtype, len(formulas))

    # Pointwise operators

    def pointwise(self, name: str, args: Sequence[TensorTerm], dtypes: Sequence[str]) -> TensorTerm:
        """On operands of one size. `dtypes` are theirs in the program, and then the result's."""
        tables = [each.table for each in args if each.table is not None]
        if len(tables) == len(args) and (fitted := aligned(tables)):
            return self._evaluated(get_op(name), fitted, dtypes)
        args = [self.settled(each) for each in args]
        if name in _COMMUTING or (name in ("maximum", "minimum") and not is_float(args[0].dtype)):
            args.sort(key=lambda each: (each.kind == "constant", each.serial))
        if simpler := self._simplified(name, args, dtypes):
            return simpler
        return self.make("pointwise", name, args, dtypes[-1], args[0].size, is_partial=self.has_poles(name, dtypes[-1]))

    @staticmethod
    def has_poles(name: Hashable, dtype: str) -> bool:
        """Whether this pointwise operator is undefined at some real numbers."""
        return is_float(dtype) and name in _PARTIAL

    def _evaluated(self, op: Op, tables: Sequence[Table], dtypes: Sequence[str]) -> TensorTerm:
        attrs = {"dtype": dtypes[-1]} if op.name == "cast" else {}
        with np.errstate(all="ignore"):
            arrays = [table.data.astype(dtype, copy=False) for table, dtype in zip(tables, dtypes, strict=False)]
        result = evaluate(Call(op, [], attrs), arrays)
        is_exact = op.name in ("where", "maximum", "minimum", "abs") or (op.name == "cast" and holds(*dtypes[::-1]))
        return self.constant(Table(tables[0].shape, result, roundings_after(tables, dtypes[-1], is_exact)), dtypes[-1])

    def _simplified(self, name: str, args: Sequence[TensorTerm], dtypes: Sequence[str]) -> TensorTerm | None:
        first, last = args[0], args[-1]
        match name:
            case "multiply" | "divide" if last.number == 1:
                return first
            case "add" | "subtract" if last.number == 0:
                is_negative = bool(np.signbit(float(last.number)))  # `-0 + 0` is `0`.
                return first if not is_float(first.dtype) or is_negative == (name == "add") else None
            case "add" if first is last:
                return self.pointwise("multiply", [first, self.filled(first.size, 2, dtypes[0])], dtypes)
            case "negative" | "logical_not" | "bitwise_not" if first.is_call(name):
                return first.args[0]
            case "maximum" | "minimum" if first.is_call(name) and first.args[1] is last:
                return first
            case "where" if first.number is not None or args[1] is last:
                return args[1] if first.number else last
            case "where" if first.is_call("logical_not"):
                return self.pointwise(name, [first.args[0], last, args[1]], dtypes)
            case "cast" if dtypes[0] == dtypes[1]:
                return first
            case "cast" if first.is_call("cast") and _may_skip(source := first.args[0].dtype, *dtypes):
                return self.pointwise(name, first.args, [source, dtypes[1]])
        return None

    # Moved data

    def move(self, term: TensorTerm, move: Move) -> TensorTerm:
        if moved(IndexMap.whole(term.size), move) == IndexMap.whole(term.size):
            return term
        if (term, move) not in self._moved:
            pushed = self._pushed(term, move) if term.height <= _DEEPEST_PUSH else None
            self._moved[term, move] = pushed or self._view(self.settled(term), move)
        return self._moved[term, move]

    def _pushed(self, term: TensorTerm, move: Move) -> TensorTerm | None:
        """The move, made on the operands."""
        if term.kind == "constant":
            return self.constant(table, term.dtype) if (table := term.tables[0].moved(move)) else None
        if term.kind == "pointwise":
            args = [self.move(each, move) for each in term.args]
            return self.pointwise(term.head, args, [*(each.dtype for each in args), term.dtype])
        if term.kind == "join" and move.cut and move.cut[2] == 1 and move.shape[0] == term.head:
            return self._part_of_join(term, move.cut[0] * move.shape[2], move.cut[1] * move.shape[2])
        if term.kind == "rows" and move.cut:
            _, before, after = term.head
            if (inner := quotient(move.shape[2], after)) is not None:
                source = Move.slicing((*move.shape[:2], known(inner * before)), 1, *move.cut)
                return self.make("rows", term.head, [self.move(term.args[0], source)], term.dtype, move.size)
        return None

    def _view(self, term: TensorTerm, move: Move) -> TensorTerm:
        if term.kind == "view" and (layout := moved(term.head, move)):
            base, moves = term.args[0], (*term.moves, move)
        elif layout := moved(IndexMap.whole(term.size), move):
            base, moves = term, (move,)
        else:
            raise NoProof("a size does not divide as its shape says")
        if layout == IndexMap.whole(base.size):
            return base
        view = self.make("view", layout, [base], term.dtype, move.size)
        view.moves = view.moves or moves
        return view

    def join(self, outer: Dim, parts: Sequence[TensorTerm]) -> TensorTerm:
        """Each part is `outer` rows, and a row of the result is one of each."""
        parts = [
            each for part in parts for each in (part.args if (part.kind, part.head) == ("join", outer) else [part])
        ]
        parts = [self.settled(each) for each in parts if each.size != 0]
        if len(parts) == 1:
            return parts[0]
        size = known(sum((each.size for each in parts), start=0))
        if parts[0].kind == "view" and (whole := parts[0].args[0]).size == size and (width := quotient(size, outer)):
            spans = self._spans(outer, parts)
            if all(self.move(whole, Move.slicing((outer, width), 1, *span)) is part for part, span in spans):
                return whole
        return self.make("join", outer, parts, parts[0].dtype, size)

    def _spans(self, outer: Dim, parts: Sequence[TensorTerm]) -> list[tuple[TensorTerm, tuple[Dim, Dim]]]:
        """Each part, with its start and its width in a row."""
        found: list[tuple[TensorTerm, tuple[Dim, Dim]]] = []
        for part in parts:
            if (width := quotient(part.size, outer)) is None:
                raise NoProof("a size does not divide as its shape says")
            found.append((part, (known(found[-1][1][0] + found[-1][1][1]) if found else 0, width)))
        return found

    def _part_of_join(self, term: TensorTerm, start: Dim, width: Dim) -> TensorTerm | None:
        pieces, stop = [], start + width
        for part, (low, length) in self._spans(term.head, term.args):
            high = low + length
            if is_nonnegative(start - high) or is_nonnegative(low - stop):
                continue
            first, last = max_of(low, start), min_of(high, stop)
            if first is None or last is None or not is_nonnegative(last - first):
                return None
            pieces.append(self.move(part, Move.slicing((term.head, length), 1, first - low, known(last - first))))
        return self.join(term.head, pieces) if pieces else None


def max_of(left: Dim, right: Dim) -> Dim | None:
    return left if is_nonnegative(left - right) else right if is_nonnegative(right - left) else None


def min_of(left: Dim, right: Dim) -> Dim | None:
    return right if is_nonnegative(left - right) else left if is_nonnegative(right - left) else None


def evaluate(call: Call, args: Sequence[Any]) -> Any:
    try:
        return apply_op(call, args)
    except ExecutionError as error:
        raise NoProof(f"{call.op_name} fails on its constants") from error


def roundings_after(tables: Sequence[Table], dtype: Any, is_exact: bool = False) -> float:
    """Of an operator's result on these constants. Another library's `exp` may be two roundings from ours."""
    earlier = min(max((float(np.max(each.roundings)) for each in tables), default=0.0), 8)
    return earlier + (0 if is_exact else 2) if is_float(dtype) else 0.0


def holds(wide: str, narrow: str) -> bool:
    """Whether each value of `narrow` is one of `wide`."""
    outer, inner = element_type(wide), element_type(narrow)
    if not (outer.lowest <= inner.lowest and inner.highest <= outer.highest):
        return False
    if inner.kind == "float":
        return (
            outer.kind == "float" and outer.epsilon <= inner.epsilon and outer.smallest_normal <= inner.smallest_normal
        )
    return outer.kind != "float" or inner.highest * outer.epsilon <= 1


def _may_skip(source: str, middle: str, target: str) -> bool:
    """Whether a cast through `middle` changes nothing. From an integer, a cast wraps. From a float, it saturates."""
    if not {source, middle, target} <= set(DTYPES) or not holds(middle, source):
        return False
    return is_float(source) == is_float(middle) or element_type(target).kind != "integer" or holds(target, source)

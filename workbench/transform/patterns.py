"""Patterns over expressions: the left sides of rewrite rules."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import (
    UNKNOWN_DTYPE,
    Call,
    Constant,
    Dim,
    Expr,
    Op,
    TensorType,
    Term,
    Tuple,
    TupleGetItem,
    Type,
    Var,
    dtype_name,
    get_op,
    use_counts,
)
from workbench.numerics.dtypes import is_float

_COMMUTATIVE = ("add", "multiply")

Uses = Mapping[Term, int]
Prefilter = Callable[[Any], object]


class Found(NamedTuple):
    """How a pattern fitted: the nodes that it named, and the calls, tuples and projections that it took apart."""

    named: dict[str, Expr]
    nodes: tuple[Expr, ...]


class ExprPattern:
    """A pattern over expressions. Each method returns a narrower pattern, and `a | b` matches what either matches."""

    def fits(self, expr: Expr, found: Found, uses: Uses) -> Iterator[Found]:
        """Each way in which `expr` fits, as an extension of `found`."""
        yield found

    def prefilter(self) -> Prefilter | None:
        """A test that fails only nodes that cannot fit, whatever the names and uses. None if it would pass all.

        Most nodes fit no rule, and this is much quicker than `fits`.
        """
        return None

    def parts(self) -> Sequence["ExprPattern"]:
        return ()

    def names(self) -> set[str]:
        """The names that a match binds."""
        return {name for part in self.parts() for name in part.names()}

    def match(self, expr: Expr) -> dict[str, Expr] | None:
        """The named nodes if `expr` matches, and otherwise None. Uses are counted within `expr`."""
        found = next(self.fits(expr, Found({}, ()), {**use_counts(expr), expr: 1}), None)
        return found and found.named

    def named(self, name: str) -> "ExprPattern":
        """Hand the node to the rule's parameter `name`. A name that appears twice must be the same node twice."""
        return _Named(self, name)

    def where(self, test: Callable[[Any], object]) -> "ExprPattern":
        """Matches only a node for which `test(node)` is true."""
        return _Where(self, test)

    def has_attr(self, attrs: Mapping[str, Any] | None = None, /, **more: Any) -> "ExprPattern":
        """Matches only a call with these attribute values."""
        return self.where(partial(_has_attrs, {**(attrs or {}), **more}))

    def has_type(self, type_: Type) -> "ExprPattern":
        """Matches only a node of this type."""
        return self.where(partial(_has_type, type_))

    def has_dtype(self, *dtypes: str) -> "ExprPattern":
        """Matches only a tensor of one of these dtypes."""
        return self.where(partial(_has_dtype, tuple(map(dtype_name, dtypes))))

    def has_shape(self, shape: Sequence[Dim | str | None]) -> "ExprPattern":
        """Matches only a tensor of this shape. None stands for any size."""
        return self.where(partial(_has_shape, TensorType(shape).dims, [dim is None for dim in shape]))

    def has_uses(self, count: int) -> "ExprPattern":
        """Matches only a node with exactly this many uses."""
        return _Used(self, count)

    def used_once(self) -> "ExprPattern":
        """Matches only a node with one use, so that rewriting the match removes it."""
        return self.has_uses(1)

    def __or__(self, other: "ExprPattern") -> "ExprPattern":
        return _Either(self, _checked(other))


@dataclass(frozen=True)
class _Narrowed(ExprPattern):
    inner: ExprPattern

    def prefilter(self) -> Prefilter | None:
        return self.inner.prefilter()

    def parts(self) -> Sequence[ExprPattern]:
        return (self.inner,)


@dataclass(frozen=True)
class _Named(_Narrowed):
    name: str

    def fits(self, expr: Expr, found: Found, uses: Uses) -> Iterator[Found]:
        for each in self.inner.fits(expr, found, uses):
            if each.named.get(self.name, expr) is expr:
                yield Found({**each.named, self.name: expr}, each.nodes)

    def names(self) -> set[str]:
        return {self.name, *self.inner.names()}


@dataclass(frozen=True)
class _Where(_Narrowed):
    test: Callable[[Any], object]

    def fits(self, expr: Expr, found: Found, uses: Uses) -> Iterator[Found]:
        return (each for each in self.inner.fits(expr, found, uses) if self.test(expr))

    def prefilter(self) -> Prefilter | None:
        inner, test = self.inner.prefilter(), self.test
        return test if inner is None else lambda expr: inner(expr) and test(expr)


@dataclass(frozen=True)
class _Used(_Narrowed):
    count: int

    def fits(self, expr: Expr, found: Found, uses: Uses) -> Iterator[Found]:
        if uses.get(expr) == self.count:
            yield from self.inner.fits(expr, found, uses)


@dataclass(frozen=True)
class _Either(_Narrowed):
    other: ExprPattern

    def fits(self, expr: Expr, found: Found, uses: Uses) -> Iterator[Found]:
        yield from self.inner.fits(expr, found, uses)
        yield from self.other.fits(expr, found, uses)

    def prefilter(self) -> Prefilter | None:
        first, second = self.inner.prefilter(), self.other.prefilter()
        return first and second and (lambda expr: first(expr) or second(expr))

    def parts(self) -> Sequence[ExprPattern]:
        return self.inner, self.other


@dataclass(frozen=True)
class _Compound(ExprPattern):
    """A node of one class whose operands fit `operands`, or are anything if that is None."""

    kind: type[Expr]
    operands: tuple[ExprPattern, ...] | None
    op_names: frozenset[str] = field(default_factory=frozenset)

    def fits(self, expr: Expr, found: Found, uses: Uses) -> Iterator[Found]:
        if type(expr) is not self.kind or (isinstance(expr, Call) and expr.op_name not in self.op_names):
            return
        found = Found(found.named, (*found.nodes, expr))
        args: Any = expr.args if isinstance(expr, Call) else expr.children()
        if self.operands is None:
            yield found
        elif len(args) == len(self.operands):
            yield from _all_fit(self.operands, args, found, uses)
            if isinstance(expr, Call) and expr.op_name in _COMMUTATIVE:
                yield from _all_fit(self.operands, args[::-1], found, uses)

    def prefilter(self) -> Prefilter:
        kind: Any = self.kind
        names, count = self.op_names, len(self.operands or ())
        tests = [(at, test) for at, each in enumerate(self.operands or ()) if (test := each.prefilter())]

        def may_fit(expr: Any) -> bool:
            if type(expr) is not kind or (names and expr.op.global_key not in names):
                return False
            if not tests:
                return True
            args = expr.args if names else expr.children()
            if len(args) != count:
                return False
            for ordered in (args, args[::-1]) if names and expr.op.global_key in _COMMUTATIVE else (args,):
                for at, test in tests:
                    if not test(ordered[at]):
                        break
                else:
                    return True
            return False

        return may_fit

    def parts(self) -> Sequence[ExprPattern]:
        return self.operands or ()


class OpPattern(_Compound):
    """Any call of some operators. Call it with patterns to say what the arguments must be."""

    def __call__(self, *args: ExprPattern) -> ExprPattern:
        for op in map(get_op, sorted(self.op_names)):
            if len(args) != op.num_inputs and not op.definition.is_variadic:
                raise WorkbenchError(f"{op.name} takes {op.num_inputs} inputs, but its pattern has {len(args)}")
        return _Compound(Call, tuple(map(_checked, args)), self.op_names)


def _all_fit(patterns: Sequence[ExprPattern], exprs: Sequence[Expr], found: Found, uses: Uses) -> Iterator[Found]:
    if not patterns:
        yield found
        return
    for each in patterns[0].fits(exprs[0], found, uses):
        yield from _all_fit(patterns[1:], exprs[1:], each, uses)


def root_keys(pattern: ExprPattern) -> set[object] | None:
    """The operator names and node classes that can fit at the top, or None if anything might."""
    if isinstance(pattern, _Compound):
        return set(pattern.op_names) or {pattern.kind}
    keys = [root_keys(part) for part in pattern.parts()]
    return {key for each in keys for key in each or ()} if keys and all(keys) else None


def _checked(pattern: object) -> ExprPattern:
    if not isinstance(pattern, ExprPattern):
        raise WorkbenchError(f"{pattern!r} is not a pattern; use wildcard, is_op or is_constant")
    return pattern


def wildcard(name: str | None = None) -> ExprPattern:
    """Any expression."""
    return ExprPattern().named(name) if name else ExprPattern()


def is_op(op: str | Op, /, *others: str | Op) -> OpPattern:
    """A call of one of these operators. The arguments of `add` and `multiply` match in either order."""
    return OpPattern(Call, None, frozenset(get_op(str(each)).name for each in (op, *others)))


def is_constant(name: str | None = None, value: float | None = None) -> ExprPattern:
    """A constant; with `value`, one that is filled with it. `0.0` and `-0.0` are different values."""
    return wildcard(name).where(partial(_is_constant, value))


def is_var(name: str | None = None) -> ExprPattern:
    """Any local variable. `name` names the match, not the variable."""
    return wildcard(name).where(_is_var)


def is_tuple(fields: Sequence[ExprPattern] | None = None) -> ExprPattern:
    """A tuple. With `fields`, one whose fields match those patterns."""
    return _Compound(Tuple, None if fields is None else tuple(map(_checked, fields)))


def is_tuple_get_item(tuple_value: ExprPattern, index: int | None = None) -> ExprPattern:
    """A projection from a tuple that matches `tuple_value`. With `index`, of that field only."""
    pattern = _Compound(TupleGetItem, (_checked(tuple_value),))
    return pattern if index is None else pattern.where(partial(_has_index, index))


def has_known_rank(expr: Expr) -> bool:
    return getattr(expr.known_type, "shape", None) is not None


def has_known_dtype(expr: Expr) -> bool:
    return getattr(expr.known_type, "dtype", UNKNOWN_DTYPE) != UNKNOWN_DTYPE


def _is_var(expr: Expr) -> bool:
    return isinstance(expr, Var)


def _has_index(index: int, expr: TupleGetItem) -> bool:
    return expr.index == index


def _is_constant(value: float | None, expr: Expr) -> bool:
    if type(expr) is not Constant:
        return False
    if value is None:
        return True
    # The first element settles it for nearly every constant. Rounding `value` to a float type keeps these three.
    if value in (0, 1, -1) and expr.data.size and expr.data.item(0) != value:
        return False
    with np.errstate(over="ignore"):
        return all(_is_filled(data, value) for data in (expr.data.reshape(-1)[:1], expr.data))


def _is_filled(data: Any, value: float) -> bool:
    if not is_float(data.dtype):
        return bool((data == value).all())
    return bool(
        np.isnan(data).all() if np.isnan(value) else ((data == value) & (np.signbit(data) == np.signbit(value))).all()
    )


def _has_attrs(wanted: Mapping[str, Any], expr: Expr) -> bool:
    if not isinstance(expr, Call) or not isinstance(expr.op, Op):
        return False
    fields = {each.name: each for each in expr.attrs.declared_fields}
    if unknown := wanted.keys() - fields.keys():
        raise WorkbenchError(f"{expr.op_name} has no attribute {min(unknown)}")
    return all(getattr(expr.attrs, name) == expr.attrs.convert(fields[name], value) for name, value in wanted.items())


def _has_type(type_: Type, expr: Expr) -> bool:
    return (expr.known_type or getattr(expr, "type_annotation", None)) == type_


def _has_dtype(dtypes: Sequence[str], expr: Expr) -> bool:
    found = expr.known_type or getattr(expr, "type_annotation", None)
    return isinstance(found, TensorType) and found.dtype in dtypes


def _has_shape(dims: Sequence[Dim], is_free: Sequence[bool], expr: Expr) -> bool:
    found = expr.known_type or getattr(expr, "type_annotation", None)
    if not isinstance(found, TensorType) or found.shape is None or found.rank != len(dims):
        return False
    return all(free or dim == size for dim, free, size in zip(dims, is_free, found.dims, strict=True))

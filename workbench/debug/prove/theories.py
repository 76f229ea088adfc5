"""Deciding whether two pure programs are equal: first bit for bit, and then over the real numbers."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from workbench.debug.prove.algebra import DEFINED
from workbench.debug.prove.calls import CallReader, leaves
from workbench.debug.prove.layouts import NoProof
from workbench.debug.prove.products import LinearAlgebra
from workbench.debug.prove.programs import ProgramReader
from workbench.debug.prove.rules import TypedTerm
from workbench.debug.prove.smt import Query
from workbench.debug.prove.terms import TensorTerm, Terms
from workbench.interpreter.probes import Budget, Probe
from workbench.interpreter.values import Value
from workbench.ir import Array, IRModule, TensorType, dim_names, leaf_types, nest, substitute_dim
from workbench.numerics.comparison import relative_error
from workbench.numerics.dtypes import ELEMENT_TYPES, element_type, is_float

EXACT = "equal bit for bit, by evaluating constants, following moved data and commuting operands"
BITS = "equal bit for bit, by Z3 with integers as bit-vectors"
ALGEBRA = "equal as polynomials over the reals, with constants up to rounding"
REALS = "equal over the reals, by Z3"
_PLAIN_ERROR = 1e-4
_SIZES_TRIED = (2, 8, 64)
_MOST_ELEMENTS = 2**22


class Proof(NamedTuple):
    outcome: Literal["proved", "equivalent", "refuted", "unknown"]
    """`proved` is bit for bit. `equivalent` reads floats as real numbers, and needs the tests to agree as well."""
    reason: str
    """The theory and its assumptions, or why it is unknown."""
    values: Sequence[Value] | None = None
    """If refuted, for the region's `inputs`. They are a lead for the tests, and no finding."""
    solved_for: tuple[int, ...] = ()
    """The positions of those among `values` that matter."""

    @property
    def holds(self) -> bool:
        return self.outcome in ("proved", "equivalent")


def exactly(before: IRModule, after: IRModule, refutes: bool = True) -> Proof:
    """For two typed modules whose `main`s have the same parameters. Unless it `refutes`, no values are looked for."""
    return _Attempt(before, after, Terms(), refutes).proof()


def over_the_reals(before: IRModule, after: IRModule, refutes: bool = True) -> Proof:
    main = before["main"]
    types = leaf_types([*(each.checked_type for each in main.params), main.body.checked_type])
    floats = [each.dtype for each in types if isinstance(each, TensorType) and is_float(each.dtype)]
    finest = min(floats, key=lambda each: element_type(each).epsilon, default="float64")
    terms = LinearAlgebra(finest if element_type(finest).bits >= 16 else "float32")
    return _Attempt(before, after, terms, refutes).proof()


class _Attempt:
    def __init__(self, before: IRModule, after: IRModule, terms: Terms, refutes: bool) -> None:
        self._refutes = refutes
        self._modules, self._terms, self._calls = (before, after), terms, CallReader(terms)
        self._types = [each.checked_type for each in before["main"].params]
        self._args = [self._calls.opaque(("input", index), (), each, True) for index, each in enumerate(self._types)]

    def proof(self) -> Proof:
        try:
            with np.errstate(all="ignore"):
                return self._decided()
        except NoProof as reason:
            return Proof("unknown", str(reason))

    def _decided(self) -> Proof:
        terms = self._terms
        old, granted = ProgramReader(self._modules[0], self._calls).run(self._args)
        self._calls.rely_on(granted)
        new, needed = ProgramReader(self._modules[1], self._calls).run(self._args)
        olds, news = leaves(old), leaves(new)
        if list(map(_frame, olds)) != list(map(_frame, news)):
            raise NoProof("the results were not shown to have one shape")
        theory = ALGEBRA if terms.is_real else EXACT
        for first, second in zip(olds, news, strict=True):
            is_empty = isinstance(first.type, TensorType) and first.term.size == 0
            if not is_empty and not terms.are_equal(first.term, second.term):
                if found := self._by_solver(first.term, second.term):
                    return found
                theory = REALS if terms.is_real else BITS
        if (needed | terms.obligations) - granted:
            raise NoProof("the new side may fail, or be undefined, where the old one is not")
        assumptions = f", if {' and '.join(sorted(terms.assumptions))}" if terms.assumptions else ""
        return Proof("equivalent" if terms.is_real else "proved", theory + assumptions)

    def _by_solver(self, old: TensorTerm, new: TensorTerm) -> Proof | None:
        """None if they are equal."""
        query = Query(self._terms, old, new)
        is_logical = any(not is_float(each.dtype) for each in query.variables) or query.theories
        if not {old.kind, new.kind} & {"pointwise", "sum"} or not is_logical:
            raise NoProof(_mismatch(old, new))
        outcome = query.answer().outcome
        if outcome == "unsat":
            self._terms.assumptions.update([DEFINED] if query.assumes_defined else [])
            return None
        if outcome != "sat":
            raise NoProof("the solver reached its limit")
        for values, solved in self._candidates(query) if self._refutes else ():
            if shows_difference(self._modules, values):
                return Proof("refuted", "the solver found values of its inputs on which it differs", values, solved)
        raise NoProof(_mismatch(old, new))

    def _candidates(self, query: Query) -> Iterator[tuple[list[Value], tuple[int, ...]]]:
        """Inputs that hold a model's values: everywhere, and where the first element of the result reads them."""
        inputs = leaves(tuple(self._args))
        places = {each.term: index for index, each in enumerate(inputs)}
        read = [
            (places[base], term.head.offset if term.kind == "view" else 0, name)
            for term, name in query.variables.items()
            if (base := term.args[0] if term.kind == "view" else term) in places
        ]
        if not (read and (ones := _ones(inputs))):
            return
        for model in query.plain_models():
            arrays, solved = [each.copy() for each in ones], []
            for index, offset, name in (each for each in read if each[2] in model):
                value = _element(model[name], arrays[index].dtype)
                if index not in solved:
                    arrays[index][...] = value
                    solved.append(index)
                elif isinstance(offset, int) and offset < arrays[index].size:
                    arrays[index].flat[offset] = value
            flat = iter(arrays)
            yield [nest(each, flat) for each in self._types], tuple(solved)


def shows_difference(modules: Sequence[IRModule], values: Sequence[Value]) -> bool:
    old, new = (Probe(each).probe(values, Budget.in_full(), is_checked=False) for each in modules)
    return not old.error and bool(new.error or relative_error(old.result, new.result) > _PLAIN_ERROR)


def _frame(tensor: TypedTerm) -> object:
    return getattr(tensor.type, "dtype", ""), getattr(tensor.type, "shape", None)


def _mismatch(old: TensorTerm, new: TensorTerm) -> str:
    if (old.kind, old.head, old.args) == (new.kind, new.head, new.args):
        return "their constants differ by more than rounding"
    return "the two sides have different normal forms"


def _ones(inputs: Sequence[TypedTerm]) -> list[Array] | None:
    """A small array for each input. None if there is none to be had."""
    if not all(getattr(each.type, "dtype", "") in ELEMENT_TYPES and each.type.shape is not None for each in inputs):
        return None
    names = [name for each in inputs for dim in each.shape for name in dim_names(dim)]
    for size in _SIZES_TRIED:
        shapes: list[Any] = [[substitute_dim(dim, dict.fromkeys(names, size)) for dim in each.shape] for each in inputs]
        fits = all(isinstance(dim, int) and dim > 0 for shape in shapes for dim in shape)
        if fits and sum(np.prod(shape, dtype=float) for shape in shapes) <= _MOST_ELEMENTS:
            return [np.ones(shape, each.type.dtype) for shape, each in zip(shapes, inputs, strict=True)]
    return None


def _element(value: Any, dtype: np.dtype[Any]) -> Array:
    if is_float(dtype):
        return np.array(float(max(min(value, element_type(dtype).highest), element_type(dtype).lowest))).astype(dtype)
    return np.array(int(value), np.uint64).astype(dtype)  # A bit-vector wraps to its sign.

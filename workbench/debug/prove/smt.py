"""Asking Z3 whether two pointwise terms can differ in any one element.

Integers are bit-vectors. Floats are real numbers, or in an exact proof, things of which nothing is known. Any other
operator is an uninterpreted function, and any other term a free variable.
"""

import math
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from workbench.debug.prove.layouts import NoProof
from workbench.debug.prove.tables import Table, aligned
from workbench.debug.prove.terms import TensorTerm, Terms
from workbench.ir import INTEGER_DTYPES
from workbench.numerics.dtypes import element_type, is_float

RESOURCE_LIMIT = 2_000_000
"""In Z3's own units of work, which are the same on every machine."""
_NONLINEAR_LIMIT = 50_000  # Its numbers grow as it goes, and so does the cost of a unit.
_LAST_RESORT_MILLISECONDS = 60_000
_TALLEST = 64
_MOST_NODES = 1000
_MOST_ROWS = 64
_HIGHEST_POWER = 4
_NUDGE = Fraction(1, 2**21)

_EQUALITIES = {"equal": "(= {0} {1})", "not_equal": "(distinct {0} {1})"}
_BOOLEAN = {
    **_EQUALITIES,
    **{
        f"{family}_{name}": f"({name} {{0}} {{1}})"
        for family in ("logical", "bitwise")
        for name in ("and", "or", "xor")
    },
    **dict.fromkeys(("logical_not", "bitwise_not"), "(not {0})"),
    "maximum": "(or {0} {1})",
    "minimum": "(and {0} {1})",
}


def _ordered(less: str, negate: str) -> dict[str, str]:
    return {
        **_EQUALITIES,
        "less": f"({less} {{0}} {{1}})",
        "greater": f"({less} {{1}} {{0}})",
        "less_equal": f"(not ({less} {{1}} {{0}}))",
        "greater_equal": f"(not ({less} {{0}} {{1}}))",
        "maximum": f"(ite ({less} {{0}} {{1}}) {{1}} {{0}})",
        "minimum": f"(ite ({less} {{0}} {{1}}) {{0}} {{1}})",
        "abs": f"(ite ({less} {{0}} {{zero}}) ({negate} {{0}}) {{0}})",
        "sign": f"(ite ({less} {{0}} {{zero}}) ({negate} {{one}}) (ite (= {{0}} {{zero}}) {{zero}} {{one}}))",
    }


_BITS = {
    **{name: f"(bv{name[:3]} {{0}} {{1}})" for name in ("add", "subtract", "multiply")},
    **{f"bitwise_{name}": f"(bv{name} {{0}} {{1}})" for name in ("and", "or", "xor")},
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), "{0}"),
    "negative": "(bvneg {0})",
    "bitwise_not": "(bvnot {0})",
    "left_shift": "(bvshl {0} {1})",
}
_UNSIGNED = {
    **_BITS,
    **_ordered("bvult", "bvneg"),
    **dict.fromkeys(("divide", "floor_divide"), "(bvudiv {0} {1})"),
    **dict.fromkeys(("mod", "floor_mod"), "(bvurem {0} {1})"),
    "right_shift": "(bvlshr {0} {1})",
}
_SIGNED = {
    **_BITS,
    **_ordered("bvslt", "bvneg"),
    "divide": "(bvsdiv {0} {1})",
    "floor_divide": "(bvsub (bvsdiv {0} {1}) (ite (= (bvsrem {0} {1}) (bvsmod {0} {1})) {zero} {one}))",
    "mod": "(bvsrem {0} {1})",
    "floor_mod": "(bvsmod {0} {1})",
    "right_shift": "(bvashr {0} {1})",
}
_REAL = {**_ordered("<", "-"), "floor": "(to_real (to_int {0}))", "ceil": "(- (to_real (to_int (- {0}))))"}
_DOMAINS = {"sqrt": "(>= {0} 0.0)", "log": "(> {0} 0.0)"}
_RANGES = {"exp": "(> {0} 0.0)", "sqrt": "(>= {0} 0.0)", "tanh": "(< (- 1.0) {0} 1.0)", "erf": "(< (- 1.0) {0} 1.0)"}


class Answer(NamedTuple):
    outcome: str
    """`"unsat"`, `"sat"` or `"unknown"`."""
    model: dict[str, Any]


@lru_cache(maxsize=256)
def solve(script: str, limit: int, nudged: tuple[str, ...] = ()) -> Answer:
    """Regions of one form have one script. The model must hold with the reals in `nudged` off by a few roundings."""
    import z3

    context = z3.Context()  # So that no earlier query, and no other thread, bears on this one.
    solver = z3.SimpleSolver(ctx=context)
    # Z3's complete procedure for polynomials computes with algebraic numbers, at a cost that it does not count.
    solver.set(**{"rlimit": limit, "arith.nl.nra": False, "timeout": _LAST_RESORT_MILLISECONDS})
    goals = list(z3.parse_smt2_string(script, ctx=context))
    solver.add(goals)
    for factor in (1 + _NUDGE, 1 - _NUDGE) if nudged else ():
        pairs = [(real := z3.Real(name, context), real * z3.RealVal(str(factor), context)) for name in nudged]
        solver.add([z3.substitute(goal, *pairs) for goal in goals])
    if (outcome := str(solver.check())) != "sat":
        return Answer(outcome, {})

    def number(value: Any) -> Any:
        if z3.is_bv_value(value):
            return value.as_long()
        value = value.approx(20) if z3.is_algebraic_value(value) else value
        return value.as_fraction() if z3.is_rational_value(value) else z3.is_true(value)

    model = solver.model()
    return Answer(outcome, {each.name(): number(model[each]) for each in model.decls() if not each.arity()})


class Query:
    """Whether `new` can differ from `old`, or be undefined, in an element where `old` is defined."""

    def __init__(self, terms: Terms, old: TensorTerm, new: TensorTerm) -> None:
        self._terms = terms
        self._lines = ["(declare-sort Thing 0)"]
        self._names: dict[TensorTerm, tuple[str, str]] = {}
        self._functions: dict[Hashable, str] = {}
        self._constants: dict[TensorTerm, str] = {}
        self.variables: dict[TensorTerm, str] = {}
        self.theories: set[str] = set()
        self._is_nonlinear = False
        self._old, self._old_is_defined = self._read(old)
        self._new, self._new_is_defined = self._read(new)
        self._is_real = self._sort(old.dtype) == "Real"
        self._constrain_constants()

    @property
    def assumes_defined(self) -> bool:
        return self._old_is_defined != "true"

    def answer(self) -> Answer:
        script = self._script(f"(or (not {self._new_is_defined}) (distinct {self._old} {self._new}))")
        return solve(script, _NONLINEAR_LIMIT if self._is_nonlinear else RESOURCE_LIMIT)

    def plain_models(self) -> list[dict[str, Any]]:
        """Values that are likely to tell the two apart in floating point too, the likeliest first."""
        reals = tuple(name for term, name in self.variables.items() if self._sort(term.dtype) == "Real")
        goal = f"(distinct {self._old} {self._new})"
        if self._is_real:
            goal = f"(> (abs (- {self._old} {self._new})) (* 0.01 (+ 1.0 (abs {self._old}))))"
        bounds = " ".join(f"(<= (- 1000000.0) {name} 1000000.0)" for name in reals)
        script = self._script(f"(and {goal} {self._new_is_defined} {bounds})")
        for nudged in [()] if self._is_nonlinear else [reals, ()] if reals else []:
            if (
                found := solve(script, _NONLINEAR_LIMIT if self._is_nonlinear else RESOURCE_LIMIT // 4, nudged)
            ).outcome == "sat":
                return [found.model, self.answer().model]
        return [self.answer().model]

    def _script(self, goal: str) -> str:
        return "\n".join([*self._lines, f"(assert (and {self._old_is_defined} {goal}))"])

    def _sort(self, dtype: str) -> str:
        if dtype in INTEGER_DTYPES:
            return f"(_ BitVec {element_type(dtype).bits})"
        return "Bool" if dtype == "bool" else "Real" if self._terms.is_real and is_float(dtype) else "Thing"

    def _declared(self, sort: str, definition: str | None = None) -> str:
        name = f"v{len(self._lines)}"
        if len(self._lines) > _MOST_NODES:
            raise NoProof("it is too large for the solver")
        self._lines.append(
            f"(define-fun {name} () {sort} {definition})" if definition else f"(declare-const {name} {sort})"
        )
        return name

    def _literal(self, value: Any, dtype: str) -> str:
        if dtype == "bool":
            return "true" if value else "false"
        if dtype in INTEGER_DTYPES:
            return f"(_ bv{int(value) % 2 ** element_type(dtype).bits} {element_type(dtype).bits})"
        numerator, denominator = float(value).as_integer_ratio()
        size = f"(/ {abs(numerator)}.0 {denominator}.0)"
        return f"(- {size})" if numerator < 0 else size

    def _read(self, term: TensorTerm) -> tuple[str, str]:
        """Its value, and whether it is defined."""
        term = term if term.kind == "sum" else self._terms.settled(term)
        if term not in self._names:
            self._names[term] = self._translated(term, self._sort(term.dtype))
        return self._names[term]

    def _translated(self, term: TensorTerm, sort: str) -> tuple[str, str]:
        if term.kind == "constant" and sort != "Thing":
            if term.is_partial:
                raise NoProof("it computes with an infinity or a NaN, which is no real number")
            if term.number is not None:
                return self._literal(term.number, term.dtype), "true"
            return self._constants.setdefault(term, self._declared(sort)), "true"
        if term.kind not in ("sum", "pointwise") or term.height > _TALLEST:
            self.variables[term] = name = self._declared(sort)
            return name, self._declared("Bool") if term.is_partial and sort == "Real" else "true"
        values, defined = (list(each) for each in zip(*map(self._read, term.args), strict=True))
        if term.is_call("where"):
            value = "(ite {} {} {})".format(*values)
            defined = (
                defined if set(defined) == {"true"} else [defined[0], f"(ite {values[0]} {defined[1]} {defined[2]})"]
            )
        else:
            value = (self._sum if term.kind == "sum" else self._operation)(term, values, defined)
        if not (conditions := [each for each in defined if each != "true"]):
            return self._declared(sort, value), "true"
        is_defined = self._declared("Bool", f"(and true {' '.join(conditions)})")
        if sort != "Real":  # A comparison or a cast of a NaN is an ordinary value, which the program goes on with.
            return self._declared(sort, f"(ite {is_defined} {value} {self._declared(sort)})"), "true"
        return self._declared(sort, value), is_defined

    def _sum(self, term: TensorTerm, values: Sequence[str], defined: list[str]) -> str:
        self.theories.add("reals")
        names, addends = dict(zip(term.args, values, strict=True)), []
        for monomial, table in zip(term.head, term.tables, strict=True):
            if sum(abs(power) for _, power in monomial) > _HIGHEST_POWER:
                raise NoProof("its degree is too high for the solver")
            above, below = ([names[each] for each, power in monomial for _ in range(sign * power)] for sign in (1, -1))
            self._is_nonlinear |= bool(below) or len(above) + (table.number is None) > 1
            defined += (f"(distinct {each} 0.0)" for each in below)
            addend = f"(* 1.0 {self._read(self._terms.constant(table, term.dtype))[0]} {' '.join(above)})"
            addends.append(f"(/ {addend} (* 1.0 {' '.join(below)}))" if below else addend)
        return f"(+ 0.0 {' '.join(addends)})"

    def _operation(self, term: TensorTerm, values: Sequence[str], defined: list[str]) -> str:
        name, dtype = term.head, term.args[0].dtype
        sort = self._sort(dtype)
        self.theories.update({"Real": ["reals"], "Bool": [], "Thing": []}.get(sort, ["bit-vectors"]))
        if name[0] == "clamp":
            value = values[0]
            for limit, bound in (("minimum", name[2]), ("maximum", name[1])):
                if math.isfinite(bound):
                    value = self._declared("Real", _REAL[limit].format(value, self._literal(bound, dtype)))
                elif (bound > 0) != (limit == "minimum"):
                    raise NoProof("it computes with an infinity or a NaN, which is no real number")
            return value
        if name == "cast" and (cast := self._cast(values[0], dtype, term.dtype)):
            return cast
        table = {"Bool": _BOOLEAN, "Real": _REAL, "Thing": {}}.get(sort, _UNSIGNED if dtype[0] == "u" else _SIGNED)
        # The VM and the interpreter need not agree on a shift by the whole width or more.
        is_wild = name in ("left_shift", "right_shift") and term.args[1].number not in range(element_type(dtype).bits)
        if name in table and not is_wild:
            return table[name].format(*values, zero=self._literal(0, dtype), one=self._literal(1, dtype))
        value = self._applied(term, self._sort(term.dtype), values)
        if sort == "Real" and name in _RANGES:
            self._lines.append(f"(assert {_RANGES[name].format(value)})")
        if self._terms.is_real and name in _DOMAINS:
            defined.append(_DOMAINS[name].format(*values))
        elif self._terms.is_real and self._terms.has_poles(name, term.dtype):
            defined.append(self._applied(term, "Bool", values))
        return value

    def _applied(self, term: TensorTerm, sort: str, values: Sequence[str]) -> str:
        key = term.head, sort, term.dtype, *(each.dtype for each in term.args)
        if key not in self._functions:
            self._functions[key] = name = f"f{len(self._functions)}"
            self._lines.append(
                f"(declare-fun {name} ({' '.join(self._sort(each.dtype) for each in term.args)}) {sort})"
            )
        return f"({self._functions[key]} {' '.join(values)})"

    def _cast(self, value: str, source: str, target: str) -> str | None:
        if "Thing" in (self._sort(source), self._sort(target)):
            return None
        if source == "bool":
            return f"(ite {value} {self._literal(1, target)} {self._literal(0, target)})"
        if target == "bool":
            return f"(distinct {value} {self._literal(0, source)})"
        if source not in INTEGER_DTYPES or target not in INTEGER_DTYPES:
            return None
        old, new = element_type(source).bits, element_type(target).bits
        if new <= old:
            return f"((_ extract {new - 1} 0) {value})"
        return f"((_ {'zero' if source[0] == 'u' else 'sign'}_extend {new - old}) {value})"

    def _constrain_constants(self) -> None:
        """To the combinations in which they occur, if those are few, and otherwise to their ranges."""
        constants = self._constants.items()
        if rows := _distinct_rows([term.tables[0] for term in self._constants]):
            cases = (
                (f"(= {name} {self._literal(row[at], term.dtype)})" for at, (term, name) in enumerate(constants))
                for row in rows
            )
            conjunctions = " ".join(f"(and true {' '.join(case)})" for case in cases)
            self._lines.append(f"(assert (or false {conjunctions}))")
        for term, name in () if rows else constants:
            if is_float(term.dtype):
                low, high = (self._literal(each(term.tables[0].data), term.dtype) for each in (np.min, np.max))
                self._lines.append(f"(assert (<= {low} {name} {high}))")


def _distinct_rows(tables: Sequence[Table]) -> list[tuple[Any, ...]] | None:
    if not (fitted := tables and aligned(tables)):
        return None
    columns = np.broadcast_arrays(*(each.data for each in fitted))
    if columns[0].size > _MOST_ROWS**2:
        return None
    rows = list(dict.fromkeys(zip(*(each.ravel().tolist() for each in columns), strict=True)))
    return rows if len(rows) <= _MOST_ROWS else None

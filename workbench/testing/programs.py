"""Seeded random programs over the whole language. Each is well-typed, terminates, and cannot fail.

An expression is made for a wanted type, from smaller ones. Recursion only counts down or follows a list, and a
reference never holds a function, so nothing can loop for ever.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from workbench import ir, op
from workbench.analysis.call_graph import reachable_functions
from workbench.errors import WorkbenchError
from workbench.ir import Expr, FuncType, RefType, TensorType, TupleType, Type, TypeCall, Var, const
from workbench.prelude import Prelude
from workbench.testing.tensor_rules import BOOL, DTYPES, INT, SHAPES, VECTOR, TensorRules, random_constant

FEATURES = ("branches", "closures", "recursion", "polymorphism", "data_types", "references", "dynamic_shapes")
_DEPTH = 3
_LIST, _OPTION, _TREE, _CHOICE = map(ir.GlobalTypeVar, ("List", "Option", "Tree", "Choice"))


def random_program(seed: int, size: int = 5, features: Collection[str] = FEATURES) -> ir.IRModule:
    """An untyped module whose `main` has `size` statements, and takes and returns only data.

    `features` chooses among `FEATURES`. Tensors of several dtypes, tuples, lets and shared nodes are always there.
    """
    if unknown := set(features) - set(FEATURES):
        raise WorkbenchError(f"there is no feature {min(unknown)}; they are {', '.join(FEATURES)}")
    with ir.building_from(None):
        return _ProgramGenerator(Random(seed), frozenset(features)).module(size)


@dataclass(frozen=True)
class _Place:
    """Where an expression is being made: what it may use, and how deep it may be."""

    reach: list[tuple[Expr, Type]]
    depth: int
    inputs: Sequence[Var] = ()

    def binding(self, *variables: tuple[Expr, Type]) -> "_Place":
        """A place with more variables. It has its own list, since a node that uses them must not escape it."""
        return replace(self, reach=[*self.reach, *variables])

    def of_kind(self, kind: type[Type]) -> list[tuple[Any, Any]]:
        return [(expr, type_) for expr, type_ in self.reach if isinstance(type_, kind)]


class _ProgramGenerator:
    def __init__(self, rng: Random, features: frozenset[str]) -> None:
        self._rng, self._features = rng, features
        self._has_vectors = "dynamic_shapes" in features and rng.random() < 0.4
        self._module = Prelude().mod
        # A few tensor types for each program, so that what was made for one place often fits another.
        self._tensors = [TensorType(rng.choice(SHAPES), rng.choice(DTYPES)) for _ in range(3)]
        self._tensors += [INT, TensorType(rng.choice(SHAPES), "float32"), *[VECTOR] * self._has_vectors]
        variants = {"Neither": [], "One": [self._tensors[0]], "Both": [INT, self._tensors[1]]}
        constructors = [ir.Constructor(name, fields, _CHOICE) for name, fields in variants.items()]
        self._module[_CHOICE] = ir.TypeData(_CHOICE, (), constructors)

    def module(self, size: int) -> ir.IRModule:
        helpers: list[tuple[Expr, Type]] = []
        for number in range(self._rng.randint(0, 2) if self._has("closures") or self._has("recursion") else 0):
            helpers.append(self._helper(ir.GlobalVar(f"helper{number}"), _Place(list(helpers), _DEPTH - 1)))
        types = [INT, self._tensors[4], *[VECTOR] * self._has_vectors, self._data_type(), self._data_type()]
        params = [Var(f"x{number}", type_) for number, type_ in enumerate(types)]
        place = _Place([*helpers, *zip(params, types, strict=True)], _DEPTH, params)
        self._module["main"] = ir.Function(params, self._statements(size, place))
        return _reachable(self._module)

    def _has(self, *features: str) -> bool:
        return self._features.issuperset(features)

    def _statements(self, count: int, place: _Place) -> Expr:
        lets, results = [], []
        for number in range(count):
            type_ = self._any_type()
            value = self._expr(type_, place, is_new=True)
            if self._rng.random() < 0.6 or not ir.is_data(type_):
                lets.append((Var(f"v{number}"), value))
                value = lets[-1][0]
                place = place.binding((value, type_))
            if self._rng.random() < 0.8:
                results.append(self._observed(value, type_, place))
        body: Expr = ir.Tuple([*results, self._expr(self._data_type(), place, is_new=True)])
        for var, value in reversed(lets):
            body = ir.Let(var, value, body)
        return body

    def _observed(self, value: Expr, type_: Type, place: _Place) -> Expr:
        """Data that depends on `value`, which may be a function or a reference."""
        if isinstance(type_, FuncType):
            return self._observed(value(*self._exprs(type_.arg_types, replace(place, depth=1))), type_.ret_type, place)
        return ir.RefRead(value) if isinstance(type_, RefType) else value

    def _helper(self, name: ir.GlobalVar, place: _Place) -> tuple[Expr, Type]:
        result, extra = self._data_type(), [VECTOR] * self._has_vectors  # A vector is only ever made from another.
        if self._has("recursion") and self._rng.random() < 0.6:
            self._module[name] = self._countdown(name, result, extra, place)
            return name, FuncType([INT, result, *extra], result)
        type_ = FuncType([self._data_type(), *extra], result)
        self._module[name] = self._function(type_, place)
        return name, type_

    # Types

    def _data_type(self, depth: int = 2) -> Type:
        roll = self._rng.random() if depth else 1
        if roll < 0.15:
            return TupleType([self._data_type(depth - 1) for _ in range(self._rng.choice((0, 1, 2, 2, 2, 3)))])
        if roll < 0.4 and self._has("data_types"):
            kind = self._rng.choice((_LIST, _LIST, _OPTION, _TREE, _CHOICE)) if self._has("polymorphism") else _CHOICE
            return kind() if kind is _CHOICE else kind(self._data_type(depth - 1))
        return self._rng.choice(self._tensors)

    def _any_type(self) -> Type:
        roll = self._rng.random()
        if roll < 0.2 and self._has("closures"):
            result = self._any_type() if roll < 0.05 else self._data_type(1)
            return FuncType([self._data_type(1) for _ in range(self._rng.randint(0, 2))], result)
        return RefType(self._data_type(1)) if roll > 0.8 and self._has("references") else self._data_type()

    # Expressions

    def _expr(self, type_: Type, place: _Place, is_new: bool = False) -> Expr:
        fitting = [expr for expr, each in place.reach if each == type_]
        is_last_resort = place.depth <= 0 and type_ == VECTOR  # No constant has this type.
        if is_last_resort or (fitting and not is_new and self._rng.random() < (0.35 if place.depth > 0 else 0.85)):
            return self._rng.choice(fitting[-6:])
        rule: Callable[[Any, _Place], Expr] = self._introduction
        if place.depth > 0 and self._rng.random() < 0.45:
            rule = self._rng.choice(self._rules(type_, place))
        expr = rule(type_, replace(place, depth=place.depth - 1))
        if not isinstance(expr, ir.Atom):
            place.reach.append((expr, type_))  # Used again it is shared, perhaps by the other branch of an if.
        return expr

    def _exprs(self, types: Sequence[Type], place: _Place) -> list[Expr]:
        return [self._expr(type_, place) for type_ in types]

    def _rules(self, type_: Type, place: _Place) -> list[Callable[[Any, _Place], Expr]]:
        needs: list[tuple[Callable[[Any, _Place], Expr], bool]] = [
            (self._let, True),
            (self._projection, True),
            (self._if, self._has("branches")),
            (self._if, self._has("branches")),
            (self._application, self._has("closures")),
            (self._loop, self._has("recursion", "closures")),
            (self._match, self._has("data_types")),
            (self._polymorphic_call, self._has("polymorphism", "closures")),
            (self._list_function, self._has("polymorphism", "closures", "data_types", "recursion")),
            (self._write, self._has("references")),
            (self._read, self._has("references") and ir.is_data(type_)),
        ]
        known_calls = [self._known_call] * 3 if self._callees(type_, place) else []
        return [rule for rule, is_allowed in needs if is_allowed] + known_calls

    def _introduction(self, type_: Type, place: _Place) -> Expr:
        if isinstance(type_, TensorType):
            if place.depth < 0:
                return random_constant(self._rng, type_.concrete_shape, type_.dtype)
            rules = TensorRules(self._rng, type_, lambda wanted: self._expr(wanted, place), place.inputs)
            return rules.call(self._has_vectors, may_branch=self._has("branches"))
        if isinstance(type_, TupleType):
            return ir.Tuple(self._exprs(type_.fields, place))
        if isinstance(type_, RefType):
            return ir.RefCreate(self._expr(type_.value, place))
        if isinstance(type_, FuncType):
            return self._function(type_, place)
        variants = self._variants(type_)
        if place.depth < 0:
            variants = [min(variants, key=lambda variant: len(variant[1]))]
        constructor, fields = self._rng.choices(variants, [1 + len(fields) for _, fields in variants])[0]
        return constructor(*self._exprs(fields, place))

    def _variants(self, type_: Any) -> list[tuple[ir.Constructor, list[Type]]]:
        definition = self._module[type_.func]
        arguments = dict(zip(definition.type_vars, type_.args, strict=True))
        return [(each, [ir.substitute_types(t, arguments) for t in each.inputs]) for each in definition.constructors]

    def _function(self, type_: FuncType, place: _Place) -> ir.Function:
        params = [Var(self._rng.choice("abx"), each) for each in type_.arg_types]
        inside = place.binding(*zip(params, type_.arg_types, strict=True))
        body = self._expr(type_.ret_type, replace(inside, depth=max(place.depth, 0)), is_new=place.depth > 0)
        return ir.Function(params, body, self._rng.choice((type_.ret_type, None)))

    def _let(self, type_: Type, place: _Place) -> Expr:
        bound = self._any_type()
        var, value = Var(self._rng.choice("tux"), self._rng.choice((bound, None))), self._expr(bound, place)
        return ir.Let(var, value, self._expr(type_, place.binding((var, bound))))

    def _projection(self, type_: Type, place: _Place) -> Expr:
        holders = [each for _, each in place.of_kind(TupleType) if type_ in each.fields]
        holder = self._rng.choice(holders or [TupleType(self._rng.sample([type_, self._any_type()], 2))])
        return self._expr(holder, place)[holder.fields.index(type_)]

    def _if(self, type_: Type, place: _Place) -> Expr:
        return ir.If(self._expr(BOOL, replace(place, depth=max(place.depth, 1))), *self._exprs([type_, type_], place))

    def _callees(self, type_: Type, place: _Place) -> list[tuple[Expr, FuncType]]:
        return [(expr, each) for expr, each in place.of_kind(FuncType) if each.ret_type == type_]

    def _known_call(self, type_: Type, place: _Place) -> Expr:
        callee, signature = self._rng.choice(self._callees(type_, place))
        return callee(*self._exprs(signature.arg_types, place))

    def _application(self, type_: Type, place: _Place) -> Expr:
        signature = FuncType([self._any_type() for _ in range(self._rng.randint(0, 2))], type_)
        return self._expr(signature, place)(*self._exprs(signature.arg_types, place))

    def _countdown(self, name: Expr, type_: Type, extra: Sequence[Type], place: _Place) -> ir.Function:
        """A function of a count and a state that calls itself, as `name`, at most three times whatever the count."""
        count, state, others = Var("n", INT), Var("state", type_), [Var("extra", each) for each in extra]
        inside = place.binding((count, INT), (state, type_), *zip(others, extra, strict=True))
        again: Expr = name(op.minimum(count, const(3)) - const(1), self._expr(type_, inside, True), *others)
        if self._rng.random() < 0.5:  # Not a tail call.
            result = Var("result")
            again = ir.Let(result, again, self._expr(type_, inside.binding((result, type_)), is_new=True))
        return ir.Function([count, state, *others], ir.If(count <= const(0), state, again), type_)

    def _loop(self, type_: Type, place: _Place) -> Expr:
        loop = Var("loop")
        function = self._countdown(loop, type_, (), replace(place, depth=max(place.depth, 1)))
        return ir.Let(loop, function, loop(*self._exprs([INT, type_], place)))

    def _polymorphic_call(self, type_: Type, place: _Place) -> Expr:
        """A local polymorphic function, used at two types."""
        first, second, keep = ir.TypeVar("A"), ir.TypeVar("B"), Var("keep_first")
        params = [Var("kept", first), Var("dropped", second)]
        inner = keep(*self._exprs([self._data_type(0), type_], place))
        function = ir.Function(params, params[0], first, [first, second])
        return ir.Let(keep, function, keep(self._expr(type_, place), inner))

    def _list_function(self, type_: Type, place: _Place) -> Expr:
        item = self._data_type(0)
        calls: list[tuple[str, list[Type]]] = [("foldl", [FuncType([type_, item], type_), type_, _LIST(item)])]
        if isinstance(type_, TypeCall) and type_.func == _LIST:
            calls += [("map", [FuncType([item], type_.args[0]), _LIST(item)]), ("rev", [type_])]
            calls += [("filter", [FuncType(type_.args, BOOL), type_])]
        elif type_ == INT:
            calls += [("length", [_LIST(item)]), ("size", [_TREE(item)])]
        name, arg_types = self._rng.choice(calls)
        return ir.GlobalVar(name)(*self._exprs(arg_types, replace(place, depth=max(place.depth, 1))))

    def _match(self, type_: Type, place: _Place) -> Expr:
        subject = self._rng.choice([each for _, each in place.of_kind(TypeCall)] or [_CHOICE()])
        if self._rng.random() < 0.2:
            subject = TupleType([subject, self._data_type(1)])
        data, clauses = self._expr(subject, place), []
        # First a pattern that may be nested, and then enough to cover what it leaves.
        variants = self._variants(subject) if isinstance(subject, TypeCall) and self._rng.random() < 0.7 else [None]
        for variant, depth in [(None, 2)] * self._rng.randint(len(variants) == 1, 1) + [(v, 0) for v in variants]:
            bound: list[tuple[Expr, Type]] = []
            if variant:
                pattern: ir.Pattern = ir.PatternConstructor(
                    variant[0], [self._pattern(t, 0, bound) for t in variant[1]]
                )
            else:
                pattern = self._pattern(subject, depth, bound)
            clauses.append(ir.Clause(pattern, self._expr(type_, place.binding(*bound))))
        return ir.Match(data, clauses, complete=self._rng.random() < 0.8)

    def _pattern(self, type_: Type, depth: int, bound: list[tuple[Expr, Type]]) -> ir.Pattern:
        if depth and isinstance(type_, TupleType):
            return ir.PatternTuple([self._pattern(field, depth - 1, bound) for field in type_.fields])
        if depth and isinstance(type_, TypeCall):
            constructor, fields = self._rng.choice(self._variants(type_))
            return ir.PatternConstructor(constructor, [self._pattern(field, depth - 1, bound) for field in fields])
        if self._rng.random() < 0.25:
            return ir.PatternWildcard()
        var = Var(self._rng.choice("pqx"), type_)
        bound.append((var, type_))
        return ir.PatternVar(var)

    def _write(self, type_: Type, place: _Place) -> Expr:
        cell = self._rng.choice([each for _, each in place.of_kind(RefType)] or [RefType(self._data_type(0))])
        write = ir.RefWrite(*self._exprs([cell, cell.value], place))
        body = self._read(type_, place) if cell.value == type_ else self._expr(type_, place)
        return ir.Let(Var("written"), write, body)

    def _read(self, type_: Type, place: _Place) -> Expr:
        return ir.RefRead(self._expr(RefType(type_), place))


def _reachable(module: ir.IRModule) -> ir.IRModule:
    """Only the functions that `main` needs, and the data types only if it uses any."""
    reached = reachable_functions(module, ["main"])
    functions = {name: function for name, function in module.functions.items() if name in reached}
    terms = (term for function in functions.values() for term in ir.post_order(function))
    return ir.IRModule(functions, module.type_definitions if any(map(_mentions_a_data_type, terms)) else {})


def _mentions_a_data_type(term: ir.Term) -> bool:
    annotation = getattr(term, "type_annotation", None) or ir.UNIT
    return isinstance(term, ir.Constructor) or TypeCall in map(type, ir.types_within(annotation))

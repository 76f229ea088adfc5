"""Reading a call of an operator as a term: by evaluating it, by a rule, by its definition, or as an unknown function.

Types are inferred afresh from the region's inputs, so that both sides use the same names for sizes.
"""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from workbench.analysis.effects import may_fail
from workbench.debug.prove.algebra import NOT_EMPTY
from workbench.debug.prove.layouts import Move, NoProof, size_of
from workbench.debug.prove.real_rules import REAL_RULES
from workbench.debug.prove.rules import RULES, OperatorCall, TypedTerm
from workbench.debug.prove.tables import Table
from workbench.debug.prove.terms import TensorTerm, Terms, evaluate, holds, roundings_after
from workbench.ir import (
    ANY,
    Array,
    Attrs,
    Call,
    Constant,
    Dim,
    Expr,
    Fusion,
    Op,
    RelationError,
    SymbolicDim,
    TensorType,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    Var,
    dim_min,
    is_nonnegative,
    leaf_types,
    nest,
    post_order,
)
from workbench.ir.types import MAX_TRACKED_ELEMENTS, UnknownRank
from workbench.numerics.dtypes import DTYPES, ELEMENT_TYPES, is_float
from workbench.op.expansion import NotKnownYet
from workbench.op.formulas import FORMULAS
from workbench.op.relations import broadcast_dims
from workbench.op.result_type import contents_key, result_type

Symbolic = Any
"""A `TypedTerm`, or a tuple of such values."""
_NUMBERS = (*DTYPES, "bfloat16")
_DIVISIONS = ("divide", "floor_divide", "mod", "floor_mod")
_MOST_EVALUATED = 2**26  # Elements.
_LARGEST_FACTOR = 2**16  # In a formula for a size. With more, it could overflow at ordinary sizes.


def leaves(value: Symbolic) -> list[TypedTerm]:
    return [value] if isinstance(value, TypedTerm) else [leaf for each in value for leaf in leaves(each)]


def type_of(value: Symbolic) -> Any:
    return value.type if isinstance(value, TypedTerm) else TupleType([type_of(each) for each in value])


def _is_plain(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.shape is not None and type_.dtype in ELEMENT_TYPES


class CallReader:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._equal_sizes: dict[Dim, Dim] = {}

    def rely_on(self, obligations: Iterable[Any]) -> None:
        """On those of `before`, which returned."""
        for obligation in obligations:
            match obligation:
                case ("at most", size, limit):
                    self._equal_sizes[dim_min(size, limit)] = size

    def constant(self, array: Array, roundings: float = 0) -> TypedTerm:
        type_ = TensorType.of(array, with_value=True)
        if not _is_plain(type_) or not array.size:
            return TypedTerm(
                self.terms.make("opaque", ("data", Constant(array).digest), (), type_.dtype, array.size), type_
            )
        return TypedTerm(self.terms.constant(Table.of(array, roundings), type_.dtype), type_)

    def opaque(
        self, head: Hashable, args: Sequence[TensorTerm], type_: Type, trusts_names: bool, is_partial: bool = False
    ) -> Symbolic:
        """A value of which nothing is known but its type, and that it is a function of `args`."""
        terms = self.terms
        whole = terms.make("opaque", head, args, "", 0, is_partial=is_partial)

        def leaf(index: int, its_type: Any) -> TypedTerm:
            size: Dim = terms.unknown_size((whole, index))
            if isinstance(its_type, TensorType) and its_type.shape is not None:
                dims = [
                    dim
                    if isinstance(dim, int) or (trusts_names and dim != ANY)
                    else terms.unknown_size((whole, index, axis))
                    for axis, dim in enumerate(its_type.dims)
                ]
                its_type = TensorType(dims, its_type.dtype, value=its_type.value if trusts_names else None)
                size = size_of(its_type.dims)
            dtype = getattr(its_type, "dtype", "")
            return TypedTerm(terms.make("opaque", (*head, index), args, dtype, size, is_partial=is_partial), its_type)  # type: ignore[misc]

        return nest(type_, (leaf(*each) for each in enumerate(leaf_types([type_]))))

    def read(self, op: Op, attrs: Attrs, args: Sequence[Symbolic]) -> Symbolic:
        if op.definition.effect:
            raise NoProof(f"{op.name} is random, or cannot be seen into")
        if op.name == "widen":
            return args[0]
        try:
            result = self._narrowed(result_type(op, attrs, [type_of(each) for each in args]))
        except RelationError as error:
            raise NoProof(f"{op.name} does not take the region's inputs: {error}") from None
        if op.name == "dyn.reshape" and not self._trusts_shape(attrs, *args):
            result = TensorType(None if result.shape is None else [ANY] * result.rank, result.dtype)
        site = OperatorCall(self.terms, op.name, attrs, result)
        found = None
        if op.definition.is_built_in:
            found = (
                self._evaluated(op, site, args) or self._by_rule(op, site, args) or self._by_definition(op, site, args)
            )
        return self._with_contents(found or self._unknown(op, site, args), result)

    def _narrowed(self, result: Any) -> Any:
        if self._equal_sizes and _is_plain(result) and not self._equal_sizes.keys().isdisjoint(result.dims):
            return TensorType([self._equal_sizes.get(dim, dim) for dim in result.dims], result.dtype)
        return result

    def _trusts_shape(self, attrs: Attrs, data: TypedTerm, shape: TypedTerm) -> bool:
        """A size that turns out to be 0 or less is a code, which inference overlooks."""
        if (codes := shape.type.value) is None or data.type.shape is None:
            return False
        named = [(axis, code) for axis, code in enumerate(codes) if not isinstance(code, int)]
        lowest = min((code for code in codes if isinstance(code, int)), default=0)
        if not named or (lowest >= -1 and all(data.shape[axis : axis + 1] == (code,) for axis, code in named)):
            return True
        if not all(is_nonnegative(code) or code in data.shape for _, code in named):
            return False
        if self.terms.is_real and not (attrs.allowzero and lowest >= 0):
            self.terms.assumptions.add(NOT_EMPTY)
        return self.terms.is_real or (attrs.allowzero and lowest >= 0)

    def _with_contents(self, value: Symbolic, result: Any) -> Symbolic:
        """A small tensor is known by its contents, be they numbers or formulas of sizes."""
        if not isinstance(value, TypedTerm) or not _is_plain(value.type):
            return value
        dtype, contents = value.type.dtype, getattr(result, "value", None)
        if value.term.table is not None and value.type.is_static and value.type.size <= MAX_TRACKED_ELEMENTS:
            return TypedTerm(value.term, TensorType.of(self._array(value), with_value=True))
        if contents is None or is_float(dtype) or not all(_is_exact(each, dtype) for each in contents):
            return TypedTerm(value.term, TensorType(value.shape, dtype))
        if all(isinstance(each, int) for each in contents):
            return self.constant(np.array(contents, dtype).reshape(value.type.concrete_shape))
        return TypedTerm(self.terms.sizes(tuple(contents), dtype), TensorType(value.shape, dtype, value=contents))

    def _array(self, tensor: TypedTerm) -> Array:
        shape, dtype = tensor.type.concrete_shape, tensor.type.dtype
        if tensor.term.size == 0:
            return np.zeros(shape, dtype)
        if not (table := tensor.term.tables[0].shaped(shape)):
            raise NoProof("a constant is too large to write out")
        with np.errstate(all="ignore"):
            return np.broadcast_to(table.data, shape).astype(dtype, order="C")

    def _evaluated(self, op: Op, site: OperatorCall, args: Sequence[Symbolic]) -> Symbolic:
        """An operator on constants, unless a rule would keep their repeats or their roundings better."""
        given = leaves(tuple(args))
        if not all(_is_plain(each.type) and each.type.is_static for each in given) or not op.definition.is_foldable:
            return None
        if not all(each.term.table is not None or each.term.size == 0 for each in given):
            return None
        sizes = [getattr(each, "size", ANY) for each in leaf_types([site.result])]
        is_joined = op.name in ("concatenate", "stack", "nn.pad", "dyn.nn.pad") or op.name.endswith(
            ("pool1d", "pool2d", "pool3d")
        )
        if (
            not is_joined
            and 0 not in sizes
            and (found := self._by_rule(op, site, args) or self._by_definition(op, site, args))
        ) and all(each.term.table is not None for each in leaves(found)):
            return found
        if any(
            isinstance(size, int) and size > _MOST_EVALUATED for size in (*sizes, *(each.term.size for each in given))
        ):
            return None
        arrays = iter([self._array(each) for each in given])
        result = evaluate(Call(op, [], site.attrs), [nest(type_of(each), arrays) for each in args])
        tables = [each.term.tables[0] for each in given if each.term.size != 0]

        def wrapped(value: Any) -> Symbolic:
            if isinstance(value, tuple):
                return tuple(map(wrapped, value))
            if not isinstance(value, np.ndarray):
                raise NoProof(f"{op.name} gives no tensor")
            return self.constant(
                value, roundings_after(tables, value.dtype, bool(op.definition.options.get("moves_data")))
            )

        return wrapped(result)

    def _by_rule(self, op: Op, site: OperatorCall, args: Sequence[Symbolic]) -> Symbolic:
        given, results = leaves(tuple(args)), leaf_types([site.result])
        if not all(_is_plain(each) for each in (*results, *(each.type for each in given))):
            return None
        if op.name == "shape_of":
            return (
                TypedTerm(self.terms.sizes(given[0].shape, site.result.dtype), site.result) if given[0].shape else None
            )
        empties = [each for each in (given[:1] if op.name.startswith("dyn.") else given) if each.term.size == 0]
        if any(0 in each.dims for each in results) or (empties and op.name != "concatenate"):  # type: ignore[attr-defined]
            return None
        dtypes = [*(each.type.dtype for each in given), *(each.dtype for each in results)]  # type: ignore[attr-defined]
        if not op.definition.options.get("moves_data") and not set(dtypes) <= set(_NUMBERS):
            return None
        if op.name not in RULES and _is_pointwise(op):
            return None if self.terms.is_real and op.name in FORMULAS else self._pointwise(site, given, dtypes)
        rule = RULES.get(op.name)
        if self.terms.is_real and op.name in REAL_RULES:
            floats = dtypes[:1] if op.name == "dyn.reduce" else dtypes[:-1]
            if all(is_float(each) and is_float(dtypes[-1]) and holds(dtypes[-1], each) for each in floats):
                rule = REAL_RULES[op.name]
        if rule is None or any(ANY in each.dims for each in results) or (found := rule(site, *args)) is None:  # type: ignore[attr-defined]
            return None
        terms = found if isinstance(found, list) else [found]
        if any(term.size != size_of(each.dims) for term, each in zip(terms, results, strict=True)):  # type: ignore[attr-defined]
            raise NoProof(f"the size of the result of {op.name} is not the one that its type gives")
        return nest(site.result, map(TypedTerm, terms, results))

    def _pointwise(self, site: OperatorCall, args: Sequence[TypedTerm], dtypes: list[str]) -> TypedTerm:
        terms, rank = self.terms, site.result.rank
        shapes = [(1,) * (rank - len(each.shape)) + each.shape for each in args]
        shape = tuple(self._common_size(set(sizes) - {1}) for sizes in zip(*shapes, strict=True))
        operands = []
        for each, its_shape in zip(args, shapes, strict=True):
            if all(size in (1, full) for size, full in zip(its_shape, shape, strict=True)):
                operands.append(terms.move(each.term, Move.broadcasting(its_shape, shape)))
            else:
                operands.append(
                    terms.make("opaque", ("broadcast", its_shape, shape), [each.term], each.type.dtype, size_of(shape))
                )
        if site.name == "where" and dtypes[0] != "bool":
            zero = terms.filled(operands[0].size, 0, dtypes[0])
            operands[0], dtypes[0] = (
                terms.pointwise("not_equal", [operands[0], zero], [dtypes[0], dtypes[0], "bool"]),
                "bool",
            )
        divisor = operands[-1].table
        if site.name in _DIVISIONS and not is_float(dtypes[0]) and (divisor is None or not divisor.data.all()):
            terms.obligations.add(("is not zero", terms.settled(operands[1])))
        return TypedTerm(terms.pointwise(site.name, operands, dtypes), TensorType(shape, dtypes[-1]))

    def _common_size(self, sizes: set[Dim]) -> Dim:
        if len(sizes) <= 1:
            return next(iter(sizes), 1)
        key = "broadcast", frozenset(sizes)
        self.terms.obligations.add(key)
        common = broadcast_dims(*sizes) if len(sizes) == 2 else ANY
        return self.terms.unknown_size(key) if common == ANY else common

    def _by_definition(self, op: Op, site: OperatorCall, args: Sequence[Symbolic]) -> Symbolic:
        inputs = {Var("input", known_type=type_of(each)): each for each in args}
        is_real = self.terms.is_real and all(
            _is_plain(each.type) and is_float(each.type.dtype) for each in leaves(tuple(args))
        )
        body: Any = None
        with suppress(NotKnownYet, UnknownRank, RelationError):
            if is_real and op.name in FORMULAS:
                body = FORMULAS[op.name](*inputs, **site.attrs.as_dict())
            elif op.definition.expansion and not op.definition.may_fail:
                body = op.definition.expansion(site.attrs, *inputs)
            elif op.definition.expansion and (body := op.definition.expansion(site.attrs, *inputs)):
                self._unknown(op, site, args)  # It may refuse more than its definition does.
        if body is None:
            return None
        values: dict[Any, Symbolic] = dict(inputs.items())
        root: Expr = Tuple(body) if isinstance(body, tuple) else body
        for node in post_order(root):
            if isinstance(node, Constant):
                values[node] = self.constant(node.data)
            elif isinstance(node, Tuple):
                values[node] = tuple(values[each] for each in node.fields)
            elif isinstance(node, TupleGetItem):
                values[node] = values[node.tuple_value][node.index]
            elif isinstance(node, Call) and isinstance(node.op, Op):
                values[node] = self.read(node.op, node.attrs, [values[each] for each in node.args])
        return values[root]

    def _unknown(self, op: Op, site: OperatorCall, args: Sequence[Symbolic]) -> Symbolic:
        types, given = tuple(map(type_of, args)), [each.term for each in leaves(tuple(args))]
        head = op, site.attrs, types, tuple(map(contents_key, types))
        found = self.opaque(head, given, site.result, op.definition.is_built_in, bool(op.definition.domain))
        call = Call(op, [Var("input", known_type=each) for each in types], site.attrs, known_type=site.result)
        if may_fail(call) or not op.definition.is_built_in:
            self.terms.obligations.add((head, *map(self.terms.settled, given)))
        return found


def _is_pointwise(op: Op) -> bool:
    definition = op.definition
    is_simple = not definition.attrs_class.declared_fields and not definition.expansion
    return is_simple and definition.fusion in (Fusion.ELEMENTWISE, Fusion.BROADCAST)


def _is_exact(size: Dim, dtype: str) -> bool:
    """Whether this entry of a small tensor's inferred contents is sure to be its value."""
    if not isinstance(size, SymbolicDim):
        return isinstance(size, int)
    return dtype in ("int32", "int64") and all(
        abs(count) <= _LARGEST_FACTOR
        and all(isinstance(each, str) or all(_is_exact(part, dtype) for part in each[1:]) for each in factors)
        for factors, count in size.terms
    )

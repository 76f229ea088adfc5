"""The `GraphWriter` with which exporters emit ONNX nodes, and the registry of exporters."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, TypeVar

import numpy as np
from onnx import FunctionProto, NodeProto, defs, helper

from workbench.formats.onnx.types import ELEMENT_CODES, element_name, type_to_proto
from workbench.ir import (
    UNKNOWN_DTYPE,
    Array,
    Attrs,
    Dim,
    Provenance,
    RelationError,
    SymbolicDim,
    TensorType,
    TupleType,
    Type,
    get_op,
    is_nonnegative,
    named_dim,
)
from workbench.numerics import dtypes
from workbench.op.result_type import result_type

Fn = TypeVar("Fn", bound=Callable[..., Any])
EXPORTERS: dict[str, Callable[..., Any]] = {}

# For an operator that does not take a dtype, the ones that hold all its values.
_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), ("int32", "float32")),
    "int32": ("int64", "float64"),
    "uint32": ("int64", "float64"),
    **dict.fromkeys(("float16", *dtypes.NARROW_DTYPES), ("float32",)),
}
# ONNX allows these every integer, but runtimes implement only int32 and int64.
_WIDE_ONLY = frozenset(
    [
        "ArgMax",
        "ArgMin",
        "Clip",
        "CumProd",
        "CumSum",
        "Einsum",
        "MatMul",
        "Max",
        "Min",
        "Pad",
        "ReduceMax",
        "ReduceMean",
        "ReduceMin",
        "ReduceProd",
        "ReduceSum",
        "Relu",
        "TopK",
        "Trilu",
        "Where",
    ]
)


class Inexpressible(Exception):
    """Says why ONNX cannot express the node at hand."""


def exports(*names: str) -> Callable[[Fn], Fn]:
    """The function takes the writer, the call's attributes and its inputs, and gives the result or a tuple of them."""

    def register(fn: Fn) -> Fn:
        EXPORTERS.update(dict.fromkeys(names, fn))
        return fn

    return register


@dataclass(frozen=True)
class GraphValue:
    """A value of the graph that is being written."""

    name: str
    type: Any
    data: Array | None = None

    @property
    def dtype(self) -> str:
        return getattr(self.type, "dtype", UNKNOWN_DTYPE)

    @property
    def rank(self) -> int:
        return int(self.type.rank)

    @property
    def is_float(self) -> bool:
        if self.dtype == UNKNOWN_DTYPE:
            raise Inexpressible("the dtype of its input is unknown")
        return dtypes.is_float(self.dtype)


def type_of(value: Any) -> Type:
    return TupleType(list(map(type_of, value))) if isinstance(value, tuple) else value.type


@cache
def _schema(op_type: str, opset: int) -> Any:
    return defs.get_schema(op_type, opset)


class GraphWriter:
    """Collects nodes and initializers, whose names are unique throughout the model."""

    def __init__(self, opset: int, reserved: Sequence[str]) -> None:
        self.opsets = {"": opset}
        self.nodes: list[NodeProto] = []
        self.arrays: dict[str, Array] = {}
        self.functions: dict[tuple[str, str, str], FunctionProto] = {}
        self.suggested_names: dict[str, str] = {}
        self.provenance: Provenance | None = None
        self.result: Any = None
        """The type of the call that is being exported."""
        self._taken, self._numbers = set(reserved), itertools.count()
        self._constants: dict[object, GraphValue] = {}
        self._sizes: dict[str, tuple[GraphValue, int]] = {}

    def fresh(self, hint: str = "value") -> str:
        return next(name for number in self._numbers if (name := f"{hint}_{number}") not in self._taken)

    def suggest_name(self, value: Any, name: str | None) -> None:
        """The first value that stays in the model and asks for a name gets it."""
        if name and isinstance(value, GraphValue):
            self.suggested_names.setdefault(value.name, name)

    @contextmanager
    def subgraph(self) -> Iterator[list[NodeProto]]:
        """The nodes written in this block go to a list of their own."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def append(self, node: NodeProto) -> None:
        """Names are made unique at the end, when it is known which nodes stay."""
        if self.provenance and self.provenance.origin:
            node.name = self.provenance.origin[-1]
        if self.provenance and self.provenance.scope:
            node.metadata_props.add(key="namespace", value="/".join([*self.provenance.scope, ""]))
        self.nodes.append(node)

    def call(self, op_name: str, attrs: Attrs, inputs: Sequence[Any]) -> Any:
        """Export a call of one of our operators. The result has the type that these inputs give it."""
        if op_name not in EXPORTERS:
            raise Inexpressible(f"ONNX has no counterpart of {op_name}")
        outer = self.result
        try:
            self.result = wanted = result_type(get_op(op_name), attrs, list(map(type_of, inputs)))
            written = EXPORTERS[op_name](self, attrs, *inputs)
        except RelationError as error:
            raise Inexpressible(str(error)) from error
        finally:
            self.result = outer
        if isinstance(wanted, TupleType):
            return tuple(self._as(*pair) for pair in zip(written, wanted.fields, strict=True))
        return self._as(written, wanted)

    def op(self, op_name: str, /, *inputs: Any, **attrs: Any) -> Any:
        """Export one operator by way of another."""
        return self.call(op_name, get_op(op_name).attrs_class.make(**attrs), inputs)

    def _as(self, value: GraphValue, wanted: Type) -> GraphValue:
        return replace(self.cast(value, wanted.dtype) if isinstance(wanted, TensorType) else value, type=wanted)

    def node(self, op_type: str, /, *inputs: Any, gives: Sequence[str] = (), **attributes: Any) -> Any:
        """One ONNX node. `gives` lists the dtypes of its outputs, where "" and the default are that of its data.

        A bare number takes the data's dtype, and a list is an int64 vector. Data of a dtype that the operator
        lacks goes through a wider one.
        """
        schema, start = _schema(op_type, self.opsets[""]), int(op_type == "Where")
        data = next(each for each in inputs[start:] if isinstance(each, GraphValue)) if inputs else None
        dtype = data.dtype if data else UNKNOWN_DTYPE
        working = _accepted_dtype(op_type, schema, start, dtype)
        names = []
        for index, given in enumerate(inputs):
            if isinstance(given, int | float):
                given = self.scalar(given, data)
            elif isinstance(given, list):
                given = self.vector(given)
            formal = schema.inputs[min(index, len(schema.inputs) - 1)]
            is_data = formal.type_str == schema.inputs[start].type_str or op_type == "Pow"
            names.append(given and (self.cast(given, working) if is_data and working != dtype else given).name)
        while names and not names[-1]:
            names.pop()
        outputs = [GraphValue(self.fresh(), TensorType(None, each or working)) for each in gives or [""]]
        node = helper.make_node(op_type, [name or "" for name in names], [each.name for each in outputs])
        node.attribute.extend(
            helper.make_attribute(key, value) for key, value in attributes.items() if value not in (None, (), [])
        )
        self.append(node)
        results = [self.cast(each, stated or dtype) for each, stated in zip(outputs, gives or [""], strict=True)]
        return results[0] if len(results) == 1 else results

    def test(self, op_type: str, /, *inputs: Any) -> Any:
        """A node that gives bools."""
        return self.node(op_type, *inputs, gives=["bool"])

    def constant(self, value: Any, dtype: str | None = None, name: str | None = None) -> GraphValue:
        array = np.asarray(value, dtype)
        key = (name, (array.dtype, array.shape, array.tobytes()) if array.size <= 64 else id(array))
        if key not in self._constants:
            self._constants[key] = GraphValue(self.fresh("constant"), TensorType.of(array, with_value=True), array)
            self.suggest_name(self._constants[key], name)
            self.arrays[self._constants[key].name] = array
        return self._constants[key]

    def scalar(self, value: float, like: Any) -> Any:
        if like.dtype == UNKNOWN_DTYPE:
            return self.node("CastLike", self.constant(value), like, gives=[UNKNOWN_DTYPE])
        with np.errstate(all="ignore"):
            return self.constant(np.array(value).astype(like.dtype))

    def cast(self, value: GraphValue, dtype: str) -> GraphValue:
        if dtype in (value.dtype, UNKNOWN_DTYPE):
            return value
        result = GraphValue(self.fresh(), TensorType(value.type.shape, dtype))
        self.append(helper.make_node("Cast", [value.name], [result.name], **cast_attributes(dtype)))
        return result

    def widened(self, value: GraphValue) -> GraphValue:
        """In float32 if it is a 16-bit float, for the intermediates of an operator that rounds only its result."""
        return self.cast(value, "float32") if value.dtype in ("float16", "bfloat16") else value

    def shape(self, value: GraphValue, **bounds: int | None) -> Any:
        return self.node("Shape", value, gives=["int64"], **bounds)

    def sizes(self, value: GraphValue) -> list[Any]:
        """The dimensions, as integers or as names that `vector` can compute with."""
        sizes: list[Dim] = []
        for axis, dim in enumerate(value.type.dims):
            name = f"{value.name}.{axis}"
            self._sizes[name] = (value, axis)
            sizes.append(dim if isinstance(dim, int) else named_dim(name))
        return sizes

    def vector(self, dims: Sequence[Any]) -> Any:
        """An int64 vector of integers, and of formulas over `sizes`."""
        if not any(isinstance(dim, Dim) and not isinstance(dim, int) for dim in dims):
            return self.constant(dims, "int64")
        parts = [self._formula(dim) for dim in dims]
        joined = parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)
        return replace(joined, type=TensorType([len(dims)], "int64"))

    def reshape(self, value: GraphValue, dims: Sequence[Any]) -> GraphValue:
        """To exactly these sizes."""
        is_plain = all(isinstance(dim, int) and dim for dim in dims)
        result = self.node("Reshape", value, self.vector(dims), allowzero=None if is_plain else 1)
        return GraphValue(result.name, TensorType([dim if isinstance(dim, int) else None for dim in dims], value.dtype))

    def transpose(self, value: GraphValue, order: Sequence[int]) -> GraphValue:
        result: GraphValue = value if list(order) == sorted(order) else self.op("transpose", value, axes=order)
        return result

    def _formula(self, dim: Dim) -> Any:
        if isinstance(dim, int):
            return self.constant([dim], "int64")
        if not isinstance(dim, SymbolicDim):
            raise Inexpressible("a size that it needs is unknown")
        terms = []
        for factors, count in dim.terms:
            parts = [*map(self._factor, factors), *([self._formula(count)] if count != 1 or not factors else [])]
            terms.append(reduce(lambda a, b: self.node("Mul", a, b), parts))
        return reduce(lambda a, b: self.node("Add", a, b), terms)

    def _factor(self, factor: Any) -> Any:
        if isinstance(factor, str):
            value, axis = self._sizes[factor]
            return self.shape(value, start=axis, end=axis + 1)
        kind, left, right = factor[0], self._formula(factor[1]), self._formula(factor[2])
        if kind != "//":
            return self.node(kind.title(), left, right)
        return self.node("Div", left, right) if is_nonnegative(factor[1]) else self.op("floor_divide", left, right)


@cache
def _accepted_dtype(op_type: str, schema: Any, position: int, dtype: str) -> str:
    if dtype == UNKNOWN_DTYPE:
        return dtype
    wider = _WIDER.get(dtype, ())
    is_skipped = op_type in _WIDE_ONLY and wider and dtype not in ("int32", "float16", "bfloat16")
    for candidate in wider if is_skipped else (dtype, *wider):
        if f"tensor({element_name(ELEMENT_CODES[candidate])})" in schema.inputs[position].types:
            return candidate
    raise Inexpressible(f"ONNX's {op_type} does not take {dtype}")


def cast_attributes(dtype: str) -> dict[str, Any]:
    """Our cast to float8 overflows, and ONNX's by default does not."""
    return {"to": ELEMENT_CODES[dtype]} | ({"saturate": 0} if dtype.startswith("float8") else {})


def value_infos(tensors: Sequence[GraphValue]) -> list[Any]:
    return [helper.make_value_info(each.name, type_to_proto(each.type)) for each in tensors]

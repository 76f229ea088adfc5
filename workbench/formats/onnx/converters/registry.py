"""Registering a converter, and applying it to a node."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, helper

from workbench.formats.onnx.converters.build import Unsupported, call, typed
from workbench.ir import Expr, Let, TensorType, Var
from workbench.numerics.dtypes import NARROW_DTYPES, STRING_DTYPE

Fn = TypeVar("Fn", bound=Callable[..., Any])

# Strings, float8 and int4 are moved, compared and converted. Whatever else takes them is left to ONNX Runtime.
_STORAGE_DTYPES = {*NARROW_DTYPES, STRING_DTYPE} - {"bfloat16"}
_TAKES_STORAGE_DTYPES = frozenset(
    """
    Cast CastLike Concat DequantizeLinear Equal Expand Flatten Gather GatherBlockQuantized Identity Loop QLinearMatMul
    QuantizeLinear Reshape Shape Size Slice Split Squeeze Tile Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Body:
    """An imported graph: its outputs, and the results of its nodes that nothing uses."""

    outputs: Sequence[Expr]
    unused: Sequence[Expr]

    def keeping(self, result: Expr) -> Expr:
        """`result` under a let for each unused node, which is for a pass to remove."""
        for value in reversed(self.unused):
            result = Let(Var("unused"), value, result, known_type=result.known_type)
        return typed(result)


class NodeSite(Protocol):
    """The node that is being converted, and its surroundings."""

    @property
    def node(self) -> NodeProto: ...

    @property
    def opset(self) -> int: ...

    @property
    def is_users(self) -> bool:
        """False in the body of a standard operator, whose bookkeeping is no part of the user's model."""

    @property
    def params(self) -> Sequence[Var]:
        """The model's inputs."""

    @property
    def iteration(self) -> Sequence[Expr]:
        """The indices of the loops around the node, outermost first."""

    def value(self, name: str) -> Expr: ...

    def subgraph(self, graph: GraphProto, bound: Mapping[str, Expr], indices: Sequence[Expr] = ()) -> Body:
        """`indices` are those of the loops that the node puts around `graph`."""


@dataclass(frozen=True)
class OnnxConverter:
    fn: Callable[..., Any]
    wants_site: bool
    takes_any_type: bool
    float_defaults: Mapping[str, float]
    """Rounded to float32, as a float attribute is. So a node that spells out a default means the same."""


CONVERTERS: dict[tuple[str, str], OnnxConverter] = {}


def converts(*op_types: str, domain: str = "", takes_any_type: bool = False) -> Callable[[Fn], Fn]:
    """The function's positional parameters are the node's inputs, and its keyword-only ones are the attributes.

    So a node with an attribute that the function does not name is never converted. `site` gets the `NodeSite`.
    """

    def register(fn: Fn) -> Fn:
        params = inspect.signature(fn).parameters
        floats = {
            name: float(np.float32(each.default))
            for name, each in params.items()
            if each.kind is each.KEYWORD_ONLY and type(each.default) is float
        }
        converter = OnnxConverter(fn, "site" in params, takes_any_type, floats)
        CONVERTERS.update({(domain, op_type): converter for op_type in op_types})
        return fn

    return register


def has_converter(domain: str, op_type: str) -> bool:
    return (domain, op_type) in CONVERTERS


def convert(site: NodeSite, inputs: Sequence[Expr | None]) -> Sequence[Expr | None]:
    """The node's outputs. Raises `Unsupported`, or whatever a malformed node provokes."""
    node = site.node
    converter = CONVERTERS["" if node.domain == "ai.onnx" else node.domain, node.op_type]
    if not converter.takes_any_type and any(each and not isinstance(each.known_type, TensorType) for each in inputs):
        raise Unsupported
    dtypes = {getattr(each and each.known_type, "dtype", "") for each in inputs}
    if dtypes & _STORAGE_DTYPES and node.op_type not in _TAKES_STORAGE_DTYPES:
        raise Unsupported
    attributes = {**converter.float_defaults, **{each.name: _attribute_value(each) for each in node.attribute}}
    results = converter.fn(*inputs, **attributes, **({"site": site} if converter.wants_site else {}))
    outputs: Sequence[Expr | None] = [results] if isinstance(results, Expr) else results
    if any(node.output[len(outputs) :]):
        raise Unsupported
    return outputs


def _attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [each.decode() for each in value]
    return value.decode() if attribute.type == AttributeProto.STRING else value


def noise(site: NodeSite, name: str, shape: Expr, *, seed: float | None = None, **attributes: Any) -> Expr:
    """A random call. With a seed, only the loops' indices make its numbers new in each iteration."""
    return call(name, shape, *(() if seed is None else site.iteration), seed=seed, **attributes)


def wants_output(site: NodeSite, index: int) -> bool:
    return any(site.node.output[index : index + 1])

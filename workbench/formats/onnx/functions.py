"""The bodies of ONNX functions: a model's own, and those that define the standard operators."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TypeProto, defs

from workbench.errors import FormatError
from workbench.formats.onnx.converters import Unsupported
from workbench.formats.onnx.graphs import nested_nodes
from workbench.formats.onnx.types import type_to_proto
from workbench.ir import Expr
from workbench.limits import limits

Functions = Mapping[tuple[str, str, str], FunctionProto]
_BYTES_PER_NODE = 4096  # Generously, with its types and its place in the importer's tables.


def function_key(node: NodeProto) -> tuple[str, str, str]:
    return domain_name(node.domain), node.op_type, node.overload


def local_functions(model: ModelProto) -> Functions:
    """A model's own functions. A few small ones can expand to more nodes than memory holds, so those are counted."""
    functions = {(domain_name(each.domain), each.name, each.overload): each for each in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}

    def expanded_size(nodes: Sequence[NodeProto], depth: int) -> int:
        check_depth(depth)
        keys = [function_key(node) for node in nested_nodes(nodes)]
        for key in keys:
            if key in functions and key not in sizes:
                sizes[key] = expanded_size(functions[key].node, depth + 1)
        return sum(sizes.get(key, 1) for key in keys)

    if functions and (size := expanded_size(model.graph.node, 0)) * _BYTES_PER_NODE > limits.memory_bytes:
        raise FormatError(f"the model's functions expand to {size:,} nodes: {limits.explain('memory_bytes')}")
    return functions


def check_depth(depth: int) -> None:
    if depth > limits.nesting:
        raise FormatError(f"functions or subgraphs are nested too deeply: {limits.explain('nesting')}")


def opsets_of(owner: Any) -> dict[str, int]:
    """A model's or a function's opset versions by domain."""
    return {domain_name(each.domain): each.version for each in owner.opset_import}


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def find_schema(node: NodeProto, opsets: Mapping[str, int]) -> Any:
    domain = domain_name(node.domain)
    try:
        return defs.get_schema(node.op_type, opsets[domain], domain)
    except (KeyError, TypeError, defs.SchemaError):
        return None


def standard_body(node: NodeProto, opsets: Mapping[str, int], inputs: Sequence[Expr | None]) -> FunctionProto:
    """The function that ONNX defines this node's operator by."""
    schema = find_schema(node, opsets)
    if schema is None or any(each.name not in schema.attributes for each in node.attribute):
        raise Unsupported
    if schema.has_context_dependent_function:
        types = [TypeProto() if each is None else type_to_proto(each.checked_type) for each in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            max(schema.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    else:
        body = schema.has_function and schema.get_function_with_opset_version(max(schema.function_opset_versions))
    if not body:
        raise Unsupported
    function: FunctionProto = FunctionProto.FromString(body)
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.name
    )
    return function


def instantiated(function: FunctionProto, caller: NodeProto) -> list[NodeProto]:
    """Copies of the function's nodes, with the caller's attributes in place of the references to them."""
    given = {each.name: each for each in (*function.attribute_proto, *caller.attribute)}
    passed = dict(zip(function.input, caller.input, strict=False))
    absent = {name for name in function.input if not passed.get(name)}
    nodes = [NodeProto.FromString(node.SerializeToString()) for node in function.node]
    for node in list(nested_nodes(nodes)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            name, value = attribute.name, given.get(attribute.ref_attr_name)
            if value is None or value.type == AttributeProto.UNDEFINED:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(value)
                attribute.name = name
    return nodes

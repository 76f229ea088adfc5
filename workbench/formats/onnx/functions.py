"""The bodies of ONNX functions: a model's own, and those that define the standard operators."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs

from workbench.formats.onnx.converters import Unsupported
from workbench.formats.onnx.graphs import nested_nodes
from workbench.formats.onnx.types import type_to_proto
from workbench.ir import Expr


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

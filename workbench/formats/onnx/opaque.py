"""A node that we do not understand, as a call that carries it in a one-node model of its own."""

import base64
import binascii
import itertools
from collections.abc import Callable, Mapping, Sequence

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, TypeProto, helper

from workbench.errors import FormatError
from workbench.formats.onnx.converters import call
from workbench.formats.onnx.functions import Functions, domain_name, find_schema, function_key, opsets_of
from workbench.formats.onnx.graphs import captured_names, nested_nodes, stored_tensors, subgraphs
from workbench.formats.onnx.types import require_loaded, tensor_proto, type_from_proto, type_to_proto
from workbench.ir import UNKNOWN_DTYPE, Constant, Expr, OpaqueType, TensorType, Type
from workbench.op.opaque_calls import result_text

IR_VERSION = 10


def opaque_call(
    node: NodeProto,
    values: Mapping[str, Expr],
    opsets: Mapping[str, int],
    functions: Functions,
    declared: Mapping[str, TypeProto],
) -> Expr:
    """A call that gives a tuple of the node's named outputs. What its subgraphs capture follows its inputs."""
    inputs, outputs = list(filter(None, node.input)), list(filter(None, node.output))
    captured = captured_names(node)
    args = [values[name] for name in (*inputs, *captured)]
    model = _one_node_model(node, captured, opsets, functions)
    types = [arg.checked_type for arg in args]
    for value, type_ in zip(model.graph.input, types, strict=True):
        if isinstance(type_, OpaqueType):  # An empty sequence or an absent value cannot tell its type as it runs.
            value.type.CopyFrom(type_to_proto(OpaqueType(type_.name)))
    inferred = _inferred_types(model, args)
    results = [
        result_text(_best_type(found, declared.get(name, TypeProto())), types)
        for name, found in zip(outputs, inferred, strict=True)
    ]
    encoded = base64.b64encode(model.SerializeToString(deterministic=True)).decode("ascii")
    return call("opaque", *args, name=f"{node.domain or 'ai.onnx'}.{node.op_type}", results=results, model=encoded)


def carried_model(name: str, encoded: str) -> ModelProto:
    """An opaque call's model. Its graph's inputs are the call's arguments in order. Its tensors have no types yet."""
    try:
        model: ModelProto = ModelProto.FromString(base64.b64decode(encoded))
    except (binascii.Error, ValueError, DecodeError) as error:
        raise FormatError(f"the opaque call of {name} does not hold an ONNX node") from error
    for tensor in stored_tensors(model):  # So that nothing run from a file reads other files.
        require_loaded(tensor)
    return model


def rename_values(node: NodeProto, renamed: Mapping[str, str], fresh: Callable[[], str]) -> None:
    """Apply `renamed` to what `node` uses, and give the values inside its subgraphs fresh names."""
    node.input[:] = [renamed.get(name, name) for name in node.input]
    for graph in subgraphs(node):
        inner = dict(renamed)
        stored = [*graph.initializer, *(each.values for each in graph.sparse_initializer)]
        for name in dict.fromkeys(value.name for value in (*graph.input, *stored)):
            inner[name] = fresh()
        for each in graph.node:
            inner.update((name, fresh()) for name in each.output if name)
            each.output[:] = [inner.get(name, name) for name in each.output]
        for each in graph.node:
            rename_values(each, inner, fresh)
        for value in (*graph.input, *stored, *graph.output):
            value.name = inner.get(value.name, value.name)
        del graph.value_info[:]


def _one_node_model(
    original: NodeProto, captured: Sequence[str], opsets: Mapping[str, int], functions: Functions
) -> ModelProto:
    """A model of just this node, without names or metadata, so that equal nodes give equal bytes."""
    model = ModelProto(ir_version=IR_VERSION)
    graph = model.graph
    graph.name = "opaque"
    node = graph.node.add()
    node.CopyFrom(original)
    node.domain = domain_name(node.domain)
    node.attribute.sort(key=lambda attribute: attribute.name)
    for each in nested_nodes([node]):
        for field in ("name", "doc_string", "metadata_props"):
            each.ClearField(field)
        for attribute in each.attribute:
            if attribute.HasField("t"):
                attribute.t.ClearField("name")

    def new_input() -> str:
        return str(graph.input.add(name=f"input{len(graph.input)}").name)

    inputs = [name and new_input() for name in node.input]
    numbers = itertools.count()
    rename_values(node, {name: new_input() for name in captured}, lambda: f"inner{next(numbers)}")
    node.input[:] = inputs
    node.output[:] = [name and graph.output.add(name=f"output{len(graph.output)}").name for name in node.output]

    needed, called, versions = list(nested_nodes([node])), set(), dict(opsets)
    for each in needed:
        if (key := function_key(each)) in functions and key not in called:
            called.add(key)
            model.functions.append(functions[key])
            needed += nested_nodes(functions[key].node)
            versions = opsets_of(functions[key]) | versions
    for domain in sorted({domain_name(each.domain) for each in needed}):
        model.opset_import.append(helper.make_opsetid(domain, versions.get(domain, 1)))
    for tensor in stored_tensors(model):
        require_loaded(tensor)
    return model


def _inferred_types(model: ModelProto, args: Sequence[Expr]) -> list[TypeProto]:
    """What ONNX says of the outputs. Raises `FormatError` if its schema refuses the node."""
    typed = ModelProto.FromString(model.SerializeToString())
    for value, arg in zip(typed.graph.input, args, strict=True):
        value.type.CopyFrom(type_to_proto(arg.checked_type))
        if isinstance(arg, Constant) and getattr(arg.checked_type, "value", None) is not None:
            typed.graph.initializer.append(tensor_proto(arg.data, value.name))
    is_known = all(value.type.WhichOneof("value") for value in typed.graph.input)
    is_strict = is_known and find_schema(typed.graph.node[0], opsets_of(typed)) is not None
    try:
        typed = onnx.shape_inference.infer_shapes(typed, check_type=is_strict, strict_mode=is_strict)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        raise FormatError(str(error).strip()) from error
    return [value.type for value in typed.graph.output]


def _best_type(inferred: TypeProto, declared: TypeProto) -> Type:
    """ONNX's own inference, and the model's declaration where that is silent."""
    first, second = type_from_proto(inferred), type_from_proto(declared)
    if not isinstance(first, TensorType):
        return first
    if first.dtype == UNKNOWN_DTYPE:
        return second
    return TensorType(getattr(second, "shape", None), first.dtype) if first.shape is None else first

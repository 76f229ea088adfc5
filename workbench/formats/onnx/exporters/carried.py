"""An opaque call, as the node that it carries."""

from typing import Any

import onnx
from onnx import ModelProto, defs

from workbench.formats.onnx.exporters.writer import GraphValue, GraphWriter, Inexpressible, exports
from workbench.formats.onnx.functions import opsets_of
from workbench.formats.onnx.graphs import nested_nodes
from workbench.formats.onnx.opaque import carried_model, rename_values
from workbench.formats.onnx.types import array_from_proto, type_to_proto
from workbench.ir import Attrs


@exports("opaque")
def opaque(g: GraphWriter, attrs: Attrs, *inputs: GraphValue) -> Any:
    model = carried_model(attrs.name, attrs.model)
    if len(model.graph.input) != len(inputs) or len(model.graph.output) != len(attrs.results):
        raise Inexpressible("the node that it carries has other inputs or outputs")
    renamed = {value.name: given.name for value, given in zip(model.graph.input, inputs, strict=True)}
    for value, given in zip(model.graph.input, inputs, strict=True):
        value.type.CopyFrom(type_to_proto(given.type))
    graph = _at_opset(model, g.opsets[""]).graph
    for domain, version in opsets_of(model).items():
        if domain and g.opsets.setdefault(domain, version) != version:
            raise Inexpressible(f"another call needs version {g.opsets[domain]} of {domain}, and this one {version}")
    g.functions.update({(each.domain, each.name, each.overload): each for each in model.functions})
    renamed |= {each.name: g.constant(array_from_proto(each)).name for each in graph.initializer}
    for node in graph.node:
        rename_values(node, renamed, g.fresh)
        renamed |= {name: g.fresh() for name in node.output if name}
        node.output[:] = [renamed.get(name, name) for name in node.output]
        g.append(node)
    return [GraphValue(renamed[value.name], type_) for value, type_ in zip(graph.output, g.result.fields, strict=True)]


def _at_opset(model: ModelProto, opset: int) -> ModelProto:
    """A model has one version of the standard operators, so an older node may have to be brought up to it."""
    own = opsets_of(model).get("", opset)
    nodes = nested_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    standard = {node.op_type for node in nodes if not node.domain and defs.has(node.op_type, own)}
    if all(defs.get_schema(name, opset).since_version <= own for name in standard):
        return model
    try:
        return onnx.version_converter.convert_version(model, opset)
    except (
        RuntimeError,
        ValueError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise Inexpressible(f"ONNX cannot convert it from opset {own} to {opset}: {error}") from error

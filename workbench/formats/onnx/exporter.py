"""From a module to an ONNX model."""

from collections.abc import Callable, Iterable
from typing import Any

from onnx import ModelProto, defs, helper

from workbench.analysis import infer_types
from workbench.analysis.cost import op_calls
from workbench.formats.onnx.exporters import Inexpressible, Tensor, Writer, value_infos
from workbench.formats.onnx.functions import opsets_of
from workbench.formats.onnx.graphs import live_nodes, nested_nodes, subgraphs, unique_names
from workbench.formats.onnx.opaque import IR_VERSION, carried_model
from workbench.formats.onnx.types import tensor_proto
from workbench.formats.onnx.unfolding import leaves, refusal, unfold
from workbench.ir import (
    UNKNOWN_DTYPE,
    Call,
    Expr,
    Function,
    OpaqueType,
    Program,
    TensorType,
    TupleType,
    Type,
    paused_gc,
)

OPSET = 21
_NEWER = 26  # For CumProd and BitCast.


@paused_gc()
def to_onnx(program: Program) -> ModelProto:
    """The ONNX model of `main`. Raises `FormatError`, naming the node, if ONNX cannot express it.

    Functions are inlined, tail recursion becomes a Loop, and tuples are flattened into inputs and outputs.
    """
    module = infer_types(program)
    main: Function = module["main"]
    taken: set[str] = set()

    def claim(name: str) -> str:
        while not name or name in taken:
            name += "_"
        taken.add(name)
        return name

    args = [_placeholder(param, param.name_hint, param.checked_type, claim) for param in main.params]
    noted = [str(name) for name in module.attrs.get("output_names", ())]
    opset = _opset(op_calls(module))
    writer, result = unfold(module, args, lambda: Writer(opset, [*taken, *noted]))
    try:
        results = leaves(result)
        if not results:
            raise Inexpressible("a model must have an output")
    except Inexpressible as reason:
        raise refusal(main.body, reason) from None
    if len(noted) != len(results):
        noted = ["output"] if len(results) == 1 else [f"output{index}" for index in range(len(results))]
    outputs = [
        Tensor(name if name == each.name else claim(name), each.type) for name, each in zip(noted, results, strict=True)
    ]
    model = _model(writer, leaves(tuple(args)), results, outputs)
    model.graph.name = str(module.attrs.get("graph_name") or "main")
    return model


def _placeholder(node: Expr, name: str, type_: Type, claim: Callable[[str], str]) -> Any:
    if isinstance(type_, TupleType):
        return tuple(_placeholder(node, f"{name}.{index}", each, claim) for index, each in enumerate(type_.fields))
    if not isinstance(type_, TensorType | OpaqueType) or getattr(type_, "dtype", None) == UNKNOWN_DTYPE:
        raise refusal(node, f"an input must be a tensor of a known dtype, and this is {type_}")
    return Tensor(claim(name), type_)


def _opset(calls: Iterable[Call]) -> int:
    """An opset that runtimes know, unless an operator is newer."""
    needed = [OPSET]
    for call in calls:
        if call.op_name == "opaque":
            model = carried_model(call.attrs.name, call.attrs.model)
            own = opsets_of(model).get("", 0)
            nodes = [node for node in nested_nodes(model.graph.node) if not node.domain]
            needed += [
                defs.get_schema(n.op_type, own).since_version if defs.has(n.op_type, own) else own for n in nodes
            ]
            needed += [own] if model.functions else []
        elif call.op_name in ("cumprod", "reinterpret") or (call.op_name, getattr(call.attrs, "kind", "")) == (
            "dyn.cumulative",
            "prod",
        ):
            needed.append(_NEWER)
    return max(needed)


def _model(writer: Writer, inputs: list[Tensor], results: list[Tensor], outputs: list[Tensor]) -> ModelProto:
    unclaimed, renamed = {name for node in writer.nodes for name in node.output}, {}
    for result, output in zip(results, outputs, strict=True):
        if result.name in unclaimed:
            unclaimed.remove(result.name)
            renamed[result.name] = output.name
        elif result.name != output.name:
            writer.nodes.append(helper.make_node("Identity", [result.name], [output.name]))
    nodes, needed = live_nodes(writer.nodes, [*renamed, *(each.name for each in outputs)])
    opsets = [helper.make_opsetid(*pair) for pair in writer.opsets.items()]
    version = max(IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    model = ModelProto(ir_version=version, producer_name="ir-workbench", opset_import=opsets)
    model.functions.extend(writer.functions.values())
    graph = model.graph
    graph.node.extend(nodes)
    graph.input.extend(value_infos(inputs))
    graph.output.extend(value_infos(outputs))
    everywhere = list(nested_nodes(graph.node))
    for node, name in zip(everywhere, unique_names(everywhere), strict=True):
        node.name = name
        for names in (node.input, node.output):
            if not renamed.keys().isdisjoint(names):
                names[:] = [renamed.get(each, each) for each in names]
        for value in (value for inner in subgraphs(node) for value in inner.output):
            value.name = renamed.get(value.name, value.name)
    for name, array in writer.arrays.items():
        if name in needed:
            graph.initializer.append(tensor_proto(array, name))
    return model

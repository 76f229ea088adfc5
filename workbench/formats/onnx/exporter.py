"""From a module to an ONNX model."""

from collections.abc import Callable, Iterable
from typing import Any

from google.protobuf.message import DecodeError
from onnx import ModelProto, defs, helper, load_model_from_string

from workbench.analysis import infer_types
from workbench.analysis.cost import op_calls
from workbench.errors import FormatError
from workbench.formats.atomic import FilePath
from workbench.formats.onnx.annotations import annotate
from workbench.formats.onnx.defaults import DEFAULTS_NOTE, original_model
from workbench.formats.onnx.exporters import EXPORTERS, GraphValue, GraphWriter, Inexpressible, value_infos
from workbench.formats.onnx.functions import opsets_of
from workbench.formats.onnx.graphs import live_nodes, nested_nodes, subgraphs, unique_names
from workbench.formats.onnx.opaque import IR_VERSION, carried_model
from workbench.formats.onnx.opsets import at_lowest_opset
from workbench.formats.onnx.unfolding import leaves, refusal, unfold
from workbench.formats.onnx.weights import SplitModel
from workbench.ir import (
    UNKNOWN_DTYPE,
    Array,
    Call,
    Expr,
    Function,
    IRModule,
    OpaqueType,
    Program,
    TensorType,
    TupleType,
    Type,
    paused_gc,
    rewrite,
)
from workbench.op.expansion import expand

OPSET = 21
_NEWER = 26  # For CumProd and BitCast.


def to_onnx(program: Program) -> ModelProto:
    """The ONNX model of `main`. Raises `FormatError`, naming the node, if ONNX cannot express it.

    Functions are inlined, tail recursion becomes a Loop, and tuples are flattened into inputs and outputs.
    """
    return split_model(program).inlined()


def split_model(
    source: ModelProto | Program, model_file: FilePath | None = None, *, keep_defaults: bool = True
) -> SplitModel:
    """A model, or the export of a program, with its weights still where they were.

    Without `keep_defaults`, the export's inputs are exactly the parameters of `main`, and all are required.
    """
    if isinstance(source, ModelProto):
        return SplitModel.of(source, model_file)
    module = infer_types(source)
    if keep_defaults and (original := original_model(module)):
        annotate(original.skeleton, _annotations(module))
        return original
    return _export(_expanded(module), keep_defaults)


@paused_gc()
def _export(module: IRModule, keep_defaults: bool) -> SplitModel:
    main: Function = module["main"]
    taken: set[str] = set()

    def claim(name: str) -> str:
        while not name or name in taken:
            name += "_"
        taken.add(name)
        return name

    args = [_placeholder(param, param.name_hint, param.checked_type, claim) for param in main.params]
    noted = [str(name) for name in module.attrs.get("output_names", ())]
    kept = _annotations(module)
    own_opset = opsets_of(kept).get("", OPSET)
    opset = max(own_opset, _opset(op_calls(module)))
    writer, result = unfold(module, args, lambda: GraphWriter(opset, [*taken, *noted]))
    try:
        results = leaves(result)
        if not results:
            raise Inexpressible("a model must have an output")
    except Inexpressible as reason:
        raise refusal(main.body, reason) from None
    if len(noted) != len(results):
        noted = ["output"] if len(results) == 1 else [f"output{index}" for index in range(len(results))]
    outputs = [
        GraphValue(name if name == each.name else claim(name), each.type)
        for name, each in zip(noted, results, strict=True)
    ]
    model, arrays = _model(writer, leaves(tuple(args)), results, outputs)
    model.graph.name = str(module.attrs.get("graph_name") or "main")
    split = SplitModel.adding(model, arrays | (_defaults(module) if keep_defaults else {}))
    weights = {model.graph.initializer[position].name: array for position, array in split.weights.items()}
    model = at_lowest_opset(model, own_opset)
    needed = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = max(kept.ir_version or IR_VERSION, needed, 4)  # Before 4, initializers had to be inputs.
    annotate(model, kept)
    initializers = enumerate(model.graph.initializer)
    return SplitModel(model, {position: weights[each.name] for position, each in initializers if each.name in weights})


def _defaults(module: IRModule) -> dict[str, Array]:
    """The default values that still fit a parameter."""
    types = {each.name_hint: each.checked_type for each in module["main"].params}
    return {
        name: default.data
        for name, default in module.attrs.get(DEFAULTS_NOTE, {}).items()
        if isinstance(type_ := types.get(name), TensorType) and type_.admits(default.data)
    }


def _expanded(module: IRModule) -> IRModule:
    """Decompose the operators that have no exporter, and the convolutions that have a decomposition."""
    keep = {name for name in EXPORTERS if not name.startswith("nn.conv")}
    if not any(expand(call, keep) for call in op_calls(module)):
        return module

    def replaced(old: Expr, new: Expr) -> Expr:
        return (isinstance(new, Call) and expand(new, keep)) or new

    return infer_types(
        module.with_functions({name: rewrite(each, replaced) for name, each in module.functions.items()})
    )


def _annotations(module: IRModule) -> ModelProto:
    try:
        return load_model_from_string(getattr(module.attrs.get("onnx_annotations"), "value", b""))
    except (DecodeError, TypeError) as error:
        raise FormatError("the module's notes of its ONNX model are damaged") from error


def _placeholder(node: Expr, name: str, type_: Type, claim: Callable[[str], str]) -> Any:
    if isinstance(type_, TupleType):
        return tuple(_placeholder(node, f"{name}.{index}", each, claim) for index, each in enumerate(type_.fields))
    if not isinstance(type_, TensorType | OpaqueType) or getattr(type_, "dtype", None) == UNKNOWN_DTYPE:
        raise refusal(node, f"an input must be a tensor of a known dtype, and this is {type_}")
    return GraphValue(claim(name), type_)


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


def _model(
    writer: GraphWriter, inputs: list[GraphValue], results: list[GraphValue], outputs: list[GraphValue]
) -> tuple[ModelProto, dict[str, Array]]:
    """The model without its initializers, and their data by name."""
    unclaimed, renamed = {name for node in writer.nodes for name in node.output}, {}
    for result, output in zip(results, outputs, strict=True):
        if result.name in unclaimed:
            unclaimed.remove(result.name)
            renamed[result.name] = output.name
        elif result.name != output.name:
            writer.nodes.append(helper.make_node("Identity", [result.name], [output.name]))
    nodes, needed = live_nodes(writer.nodes, [*renamed, *(each.name for each in outputs)])
    opsets = [helper.make_opsetid(*pair) for pair in writer.opsets.items()]
    model = ModelProto(ir_version=IR_VERSION, producer_name="ir-workbench", opset_import=opsets)
    model.functions.extend(writer.functions.values())
    graph = model.graph
    graph.node.extend(nodes)
    graph.input.extend(value_infos(inputs))
    graph.output.extend(value_infos(outputs))
    everywhere = list(nested_nodes(graph.node))
    stored = [name for name in writer.arrays if name in needed]
    made = [*stored, *(name for node in everywhere for name in node.output if name not in renamed)]
    inner = [value.name for node in everywhere for each in subgraphs(node) for value in each.input]
    taken = {*made, *inner, *(each.name for each in (*inputs, *outputs))}
    for name in made:
        if (suggested := writer.suggested_names.get(name, name)) not in taken:
            renamed[name] = suggested
            taken.add(suggested)
    for node, name in zip(everywhere, unique_names(everywhere), strict=True):
        node.name = name
        for names in (node.input, node.output):
            if not renamed.keys().isdisjoint(names):
                names[:] = [renamed.get(each, each) for each in names]
        for value in (value for inner in subgraphs(node) for value in inner.output):
            value.name = renamed.get(value.name, value.name)
    return model, {renamed.get(name, name): writer.arrays[name] for name in stored}

"""From an ONNX model to a typed module, node for node."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TypeProto, helper
from tqdm import tqdm

from workbench.analysis import infer_types
from workbench.analysis.specialize import FixedInputs
from workbench.errors import FormatError, TypeCheckError, WorkbenchError
from workbench.formats.atomic import FilePath
from workbench.formats.onnx.annotations import annotations_of
from workbench.formats.onnx.converters import (
    Body,
    Unsupported,
    convert,
    has_converter,
    item,
    rounding_once,
    through_blocks,
    typed,
)
from workbench.formats.onnx.defaults import DEFAULTS_NOTE, ORIGINAL_NOTE, note_of_original, optional_inputs
from workbench.formats.onnx.external import external_array
from workbench.formats.onnx.functions import (
    Functions,
    check_depth,
    domain_name,
    function_key,
    instantiated,
    local_functions,
    opsets_of,
    standard_body,
)
from workbench.formats.onnx.graphs import captured_names, dependency_order, layer_scope, unique_names, used_names
from workbench.formats.onnx.opaque import opaque_call
from workbench.formats.onnx.types import array_from_proto, type_from_proto
from workbench.ir import (
    Array,
    Atom,
    Constant,
    Expr,
    Function,
    IRModule,
    Provenance,
    Tuple,
    Var,
    building_from,
    paused_gc,
)
from workbench.ir.metadata import StoredValue
from workbench.ir.types import UnknownRank

# What a converter raises for a node that is malformed, or valid in a way that it did not expect. ONNX decides which.
_NOT_CONVERTED = (Unsupported, UnknownRank, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


# Runtimes accept more shapes than our operators. So a node that we refuse is opaque, unless ONNX refuses it too.
# The operators below are the exception: ONNX's shape inference misses errors in them that every runtime refuses.
_CHECKED_BEYOND_ONNX = frozenset(
    [
        "BatchNormalization",
        "Conv",
        "ConvTranspose",
        "Expand",
        "FusedConv",
        "FusedGemm",
        "FusedMatMul",
        "Gemm",
        "InstanceNormalization",
        "LayerNormalization",
        "Reshape",
        "Squeeze",
    ]
)


@paused_gc()
def from_onnx(
    model: ModelProto,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    defaults_as_params: bool = False,
    model_file: FilePath | None = None,
    weights: Mapping[str, Array] | None = None,
) -> IRModule:
    """The typed module of an ONNX model. Nothing is optimised, and `model` is left as it is.

    `dims` fixes named dimensions, and `shapes` whole inputs. Either changes only the parameters' types.
    With `defaults_as_params`, each of the `input_defaults` is a parameter rather than a constant.
    Initializers that are still external are mapped from beside `model_file`.
    `weights` has the data of some initializers by name. The module shares these arrays, and `model` need not hold them.
    """
    if not isinstance(model, ModelProto):
        raise FormatError(f"from_onnx takes an onnx.ModelProto, not a {type(model).__name__}; load opens a file")
    graph = model.graph
    if not graph.output or not model.opset_import:
        raise FormatError(f"the model has no {'opset' if graph.output else 'outputs'}, so it is empty or cut short")
    stored = {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    if defaults_as_params:
        stored -= optional_inputs(model)
    declared = {str(value.name): type_from_proto(value.type) for value in graph.input if value.name not in stored}
    params = [typed(Var(name, type_)) for name, type_ in FixedInputs(declared, dims, shapes).types.items()]
    functions = local_functions(model)
    values = ChainMap[str, Expr]({param.name_hint: param for param in params})
    with building_from(None):
        values.update(
            {name: Constant(data, value_name=name) for name, data in (weights or {}).items() if name in stored}
        )
    outermost = _GraphImporter(opsets_of(model), functions, params, values, model_file)
    body = outermost.graph(graph)
    result = body.keeping(body.outputs[0] if len(body.outputs) == 1 else typed(Tuple(body.outputs)))
    notes = {
        "output_names": tuple(str(value.name) for value in graph.output),
        "graph_name": str(graph.name),
        "onnx_annotations": StoredValue(annotations_of(model)),  # A node, so that a trace stores it once.
    }
    module = infer_types(IRModule({"main": Function(params, result)}, attrs=notes))
    if optional_inputs(model) and defaults_as_params:
        defaults = input_defaults(model, model_file)
        module.attrs[DEFAULTS_NOTE] = {name: Constant(array) for name, array in defaults.items()}
    elif optional_inputs(model):
        module.attrs[ORIGINAL_NOTE] = note_of_original(model, module, values)
    return module


def input_defaults(model: ModelProto, model_file: FilePath | None = None) -> dict[str, Array]:
    """The inputs that a caller may leave out, with the values that they then have."""
    names = optional_inputs(model)
    arrays = {each.name: external_array(each, model_file) for each in model.graph.initializer if each.name in names}
    return {name: array for name, array in arrays.items() if array is not None}


def _name_values(made: Mapping[str, Expr]) -> None:
    """Set each `value_name` in place, since a node's outputs may use one another. Only the importer holds them yet."""
    for name, value in made.items():
        if value.value_name is None and not isinstance(value, Var):
            object.__setattr__(value, "value_name", name)


@dataclass(frozen=True)
class _GraphImporter:
    """Imports the nodes of one graph or function body."""

    opsets: Mapping[str, int]
    functions: Functions
    params: Sequence[Var]
    values: ChainMap[str, Expr]
    model_file: FilePath | None
    declared: Mapping[str, TypeProto] = field(default_factory=dict)
    owner: Provenance | None = None
    """The provenance of the node whose subgraph or function body this is."""
    callers: tuple[str, ...] = ()
    is_standard_body: bool = False
    depth: int = 0
    iteration: tuple[Expr, ...] = ()

    def graph(self, graph: GraphProto) -> Body:
        scope = replace(self, declared={value.name: value.type for value in (*graph.value_info, *graph.output)})
        sparse = [(each.values.name, each) for each in graph.sparse_initializer]
        stored: list[tuple[str, Any]] = [*((each.name, each) for each in graph.initializer), *sparse]
        with building_from(None):
            for name, tensor in stored:
                if name not in self.values.maps[0]:
                    self.values[name] = scope._initializer(name, tensor)
        return scope._nodes(graph.node, [value.name for value in graph.output])

    def _initializer(self, name: str, tensor: Any) -> Expr:
        is_sparse = hasattr(tensor, "values")
        if (array := array_from_proto(tensor) if is_sparse else external_array(tensor, self.model_file)) is not None:
            return Constant(array, value_name=name)
        node = helper.make_node("Constant", [], ["value"], **{"sparse_value" if is_sparse else "value": tensor})
        return item(opaque_call(node, {}, {"": max(self.opsets.get("", 0), 13)}, {}, {}), 0)

    def _nodes(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> Body:
        uses = [used_names(node) for node in nodes]
        used = {*outputs, *(name for each in uses for name in each)}
        names = unique_names(nodes, f"{self.owner.origin[-1]}/" if self.owner else "")
        order: Iterable[int] = dependency_order(nodes, uses)
        if not self.depth:
            order = tqdm(order, "Importing", unit="node", delay=2, leave=False)
        unused: list[Expr] = []
        for index in order:
            node, name = nodes[index], names[index]
            for missing in (each for each in uses[index] if each not in self.values):
                raise FormatError(f"the node {name!r} uses {missing!r}, which nothing defines")
            provenance = self._provenance(node, name)
            with building_from(provenance):
                results = self._node(node, provenance)
            made = {output: result for output, result in zip(node.output, results, strict=False) if output and result}
            self.values.update(made)
            if not (self.is_standard_body or self.callers):
                _name_values(made)
            if not self.is_standard_body and used.isdisjoint(made):
                unused += [each for each in made.values() if not isinstance(each, Atom)][:1]
        for missing in (name for name in outputs if name not in self.values):
            raise FormatError(f"nothing defines the output {missing!r}")
        return Body([self.values[name] for name in outputs], unused)

    def _provenance(self, node: NodeProto, name: str) -> Provenance:
        if self.owner and self.is_standard_body:
            return self.owner
        outer, own = tuple(self.owner.scope) if self.owner else (), layer_scope(node)
        return Provenance(None, (*self.callers, name), own if own[: len(outer)] == outer else outer + own)

    def _node(self, node: NodeProto, provenance: Provenance) -> Sequence[Expr | None]:
        where, mismatch = f"the {node.op_type} node {provenance.origin[-1]!r}", None
        try:
            inputs = [self.values[name] if name else None for name in node.input]
            understood = partial(self._understood, node, provenance)
            return through_blocks(node, inputs, partial(rounding_once, node, convert=understood))
        except _NOT_CONVERTED:
            pass
        except TypeCheckError as error:
            mismatch = TypeCheckError(f"{where} does not suit its inputs: {error.message}", None, error.detail)
            # In a subgraph, it may be in a branch that never runs.
            if not self.depth and node.op_type in _CHECKED_BEYOND_ONNX:
                raise mismatch from None
        except FormatError:
            raise
        except WorkbenchError:  # An attribute value that our operator refuses.
            pass
        if self.is_standard_body:  # The user's own node is the one to carry.
            raise Unsupported
        try:
            results = opaque_call(node, self.values, self.opsets, self.functions, self.declared)
        except (FormatError, TypeError, ValueError) as error:
            if self.depth:  # The node around this one is carried whole, or refused.
                raise Unsupported from error
            raise mismatch or FormatError(f"{where} is not valid: {error}") from error
        indices = iter(range(len(node.output)))
        return [item(results, next(indices)) if name else None for name in node.output]

    def _understood(
        self, node: NodeProto, provenance: Provenance, inputs: Sequence[Expr | None]
    ) -> Sequence[Expr | None]:
        if function := self.functions.get(function_key(node)):
            inner = replace(self, callers=tuple(provenance.origin))
        elif has_converter(domain_name(node.domain), node.op_type):
            return convert(_ImportedNode(self, node, provenance), inputs)
        else:
            function = standard_body(node, self.opsets, inputs)
            inner = replace(self, is_standard_body=True)
        bound = {name: value for name, value in zip(function.input, inputs, strict=False) if value}
        captured = {name: self.values[name] for name in captured_names(node)}  # By a graph that is an attribute.
        if not captured.keys().isdisjoint([*bound, *(name for each in function.node for name in each.output)]):
            raise Unsupported
        inner = replace(
            inner.nested(ChainMap(bound, captured), provenance),
            opsets={**self.opsets, **opsets_of(function)},
            declared={value.name: value.type for value in function.value_info},
        )
        wanted = [name for name, output in zip(function.output, node.output, strict=False) if output]
        results = iter(inner._nodes(instantiated(function, node), wanted).outputs)
        return [next(results, None) if output else None for output in node.output]

    def nested(self, values: ChainMap[str, Expr], owner: Provenance) -> "_GraphImporter":
        check_depth(self.depth + 1)
        return replace(self, values=values, owner=owner, depth=self.depth + 1)


@dataclass(frozen=True)
class _ImportedNode:
    """What a converter may ask about the node that it converts."""

    scope: _GraphImporter
    node: NodeProto
    provenance: Provenance

    @property
    def opset(self) -> int:
        return self.scope.opsets[domain_name(self.node.domain)]

    @property
    def is_users(self) -> bool:
        return not self.scope.is_standard_body

    @property
    def params(self) -> Sequence[Var]:
        return self.scope.params

    @property
    def iteration(self) -> Sequence[Expr]:
        return self.scope.iteration

    def value(self, name: str) -> Expr:
        return self.scope.values[name]

    def subgraph(self, graph: GraphProto, bound: Mapping[str, Expr], indices: Sequence[Expr] = ()) -> Body:
        inner = self.scope.nested(self.scope.values.new_child(dict(bound)), self.provenance)
        return replace(inner, iteration=(*inner.iteration, *indices)).graph(graph)

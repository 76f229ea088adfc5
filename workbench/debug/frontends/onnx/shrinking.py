"""Cutting a smaller model out of the user's own ONNX graph, with its names kept."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workbench.debug.frontends.onnx.references import imported
from workbench.debug.frontends.onnx.standalone.lending import ROOT, place_of
from workbench.debug.frontends.onnx.stored_model import stored_model
from workbench.debug.reduction.search import (
    NamedInputs,
    Resize,
    Search,
    cropped,
    minimise,
    neighbourhoods,
    resizings,
)
from workbench.errors import WorkbenchError
from workbench.formats.onnx import node_names
from workbench.formats.onnx.external import external_array
from workbench.formats.onnx.graphs import used_names
from workbench.formats.onnx.types import tensor_proto
from workbench.interpreter.probes import Budget, Probe
from workbench.interpreter.shelf import Shelf
from workbench.interpreter.values import Value
from workbench.ir import Array, Call, IRModule, TensorType, TupleType


def shrink(search: Search, origins: set[str]) -> None:
    _shrink_graph(search, origins)
    search.shrink_passes()
    _shrink_shapes(search)
    if search.verdict.kind == "differs":
        _shrink_graph(search, origins, forgets_sizes=True)


def _shrink_graph(search: Search, origins: set[str], forgets_sizes: bool = False) -> None:
    """`origins` names the nodes that are likely to matter.

    `forgets_sizes` is for a fault that changes an inner shape. Cut out with fixed sizes, it would change the signature,
    which is another kind of failure.
    """
    cutter = _Cutter(_model_of(search), search.case.inputs)
    kept = list(range(len(cutter.reads)))

    def holds(nodes: list[int]) -> bool:
        cut = cutter.cut(nodes)
        if cut is not None and forgets_sizes:
            _forget_sizes(cut[0].graph)
            return len(nodes) < len(cutter.reads) and search.try_program(*cut)
        return cut is not None and search.try_program(*cut)

    seeds = {index for index, name in enumerate(node_names(cutter.model)) if name in origins}
    kept = next((nodes for nodes in map(sorted, neighbourhoods(seeds, cutter.neighbours())) if holds(nodes)), kept)
    minimise(kept, holds)


def _shrink_shapes(search: Search) -> None:
    while search.case.inputs is not None:
        model, inputs = _model_of(search), search.case.inputs
        shapes = {name: value.shape for name, value in inputs.items() if isinstance(value, np.ndarray)}
        weights = [tensor.dims for tensor in model.graph.initializer if _is_weight(tensor)]
        candidates = (_resized(model, inputs, *each) for each in resizings(shapes, weights))
        if not any(each and search.try_program(*each, is_resized=True) for each in candidates):
            return


def _model_of(search: Search) -> onnx.ModelProto:
    return stored_model(search.case.first).lent()


class _Cutter:
    """Makes models of some of a graph's nodes. What they read from the others becomes an input or an initializer."""

    def __init__(self, model: onnx.ModelProto, inputs: NamedInputs | None) -> None:
        self.model, graph = model, model.graph
        self._inputs = inputs
        self.reads = [list(dict.fromkeys(used_names(node))) for node in graph.node]
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._declared = {value.name: value for value in graph.input}
        self._producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
        self._used = {*(name for names in self.reads for name in names), *(value.name for value in graph.output)}
        self._values = values_of(model, [name for name in self._producers if name in self._used], inputs)
        self._varying = self._declared.keys() - self._initializers.keys()
        for node, names in zip(graph.node, self.reads, strict=True):
            if node.op_type not in ("Shape", "Size") and self._varying.intersection(names):
                self._varying.update(node.output)

    def neighbours(self) -> dict[int, set[int]]:
        found: dict[int, set[int]] = {index: set() for index in range(len(self.reads))}
        for index, names in enumerate(self.reads):
            for other in (self._producers[name] for name in names if name in self._producers):
                found[index].add(other)
                found[other].add(index)
        return found

    def cut(self, kept: list[int]) -> tuple[onnx.ModelProto, NamedInputs | None] | None:
        source = self.model.graph
        nodes = [source.node[index] for index in kept]
        made = {name: None for node in nodes for name in node.output if name}
        read = {name: None for index in kept for name in self.reads[index]}
        results = {value.name for value in source.output}
        outputs = [name for name in made if name in results or (name not in read and name in self._used)]
        crossing = [name for name in read if name in self._producers and name not in made]
        if not outputs or any(name not in self._values for name in (*crossing, *outputs)):
            return None
        model = without_graph(self.model)
        graph = model.graph
        graph.node.extend(nodes)
        graph.input.extend(value for name, value in self._declared.items() if name in read)
        graph.initializer.extend(tensor for name, tensor in self._initializers.items() if name in read)
        graph.sparse_initializer.extend(each for each in source.sparse_initializer if each.values.name in read)
        is_dynamic = any(
            not dim.HasField("dim_value") for each in graph.input for dim in each.type.tensor_type.shape.dim
        )
        for name in crossing:
            if name not in self._varying:
                graph.initializer.append(tensor_proto(self._values[name], name))
            if name in self._varying or model.ir_version < 4:
                graph.input.append(declaration(name, self._values[name]))
        graph.output.extend(declaration(name, self._values[name], is_dynamic) for name in outputs)
        graph.value_info.extend(each for each in source.value_info if each.name in made and each.name not in outputs)
        return model, None if self._inputs is None else {**self._inputs, **self._values}


def _forget_sizes(graph: onnx.GraphProto) -> None:
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()


def without_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    empty = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    empty.graph.name = model.graph.name
    return empty


def declaration(name: str, value: Array, is_dynamic: bool = False) -> onnx.ValueInfoProto:
    shape = [None] * value.ndim if is_dynamic else value.shape
    return helper.make_tensor_value_info(name, tensor_proto(value.reshape(-1)[:0], name).data_type, shape)


class _ShelvingProbe(Probe):
    """Moves values to the disk as they pile up, since the program returns all its inner values."""

    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._shelf = Shelf()

    def apply_op(self, call: Call, args: list[Value]) -> Value:
        return self._shelf.kept(super().apply_op(call, args))


def values_of(model: onnx.ModelProto, names: list[str], inputs: NamedInputs | None) -> dict[str, Array]:
    """The values of the tensors with these names. With no inputs, zeros stand in for those whose types are known."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    try:
        module = imported(exposed)
    except WorkbenchError:
        return {}
    main = module["main"]
    if inputs is None:
        result = main.body.checked_type
        types = result.fields if isinstance(result, TupleType) else [result]
        values: Any = [
            np.broadcast_to(np.zeros((), each.dtype), each.concrete_shape)
            if isinstance(each, TensorType) and each.is_static
            else None
            for each in types
        ]
    else:
        if not all(param.name_hint in inputs for param in main.params):
            return {}
        run = _ShelvingProbe(module).probe([inputs[param.name_hint] for param in main.params], Budget.in_full())
        values = () if run.error else run.result if len(names) > 1 else [run.result]
    return {name: value for name, value in zip(names, values, strict=False) if isinstance(value, np.ndarray)}


def _is_weight(tensor: onnx.TensorProto) -> bool:
    """False for a list of sizes, axes or pads, which cannot be cropped."""
    return len(tensor.dims) > 1 or tensor.data_type != onnx.TensorProto.INT64


def _resized(
    source: onnx.ModelProto, inputs: NamedInputs, resize: Resize, sizes: dict[int, int]
) -> tuple[onnx.ModelProto, NamedInputs] | None:
    model = without_graph(source)
    graph = model.graph
    graph.node.extend(source.graph.node)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name in ("group", "hidden_size"):
                attribute.i = sizes.get(attribute.i, attribute.i)
    shaping = {node.input[1] for node in graph.node if node.op_type in ("Reshape", "Expand") and len(node.input) > 1}
    arrays = {}
    for tensor in source.graph.initializer:
        array = external_array(tensor, ROOT) if place_of(tensor) else numpy_helper.to_array(tensor)
        assert array is not None
        if place_of(tensor) and resize(tensor.name, array.shape) == array.shape:
            arrays[tensor.name] = array
            graph.initializer.append(tensor)
            continue
        if _is_weight(tensor):
            array = cropped(array, resize(tensor.name, array.shape))
        elif tensor.name in shaping:
            array = np.array([sizes.get(size, size) for size in array.tolist()], array.dtype)
        arrays[tensor.name] = array
        graph.initializer.append(numpy_helper.from_array(array, tensor.name))
    inputs = {
        name: cropped(value, resize(name, value.shape)) if isinstance(value, np.ndarray) else value
        for name, value in inputs.items()
    }
    for declared in source.graph.input:
        value = arrays.get(declared.name, inputs.get(declared.name))
        graph.input.append(declaration(declared.name, value) if isinstance(value, np.ndarray) else declared)
    outputs = [value.name for value in source.graph.output]
    inner = [value.name for value in source.graph.value_info if any(value.name in node.output for node in graph.node)]
    values = values_of(model, list(dict.fromkeys([*outputs, *inner])), inputs)
    if not all(name in values and values[name].size for name in outputs):
        return None
    graph.output.extend(declaration(name, values[name]) for name in outputs)
    graph.value_info.extend(declaration(name, values[name]) for name in inner if name in values and name not in outputs)
    return model, inputs

"""Bringing an exported model down to an older opset, where that can say the same."""

from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, defs, helper

from workbench.formats.onnx.external import SMALLEST_WEIGHT
from workbench.formats.onnx.functions import opsets_of
from workbench.formats.onnx.graphs import defined_names, live_nodes, nested_nodes, subgraphs
from workbench.formats.onnx.types import array_from_proto, data_bytes, tensor_proto

# The opset in which these attributes became inputs, in the order of those inputs after the first.
_WERE_ATTRIBUTES = {
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd"), (18, ("axes",))),
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, ("axes",))),
    "Clip": (11, ("min", "max")),
    "DFT": (20, (None, "axis")),
    "Pad": (11, ("pads", "value")),
    "Slice": (10, ("starts", "ends", "axes", "steps")),
    "Split": (13, ("split",)),
    "TopK": (10, ("k",)),
}
# Before these opsets, the same node meant something else.
_NEW_MEANING = {"GroupNormalization": 21, "Resize": 11, "RoiAlign": 16, "Scan": 9, "Max": 8, "Min": 8, "Sum": 8}
_NEW_VALUES = {b"wrap": 19, b"half_pixel_symmetric": 19}


class _DoesNotFit(Exception):
    pass


def at_lowest_opset(model: ModelProto, wanted: int) -> ModelProto:
    """The model at the first opset from `wanted` on that can express it. Large initializers need have no data."""
    own = opsets_of(model)[""]
    if wanted >= own or model.functions:
        return model
    shapes = _shapes(model)
    for opset in range(max(wanted, 7), own):
        older = ModelProto()
        older.CopyFrom(model)
        try:
            _Lowering(older, own, opset, shapes).run()
            onnx.shape_inference.infer_shapes(older, check_type=True, strict_mode=True)
        except (_DoesNotFit, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            continue
        return older
    return model


def _graphs(model: ModelProto) -> list[GraphProto]:
    return [model.graph, *(graph for node in nested_nodes(model.graph.node) for graph in subgraphs(node))]


def _shapes(model: ModelProto) -> dict[str, list[int]]:
    """The inferred shape of each value. An unknown size is given as 0, since it may be 0."""
    graphs = _graphs(onnx.shape_inference.infer_shapes(model))
    values = [each for graph in graphs for each in (*graph.input, *graph.value_info, *graph.output)]
    shapes = {each.name: each.type.tensor_type.shape for each in values if each.type.tensor_type.HasField("shape")}
    return {name: [dim.dim_value for dim in shape.dim] for name, shape in shapes.items()} | {
        each.name: list(each.dims) for each in model.graph.initializer
    }


class _Lowering:
    def __init__(self, model: ModelProto, own: int, opset: int, shapes: dict[str, list[int]]) -> None:
        self._model, self._own, self._opset = model, own, opset
        self._ranks = {name: len(shape) for name, shape in shapes.items()}
        self._inputs = {each.name for each in model.graph.input}  # Their initializers are defaults, not constants.
        small = (each for each in model.graph.initializer if data_bytes(each) < SMALLEST_WEIGHT)
        self._constants = {each.name: each for each in small if each.name not in self._inputs}
        nodes = (each for each in nested_nodes(model.graph.node) if each.op_type == "Shape" and not each.attribute)
        self._shapes_of = {node.output[0]: shapes.get(node.input[0]) for node in nodes}
        self._taken = {name for graph in _graphs(model) for name in defined_names(graph)}

    def run(self) -> None:
        graph = self._model.graph
        for each in reversed(_graphs(self._model)):  # Innermost first, since nodes are copied.
            nodes = [lowered for node in each.node for lowered in self._nodes(node)]
            del each.node[:]
            each.node.extend(nodes)
        _, needed = live_nodes(graph.node, [each.name for each in graph.output])
        kept = [each for each in graph.initializer if each.name in needed or each.name in self._inputs]
        del graph.initializer[:]
        graph.initializer.extend(kept)
        next(each for each in self._model.opset_import if not each.domain).version = self._opset

    def _nodes(self, node: NodeProto) -> list[NodeProto]:
        if node.domain or not defs.has(node.op_type, self._own):
            return [node]
        if not defs.has(node.op_type, self._opset) or self._opset < _NEW_MEANING.get(node.op_type, 0):
            raise _DoesNotFit
        new, old = (defs.get_schema(node.op_type, opset) for opset in (self._own, self._opset))
        if new.since_version <= self._opset:
            return [node]
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "Shape" and self._opset < 15 and attributes:
            return self._sliced_shape(node, **attributes)
        self._inputs_to_attributes(node, attributes)
        self._adapt(node, attributes)
        if "dilations" not in old.attributes and set(attributes.get("dilations", ())) == {1}:
            del attributes["dilations"]
        for name in attributes.keys() - old.attributes.keys():
            if name not in new.attributes or attributes.pop(name) != _default(new.attributes[name]):
                raise _DoesNotFit
        required = [name for name, each in old.attributes.items() if each.required]
        if not (old.min_input <= len(node.input) <= old.max_input and len(node.output) <= old.max_output):
            raise _DoesNotFit
        if old.deprecated or not attributes.keys() >= set(required):
            raise _DoesNotFit
        del node.attribute[:]
        for name, value in attributes.items():
            kind: Any = old.attributes[name].type
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind.value))
        return [node]

    def _inputs_to_attributes(self, node: NodeProto, attributes: dict[str, Any]) -> None:
        since, names = _WERE_ATTRIBUTES.get(node.op_type, (0, ()))
        if self._opset >= since:
            return
        kept = 1 + names.count(None)
        if len(node.input) > len(names) + 1:
            raise _DoesNotFit
        for name, value in list(zip(names, node.input[1:], strict=False))[kept - 1 :]:
            if name and value:
                attributes[name] = self._attribute(name, value)
        del node.input[kept:]
        node.input[:] = filter(None, node.input)
        if set(attributes.pop("steps", [1])) - {1}:
            raise _DoesNotFit

    def _attribute(self, name: str, value: str) -> Any:
        array = array_from_proto(self._constants[value]) if value in self._constants else None
        if array is None or not array.size:
            raise _DoesNotFit
        if name in ("min", "max", "value"):
            if float(array.astype(np.float32).item()) != array.item():
                raise _DoesNotFit
            return float(array.item())
        return array.item() if name in ("axis", "k") else array.ravel().tolist()

    def _adapt(self, node: NodeProto, attributes: dict[str, Any]) -> None:
        opset, op_type, rank = self._opset, node.op_type, self._ranks.get(node.input[0]) if node.input else None
        if any(opset < _NEW_VALUES.get(each, 0) for each in attributes.values() if isinstance(each, bytes)):
            raise _DoesNotFit
        if (
            op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13
        ):  # Before 13, these covered all later axes too.
            if attributes.setdefault("axis", -1) not in (-1, rank and rank - 1):
                raise _DoesNotFit
        elif op_type == "Clip" and opset < 11:
            attributes |= {"min": -np.inf, "max": np.inf} | attributes
        elif op_type == "DFT" and opset < 20:
            attributes.setdefault("axis", -2)
        elif op_type == "GridSample" and opset < 20:
            if rank != 4:
                raise _DoesNotFit
            mode = attributes.get("mode", b"linear")
            attributes["mode"] = mode if mode == b"nearest" else b"bi" + mode
        elif op_type == "Split" and opset < 18:  # Parts that we write without their sizes are equal.
            attributes.pop("num_outputs", None)
        elif op_type == "Resize" and opset < 13:
            node.input[:] = [name or self._constant(np.zeros(0, np.float32)) for name in node.input]
        elif op_type.startswith("Scatter") and opset < 18 and attributes.get("reduction") in (b"max", b"min"):
            raise _DoesNotFit
        elif op_type == "Reshape" and opset < 14 and attributes.pop("allowzero", 0):
            if 0 in (self._shapes_of.get(node.input[1]) or self._attribute("shape", node.input[1])):
                raise _DoesNotFit
        elif op_type == "Unsqueeze" and opset < 11 and rank is not None:
            rank += len(attributes["axes"])
        if opset < 11:
            _count_axes_from_the_front(attributes, rank)

    def _sliced_shape(self, node: NodeProto, start: int = 0, end: int = 2**63 - 1) -> list[NodeProto]:
        whole, bounds = self._fresh("shape"), [self._constant(np.array([each], np.int64)) for each in (start, end)]
        cut = helper.make_node("Slice", [whole, *bounds], node.output, self._fresh(node.name))
        return [helper.make_node("Shape", node.input, [whole], node.name), *self._nodes(cut)]

    def _constant(self, array: Any) -> str:
        tensor = tensor_proto(array, self._fresh("constant"))
        self._model.graph.initializer.append(tensor)
        self._constants[tensor.name] = tensor
        return str(tensor.name)

    def _fresh(self, hint: str) -> str:
        name = f"{hint}_{len(self._taken)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _default(attribute: Any) -> Any:
    """An attribute's default value. If it has none, an object that equals no value."""
    return helper.get_attribute_value(attribute.default_value) if attribute.default_value.name else object()


def _count_axes_from_the_front(attributes: dict[str, Any], rank: int | None) -> None:
    for name in attributes.keys() & {"axis", "axes"}:
        if (axes := np.array(attributes[name])).min(initial=0) < 0:
            if not rank:
                raise _DoesNotFit
            attributes[name] = (axes % rank).tolist()

"""One model's live nodes in order, with who makes and who reads each value."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, shape_inference

from workbench.formats.onnx.graphs import dependency_order, live_nodes, used_names
from workbench.formats.onnx.types import DTYPE_OF_CODE, ELEMENT_CODES, array_from_proto, data_bytes
from workbench.formats.onnx.weights import SplitModel
from workbench.ir import Array, Constant
from workbench.numerics.dtypes import array_digest


class IndexedGraph:
    """`held` has the data of the large initializers by name, which `model` lacks. It is never copied or hashed again.

    `known` has the dtypes of some values, which carries inference past the operators that ONNX does not define.
    """

    def __init__(self, model: ModelProto, held: Mapping[str, Constant], known: Mapping[str, str]) -> None:
        self.model, self.held, self._known, graph = model, held, known, model.graph
        self.stored = {each.name: each for each in graph.initializer}
        self.sparse = {each.values.name: each for each in graph.sparse_initializer}
        self.inputs = [each.name for each in graph.input if each.name not in self.stored | self.sparse]
        self.outputs = [each.name for each in graph.output]
        nodes = list(graph.node)
        order = dependency_order(nodes, [used_names(node) for node in nodes])
        self.nodes, _ = live_nodes([nodes[index] for index in order], self.outputs)
        self.place: dict[str, int] = {}
        """Among `nodes`, of the one that makes each value."""
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        self.variables = set(self.inputs)
        """The values that depend on an input. The others are constants."""
        for index, node in enumerate(self.nodes):
            used, made = used_names(node), outputs_of(node)
            self.place.update(dict.fromkeys(made, index))
            for name in dict.fromkeys(used):
                self.readers[name].append(node)
            if not self.variables.isdisjoint(used):
                self.variables.update(made)
        self._signatures: dict[str, Hashable] = {}

    def producer(self, name: str) -> NodeProto | None:
        return self.nodes[self.place[name]] if name in self.place else None

    def is_variable(self, node: NodeProto) -> bool:
        return outputs_of(node)[0] in self.variables

    def dtype(self, name: str) -> str:
        """Empty if it is not known, or if the value is no tensor."""
        return self._dtypes.get(name, "")

    def tensor(self, name: str) -> TensorProto | None:
        """An initializer, or what a Constant node holds."""
        node = self.producer(name)
        if node and node.op_type == "Constant" and node.attribute[0].HasField("t"):
            held: TensorProto = node.attribute[0].t
            return held
        return self.stored.get(name)

    def array(self, name: str) -> Array | None:
        if name in self.held:
            return self.held[name].data
        tensor = self.tensor(name)
        return None if tensor is None else array_from_proto(tensor)

    def cone(self, names: Iterable[str]) -> list[str]:
        """The constants among `names` and all that they are made from, each after its own sources."""
        found, pending = set[str](), [name for name in names if name not in self.variables]
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += used_names(node) if (node := self.producer(name)) else []
        return sorted(found, key=lambda name: (self.place.get(name, -1), name))

    def weights(self, names: Iterable[str]) -> dict[str, int]:
        """The bytes of each stored tensor behind these values."""
        tensors = ((name, self.tensor(name)) for name in self.cone(names))
        return {name: data_bytes(tensor) for name, tensor in tensors if tensor is not None}

    def signature(self, constant: str) -> Hashable:
        """Equal for two constants, in this model or another, that are made alike from the same numbers."""
        for name in () if constant in self._signatures else self.cone([constant]):
            if name in self._signatures:
                continue
            if name in self.held:
                self._signatures[name] = self.held[name].digest
            elif (array := self.array(name)) is not None:
                self._signatures[name] = array_digest(np.asarray(array))
            elif node := self.producer(name):
                sources = tuple(self._signatures[each] for each in used_names(node))
                self._signatures[name] = hash((operation(node), list(node.output).index(name), sources))
            else:
                self._signatures[name] = (self.sparse | self.stored)[name].SerializeToString()
        return self._signatures[constant]

    @cached_property
    def _dtypes(self) -> dict[str, str]:
        outline = SplitModel.of(self.model).skeleton
        graph = outline.graph
        del graph.node[:], graph.value_info[:]  # What converters leave in `value_info` is often stale.
        graph.node.extend(self.nodes)
        graph.value_info.extend(
            helper.make_tensor_value_info(name, ELEMENT_CODES[self._known[name]], None)
            for name in self.place
            if self._known.get(name) in ELEMENT_CODES and name not in self.outputs
        )
        graph = shape_inference.infer_shapes(outline).graph
        codes = {
            each.name: each.type.tensor_type.elem_type for each in (*graph.value_info, *graph.input, *graph.output)
        }
        codes.update((name, each.data_type) for name, each in self.stored.items())
        return {name: DTYPE_OF_CODE[code] for name, code in codes.items() if code in DTYPE_OF_CODE}


def outputs_of(node: NodeProto) -> list[str]:
    return [name for name in node.output if name]


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def operation(node: NodeProto) -> Hashable:
    """Equal for two nodes that do the same to their inputs."""
    return node.domain, node.op_type, frozenset(each.SerializeToString() for each in node.attribute)

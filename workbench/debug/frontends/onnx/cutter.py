"""Cutting an ONNX model at chosen values, to pair it with a cut of a program in another format."""

from collections.abc import Collection, Mapping, Sequence

import onnx

from workbench.debug.frontend import Cutter
from workbench.debug.frontends.onnx.shrinking import declaration, values_of, without_graph
from workbench.formats.onnx import node_names
from workbench.formats.onnx.graphs import live_nodes, used_names
from workbench.interpreter.values import Value


class OnnxCutter(Cutter):
    def __init__(self, model: onnx.ModelProto, inputs: Mapping[str, Value]) -> None:
        self._model, graph = model, model.graph
        self.outputs = [each.name for each in graph.output]
        varying = dict.fromkeys(inputs)
        for node in graph.node:
            if node.op_type not in ("Shape", "Size") and not varying.keys().isdisjoint(used_names(node)):
                varying.update(dict.fromkeys(filter(None, node.output)))
        self.values = values_of(model, list(varying), dict(inputs))

    def downstream(self, origins: Collection[str]) -> set[str]:
        reached: set[str] = set()
        for name, node in zip(node_names(self._model), self._model.graph.node, strict=True):
            if name in origins or not reached.isdisjoint(used_names(node)):
                reached.update(filter(None, node.output))
        return reached

    def reads(self, starts: Collection[str], ends: Sequence[str]) -> set[str]:
        return {*ends, *(name for node in self._between(starts, ends) for name in used_names(node))}

    def cut(self, starts: Sequence[str], ends: Sequence[str]) -> onnx.ModelProto:
        source, model, read = self._model.graph, without_graph(self._model), self.reads(starts, ends)
        graph, declared = model.graph, {each.name: each for each in source.output}
        graph.node.extend(self._between(starts, ends))
        for node in graph.node:  # One of several outputs may have become an input.
            node.output[:] = [f"{name}.unused" if name in starts else name for name in node.output]
        graph.initializer.extend(each for each in source.initializer if each.name in read)
        graph.sparse_initializer.extend(each for each in source.sparse_initializer if each.values.name in read)
        graph.input.extend(declaration(name, self.values[name]) for name in starts)
        graph.output.extend(declaration(x, self.values[x]) if x in self.values else declared[x] for x in ends)
        return model

    def _between(self, starts: Collection[str], ends: Sequence[str]) -> list[onnx.NodeProto]:
        given = {"", *starts}
        return live_nodes([node for node in self._model.graph.node if not given.issuperset(node.output)], ends)[0]

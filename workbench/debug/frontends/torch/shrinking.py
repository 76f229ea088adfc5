"""Cutting an fx graph down to a few calls, whose inputs are the values that they had in the whole."""

import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from workbench.debug.frontend import Cutter
from workbench.debug.frontends.torch.stored_graph import stored_graph
from workbench.debug.reduction.search import NamedInputs, Resize, Search, cropped, minimise, neighbourhoods, resizings
from workbench.debug.snapshot import Snapshot
from workbench.formats.torch import private
from workbench.formats.torch.eager import attribute, copy_module, named_tensors
from workbench.formats.torch.program import FxProgram, Placeholder, placeholders_of
from workbench.formats.torch.provenance import origin_of
from workbench.formats.torch.tensors import array_of, is_plain
from workbench.ir import TensorType

_SMALL_ENOUGH = 256  # Elements, in all the inputs and weights.


def shrink(search: Search, suspects: set[str]) -> None:
    if (graph := RecordedGraph.of(search.case.first, search.case.inputs)) is None:
        return
    seeds = {graph.call_behind(node) for node in graph.nodes if node.name in suspects} & set(graph.calls)

    def holds(kept: Collection[Any], keeps_sizes: bool = False) -> bool:
        return bool(kept) and search.try_program(*graph.cut(kept, keeps_sizes=keeps_sizes))

    regions = [*neighbourhoods(seeds, graph.neighbours), set(graph.calls)]
    if kept := next(filter(holds, regions), None):
        minimise([node for node in graph.calls if node in kept], holds)
        _shrink_tensors(search)
    elif graph.program.sizes:  # The fault needs symbolic sizes, which only the program's own inputs have.
        minimise(graph.calls, lambda ends: holds(graph.with_sources(ends), keeps_sizes=True))


class FxCutter(Cutter):
    def __init__(self, graph: "RecordedGraph") -> None:
        self._graph, self._nodes = graph, {node.name: node for node in graph.nodes}
        own = zip(graph.program.placeholders, placeholders_of(graph.program.module), strict=True)
        self._nodes |= {each.name: node for each, node in own}  # An input may have another name than its node.
        self._names = {node: name for name, node in self._nodes.items()}
        varying = self._reached(placeholders_of(graph.program.module))
        self.values = {self._names[node]: array_of(graph.values[node]) for node in varying if graph.is_tensor(node)}
        self.outputs = [
            self._names[x] for x in private.tree_leaves(graph.nodes[-1].args) if isinstance(x, torch.fx.Node)
        ]

    def downstream(self, origins: Collection[str]) -> set[str]:
        return {self._names[node] for node in self._reached([n for n in self._graph.nodes if origin_of(n) in origins])}

    def reads(self, starts: Collection[str], ends: Sequence[str]) -> set[str]:
        return {*ends, *(self._names[each] for node in self._between(starts, ends) for each in node.all_input_nodes)}

    def cut(self, starts: Sequence[str], ends: Sequence[str]) -> FxProgram:
        firsts, lasts = ([self._nodes[name] for name in names] for names in (starts, ends))
        return self._graph.cut(self._between(starts, ends), firsts, lasts)[0]

    def _between(self, starts: Collection[str], ends: Sequence[str]) -> set[Any]:
        firsts = {self._nodes[name] for name in starts}
        return self._graph.with_sources({self._nodes[name] for name in ends} - firsts, firsts)

    def _reached(self, sources: Sequence[Any]) -> list[Any]:
        """These nodes and all that depend on them, in order."""
        reached = set(sources)
        for node in self._graph.nodes:
            if not reached.isdisjoint(node.all_input_nodes):
                reached.add(node)
        return [node for node in self._graph.nodes if node in reached]


class RecordedGraph:
    """A program, with the value that each node gave."""

    def __init__(self, program: FxProgram, values: Mapping[Any, Any]) -> None:
        self.program, self.values, self.nodes = program, values, list(program.module.graph.nodes)
        self.calls = [node for node in self.nodes if node.op.startswith("call") and self.call_behind(node) is node]
        self.neighbours: dict[Any, set[Any]] = {node: set() for node in self.calls}
        for node in self.calls:
            for source in self.neighbours.keys() & map(self.call_behind, node.all_input_nodes):
                self.neighbours[node].add(source)
                self.neighbours[source].add(node)

    @classmethod
    def of(cls, snapshot: Snapshot, inputs: NamedInputs | None) -> "RecordedGraph | None":
        """None if it cannot be run."""
        program, values = stored_graph(snapshot).program, dict[str, Any]()
        if program is None or program.complaint or inputs is None:
            return None

        class ValueKeeper(torch.fx.Interpreter):  # type: ignore[misc]
            def run_node(self, node: Any) -> Any:
                value = super().run_node(node)
                is_kept = isinstance(value, torch.Tensor) and node.op != "get_attr"
                values[node.name] = value.clone() if is_kept else value  # A later node may write to it.
                return value

        try:
            with torch.no_grad():
                module = copy_module(program.module, lambda name, tensor: tensor.clone())
                ValueKeeper(module).run(*program.arguments(inputs), enable_io_processing=False)
        except Exception:
            return None
        pairs = zip(program.module.graph.nodes, module.graph.nodes, strict=True)
        return cls(program, {node: values[copy.name] for node, copy in pairs})

    @staticmethod
    def call_behind(node: Any) -> Any:
        """A `getitem` goes and stays with the call whose result it takes apart."""
        while node.target is operator.getitem and node.args[0].op != "placeholder" and isinstance(node.args[1], int):
            node = node.args[0]
        return node

    def is_tensor(self, node: Any) -> bool:
        return isinstance(self.values[node], torch.Tensor) and is_plain(self.values[node])

    def with_sources(self, ends: Collection[Any], starts: Collection[Any] = ()) -> set[Any]:
        found = set(ends)
        for node in reversed(self.nodes):
            found.update(each for each in (node.all_input_nodes if node in found else ()) if each not in starts)
        return {node for node in found if node.op.startswith("call")}

    def cut(
        self,
        kept: Collection[Any],
        starts: Sequence[Any] | None = None,
        ends: Sequence[Any] | None = None,
        keeps_sizes: bool = False,
    ) -> tuple[FxProgram, NamedInputs]:
        """Unless they are given, the inputs are what the `kept` calls read, and the outputs what others read."""
        inner = [
            n
            for n in self.nodes
            if n.op.startswith("call") and (n if starts is not None else self.call_behind(n)) in kept
        ]
        inside = set(inner)
        outer = list(dict.fromkeys(each for node in inner for each in node.all_input_nodes if each not in inside))
        if starts is None:
            starts = [each for each in outer if each.op != "get_attr" and self.is_tensor(each)]
        graph, copies, placeholders, inputs = torch.fx.Graph(), dict[Any, Any](), [], {}
        if keeps_sizes:
            starts, placeholders = placeholders_of(self.program.module), list(self.program.placeholders)
        for index, node in enumerate(starts):
            copies[node] = graph.placeholder(node.name)
            value = self.values[node]
            if not keeps_sizes:
                placeholders.append(Placeholder(node.name, TensorType.of(array_of(value))))
            if placeholders[index].type:
                inputs[placeholders[index].name] = np.array(
                    array_of(value) if self.is_tensor(node) else value, order="C"
                )
        held = {
            node.target: attribute(self.program.module, node.target)
            for node in (*outer, *inner)
            if node.op in ("get_attr", "call_module")
        }
        for node in outer:
            if node.op == "get_attr":
                copies[node] = graph.node_copy(node)
        for node in inner:
            copies[node] = graph.node_copy(node, lambda each: copies.get(each, self.values[each]))
        if ends is None:
            ends = [node for node in inner if self.is_tensor(node) and not inside.issuperset(node.users)]
        graph.output(tuple(copies[node] for node in ends))
        module = copy_module(torch.fx.GraphModule(held, graph), lambda name, tensor: tensor)
        sizes = self.program.sizes if keeps_sizes else {}
        return FxProgram(module, placeholders, sizes, None, self.program.name).annotate(), inputs


def _shrink_tensors(search: Search) -> None:
    while (program := stored_graph(search.case.first).program) and (inputs := search.case.inputs) is not None:
        shapes = {name: value.shape for name, value in inputs.items()}
        weights = [tuple(each.shape) for each in named_tensors(program.module).values()]
        if sum(map(math.prod, (*shapes.values(), *weights))) <= _SMALL_ENOUGH:
            return
        smaller = (_resized(program, inputs, *each) for each in resizings(shapes, weights))
        if not any(search.try_program(*each, is_resized=True) for each in smaller):
            return


def _resized(
    program: FxProgram, inputs: NamedInputs, resize: Resize, sizes: Mapping[int, int]
) -> tuple[FxProgram, NamedInputs]:
    """Lists of sizes among the arguments change along with the tensors."""

    def crop(name: str, tensor: Any) -> Any:
        return tensor[tuple(map(slice, resize(name, tensor.shape)))].clone()

    def argument(value: Any, change: Callable[[int, int], int] = sizes.get) -> Any:
        return (
            [change(each, each) if type(each) is int else each for each in value] if isinstance(value, list) else value
        )

    module = copy_module(program.module, crop)
    for node in module.graph.nodes:
        if node.op == "call_function" and node.target is not torch.ops.aten.permute.default:
            node.args = tuple(map(argument, node.args))
    module.recompile()
    inputs = {name: cropped(value, resize(name, value.shape)) for name, value in inputs.items()}
    placeholders = [each._replace(type=TensorType.of(inputs[each.name])) for each in program.placeholders]
    return replace(program, module=module, placeholders=placeholders).annotate(), inputs

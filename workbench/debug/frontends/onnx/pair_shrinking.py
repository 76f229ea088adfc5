"""Cutting two ONNX graphs down together, at values that they share."""

from collections.abc import Iterator, Mapping
from itertools import islice

import onnx

from workbench.debug.diff.meeting import is_telling, values_meet
from workbench.debug.frontends.onnx.shrinking import declaration, values_of, without_graph
from workbench.debug.frontends.onnx.stored_model import stored_model
from workbench.debug.reduction.search import NamedInputs, Search, minimise
from workbench.debug.validate.verdict import Verdict
from workbench.errors import FormatError
from workbench.formats.onnx import node_names
from workbench.formats.onnx.graphs import dependency_order, live_nodes, nested_nodes, subgraphs, used_names
from workbench.ir import Array, Expr

Pairs = Mapping[str, str]  # The name of a value in `after`, and that of the one in `before` which it stands for.
_MOST_ENDS = 12


def shrink_pair(search: Search, verdict: Verdict) -> None:
    """First the outputs move up to the fault, and then the inputs move down to it."""
    assert search.case.second is not None
    old, new = (
        _CuttableGraph(stored_model(each).lent(), search.case.inputs)
        for each in (search.case.first, search.case.second)
    )
    shared, inputs = _shared_values(old, new), search.case.inputs

    def holds(starts: Pairs, ends: Pairs | None) -> bool:
        identical = {name: name for name in starts.values()}, ends and {name: name for name in ends.values()}
        given = None if inputs is None else {**inputs, **{name: old.values[name] for name in starts.values()}}
        return search.try_pair(old.cut(*identical, old.values), new.cut(starts, ends, old.values), given)

    ends = next((each for each in islice(_ends(old, new, shared, verdict), _MOST_ENDS) if holds({}, each)), None)
    read = {name for node in new.live(ends, {}) for name in used_names(node)}
    kept = (ends or {}).items()
    starts = [name for name, other in shared.items() if name in read and all(name != a and other != b for a, b in kept)]
    starts = [
        name for name in starts if name in new.made and name not in new.outputs and shared[name] not in old.outputs
    ]
    if not holds({name: shared[name] for name in starts}, ends):
        minimise(starts, lambda inner: holds({name: shared[name] for name in starts if name not in inner}, ends))


class _CuttableGraph:
    def __init__(self, model: onnx.ModelProto, inputs: NamedInputs | None) -> None:
        self.model, graph = model, model.graph
        self.outputs = [each.name for each in graph.output]
        self.names = dict(zip(node_names(model), graph.node, strict=True))
        try:
            self.nodes = [
                graph.node[index] for index in dependency_order(graph.node, list(map(used_names, graph.node)))
            ]
        except FormatError:
            self.nodes = list(graph.node)
        varying = {each.name for each in graph.input} - {each.name for each in graph.initializer}
        self.made: dict[str, None] = {}
        """The values that nodes compute from the data of the inputs, in order."""
        for node in self.nodes:
            if node.op_type not in ("Shape", "Size") and any(
                name in varying or name in self.made for name in used_names(node)
            ):
                self.made.update(dict.fromkeys(filter(None, node.output)))
        self.values = values_of(model, list(self.made), inputs)

    def live(self, ends: Pairs | None, starts: Pairs) -> list[onnx.NodeProto]:
        nodes = [node for node in self.nodes if not starts.keys() >= set(filter(None, node.output))]
        return live_nodes(nodes, list(ends or self.outputs))[0]

    def outputs_behind(self, node: Expr) -> list[str]:
        found = self.names.get(node.origin[0]) if node.origin else None
        return [name for name in found.output if name in self.made] if found else []

    def cut(self, starts: Pairs, ends: Pairs | None, values: Mapping[str, Array]) -> onnx.ModelProto:
        """From `starts` to `ends`, or to its own outputs. Both take the names and the types of `values`."""
        source, model = self.model.graph, without_graph(self.model)
        graph = model.graph
        graph.node.extend(self.live(ends, starts))
        read = {*(name for node in graph.node for name in used_names(node)), *(ends or self.outputs)}
        graph.input.extend(each for each in source.input if each.name in read)
        graph.initializer.extend(each for each in source.initializer if each.name in read)
        graph.sparse_initializer.extend(each for each in source.sparse_initializer if each.values.name in read)
        renamed = {name: other for name, other in (*starts.items(), *(ends or {}).items()) if name in read}
        taken = set(renamed.values())
        for node in graph.node:  # One of several outputs may have become an input, and another name may be in the way.
            node.output[:] = [f"{name}.unused" if name in starts else name for name in node.output]
        renamed |= {name: f"{name}.own" for name in taken - renamed.keys()}
        for node in nested_nodes(graph.node):
            for names in (node.input, node.output):
                names[:] = [renamed.get(name, name) for name in names]
        inner = [each for node in nested_nodes(graph.node) for subgraph in subgraphs(node) for each in subgraph.output]
        for each in (*graph.initializer, *inner):
            each.name = renamed.get(each.name, each.name)
        graph.input.extend(
            declaration(name, values[name]) for name in dict.fromkeys(starts[n] for n in starts if n in read)
        )
        graph.output.extend(
            [declaration(name, values[name], True) for name in ends.values()] if ends else source.output
        )
        return model


def _shared_values(old: _CuttableGraph, new: _CuttableGraph) -> dict[str, str]:
    """By value if `after` runs, and otherwise by name."""
    if not new.values:
        return {name: name for name in new.made if name in old.values}
    shared = {}
    for name, value in new.values.items():
        candidates = [name] * (name in old.values) + (list(old.values) if is_telling(value) else [])
        if found := next((each for each in candidates if values_meet(old.values[each], value)), None):
            shared[name] = found
    return shared


def _ends(old: _CuttableGraph, new: _CuttableGraph, shared: Pairs, verdict: Verdict) -> Iterator[Pairs]:
    """Single outputs to try, the earliest first: those of faulty regions, then values of one name, then the graph's."""
    for region in (each for each in verdict.regions if each.kind == "differs"):
        for old_port, new_port in region.outputs:
            pairs = zip(new.outputs_behind(new_port.source), old.outputs_behind(old_port.source), strict=False)
            yield from ({name: other} for name, other in pairs if other in old.values)
    same_name = [name for name in new.made if name in old.values and (name not in shared or not new.values)]
    yield from ({name: name} for name in same_name[:: max(1, len(same_name) // (_MOST_ENDS // 2))])
    yield from ({name: name} for name in new.outputs if name in old.values and len(new.outputs) > 1)

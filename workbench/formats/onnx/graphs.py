"""Questions about ONNX's own graphs: their order, their names, and what they hold and capture."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from workbench.errors import FormatError


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and all those in their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def defined_names(graph: GraphProto) -> list[str]:
    stored = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    given: list[Any] = [*graph.input, *stored]
    return [value.name for value in given] + [name for node in graph.node for name in node.output]


def captured_names(node: NodeProto) -> list[str]:
    """The values from outside that a node's subgraphs use."""
    found: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {"", *defined_names(graph)}
        used = [*(name for each in graph.node for name in used_names(each)), *(each.name for each in graph.output)]
        found.update((name, None) for name in used if name not in own)
    return list(found)


def used_names(node: NodeProto) -> list[str]:
    return [*filter(None, node.input), *captured_names(node)]


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor of a model, wherever it is kept."""
    functions = model.functions
    nodes = list(nested_nodes([*model.graph.node, *(node for function in functions for node in function.node)]))
    attributes = [each for node in nodes for each in node.attribute]
    attributes += [each for function in functions for each in function.attribute_proto]
    sparse = [each for attribute in attributes for each in attribute.sparse_tensors]
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs(node))):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in attributes:
        yield from attribute.tensors
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
    for each in sparse:
        yield from (each.values, each.indices)


def dependency_order(nodes: Sequence[NodeProto], uses: Sequence[Sequence[str]]) -> list[int]:
    """The nodes' indices, producers first. ONNX asks for that order, but its runtime does not, and tools forget."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise FormatError(f"the value {name!r} is defined twice")
            producers[name] = index
    order: dict[int, None] = {}
    entered: set[int] = set()
    for root in range(len(nodes)):
        stack = [root]
        while stack:
            current = stack[-1]
            waiting = [name for name in uses[current] if name in producers and producers[name] not in order]
            if not waiting:
                order[stack.pop()] = None
            elif current in entered:
                raise FormatError(f"the value {waiting[0]!r} depends on itself")
            else:
                entered.add(current)
                stack += [producers[name] for name in waiting]
    return list(order)


def unique_names(nodes: Sequence[NodeProto], prefix: str = "") -> list[str]:
    """Each node's own name, or one made from its type and position if it has none or an earlier node has it."""
    own = [node.name if isinstance(node.name, str) else "" for node in nodes]
    reserved, names = set(own), dict[str, None]()
    for index, (node, name) in enumerate(zip(nodes, own, strict=True)):
        if not name or name in names:
            name = f"{name or prefix + str(node.op_type)}_{index}"
            while name in reserved or name in names:
                name += "_"
        names[name] = None
    return list(names)


def node_names(model: ModelProto) -> list[str]:
    """The name that each of `model.graph.node` has in the `origin` of what it is imported as."""
    return unique_names(model.graph.node)


def layer_scope(node: NodeProto) -> tuple[str, ...]:
    """The path of layers around a node, from its metadata or from the slashes in its name."""
    metadata = {entry.key: str(entry.value) for entry in node.metadata_props}
    if recorded := metadata.get("pkg.torch.onnx.name_scopes"):
        layers = re.findall(r"'([^']*)'", recorded)[:-1]
    elif recorded := metadata.get("namespace"):
        layers = [part.partition(": ")[0] for part in recorded.split("/")[:-1]]
    else:
        return tuple(filter(None, str(node.name).split("/")[:-1]))
    # Each layer is named by its whole dotted path.
    return tuple(name.removeprefix(f"{outer}.") for outer, name in zip(["", *layers], layers, strict=False) if name)


def live_nodes(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, and all the names that those use."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(used_names(node))
    return kept[::-1], needed

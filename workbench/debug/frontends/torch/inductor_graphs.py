"""Converting between our fx graphs, whose weights are attributes, and Inductor's, whose weights are inputs."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from workbench.debug.frontend import NotApplicable
from workbench.formats.torch import private
from workbench.formats.torch.eager import attribute, copy_module, named_tensors
from workbench.formats.torch.program import FxProgram, placeholders_of
from workbench.formats.torch.provenance import ORIGIN

aten = torch.ops.aten
_PACKING = ("mkldnn._reorder_", "mkl._mkl_reorder_")
_TRANSPOSED_CONVOLUTION = "mkldnn._convolution_transpose_pointwise.default"


class GraphCopy(NamedTuple):
    graph: Any
    attributes: dict[str, Any]
    """What its `get_attr` nodes read."""


def for_inductor(program: FxProgram, is_freezing: bool) -> tuple[Any, dict[str, Any]]:
    """The module as Dynamo would hand it over, and its weights by name. Its outputs are a flat tuple.

    The weights are its first inputs. For freezing they are parameters, which tracing turns into the first inputs.
    Passes then see their data, so they are copies.
    """
    module = copy_module(program.module, lambda name, tensor: tensor.clone() if is_freezing else tensor)
    if any(node.op == "call_module" for node in module.graph.nodes):
        raise NotApplicable("Inductor is stepped on an exported program, and this graph calls modules")
    for part in (each for each in module.modules() if isinstance(each, torch.fx.GraphModule)):
        for node in part.graph.nodes:
            node.meta.pop(private.UNBACKED_BINDINGS, None)  # They name the export's symbols, not this trace's.
            node.meta["custom"] = {ORIGIN: node.name, **(node.meta.get("custom") or {})}
    graph, copies, tensors = torch.fx.Graph(), dict[Any, Any](), named_tensors(module)
    weights: dict[str, Any] = {}
    held: dict[str, Any] = {}
    by_tensor: dict[int, Any] = {}
    for node in module.graph.find_nodes(op="get_attr"):
        if (tensor := tensors.get(node.target)) is None:
            held[node.target] = attribute(module, node.target)
            continue
        if id(tensor) not in by_tensor:
            if is_freezing:
                name = f"weight{len(weights)}"
                # Discarding a parameter gives it a gradient, which an integer cannot have.
                frozen = torch.nn.Parameter(tensor, requires_grad=False) if tensor.is_floating_point() else tensor
                weights[node.target] = held[name] = frozen
                by_tensor[id(tensor)] = graph.get_attr(name)
            else:
                weights[node.target], by_tensor[id(tensor)] = tensor, graph.placeholder(node.name)
        copies[node] = by_tensor[id(tensor)]
    for node in placeholders_of(module):
        copies[node] = graph.placeholder(node.name)
    outputs = graph.graph_copy(module.graph, copies)
    graph.output(tuple(each for each in private.tree_leaves(outputs) if each is not None))
    return torch.fx.GraphModule(held, graph), weights


def copy_graph(module: Any) -> GraphCopy:
    """In topological order, since a pattern may have left a node after its user."""
    graph, copies = torch.fx.Graph(), dict[Any, Any]()
    for node in module.graph.nodes:
        pending = [node]
        while pending:
            if missing := [each for each in pending[-1].all_input_nodes if each not in copies]:
                if len(pending) > len(module.graph.nodes) ** 2:
                    raise RuntimeError(f"the graph has a cycle through {node.name}")
                pending += reversed(missing)
            elif (ready := pending.pop()) not in copies:
                copies[ready] = graph.node_copy(ready, copies.__getitem__)
    remove_packing(graph)
    return GraphCopy(graph, {node.target: attribute(module, node.target) for node in graph.find_nodes(op="get_attr")})


def remove_packing(graph: Any) -> None:
    """Give oneDNN's and MKL's kernels their plain weights, which they also take. Only they can read packed ones."""
    for node in [each for each in graph.nodes if str(each.target).startswith(_PACKING)]:
        for user in [each for each in node.users if each.target is operator.getitem]:  # An LSTM's come as a pair.
            user.replace_all_uses_with(node.args[user.args[1]])
            graph.erase_node(user)
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)
    # This kernel's shape rule expects a packed weight, which has other axes.
    for node in [each for each in graph.nodes if str(each.target) == _TRANSPOSED_CONVOLUTION]:
        x, weight, bias, padding, output_padding, strides, dilation, groups, activation = node.args[:9]
        if activation == "none":
            with graph.inserting_before(node):
                arguments = x, weight, bias, strides, padding, dilation, True, output_padding, groups
                node.replace_all_uses_with(
                    graph.call_function(aten.convolution.default, arguments), propagate_meta=True
                )
            graph.erase_node(node)


def from_inductor(
    graphs: Mapping[str, GraphCopy], traced_inputs: Sequence[str], given: FxProgram, weights: Mapping[str, Any]
) -> Any:
    """A module that is called as `given` is. `graphs` has the graph under "", and its subgraphs under their paths.

    `traced_inputs` names the placeholders that tracing made: those of the weights, and then those of the inputs.
    """
    source, graph = graphs[""].graph, torch.fx.Graph()
    made = [graph.placeholder(each.name) for each in given.placeholders]
    by_name = dict(zip(traced_inputs, [*map(graph.get_attr, weights), *made], strict=True))
    copies = {node: by_name[node.target] for node in source.find_nodes(op="placeholder")}
    for node, copy in copies.items():
        copy.meta = dict(node.meta)
    # Freezing renames the weights. Those that it leaves as they were get their names back.
    by_tensor = dict(zip(map(id, weights.values()), by_name.values(), strict=False))
    for node in source.find_nodes(op="get_attr"):
        if found := by_tensor.get(id(graphs[""].attributes[node.target])):
            copies[node] = found
    for node in set(by_name.values()).difference(made, copies.values()):
        graph.erase_node(node)
    return _assembled(graphs, "", graph, copies, weights)


def _assembled(
    graphs: Mapping[str, GraphCopy], path: str, graph: Any, copies: dict[Any, Any], weights: Mapping[str, Any]
) -> Any:
    source, held = graphs[path].graph, dict(graphs[path].attributes)
    for name in held:
        if (inner := f"{path}.{name}".lstrip(".")) in graphs:
            held[name] = _assembled(graphs, inner, torch.fx.Graph(), {}, {})
    graph.output(graph.graph_copy(source, copies))
    for node in reversed(graph.nodes):
        if node.target is aten.view.default:  # Inductor ignores the strides of a view, and eager PyTorch does not.
            node.target = aten.reshape.default
        if node.op == "call_function" and ORIGIN not in (node.meta.get("custom") or {}):
            with suppress(StopIteration):  # A pattern made it, so it takes the origin of a node that reads it.
                user = next(each for each in node.users if ORIGIN in (each.meta.get("custom") or {}))
                node.meta = {**user.meta, **node.meta, "custom": user.meta["custom"]}
    return torch.fx.GraphModule({**weights, **held}, graph)

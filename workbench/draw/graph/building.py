"""Making the graph of a module: its functions from `@main` on, and then the groups that their origins give."""

from workbench.draw.graph.graph import Graph
from workbench.draw.graph.kinds import importance
from workbench.draw.graph.parts import Item, NodeGroup, Part
from workbench.draw.graph.walk import FunctionWalk
from workbench.ir import IRModule, paused_gc


@paused_gc()
def graph_of(module: IRModule) -> Graph:
    graph = Graph(module)
    _add_functions(graph)
    _group_by_origin(graph)
    return graph


def _add_functions(graph: Graph) -> None:
    functions = graph.module.functions
    pending = ["main"] if "main" in functions else list(functions)
    is_alone, reached = list(functions) == ["main"], set(pending)
    for name in pending:  # Grows as callees are found.
        box = graph.root if is_alone else graph.new_group("function", f"@{name}", graph.root, functions[name])
        callees = FunctionWalk(graph, functions[name], box).callees
        pending += [callee for callee in callees if callee in functions and callee not in reached]
        reached.update(callees)
    if unused := [name for name in functions if name not in reached]:
        library = graph.new_group("library", "not called from @main", graph.root)
        for name in unused:
            FunctionWalk(graph, functions[name], graph.new_group("function", f"@{name}", library, functions[name]))


def _group_by_origin(graph: Graph) -> None:
    """The calls that one ONNX node became are one group."""
    same_origin: dict[tuple[NodeGroup, tuple[str, ...]], list[Item]] = {}
    for item in graph.items:
        if item.role == "step" and item.parent.kind != "fused" and (origin := item.node.origin):
            same_origin.setdefault((item.parent, origin), []).append(item)
    regrouped: dict[NodeGroup, dict[Part, NodeGroup]] = {}
    for (box, origin), members in same_origin.items():
        if len(members) > 1:
            main = max(members, key=lambda member: importance(member.node))
            group = NodeGroup(f"g{len(graph.groups)}", "origin", ", ".join(origin), box, main.node, [*members])
            graph.groups.append(group)
            regrouped.setdefault(box, {})[members[-1]] = group
            for member in members:
                member.parent = group
    for box, ends in regrouped.items():
        box.children = [ends.get(child, child) for child in box.children if child in ends or child.parent is box]

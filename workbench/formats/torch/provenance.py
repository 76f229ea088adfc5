"""Where an fx node came from: its name, its module path, and the user's line of Python."""

import re
from collections import defaultdict
from typing import Any

import torch

from workbench.ir import Provenance
from workbench.ir.provenance import Source, Span

ORIGIN = "workbench_origin"
"""The key in `meta["custom"]` for the user's node behind one that a compiler made."""
_FRAME = re.compile(r'File "([^"\n]+)", line (\d{1,5}), in [^\n]*(?:\n +(?!File ")(\S[^\n]*))?')
_IN_TORCH = re.compile(r"(^|[/\\])(site|dist)-packages[/\\]torch[/\\]|^<eval_with_key>")


def origin_of(node: Any) -> str:
    """The name of the user's node that this one came from."""
    return str((node.meta.get("custom") or {}).get(ORIGIN, node.name))


def module_path(node: Any) -> str:
    stack = node.meta.get("nn_module_stack")
    path = str(list(stack.values())[-1][0]) if stack else node.target if node.op == "call_module" else ""
    return re.sub(r"^L\['self'\]\.?", "", path)


def provenances(module: Any) -> dict[Any, Provenance]:
    """Of the nodes of a graph and of its subgraphs. The lines are those of the stack traces, so no file is read."""
    graphs = [each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
    frames = {node: _users_frame(node) for graph in graphs for node in graph.nodes}
    lines: dict[str, dict[int, str]] = defaultdict(dict)
    for file, line, text in filter(None, frames.values()):
        lines[file][line] = text
    sources = {
        file: Source(file, "\n".join(known.get(line, "") for line in range(1, max(known) + 1)))
        for file, known in lines.items()
    }
    return {
        node: Provenance(
            Span(sources[frame[0]], frame[1], 1, frame[1], len(frame[2]) + 1) if frame else None,
            (origin_of(node),),
            tuple(filter(None, module_path(node).split("."))),
        )
        for node, frame in frames.items()
    }


def _users_frame(node: Any) -> tuple[str, int, str] | None:
    """The innermost that is not in PyTorch itself."""
    frames = [each for each in _FRAME.findall(node.meta.get("stack_trace") or "") if not _IN_TORCH.search(each[0])]
    return (frames[-1][0], int(frames[-1][1]), frames[-1][2]) if frames else None

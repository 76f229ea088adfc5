"""Which tensors of an fx graph are the same tensors in its float16 or bfloat16 version."""

from collections import Counter
from collections.abc import Container, Hashable, Iterator
from dataclasses import replace
from typing import Any

import torch

from workbench.errors import WorkbenchError
from workbench.formats.torch import private
from workbench.formats.torch.program import FxProgram, own_copy, placeholders_of
from workbench.formats.torch.provenance import module_path
from workbench.formats.torch.schemas import functional_form, returns_view, written_positions

NodePair = tuple[Any, Any]
"""A node of `before`, and its counterpart in `after`."""


def is_tensor(node: Any) -> bool:
    return isinstance(node, torch.fx.Node) and torch.is_tensor(node.meta.get("val"))


def without_writes(program: FxProgram) -> FxProgram:
    """A copy with `relu` for `relu_` and so on, since a cast between two nodes would hide a write from the second."""
    module = own_copy(program.module)
    for node in module.graph.nodes:
        if node.op == "call_module":
            raise WorkbenchError(f"{node.name} calls a module; give accuracy the program from torch.export.export")
        if isinstance(node.target, private.OpOverload) and written_positions(node.target):
            if not (functional_form(node.target) and _is_last_reader(node)):
                raise WorkbenchError(
                    f"accuracy cannot rank {node.name}, which writes to a buffer, an input or a view. "
                    "For a view, give it program.run_decompositions({}), which takes the write out"
                )
            node.target = functional_form(node.target)
    module.recompile()
    return replace(program, module=module).annotate()


def _is_last_reader(node: Any) -> bool:
    """Whether nothing can see the tensor that `node` writes to, except through `node`."""
    written = node.args[0]
    nodes = (written, *written.users)
    has_views = any(_may_be_view(each) for each in nodes if each is not node)
    return written.op == "call_function" and not has_views and not any(each > node for each in written.users)


def _may_be_view(node: Any) -> bool:
    if isinstance(node.target, private.OpOverload):
        return returns_view(node.target)
    return node.op == "call_function" and any(map(_may_be_view, node.all_input_nodes[:1]))  # Such as a `getitem`.


def matched_inputs(before: FxProgram, after: FxProgram) -> list[NodePair]:
    names = [[each.name for each in program.placeholders] for program in (before, after)]
    if names[0] != names[1]:
        raise WorkbenchError(f"the two programs must have the same inputs, not {names[0]} and {names[1]}")
    return list(zip(placeholders_of(before.module), placeholders_of(after.module), strict=True))


def matched_outputs(before: FxProgram, after: FxProgram) -> list[NodePair]:
    old, new = (
        [each for each in private.tree_leaves(program.module.graph.output_node().args) if each is not None]
        for program in (before, after)
    )
    if len(old) != len(new) or not all(map(is_tensor, (*old, *new))):
        raise WorkbenchError("the two programs must return the same number of tensors, and nothing else")
    return list(zip(old, new, strict=True))


def matched_calls(before: FxProgram, after: FxProgram, outputs: list[NodePair]) -> list[NodePair]:
    """In the order of `before`. Names are no guide, since one more cast renumbers all that follow it."""
    found, ends = dict(_keyed_calls(after)), {new for _, new in outputs}
    pairs = {old: found[key] for key, old in _keyed_calls(before) if key in found and found[key] not in ends}
    pairs |= dict(outputs)
    return [(node, pairs[node]) for node in before.module.graph.nodes if node in pairs and node.op != "placeholder"]


def _keyed_calls(program: FxProgram) -> Iterator[tuple[Hashable, Any]]:
    """A call is known by its module, operator and shape, and by how many such calls came before it."""
    counts: Counter[Hashable] = Counter()
    for node in program.module.graph.nodes:
        if node.op.startswith("call") and is_tensor(node):
            value = node.meta["val"]
            shape = tuple(size if isinstance(size, int) else None for size in value.shape)
            key = module_path(node), node.target, shape, value.is_floating_point()
            counts[key] += 1
            yield (key, counts[key]), node


def cone(node: Any, known: Container[Any]) -> list[Any]:
    """`node` and the nodes that it is computed from, in order, back to those that are `known`."""
    found, pending = {node}, [node]
    while pending:
        sources = [each for each in pending.pop().all_input_nodes if each not in known and each not in found]
        found.update(sources)
        pending += sources
    return sorted(found)

"""Cutting both models at the values that they share, into groups of nodes that do the same job."""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from onnx import NodeProto

from workbench.debug.frontends.onnx.precision.carriers import Carriers
from workbench.debug.frontends.onnx.precision.graph import operation, outputs_of
from workbench.formats.onnx.graphs import used_names


@dataclass(eq=False)
class PairedNodes:
    before: list[NodeProto] = field(default_factory=list)
    after: list[NodeProto] = field(default_factory=list)
    """Without the conversions around them, which belong to the values."""
    results: dict[str, str | None] = field(default_factory=dict)
    """For each value of `before` that it computes: the value of `after` that holds it in the same dtype, if any."""
    is_lowered: bool = True

    @property
    def read_before(self) -> list[str]:
        return _read_by(self.before)

    @property
    def read_after(self) -> list[str]:
        return _read_by(self.after)


def find_groups(carriers: Carriers) -> list[PairedNodes]:
    """In an order in which they can run."""
    groups = _cut(carriers)
    results = {name: real_member(carriers, name) for name in carriers.after.inputs}
    for group in groups:
        made = (name for node in group.before for name in node.output if name in carriers.carrier)
        group.results = {name: _result(carriers, group, carriers.carrier[name]) for name in made}
        results.update(group.results)
        group.is_lowered = not _is_unchanged(carriers, group, results)
    return groups


def real_member(carriers: Carriers, root: str) -> str | None:
    return next(filter(carriers.is_plain, carriers.members[root]), None)


def _read_by(nodes: list[NodeProto]) -> list[str]:
    made = {name for node in nodes for name in node.output}
    return list(dict.fromkeys(name for node in nodes for name in used_names(node) if name not in made))


def _cut(carriers: Carriers) -> list[PairedNodes]:
    """Two nodes are in one group if they make the same value, or if one reads from the other a value with no match."""
    old = [node for node in carriers.before.nodes if carriers.before.is_variable(node)]
    nodes = [*old, *carriers.cores]
    made_before = {name: index for index, node in enumerate(old) for name in outputs_of(node)}
    made_after = {name: len(old) + index for index, node in enumerate(carriers.cores) for name in outputs_of(node)}
    leaders = list(range(len(nodes)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = index = leaders[leaders[index]]
        return index

    def join(*indices: int) -> None:
        first, *others = sorted(map(leader, indices))
        for each in others:
            leaders[each] = first

    edges: list[tuple[int, int]] = []
    for index, node in enumerate(nodes):
        made, matched = (made_before, carriers.carrier) if index < len(old) else (made_after, carriers.original)
        for name in used_names(node) if index < len(old) else map(carriers.root.get, used_names(node)):
            if name in made and name in matched:
                edges.append((made[name], index))
            elif name in made:
                join(made[name], index)
    for name, root in carriers.carrier.items():
        if name in made_before:
            join(made_before[name], made_after[root])
    while True:
        sources: dict[int, set[int]] = {leader(index): set() for index in range(len(nodes))}
        for source, reader in edges:
            sources[leader(reader)] |= {leader(source)} - {leader(reader)}
        try:
            TopologicalSorter(sources).prepare()
            break
        except CycleError as cycle:
            join(*cycle.args[1])
    groups: dict[int, PairedNodes] = defaultdict(PairedNodes)
    for index, node in enumerate(nodes):
        (groups[leader(index)].before if index < len(old) else groups[leader(index)].after).append(node)
    return [groups[index] for index in _in_order(sources)]


def _in_order(sources: dict[int, set[int]]) -> list[int]:
    """As near to the order of `before` as they can be."""
    order: dict[int, None] = {}
    pending = sorted(sources, reverse=True)
    while pending:
        if waiting := [each for each in sources[pending[-1]] if each not in order]:
            pending += sorted(waiting, reverse=True)
        else:
            order[pending.pop()] = None
    return list(order)


def _result(carriers: Carriers, group: PairedNodes, root: str) -> str | None:
    """In QDQ form a node's result is what comes out of the QuantizeLinear and DequantizeLinear that follow it."""
    after, name = carriers.after, carriers.original[root]
    if name in after.outputs and carriers.is_real_typed(name):
        return name

    def is_dequantised(value: str) -> bool:
        return (node := after.producer(value)) is not None and node.op_type == "DequantizeLinear"

    if any(map(is_dequantised, group.read_after)) and {n.op_type for n in after.readers[root]} == {"QuantizeLinear"}:
        for member in carriers.members[root]:
            if is_dequantised(member) and carriers.is_real_typed(member):
                return member
    return real_member(carriers, root)


def _is_unchanged(carriers: Carriers, group: PairedNodes, results: dict[str, str | None]) -> bool:
    before, after = carriers.before, carriers.after
    if list(map(operation, group.before)) != list(map(operation, group.after)):
        return False
    pairs = list(zip(group.before, group.after, strict=True))
    own = {new: old for pair in pairs for old, new in zip(*(node.output for node in pair), strict=False)}

    def is_same(old: str, new: str) -> bool:
        if new in own:
            return bool(own[new] == old)
        if new not in after.variables:
            is_alike = old not in before.variables and before.dtype(old) == after.dtype(new)
            return is_alike and before.signature(old) == after.signature(new)
        if carriers.original.get(carriers.root[new]) != old or (result := results[old]) is None:
            return False
        return carriers.rounding(new) == carriers.rounding(result)

    reads = [(used_names(old), used_names(new)) for old, new in pairs]
    return all(member and carriers.is_plain(member) for member in group.results.values()) and all(
        len(old) == len(new) and all(map(is_same, old, new)) for old, new in reads
    )

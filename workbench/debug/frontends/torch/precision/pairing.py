"""Two PyTorch programs as the parts that ranking and repair work on.

A part is one tensor that both graphs compute. A node with no counterpart, such as a cast, goes with its readers.
"""

import operator
from collections.abc import Collection, Sequence
from typing import Any

from workbench.debug.accuracy.encoding import NarrowFormat, is_narrower
from workbench.debug.accuracy.pairing import NarrowedTensor, Pairing, Part, results_of
from workbench.debug.frontends.torch.passes import program_of
from workbench.debug.frontends.torch.precision import matching
from workbench.debug.frontends.torch.precision.matching import NodePair, cone, is_tensor
from workbench.debug.frontends.torch.precision.splicing import FxSplicer
from workbench.debug.snapshot import Snapshot
from workbench.formats.torch.importer import import_program
from workbench.formats.torch.tensors import dtype_name


class FxPairing(Pairing):
    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        self._before, self._after = (matching.without_writes(program_of(each)) for each in (before, after))
        self._inputs = matching.matched_inputs(self._before, self._after)
        self._outputs = matching.matched_outputs(self._before, self._after)
        self._names: dict[Any, str] = {}  # Of the value that a node of either program holds.
        self._exact: dict[str, Any] = {}  # The node of `before` for each value, weights included.
        for pair, each in zip(self._inputs, self._before.placeholders, strict=True):
            self._name(pair, each.name)
        self._pairs: dict[Part, NodePair] = {}
        for old, new in matching.matched_calls(self._before, self._after, self._outputs):
            self._pairs[self._part(old, new)] = old, new
            self._name((old, new), old.name)
        self.parts, self.outputs = list(self._pairs), [self._names[old] for old, _ in self._outputs]
        self.constants = sorted({port.value for part in self.parts for port in part.ports if port.role == "weight"})
        ends = (*self._inputs, *self._outputs)
        self.retyped = {self._names[old]: found for old, new in ends if (found := _narrowing(old, new))}
        self._import_side_by_side()

    def splice(self, kept: Collection[Part]) -> Snapshot:
        splicer = FxSplicer(self._before, self._after, self._inputs)
        for part, (old, new) in self._pairs.items():
            splicer.define((old, new), splicer.copy(old if part in kept or part.lowered is None else new))
        return Snapshot.open(splicer.finish([splicer.read(new) for _, new in self._outputs], keeps_structure=True))

    def _name(self, pair: NodePair, name: str) -> None:
        self._names.update(dict.fromkeys(pair, name))
        self._exact[name] = pair[0]

    def _part(self, old: Any, new: Any) -> Part:
        exact, lowered = cone(old, self._names), cone(new, self._names)
        old_weights, new_weights = _weights(exact), _weights(lowered)
        self._exact.update((f"self.{name}", node) for name, node in old_weights.items())
        held: list[tuple[str, Any, Any]] = [(self._names[each], "input", each) for each in self._sources(lowered)]
        held += [(f"self.{name}", "weight", node) for name, node in new_weights.items() if name in old_weights]
        ports = [
            NarrowedTensor(name, role, found)
            for name, role, node in held
            if (found := _narrowing(self._exact[name], node))
        ]
        inputs = [*(self._names[each] for each in self._sources([*exact, *lowered])), *(port.value for port in ports)]
        ports += [NarrowedTensor(old.name, "output", found)] if (found := _narrowing(old, new)) else []
        calls = [old.args[0], old] if old.target is operator.getitem else [old]
        return Part(
            [node.name for node in reversed(calls)],
            str(getattr(calls[0].target, "__name__", calls[0].target)).partition(".")[0],
            list(dict.fromkeys(inputs)),
            [old.name],
            lowered=() if ports or any(_narrowing(old, each) for each in lowered) else None,  # Filled in later.
            ports=ports,
            exact_weights=_bytes(old_weights.values()),
            lowered_weights=_bytes(new_weights.values()),
        )

    def _sources(self, nodes: Sequence[Any]) -> list[Any]:
        """The tensors of other parts that these nodes read."""
        read = (each for node in nodes for each in node.all_input_nodes)
        return [each for each in dict.fromkeys(read) if each in self._names and is_tensor(each)]

    def _import_side_by_side(self) -> None:
        """All of `before`, and beside it each lowered part, which reads exact values and is read by none."""
        splicer = FxSplicer(self._before, self._before, self._inputs)
        values = {name: splicer.read(self._exact[name]) for name in self._before.inputs}
        values |= {name: splicer.copy(self._exact[name]) for name in self.constants}
        lowered = {}
        for part, (old, new) in self._pairs.items():
            if part.lowered is not None:
                lowered[part] = splicer.cast(splicer.copy(new), old)
            values[old.name] = splicer.distinct(splicer.copy(old))
            splicer.define((old, new), values[old.name])
        program = splicer.finish([*values.values(), *lowered.values()], keeps_structure=False)
        exprs = results_of(import_program(program).module)
        self.values = dict(zip(values, exprs, strict=False))
        for part, expr in zip(lowered, exprs[len(values) :], strict=True):
            part.lowered = [expr]


def _narrowing(old: Any, new: Any) -> NarrowFormat | None:
    """The dtype of `new`, if it is a float that is narrower than that of `old`."""
    if not (is_tensor(old) and is_tensor(new)):
        return None
    dtype = dtype_name(new.meta["val"].dtype)
    return NarrowFormat(dtype) if is_narrower(dtype, dtype_name(old.meta["val"].dtype)) else None


def _weights(nodes: Sequence[Any]) -> dict[str, Any]:
    return {node.target: node for node in nodes if node.op == "get_attr" and is_tensor(node)}


def _bytes(weights: Collection[Any]) -> dict[str, int]:
    return {f"{node.target} as {node.meta['val'].dtype}": node.meta["val"].nbytes for node in weights}

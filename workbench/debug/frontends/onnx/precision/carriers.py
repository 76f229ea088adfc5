"""Which values of `after` carry each value of `before`.

A tool wraps nodes in conversions: Cast, QuantizeLinear and the like. So a value becomes a family, which is the `root`
that some node computes and all that conversions make of that. Most tools leave the old name on one of them.
"""

from collections import defaultdict
from collections.abc import Hashable

from onnx import NodeProto

from workbench.debug.accuracy.encoding import NarrowFormat, is_narrower
from workbench.debug.frontends.onnx.precision.encodings import Scaling, scaled_encoding, scaling_of
from workbench.debug.frontends.onnx.precision.graph import IndexedGraph, operation, outputs_of
from workbench.errors import WorkbenchError
from workbench.numerics.dtypes import element_type, is_float

_CONVERSIONS = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_ABSORBED = ("Relu", "Clip")  # A static quantiser deletes them, and lets the range of the codes do their work.


class Carriers:
    def __init__(self, before: IndexedGraph, after: IndexedGraph) -> None:
        self.before, self.after = before, after
        self._named = {node.name: node for node in before.nodes if node.name}
        self._names_after = {node.name for node in after.nodes if node.name}
        self.root = {name: name for name in after.inputs}
        self.chain: dict[str, tuple[NodeProto, ...]] = dict.fromkeys(after.inputs, ())
        """The conversions from its root to each value."""
        self.cores: list[NodeProto] = []
        """The nodes that compute roots."""
        for node in filter(after.is_variable, after.nodes):
            if self._is_conversion(node):
                self.root.update(dict.fromkeys(outputs_of(node), self.root[node.input[0]]))
                self.chain.update(dict.fromkeys(outputs_of(node), (*self.chain[node.input[0]], node)))
            else:
                self.cores.append(node)
                self.root.update((name, name) for name in outputs_of(node))
                self.chain.update(dict.fromkeys(outputs_of(node), ()))
        self.members: dict[str, list[str]] = defaultdict(list)
        for name, root in self.root.items():
            self.members[root].append(name)
        self.original: dict[str, str] = {}
        """The value of `before` that a root stands for, if there is one."""
        self.carrier: dict[str, str] = {}
        """The root that stands for a value of `before`."""
        self._match()

    def is_real_typed(self, member: str) -> bool:
        return self.after.dtype(member) == self.before.dtype(self.original[self.root[member]])

    def is_plain(self, member: str) -> bool:
        """Whether it has all that its root holds, in the type that `before` uses."""
        return self.is_real_typed(member) and not any(map(self._loses, self.chain[member]))

    def rounding(self, member: str) -> Hashable:
        """Equal for two members of a family that hold the same numbers in the same type."""
        lossy = [node for node in self.chain[member] if self._loses(node)]
        return self.after.dtype(member), *((operation(node), *node.input[1:]) for node in lossy)

    def scaling(self, root: str) -> Scaling | None:
        """None unless the root is codes."""
        dtype = self.after.dtype(root)
        return (
            scaling_of(self.after, root) if dtype and (not is_float(dtype) or element_type(dtype).bits <= 8) else None
        )

    def encoding(self, member: str) -> NarrowFormat | None:
        """The last narrow form that it has been through."""
        for node in reversed(self.chain[member]):
            if node.op_type == "QuantizeLinear":
                return scaled_encoding(self.after, node.output[0], Scaling.following(node, 0))
            if self._loses(node):
                return NarrowFormat(self.after.dtype(node.output[0]), is_dynamic=node.op_type != "Cast")
        if self.is_real_typed(root := self.root[member]):
            return None
        scaling = self.scaling(root)
        return scaled_encoding(self.after, root, scaling) if scaling else NarrowFormat(self.after.dtype(root))

    def _loses(self, node: NodeProto) -> bool:
        if node.op_type == "Cast":
            return is_narrower(self.after.dtype(node.output[0]), self.after.dtype(node.input[0]))
        return node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear")

    def _is_conversion(self, node: NodeProto) -> bool:
        """Whether the tool added it. A conversion that `before` has too is an ordinary node."""
        if node.op_type not in _CONVERSIONS or not self.after.variables.isdisjoint(node.input[1:]):
            return False
        if node.op_type == "Cast" and not all(is_float(self.after.dtype(x)) for x in (*node.input, *node.output)):
            return False
        if (twin := self._named.get(node.name)) is None:
            twin = self.before.producer(node.output[0])
            twin = None if twin and twin.name in self._names_after else twin
        return twin is None or twin.op_type != node.op_type

    def _match(self) -> None:
        before, after = self.before, self.after
        for role, new, old in (("inputs", after.inputs, before.inputs), ("outputs", after.outputs, before.outputs)):
            if odd := set(new) - set(old) if role == "inputs" else set(new) ^ set(old):
                raise WorkbenchError(f"the two models must have the same {role}, but only one has {min(odd)!r}")
        for name in (*after.inputs, *after.outputs):
            if name in self.root and not self._pair(self.root[name], name):
                types = f"it is {before.dtype(name)} in one and {after.dtype(name)} in the other"
                raise WorkbenchError(f"cannot tell what {name!r} of `after` stands for in `before`: {types}")
        for root, members in self.members.items():
            names = {*members, root.removesuffix("_quantized")} & before.variables
            for name in sorted(names, key=lambda each: before.place.get(each, -1), reverse=True):
                self._pair(root, name)
        for node in self.cores:
            if (twin := self._named.get(node.name)) and twin.op_type == node.op_type:
                for root, name in zip(outputs_of(node), outputs_of(twin), strict=False):
                    self._pair(root, name)
        for root in list(self.original):
            self._absorb_activation(root)

    def _pair(self, root: str, name: str) -> bool:
        if root in self.original or name in self.carrier or name not in self.before.variables:
            return self.original.get(root) == name
        old, new = self.before.dtype(name), self.after.dtype(root)
        if old != new and not (is_float(old) and (is_float(new) or self.scaling(root))):
            return False
        self.original[root], self.carrier[name] = name, root
        return True

    def _absorb_activation(self, root: str) -> None:
        """In QOperator form, a node keeps its own output's name but holds that of the Relu that followed it."""
        name = self.original[root]
        readers = self.before.readers[name]
        if len(readers) != 1 or readers[0].op_type not in _ABSORBED or readers[0].output[0] in self.carrier:
            return
        is_there = any(
            each.op_type in _ABSORBED for member in self.members[root] for each in self.after.readers[member]
        )
        if not is_there and name in self.before.place and name not in self.before.outputs:
            del self.original[root], self.carrier[name]
            self._pair(root, readers[0].output[0])
            self._absorb_activation(root)

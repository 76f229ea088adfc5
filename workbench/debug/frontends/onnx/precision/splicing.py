"""Writing a model that takes some groups from `before` and the others from `after`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx import ModelProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto, helper

from workbench.debug.frontends.onnx.precision.carriers import Carriers
from workbench.debug.frontends.onnx.precision.graph import IndexedGraph, outputs_of
from workbench.debug.frontends.onnx.precision.groups import PairedNodes, real_member
from workbench.debug.frontends.onnx.stored_model import StoredModel
from workbench.debug.snapshot import Snapshot
from workbench.formats.onnx import from_onnx
from workbench.formats.onnx.functions import opsets_of
from workbench.formats.onnx.graphs import defined_names, nested_nodes, subgraphs, used_names
from workbench.formats.onnx.types import ELEMENT_CODES
from workbench.ir import Constant, IRModule

_FIRST_WITH_CONSTANTS = 4  # Before this IR version, every initializer had to be an input too.


class SplicedModel(NamedTuple):
    outline: ModelProto
    weights: Mapping[str, Constant]
    """The data of its large initializers by name. It is shared with the two models, and `outline` lacks it."""

    def imported(self) -> IRModule:
        return from_onnx(self.outline, weights={name: each.data for name, each in self.weights.items()})

    def snapshot(self) -> Snapshot:
        graph = self.outline.graph
        weights = {
            at: self.weights[each.name] for at, each in enumerate(graph.initializer) if each.name in self.weights
        }
        stored = StoredModel(self.outline.SerializeToString(), list(weights), list(weights.values()))
        return Snapshot(self.imported(), stored, name=graph.name)


@dataclass
class _Written:
    """What has been written so far, each under the name that it was given."""

    members: dict[str, str] = field(default_factory=dict)
    """Values of `after`."""
    decoded: dict[str, str] = field(default_factory=dict)
    """Values of `before`, as lowered groups give them."""


def splice(carriers: Carriers, groups: Sequence[PairedNodes], kept: Collection[PairedNodes]) -> SplicedModel:
    """`after` with the `kept` groups put back. Neighbours among them are joined directly, with no conversion."""
    after, writer = carriers.after, _Splicer(carriers, groups)
    written = _Written({name: name for name in after.inputs})
    for group in groups:
        if group in kept:
            writer.write_exact(group, written)
        else:
            writer.write_lowered(group, written)
    for each in after.model.graph.input:  # A default stays, even if nothing reads it now.
        writer.member(each.name, written)
    writer.give_outputs({name: writer.operand(name, written) for name in after.outputs})
    return writer.model(after.model.graph.input, after.model.graph.output)


def side_by_side(
    carriers: Carriers, groups: Sequence[PairedNodes], names: Sequence[str]
) -> tuple[SplicedModel, list[tuple[PairedNodes | None, str]]]:
    """All of `before`, and beside it each lowered group, which reads exact values and is read by none.

    Its outputs are each group's results, and then these values of `before`. The list says which is which.
    """
    before, writer = carriers.before, _Splicer(carriers, groups)
    writer.exact.update((name, name) for name in before.inputs)
    outputs: dict[tuple[PairedNodes | None, str], str] = {}
    for group in groups:
        if group.is_lowered:
            written = _Written()
            writer.write_lowered(group, written)
            outputs.update(((group, name), writer.real(name, written)) for name in group.results)
        writer.write_exact(group, _Written())
    outputs.update(((None, name), writer.real(name, _Written())) for name in names)
    inputs = [each for each in before.model.graph.input if each.name in before.inputs]
    spliced = writer.model(inputs, [ValueInfoProto(name=name) for name in outputs.values()])
    for each in before.model.graph.value_info:  # Only these can type an operator that nobody defines.
        if each.name in writer.exact:
            spliced.outline.graph.value_info.append(helper.make_value_info(writer.exact[each.name], each.type))
    return spliced, list(outputs)


class _Splicer:
    def __init__(self, carriers: Carriers, groups: Sequence[PairedNodes]) -> None:
        self._carriers, self._before, self._after = carriers, carriers.before, carriers.after
        self._results = {name: real_member(carriers, name) for name in self._after.inputs}
        self._results.update(item for group in groups for item in group.results.items())
        self.exact: dict[str, str] = {}
        """The values of `before` that have been written as it has them."""
        self._constants: dict[str, str] = {}
        self._nodes: list[NodeProto] = []
        self._stored: list[tuple[str, TensorProto | SparseTensorProto]] = []
        self._held: dict[str, Constant] = {}
        graphs = [self._before.model.graph, self._after.model.graph]
        inner = (each for graph in graphs for node in nested_nodes(graph.node) for each in subgraphs(node))
        self._taken = {*self._before.inputs, *self._after.outputs, *(x for each in inner for x in defined_names(each))}
        self._names_after = set(defined_names(self._after.model.graph))

    def write_exact(self, group: PairedNodes, written: _Written) -> None:
        for node in group.before:
            self._copy(node, lambda name: self.real(name, written), self.exact, self._exact_name)

    def write_lowered(self, group: PairedNodes, written: _Written) -> None:
        read = self.member if group.is_lowered else self.operand
        for node in group.after:
            self._copy(node, lambda name: read(name, written), written.members, self._claim)

    def real(self, name: str, written: _Written) -> str:
        """A value of `before`, in the type that it has there."""
        if name not in self._before.variables:
            self._write_constant(self._before, name, self.exact, self._exact_name)
        if name in self.exact:
            return self.exact[name]
        if name not in written.decoded:
            root, result = self._carriers.carrier[name], self._results[name]
            source = self.member(result or root, written)
            written.decoded[name] = source if result else self._convert(source, root, is_encoding=False)
        return written.decoded[name]

    def operand(self, name: str, written: _Written) -> str:
        """A value of `after` for a reader that is not lowered, so that it is rounded only if its producer is."""
        original = self._original(name)
        is_exact = original in self.exact and self._carriers.is_real_typed(name)
        return self.exact[original] if is_exact else self.member(name, written)

    def member(self, name: str, written: _Written) -> str:
        """A value of `after`, with the conversions that lead to it."""
        carriers, original = self._carriers, self._original(name)
        if name not in self._after.variables:
            self._write_constant(self._after, name, self._constants, self._claim)
            return self._constants[name]
        if name not in written.members:
            if original in self.exact and carriers.is_plain(name):
                return self.exact[original]
            if chain := carriers.chain[name]:
                self._copy(chain[-1], lambda each: self.member(each, written), written.members, self._claim)
            else:
                written.members[name] = self._convert(self.exact[original], name, is_encoding=True)
        return written.members[name]

    def give_outputs(self, sources: Mapping[str, str]) -> None:
        made, renamed = {name for node in self._nodes for name in node.output}, dict[str, str]()
        for name, source in sources.items():
            if source in made and source not in renamed:
                renamed[source] = name
            elif source != name:
                self._nodes.append(helper.make_node("Identity", [source], [name]))
        for node in self._nodes:
            _rename_reads(node, renamed)
            node.output[:] = [renamed.get(name, name) for name in node.output]

    def model(self, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]) -> SplicedModel:
        old, new = self._before.model, self._after.model
        model = ModelProto(**{key.name: value for key, value in new.ListFields() if key.name != "graph"})
        model.ir_version = max(old.ir_version, new.ir_version, _FIRST_WITH_CONSTANTS)
        model.opset_import.extend(each for each in old.opset_import if each.domain not in {"ai.onnx", *opsets_of(new)})
        model.functions.extend(each for each in old.functions if each not in new.functions)
        graph = model.graph
        graph.name, graph.doc_string = new.graph.name, new.graph.doc_string
        graph.input.extend(inputs)
        graph.output.extend(outputs)
        graph.node.extend(self._nodes)
        names: set[str] = set()
        for node in graph.node:
            while node.name in names:
                node.name += "_"
            names.update(filter(None, [node.name]))
        for name, tensor in self._stored:
            if isinstance(tensor, TensorProto):
                graph.initializer.append(tensor)
                graph.initializer[-1].name = name
            else:
                graph.sparse_initializer.append(tensor)
                graph.sparse_initializer[-1].values.name = name
        return SplicedModel(model, self._held)

    def _original(self, member: str) -> str:
        return self._carriers.original.get(self._carriers.root.get(member, ""), "")

    def _convert(self, source: str, root: str, is_encoding: bool) -> str:
        """Between the type of a root and that of the value that it stands for."""
        original = self._carriers.original[root]
        dtype = self._after.dtype(root) if is_encoding else self._before.dtype(original)
        name = self._claim(root if is_encoding else f"{original}_{dtype}")
        if scaling := self._carriers.scaling(root):
            inputs = [source, *(self.member(each, _Written()) for each in scaling[:2] if each)]
            op_type = "QuantizeLinear" if is_encoding else "DequantizeLinear"
            domain = scaling.node.domain if scaling.node.op_type == "DequantizeLinear" else ""
            node = helper.make_node(op_type, inputs, [name], None, None, domain, None, **scaling.attributes)
        else:
            node = helper.make_node("Cast", [source], [name], to=ELEMENT_CODES[dtype])
        node.name = f"{name}_{node.op_type}"
        self._nodes.append(node)
        return name

    def _write_constant(
        self, graph: IndexedGraph, constant: str, names: dict[str, str], claim: Callable[[str], str]
    ) -> None:
        for name in () if constant in names else graph.cone([constant]):
            if name in names:
                continue
            if graph is self._before and self._is_shared(name):
                names[name] = self.member(name, _Written())
            elif node := graph.producer(name):
                self._copy(node, names.__getitem__, names, claim)
            else:
                names[name] = claim(name)
                self._stored.append((names[name], graph.stored[name] if name in graph.stored else graph.sparse[name]))
                if name in graph.held:
                    self._held[names[name]] = graph.held[name]

    def _is_shared(self, name: str) -> bool:
        before, after = self._before, self._after
        is_alike = name in before.stored and name in after.stored and before.dtype(name) == after.dtype(name)
        return is_alike and before.signature(name) == after.signature(name)

    def _copy(
        self, node: NodeProto, read: Callable[[str], str], names: dict[str, str], claim: Callable[[str], str]
    ) -> None:
        copy = NodeProto()
        copy.CopyFrom(node)
        _rename_reads(copy, {name: read(name) for name in used_names(node)})
        names.update((name, claim(name)) for name in outputs_of(node))
        copy.output[:] = [name and names[name] for name in node.output]
        self._nodes.append(copy)

    def _exact_name(self, name: str) -> str:
        return self._claim(f"{name}_{self._before.dtype(name) or 'kept'}" if name in self._names_after else name)

    def _claim(self, wanted: str) -> str:
        name, count = wanted, 0
        while name in self._taken or (name != wanted and name in self._names_after):
            name = f"{wanted}_{(count := count + 1)}"
        self._taken.add(name)
        return name


def _rename_reads(node: NodeProto, names: Mapping[str, str]) -> None:
    for each in nested_nodes([node]):
        each.input[:] = [names.get(name, name) for name in each.input]
        for graph in subgraphs(each):
            for output in graph.output:
                output.name = names.get(output.name, output.name)

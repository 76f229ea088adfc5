"""A PyTorch program as a snapshot keeps it. torch is needed only to run it or to give it to a pass."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.debug.frontend import Artefact
from workbench.errors import FormatError
from workbench.ir import Constant, TensorType
from workbench.ir.node import node

if TYPE_CHECKING:
    from workbench.debug.snapshot import Snapshot
    from workbench.formats.torch.importer import Weights
    from workbench.formats.torch.program import FxProgram


@node("workbench.StoredGraph")
class StoredGraph(Artefact):
    graph: str | None
    """As JSON. None if it calls Python that is no operator, so that a saved trace has only our module of it."""
    tensors: Mapping[str, Constant]
    inputs: Mapping[str, TensorType]
    written_inputs: Sequence[str] = ()
    written_buffers: Mapping[str, Constant] | None = None
    """With their first values. The last values of both kinds end the module's results."""

    frontend = "PyTorch"

    @classmethod
    def of(cls, program: "FxProgram", weights: "Weights", writes: Mapping[str, Constant | None]) -> "StoredGraph":
        from workbench.formats.torch.eager import named_tensors
        from workbench.formats.torch.encoding import Unencodable, encode_graph
        from workbench.formats.torch.importer import weight_constant

        try:
            document = encode_graph(program.module)
            document["placeholders"] = [[each.name, each.value, each.is_number] for each in program.placeholders]
            document["sizes"] = dict(program.sizes)
            tensors = {name: weight_constant(t, name, weights) for name, t in named_tensors(program.module).items()}
            graph = json.dumps(document)
        except (Unencodable, FormatError):
            graph, tensors = None, {}
        buffers = {name: first for name, first in writes.items() if first}
        stored = cls(graph, tensors, program.inputs, [name for name in writes if name not in buffers], buffers)
        vars(stored).update(program=program, weights=weights)
        return stored

    @property
    def buffers(self) -> Mapping[str, Constant]:
        return self.written_buffers or {}

    @cached_property
    def weights(self) -> "Weights":
        return {}

    @cached_property
    def program(self) -> "FxProgram | None":
        """None if it came from a saved trace and cannot be made again here."""
        try:
            from workbench.formats.torch.encoding import decode_graph
            from workbench.formats.torch.program import FxProgram, Placeholder, SizeRange
            from workbench.formats.torch.tensors import tensor_of

            document = json.loads(self.graph or "")
            module = decode_graph(document, {name: tensor_of(each.data) for name, each in self.tensors.items()})
            placeholders = [Placeholder(name, self.inputs.get(name), *rest) for name, *rest in document["placeholders"]]
            sizes = {name: SizeRange(*each) for name, each in document["sizes"].items()}
            return FxProgram(module, placeholders, sizes).annotate()
        except Exception:  # torch or a custom operator is missing, or the graph is refused. The module still serves.
            return None


def stored_graph(snapshot: "Snapshot") -> StoredGraph:
    assert isinstance(snapshot.artefact, StoredGraph)
    return snapshot.artefact

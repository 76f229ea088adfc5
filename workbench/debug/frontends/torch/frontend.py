"""PyTorch behind the debugger's seam. torch itself is imported only once a program is at hand."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from workbench.debug.frontend import Convention, Cutter, Frontend, NativeRun, Outcome, Subject, Write
from workbench.debug.frontends.torch.inductor import inductor
from workbench.debug.frontends.torch.passes import fx_pass, program_of
from workbench.debug.frontends.torch.stored_graph import stored_graph
from workbench.debug.reduction.cutting import shrink_by_values
from workbench.debug.reduction.repro import Script
from workbench.debug.reduction.search import Case, Search
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.verdict import Verdict
from workbench.debug.weights import WeightPool
from workbench.errors import WorkbenchError
from workbench.extras import import_extra
from workbench.formats.torch import PT2_EXTENSION
from workbench.interpreter.values import Value
from workbench.ir import Expr, IRModule
from workbench.transform import Pass

if TYPE_CHECKING:
    from workbench.debug.accuracy.pairing import Pairing


class TorchFrontend(Frontend):
    name = "PyTorch"
    suffixes = (PT2_EXTENSION,)
    runtime = "eager PyTorch"
    optimizers: ClassVar = {"inductor": inductor}

    def recognises(self, subject: Subject) -> bool:
        if isinstance(subject, Path):
            return subject.suffix.lower() in self.suffixes
        torch, ours = sys.modules.get("torch"), sys.modules.get("workbench.formats.torch.program")
        if torch is None:
            return False
        return isinstance(subject, (torch.nn.Module, torch.export.ExportedProgram, *([ours.FxProgram] if ours else ())))

    def open(self, subject: Subject, pool: WeightPool, previous: Snapshot | None) -> Snapshot:
        import_extra("torch", "torch")
        from workbench.debug.frontends.torch.versions import open_program

        return open_program(subject, previous)

    def with_example(self, subject: Subject, inputs: Any) -> Subject:
        if not isinstance(subject, getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", ())):
            return subject
        from workbench.debug.frontends.torch.versions import on_example

        return on_example(subject, inputs)

    def export(self, module: IRModule) -> Subject:
        raise WorkbenchError("a pass on fx graphs needs a PyTorch program, and must come before passes of other kinds")

    def as_pass(self, function: Callable[..., Any]) -> Pass:
        return fx_pass(function)

    def restore(self, snapshot: Snapshot) -> Any:
        from workbench.debug.frontends.torch.versions import writable_copy

        return writable_copy(program_of(snapshot))

    def convention(self, snapshot: Snapshot) -> Convention:
        stored = stored_graph(snapshot)
        inputs, buffers = list(stored.inputs), stored.buffers
        writes = [Write(place, place) for place in map(inputs.index, stored.written_inputs)]
        writes += [Write(name, first) for name, first in buffers.items()]
        outputs = snapshot.module.attrs.get("output_names", ()) if writes else ()
        return Convention(inputs, outputs, list(buffers), writes=writes)

    def with_defaults_as_inputs(self, snapshot: Snapshot, names: Collection[str]) -> tuple[Snapshot, dict[str, Value]]:
        """A buffer that is written holds other values at the next call, so it is tested as an input."""
        stored, old = stored_graph(snapshot), snapshot.convention
        chosen = {name: first for name, first in stored.buffers.items() if name in names}
        if stored.program is None or snapshot.is_stand_in:
            return snapshot, {}
        from workbench.formats.torch.importer import import_program

        opened = Snapshot(import_program(stored.program, stored.weights, chosen).module, stored)
        inputs = [*old.inputs, *chosen]
        writes = [
            each._replace(first=inputs.index(each.place)) if each.place in chosen else each for each in old.writes
        ]
        opened.convention = replace(old, inputs=inputs, defaults=(), writes=writes)
        return opened, {name: first.data for name, first in chosen.items()}

    def example(self, snapshot: Snapshot) -> Mapping[str, Value] | None:
        program = vars(stored_graph(snapshot)).get("program")  # A saved trace keeps the example with its inputs.
        return program and program.example

    def complaint(self, snapshot: Snapshot) -> str | None:
        program = stored_graph(snapshot).program
        return program.complaint if program else None

    def run(self, snapshot: Snapshot, inputs: Mapping[str, Value] | None) -> NativeRun:
        stored = stored_graph(snapshot)
        if stored.program is None:
            return NativeRun(Outcome.NO_RUNTIME)
        from workbench.debug.frontends.torch.versions import run_eagerly

        return run_eagerly(stored, stored.program, inputs, is_imported=not snapshot.is_stand_in)

    def pair_precisions(self, before: Snapshot, after: Snapshot) -> "Pairing":
        program_of(before)
        from workbench.debug.frontends.torch.precision.pairing import FxPairing

        return FxPairing(before, after)

    def random_program(self, seed: int) -> Subject:
        import_extra("torch", "torch")
        from workbench.debug.frontends.torch.programs import random_program

        return random_program(seed)

    def count_nodes(self, snapshot: Snapshot) -> int:
        if (program := stored_graph(snapshot).program) is None:
            return super().count_nodes(snapshot)
        return sum(node.op.startswith("call") for node in program.module.graph.nodes)

    def shrink(self, search: Search, suspects: Sequence[Expr]) -> None:
        from workbench.debug.frontends.torch.shrinking import shrink

        shrink(search, {origin for node in suspects for origin in node.origin})

    def shrink_pair(self, search: Search, verdict: Verdict) -> None:
        program_of(search.case.first)
        shrink_by_values(search, verdict)

    def cutter(self, snapshot: Snapshot, inputs: Mapping[str, Value]) -> Cutter | None:
        if stored_graph(snapshot).program is None:
            return None
        from workbench.debug.frontends.torch.shrinking import FxCutter, RecordedGraph

        graph = RecordedGraph.of(snapshot, dict(inputs))
        return FxCutter(graph) if graph else None

    def save(self, snapshot: Snapshot, path: Path) -> None:
        program = program_of(snapshot)
        from workbench.debug.frontends.torch.versions import save_program

        save_program(program, path)

    def script(self, case: Case, verdict: Verdict) -> Script | None:
        from workbench.debug.frontends.torch.script import torch_script

        return torch_script(case, verdict)

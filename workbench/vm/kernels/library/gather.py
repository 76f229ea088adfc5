"""Loads at computed offsets, behind every operator that indexes."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from workbench.vm.kernels.codegen.builder import KernelBuilder
from workbench.vm.kernels.codegen.values import SCALAR
from workbench.vm.kernels.library.elementwise import extent_words, formula_lanes
from workbench.vm.kernels.schedule import LaunchSchedule
from workbench.vm.kernels.sinks import Access, Cursor, Sink, SinkLayout, view_words
from workbench.vm.kernels.views import View


@dataclass(frozen=True)
class Gather:
    rank: int
    lanes: int
    accesses: tuple[Access, ...]
    sink: SinkLayout

    def emit(self, code: KernelBuilder) -> None:
        data, offsets = Cursor.open(code, "source", [self.sink.formula.inputs[0], "int64"], self.accesses)
        writer = self.sink.open(code)
        extents = [code.integer(f"extent{axis}") for axis in range(self.rank)]
        ranges = [code.share(extents[0]), *((code.index(0), extent) for extent in extents[1:])]
        with ExitStack() as loops:
            for axis, bounds in enumerate(ranges[:-1]):
                index = loops.enter_context(code.loop(*bounds))
                data, offsets, writer = data.moved(axis, index), offsets.moved(axis, index), writer.moved(axis, index)
            for column, lanes in code.sweep(*ranges[-1], self.lanes):
                picked = replace(data, address=data.address + offsets.load(column, SCALAR))
                writer.write(column, picked.load(column, lanes), lanes)


def gather(schedule: LaunchSchedule, data: View, offsets: View, sink: Sink) -> None:
    """Each element comes from `offsets` elements past its place in `data`. The caller has checked the offsets."""
    if sink.output.size == 0:
        return
    sink, sources = sink.coalesced_with([data.broadcast(sink.shape), offsets.broadcast(sink.shape)])
    accesses = tuple(map(Access.of, sources))
    lanes = 1
    if accesses == (Access.DENSE, Access.REPEATED) and sink.layout.vectorises:
        lanes = formula_lanes(schedule, sink.formula)
    words = sink.words | view_words("source", sources) | extent_words(sink.shape)
    cycles = sink.output.size * (3 + sink.formula.cycles) / lanes
    schedule.launch(Gather(len(sink.shape), lanes, accesses, sink.layout), words, cycles)

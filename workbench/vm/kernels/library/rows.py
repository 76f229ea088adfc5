"""Softmax and layer normalisation: several sweeps over each row while it is in cache."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from workbench.vm.kernels.codegen import maths
from workbench.vm.kernels.codegen.builder import KernelBuilder, Variable
from workbench.vm.kernels.codegen.values import ITEMSIZE, Address, Lanes, Value
from workbench.vm.kernels.library import elementwise
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.sinks import Sink, SinkLayout
from workbench.vm.kernels.views import View, ceil_div

Element = Callable[[Value, Lanes], Value]

_SUMMED_AT_ONCE = 4096  # Long rows are summed in stretches, which keeps the rounding error from growing with them.


@dataclass(frozen=True)
class RowKernel:
    kind: str  # "softmax", "log_softmax" or "normalize".
    dtype: str
    lanes: int
    sink: SinkLayout

    def emit(self, code: KernelBuilder) -> None:
        length = code.integer("length")
        with code.loop(*code.share(code.integer("rows"))) as row:
            line = code.pointer("data", self.dtype) + row * length
            result = self._normalize(line) if self.kind == "normalize" else self._softmax(line)
            writer = self.sink.open(code).moved(0, row)
            for column, lanes in code.sweep(0, length, self.lanes):
                writer.write(column, result(column, lanes), lanes)

    def _normalize(self, line: Address) -> Element:
        code = line.code
        count = maths.cast(code.integer("length"), self.dtype)
        mean = self._sum(code, lambda column, lanes: (line + column).load(lanes)) / count

        def squared(column: Value, lanes: Lanes) -> Value:
            centred = (line + column).load(lanes) - mean
            return centred * centred

        scale = 1 / (self._sum(code, squared) / count + code.pointer("epsilon", self.dtype)[0]).intrinsic("sqrt")
        return lambda column, lanes: ((line + column).load(lanes) - mean) * scale

    def _softmax(self, line: Address) -> Element:
        code = line.code
        peak = peak_of(code.integer("length"), self.dtype, self.lanes, lambda at, lanes: (line + at).load(lanes))
        kept = code.pointer("workspace", self.dtype) + code.part * code.integer("workspace_size")

        def exponential(column: Value, lanes: Lanes) -> Value:
            value = maths.exp_of_negative(lanes.select((line + column).load(lanes) - peak, 0))
            (kept + column).store(value, Lanes(lanes.count))
            return value

        total = self._sum(code, exponential)
        if self.kind == "log_softmax":
            logarithm = maths.log(total)
            return lambda column, lanes: (line + column).load(lanes) - peak - logarithm
        scale = 1 / total
        return lambda column, lanes: (kept + column).load(Lanes(lanes.count)) * scale

    def _sum(self, code: KernelBuilder, element: Element) -> Value:
        return sum_of(code.integer("length"), self.dtype, self.lanes, element)


def peak_of(length: Value, dtype: str, width: int, element: Element) -> Value:
    """This maximum may skip a NaN, which reaches every result of a softmax through the sum instead."""
    peaks = Variable(length.code.constant(-math.inf, dtype, width))
    for column, lanes in length.code.sweep(0, length, width):
        peaks.set(peaks.get().at_least(lanes.select(element(column, lanes), -math.inf)))
    return maths.across_lanes(peaks.get(), Value.at_least)


def sum_of(length: Value, dtype: str, width: int, element: Element) -> Value:
    code = length.code
    total = Variable(code.constant(0, dtype))
    with code.loop(0, length, _SUMMED_AT_ONCE) as start:
        sums = Variable(code.constant(0, dtype, width))
        for column, lanes in code.sweep(start, (start + _SUMMED_AT_ONCE).at_most(length), width):
            sums.set(sums.get() + lanes.select(element(column, lanes), 0))
        total.set(total.get() + maths.across_lanes(sums.get(), operator.add))
    return total.get()


def normalize(schedule: LaunchSchedule, kind: str, rows: View, sink: Sink, epsilon: float = 0) -> None:
    """Softmax or normalise dense float32 or float64 rows, into a sink with as many elements."""
    count, length = rows.shape
    lanes = schedule.target.lanes(ITEMSIZE[rows.dtype])
    words: Words = {"data": rows, "rows": count, "length": length}
    if kind == "normalize":
        words["epsilon"] = schedule.table(epsilon, rows.dtype)
    else:
        workspace = schedule.scratch(rows.dtype, [schedule.threads, ceil_div(length, 16) * 16])
        words |= {"workspace": workspace, "workspace_size": workspace.shape[1]}

    def launch(direct: Sink) -> None:
        generator = RowKernel(kind, rows.dtype, lanes, direct.layout)
        schedule.launch(generator, words | direct.words, cycles=rows.size * 20 / lanes)

    elementwise.produce(schedule, sink.taking(rows.dtype), rows.shape, launch)

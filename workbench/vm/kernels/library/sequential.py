"""Kernels whose elements depend on those before them: running totals, scatters, and the listing of nonzeros."""

from dataclasses import dataclass

from workbench.vm.kernels.codegen import arithmetic, maths
from workbench.vm.kernels.codegen.builder import KernelBuilder, Variable
from workbench.vm.kernels.codegen.values import ITEMSIZE
from workbench.vm.kernels.library import elementwise
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.sinks import Access, Cursor, view_words
from workbench.vm.kernels.views import View


def _lanes(schedule: LaunchSchedule, dtype: str, length: int) -> int:
    lanes = min(16, schedule.target.lanes(ITEMSIZE[dtype]))
    return lanes if length >= lanes else 1


@dataclass(frozen=True)
class Running:
    combination: str
    dtype: str
    lanes: int

    def emit(self, code: KernelBuilder) -> None:
        sides = Cursor.open(code, "side", [self.dtype] * 3, [Access.DENSE] * 3)
        with (
            code.loop(*code.share(code.integer("outer"))) as outer,
            code.loop(code.integer("start"), code.integer("stop")) as at,
        ):
            earlier, element, total = (side.moved(0, outer).moved(1, at) for side in sides)
            for column, lanes in code.sweep(0, code.integer("inner"), self.lanes):
                operands = [earlier.load(column, lanes), element.load(column, lanes)]
                total.at(column).store(arithmetic.apply(self.combination, self.dtype, operands), lanes)


def accumulate(schedule: LaunchSchedule, combination: str, data: View, totals: View) -> None:
    """Running totals along the middle of three axes. The last axis must be dense."""
    elementwise.copy(schedule, data.sliced(1, 0, 1), totals.sliced(1, 0, 1))
    outer, length, inner = data.shape
    sides = [totals.sliced(1, 0, -1), data.sliced(1, 1, None), totals.sliced(1, 1, None)]
    words = view_words("side", sides) | {"outer": outer, "inner": inner}
    lanes = _lanes(schedule, data.dtype, inner)
    schedule.launch_in_order(Running(combination, data.dtype, lanes), words, length - 1, 10 * data.size / lanes)


@dataclass(frozen=True)
class Scatter:
    combination: str | None
    dtype: str
    lanes: int

    def emit(self, code: KernelBuilder) -> None:
        length = code.integer("length")
        # Parts divide the columns, so that the updates of one element keep their order.
        columns = code.share(length, granule=64)
        with code.when(columns[0] < columns[1]), code.loop(code.integer("start"), code.integer("stop")) as at:
            row = code.pointer("output", self.dtype) + code.pointer("offsets", "int64")[at]
            for column, lanes in code.sweep(*columns, self.lanes):
                value = (code.pointer("updates", self.dtype) + at * length + column).load(lanes)
                if self.combination:
                    value = arithmetic.apply(self.combination, self.dtype, [(row + column).load(lanes), value])
                (row + column).store(value, lanes)


def scatter(schedule: LaunchSchedule, combination: str | None, offsets: View, updates: View, output: View) -> None:
    """Each row of `updates` goes to its offset in `output`. All are dense, and the caller has checked the offsets."""
    length = updates.size // offsets.size
    words: Words = {"offsets": offsets, "updates": updates, "output": output, "length": length}
    lanes = _lanes(schedule, output.dtype, length)
    generator = Scatter(combination, output.dtype, lanes)
    schedule.launch_in_order(generator, words, offsets.size, 50 * offsets.size + 4 * updates.size / lanes)


@dataclass(frozen=True)
class Nonzeros:
    dtype: str

    def emit(self, code: KernelBuilder) -> None:
        with code.when(code.part.equals(0)):
            progress = code.pointer("progress", "int64")
            found = Variable(progress[0])
            with code.loop(code.integer("start"), code.integer("stop")) as at:
                is_wanted = maths.cast(code.pointer("data", self.dtype)[at], "bool") & (
                    found.get() < code.integer("count")
                )
                (progress + 1 + found.get()).store(at.where(is_wanted, 0))
                found.set(found.get() + maths.cast(is_wanted, "int64"))
            progress.store(found.get())


def nonzeros(schedule: LaunchSchedule, data: View, count: int) -> View:
    """Where in dense data the first `count` nonzeros are, and then zeros if there are fewer."""
    progress = schedule.scratch("int64", [count + 2])  # How many are found, their places, and one to write past them.
    elementwise.copy(schedule, schedule.table(0), progress)
    words: Words = {"data": data, "progress": progress, "count": count}
    schedule.launch_in_order(Nonzeros(data.dtype), words, data.size, 3 * data.size)
    return progress.sliced(0, 1, -1)

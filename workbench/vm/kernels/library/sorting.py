"""A stable sort of rows that keeps only the first `count` of each: short runs by insertion, and then merges.

Elements are sorted as int64 keys, beside their positions. A run that starts at some position is stored from there.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.numerics.dtypes import is_float
from workbench.vm.kernels.codegen import maths
from workbench.vm.kernels.codegen.builder import KernelBuilder, Variable
from workbench.vm.kernels.codegen.values import Address, Value
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.views import View, ceil_div

_SHORT_RUN = 16
_FEW, _LONG_RUN = 128, 2**16  # When few are kept, one comparison rejects nearly every element of a long run.
_LOW_BITS = 2**63 - 1


def _key(value: Value) -> Value:
    """In NumPy's order: the two zeros are equal, and NaN is above all."""
    if not is_float(value.dtype):
        key = maths.cast(value, "int64")
        return key ^ ~_LOW_BITS if value.dtype == "uint64" else key
    wide = maths.cast(value, "float64") + 0.0
    bits = wide.bits_as("int64")
    return (bits ^ ((bits >> 63) & _LOW_BITS)).unless(wide.differs(wide), _LOW_BITS)


def _runs(code: KernelBuilder) -> Iterator[tuple[Value, Value, Value]]:
    """For each run of this part: where it starts in all and in its row, and how much of the row it covers."""
    length, width, across = (code.integer(name) for name in ("length", "width", "runs_across"))
    first, end = code.share(code.integer("stop") - code.integer("start"))
    with code.loop(first + code.integer("start"), end + code.integer("start")) as run:
        position = run % across * width
        yield run / across * length + position, position, (length - position).at_most(width)


def _put(entries: Address, at: Value, key: Value, position: Value) -> None:
    (entries + at * 2).store(key)
    (entries + at * 2 + 1).store(position)


def _precedes(key: Value, entries: Address, place: Variable) -> Value:
    """Whether it belongs before the entry that is before this place."""
    return (place.get() > 0) & (key < entries[(place.get() - 1).at_least(0) * 2])


@dataclass(frozen=True)
class Insertion:
    dtype: str

    def emit(self, code: KernelBuilder) -> None:
        count = code.integer("count")
        for start, position, covered in _runs(code):
            entries = code.pointer("output", "int64") + start * 2
            with code.loop(0, covered) as at:
                key = _key(code.pointer("data", self.dtype)[start + at]) ^ code.integer("inversion")
                place = Variable(at.at_most(count))
                with code.while_(functools.partial(_precedes, key, entries, place)):
                    above = place.get() - 1
                    with code.when(place.get() < count):
                        _put(entries, place.get(), entries[above * 2], entries[above * 2 + 1])
                    place.set(above)
                with code.when(place.get() < count):
                    _put(entries, place.get(), key, position + at)


@dataclass(frozen=True)
class Merge:
    """Makes runs of `width` from runs of half that."""

    def emit(self, code: KernelBuilder) -> None:
        half, count = code.integer("width") / 2, code.integer("count")
        for start, _, covered in _runs(code):
            entries, output = (code.pointer(name, "int64") + start * 2 for name in ("input", "output"))
            left, right = Variable(code.index(0)), Variable(half)
            left_end, right_end = covered.at_most(half), covered.at_most(half + count)
            with code.loop(0, covered.at_most(count)) as at:
                first, second = left.get(), right.get()
                has_second = second < right_end
                is_second = has_second & (
                    (first >= left_end) | (entries[second.where(has_second, 0) * 2] < entries[first * 2])
                )
                taken = second.where(is_second, first)
                _put(output, at, entries[taken * 2], entries[taken * 2 + 1])
                left.set(first + maths.cast(~is_second, "int64"))
                right.set(second + maths.cast(is_second, "int64"))


def order(schedule: LaunchSchedule, rows: View, count: int, is_ascending: bool) -> View:
    """The positions of the first `count` elements of each dense row, once it is sorted."""
    height, length = rows.shape
    width = _LONG_RUN if count <= _FEW else _SHORT_RUN
    output = schedule.scratch("int64", [height, length, 2])
    spare = schedule.scratch("int64", output.shape) if length > width else output
    generator: Insertion | Merge = Insertion(rows.dtype)
    while True:
        across = ceil_div(length, width)
        words: Words = {"data": rows, "input": spare, "output": output, "length": length, "width": width}
        words |= {"runs_across": across, "count": count, "inversion": 0 if is_ascending else -1}
        schedule.launch_in_order(generator, words, height * across, cycles=20 * rows.size)
        if across == 1:
            return output.sliced(1, 0, count).sliced(2, 1, 2).reshaped([height, count])
        generator, width, output, spare = Merge(), 2 * width, spare, output

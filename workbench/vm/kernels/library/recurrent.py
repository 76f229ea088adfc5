"""The time loop of a recurrent layer. The inputs' share of every gate has been computed for all steps beforehand."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from workbench.vm.kernels.codegen import maths
from workbench.vm.kernels.codegen.builder import KernelBuilder
from workbench.vm.kernels.codegen.values import ITEMSIZE, Address, Lanes, Value
from workbench.vm.kernels.library.tile import Bands, Operands, Stream, Tile
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.views import View
from workbench.vm.plan import Status

GATES = {"rnn": 1, "gru": 3, "lstm": 4}

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Relu": lambda x: x.at_least(0),
    "Tanh": maths.tanh,
    "Sigmoid": maths.sigmoid,
    "Softsign": lambda x: x / (x.intrinsic("fabs") + 1),
    "Softplus": lambda x: x.at_least(0) + maths.libm("log1p", maths.exp(-x.intrinsic("fabs"))),
    "LeakyRelu": lambda x, alpha: x.where(x >= 0, x * alpha),
    "ThresholdedRelu": lambda x, alpha: x.where(x > alpha, 0),
    "Elu": lambda x, alpha: x.where(x >= 0, maths.libm("expm1", x) * alpha),
    "Affine": lambda x, alpha, beta: x * alpha + beta,
    "ScaledTanh": lambda x, alpha, beta: maths.tanh(x * beta) * alpha,
    "HardSigmoid": lambda x, alpha, beta: (x * alpha + beta).at_least(0).at_most(1),
}


@dataclass(frozen=True)
class RecurrentCell:
    """The arithmetic of one step. See `workbench.op.recurrent`."""

    kind: str  # A key of `GATES`.
    activations: tuple[tuple[str, tuple[float, ...]], ...]  # Each with its parameters.
    clip: float | None
    variant: bool

    @property
    def resets_first(self) -> bool:
        """Whether the last gate multiplies the state only once the others have scaled it."""
        return self.kind == "gru" and not self.variant

    def activate(self, index: int, gate: Value, is_clipped: bool = True) -> Value:
        if self.clip is not None and is_clipped:
            gate = gate.at_least(-self.clip).at_most(self.clip)
        name, parameters = self.activations[index]
        return _ACTIVATIONS[name](gate, *parameters)

    def advance(self, row: "_GateRow") -> dict[str, Value]:
        """The next state."""
        if self.kind == "rnn":
            return {"hidden": self.activate(0, row.gate(0))}
        if self.kind == "gru":
            update, kept = self.activate(0, row.gate(0)), row.recurring(2)
            kept = kept * self.activate(0, row.gate(1)) if self.variant else kept
            return {"hidden": (1 - update) * self.activate(1, row.incoming(2) + kept) + update * row.load("hidden")}
        cell = row.load("cell")
        enter = self.activate(0, row.gate(0) + row.load("peepholes", 0) * cell)
        forget = 1 - enter if self.variant else self.activate(0, row.gate(2) + row.load("peepholes", 2) * cell)
        cell = forget * cell + enter * self.activate(1, row.gate(3))
        leave = self.activate(0, row.gate(1) + row.load("peepholes", 1) * cell)
        return {"hidden": leave * self.activate(2, cell, is_clipped=False), "cell": cell}


@dataclass(frozen=True)
class _GateRow:
    """One vector of units, of one sequence at one step."""

    places: dict[str, Address]
    column: Value
    lanes: Lanes
    gates: int

    def at(self, name: str, part: int = 0) -> Address:
        return self.places[name] + self.column.code.integer("size") * part + self.column

    def load(self, name: str, part: int = 0) -> Value:
        return self.at(name, part).load(self.lanes)

    def incoming(self, gate: int) -> Value:
        return self.load("incoming", gate) + self.load("bias", gate)

    def recurring(self, gate: int) -> Value:
        return self.load("recurring", gate) + self.load("bias", self.gates + gate)

    def gate(self, gate: int) -> Value:
        return self.incoming(gate) + self.recurring(gate)


@dataclass(frozen=True)
class Recurrent:
    """Each part takes some bands of sequences, in some directions, through a stretch of time."""

    cell: RecurrentCell
    tiles: tuple[Tile, ...]  # For each product with the state. They have one height.

    @property
    def dtype(self) -> str:
        return self.tiles[0].dtype

    def emit(self, code: KernelBuilder) -> None:
        count = code.integer("bands")
        first, end = code.share(code.integer("directions") * count)
        with code.loop(0, code.integer("directions")) as way:
            bands = (first - way * count).at_least(0), (end - way * count).at_most(count)
            with code.when(bands[0] < bands[1]), code.loop(code.integer("start"), code.integer("stop")) as step:
                is_backward = (way + code.integer("is_reversed")).differs(0)
                time = (code.integer("steps") - 1 - step).where(is_backward, step)
                self._multiply(0, "hidden", way, bands, step)
                if self.cell.resets_first:
                    for row, _ in self._rows(way, bands, time):
                        row.at("reset").store(self.cell.activate(0, row.gate(1)) * row.load("hidden"), row.lanes)
                    self._multiply(1, "reset", way, bands, step)
                for row, length in self._rows(way, bands, time):
                    state = self.cell.advance(row)
                    for name, value in state.items():
                        row.at(name).store(value.where(time < length, row.load(name)), row.lanes)
                    row.at("outputs").store(state["hidden"].where(time < length, 0), row.lanes)

    def _state(self, name: str, way: Value, sequence: Value) -> Address:
        code = way.code
        pitch = code.integer("recurring_pitch" if name == "recurring" else "size")
        return code.pointer(name, self.dtype) + (way * code.integer("bands") * self.tiles[0].height + sequence) * pitch

    def _multiply(self, product: int, state: str, way: Value, bands: tuple[Value, Value], step: Value) -> None:
        code, tile = way.code, self.tiles[product]
        size, count, streams = code.integer("size"), code.integer(f"panel_count{product}"), tile.streams(code.target)
        panels = code.pointer(f"panels{product}", tile.operands.stored) + way * count * size * tile.width
        turns = (count + (streams - 1)) / streams
        with code.loop(0, turns) as turn, code.loop(*bands) as band:
            # Every other step goes backwards, and so begins with the weights that are still in cache.
            at = turn.where((step & 1).equals(0), turns - 1 - turn)
            numbers = [(at + turns * stream).at_most(count - 1) for stream in range(streams)]
            sequences = [band * tile.height + row for row in range(tile.height)]
            rows = [self._state(state, way, sequence) for sequence in sequences]
            work = [Stream(tile.zeros(code, tile.height), rows, panels + each * size * tile.width) for each in numbers]
            tile.accumulate(work, size)
            for number, stream in zip(numbers, work, strict=True):
                for sequence, totals in zip(sequences, stream.sums, strict=True):
                    line = self._state("recurring", way, sequence) + size * 2 * product + number * tile.width
                    for vector, total in enumerate(totals):
                        (line + vector * tile.lanes).store(total.get(), Lanes(tile.lanes))

    def _rows(self, way: Value, bands: tuple[Value, Value], time: Value) -> Iterator[tuple[_GateRow, Value]]:
        """Loop over the vectors of units of these bands, each with the length of its sequence."""
        code, gates, height = way.code, GATES[self.cell.kind], self.tiles[0].height
        size, batch, steps = (code.integer(name) for name in ("size", "batch", "steps"))
        with code.loop(bands[0] * height, (bands[1] * height).at_most(batch)) as sequence:
            length = code.pointer("lengths", "int64")[sequence]
            code.fail_if((length < 0) | (length > steps), Status.INDEX_OUT_OF_RANGE)
            rows = {
                "incoming": ((way * steps + time) * batch + sequence) * gates,
                "outputs": (time * code.integer("directions") + way) * batch + sequence,
                "bias": way * 2 * gates,
                "peepholes": way * 3,
            }
            places = {name: code.pointer(name, self.dtype) + row * size for name, row in rows.items()}
            places |= {name: self._state(name, way, sequence) for name in ("hidden", "cell", "reset", "recurring")}
            for column, lanes in code.sweep(0, size, code.target.lanes(ITEMSIZE[self.dtype])):
                yield _GateRow(places, column, lanes, gates), length


def bands_of(schedule: LaunchSchedule, batch: int, dtype: str, panels: Sequence[View]) -> Bands:
    """How the batch is cut into tiles. The state tensors must have room for whole bands."""
    tallest = min(Operands(dtype, each.dtype).tallest_tile(schedule.target, each.shape[-1]) for each in panels)
    return Bands.of(batch, tallest)


def recur(
    schedule: LaunchSchedule, cell: RecurrentCell, panels: Sequence[View], views: dict[str, View], is_reversed: bool
) -> None:
    """The `panels` are dense (direction, panel, unit, width), and `views` the dense tensors that `_rows` names."""
    (steps, directions, batch, size), dtype = views["outputs"].shape, views["outputs"].dtype
    bands = bands_of(schedule, batch, dtype, panels)
    tiles = tuple(
        Tile.fitting(schedule.target, Operands(dtype, each.dtype), each.shape[-1], bands.height, 1) for each in panels
    )
    pitch = GATES[cell.kind] * size + max(tile.width for tile in tiles)
    words: Words = {
        **views,
        "reset": schedule.scratch(dtype, views["hidden"].shape),
        "recurring": schedule.scratch(dtype, [directions, bands.count * bands.height, pitch]),
        "recurring_pitch": pitch,
        "steps": steps,
        "directions": directions,
        "batch": batch,
        "size": size,
        "bands": bands.count,
        "is_reversed": is_reversed,
    }
    for product, each in enumerate(panels):
        words |= {f"panels{product}": each, f"panel_count{product}": each.shape[1]}
    cycles = steps * batch * (sum(math.prod(each.shape) for each in panels) / 8 + 20 * size)
    schedule.launch_in_order(Recurrent(cell, tiles), words, steps, cycles)

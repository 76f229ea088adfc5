"""Turns panels of blocks of codes into plain panels of floats."""

from dataclasses import dataclass

from workbench.vm.kernels.codegen.builder import KernelBuilder
from workbench.vm.kernels.codegen.values import Lanes
from workbench.vm.kernels.library.encodings import dequantized
from workbench.vm.kernels.library.tile import Operands
from workbench.vm.kernels.schedule import LaunchSchedule, Words
from workbench.vm.kernels.views import View


@dataclass(frozen=True)
class Expansion:
    operands: Operands
    lanes: int
    width: int

    def emit(self, code: KernelBuilder) -> None:
        width, header, group, rows = self.width, self.operands.header, self.operands.group, code.integer("block_rows")
        with code.loop(*code.share(code.integer("blocks"))) as block, code.loop(0, rows) as row:
            for column in range(0, width, self.lanes):
                start = code.pointer("codes", "uint32") + block * (rows + header) * width + column
                output = code.pointer("output", "float32") + (block * rows + row) * group * width + column
                for at, weights in enumerate(
                    dequantized(start + (row + header) * width, start, width, self.lanes, group)
                ):
                    (output + at * width).store(weights, Lanes(self.lanes))


def expand(schedule: LaunchSchedule, codes: View, encoding: str, block: int, output: View) -> None:
    operands, width = Operands("float32", codes.dtype, encoding), codes.shape[-1]
    lanes, blocks = operands.lanes(schedule.target, width), output.size // (block * width)
    words: Words = {"codes": codes, "output": output, "blocks": blocks, "block_rows": block // operands.group}
    schedule.launch(Expansion(operands, lanes, width), words, cycles=2 * output.size / lanes)

"""The processor that kernels are generated for, and the register tile that suits it."""

import functools
import os
from dataclasses import dataclass

from llvmlite import binding

from workbench.errors import ExecutionError


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    is_x86: bool
    converts_half: bool = False
    """Whether it has instructions between float16 and float32."""
    has_vnni: bool = False
    """Whether it adds four products of bytes to a 32-bit sum in one instruction."""

    @property
    def adds_byte_pairs(self) -> bool:
        """Whether it has `pmaddubsw`, which sums two products of bytes, but saturates at sixteen bits."""
        return self.is_x86 and self.vector_bytes >= 32

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    def tile_rows(self, vectors: int, spare: int = 0) -> int:
        """How many rows of accumulators fit beside one row of weights, one broadcast value and `spare` registers."""
        return max(1, min(8, (self.registers - vectors - 1 - spare) // vectors))

    def panel_width(self, columns: int, itemsize: int = 4, spare: int = 0, is_cut_short: bool = False) -> int:
        """The width of the weight panels that multiplies `columns` columns soonest. See `tile_rows` for `spare`.

        The last panel `is_cut_short` if the kernel skips its empty vectors.
        """
        lanes = self.lanes(itemsize)

        def panel_cost(vectors: int, rows: int) -> float:
            loads = (1 + spare) * vectors / rows + 1  # Weights that need a spare register also need widening.
            return vectors + loads / 3

        def cost(vectors: int) -> float:
            rows, (whole, rest) = self.tile_rows(vectors, spare), divmod(-(-columns // lanes), vectors)
            last = rest and panel_cost(rest if is_cut_short else vectors, rows)
            # With fewer than eight sums, each waits for its last addition.
            return whole * panel_cost(vectors, rows) + (last and max(last, 8 / rows))

        return lanes * min(range(1, 6 if self.registers >= 32 else 4), key=cost)


AVX2 = Target("x86-64-v3", "", 32, 16, is_x86=True, converts_half=True)
AVX512 = Target("x86-64-v4", "+avx512vnni", 64, 32, is_x86=True, converts_half=True, has_vnni=True)


def current_target() -> Target:
    """This processor, or the lesser build that the environment variable WORKBENCH_CPU names."""
    return _target(os.environ.get("WORKBENCH_CPU") or "host")


@functools.cache
def _target(build: str) -> Target:
    features = binding.get_host_cpu_features()
    is_arm = binding.get_process_triple().startswith(("aarch64", "arm64"))
    widest = 64 if features.get("avx512vl") else 32 if features.get("avx2") and features.get("fma") else 16
    is_x86, registers = binding.get_process_triple().startswith("x86"), 32 if is_arm or widest == 64 else 16
    has_vnni = bool(features.get("avx512vnni" if widest == 64 else "avxvnni"))
    converts_half = is_arm or bool(features.get("f16c"))
    name = binding.get_host_cpu_name()
    builds = {
        "host": Target(name, features.flatten(), widest, registers, is_x86, converts_half, has_vnni),
        "generic": Target("generic", "", 16, 32 if is_arm else 16, is_x86),
    }
    if widest >= 32:
        builds["avx2"] = AVX2
    if widest == 64 and has_vnni:
        builds["avx512"] = AVX512
    if build not in builds:
        raise ExecutionError(f"WORKBENCH_CPU is {build!r}, but this processor can run only {', '.join(builds)}")
    return builds[build]

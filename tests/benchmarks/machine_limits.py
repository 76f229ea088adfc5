"""The most arithmetic and memory traffic that this machine gives, measured by loops that do nothing else."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from workbench.vm.kernels.codegen import jit
from workbench.vm.kernels.codegen.builder import KernelBuilder, Variable
from workbench.vm.kernels.codegen.values import Lanes
from workbench.vm.kernels.library.encodings import add_dot_products
from workbench.vm.plan import Kernel
from workbench.vm.runtime.memory import aligned_bytes
from workbench.vm.target import current_target

SUMS, STREAMS, STEPS, BYTES = 12, 4, 20_000_000, 512 * 1_000_003


class Limits(NamedTuple):
    """Each in a second."""

    float_operations: float
    integer_operations: float
    bytes_read: float


def multiplying(code, lanes, integers):
    """Two vectors of weights meet six of data, as in a tile."""
    data = code.pointer("data", "int32" if integers else "float32")
    totals = [Variable(code.constant(0, data.dtype, lanes)) for _ in range(SUMS)]
    with code.loop(0, STEPS) as step:
        # Loads slow the loop. But without them, LLVM would lift an integer product that is no VNNI out of it.
        row = data + (step & 1) * lanes if integers and not current_target().has_vnni else data
        weights = [(row + at * lanes).load(Lanes(lanes)) for at in range(2)]
        for at, total in enumerate(totals):
            if at % 2 == 0:  # One at a time, or the sums would not fit AVX2's sixteen registers.
                vector = (row + (2 + at // 2) * lanes).load(Lanes(lanes))
            factors = vector, weights[at % 2], total.get()
            total.set(add_dot_products(*integers, *factors) if integers else factors[0].multiply_add(*factors[1:]))
    return totals


def reading(code, lanes):
    data, length = code.pointer("data", "float32"), code.index(BYTES // 4 // STREAMS) / code.parts
    totals = [Variable(code.constant(0, "float32", lanes)) for _ in range(STREAMS)]
    with code.loop(0, length, lanes) as at:
        for stream, total in enumerate(totals):
            total.set(total.get() + (data + (code.part * STREAMS + stream) * length + at).load(Lanes(lanes)))
    return totals


def best_seconds(emit, data, threads):
    code, kernel = KernelBuilder(current_target()), Kernel("limit")
    for at, total in enumerate(emit(code, current_target().lanes(4))):
        (code.pointer("output", total.get().dtype) + 16 * at).store(total.get(), Lanes(total.get().lanes))
    jit.link({code.source().text: kernel}, current_target())
    run, output = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(kernel.address), np.zeros(16 * SUMS, np.float32)
    words = [np.array([part, threads, data.ctypes.data, output.ctypes.data]) for part in range(threads)]
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(15):
            start = time.perf_counter()
            list(pool.map(run, [each.ctypes.data for each in words]))
            times.append(time.perf_counter() - start)
    return min(times)


def measure(threads):
    target, data = current_target(), aligned_bytes(BYTES)
    data.view(np.float32)[:] = 1
    operations = threads * 2 * STEPS * SUMS * target.lanes(4)
    # The quickest exact product, which without VNNI needs weights of seven bits.
    narrow, group = (("int7", "uint8"), 4) if target.has_vnni or target.adds_byte_pairs else (("int8", "int16"), 2)
    return Limits(
        operations / best_seconds(lambda code, lanes: multiplying(code, lanes, None), data, threads),
        operations * group / best_seconds(lambda code, lanes: multiplying(code, lanes, narrow), data, threads),
        BYTES / best_seconds(reading, data, threads),
    )

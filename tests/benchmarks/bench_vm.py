"""The VM's control flow against CPython, its start-up times, its growth with a program's size, and its memory.

`python -m tests.benchmarks.bench_vm [control] [startup] [growth] [memory]`
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np

import workbench as wb
from tests.vm.programs import FIB, FOLD_LIST, SUM_LOOP, floats, machine
from workbench.ir import Schedule, operands, tensor_types

MIB = 2**20


def seconds(fn):
    start = time.perf_counter()
    fn()
    return time.perf_counter() - start


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def sum_loop(n):
    total = 0
    while n:
        total, n = total + n, n - 1
    return total


def fold_list(n):
    items, total, step = None, 0, lambda a, b: a + b
    while n:
        items, n = (n, items), n - 1
    while items:
        item, items = items
        total = step(total, item)
    return total


def control():
    for text, peer, size in [(FIB, fib, 25), (SUM_LOOP, sum_loop, 10**6), (FOLD_LIST, fold_list, 60_000)]:
        running = machine(text, None)
        assert running.invoke("main", size) == peer(size)
        runs = (lambda: running.invoke("main", size), lambda: peer(size))  # noqa: B023
        ours, theirs = np.min([[seconds(run) for run in runs] for _ in range(20)], axis=0)
        print(f"{peer.__name__}({size:,}): {ours * 1e3:.2f} ms, {theirs / ours:.1f} times CPython's speed")
    running = machine(FIB, None)
    print(
        f"a call that does nothing: {min(seconds(lambda: running.invoke('main', 0)) for _ in range(999)) * 1e6:.0f} µs"
    )


def resnet():
    return wb.testing.with_weights(wb.testing.resnet.get_net()), floats(1, 3, 224, 224)


def edited(activation, width):
    return wb.parse(
        f"""def @main(%x: Tensor[(4, 16), float32], %w: Tensor[({width}, 16), float32]) {{
          nn.softmax({activation}(nn.dense(%x, %w, units=None)) * {width}f) }}"""
    )


def first_results():
    module, image = resnet()
    print(f"ResNet-50 from loaded to first result {seconds(lambda: wb.run(module, [image])):.1f} s; ", end="")
    times = [
        seconds(lambda: wb.run(edited(activation, width), [floats(4, 16), floats(width, 16)]))  # noqa: B023
        for activation, width in [("nn.relu", 10), ("tanh", 10), ("sigmoid", 33), ("erf", 70)]
    ]
    print(f"a small program after an edit {max(times[1:]):.2f} s at worst")


def startup():
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "warm"):
            print(f"{state} cache: ", end="", flush=True)
            command = [sys.executable, "-m", __spec__.name, "first_results"]
            subprocess.run(command, env=os.environ | {"WORKBENCH_CACHE_DIR": cache}, check=True)


def chain_seconds(length, shape, passes):
    body = x = wb.var("x", shape=shape, dtype="float32")
    for _ in range(length):
        body = body + 1.0
    module = wb.analysis.infer_types(wb.Function([x], body))
    return seconds(lambda: machine(module, passes).invoke("main", np.zeros(shape, np.float32)))


def growth():
    for label, shape, passes in [("scalars", (), []), ("tensors", (4,), []), ("tensors, with passes", (4,), None)]:
        _, short, long = (chain_seconds(length, shape, passes) for length in (1000, 10_000, 100_000))
        print(f"compile and run 100,000 calls on {label}: {long:.1f} s, {long / short:.1f} times as long as 10,000")


def live_peak(function):
    """The most bytes that the results of calls hold at once, if each is freed at its last use."""
    steps = [step for step in Schedule(function).body(function).steps if isinstance(step, wb.Call)]
    sizes = {step: sum(each.nbytes for each in tensor_types(step.checked_type)) for step in steps}
    last_user = {operand: step for step in steps for operand in operands(step)}
    live = peak = 0
    for step in steps:
        live += sizes[step]
        peak = max(peak, live)
        live -= sum(sizes.get(operand, 0) for operand in set(operands(step)) if last_user[operand] is step)
    return peak


def memory():
    module, image = resnet()
    executable = wb.vm.compile(module)
    wb.vm.VirtualMachine(executable).invoke("main", image)
    peak = live_peak(executable.program.module["main"])
    tracemalloc.start()
    running = wb.vm.VirtualMachine(executable)
    running.invoke("main", image)
    held, most = tracemalloc.get_traced_memory()
    print(f"ResNet-50 beyond its weights: {most / MIB:.1f} MiB, {most / peak:.2f} times the peak of live tensors")
    for _ in range(1000):
        running.invoke("main", image)
    print(f"growth over 1,000 calls: {tracemalloc.get_traced_memory()[0] - held:,} bytes")
    tracemalloc.stop()


if __name__ == "__main__":
    for name in sys.argv[1:] or ["control", "startup", "growth", "memory"]:
        globals()[name]()

"""A planted fault in a large decoder, found and reduced: `python -m tests.benchmarks.bench_large [GIB ...]`.

The decoder has 12 layers, 4 new tokens and a cache of 8, and its width sets its size. The aim at 2.5 GiB is two minutes
and twice that size in memory. The peer is ONNX Runtime loading the model and running it once.

Time and memory are those of the hunt and all its child processes. Memory is the peak of their summed proportional set
sizes, so that a page of a mapped file counts once. "Own" is the part that is no file's, and cannot be given back.
It needs Linux, twice the largest size in memory to build the model, and that size on the disk.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

import workbench as wb
from tests.benchmarks.networks import HEADS, LAYERS, decoder

GIB = 2**30
SIZES = (0.25, 0.5, 1, 2.5)


def build(folder, size):
    width = HEADS * round(math.sqrt(float(size) * GIB / (LAYERS * 13 * 4)) / HEADS)
    model, inputs = decoder(tokens=4, past=8, width=width)
    onnx.save(model, f"{folder}/model.onnx", save_as_external_data=True, location="model.data")
    np.savez(f"{folder}/inputs.npz", **inputs)


def hunt(folder):
    nodes = onnx.load(f"{folder}/model.onnx", load_external_data=False).graph.node
    target = [node.output[0] for node in nodes if node.op_type == "Softmax"][7]

    def wrong_axis(model):
        for node in model.graph.node:
            if target in node.output:
                node.attribute[0].i = 1

    trace = wb.trace(f"{folder}/model.onnx", wb.onnx_pass(wrong_axis), dict(np.load(f"{folder}/inputs.npz")))
    assert trace.first_bad.verdict.is_confirmed
    wb.reduce(trace).save(f"{folder}/case")
    assert [node.output[0] for node in onnx.load(f"{folder}/case/model.onnx").graph.node] == [target]


def peer(folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(f"{folder}/model.onnx", options).run(None, dict(np.load(f"{folder}/inputs.npz")))


def family(pid):
    children = (
        each for task in Path(f"/proc/{pid}/task").iterdir() for each in (task / "children").read_text().split()
    )
    return [pid, *(each for child in children for each in family(int(child)))]


def command(task, *args):
    return [sys.executable, "-m", __spec__.name, task.__name__, *map(str, args)]


def measured(task, folder):
    """Wall-clock and CPU seconds, and the peaks in GiB of all memory and of its own. Sampled five times a second."""
    start, ticks, peaks = time.perf_counter(), {}, {"Pss:": 0, "Pss_Anon:": 0}
    with subprocess.Popen(command(task, folder)) as process:
        while process.poll() is None:
            with suppress(OSError):  # One of them has just ended.
                pids = family(process.pid)
                rows = [
                    row.split() for pid in pids for row in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
                ]
                peaks = {
                    key: max(peak, sum(int(row[1]) for row in rows if row[0] == key)) for key, peak in peaks.items()
                }
                for pid in pids:
                    ticks[pid] = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
            time.sleep(0.2)
    assert process.returncode == 0
    cpu = sum(ticks.values()) / os.sysconf("SC_CLK_TCK")
    return time.perf_counter() - start, cpu, *(peak * 1024 / GIB for peak in peaks.values())


def main(sizes):
    print("weights    wall     CPU  x peer    memory  x weights       own")
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(command(build, folder, size), check=True)
            weights = Path(folder, "model.data").stat().st_size / GIB
            (wall, cpu, memory, own), peer_cpu = measured(hunt, folder), measured(peer, folder)[1]
        times = f"{wall:4.0f} s  {cpu:4.0f} s  {cpu / peer_cpu:6.1f}"
        print(f"{weights:.2f} GiB {times}  {memory:4.2f} GiB  {memory / weights:9.2f}  {own:4.2f} GiB", flush=True)


if __name__ == "__main__":
    tasks = {each.__name__: each for each in (build, hunt, peer)}
    if sys.argv[1:2] and sys.argv[1] in tasks:
        tasks[sys.argv[1]](*sys.argv[2:])
    else:
        main(sys.argv[1:] or SIZES)

"""Whole models on the VM beside ONNX Runtime and OpenVINO: `python -m tests.benchmarks.bench_models [MODEL ...]`.

Sizes that a model leaves dynamic stay so. A ratio is the faster peer's best time over ours, so above 1 means that we
are faster. A share is the least time that the machine's measured limit allows, over ours. Arithmetic counts the
products as their operators define them, so Winograd can pass 100%. Memory counts each weight, input and result once.
"""

import functools
import importlib.util
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import workbench as wb
from tests.benchmarks import machine_limits
from tests.benchmarks.networks import DOWNLOADED, MODELS, decoder
from workbench.backends.open_vino import _core as openvino_core  # A plain import of OpenVINO sends telemetry.

ROUNDS, THREADS = 6, (1, 2)
PRODUCTS = ("packed.dense", "conv", "matmul", "lstm")
HEADINGS = ("threads", "ours, ms", "ONNX Runtime", "OpenVINO", "ratio", "arithmetic", "memory")


def onnx_runtime(model, inputs, threads):
    import onnxruntime  # After the workbench, which turns its telemetry off.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return functools.partial(session.run, None, inputs)


def open_vino(model, inputs, threads):
    """None if it is not installed, or refuses the model."""
    if not importlib.util.find_spec("openvino"):
        return None
    core, options = openvino_core(), {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    try:
        compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", options)
    except RuntimeError:
        return None
    return functools.partial(compiled.create_infer_request().infer, inputs)


def best_times(*runs):
    """In alternating bursts, each after a pause in which the other side's threads stop spinning."""
    best = [math.inf] * len(runs)
    for _ in range(ROUNDS):
        for index, run in enumerate(runs):
            time.sleep(0.1)
            for _ in range(3 if run else 0):
                start = time.perf_counter()
                run()
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def least_seconds(profile, arrays, limits):
    """By arithmetic, and by memory."""
    arithmetic, weights = 0, set()
    for row in profile.rows:
        if products := [call for call in row.nodes if any(kind in call.op_name for kind in PRODUCTS)]:
            is_integer = getattr(products[0].checked_type, "dtype", None) == "int32"
            arithmetic += row.flops / (limits.integer_operations if is_integer else limits.float_operations)
            weights |= {argument for argument in row.node.args if isinstance(argument, wb.Constant)}
    return arithmetic, sum(array.nbytes for array in [*arrays, *(each.data for each in weights)]) / limits.bytes_read


def ratio(name, model, inputs, executable, threads, limits):
    machine, peer = wb.vm.VirtualMachine(executable, threads=threads), onnx_runtime(model, inputs, threads)
    profile, expected = machine.profile("main", *inputs.values()), peer()
    # Dynamic quantisation turns a difference in the last bit into one of a whole step.
    tolerance = 0.1 if "int8" in name else 1e-3
    for actual, wanted in zip(profile.result if len(expected) > 1 else [profile.result], expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=tolerance * np.abs(wanted).max())
    assert not any(row.is_fallback for row in profile.rows) and not executable.observed_fallbacks
    times = best_times(lambda: machine.invoke("main", *inputs.values()), peer, open_vino(model, inputs, threads))
    shares = [f"{least / times[0]:.0%}" for least in least_seconds(profile, [*inputs.values(), *expected], limits)]
    milliseconds = [f"{each * 1e3:.1f}" if each < math.inf else "-" for each in times]
    show(name, threads, *milliseconds, f"{min(times[1:]) / times[0]:.2f}", *shares)
    return min(times[1:]) / times[0]


def show(name, *cells):
    print(f"{name:15}" + "".join(f"{cell:>13}" for cell in cells), flush=True)


def generation(tokens=40):
    """Each call gets the cache that the one before returned, so no size ever comes again."""
    model, inputs = decoder(1, 256)
    machine, (x, *cache), times = wb.vm.VirtualMachine(wb.vm.compile(wb.from_onnx(model))), inputs.values(), []
    for _ in range(tokens):
        start = time.perf_counter()
        _, *cache = machine.invoke("main", x, *cache)
        times.append(time.perf_counter() - start)
    print(f"decode with a growing cache: {sum(times[:3]):.1f} s for three tokens, then {min(times) * 1e3:.1f} ms each")


def first_result():
    model, inputs = MODELS["resnet50"]()
    module = wb.from_onnx(model)
    start = time.perf_counter()
    wb.run(module, inputs)
    print(f"{time.perf_counter() - start:.1f} s")


def main(names):
    if not importlib.util.find_spec("huggingface_hub"):
        print(f"{', '.join(DOWNLOADED)} are left out, since huggingface_hub is not installed")
        names = [name for name in names if name not in DOWNLOADED]
    limits = {threads: machine_limits.measure(threads) for threads in THREADS}
    for threads, each in limits.items():
        floats, integers, traffic = (figure / 1e9 for figure in each)
        print(
            f"limits on {threads}: {floats:.0f} GFLOP/s, {integers:.0f} G exact int8 operations/s, {traffic:.1f} GB/s"
        )
    show("model", *HEADINGS)
    ratios = {threads: [] for threads in THREADS}
    for name in names:
        model, inputs = MODELS[name]()
        executable = wb.vm.compile(wb.from_onnx(model))
        for threads, found in ratios.items():
            found.append(ratio(name, model, inputs, executable, threads, limits[threads]))
    for threads, found in ratios.items():
        print(f"geometric mean on {threads}: {statistics.geometric_mean(found):.2f}")
    if "decode" in names:
        generation()
    with tempfile.TemporaryDirectory() as cache:
        for state in ("an empty", "a warm") if "resnet50" in names else ():
            print(f"ResNet-50, from loaded to first result, with {state} cache: ", end="", flush=True)
            command = [sys.executable, "-m", __spec__.name, "--first-result"]
            subprocess.run(command, env=os.environ | {"WORKBENCH_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--first-result"]:
        first_result()
    else:
        main(sys.argv[1:] or list(MODELS))

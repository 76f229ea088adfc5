"""The time and the memory that it takes to open a 100 MB model, beside `onnx.load` of the same file."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

LAYERS, WIDTH = 400, 256
# Each measurement is of a new process, once its imports are done. Linux keeps the peak of resident memory.
MEASURE = """
import json, re, sys, time
import onnx, workbench, workbench.formats.onnx

def kilobytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

before, start = kilobytes("VmRSS"), time.perf_counter()
opened = sys.modules[sys.argv[1]].load(sys.argv[2])
print(json.dumps([time.perf_counter() - start, 1024 * (kilobytes("VmHWM") - before)]))
"""


def deep_model():
    """Residual layers over named dimensions, with the shape arithmetic that an exporter writes."""
    rng, nodes, weights, value = np.random.default_rng(0), [], [], "x"
    for layer in range(LAYERS):
        weights.append(numpy_helper.from_array(rng.standard_normal((WIDTH, WIDTH), np.float32), f"weight{layer}"))
        steps = [
            ("Shape", [value]),
            ("MatMul", [value, f"weight{layer}"]),
            ("Reshape", [f"MatMul{layer}", f"Shape{layer}"]),
            ("Relu", [f"Reshape{layer}"]),
            ("Add", [f"Relu{layer}", value]),
        ]
        nodes += [helper.make_node(op, inputs, [f"{op}{layer}"], f"/layer.{layer}/{op}") for op, inputs in steps]
        value = f"Add{layer}"
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", "seq", WIDTH])] for name in ("x", value)
    ]
    return helper.make_model(helper.make_graph(nodes, "deep", *ends, weights))


def measure(package, path):
    runs = [json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, package, path])) for _ in range(3)]
    return np.median(runs, 0)


def main():
    for label, is_external in (("one file", False), ("external data", True)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            onnx.save(deep_model(), path, save_as_external_data=is_external, location="model.onnx.data")
            size = sum(file.stat().st_size for file in path.parent.iterdir())
            (seconds, memory), (peer_seconds, peer_memory) = measure("workbench", path), measure("onnx", path)
        print(
            f"{label}, {size / 1e6:.0f} MB, {5 * LAYERS:,} nodes: "
            f"{seconds:.2f} s and {memory / size:.2f} times its size "
            f"(at most 2 s and 3 times); onnx.load {peer_seconds:.2f} s and {peer_memory / size:.2f} times"
        )


if __name__ == "__main__":
    main()

"""The time and the memory that it takes to open a 100 MB model, beside `onnx.load`, and a 2.5 GiB one."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workbench.formats.onnx.external import refer_to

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


def save_large_model(path, width=1296):
    """The deep model with 2.5 GiB of external weights. They are zeros, which take no room on disk."""
    model, length = deep_model(), 4 * width**2
    for layer, weight in enumerate(model.graph.initializer):
        weight.dims[:] = [width, width]
        weight.ClearField("raw_data")
        refer_to(weight, "large.data", layer * length, length)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[2].dim_value = width
    path.write_bytes(model.SerializeToString())
    with path.with_name("large.data").open("wb") as file:
        return file.truncate(LAYERS * length)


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
    with tempfile.TemporaryDirectory() as folder:
        size = save_large_model(Path(folder) / "large.onnx")
        seconds, memory = measure("workbench", Path(folder) / "large.onnx")
    print(f"mapped, {size / 2**30:.1f} GiB: {seconds:.2f} s and {memory / 2**20:.0f} MiB (at most 2 s and 512 MiB)")


if __name__ == "__main__":
    main()

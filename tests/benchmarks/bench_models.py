"""Whole models on the VM beside ONNX Runtime: `python -m tests.benchmarks.bench_models [MODEL ...]`.

A ratio is ONNX Runtime's best time over ours, so above 1 means that we are faster. The convolutional networks are
the onnx wheel's own, with seeded weights. MiniLM (Xenova/all-MiniLM-L6-v2) needs huggingface_hub.
"""

import importlib.util
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import workbench as wb

MODELS = ["resnet50", "inception_v2", "densenet121", "squeezenet", "shufflenet", "minilm"]
ROUNDS = 8


def seeded_weight(rng, shape, is_scale):
    """Sized so that the input neither fades nor explodes on its way through."""
    noise = rng.uniform(-1, 1, shape)
    lengths = [length for length in shape if length > 1]
    weight = noise * math.sqrt(6 / math.prod(lengths[1:])) if len(lengths) > 1 else is_scale + noise / 10
    return weight.astype(np.float32)


def convolutional_model(name):
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    (data,) = (value for value in graph.input if value.name not in arrays)
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Unsqueeze"}
    positions = {"BatchNormalization": (1, 4), "Mul": (1,)}
    scales = [node.input[at] for node in graph.node for at in positions.get(node.op_type, ())]
    scales = {sources.get(scale, scale) for scale in scales}
    nodes = []
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            arrays[node.output[0]] = seeded_weight(rng, arrays[node.input[0]], node.output[0] in scales)
        else:
            nodes.append(node)
    if nodes[-1].op_type == "Softmax":  # It saturates, and then any two runs agree.
        graph.output[0].name = nodes.pop().input[0]
    initializers = [numpy_helper.from_array(array, key) for key, array in arrays.items()]
    graph = onnx.helper.make_graph(nodes, name, [data], graph.output, initializers)
    shape = [dim.dim_value for dim in data.type.tensor_type.shape.dim]
    inputs = {data.name: rng.standard_normal(shape, dtype=np.float32)}
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=7), inputs


def minilm():
    from huggingface_hub import hf_hub_download

    tokens = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), inputs


def load(name):
    model, inputs = minilm() if name == "minilm" else convolutional_model(name)
    return model, inputs, wb.from_onnx(model, shapes={key: array.shape for key, array in inputs.items()})


def best_times(*runs):
    """In alternating bursts, each after a pause in which the other side's threads stop spinning."""
    best = [math.inf] * len(runs)
    for _ in range(ROUNDS):
        for index, run in enumerate(runs):
            time.sleep(0.1)
            for _ in range(3):
                start = time.perf_counter()
                run()
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def ratio(name, model, inputs, executable, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    peer = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    machine = wb.vm.VirtualMachine(executable, threads=threads)
    (expected,) = peer.run(None, inputs)
    np.testing.assert_allclose(machine.invoke("main", *inputs.values()), expected, atol=1e-3 * np.abs(expected).max())
    ours, theirs = best_times(lambda: machine.invoke("main", *inputs.values()), lambda: peer.run(None, inputs))
    print(f"{name:14}{threads:8}{ours * 1e3:10.1f}{theirs * 1e3:16.1f}{theirs / ours:8.2f}", flush=True)
    return theirs / ours


def first_result():
    _, inputs, module = load("resnet50")
    start = time.perf_counter()
    wb.run(module, inputs)
    print(f"{time.perf_counter() - start:.1f} s")


def main(names):
    if "minilm" in names and not importlib.util.find_spec("huggingface_hub"):
        print("minilm is left out, since huggingface_hub is not installed")
        names = [name for name in names if name != "minilm"]
    print(f"{'model':14}{'threads':>8}{'ours, ms':>10}{'ONNX Runtime':>16}{'ratio':>8}")
    ratios = {1: [], 2: []}
    for name in names:
        model, inputs, module = load(name)
        executable = wb.vm.compile(module)
        for threads, found in ratios.items():
            found.append(ratio(name, model, inputs, executable, threads))
    for threads, found in ratios.items():
        print(f"geometric mean on {threads}: {statistics.geometric_mean(found):.2f}")
    with tempfile.TemporaryDirectory() as cache:
        for state in ("an empty", "a warm"):
            print(f"ResNet-50, from loaded to first result, with {state} cache: ", end="", flush=True)
            environment = os.environ | {"WORKBENCH_CACHE_DIR": cache}
            subprocess.run([sys.executable, __file__, "--first-result"], env=environment, check=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--first-result"]:
        first_result()
    else:
        main(sys.argv[1:] or MODELS)

"""What the debugger costs: every verdict on ResNet-50, a hunt from file to reduced case, and a very large graph.

`python -m tests.benchmarks.bench_debugger [resnet] [executors] [hunt] [large]`
"""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import onnx

import workbench as wb
from tests.debug.programs import residual_net
from workbench.interpreter import Interpreter


@contextmanager
def timed(label):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{label:<58}{time.perf_counter() - wall:7.2f} s ({time.process_time() - cpu:.2f} s of CPU here)")


def resnet():
    module = wb.testing.with_weights(wb.testing.resnet.get_net(num_layers=50))
    with timed("ResNet-50: default pipeline and every verdict (aim: 10 s)"):
        with timed("  the passes alone"):
            trace = wb.trace(module, wb.transform.default_pipeline())
        for step in trace.steps:
            print(f"  {step.name}: {step.verdict.kind}, {step.verdict.reason}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"{'  peak memory (aim: 1 GB)':<58}{peak:7.2f} GiB")


def executors():
    """A verdict runs each whole program once for each set of sizes, so an executor's start-up counts."""
    import onnxruntime  # After the workbench, which turns its telemetry off.

    module = wb.analysis.infer_types(wb.testing.with_weights(wb.testing.resnet.get_net(num_layers=50)))
    inputs, model = wb.testing.random_inputs(module), wb.to_onnx(module).SerializeToString()
    with timed("ResNet-50 to its first result: the interpreter"):
        Interpreter(module).run(inputs)
    with timed("  the VM, with no passes"):
        wb.vm.VirtualMachine(wb.vm.compile(module, passes=[])).invoke("main", *inputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with timed("  ONNX Runtime, with no optimisations"):
        session = onnxruntime.InferenceSession(model, options)
        session.run(None, {session.get_inputs()[0].name: inputs[0]})


def hunt():
    with tempfile.TemporaryDirectory() as folder:
        model = residual_net()
        onnx.save(model, Path(folder, "net.onnx"))
        with timed("onnxoptimizer's fault, from file to saved case (aim: 10 s)"):
            case = wb.reduce(wb.trace(Path(folder, "net.onnx"), wb.optimizers.onnxoptimizer()))
            case.save(folder)
        print(f"  {len(model.graph.node)} nodes became {case.summary}")


def large():
    module = wb.testing.transformer.get_net(num_layers=541)
    [step] = wb.trace(module, wb.transform.FuseOps()).steps
    with timed("20,000 calls: the diff of FuseOps"):
        assert step.diff
    with timed("20,000 calls: the proof of FuseOps"):
        assert step.verdict.kind == "proved"


if __name__ == "__main__":
    parts = {each.__name__: each for each in (resnet, executors, hunt, large)}
    if len(sys.argv) == 2:
        parts[sys.argv[1]]()
    else:  # Each in a process of its own, so that its peak memory and its start-up are its own.
        for name in sys.argv[1:] or parts:
            subprocess.run([sys.executable, "-m", __spec__.name, name], check=True)

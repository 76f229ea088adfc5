"""How placing and partitioning grow with the program, and ResNet-50 split between ONNX Runtime and the VM."""

import time

import numpy as np

import workbench as wb
from tests.benchmarks.networks import load
from workbench.backends import VM, Hybrid, Interpreter, OnnxRuntime, Restricted


def ladder(calls):
    """Two rails that feed each other, so that no region can be found by looking at neighbours alone."""
    left = right = wb.var("x", shape=(4,))
    for _ in range(calls // 4):
        left, right = (left + right) + left, wb.exp(right) * left
    return wb.transform.InferType()(wb.Tuple([left, right]))


def partition_seconds(calls):
    module, best = ladder(calls), np.inf
    for _ in range(3):
        start = time.perf_counter()
        Hybrid([Restricted(Interpreter(), {"add"}), Interpreter()]).partition(module)
        best = min(best, time.perf_counter() - start)
    return best


def split_resnet():
    _, inputs, module = load("resnet50")
    compiled = Hybrid([Restricted(OnnxRuntime(), {"nn.conv2d"}), VM()]).compile(module)
    result, expected = compiled(*inputs.values()), wb.run(module, inputs)
    report = compiled.report(*inputs.values())
    seconds = sum(map(sum, report.seconds.values()))
    print(f"ResNet-50, convolutions on ONNX Runtime: {len(compiled.regions)} regions, {seconds * 1e3:.0f} ms in them,")
    print(f"  {sum(each.bytes for each in report.transfers) / 1e6:.0f} MB transferred,", end=" ")
    print(f"relative difference from the VM alone {np.abs(result - expected).max() / np.abs(expected).max():.1e}")


if __name__ == "__main__":
    small, large = partition_seconds(1000), partition_seconds(10_000)
    print(f"partitioning: 1,000 calls {small:.2f} s, 10,000 calls {large:.2f} s, growth {large / small:.1f}")
    split_resnet()

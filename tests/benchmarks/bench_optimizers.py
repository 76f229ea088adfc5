"""Tracing MiniLM through each outside optimiser: `python -m tests.benchmarks.bench_optimizers [TOOL ...]`.

The peer is one plain run of the same tool on the same model. Times are CPU seconds, of this process and its children.
MiniLM (Xenova/all-MiniLM-L6-v2) needs huggingface_hub.
"""

import sys
from collections import Counter

import psutil

import workbench as wb
from tests.benchmarks.networks import DOWNLOADED
from workbench.debug.frontends.onnx.standalone import entry_points


def cpu_seconds():
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def main(tools):
    print(f"{'tool':14} {'steps':>5} {'one run':>8} {'stepping':>9} {'verdicts':>9} {'total':>6} {'ratio':>6}")
    for tool in tools:
        model, inputs = DOWNLOADED["minilm"]()
        start = cpu_seconds()
        trace = wb.trace(model, getattr(wb.optimizers, tool)(), inputs)
        stepped = cpu_seconds()
        kinds = Counter(step.verdict.kind for step in trace.steps)
        judged = cpu_seconds()
        getattr(entry_points, f"run_{tool}")(model)
        plain, total = cpu_seconds() - judged, judged - start
        times = f"{plain:8.1f} {stepped - start:9.1f} {judged - stepped:9.1f} {total:6.1f} {total / plain:6.0f}"
        print(f"{tool:14} {len(trace.steps):5} {times}  {dict(kinds)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["onnxoptimizer", "onnxruntime", "onnxscript", "onnxslim"])

"""What proofs cost, and how many real steps they settle: every verdict on ResNet-50, and on MiniLM by each optimiser.

`python -m tests.benchmarks.bench_proofs [resnet] [minilm] [OPTIMISER...]`. MiniLM needs huggingface_hub.
"""

import sys
import time
from collections import Counter

import workbench as wb
from tests.benchmarks.networks import minilm
from workbench.debug.prove.composition import RegionProofs

OPTIMIZERS = ["default_pipeline", "onnxoptimizer", "onnxscript", "onnxslim", "onnxruntime"]
proving_seconds = [0.0]


def timed_extend(proofs, partition, extend=RegionProofs.extend):
    start = time.process_time()
    extend(proofs, partition)
    proving_seconds[0] += time.process_time() - start


def report(label, program, tool):
    passes = wb.transform.default_pipeline() if tool == "default_pipeline" else getattr(wb.optimizers, tool)()
    steps = wb.trace(program, passes).steps
    proving_seconds[0], wall, cpu = 0, time.perf_counter(), time.process_time()
    changed = [step for step in steps if step.verdict.kind != "alpha_equal"]
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    kinds = Counter(step.verdict.kind for step in changed)
    regions = Counter(region.kind for step in changed for region in step.verdict.regions)
    print(
        f"{label}, {tool}: {kinds['proved'] + kinds['equivalent']} of {len(changed)} steps proved,"
        f" {regions['proved'] + regions['equivalent']} of {regions.total()} regions; every verdict in {wall:.1f} s"
        f" (aim: 20 s), {cpu:.1f} s of CPU here, of which {proving_seconds[0]:.1f} s in proofs of regions"
    )
    for step in changed:
        if step.verdict.kind not in ("proved", "equivalent"):
            print(f"  {step.name}: {step.verdict.kind}, {step.verdict.reason}")


if __name__ == "__main__":
    RegionProofs.extend = timed_extend
    asked = sys.argv[1:] or ["resnet", "minilm"]
    if "resnet" in asked:
        report("ResNet-50", wb.testing.with_weights(wb.testing.resnet.get_net(num_layers=50)), "default_pipeline")
    if tools := [each for each in OPTIMIZERS if each in asked or "minilm" in asked]:
        model, _ = minilm("model")
        for tool in tools:
            report("MiniLM", model, tool)

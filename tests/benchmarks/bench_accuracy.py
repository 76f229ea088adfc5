"""Ranking and repairing all-MiniLM-L6-v2, against its published int8 file and against a float16 conversion.

The peer is ONNX Runtime's quantisation debugger, which lists each value's error and gives no cause and no repair.
Any other pair is measured by `python -m tests.benchmarks.bench_accuracy BEFORE AFTER DATA TARGET`.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

REPOSITORY, SAMPLES, TOKENS = "Xenova/all-MiniLM-L6-v2", 8, 24
MOST_SECONDS, MOST_BYTES = 60, 2e9


def measure(before, after, data, target):
    """In a process of its own, for the sake of the peak of memory. Says whether it kept within both bounds."""
    import workbench as wb

    start = time.process_time()
    report = wb.accuracy(before, after, data, progress=lambda text: None)
    causes = [node.cause for node in report.ranking]
    seconds, peak = time.process_time() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    worst, estimates = report.ranking[0], sum(node.is_estimate for node in report.ranking)
    print(f"{Path(after).name}: error {report.error:.2g}; {worst.name} costs {worst.cost:.2g} by {causes[0]}")
    print(f"  {len(causes)} nodes ({estimates} estimated) ranked on {report.ranked_samples} samples", end=" ")
    print(f"in {seconds:.1f} s of CPU and {peak / 1e9:.2f} GB", flush=True)
    start = time.process_time()
    repair = report.find_repair(float(target))
    print(f"  target {target}, in {time.process_time() - start:.1f} s: {str(repair).splitlines()[0]}")
    return seconds < MOST_SECONDS and peak < MOST_BYTES


def measure_peer(models, samples, folder):
    from onnxruntime.quantization import qdq_loss_debug

    start, activations = time.process_time(), []
    for model in models:
        qdq_loss_debug.modify_model_output_intermediate_tensors(model, folder / "augmented.onnx")
        activations.append(qdq_loss_debug.collect_activations(str(folder / "augmented.onnx"), iter(samples)))
    for name in activations[0].keys() & activations[1].keys():
        qdq_loss_debug.compute_signal_to_quantization_noice_ratio(*(each[name] for each in activations))
    print(f"ONNX Runtime's qdq_loss_debug lists the int8 errors in {time.process_time() - start:.1f} s of CPU")


def main():
    import onnx
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.float16 import convert_float_to_float16

    before, int8 = (hf_hub_download(REPOSITORY, f"onnx/{name}.onnx") for name in ("model", "model_quantized"))
    words = np.random.default_rng(0).integers(2000, 8000, (SAMPLES, 1, TOKENS))  # Common words.
    words[..., 0], words[..., -1] = 101, 102  # [CLS] and [SEP].
    data = {"input_ids": words, "attention_mask": np.ones_like(words), "token_type_ids": np.zeros_like(words)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "data.npz", **data)
        onnx.save(convert_float_to_float16(onnx.load(before), keep_io_types=True), folder / "float16.onnx")
        command = [sys.executable, "-m", __spec__.name, before]
        statuses = [
            subprocess.run([*command, after, folder / "data.npz", target]).returncode
            for after, target in ((int8, "0.1"), (folder / "float16.onnx", "0.01"))
        ]
        measure_peer([before, int8], [{key: data[key][at] for key in data} for at in range(SAMPLES)], folder)
    if any(statuses):
        sys.exit(f"a ranking failed, or took more than {MOST_SECONDS} s or {MOST_BYTES / 1e9:.0f} GB")


if __name__ == "__main__":
    sys.exit(not measure(*sys.argv[1:])) if sys.argv[1:] else main()

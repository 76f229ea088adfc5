"""distilgpt2 with its real weights, beside eager PyTorch on one thread: `python -m tests.benchmarks.bench_torch`.

It needs the `torch` extra and transformers. A ratio is eager's best time over ours, so above 1 means that we are
faster. Times are of the processor, so that other work on the machine counts for less.
"""

import importlib.util
import math
import time

import numpy as np

import workbench as wb

MODEL, LENGTHS, ROUNDS = "distilbert/distilgpt2", (8, 32, 128), 8


def timed(work):
    start = time.process_time()
    result = work()
    return result, time.process_time() - start


def best_times(*runs):
    best = [math.inf] * len(runs)
    for _ in range(ROUNDS):
        best = [min(seconds, timed(run)[1]) for seconds, run in zip(best, runs, strict=True)]
    return best


def language_model():
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False)

        def forward(self, input_ids):
            return self.model(input_ids).logits

    return Logits().eval()


def compare(model, length, is_dynamic):
    import torch

    tokens = torch.randint(50257, (1, length), generator=torch.Generator().manual_seed(0))
    shapes = [{1: torch.export.Dim.DYNAMIC}] if is_dynamic else None
    program, exporting = timed(lambda: torch.export.export(model, (tokens,), dynamic_shapes=shapes))
    module, importing = timed(lambda: wb.from_torch(program))
    machine = wb.vm.VirtualMachine(wb.vm.compile(module), threads=1)
    runs = (lambda: machine.invoke("main", tokens.numpy()), lambda: model(tokens).numpy())
    with torch.inference_mode():
        found, expected = (run() for run in runs)
        ours, eager = best_times(*runs)
    error = np.abs(found - expected).max() / np.abs(expected).max()
    assert error < 1e-4, error
    label = f"{length}{', symbolic' * is_dynamic}"
    times = f"{ours * 1e3:10.1f}{eager * 1e3:10.1f}{eager / ours:10.2f}"
    print(f"{label:14}{exporting:10.2f}{importing:10.2f}{error:10.1e}{times}")


def main():
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        return print('Skipped. It needs: pip install ".[torch]" transformers')
    import torch

    torch.set_num_threads(1)
    model = language_model()
    headings = ("export, s", "import, s", "error", "ours, ms", "eager, ms", "ratio")
    print(f"{'tokens':14}" + "".join(f"{each:>10}" for each in headings))
    for length in LENGTHS:
        compare(model, length, False)
    compare(model, LENGTHS[1], True)


if __name__ == "__main__":
    main()

"""Each notebook's peak memory and time on one CPU, with an empty kernel cache, against Binder's limits. Linux only.

Memory is the resident size of this process and all that it starts, summed, sampled twenty times a second: the
kernel, Graphviz's and the optimisers' workers, and this process in place of Jupyter's server.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil

from tests.notebooks.running import NAMES, run_notebook

LIMIT_MB = 1500


def resident_megabytes():
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6


def measure(name):
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        os.environ["WORKBENCH_CACHE_DIR"] = str(Path(folder, "cache"))
        start, peak = time.perf_counter(), 0
        run = pool.submit(run_notebook, name, Path(folder))
        while wait([run], timeout=0.05).not_done:
            peak = max(peak, resident_megabytes())
        run.result()
        return peak, time.perf_counter() - start


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print(f"{'notebook':40} {'peak MB':>8} {'seconds':>8}")
    peaks = []
    for name in NAMES:
        peak, seconds = measure(name)
        peaks.append(peak)
        print(f"{name:40} {peak:8.0f} {seconds:8.1f}", flush=True)
    print(f"the largest is {max(peaks) / LIMIT_MB:.0%} of {LIMIT_MB} MB")
    return max(peaks) > LIMIT_MB


if __name__ == "__main__":
    sys.exit(main())

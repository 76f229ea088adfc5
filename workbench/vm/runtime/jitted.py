"""Loading the jitted machine: from the cache, or else by compiling `workbench.vm.native` with numba."""

import ctypes
import functools
import hashlib
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from llvmlite import binding
from tqdm import tqdm

from workbench.errors import ExecutionError
from workbench.ir import DTYPES
from workbench.vm.kernels.codegen import cache, jit
from workbench.vm.kernels.codegen.builder import ENTRY_POINT
from workbench.vm.native import STAGES
from workbench.vm.plan import Kernel
from workbench.vm.target import current_target

Serve = Callable[[int, int, int], int]

_lock = threading.Lock()


def machine_code() -> Serve:
    """`native.dispatch.serve`, which runs without the GIL."""
    with _lock:
        return _load()


@functools.cache
def _load() -> Serve:
    key = _source_key()
    if (text := cache.read(key)) is None:
        text = _compile()
        cache.write(key, text)
    kernel = Kernel("machine")
    jit.link({text.decode(): kernel}, current_target())
    serve = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(kernel.address)
    vars(serve)["owner"] = kernel.owner  # A worker thread may still be in this code while Python shuts down.
    return serve


def _source_key() -> str:
    """numba's own cache would miss an edit to a callee in another file, and unpickles what it finds."""
    folder = Path(__file__).parent.parent
    sources = [folder / "layout.py", folder / "plan.py", *sorted((folder / "native").glob("*.py"))]
    tools = (metadata.version("numba"), binding.llvm_version_info, binding.get_process_triple(), ENTRY_POINT, DTYPES)
    return "m" + hashlib.sha256(b"".join([repr(tools).encode(), *map(Path.read_bytes, sources)])).hexdigest()[:40]


def _compile() -> bytes:
    """Compile in a child process. numba's settings are global, so ours and the user's must be kept apart."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment.update(NUMBA_OPT="0", PYTHONPATH=os.pathsep.join(sys.path))  # `export` optimises it as a whole.
    command = [sys.executable, "-P", "-m", "workbench.vm.native.export", ENTRY_POINT]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        assert process.stdout
        for _ in tqdm(STAGES, "Compiling the virtual machine, once", unit="stage", leave=False):
            process.stdout.readline()
        text = process.stdout.read()
        if process.wait():
            errors.seek(0)
            raise ExecutionError("numba could not compile the machine", detail=errors.read().decode(errors="replace"))
    return text

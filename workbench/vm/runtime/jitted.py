"""Loading the jitted machine: from the cache, or else by compiling `workbench.vm.native` with numba."""

import ctypes
import functools
import hashlib
import threading
from collections.abc import Callable
from importlib import import_module, metadata
from pathlib import Path

from tqdm.auto import tqdm

from workbench.ir import DTYPES
from workbench.vm.kernels.codegen import cache, jit
from workbench.vm.kernels.codegen.builder import ENTRY_POINT
from workbench.vm.plan import Kernel
from workbench.vm.target import current_target

Serve = Callable[[int, int, int], int]

_STAGES = ("intrinsics", "heap", "scalars", "workers", "invoke", "dispatch", "export")
_lock = threading.Lock()


def machine_code() -> Serve:
    """`native.dispatch.serve`, which runs without the GIL."""
    with _lock:
        return _load()


@functools.cache
def _load() -> Serve:
    key = _source_key()
    if (text := cache.read(key)) is None:
        text = _compile().encode()
        cache.write(key, text)
    kernel = Kernel("machine")
    jit.link({text.decode(): kernel}, current_target())
    serve = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(kernel.address)
    vars(serve)["owner"] = kernel.owner  # A worker thread may still be in this code while Python shuts down.
    return serve


def _source_key() -> str:
    """numba's own cache would miss an edit to a callee in another file, and unpickles what it finds."""
    from llvmlite import binding

    folder = Path(__file__).parent.parent
    sources = [folder / "layout.py", folder / "plan.py", *sorted((folder / "native").glob("*.py"))]
    tools = (metadata.version("numba"), binding.llvm_version_info, binding.get_process_triple(), ENTRY_POINT, DTYPES)
    return "m" + hashlib.sha256(b"".join([repr(tools).encode(), *map(Path.read_bytes, sources)])).hexdigest()[:40]


def _compile() -> str:
    with tqdm(total=len(_STAGES) + 1, desc="Compiling the virtual machine, once", leave=False) as progress:
        for stage in _STAGES:
            module = import_module(f"workbench.vm.native.{stage}")
            progress.update()
        text: str = module.standalone_ir(ENTRY_POINT)
    return text

"""Running optimisers and ONNX Runtime in a process of their own, so that a segfault there is an error here."""

from pathlib import Path
from typing import Any

from workbench.child_process import ChildProcess
from workbench.limits import limits

STANDALONE = Path(__file__).parent / "standalone"

# Tools copy a model many times over. With huge pages, each copy takes far fewer page faults.
_worker = ChildProcess(preload=["onnx"], environment={"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"})


def call_script(script: str, name: str, *args: Any) -> Any:
    """Call a function of one of the scripts in `standalone`. Raises `ChildError`."""
    return _worker.call((STANDALONE / f"{script}.py", name), *args, timeout=limits.tool_seconds)

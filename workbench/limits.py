"""Bounds on what a file or a program may ask for. Set one by assignment, or for a while with `override`."""

import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from numbers import Real

import psutil

from workbench.errors import WorkbenchError

MIB, GIB = 2**20, 2**30
_UNITS = {"K": 2**10, "M": MIB, "G": GIB, "T": 2**40}


def _session_memory(setting: str) -> int:
    """JupyterHub, and so Binder, gives a session's share in bytes, or as `2G` or `1.5T`. Zero means no limit."""
    total: int = psutil.virtual_memory().total
    # Kubernetes and Docker write the same as 2Gi and 2gb.
    found = re.fullmatch(r"(.+?)(?:([KMGT])I?)?B?", setting.strip().upper())
    try:
        size = float(found[1]) * _UNITS.get(found[2], 1) if found else 0
    except ValueError:
        warnings.warn(f"MEM_LIMIT={setting} is not a size such as 2G, so it is ignored", stacklevel=2)
        size = 0
    return int(size) if 0 < size < total else total


_MEMORY = _session_memory(os.environ.get("MEM_LIMIT", ""))


@dataclass(slots=True)
class Limits:
    file_bytes: int = min(8 * GIB, _MEMORY // 2)
    """A file that is opened, with its external weights. Opening one takes twice its size in memory."""
    archive_bytes: int = min(16 * GIB, _MEMORY * 2 // 3)
    """The unpacked contents of a `.wbir` archive."""
    nesting: int = 100
    """The depth of a type, a pattern, an attribute value or ONNX subgraphs. Expressions may nest to any depth."""
    tensor_bytes: int = 4 * GIB
    """One tensor made by a running program."""
    memory_bytes: int = min(16 * GIB, _MEMORY * 2 // 3)
    """All that one run holds at a time."""
    call_depth: int = 500_000
    """Calls that have not returned. Tail calls do not count."""
    fold_bytes: int = 64 * MIB
    """How much larger than its arguments a folded constant may be."""
    check_steps: int = 1_000_000
    """Steps of a program that is run on the user's input to check a pass. A generated input gets a hundredth."""
    check_bytes: int = 8 * GIB
    """All the tensors of dynamic shape or in loops that such a run makes. A generated input gets a sixteenth."""
    accuracy_work: int = 48 * GIB
    """Roughly the bytes that runs may move to rank nodes by accuracy, and again to prune a repair."""
    layout_seconds: float = 20
    """The time that Graphviz may take over one picture."""
    tool_seconds: float = 3600
    """The time that one call of an outside optimiser or runtime may take in its own process."""

    def __setattr__(self, name: str, value: float) -> None:
        known = [field.name for field in fields(self)]
        if name not in known:
            raise WorkbenchError(f"there is no limit named {name}; the limits are {', '.join(known)}")
        if not (isinstance(value, Real) and 0 <= value < math.inf):
            raise WorkbenchError(f"the limit {name} must be a number that is finite and not negative, not {value!r}")
        object.__setattr__(self, name, value if name.endswith("_seconds") else int(value))

    @contextmanager
    def override(self, **values: float) -> Iterator[None]:
        """Change some limits until the end of a `with` block."""
        before = {name: getattr(self, name) for name in values if hasattr(self, name)}
        try:
            for name, value in values.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)

    def explain(self, name: str) -> str:
        """The tail of a refusal: which limit, its value, and how to raise it."""
        return f"the limit is {getattr(self, name):,}; set workbench.limits.{name}, or --limit {name}=N, to raise it"


limits = Limits()

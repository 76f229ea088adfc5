"""Bounds on what a file or a program may ask for. Set one by assignment, or for a while with `override`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

import psutil

from workbench.errors import WorkbenchError

__all__ = ["limits"]

MIB, GIB = 2**20, 2**30
# JupyterHub, and so Binder, says how much of its host's memory a session may have.
_MEMORY = int(os.environ.get("MEM_LIMIT") or psutil.virtual_memory().total)


@dataclass(slots=True)
class Limits:
    file_bytes: int = 8 * GIB
    """A file that is opened, with its external weights."""
    archive_bytes: int = 16 * GIB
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
    """Steps of a program that is run on the user's input to check a pass. A made-up input gets a hundredth."""
    check_bytes: int = 8 * GIB
    """All the tensors of dynamic shape or in loops that such a run makes. A made-up input gets a sixteenth."""
    layout_seconds: int = 20
    """The time that Graphviz may take over one picture."""

    @contextmanager
    def override(self, **values: int) -> Iterator[None]:
        """Change some limits until the end of a `with` block."""
        known = [field.name for field in fields(self)]
        if unknown := values.keys() - set(known):
            raise WorkbenchError(f"there is no limit named {min(unknown)}; the limits are {', '.join(known)}")
        before = {name: getattr(self, name) for name in values}
        for name, value in values.items():
            setattr(self, name, value)
        try:
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)

    def explain(self, name: str) -> str:
        """The tail of a refusal: which limit, its value, and how to raise it."""
        return f"the limit is {getattr(self, name):,}; set workbench.limits.{name} to raise it"


limits = Limits()

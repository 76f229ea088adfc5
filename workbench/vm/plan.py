"""The contract between the bytecode compiler and the kernels.

Every kernel has one C signature, `int32 kernel(int64 *words)`, and knows no shape until it is called.
`words[0]` and `words[1]` are the caller's part and the number of parts; a launch's own words follow.
Tensors are dense and row-major. A kernel never allocates, and writes only to its outputs and scratch.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any

from numpy.typing import NDArray

ALIGNMENT = 64  # Of outputs and scratch. Inputs may belong to the caller, so they promise only their item size.


class Status(IntEnum):
    """What a kernel returns."""

    OK = 0
    DIVISION_BY_ZERO = 1
    INDEX_OUT_OF_RANGE = 2


class Space(Enum):
    INPUT = "input"  # The call's tensor arguments, tuples flattened.
    OUTPUT = "output"  # The call's tensor results, tuples flattened.
    SCRATCH = "scratch"  # Uninitialised, and shared by the launches of one plan.
    TABLE = "table"  # The plan's own read-only arrays.


@dataclass(frozen=True)
class Pointer:
    """A word that the machine fills with an address."""

    space: Space
    index: int = 0
    byte_offset: int = 0


@dataclass
class Kernel:
    name: str
    address: int = 0  # The address of its machine code, valid once its planner has linked.
    owner: object = None  # Keeps the machine code alive.


@dataclass(frozen=True)
class Launch:
    """One kernel call. A parallel one is called once for each part, and all end before the next launch starts."""

    kernel: Kernel
    words: tuple[int | Pointer, ...]
    parallel: bool = False
    cycles: int = 0  # Roughly, for all parts together.


@dataclass(frozen=True)
class Plan:
    """How to compute one operator or fused function on arguments of known shapes."""

    name: str
    launches: tuple[Launch, ...] = ()
    scratch_bytes: int = 0
    tables: tuple[NDArray[Any], ...] = ()
    view_of: int | None = None  # The single result is this input's bytes under another shape, with no launch.
    packed_inputs: frozenset[int] = frozenset()  # Large weights that it packs: on each call, unless they are constants.

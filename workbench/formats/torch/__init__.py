"""PyTorch programs: fx graphs as modules of our own operators, and `.pt2` files. torch is loaded on first use."""

from collections.abc import Mapping, Sequence
from typing import Any

from workbench.analysis import specialize
from workbench.extras import import_extra
from workbench.formats.atomic import FilePath
from workbench.ir import IRModule

__all__ = ["from_torch"]

PT2_EXTENSION = ".pt2"


def from_torch(program: Any, args: Sequence[Any] | None = None) -> IRModule:
    """The typed module of an `ExportedProgram`, or of a `torch.nn.Module` with example arguments.

    It shares the program's weights. Its results are the program's, and then the last value of each buffer or input
    that the program writes to.
    """
    import_extra("torch", "torch")
    from workbench.formats.torch.importer import import_program
    from workbench.formats.torch.program import capture

    return import_program(capture(program, args)).module


def load_pt2(
    path: FilePath, dims: Mapping[str, int] | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> IRModule:
    """Open a file from `torch.export.save`. No code in it is run."""
    import_extra("torch", "torch")
    from workbench.formats.torch.importer import import_program
    from workbench.formats.torch.pt2 import read_pt2

    module = import_program(read_pt2(path)).module
    return specialize(module, dims, shapes) if dims or shapes else module

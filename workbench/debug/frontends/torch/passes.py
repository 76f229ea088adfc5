"""Functions on fx graphs, as passes."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from workbench.debug.frontend import NativePass, NotApplicable
from workbench.debug.frontends.torch.stored_graph import stored_graph
from workbench.debug.snapshot import Snapshot
from workbench.errors import PassError
from workbench.extras import import_extra
from workbench.transform import Pass

if TYPE_CHECKING:
    from workbench.formats.torch.program import FxProgram


def program_of(snapshot: Snapshot) -> "FxProgram":
    if (program := stored_graph(snapshot).program) is None:
        import_extra("torch", "torch")
        raise NotApplicable(
            "the saved trace has no usable fx graph, since the graph calls modules, Python or a missing operator"
        )
    if program.complaint:
        raise NotApplicable(f"the fx graph is broken: {program.complaint}")
    return program


class FxPass(NativePass):
    frontend = "PyTorch"
    needs = ("torch",)

    def __init__(self, fn: Callable[[Any], Any], name: str) -> None:
        self.fn, self.name = fn, name

    @property
    def takes_graph(self) -> bool:
        """Whether its annotation asks for the `Graph`, as those of Inductor's custom passes do."""
        with suppress(TypeError, ValueError, StopIteration):
            annotation = next(iter(inspect.signature(self.fn).parameters.values())).annotation
            return str(getattr(annotation, "__name__", annotation)).rpartition(".")[2] == "Graph"
        return False

    def prepare(self, before: Snapshot) -> Callable[[], "FxProgram"]:
        program = program_of(before)
        from workbench.debug.frontends.torch.standalone.apply import apply_pass
        from workbench.debug.frontends.torch.versions import left_by_pass, writable_copy

        copy, fn = writable_copy(program), (lambda module: self.fn(module.graph)) if self.takes_graph else self.fn
        return lambda: left_by_pass(apply_pass(fn, copy), program)

    def as_source(self, expression: Callable[[Any], str]) -> str:
        return f"workbench.fx_pass({expression(self.fn)}, {self.name!r})"


def fx_pass(fn: Callable[[Any], Any], name: str | None = None) -> Pass:
    """Make a pass of a function on a `torch.fx.GraphModule`. It gets a copy of the graph and of the weights.

    It may edit that copy, or return another `GraphModule`, a `PassResult` or an `ExportedProgram`.
    """
    if not callable(fn):
        raise PassError(f"fx_pass takes a function on a GraphModule, not a {type(fn).__name__}")
    name = name or getattr(fn, "__name__", type(fn).__name__)
    if isinstance(fn, type):
        try:
            fn = fn()
        except TypeError as error:
            raise PassError(f"{name} is a class that needs arguments; give fx_pass an instance of it") from error
    return FxPass(fn, str(name))

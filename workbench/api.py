"""`load`, `save` and `run`. Each imports only the layer that it needs, so that `import workbench` stays quick."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from workbench.analysis import specialize
from workbench.errors import WorkbenchError
from workbench.extras import plugin_names
from workbench.interpreter import Interpreter
from workbench.interpreter.arguments import Inputs, order_arguments
from workbench.ir import Expr, IRModule, Program, as_module

if TYPE_CHECKING:
    from workbench.debug import Trace


def load(
    path: str | os.PathLike[str],
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> IRModule:
    """Open Relay text, an ONNX model, a PyTorch `.pt2` file, a `.wbir` archive or TVM's `save_json`.

    It also opens the files of front ends that other packages offer.
    `dims` fixes named dimensions, and `shapes` whole inputs. Either changes only the parameters' types.
    """
    from workbench.formats.files import load_module

    if plugin_names("frontends"):
        from workbench.debug.frontend import as_subject, frontend_for, plugin_frontends
        from workbench.debug.snapshot import Snapshot

        if frontend_for(as_subject(path)) in plugin_frontends():
            module = Snapshot.open(path).module
            return specialize(module, dims, shapes) if dims or shapes else module
    return load_module(path, dims, shapes)


def save(subject: "Program | Trace", path: str | os.PathLike[str]) -> None:
    """Write a module or a trace in the format that the extension names. A failure leaves the old file whole."""
    if isinstance(subject, IRModule | Expr):
        from workbench.formats.files import save_module

        return save_module(as_module(subject), path)
    from workbench.debug import Trace

    if not isinstance(subject, Trace):
        raise WorkbenchError(f"only a module or a trace can be saved, not a {type(subject).__name__}")
    return subject.save(path)


def run(program: Program, inputs: Inputs = (), executor: Literal["vm", "interpreter"] = "vm") -> Any:
    """The result of `main` for these inputs, given by position or as a dict by name."""
    module = as_module(program)
    if executor == "interpreter":
        return Interpreter(module).run(inputs)
    if executor != "vm":
        raise WorkbenchError(f"the executor is 'vm' or 'interpreter', not {executor!r}")
    from workbench import vm

    args = order_arguments([param.name_hint for param in module["main"].params], inputs)
    return vm.VirtualMachine(vm.compile(module)).invoke("main", *args)

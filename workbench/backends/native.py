"""The workbench's own two executors, as backends. Both run every operator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import workbench.interpreter as interpreter
import workbench.vm as vm
from workbench.backends.backend import Backend
from workbench.ir import Call, IRModule
from workbench.transform import Pass


class VM(Backend):
    """The numba VM. `passes` are as for `vm.compile`."""

    name = "vm"
    saved_options = ("threads",)

    def __init__(self, threads: int = 1, passes: Sequence[Pass] | None = None) -> None:
        self.threads, self.passes = threads, passes

    def supports(self, call: Call) -> bool:
        return True

    def compile(self, module: IRModule) -> Callable[..., Any]:
        return partial(vm.VirtualMachine(vm.compile(module, self.passes), threads=self.threads).invoke, "main")


class Interpreter(Backend):
    """The NumPy reference interpreter."""

    name = "interpreter"

    def supports(self, call: Call) -> bool:
        return True

    def compile(self, module: IRModule) -> Callable[..., Any]:
        reference = interpreter.Interpreter(module)
        return lambda *args: reference.run(args)

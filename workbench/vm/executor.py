"""Relay's way to run a program: `create_executor(kind, mod).evaluate(expr)(*args)`."""

from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.interpreter import ConstructorValue, Interpreter
from workbench.ir import Expr, Function, GlobalVar, IRModule, bind, clone
from workbench.vm.executable import compile
from workbench.vm.machine import VirtualMachine


class _TvmArray(np.ndarray[Any, Any]):
    """An array with the methods of TVM's own."""

    def numpy(self) -> np.ndarray[Any, Any]:
        return self.view(np.ndarray)

    asnumpy = numpy


def _wrapped(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_wrapped, value))
    return value if isinstance(value, ConstructorValue) else np.asarray(value).view(_TvmArray)


class Executor:
    """Evaluates expressions that may use the globals and data types of one module."""

    def __init__(self, kind: str, mod: IRModule, params: dict[str, Any]) -> None:
        self._kind, self._module, self._params = kind, mod, params

    def evaluate(self, expr: Expr | None = None) -> Any:
        """A Python function for a function, by default `main`, and the value of any other expression."""
        module = self._module.snapshot()
        subject = expr or GlobalVar("main")
        function = module[subject] if isinstance(subject, GlobalVar) else subject
        is_function = isinstance(function, Function)
        entry = "entry" + "_" * max(map(len, module.functions), default=0)  # `expr` may call the module's `main`.
        module[entry] = bind(clone(function), self._params) if is_function else Function([], function)
        names = [param.name_hint for param in module[entry].params]
        machine = None if self._kind == "debug" else VirtualMachine(compile(module))

        def run(*args: Any, **named: Any) -> Any:
            if set(named) != set(names[len(args) :]):
                raise WorkbenchError(f"the function takes ({', '.join(names)})")
            given = [*args, *(named[name] for name in names[len(args) :])]
            inputs = [each.numpy() if isinstance(each, _TvmArray) else each for each in given]
            return _wrapped(machine.invoke(entry, *inputs) if machine else Interpreter(module).run(inputs, entry))

        return run if is_function else run()


def create_executor(
    kind: str = "debug",
    mod: IRModule | None = None,
    device: object = None,
    target: object = "llvm",
    params: dict[str, Any] | None = None,
) -> Executor:
    """`"debug"` is the interpreter, and the other kinds are the VM. `device` and `target` are always this processor."""
    if kind not in ("debug", "graph", "vm", "aot"):
        raise WorkbenchError(f'the kind of an executor is "debug", "graph", "vm" or "aot", not {kind!r}')
    return Executor(kind, IRModule() if mod is None else mod, params or {})

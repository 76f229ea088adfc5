"""Which operators each backend may take, and the partition that follows. PartitionView is the user interface."""

import threading
from collections.abc import Iterable
from importlib.util import find_spec

from workbench.analysis import infer_types
from workbench.analysis.call_graph import reachable_functions
from workbench.analysis.cost import op_calls
from workbench.backends import VM, Backend, Hybrid, Interpreter, OnnxRuntime, Restricted
from workbench.backends.backend import labelled
from workbench.backends.layout import PartitionedModule
from workbench.backends.stand_in import stand_ins
from workbench.errors import WorkbenchError
from workbench.ir import Call, Fusion, Op, Program


class Assignment:
    """A call goes to the first backend that has its operator ticked and supports it.

    At first, each backend has all that it supports ticked. A `Restricted` one can be given more, up to what the
    backend inside it supports. By default the heavy operators are split from the rest,
    unless the program has TVM's annotations, which then place it.
    """

    def __init__(self, program: Program, backends: Iterable[Backend | str] | None = None) -> None:
        self.module = infer_types(program)
        self.backends = labelled(_default_backends(self.module) if backends is None else backends)
        self.calls: dict[str, list[Call]] = {}
        """By the name of their operator."""
        for name in reachable_functions(self.module, ["main"]):
            for call in op_calls(self.module[name]):
                self.calls.setdefault(str(call.op_name), []).append(call)
        self.possible = {label: self._supported(_unrestricted(each)) for label, each in self.backends.items()}
        self._initial = {label: self._supported(each) for label, each in self.backends.items()}
        self._partitioned: tuple[Hybrid, PartitionedModule] | None = None
        self._lock = threading.Lock()
        self._adopt(self._initial)

    @property
    def layout(self) -> PartitionedModule:
        """The regions and transfers. They are found when first asked for, since that is slow for a large program."""
        with self._lock:
            hybrid = self.hybrid
            if self._partitioned is None or self._partitioned[0] is not hybrid:
                self._partitioned = hybrid, hybrid.partition(self.module)
            return self._partitioned[1]

    def tick(self, label: str, operators: str | Iterable[str], is_ticked: bool = True) -> None:
        """Allow or forbid operators on a backend. If a call would be left with none, nothing changes."""
        names = {operators} if isinstance(operators, str) else set(operators)
        if label not in self.backends:
            raise WorkbenchError(f"there is no backend {label}; there are: {', '.join(self.backends)}")
        for name in sorted(names - (self.possible[label] if is_ticked else self.calls.keys())):
            reason = f"{label} does not support {name}" if name in self.calls else f"the program does not use {name}"
            raise WorkbenchError(reason)
        self._adopt({**self.ticks, label: self.ticks[label] | names if is_ticked else self.ticks[label] - names})

    def _adopt(self, ticks: dict[str, frozenset[str]]) -> None:
        hybrid = Hybrid([self._restricted(label, names) for label, names in ticks.items()])
        for name, calls in self.calls.items():
            if not all(map(hybrid.supports, calls)):
                raise WorkbenchError(f"no backend supports {name}; tried {', '.join(self.backends)}")
        self.hybrid, self.ticks = hybrid, ticks

    def _restricted(self, label: str, names: frozenset[str]) -> Backend:
        given, initial = self.backends[label], self._initial[label]
        # The user's own restriction may tell one call of an operator from another, and stays in force.
        return Restricted(
            _unrestricted(given),
            lambda call: call.op_name in names and (call.op_name not in initial or given.supports(call)),
        )

    def _supported(self, backend: Backend) -> frozenset[str]:
        return frozenset(name for name, calls in self.calls.items() if any(map(backend.supports, calls)))


def _unrestricted(backend: Backend) -> Backend:
    while isinstance(backend, Restricted):
        backend = backend.backend
    return backend


def _default_backends(program: Program) -> list[Backend]:
    def is_heavy(call: Call) -> bool:
        return isinstance(call.op, Op) and call.op.fusion is Fusion.OUT_ELEMENTWISE_FUSABLE

    if annotated := stand_ins(program):
        return [VM(), *annotated]
    if find_spec("onnxruntime"):
        return [Restricted(OnnxRuntime(), is_heavy), VM(), Interpreter()]
    return [Restricted(VM(), is_heavy), Interpreter()]

"""A partitioned module's regions, and the tensors that cross between them."""

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.analysis import op_counts
from workbench.analysis.dataflow import Port
from workbench.backends.backend import Backend
from workbench.backends.host_steps import HostSteps
from workbench.backends.placement import backend_of
from workbench.ir import Call, Dim, Expr, Function, IRModule, TensorType, Type, operands, without_values

HOST = "host"


@dataclass(frozen=True, eq=False)
class BackendRegion:
    """A function that one backend compiles and runs."""

    name: str
    backend: Backend
    function: Function

    @property
    def label(self) -> str:
        """The backend's name, with a number if the list has that name twice."""
        return str(backend_of(self.function))

    @property
    def reason(self) -> str:
        """Why its calls were placed on this backend."""
        return str(self.function.attrs["Reason"])

    def __repr__(self) -> str:
        counts = op_counts(self.function)
        shown = [name if count == 1 else f"{count} × {name}" for name, count in counts.most_common(4)]
        return f"{self.name} on {self.label} ({', '.join(shown)}{', …' if len(counts) > 4 else ''})"


@dataclass(frozen=True)
class Transfer:
    """A tensor that crosses from one backend's label to another's, or to or from `"host"`."""

    source: str
    target: str
    type: Type
    node: Expr | None = None

    @property
    def bytes(self) -> Dim:
        """A formula, if the shape is dynamic."""
        return self.type.nbytes if isinstance(self.type, TensorType) else 0

    def __repr__(self) -> str:
        return f"{self.source} → {self.target}: {self.type}, {self.bytes} bytes"


class PartitionedModule:
    """`module` is the partitioned program. `transfers` has each crossing in its text once, however often it runs."""

    def __init__(self, module: IRModule, backends: Mapping[str, Backend]) -> None:
        self.module = module
        self.regions: list[BackendRegion] = []
        crossings: dict[tuple[Port, str], Transfer] = {}
        for function in module.functions.values():
            flow = HostSteps(function)
            for block, steps in flow.steps.items():
                uses: list[tuple[Expr, str]] = []
                for step in steps:
                    if isinstance(step, Call) and isinstance(step.op, Function) and (label := backend_of(step)):
                        self.regions.append(BackendRegion(f"region {len(self.regions) + 1}", backends[label], step.op))
                        uses += ((arg, label) for arg in step.args)
                    else:
                        uses += ((operand, HOST) for operand in operands(step))
                for used, target in (*uses, (block.result, HOST)):
                    for port in flow.leaves(used):
                        if (source := backend_of(port.source) or HOST) != target and port.fields() is None:
                            crossings[port, target] = Transfer(source, target, without_values(port.type), port.source)
        self.transfers = list(crossings.values())

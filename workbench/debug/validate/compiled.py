"""Running both sides on the VM, for a user's input on which the interpreter would take too long.

They are compiled with no passes, so the VM shares nothing with the step that is being judged.
"""

from collections.abc import Sequence

from workbench.analysis.dataflow import Dataflow
from workbench.errors import ExecutionError, WorkbenchError
from workbench.interpreter.probes import Run
from workbench.interpreter.values import Value
from workbench.ir import Effect, Op


def run_compiled(flow: Dataflow, values: Sequence[Value], fuel: int) -> Run | None:
    """None if the VM cannot run it, or if it has an operator that may draw random numbers."""
    from workbench import vm

    if any(isinstance(each, Op) and each.definition.effect is Effect.EXTERNAL for each in flow.exprs):
        return None
    try:
        machine = vm.VirtualMachine(vm.compile(flow.module, passes=[]), max_fuel=fuel)
        return Run(machine.invoke("main", *values))
    except ExecutionError as error:
        return Run(error=error.with_traceback(None))
    except WorkbenchError:
        return None

"""Deciding how each operator call runs: by a plan made now, by one made as it runs, or in NumPy."""

from collections.abc import Iterable
from typing import Any

from workbench.analysis.cost import op_calls
from workbench.ir import (
    DTYPES,
    Call,
    Constant,
    Function,
    Op,
    TensorType,
    Tuple,
    TupleGetItem,
    Type,
    Var,
    leaf_types,
    post_order,
)
from workbench.limits import limits
from workbench.vm.bytecode import CallSite
from workbench.vm.compiler.draft import is_scalar
from workbench.vm.kernels import Planner, constant_weights, structure_of
from workbench.vm.kernels.operators import LOWERINGS
from workbench.vm.plan import Plan


def largest_tensor(types: Iterable[Type]) -> int | None:
    """The size in bytes of the largest. None unless all are tensors of known size."""
    largest = 0
    for type_ in types:
        if not (isinstance(type_, TensorType) and type_.is_static and isinstance(size := type_.nbytes, int)):
            return None
        largest = max(largest, size)
    return largest


def largest_result(call: Call) -> int | None:
    """The largest tensor that a call makes, those inside a fused function included."""
    calls = [call, *op_calls(call.op)] if isinstance(call.op, Function) else [call]
    return largest_tensor(leaf_types(each.checked_type for each in calls))


def _has_kernel_dtypes(types: Iterable[Type]) -> bool:
    return all(getattr(each, "dtype", "") in DTYPES for each in types)


def _waits_only_for_shapes(function: Function) -> bool:
    """Whether a fused function is a straight line of operators with kernels, whose shapes follow from its inputs'."""

    def suits(term: Any) -> bool:
        if isinstance(term, Call):
            name = term.op_name or ""
            if name not in LOWERINGS or name.startswith("dyn.") or name == "arange":
                return False
        elif not isinstance(term, Var | Constant | Tuple | TupleGetItem):
            return isinstance(term, Op)
        return _has_kernel_dtypes(leaf_types([term.checked_type]))

    return all(map(suits, post_order(function.body)))


class SitePlanner:
    def __init__(self) -> None:
        self.planner = Planner(threads=1)
        self._plans: dict[object, Plan | None] = {}

    def site(self, call: Call) -> CallSite | None:
        """How a call is to run. None for a fused function that should be inlined, and run one operator at a time."""
        inputs, outputs = leaf_types(arg.checked_type for arg in call.args), leaf_types([call.checked_type])
        largest = largest_result(call)
        # A result past the limit is refused only if the call is reached, so it is left for then.
        is_static = largest_tensor(inputs) is not None and largest is not None and largest <= limits.tensor_bytes
        plan = None
        if isinstance(call.op, Function):
            is_exact = inputs == leaf_types(param.checked_type for param in call.op.params)
            if not is_exact or all(map(is_scalar, inputs + outputs)):
                return None
            if not is_static and _waits_only_for_shapes(call.op):
                return CallSite(call, inputs, outputs, None, True, (None,) * len(outputs))
            if not (is_static and (plan := self._plan(call))):
                return None
        elif is_static:
            plan = self._plan(call)
        # A `dyn.` operator may know its shapes, and still wait for the contents of an input, such as an axis.
        waits = plan is None and (call.op_name or "").startswith("dyn.") and _has_kernel_dtypes(inputs + outputs)
        is_dynamic = (waits or not is_static) and call.op_name in LOWERINGS
        return CallSite(call, inputs, outputs, plan, is_dynamic, (None,) * len(outputs))

    def _plan(self, call: Call) -> Plan | None:
        key: object = structure_of(call), tuple(each.checked_type for each in (*call.args, call))
        if (shared := self._plans.get(key)) and shared.packed_inputs:
            key = key, constant_weights(call)
        if key not in self._plans:
            self._plans[key] = self.planner.plan(call)
        return self._plans[key]

"""Several backends as one."""

from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from workbench.analysis import infer_types
from workbench.analysis.call_graph import reachable_functions
from workbench.backends.backend import Backend
from workbench.backends.execute import CompiledHybrid
from workbench.backends.layout import PartitionedModule
from workbench.backends.native import VM, Interpreter
from workbench.backends.partition import PartitionRegions
from workbench.backends.placement import PlaceOperators, Policy
from workbench.ir import Call, GlobalVar, IRModule, Program, as_module, paused_gc
from workbench.transform import Pass


class Hybrid(Backend):
    """Runs each call on the first of `backends` that supports it. See `PlaceOperators` for `pins` and `policy`."""

    name = "hybrid"

    def __init__(
        self,
        backends: Iterable[Backend | str],
        pins: Mapping[str, Backend | str] | None = None,
        policy: Policy | None = None,
    ) -> None:
        self._placement = PlaceOperators(backends, pins, policy)
        self._compiled: WeakKeyDictionary[IRModule, tuple[object, CompiledHybrid]] = WeakKeyDictionary()
        # A policy or another backend may be defined in a notebook, where no other process can find it.
        can_travel = all(each.isolate or type(each) in (VM, Interpreter) for each in self.backends) and not policy
        self.isolate = can_travel and any(each.isolate for each in self.backends)

    @property
    def backends(self) -> list[Backend]:
        """The backends, in order of priority."""
        return list(self._placement.backends.values())

    def supports(self, call: Call) -> bool:
        return any(backend.supports(call) for backend in self.backends)

    def passes(self) -> list[Pass]:
        """Placement and partitioning, to trace or to run by hand."""
        return [self._placement, PartitionRegions(self._placement.backends)]

    @paused_gc()
    def partition(self, program: Program) -> PartitionedModule:
        """The regions and transfers of `main` and all that it uses, with nothing compiled."""
        module = infer_types(program)
        module[GlobalVar("main")]
        used = reachable_functions(module, ["main"])
        module = module.with_functions(
            {name: each for name, each in module.functions.items() if name in used}
        ).mark_typed()
        self._placement.check_pins(module)
        for step in self.passes():
            module = step(module)
        return PartitionedModule(module, self._placement.backends)

    def compile(self, module: Program) -> CompiledHybrid:
        """Partition and compile. The result is cached for as long as the module lives and is not changed."""
        module = as_module(module)
        contents, compiled = self._compiled.get(module, (None, None))
        if compiled is None or contents != module.contents():
            compiled = CompiledHybrid(self.partition(module), self._placement.backends)
            self._compiled[module] = module.contents(), compiled
        return compiled

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _compiled=WeakKeyDictionary())

"""The steps of a function that lie outside its placed regions."""

from workbench.analysis.dataflow import Aliases
from workbench.backends.placement import backend_of
from workbench.ir import Binding, Block, Function, Let, Schedule, Step, Tuple, TupleGetItem


class HostSteps(Aliases):
    """The steps of a typed function that do real work, and the ports between them."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.schedule = Schedule(function)
        self.steps: dict[Block, list[Step]] = {}
        """For each block outside the placed functions, its steps that are more than plumbing."""
        for block in self.schedule.blocks:
            if block.parent is None or (block.parent in self.steps and not _is_placed_function(block.owner)):
                self.steps[block] = [step for step in block.steps if not self._is_plumbing(step)]

    def _is_plumbing(self, step: Step) -> bool:
        if isinstance(step, Binding):
            var, value = step.let.var, step.let.value
            # A function may call itself through its variable, and an annotation may say less than the value's type.
            if isinstance(value, Function) or var.known_type != value.known_type:
                return False
            self.stands_for[var] = value
        elif isinstance(step, Let):
            self.stands_for[step] = step.body
        else:
            return isinstance(step, Tuple | TupleGetItem) or _is_placed_function(step)
        return True


def _is_placed_function(expr: object) -> bool:
    return isinstance(expr, Function) and backend_of(expr) is not None

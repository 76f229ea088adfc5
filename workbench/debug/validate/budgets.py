"""How long each run of a differential test may be, learnt from the runs so far."""

from dataclasses import replace

from workbench.errors import LimitError
from workbench.inputs import Sample
from workbench.interpreter.probes import Budget, Run
from workbench.limits import limits

_PATIENCE = 2  # Inputs on which the program does not end, before the others get less time.


class TrialBudgets:
    """For two programs that have `size` nodes together. `fixed` replaces what the limits allow."""

    def __init__(self, size: int, fixed: Budget | None) -> None:
        self._size, self._fixed, self._endless = size, fixed, 0
        self.usual = Run()
        """The costliest run of `before` on an ordinary input."""

    @property
    def seems_endless(self) -> bool:
        return self._endless > _PATIENCE

    def note(self, sample: Sample, run: Run) -> None:
        """Learn from a run of `before`."""
        self._endless += isinstance(run.error, LimitError)
        if not run.error and sample.style in ("given", "random") and run.work > self.usual.work:
            self.usual = replace(run, result=None)

    def before(self, sample: Sample) -> Budget:
        if sample.is_given or self._fixed:
            return self._fixed or Budget.in_full()
        share = 100 if self._endless < _PATIENCE else 10_000
        steps = limits.check_steps // share + 4 * self._size + 2 * self.usual.steps
        # Where a value decides a size, an adversarial one asks for gigabytes and shows nothing more.
        spare = min(limits.check_bytes // 16, 2**24) if sample.is_adversarial else limits.check_bytes // 16
        return Budget(steps, spare + 4 * self.usual.dynamic_bytes)

    def after(self, sample: Sample, old: Run) -> Budget:
        """A pass may make a program slower, so `after` gets ten times what `before` took, and more."""
        budget = self.before(sample)
        steps = max(budget.steps, limits.check_steps // 100)
        return Budget(steps + 10 * old.steps, budget.bytes + 10 * old.dynamic_bytes)

"""What a check is given by the user: samples of the inputs, and a tolerance."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from workbench.debug.snapshot import Snapshot
from workbench.errors import WorkbenchError
from workbench.inputs import Sample
from workbench.interpreter.arguments import Inputs, bind_arguments
from workbench.interpreter.probes import Budget
from workbench.interpreter.values import Value, map_tensors

Samples = Inputs | Sequence[Inputs] | None
_MOST_TRIALS = 120


@dataclass(frozen=True)
class Settings:
    given: Sequence[Mapping[str, Value]] = ()
    """The user's samples, by the names of the first program's inputs and in their order, then any defaults."""
    tolerance: float | None = None
    most_trials: int = _MOST_TRIALS
    """Of generated inputs."""
    budget: Budget | None = None
    """For every input, in place of what the limits allow."""
    is_thorough: bool = True
    """False to stop at the first finding, with no proofs and no culprits."""

    def samples_for(self, snapshot: Snapshot) -> list[Sample]:
        defaults = set(snapshot.convention.defaults)
        plain = [{name: value for name, value in sample.items() if name not in defaults} for sample in self.given]
        found = ((sample, snapshot.sources_among(list(sample))) for sample in plain)
        return [Sample([sample[name] for name in names], "given") for sample, names in found if names is not None]


def settings_for(first: Snapshot, inputs: Samples, tolerance: float | None) -> Settings:
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise WorkbenchError(f"the tolerance must be a number that is not negative, not {tolerance!r}")
    inputs = first.frontend.example(first) if inputs is None else inputs
    return Settings([] if inputs is None else _samples(first, inputs), tolerance)


def _samples(first: Snapshot, inputs: Any) -> list[dict[str, Value]]:
    """A list is read as one sample by position if it can be, and otherwise as several."""

    def bound(sample: Any) -> dict[str, Value]:
        snapshot = first
        if isinstance(sample, Mapping) and not sample.keys().isdisjoint(first.convention.defaults):
            snapshot, defaults = first.frontend.with_defaults_as_inputs(first, sample.keys())
            sample = {**defaults, **sample}
        values = bind_arguments(snapshot.module, snapshot.module["main"], sample)
        return {name: map_tensors(value, copy) for name, value in zip(snapshot.convention.inputs, values, strict=True)}

    try:
        return [bound(inputs)]
    except WorkbenchError:
        if not isinstance(inputs, list | tuple) or not all(isinstance(each, Mapping | list | tuple) for each in inputs):
            raise
    return [bound(sample) for sample in inputs]

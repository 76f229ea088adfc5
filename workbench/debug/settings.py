"""What a check is given by the user: samples of the inputs, and a tolerance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.debug.probe import Budget
from workbench.debug.samples import Sample
from workbench.debug.snapshot import Snapshot
from workbench.errors import WorkbenchError
from workbench.interpreter.arguments import Inputs, bind_arguments
from workbench.interpreter.values import Value, map_tensors
from workbench.ir import IRModule

Samples = Inputs | Sequence[Inputs] | None
MOST_FAILED_TRIALS = 24
_MOST_TRIALS = 120


@dataclass(frozen=True)
class Settings:
    given: Sequence[Mapping[str, Value]] = ()
    """The user's samples, by the names of the first program's inputs and in their order."""
    tolerance: float | None = None
    most_trials: int = _MOST_TRIALS
    """Of made-up inputs."""
    budget: Budget | None = None
    """For every input, in place of what the limits allow."""

    def samples_for(self, snapshot: Snapshot) -> list[Sample]:
        found = ((sample, snapshot.sources_among(list(sample))) for sample in self.given)
        return [Sample([sample[name] for name in names], "given") for sample, names in found if names is not None]


def settings_for(first: Snapshot, inputs: Samples, tolerance: float | None) -> Settings:
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise WorkbenchError(f"the tolerance must be a number that is not negative, not {tolerance!r}")
    samples = [] if inputs is None else _samples(first.module, inputs)
    return Settings([dict(zip(first.input_names(), sample, strict=True)) for sample in samples], tolerance)


def _samples(module: IRModule, inputs: Any) -> list[list[Value]]:
    """A list is read as one sample by position if it can be, and otherwise as several."""

    def bound(sample: Any) -> list[Value]:
        values = bind_arguments(module, module["main"], sample)
        return [
            map_tensors(value, lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf) for value in values
        ]

    try:
        return [bound(inputs)]
    except WorkbenchError:
        if not isinstance(inputs, list | tuple) or not all(isinstance(each, Mapping | list | tuple) for each in inputs):
            raise
    return [bound(sample) for sample in inputs]

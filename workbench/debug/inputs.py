"""Inputs on which a program returns."""

import itertools

from workbench.analysis import infer_types
from workbench.debug.probe import Budget, Probe
from workbench.debug.samples import NoInputs, Sampler
from workbench.debug.settings import MOST_FAILED_TRIALS, Settings
from workbench.debug.snapshot import Snapshot
from workbench.errors import LimitError, WorkbenchError
from workbench.interpreter.values import Value
from workbench.ir import Program


def ordinary_inputs(snapshot: Snapshot, settings: Settings) -> list[Value]:
    """The first of the user's samples, or else of the made-up ones, on which the program returns."""
    module, probe = snapshot.module, Probe(snapshot.module)
    types = [param.checked_type for param in module["main"].params]
    sampler = Sampler(snapshot.flow, types)
    given = settings.samples_for(snapshot)
    try:
        for sample in itertools.islice(sampler.samples(given), len(given) + MOST_FAILED_TRIALS):
            if (error := probe.probe(sample.values, Budget.in_full()).error) is None:
                return sample.values
            if isinstance(error, LimitError):
                break
        raise WorkbenchError(f"no inputs were found on which the program returns ({error}); pass some")
    except NoInputs as reason:
        raise WorkbenchError(f"{reason}; pass inputs") from None


def valid_inputs(program: Program) -> dict[str, Value]:
    """Seeded inputs on which `main` returns, with valid values for token ids, variances and dynamic sizes."""
    snapshot = Snapshot(infer_types(program))
    return dict(zip(snapshot.input_names(), ordinary_inputs(snapshot, Settings()), strict=True))

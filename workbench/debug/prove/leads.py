"""Working back from the values that refute a region to inputs of the whole program."""

import math
from collections.abc import Sequence

import numpy as np

from workbench.debug.diff.pair import ProgramPair
from workbench.debug.diff.regions import Region
from workbench.debug.prove.theories import Proof, shows_difference
from workbench.inputs import Sample
from workbench.inputs.roles import InputRole
from workbench.inputs.steering import steer
from workbench.interpreter.probes import Budget
from workbench.interpreter.values import Value

_WORK_ALLOWED = 2 * 10**8
_RUNS = range(24, 401)  # Fewer are not worth starting on.


def work_back(
    pair: ProgramPair, region: Region, proof: Proof, start: Sample, roles: Sequence[InputRole], budget: Budget
) -> Sample | None:
    """The solver's values go straight into the program's inputs. Those that it computes are searched for."""
    assert proof.values is not None
    values, params, targets = list(start.values), list(pair.before.main.params), {}
    for index in proof.solved_for:
        port, wanted = region.inputs[index], proof.values[index]
        if port.source in params and not port.path:
            position = params.index(port.source)
            if roles[position].is_mask and not np.isin(wanted, (0, 1)).all():
                return None
            values[position] = np.resize(wanted, values[position].shape)
        else:
            targets[index] = float(wanted.flat[0])
    if not targets:
        return Sample(values, "solved")
    recorder = pair.before.recorder((port.source for port in region.inputs), pair.draws)

    def distance(inputs: list[Value]) -> float:
        if recorder.probe(inputs, budget, is_checked=False).error:
            return math.inf
        found = pair.before.values(recorder, inputs)
        reached = [port.pick(found[port.source]) for port in region.inputs]
        if shows_difference([each.module for each in region.excerpts], reached):
            return -1
        gaps = [np.abs(reached[index].astype(np.float64) - target) for index, target in targets.items()]
        together = [sum(gaps)] if len({each.shape for each in gaps}) == 1 else gaps
        return sum(float(np.fmin.reduce(each, axis=None, initial=math.inf)) for each in together)

    runs = min(_WORK_ALLOWED // max(recorder.probe(values, budget, is_checked=False).work, 1), _RUNS[-1])
    steered = steer(values, roles, distance, runs) if runs in _RUNS else None
    return Sample(steered, "solved") if steered else None

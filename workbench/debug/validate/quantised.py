"""The verdict on a step that quantises. It is meant to move every number, so only the size of the error is judged.

That is the relative L2 error over all inputs, since a quantiser's error is the same for small elements as for large.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from workbench.debug.accuracy.lowering import Quantisation, healthy_error
from workbench.debug.accuracy.measures import output_errors, squares
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.signature import Alignment
from workbench.debug.validate.verdict import Cause, Verdict
from workbench.inputs import InputGenerator, NoInputs, Sample
from workbench.inputs.generator import MOST_FAILED_TRIALS
from workbench.interpreter.probes import Budget, Probe, Run
from workbench.interpreter.values import Value
from workbench.ir import Array
from workbench.numerics.comparison import relative_error
from workbench.wording import count_text, first_line

LOWERS_PRECISION = "It lowers the precision, and was judged by the lower one."
_GENERATED = 4
_NOISE_MARGIN = 4  # A model was not made for noise, and loses more on it than on the user's own data.


class _Trial(NamedTuple):
    sample: Sample
    old: Run
    new: Run
    sums: Array
    """What `squares` gives for each result."""


def judge_quantised(
    before: Snapshot, alignment: Alignment, given: Sequence[Sample], settings: Settings, found: Quantisation
) -> Verdict:
    trials = list(_trials(before, alignment, given, settings, found))
    if not trials:
        return Verdict("unchecked", "it quantises, and the original returns on no input that was tried")
    own, generated = ([each for each in trials if each.sample.is_given is wanted] for wanted in (True, False))
    allowed = healthy_error(found.dtype) if settings.tolerance is None else settings.tolerance
    for group, margin in ((own, 1), (generated, _NOISE_MARGIN if own else 1)):
        if not group or (error := _error(group, settings)) <= allowed * margin:
            continue
        worst = max(group, key=lambda each: _error([each], settings))
        reason = f"the error in {found.dtype} is {error:.2g} on {count_text(len(group), 'input')}"
        reason += f", where up to {allowed * margin:.2g} is accepted"
        if worst.new.error:
            reason = f"the original returns, but the quantised program fails: {first_line(worst.new.error.message)}"
        elif found.is_calibrated and not own:
            return Verdict("unchecked", f"it is calibrated for inputs that were not given, and {reason}")
        return Verdict(
            "differs",
            reason,
            [LOWERS_PRECISION],
            dict(zip(before.convention.inputs, worst.sample.values, strict=True)),
            (worst.old.result, worst.new.result),
            largest_error=error,
            trials=len(trials),
            cause=Cause.FAILURE if worst.new.error else Cause.ROUNDING,
        )
    error = _error(own or generated, settings)
    reason = f"agreed in {found.dtype} to within {error:.2g} on {count_text(len(own or generated), 'input')}"
    return Verdict("tested", reason, [LOWERS_PRECISION], largest_error=error, trials=len(trials))


def _error(trials: Sequence[_Trial], settings: Settings) -> float:
    """Of the result that suffers most. A tolerance keeps the meaning that it has for any step."""
    if settings.tolerance is not None:
        return max(relative_error(each.old.result, each.new.result) for each in trials)
    return max(output_errors([each.sums for each in trials]), default=0.0)


def _trials(
    before: Snapshot, alignment: Alignment, given: Sequence[Sample], settings: Settings, found: Quantisation
) -> Iterator[_Trial]:
    """Noise in the inputs' own range may leave the range of an inner value, so calibration is not tried on it."""
    generator = InputGenerator(before.flow, alignment.input_types, given)
    generator.stays_in_range = True
    wanted = 0 if found.is_calibrated and given else min(_GENERATED, settings.most_trials)
    probes, budget = [Probe(before.module), Probe(alignment.after)], settings.budget or Budget.in_full()
    try:
        for sample in itertools.islice(generator.samples(is_ordinary=True), len(given) + MOST_FAILED_TRIALS):
            if not (sample.is_given or wanted):
                return
            if (old := probes[0].probe(sample.values, budget)).error:
                continue
            sample.did_run, wanted = True, wanted - (not sample.is_given)
            new = probes[1].probe(sample.values, budget)
            olds = _results(old)
            news = [None] * len(olds) if new.error else _results(new)
            yield _Trial(sample, old, new, np.array([squares(*pair) for pair in zip(olds, news, strict=True)]))
    except NoInputs:
        return


def _results(run: Run) -> Sequence[Value]:
    return run.result if isinstance(run.result, tuple) else [run.result]

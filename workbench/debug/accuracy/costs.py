"""What each part costs the outputs: their error when that part alone is lowered.

That takes a run for each part, from that part on. Where so many runs would take too long, the parts whose own error
stands out are run first, and the others in batches. Independent errors add in squares, so a batch's cost is shared
among its parts as an estimate. The batch with the highest estimate is then halved repeatedly.
"""

import math
import statistics
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from workbench.debug.accuracy.measures import Score, Scorer, relative, squares
from workbench.debug.accuracy.mixtures import Mixer, Results, Values
from workbench.debug.accuracy.pairing import Part
from workbench.debug.accuracy.samples import DataSample
from workbench.debug.tracing.running import Progress
from workbench.errors import ExecutionError, LimitError
from workbench.limits import MIB, limits
from workbench.numerics.comparison import tensors_in

MOST_SAMPLES = 8
_KEPT_BYTES = 256 * MIB
_LEAST_TRIALS = 96  # These run even if they exceed `limits.accuracy_work`.
_STANDS_OUT = 8  # Times the median of the parts' own errors.
_FIRST_BATCHES = 4
_NEGLIGIBLE = 1e-3  # Of the highest cost.


class PartCost(NamedTuple):
    score: Score
    is_estimate: bool
    sample: int
    """The index in `Costs.exact` of the sample with the largest error."""


class Costs:
    """The cost of each lowered part. It uses the samples in order, and as many as time and memory allow."""

    def __init__(self, mixer: Mixer, scorer: Scorer, samples: Sequence[DataSample], progress: Progress) -> None:
        self.mixer, self._scorer, self._parts = mixer, scorer, mixer.lowered_parts
        self.exact: list[Values] = []
        """Every value of `before`, for each sample that is used."""
        start, size = mixer.work, 0
        for sample in samples:
            progress("Keeping the exact values")
            self.exact.append(mixer.exact_values(sample.inputs))
            made = (self.exact[-1][name] for part in mixer.pairing.parts for name in part.outputs)
            size += sum(each.nbytes for value in made for each in tensors_in(value) if each.flags.owndata)
            self._trial_work, growth = (mixer.work - start) / 2, 1 + 1 / len(self.exact)
            wanted = self._trial_work * growth * min(len(self._parts), _LEAST_TRIALS)
            if size * growth > _KEPT_BYTES or wanted > limits.accuracy_work:
                break
        own, accumulated = ({part: np.zeros((len(self.exact), 2)) for part in self._parts} for _ in range(2))
        for index, (sample, values) in enumerate(zip(samples, self.exact, strict=False)):
            progress("Measuring each node's own error")

            def note(part: Part, results: Results, index: int = index, values: Values = values) -> None:
                if part in accumulated:
                    accumulated[part][index] = squares(outputs_in(part, values), results)

            for part in self._parts:
                own[part][index] = squares(outputs_in(part, values), attempt(mixer.lowered, part, values))
                accumulated[part][index] = math.inf, 1  # Unless the run gets that far.
            attempt(mixer.run, (), sample.inputs, note)
        self.own = {part: relative(sums.sum(axis=0)) for part, sums in own.items()}
        """The relative error of each part's result, on exact inputs."""
        self.accumulated = {part: relative(sums.sum(axis=0)) for part, sums in accumulated.items()}
        self.found = {
            part: PartCost(Score(0.0, 0.0), self.own[part] > 0, int(sums[:, 0].argmax())) for part, sums in own.items()
        }
        self.was_interrupted = False

    def measure(self, progress: Progress) -> None:
        """An interrupt leaves estimates for what has not been run."""
        self._progress, self._trials, parts = progress, 0, [part for part in self._parts if self.own[part]]
        self._allowed = max(_LEAST_TRIALS, int(limits.accuracy_work / max(self._trial_work, 1)))
        for part in parts:
            self.found[part] = self.found[part]._replace(score=Score(*[min(self.own[part], 1.0)] * 2))
        try:
            if len(parts) > self._allowed:
                self._narrow_down(parts)
            self._allowed = min(self._allowed, self._trials + len(parts))
            while self._trials < self._allowed and (left := [x for x in parts if self.found[x].is_estimate]):
                self._try([max(left, key=self.found.__getitem__)])
        except KeyboardInterrupt:
            self.was_interrupted = True

    def outcome(
        self, parts: Collection[Part], how: Callable[[Part, Values], Results] | None = None
    ) -> tuple[Score, int]:
        """With only these parts lowered: the score, and the sample that suffers most."""
        losses = []
        for values in self.exact:
            expected = [values[name] for name in self.mixer.pairing.outputs]
            losses.append(self._scorer.loss(expected, attempt(self.mixer.resume, values, parts, how)))
        return self._scorer.score(losses), max(range(len(losses)), key=lambda index: losses[index].damage)

    def _narrow_down(self, parts: list[Part]) -> None:
        bar = _STANDS_OUT * statistics.median(self.own[part] for part in parts)
        suspects = sorted((part for part in parts if self.own[part] >= bar), key=lambda part: -min(self.own[part], 1))
        shortlist, others = suspects[: self._allowed // 3], [part for part in parts if self.own[part] < bar]
        size = -(-len(others) // _FIRST_BATCHES) or 1
        batches = [suspects[len(shortlist) :], *(others[at : at + size] for at in range(0, len(others), size))]
        for batch in (*batches, *([part] for part in shortlist)):
            self._try(batch)
        while self._trials < self._allowed * 3 // 4 and (batches := [each for each in batches if len(each) > 1]):
            batch = max(batches, key=lambda each: max(self.found[part].score for part in each))
            highest = max(cost.score.l2 for cost in self.found.values())
            if max(self.found[part].score.l2 for part in batch) < _NEGLIGIBLE * min(highest, 1):
                break
            batches.remove(batch)
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                self._try(half)
                batches.append(half)

    def _try(self, batch: list[Part]) -> None:
        if not batch:
            return
        self._progress(f"Ranking: trial {self._trials + 1} of at most {min(self._allowed, len(self._parts))}")
        self._trials += 1
        score, sample = self.outcome(set(batch))
        if len(batch) == 1:
            self.found[batch[0]] = PartCost(score, False, sample if score.l2 else self.found[batch[0]].sample)
            return
        shares = np.minimum([self.own[part] for part in batch], 1)
        bounded = Score(*(1.0 if math.isinf(each) else each for each in score))
        for part, share in zip(batch, shares / np.linalg.norm(shares), strict=True):
            self.found[part] = self.found[part]._replace(score=bounded.times(float(share)))


def outputs_in(part: Part, values: Values) -> Results:
    return tuple(values[name] for name in part.outputs)


def attempt(run: Callable[..., Results], *args: object) -> Results | None:
    """None if it fails, as when a rounded value has become an index that is out of range."""
    try:
        return run(*args)
    except LimitError:
        raise
    except ExecutionError:
        return None

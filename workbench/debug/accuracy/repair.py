"""The search for few parts to put back: the shortest prefix of the ranking that meets the target, then pruned."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.debug.accuracy.costs import attempt
from workbench.debug.accuracy.measures import Loss, Scorer
from workbench.debug.accuracy.mixtures import Mixer
from workbench.debug.accuracy.pairing import Part
from workbench.debug.accuracy.ranking import RankedNode
from workbench.debug.accuracy.samples import SampleStore
from workbench.debug.tracing.running import Progress
from workbench.limits import limits
from workbench.wording import count_text

Kept = frozenset[Part]
_LEAST_TRIALS = 64  # Of pruning. These run even if they exceed `limits.accuracy_work`.


class CurvePoint(NamedTuple):
    """With the worst `nodes` of the ranking put back."""

    nodes: int
    added_bytes: int
    error: float


class Trials:
    """The error on all the data with some parts put back. `losses` are those of `after`."""

    def __init__(self, mixer: Mixer, scorer: Scorer, samples: SampleStore, losses: Sequence[Loss]) -> None:
        self.mixer, self.scorer, self._samples = mixer, scorer, samples
        self._worst_first = sorted(range(len(losses)), key=lambda index: losses[index].damage, reverse=True)
        self._size = sum(loss.squares[:, 1].sum() for loss in losses)
        self.errors: dict[Kept, float] = {frozenset(): scorer.score(losses).error}

    def error(self, kept: Kept, progress: Progress, limit: float = math.inf) -> float:
        """It gives up, with infinity, once the error is sure to be over `limit`."""
        if kept not in self.errors:
            losses, total = [], 0.0
            for index in self._worst_first:
                progress(f"Trying {count_text(len(kept), 'node')} in full precision")
                sample = self._samples[index]
                losses.append(self.scorer.loss(sample.expected, attempt(self.mixer.run, kept, sample.inputs)))
                total += losses[-1].squares[:, 0].sum()
                if math.isinf(total):
                    break
                if total > limit**2 * self._size and not self.scorer.metric and len(losses) < len(self._samples):
                    return math.inf
            self.errors[kept] = self.scorer.score(losses).error
        return self.errors[kept]

    def best(self, target: float) -> Kept:
        """Of all that have been tried, the fewest that meet the target, or else those that come nearest."""
        return min(self.errors, key=lambda kept: (max(self.errors[kept], target), len(kept), self.errors[kept]))


def curve(trials: Trials, ranking: Sequence[RankedNode], progress: Progress) -> list[CurvePoint]:
    counts = {0, *(min(round(2 ** (power / 2)), len(ranking)) for power in range(2 * len(ranking).bit_length() + 1))}
    sets = (_parts(ranking[:count]) for count in sorted(counts))
    return [
        CurvePoint(len(kept), trials.mixer.pairing.added_bytes(kept), trials.error(kept, progress)) for kept in sets
    ]


def search(trials: Trials, ranking: Sequence[RankedNode], target: float, progress: Progress) -> None:
    """The result is `trials.best`, which is also valid after an interrupt."""
    short, long = 0, min(1, len(ranking))
    while trials.error(_parts(ranking[:long]), progress) > target:
        if long == len(ranking):
            return
        short, long = long, min(2 * long, len(ranking))

    def meets(kept: Kept) -> bool:
        return trials.error(kept, progress, target) <= target

    while long - short > 1:
        middle = (short + long) // 2
        short, long = (short, middle) if meets(_parts(ranking[:middle])) else (middle, long)
    # Those that would miss the target by themselves are tried one by one. The others may go many at a time.
    kept, spare = _parts(ranking[:long]), list(ranking[: max(long - 1, 0)])
    pending = [*([node] for node in spare if node.cost > target), [node for node in spare if node.cost <= target]]
    allowance, count = trials.mixer.work + limits.accuracy_work, 0
    while pending and (trials.mixer.work < allowance or count < _LEAST_TRIALS):
        batch, count = pending.pop(), count + 1
        if meets(fewer := kept - _parts(batch)):
            kept = fewer
        elif len(batch) > 1:
            pending += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]


def _parts(nodes: Iterable[RankedNode]) -> Kept:
    return frozenset(node.part for node in nodes)

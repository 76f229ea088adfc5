"""`accuracy`, and the report that it gives."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tqdm import tqdm

from workbench.debug.accuracy import repair, words
from workbench.debug.accuracy.costs import MOST_SAMPLES, Costs, attempt
from workbench.debug.accuracy.lowering import healthy_error
from workbench.debug.accuracy.measures import Loss, Metric, Scorer, output_errors
from workbench.debug.accuracy.mixtures import Mixer, Results
from workbench.debug.accuracy.pairing import Exclusions
from workbench.debug.accuracy.ranking import RankedNode, rank
from workbench.debug.accuracy.repair import CurvePoint, Kept, Trials
from workbench.debug.accuracy.samples import Data, DataSample, SampleStore, read_data
from workbench.debug.frontend import Subject
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.running import Progress
from workbench.debug.weights import WeightPool
from workbench.errors import ExecutionError, WorkbenchError
from workbench.formats.atomic import FilePath
from workbench.interpreter import Interpreter
from workbench.interpreter.values import Value
from workbench.numerics.dtypes import element_type

_MARGIN = 0.95  # Another runtime rounds a little differently, and should meet the target too.
_HEALTHY_SHORTFALL = 0.01  # Of the user's metric.
_CHECKS = 3


def accuracy(
    before: Subject, after: Subject, data: Data, *, metric: Metric | None = None, progress: Progress | None = None
) -> "AccuracyReport":
    """What `after`, a float16 or quantised version of `before`, loses on this data: how much, where and why.

    `data` is read once, a sample at a time. `metric(expected, found)` scores one sample's results. An error is then how
    far its mean is from that of exact results, so 93% agreement is an error of 0.07. `progress` is told what is under
    way, in place of the line on stderr, and may raise `KeyboardInterrupt` to stop it.
    """
    pool = WeightPool()
    old, new = Snapshot.open(before, pool), Snapshot.open(after, pool)
    if old.frontend is not new.frontend:
        raise WorkbenchError(f"the programs must be of one format, not {old.frontend.name} and {new.frontend.name}")
    return AccuracyReport(old, new, data, metric, progress)


@dataclass(frozen=True)
class Repair:
    """`after` with some nodes put back in full precision. `str` says what that gains and costs."""

    _snapshot: Snapshot = field(repr=False)
    kept: Sequence[RankedNode] = field(repr=False)
    error: float
    """Measured by running `model` on all the data. If no target was given, it is that of the worst output."""
    added_bytes: int
    exclusions: Exclusions | None = field(repr=False)
    """The option and names with which the user's own tool gives the same result, if it can."""
    target: float | None = None
    was_interrupted: bool = False

    @cached_property
    def model(self) -> Subject:
        """With all its weights in memory. `save` writes a large model without loading them."""
        return self._snapshot.frontend.restore(self._snapshot)

    @property
    def is_reached(self) -> bool:
        return self.target is None or self.error <= self.target

    def save(self, path: FilePath) -> None:
        """A failure leaves the old file whole."""
        self._snapshot.frontend.save(self._snapshot, Path(path).expanduser())

    def __str__(self) -> str:
        return words.repair_text(self)


class AccuracyReport:
    """The errors are measured at once. The ranking and all that needs it are worked out on first use."""

    def __init__(
        self, before: Snapshot, after: Snapshot, data: Data, metric: Metric | None, progress: Progress | None
    ) -> None:
        self.before, self.after, self.metric, self.progress = before, after, metric, progress
        self._scorer, self._samples, self._losses = Scorer(metric), SampleStore(), list[Loss]()
        self._pairing = before.frontend.pair_precisions(before, after)
        self.last_repair: Repair | None = None
        exact, lowered = Interpreter(before.module), Interpreter(after.module)
        with self._working() as tell:
            for number, inputs in enumerate(read_data(before.module, data)):
                tell(f"Running sample {number + 1}")
                try:
                    sample = DataSample(inputs, self._as_results(exact.run(inputs)))
                except ExecutionError as error:
                    raise WorkbenchError(f"`before` fails on sample {number}: {error}") from error
                self._losses.append(self._loss(after, lowered, sample))
                self._samples.append(sample)
        if not self._losses:
            raise WorkbenchError("the data has no samples")
        self.error, self.l2_error = self._scorer.score(self._losses)
        """Relative L2 over all outputs and samples, or by the metric. Infinite if only `after` is not finite."""
        errors = output_errors([loss.squares for loss in self._losses])
        self.output_errors = dict(zip(self._pairing.outputs, errors, strict=True))
        """The relative L2 error of each output."""

    @property
    def name(self) -> str:
        return f"{self.before.name or 'before'} → {self.after.name or 'after'}"

    @property
    def sample_count(self) -> int:
        return len(self._samples)

    @cached_property
    def dtypes(self) -> list[str]:
        """The types that `after` lowers to, the narrowest first."""
        encodings = [port.encoding for part in self._pairing.parts for port in part.ports]
        found = {each.dtype for each in (*encodings, *self._pairing.retyped.values())} - {"int32"}  # That of biases.
        return sorted(found, key=lambda dtype: (element_type(dtype).bits, dtype))

    @property
    def healthy_error(self) -> float:
        """The largest error that counts as healthy."""
        return _HEALTHY_SHORTFALL if self.metric else max(map(healthy_error, self.dtypes or ["float16"]))

    @property
    def is_healthy(self) -> bool:
        """Each output counts by itself, so that a large one hides no small one."""
        return max([self.error] if self.metric else self.output_errors.values()) <= self.healthy_error

    def meets(self, target: float | None) -> bool:
        """With no target, whether it is healthy."""
        return self.is_healthy if target is None else self.error <= target

    @cached_property
    def ranking(self) -> list[RankedNode]:
        """The nodes of `before` that were lowered, by what each costs the outputs. An interrupt leaves estimates."""
        with self._working() as tell:
            self._costs = Costs(self._trials.mixer, self._scorer, self._ranking_samples(), tell)
            self._costs.measure(tell)
        return rank(self._costs)

    @property
    def is_ranked(self) -> bool:
        """Whether the `ranking` has been worked out."""
        return "ranking" in vars(self)

    def forget_ranking(self) -> None:
        """Drop the ranking, so that an interrupted one is worked out again on next use."""
        vars(self).pop("ranking", None)
        self.last_repair = None

    @property
    def ranked_samples(self) -> int:
        """How many of the samples the ranking rests on."""
        return len(self._costs.exact) if self.ranking else 0

    @property
    def was_interrupted(self) -> bool:
        return self.is_ranked and self._costs.was_interrupted

    @property
    def is_spread_thin(self) -> bool:
        """Whether rounding at many nodes is to blame, so that the `curve` is the answer and no one node is."""
        worst = self.ranking[0] if self.ranking else None
        return bool(worst and worst.cause == "rounding" and worst.cost < 0.8 * self.error)

    def curve(self) -> list[CurvePoint]:
        """The error against the size, as more and more of the ranking is put back."""
        ranking = self.ranking
        with self._working() as tell:
            return repair.curve(self._trials, ranking, tell)

    def error_with(self, names: Iterable[str]) -> float:
        """The error with these nodes put back."""
        with self._working() as tell:
            return self._trials.error(self._named(names), tell)

    def bytes_with(self, names: Iterable[str]) -> int:
        """What putting these nodes back adds to the weights."""
        return self._pairing.added_bytes(self._named(names))

    def exclusions(self, names: Iterable[str]) -> Exclusions | None:
        """How to have the user's own tool leave these nodes alone, if it then gives what `keep` does."""
        return self._exclusions(self._named(names))

    def keep(self, names: Iterable[str]) -> Repair:
        """Put these nodes back, and check the result."""
        with self._working() as tell:
            self.last_repair = self._checked(self._trials, self._named(names), None, tell)
        return self.last_repair

    def find_repair(self, target: float | None = None) -> Repair:
        """As few nodes as it can find that bring the error down to `target`, or with none make each output healthy.

        If it cannot be reached, or after an interrupt, this is the best that was found. See `Repair.is_reached`.
        """
        trials = self._trials
        if target is None and len(self.output_errors) > 1 and not self.metric:
            trials = Trials(trials.mixer, Scorer(by_worst_output=True), self._samples, self._losses)
        aim = target = self.healthy_error if target is None else target
        if not target >= 0:
            raise WorkbenchError(f"the target is an error, so it must be 0 or more, not {target}")
        with self._working() as tell:
            try:
                for _ in range(_CHECKS):
                    found = self._checked(trials, self._search(trials, aim, tell), target, tell)
                    if found.is_reached or trials.errors[trials.best(aim)] > aim:
                        break
                    aim /= 2
            except KeyboardInterrupt:
                kept = trials.best(target)
                found = self._repair(kept, self._pairing.splice(kept), trials.errors[kept], target, is_cut=True)
        self.last_repair = found
        return found

    def repair(self, target: float | None = None) -> Subject:
        """The model of `find_repair`. It says on stderr what was put back, and raises if `target` cannot be reached."""
        found = self.find_repair(target)
        if not (found.is_reached or found.was_interrupted):
            raise WorkbenchError(str(found))
        print(found, file=sys.stderr)
        return found.model

    def text(self, target: float | None = None) -> str:
        """What `str` gives. Nodes are ranked only if the model misses the `target`, or with none is not healthy."""
        return words.report_text(self, target)

    def summary(self, target: float | None = None) -> dict[str, Any]:
        """As JSON can hold it. An infinite error is the text `"inf"`."""
        return words.summary(self, target)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<AccuracyReport: {words.headline(self)}>"

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(str(self))

    @cached_property
    def _trials(self) -> Trials:
        mixer = Mixer(self._pairing, self.before.convention.inputs)
        return Trials(mixer, self._scorer, self._samples, self._losses)

    def _ranking_samples(self) -> list[DataSample]:
        """Half are the most damaged samples. The others are spread evenly over the rest."""
        order = sorted(range(len(self._losses)), key=lambda index: self._losses[index].damage, reverse=True)
        worst, rest = order[: MOST_SAMPLES // 2], order[MOST_SAMPLES // 2 :]
        return [self._samples[index] for index in (*worst, *rest[:: math.ceil(len(rest) / len(worst)) or 1])]

    def _search(self, trials: Trials, target: float, tell: Progress) -> Kept:
        if trials.errors[frozenset()] <= target:
            return frozenset()
        was_ranked, ranking = self.is_ranked, self.ranking
        if self.was_interrupted and not was_ranked:
            raise KeyboardInterrupt
        for aim in (target,) if self.metric else (_MARGIN * target, target):
            repair.search(trials, ranking, aim, tell)
            if trials.errors[kept := trials.best(aim)] <= aim:
                break
        return kept

    def _checked(self, trials: Trials, kept: Kept, target: float | None, tell: Progress) -> Repair:
        model, error = self._pairing.splice(kept), trials.errors[frozenset()]
        if kept:
            interpreter, losses = Interpreter(model.module), []
            for index in range(len(self._samples)):
                tell("Checking the repaired model")
                losses.append(self._loss(model, interpreter, self._samples[index]))
            error = trials.scorer.score(losses).error
        return self._repair(kept, model, error, target)

    def _repair(self, kept: Kept, model: Snapshot, error: float, target: float | None, is_cut: bool = False) -> Repair:
        nodes = [node for node in self.ranking if node.part in kept] if kept else []
        return Repair(model, nodes, error, self._pairing.added_bytes(kept), self._exclusions(kept), target, is_cut)

    def _exclusions(self, kept: Kept) -> Exclusions | None:
        return self._pairing.exclusions([part for part in self._pairing.parts if part in kept]) if kept else None

    def _named(self, names: Iterable[str]) -> Kept:
        parts = {name: part for part in self._pairing.parts if part.lowered for name in part.nodes}
        try:
            return frozenset(parts[name] for name in ([names] if isinstance(names, str) else names))
        except KeyError as error:
            raise WorkbenchError(f"{error} is not the name of a node that was lowered") from None

    def _loss(self, snapshot: Snapshot, interpreter: Interpreter, sample: DataSample) -> Loss:
        """The loss on one sample, of a program that has the signature of `after`."""
        retyped, convention = self._pairing.retyped, snapshot.convention

        def run(inputs: Mapping[str, Value]) -> Results:
            given = [retyped[x].encode(inputs[x]) if x in retyped else inputs[x] for x in convention.inputs]
            results = self._as_results(interpreter.call(interpreter.function("main"), given))
            found = dict(
                zip(convention.outputs if convention.is_by_name else self._pairing.outputs, results, strict=True)
            )
            wanted = zip(self._pairing.outputs, sample.expected, strict=True)
            return tuple(retyped[x].decode(found[x], old.dtype) if x in retyped else found[x] for x, old in wanted)

        return self._scorer.loss(sample.expected, attempt(run, sample.inputs))

    def _as_results(self, result: Value) -> Results:
        return (result,) if len(self._pairing.outputs) == 1 else tuple(result)

    @contextmanager
    def _working(self) -> Iterator[Progress]:
        if self.progress:
            yield self.progress
            return
        with tqdm(bar_format="{desc} [{elapsed}]", delay=2, mininterval=1, miniters=0, leave=False) as line:

            def tell(text: str) -> None:
                line.set_description_str(text, refresh=False)
                line.update()

            yield tell

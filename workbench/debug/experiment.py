"""Running both sides of a step on one input after another, and telling rounding from wrong answers."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from workbench.debug.differences import name_node
from workbench.debug.distance import Distance, magnitude, measure, tensors_in
from workbench.debug.flow import Flow
from workbench.debug.probe import Budget, Probe, Run, StandInProbe, WideProbe, has_floats
from workbench.debug.samples import STYLES, NoInputs, Sample, Sampler
from workbench.debug.second_opinion import has_runtime, run_in_runtime
from workbench.debug.settings import MOST_FAILED_TRIALS, Settings
from workbench.debug.signature import Alignment
from workbench.debug.snapshot import Snapshot
from workbench.errors import LimitError
from workbench.interpreter.values import Value
from workbench.ir import Call, Effect, Expr, Op, tensor_types
from workbench.limits import limits
from workbench.numerics.dtypes import array_digest
from workbench.wording import first_line

ROUNDING_NOTE = "Rounding is the cause, but the error is more than rounding excuses."
_FEWEST_TRIALS = 6
_WORK_ALLOWED = 10**9  # See `Run.work`.
_PATIENCE = 2
_NOISE_MARGIN = 4
_NEAR_OVERFLOW = 1e-3
_SMALLEST_SCALE = 1e-2  # Of a result's usual size: near zero, a relative error says nothing.
_LARGEST_RESULT_KEPT = 2**20
_STAND_INS = (101, -101, 0)
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial", "Dropout")


@dataclass
class Trial:
    """What one input showed. A void one proves nothing, and an undecided one shows that we cannot tell."""

    status: Literal["agrees", "void", "undecided", "differs"]
    reason: str = ""
    error: float = 0.0
    note: str | None = None
    is_rounding: bool = False
    is_confirmed: bool = False
    results: tuple[Value, Value | None] | None = None


@dataclass
class Findings:
    agreed: int = 0
    largest_error: float = 0.0
    notes: dict[str, None] = field(default_factory=dict)
    void_reasons: list[str] = field(default_factory=list)
    undecided: str | None = None
    accusation: tuple[Sample, Trial] | None = None


class Experiment:
    def __init__(self, before: Snapshot, after: Snapshot, alignment: Alignment, settings: Settings) -> None:
        self._before, self._after, self._alignment, self._settings = before, after, alignment, settings
        self._probes = Probe(before.module), Probe(alignment.after)
        self._floors: list[float] = []
        self._usual = Run()  # The costliest on an input that is not hostile.
        self._work = self._endless = 0

    def run(self) -> Findings:
        findings = Findings()
        sampler = Sampler(self._before.flow, self._alignment.input_types, edges_of=self._flows)
        given = self._settings.samples_for(self._before)
        usable = None
        try:
            samples = itertools.islice(sampler.samples(given), len(given) + self._settings.most_trials)
            for number, sample in enumerate(samples, start=1 - len(given)):
                trial = self._try(sample)
                self._record(findings, sample, trial)
                usable = usable or (sample if trial.status == "agrees" else None)
                if findings.accusation or (number >= 0 and self._is_enough(findings, number)):
                    break
        except NoInputs as error:
            findings.void_reasons.append(str(error))
            if given:
                findings.notes[f"Only the given inputs were tried: {error}."] = None
        if usable and not findings.accusation and findings.agreed > len(STYLES) and has_floats(tuple(usable.values)):
            self._try_nonfinite(sampler.with_nonfinite(usable), findings)
        return findings

    def budget(self, sample: Sample) -> Budget:
        if sample.style == "given" or self._settings.budget:
            return self._settings.budget or Budget.in_full()
        # Once some inputs have made it run without end, the rest get little more than those that returned.
        share = 100 if self._endless < _PATIENCE else 10_000
        steps = limits.check_steps // share + 4 * self._size + 2 * self._usual.steps
        return Budget(steps, limits.check_bytes // 16 + 2 * self._usual.dynamic_bytes)

    @cached_property
    def _size(self) -> int:
        return len(self._before.flow.exprs) + len(self._after.flow.exprs)

    def _is_enough(self, findings: Findings, made_up: int) -> bool:
        if findings.undecided and not findings.agreed:
            return made_up >= _FEWEST_TRIALS
        has_enough = made_up >= _FEWEST_TRIALS and findings.agreed >= _FEWEST_TRIALS
        return self._work > _WORK_ALLOWED and (has_enough or made_up >= MOST_FAILED_TRIALS)

    def _record(self, findings: Findings, sample: Sample, trial: Trial) -> None:
        if trial.note:
            findings.notes[trial.note] = None
        if trial.status == "void":
            findings.void_reasons.append(trial.reason)
            if sample.style == "given":
                findings.notes[f"A given input proves nothing: {trial.reason}."] = None
        elif trial.status == "undecided":
            findings.undecided = findings.undecided or trial.reason
        elif trial.status == "agrees":
            findings.agreed += 1
            findings.largest_error = max(findings.largest_error, trial.error)
        else:
            findings.accusation, findings.largest_error = (sample, trial), trial.error

    def _run(self, side: int, sample: Sample, budget: Budget, key: Hashable) -> Run:
        snapshot = (self._before, self._after)[side]
        is_reusable = key is not None and (side == 0 or self._alignment.after is snapshot.module)
        if is_reusable and key in snapshot.runs:
            return snapshot.runs[key]
        run = self._probes[side].probe(sample.values, budget)
        if run.outside_domain and not run.error and _discards_the_meaningless(self._probes[side], sample, budget, run):
            run.outside_domain = None
        if is_reusable and not run.error and sum(each.nbytes for each in tensors_in(run.result)) < _LARGEST_RESULT_KEPT:
            snapshot.runs[key] = run
        return run

    def _try(self, sample: Sample) -> Trial:
        budget, key = self.budget(sample), _key(sample.values)
        old = self._run(0, sample, budget, key)
        if isinstance(old.error, LimitError):
            self._endless += 1
        self._work += old.work if self._endless > _PATIENCE or not old.error else 0
        if old.error:
            return Trial("void", f"the original fails: {first_line(old.error.message)}")
        sample.did_run = True
        if not sample.is_hostile and old.work > self._usual.work:
            self._usual = old
        if not all(np.isfinite(each).all() for each in tensors_in(tuple(sample.values)) if each.dtype.kind == "f"):
            return self._on_nonfinite(sample, old)
        if not self._floors and not sample.is_hostile and not old.outside_domain:
            self._floors = [_SMALLEST_SCALE * _usual_size(each) for each in tensors_in(old.result)]
        new = self._run(
            1,
            sample,
            Budget(
                max(budget.steps, limits.check_steps // 100) + 10 * old.steps, budget.bytes + 10 * old.dynamic_bytes
            ),
            key,
        )
        trial = self._judge(sample, old, new)
        if old.outside_domain:
            reason = f"it is outside the domain of {name_node(old.outside_domain)}"
            note = "They differ on an input outside an operator's domain." if trial.status == "differs" else None
            return Trial("void", reason, note=note)
        if trial.status == "differs":
            if "float16" in self._dtypes[1] - self._dtypes[0] and self._settings.tolerance is None:
                trial.note = "It now computes in float16. If that is meant, set a tolerance."
            trial.results = old.result, None if new.error else new.result
            return self._confirm(sample, trial)
        return trial

    def _judge(self, sample: Sample, old: Run, new: Run) -> Trial:
        if new.error:
            return self._on_failure(new)
        distance = self._measure(old.result, new.result)
        if distance.is_close:
            note = "They differ in the sign of a zero." if distance.differs_in_zero_sign else None
            return Trial("agrees", error=distance.error, note=note)
        if not old.outside_domain and self._is_random:
            return Trial("undecided", "the program draws random numbers, so its results cannot be compared")
        trial = Trial("differs", distance.describe(), distance.error)
        return self._weigh_rounding(sample, old, new, trial) if self._has_floats and not old.outside_domain else trial

    def _on_failure(self, new: Run) -> Trial:
        assert new.error
        reason, node = first_line(new.error.message), new.error.node
        if isinstance(new.error, LimitError):
            self._work += new.work
            return Trial("undecided", f"the result of the step was stopped where the original returns: {reason}")
        if not isinstance(node, Expr):  # The inputs do not suit its narrower signature.
            return Trial("void", reason)
        if _is_external(node):
            return Trial("undecided", f"the result of the step cannot be run: {reason}")
        return Trial("differs", f"the original returns, but {name_node(node)} now fails: {reason}", math.inf)

    def _weigh_rounding(self, sample: Sample, old: Run, new: Run, trial: Trial) -> Trial:
        """Run both again in float64, where rounding all but vanishes and a wrong answer stays."""
        budget = self.budget(sample)
        budget = Budget(budget.steps + 10 * new.steps, budget.bytes + 10 * new.dynamic_bytes)
        wide_old, wide_new = (WideProbe(each.module).probe(sample.values, budget) for each in self._probes)
        if wide_old.error or wide_new.error:
            return Trial("void", "rounding decides whether it runs") if sample.is_hostile else trial
        gap = self._measure(wide_old.result, wide_new.result, as_dtypes_of=old.result)
        old_noise = self._measure(wide_old.result, old.result).error
        if old_noise == math.inf and wide_old.peak > 1:
            return Trial("void", "the original overflows")
        distance = self._measure(old.result, new.result)
        if gap.is_close and distance.is_within_cap:
            return Trial("agrees", error=trial.error)
        for seed in range(2):
            if _NOISE_MARGIN * old_noise < min(trial.error, math.inf if gap.is_close else gap.error):
                shaken = WideProbe(self._before.module, seed).probe(sample.values, budget)
                old_noise = max(
                    old_noise, math.inf if shaken.error else self._measure(wide_old.result, shaken.result).error
                )
        new_noise = self._measure(wide_new.result, new.result).error
        if not gap.is_close and gap.error > _NOISE_MARGIN * max(old_noise, new_noise):
            return trial
        if distance.is_within_cap:
            return Trial("agrees", error=trial.error)
        if trial.error == math.inf and wide_old.peak > _NEAR_OVERFLOW:
            return Trial("void", "the original is at the edge of overflow")
        if sample.is_hostile and _NOISE_MARGIN * old_noise >= trial.error:
            note = "They differ on an input where rounding decides the original's result too."
            return Trial("void", "rounding decides the original's result", note=note)
        trial.is_rounding = gap.error < math.inf
        if trial.is_rounding:
            trial.note = ROUNDING_NOTE
        return trial

    def _confirm(self, sample: Sample, trial: Trial) -> Trial:
        """ONNX Runtime has the last word on two ONNX models."""
        if not (self._before.model and self._after.model and has_runtime()):
            return trial
        names = [[param.name_hint for param in each.module["main"].params] for each in self._probes]
        old = run_in_runtime(self._before.model, dict(zip(names[0], sample.values, strict=True)))
        if old.status == "does not load":
            trial.note = trial.note or "ONNX Runtime cannot load the original, and so has not confirmed this."
            return trial
        if old.status == "fails":
            return Trial("void", f"the original fails in ONNX Runtime: {first_line(old.detail)}")
        new = run_in_runtime(self._after.model, dict(zip(names[1], sample.values, strict=True)))
        if new.status == "returns":
            distance = self._measure(old.detail, new.detail)
            if distance.is_within_cap if trial.is_rounding else distance.is_close:
                note = "Our interpreter saw a difference on one input, but ONNX Runtime did not."
                return Trial("agrees", error=distance.error, note=note)
        trial.is_confirmed = True
        return trial

    def _on_nonfinite(self, sample: Sample, old: Run) -> Trial:
        new = self._probes[1].probe(sample.values, self.budget(sample))
        if not new.error and (distance := self._measure(old.result, new.result)).is_within_cap:
            return Trial("agrees", error=distance.error)
        return Trial("void", "it is not finite", note="They differ on an input that holds NaN or infinity.")

    def _try_nonfinite(self, sample: Sample, findings: Findings) -> None:
        old = self._probes[0].probe(sample.values, self.budget(sample))
        if not old.error and (note := self._on_nonfinite(sample, old).note):
            findings.notes[note] = None

    def _measure(self, left: Value, right: Value, as_dtypes_of: Value = None) -> Distance:
        dtypes = [each.dtype for each in tensors_in(as_dtypes_of)]
        return measure(left, right, self._settings.tolerance, self._floors, dtypes)

    @cached_property
    def _dtypes(self) -> list[set[str]]:
        """Those that the nodes of each side make."""
        return [
            {each.dtype for node in flow.nodes for each in tensor_types(node.checked_type) or ()}
            for flow in self._flows
        ]

    @property
    def _has_floats(self) -> bool:
        return any(dtype[0] in "f?" for side in self._dtypes for dtype in side)

    @cached_property
    def _is_random(self) -> bool:
        return any(_draws_random_numbers(node) for flow in self._flows for node in flow.nodes)

    @property
    def _flows(self) -> tuple[Flow, Flow]:
        return self._before.flow, self._after.flow


def _discards_the_meaningless(probe: Probe, sample: Sample, budget: Budget, run: Run) -> bool:
    """Whether what lies outside a domain has no bearing on the result, as in `where(x > 0, log(x), 0)`."""
    if any(np.isnan(each).any() for each in tensors_in(run.result) if each.dtype.kind == "f"):
        return False
    for stand_in in _STAND_INS:
        other = StandInProbe(probe.module, stand_in).probe(sample.values, budget)
        run.work += other.work
        if other.error or measure(run.result, other.result).error:
            return False
    return True


def _is_external(node: object) -> bool:
    return isinstance(node, Call) and isinstance(node.op, Op) and node.op.definition.effect is Effect.EXTERNAL


def _draws_random_numbers(node: object) -> bool:
    if not (isinstance(node, Call) and _is_external(node)):
        return False
    return node.op_name != "opaque" or str(node.attrs.name).rpartition(".")[2].startswith(_RANDOM_OPERATORS)


def _usual_size(array: np.ndarray) -> float:
    if array.dtype.kind != "f":
        return 0.0
    return magnitude(array[np.abs(array) < 1e4])


def _key(values: list[Value]) -> Hashable:
    """Equal for equal tensors. None for inputs of other kinds, whose programs are cheap to run."""
    if not all(isinstance(each, np.ndarray) for each in values):
        return None
    return tuple(map(array_digest, values))

"""Differential testing: running both sides of a step on one input after another.

Each changed region is judged on `before`'s own values. A region that disagrees is only a lead. It becomes a finding
once the two whole programs show it, and their own runtime does not know better.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from workbench.debug.diff.cut_points import Sweep
from workbench.debug.diff.differences import name_node
from workbench.debug.diff.pair import ProgramPair
from workbench.debug.diff.regions import Partition, Region
from workbench.debug.validate.comparator import Comparator, Judgement, Meter
from workbench.debug.validate.findings import Finding, Findings
from workbench.debug.validate.reach import Reach
from workbench.debug.validate.regional import RegionTests, Values
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.verdict import Cause
from workbench.errors import ExecutionError, LimitError
from workbench.inputs import InputGenerator, NoInputs, Sample
from workbench.inputs.generator import MOST_FAILED_TRIALS, with_nonfinite
from workbench.inputs.tensors import STYLES
from workbench.interpreter.probes import Budget, Probe, Recorder, Run
from workbench.interpreter.values import Value
from workbench.ir import Call, Effect, Expr, Op
from workbench.limits import limits
from workbench.numerics.comparison import Discrepancy, Mismatch, relative_error, tensors_in, zip_tensors
from workbench.numerics.dtypes import is_float
from workbench.wording import first_line

_FEWEST_TRIALS = 6
_TRIALS_AFTER_A_FINDING = 20
_WORK_ALLOWED = 6 * 10**8
_CHEAP_RUN = 3 * 10**7
_PATIENCE = 2
_MOST_REFINEMENTS = 12
_PLAIN_ERROR = 1e-2


class DifferentialTest:
    """`confirm` gives a finding back, or says why it does not stand. `names` are those of the results."""

    def __init__(
        self,
        pair: ProgramPair,
        generator: InputGenerator,
        settings: Settings,
        confirm: Callable[[Finding], Finding | str] | None = None,
        names: tuple[str, ...] = (),
    ) -> None:
        self._pair, self._generator, self._settings, self._confirm, self._names = (
            pair,
            generator,
            settings,
            confirm,
            names,
        )
        self.findings, self._meter = Findings(), Meter()
        self._after = Probe(pair.after.flow.module, pair.draws)
        self._usual = Run()  # The costliest on an input that is not adversarial.
        self._endless = self._refinements = 0
        self._shapes_run: set[object] = set()
        self.regions = RegionTests(pair, self._first_partition(), self._meter)
        self.reach = Reach(pair, self.regions.partition.regions)

    @cached_property
    def comparator(self) -> Comparator:
        """Of the two whole programs."""
        lowest = max((test.comparator.least_unit for test in self.regions.tests.values()), default=0)
        return Comparator(self._pair.diff, [self._pair.draws] * 2, self._meter, self._settings.tolerance, lowest)

    def run(self, leads: Iterable[Sample] = ()) -> Findings:
        """`leads` are inputs that a prover suspects."""
        findings, generated, usable = self.findings, 0, None
        try:
            for sample in self._generator.samples():
                generated += not sample.is_given
                if generated > self._settings.most_trials or (generated and self._is_enough(generated - 1)):
                    break
                agreed = findings.agreed
                self.try_sample(sample)
                usable = usable or (sample if findings.agreed > agreed else None)
                if self._is_settled():
                    return findings
        except NoInputs as error:
            findings.inconclusive.append(str(error))
            findings.note(f"Only the given inputs were tried: {error}." if findings.agreed else None)
        if self._settings.is_thorough and not findings.faults:
            steered = self.reach.steered(self._generator.roles, self.budget, self._usual.work)
            for sample in itertools.chain(leads, steered):
                self.try_sample(sample)
                if findings.faults:
                    return findings
            if usable and findings.agreed > len(STYLES):
                self._try_nonfinite(with_nonfinite(usable))
        return findings

    def budget(self, sample: Sample) -> Budget:
        if sample.is_given or self._settings.budget:
            return self._settings.budget or Budget.in_full()
        # Once some inputs have made it run without end, the rest get little more than those that returned.
        share = 100 if self._endless < _PATIENCE else 10_000
        size = len(self._pair.before.flow.exprs) + len(self._pair.after.flow.exprs)
        steps = limits.check_steps // share + 4 * size + 2 * self._usual.steps
        # Where a value decides a size, an adversarial one asks for gigabytes and shows nothing more.
        spare = min(limits.check_bytes // 16, 2**24) if sample.is_adversarial else limits.check_bytes // 16
        return Budget(steps, spare + 4 * self._usual.dynamic_bytes)

    def values_of(self, sample: Sample) -> Values:
        """Of all of `before`'s top-level nodes."""
        recorder = self._pair.before.recorder(self._pair.before.nodes, self._pair.draws)
        return {} if self._run_before(recorder, sample).error else self._pair.before.values(recorder, sample.values)

    def _first_partition(self) -> Partition:
        pair = self._pair
        if not (pair.before.can_be_cut and pair.after.can_be_cut) or len(pair.before.results) != len(
            pair.after.results
        ):
            return Partition(pair, None)
        samples = self._generator.typical() if self._settings.most_trials else self._generator.samples()
        values: Values = {}
        budget = Budget(0, 0)
        try:
            for sample in itertools.islice(samples, MOST_FAILED_TRIALS if self._settings.most_trials else 1):
                if (values := self.values_of(sample)) or self._endless > _PATIENCE:
                    budget = self.budget(sample).times(11)
                    break
        except NoInputs:
            pass  # What is the same by structure is still found.
        return Partition(pair, Sweep(pair, values, budget).run())

    def _is_enough(self, generated: int) -> bool:
        findings = self.findings
        if findings.faults and generated >= _TRIALS_AFTER_A_FINDING:
            return True
        if findings.undecided and not findings.agreed:
            return generated >= _FEWEST_TRIALS
        has_enough = generated >= _FEWEST_TRIALS and (findings.agreed >= _FEWEST_TRIALS or bool(findings.faults))
        return self._meter.work > _WORK_ALLOWED and (has_enough or generated >= MOST_FAILED_TRIALS)

    def _is_settled(self) -> bool:
        """Whether there is a finding, and no more is to be learnt: neither another fault nor a plainer input."""
        faults = self.findings.faults
        if not faults or not self._settings.is_thorough or faults[0].cause is Cause.SIGNATURE:
            return bool(faults)
        return not self._seeks_plainer_input() and len(self._settled()) == len(self.regions.tests)

    def _seeks_plainer_input(self) -> bool:
        faults = self.findings.faults
        return (
            bool(faults)
            and faults[0].error < _PLAIN_ERROR
            and not (faults[0].sample.is_given and faults[0].error > 1e-4)
        )

    def faulty(self) -> dict[Region, Finding]:
        """Those of today's regions in which a fault was found."""
        found: dict[Region, Finding] = {}
        for finding in self.findings.faults:
            found |= {region: finding for region in finding.regions if region not in found}
        return found

    def _settled(self) -> set[Region]:
        return {*self.faulty(), *(region for region in self.regions.tests if region.kind == "proved")}

    def _run_before(self, recorder: Recorder, sample: Sample) -> Run:
        run = recorder.probe(sample.values, self.budget(sample))
        self._endless += isinstance(run.error, LimitError)
        self._meter.work += run.work if self._endless > _PATIENCE or not run.error else 0
        if not run.error and sample.style in ("given", "random") and run.work > self._usual.work:
            self._usual = replace(run, result=None)
        return run

    def try_sample(self, sample: Sample) -> None:
        recorder, faults = self.regions.recorder, self.findings.faults
        with self.reach.watching(sample, recorder, self._after):
            old = self._run_before(recorder, sample)
            if old.error:
                return self._inconclusive(sample, f"the original fails: {first_line(old.error.message)}")
            sample.did_run, budget = True, self._budget_after(sample, old)
            values = self._pair.before.values(recorder, sample.values)
            is_whole = self.regions.partition.cuts is None
            leads = {} if is_whole else self.regions.leads(sample, values, budget, self._settled())
            must_judge = bool(leads) or is_whole or self._settings.tolerance is not None
            shapes = tuple(each.shape for each in tensors_in(tuple(sample.values)))
            is_needless = (
                not self._seeks_plainer_input() if faults else old.work > _CHEAP_RUN and shapes in self._shapes_run
            )
            if is_needless and not must_judge:
                return self._agree(sample, old.result, old.result)
            self._shapes_run.add(shapes)
            new = self._after.probe(sample.values, budget)
            self._meter.work += new.work
        if new.error:
            return self._on_failure(sample, old.result, new.error, values, leads, budget)
        error = relative_error(old.result, new.result)
        if faults and self._seeks_plainer_input() and error >= 4 * faults[0].error:
            leads |= (
                {}
                if is_whole
                else self.regions.leads(sample, values, budget, set(self.regions.tests) - set(self.faulty()))
            )
        elif faults and not leads:
            return None
        elif not must_judge and (error < _PLAIN_ERROR or sample.is_adversarial):
            return self._agree(sample, old.result, new.result)
        self._judge(sample, old.result, new.result, values, leads, budget)

    def _budget_after(self, sample: Sample, old: Run) -> Budget:
        budget = self.budget(sample)
        steps = max(budget.steps, limits.check_steps // 100)
        return Budget(steps + 10 * old.steps, budget.bytes + 10 * old.dynamic_bytes)

    def _judge(
        self, sample: Sample, old: Value, new: Value, values: Values, leads: dict[Region, Judgement], budget: Budget
    ) -> None:
        is_suspected = any(each.cause for each in leads.values())
        is_strict = is_suspected or (not self.comparator.ends_in_edits and self.regions.partition.cuts is None)
        judgement = self.comparator.judge(sample, old, new, budget, is_strict, self._names)
        if is_suspected:
            values, leads = self._refined(sample, values, leads, budget)
        suspects = [region for region, each in leads.items() if each.cause]
        if not judgement.cause and self._settings.tolerance is None:
            quiet = [region for region in suspects if leads[region].cause is Cause.VALUES]
            judgement = self._quiet_fault(sample, old, new, values, quiet, budget) or judgement
        self.findings.note(judgement.note if not judgement.cause else None)
        if judgement.cause:
            regions = suspects or list(leads) or [each for each in self.regions.tests if each.kind != "proved"]
            self._report(
                Finding(
                    sample,
                    judgement.cause,
                    judgement.reason,
                    (old, new),
                    judgement.note,
                    judgement.where,
                    False,
                    regions,
                )
            )
        elif judgement.is_undefined:
            self._inconclusive(sample, judgement.reason)
        else:
            self._agree(sample, old, old if judgement.is_excused else new)

    def _refined(
        self, sample: Sample, values: Values, leads: dict[Region, Judgement], budget: Budget
    ) -> tuple[Values, dict[Region, Judgement]]:
        """A region may disagree only because it was cut where two values were equal by chance."""
        if self._refinements >= _MOST_REFINEMENTS:
            return values, leads
        earlier, values = set(self.regions.tests), self.values_of(sample) or values
        if not self.regions.refine(values, budget):
            return values, leads
        self._refinements += 1
        for finding in self.findings.faults:
            if not self.regions.tests.keys() >= set(finding.regions):
                self._blame_anew(finding, budget)
        kept = {region: each for region, each in leads.items() if region in self.regions.tests}
        return values, kept | self.regions.leads(sample, values, budget, earlier)

    def _blame_anew(self, finding: Finding, budget: Budget) -> None:
        """Among the regions that those of an earlier finding were cut into."""
        heirs = [region for region in self.regions.tests if any(map(region.overlaps, finding.regions))]
        leads = self.regions.leads(
            finding.sample, self.values_of(finding.sample), budget, self.regions.tests.keys() - heirs
        )
        finding.regions = [region for region, each in leads.items() if each.cause] or heirs

    def _quiet_fault(
        self, sample: Sample, old: Value, new: Value, values: Values, regions: list[Region], budget: Budget
    ) -> Judgement | None:
        """One that is plain in its region, but reaches the result no larger than the rounding of other edits.

        It is real if giving it to `before` accounts for the difference between the two results.
        """
        try:
            left = Discrepancy(old, new)
            self.comparator.excuse_undefined(left, sample, budget)
            if not (regions and left):
                return None
            injections = [self.regions.tests[region].injection(values, budget) for region in regions]
            exact, theirs = (self.comparator.wide(side, sample.values, budget) for side in (0, 1))
            first = self.comparator.wide(0, sample.values, budget, injections[0])
            together = {node: shift for each in injections for node, shift in each.items()}
            injected = self.comparator.wide(0, sample.values, budget, together) if len(regions) > 1 else first
            real, unexplained, alone = (
                np.linalg.norm(left.gaps(*each)) for each in ((exact, theirs), (injected, theirs), (exact, first))
            )
            # Two regions whose differences cancel were only cut in the wrong place.
            if not (2 * unexplained < real and alone < 2 * real):
                return None
            left.excuse(4 * left.gaps(exact, theirs) < left.gaps(old, new))
        except Mismatch:
            return None
        return Judgement(Cause.VALUES, left.describe(self._names), None, left) if left else None

    def _on_failure(
        self,
        sample: Sample,
        old: Value,
        error: ExecutionError,
        values: Values,
        leads: dict[Region, Judgement],
        budget: Budget,
    ) -> None:
        reason, node = first_line(error.message), error.node
        if isinstance(error, LimitError):
            self._undecided(f"the result of the step was stopped where the original returns: {reason}")
        elif not isinstance(node, Expr):
            self._report(Finding(sample, Cause.SIGNATURE, f"it now refuses inputs that it took: {reason}", (old, None)))
        elif isinstance(node, Call) and isinstance(node.op, Op) and node.op.definition.effect is Effect.EXTERNAL:
            self._undecided(f"the result of the step cannot be run: {reason}")
        elif outside := self.comparator.outside_domain(sample, budget):
            self._inconclusive(sample, f"it is outside the domain of {name_node(outside)}")
        else:
            _, leads = self._refined(sample, values, leads, budget) if leads else (values, leads)
            regions = [region for region, each in leads.items() if each.cause]
            reason = f"the original returns, but {name_node(node)} now fails: {reason}"
            self._report(Finding(sample, Cause.FAILURE, reason, (old, None), regions=regions))

    def _report(self, finding: Finding) -> None:
        if finding.cause is not Cause.SIGNATURE:
            if not self._is_repeatable(finding):
                return self._undecided("the original gives other results each time, so they cannot be compared")
            if isinstance(answer := self._confirm(finding) if self._confirm else finding, str):
                self.findings.note(f"On one input, {answer}.")
                return self._inconclusive(finding.sample, answer)
            finding = answer
        faults = self.findings.faults
        is_plainer = self._seeks_plainer_input() and finding.error >= 4 * faults[0].error
        faults.insert(0 if is_plainer else len(faults), finding)

    def _is_repeatable(self, finding: Finding) -> bool:
        """An operator that we cannot see into may draw random numbers."""
        operators = (each for each in self._pair.before.flow.exprs if isinstance(each, Op))
        if not any(op.definition.effect is Effect.EXTERNAL for op in operators):
            return True
        again = self.regions.recorder.probe(finding.sample.values, self.budget(finding.sample))
        return not again.error and not relative_error(finding.results[0], again.result)

    def _agree(self, sample: Sample, old: Value, new: Value) -> None:
        floats = [each for each in tensors_in(old) if each.size]
        if floats and all(is_float(each.dtype) and np.isnan(each).all() for each in floats):
            return self._inconclusive(sample, "the original's result is NaN throughout")
        self.findings.agreed += 1
        if old is not new and not self.findings.faults:
            if not sample.is_adversarial:
                self.findings.largest_error = max(self.findings.largest_error, relative_error(old, new))
            if _differs_in_zero_sign(old, new):
                self.findings.note("They differ in the sign of a zero.")

    def _inconclusive(self, sample: Sample, reason: str) -> None:
        self.findings.inconclusive.append(reason)
        self.findings.note(f"A given input proves nothing: {reason}." if sample.is_given else None)

    def _undecided(self, reason: str) -> None:
        self.findings.undecided = self.findings.undecided or reason

    def _try_nonfinite(self, sample: Sample) -> None:
        old, new = (each.probe(sample.values, self.budget(sample)) for each in (self.regions.recorder, self._after))
        if not old.error and (new.error or relative_error(old.result, new.result) > _PLAIN_ERROR):
            self.findings.note("They differ on an input that holds NaN or infinity.")


def _differs_in_zero_sign(old: Value, new: Value) -> bool:
    try:
        pairs = [(a, b) for a, b in zip_tensors(old, new) if is_float(a.dtype)]
    except Mismatch:
        return False
    return any(((a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b))).any() for a, b in pairs)

"""Differential testing: running both sides of a step on one input after another.

Each changed region is judged on `before`'s own values. A region that disagrees is only a lead. It becomes a finding
once the two whole programs show it, and their own runtime does not know better.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from workbench.debug.diff.cut_points import Sweep
from workbench.debug.diff.differences import name_node
from workbench.debug.diff.pair import ProgramPair
from workbench.debug.diff.regions import Partition, Region
from workbench.debug.validate.budgets import TrialBudgets
from workbench.debug.validate.comparator import Comparator, Judgement, Meter, float_dtypes
from workbench.debug.validate.compiled import run_compiled
from workbench.debug.validate.findings import Finding, Findings
from workbench.debug.validate.quiet_faults import quiet_fault
from workbench.debug.validate.reach import Reach
from workbench.debug.validate.regional import RegionTests, Values
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.streaming import RegionStream
from workbench.debug.validate.verdict import Cause
from workbench.errors import ExecutionError, LimitError
from workbench.inputs import InputGenerator, NoInputs, Sample
from workbench.inputs.generator import MOST_FAILED_TRIALS, with_nonfinite
from workbench.inputs.tensors import STYLES
from workbench.interpreter.probes import Budget, Probe, Run
from workbench.interpreter.values import Value
from workbench.ir import Call, Effect, Expr, Op
from workbench.numerics.comparison import Mismatch, difference, relative_error, tensors_in, zip_tensors
from workbench.numerics.dtypes import is_float
from workbench.wording import first_line

_FEWEST_TRIALS = 6
_TRIALS_AFTER_A_FINDING = 20
_WORK_ALLOWED = 6 * 10**8
_CHEAP_RUN = 3 * 10**7
_MOST_REFINEMENTS = 12
_PLAIN_ERROR = 1e-2
_COMPILED_TOLERANCE = 1e-5
_STOPPED = "the result of the step was stopped where the original returns"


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
        self._pair, self._generator, self._settings = pair, generator, settings
        self._confirm, self._names = confirm, names
        self.findings, self._meter = Findings(), Meter()
        self._before, self._after = RegionStream(pair), Probe(pair.after.flow.module, pair.draws)
        self.budgets = TrialBudgets(len(pair.before.flow.exprs) + len(pair.after.flow.exprs), settings.budget)
        self._refinements = 0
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
            steered = self.reach.steered(self._generator.roles, self.budgets.before, self.budgets.usual.work)
            for sample in itertools.chain(leads, steered):
                self.try_sample(sample)
                if findings.faults:
                    return findings
            if usable and findings.agreed > len(STYLES):
                self._try_nonfinite(with_nonfinite(usable))
        return findings

    def values_of(self, sample: Sample) -> Values:
        """Of all of `before`'s top-level nodes."""
        recorder = self._pair.before.recorder(self._pair.before.nodes, self._pair.draws)
        self._count(sample, run := recorder.probe(sample.values, self.budgets.before(sample)))
        return {} if run.error else self._pair.before.values(recorder, sample.values)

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
                if (values := self.values_of(sample)) or self.budgets.seems_endless:
                    budget = self.budgets.before(sample).times(11)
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

    def _is_plainer(self, error: float) -> bool:
        return self._seeks_plainer_input() and error >= 4 * self.findings.faults[0].error

    def faulty(self) -> dict[Region, Finding]:
        """Those of today's regions in which a fault was found."""
        found: dict[Region, Finding] = {}
        for finding in self.findings.faults:
            found |= {region: finding for region in finding.regions if region not in found}
        return found

    def _settled(self) -> set[Region]:
        return {*self.faulty(), *(region for region in self.regions.tests if region.kind == "proved")}

    def _count(self, sample: Sample, run: Run) -> None:
        self.budgets.note(sample, run)
        self._meter.work += run.work if self.budgets.seems_endless or not run.error else 0

    def try_sample(self, sample: Sample) -> None:
        faults, shapes = self.findings.faults, tuple(each.shape for each in tensors_in(tuple(sample.values)))
        is_whole, settled = self.regions.partition.cuts is None, self._settled()
        tests = [] if is_whole else [test for region, test in self.regions.tests.items() if region not in settled]
        must_judge = is_whole or self._settings.tolerance is not None
        # Once a large program has run whole at these sizes, its changed regions settle an input.
        is_routine = self.budgets.usual.work > _CHEAP_RUN and shapes in self._shapes_run and not must_judge
        with self.reach.watching(sample, self._before, self._after):
            region_budget = partial(self.budgets.after, sample)
            old, judged = self._before.judge(sample, self.budgets.before(sample), tests, region_budget, is_routine)
            self._count(sample, old)
            if old.error:
                return self._on_original_failure(sample, old.error)
            sample.did_run, budget, leads = True, region_budget(old), self.regions.counted(judged)
            must_judge |= bool(leads)
            if not must_judge and (not self._seeks_plainer_input() if faults else is_routine):
                return self._agree(sample, old.result, old.result)
            self._shapes_run.add(shapes)
            new = self._after.probe(sample.values, budget)
            self._meter.work += new.work
        if new.error:
            return self._on_failure(sample, old.result, new.error, leads, budget)
        error = relative_error(old.result, new.result)
        if self._is_plainer(error):
            if not is_whole:
                others = self.regions.tests.keys() - self.faulty()
                leads |= self.regions.leads(sample, self.values_of(sample), budget, others)
        elif faults and not leads:
            return None
        elif not must_judge and (error < _PLAIN_ERROR or sample.is_adversarial):
            return self._agree(sample, old.result, new.result)
        self._judge(sample, old.result, new.result, leads, budget)

    def _judge(self, sample: Sample, old: Value, new: Value, leads: dict[Region, Judgement], budget: Budget) -> None:
        is_suspected = any(each.cause for each in leads.values())
        is_strict = is_suspected or (not self.comparator.ends_in_edits and self.regions.partition.cuts is None)
        judgement = self.comparator.judge(sample, old, new, budget, is_strict, self._names)
        if is_suspected:
            leads = self._refined(sample, values := self.values_of(sample), leads, budget)
            quiet = [self.regions.tests[region] for region, each in leads.items() if each.cause is Cause.VALUES]
            is_excused = quiet and not judgement.cause and self._settings.tolerance is None
            if is_excused and (left := quiet_fault(self.comparator, quiet, sample, (old, new), values, budget)):
                judgement = Judgement(Cause.VALUES, left.describe(self._names), None, left)
        if judgement.cause:
            suspects = [region for region, each in leads.items() if each.cause] or list(leads) or self._unproved()
            finding = Finding(sample, judgement.cause, judgement.reason, (old, new), judgement.note, judgement.where)
            return self._report(replace(finding, regions=suspects))
        self.findings.note(judgement.note)
        if judgement.is_undefined:
            return self._inconclusive(sample, judgement.reason)
        self._agree(sample, old, old if judgement.is_excused else new)

    def _unproved(self) -> list[Region]:
        return [region for region in self.regions.tests if region.kind != "proved"]

    def _refined(
        self, sample: Sample, values: Values, leads: dict[Region, Judgement], budget: Budget
    ) -> dict[Region, Judgement]:
        """A region may disagree only because it was cut where two values were equal by chance."""
        earlier = set(self.regions.tests)
        if self._refinements >= _MOST_REFINEMENTS or not values or not self.regions.refine(values, budget):
            return leads
        self._refinements += 1
        for finding in self.findings.faults:
            if not self.regions.tests.keys() >= set(finding.regions):
                self._blame_anew(finding, budget)
        kept = {region: each for region, each in leads.items() if region in self.regions.tests}
        return kept | self.regions.leads(sample, values, budget, earlier)

    def _blame_anew(self, finding: Finding, budget: Budget) -> None:
        """Among the regions that those of an earlier finding were cut into."""
        heirs = [region for region in self.regions.tests if any(map(region.overlaps, finding.regions))]
        leads = self.regions.leads(
            finding.sample, self.values_of(finding.sample), budget, self.regions.tests.keys() - heirs
        )
        finding.regions = [region for region, each in leads.items() if each.cause] or heirs

    def _on_original_failure(self, sample: Sample, error: ExecutionError) -> None:
        """A user's input always counts, so one that is too long for the interpreter goes to the VM."""
        fuel = self.budgets.before(sample).fuel if sample.is_given and isinstance(error, LimitError) else 0
        old = run_compiled(self._pair.before.flow, sample.values, fuel) if fuel else None
        if not old or old.error or not (new := run_compiled(self._pair.after.flow, sample.values, 10 * fuel)):
            return self._inconclusive(sample, f"the original fails: {first_line(error.message)}")
        if isinstance(new.error, LimitError):
            return self._undecided(f"{_STOPPED}: {first_line(new.error.message)}")
        if new.error:
            cause, reason = Cause.FAILURE, f"the original returns, but it now fails: {first_line(new.error.message)}"
        elif found := difference(old.result, new.result, _COMPILED_TOLERANCE, names=self._names):
            if any(map(float_dtypes, self._pair.diff.flows)):
                return self._undecided(f"a given input runs too long to tell whether rounding explains that {found}")
            cause, reason = Cause.VALUES, found
        else:
            return self._agree(sample, old.result, new.result)
        results = old.result, new.result
        self._report(Finding(sample, cause, reason, results, regions=self._unproved(), is_compiled=True))

    def _on_failure(
        self, sample: Sample, old: Value, error: ExecutionError, leads: dict[Region, Judgement], budget: Budget
    ) -> None:
        reason, node = first_line(error.message), error.node
        if isinstance(error, LimitError):
            self._undecided(f"{_STOPPED}: {reason}")
        elif not isinstance(node, Expr):
            self._report(Finding(sample, Cause.SIGNATURE, f"it now refuses inputs that it took: {reason}", (old, None)))
        elif isinstance(node, Call) and isinstance(node.op, Op) and node.op.definition.effect is Effect.EXTERNAL:
            self._undecided(f"the result of the step cannot be run: {reason}")
        elif outside := self.comparator.outside_domain(sample, budget):
            self._inconclusive(sample, f"it is outside the domain of {name_node(outside)}")
        else:
            leads = self._refined(sample, self.values_of(sample), leads, budget) if leads else leads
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
        faults.insert(0 if self._is_plainer(finding.error) else len(faults), finding)

    def _is_repeatable(self, finding: Finding) -> bool:
        """An operator that we cannot see into may draw random numbers."""
        operators = (each for each in self._pair.before.flow.exprs if isinstance(each, Op))
        if not any(op.definition.effect is Effect.EXTERNAL for op in operators):
            return True
        again = self._before.probe(finding.sample.values, self.budgets.before(finding.sample))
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
        old, new = (each.probe(sample.values, self.budgets.before(sample)) for each in (self._before, self._after))
        if not old.error and (new.error or relative_error(old.result, new.result) > _PLAIN_ERROR):
            self.findings.note("They differ on an input that holds NaN or infinity.")


def _differs_in_zero_sign(old: Value, new: Value) -> bool:
    try:
        pairs = [(a, b) for a, b in zip_tensors(old, new) if is_float(a.dtype)]
    except Mismatch:
        return False
    return any(((a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b))).any() for a, b in pairs)

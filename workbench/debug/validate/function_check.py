"""The verdict on one function that structure alone does not settle: regions, then provers, then tests."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from workbench.analysis.dataflow import Port
from workbench.debug.diff.differences import Diff
from workbench.debug.diff.pair import ProgramPair
from workbench.debug.diff.regions import Region
from workbench.debug.diff.top_level import TopLevel
from workbench.debug.prove.composition import RegionProofs
from workbench.debug.prove.leads import work_back
from workbench.debug.prove.theories import Proof
from workbench.debug.validate.culprits import CulpritSearch
from workbench.debug.validate.differential import DifferentialTest
from workbench.debug.validate.findings import Finding, Findings
from workbench.debug.validate.native import Oracle
from workbench.debug.validate.quantised import LOWERS_PRECISION
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.signature import Alignment
from workbench.debug.validate.verdict import Cause, Kind, Parting, Verdict
from workbench.inputs import InputGenerator, Sample
from workbench.inputs.generator import MOST_FAILED_TRIALS, input_names
from workbench.inputs.literals import Literal, Literals, literals_of
from workbench.interpreter.probes import is_random
from workbench.interpreter.values import Value
from workbench.ir import Expr
from workbench.wording import count_text

_MOST_LEADS = 4
_MOST_SUSPECTS = 3


class FunctionCheck:
    """Of `main`, in the two modules of `diff`. `literals` are what each side mentions outside its module."""

    def __init__(
        self,
        diff: Diff,
        alignment: Alignment,
        given: Sequence[Sample],
        settings: Settings,
        oracle: Oracle | None = None,
        literals: Sequence[Iterable[Literal]] = ((), ()),
    ) -> None:
        before, after = diff.flows
        self._pair = ProgramPair(TopLevel(before), TopLevel(after), diff, _shared_draws(diff))
        self._alignment, self._settings, self._oracle, self._literals = alignment, settings, oracle, literals
        self._generator = InputGenerator(before, alignment.input_types, given)
        names = tuple(f"the output {each}" for each in oracle.before.convention.outputs) if oracle else ()
        self._test = DifferentialTest(self._pair, self._generator, settings, oracle.confirm if oracle else None, names)
        self._proofs = RegionProofs()

    @property
    def regions(self) -> list[Region]:
        return self._test.regions.partition.regions

    def verdict(self) -> Verdict:
        if (proof := self._prove_regions()) and proof.outcome == "proved":
            return Verdict("proved", self._with_tally(proof), regions=self.regions)
        self._aim_inputs()
        found = self._test.run(self._leads())
        proof, faulty = self._prove_regions(), self._test.faulty()
        for region, test in self._test.regions.tests.items():
            agreed = found.agreed if region.is_whole else test.agreed
            if region in faulty:
                region.kind, region.reason = "differs", faulty[region].reason
                region.counterexample = self._named(faulty[region].sample)
            elif region.kind != "proved" and not agreed:
                region.kind, region.reason = "unchecked", "it was run on no input that counts"
            elif region.kind not in ("proved", "equivalent"):
                region.kind = "tested"
                if region in self._proofs.of and self._proofs.of[region].outcome == "refuted":
                    region.reason += ", but no input of the whole program was found to show that"
        if found.faults:
            return self.on_finding(found.faults[0], found)
        verdict = Verdict("unchecked", "", list(found.notes), trials=found.agreed, regions=self.regions)
        if found.undecided or not found.agreed:
            why = next(iter(found.inconclusive), "none was tried")
            return replace(verdict, reason=found.undecided or f"no input counts, because {why}")
        if self._test.comparator.least_unit:
            verdict.notes.append(LOWERS_PRECISION)
        closeness = f" to within {found.largest_error:.2g}" if found.largest_error else ""
        reason = f"agreed{closeness} on {count_text(found.agreed, 'input')}"
        verdict = replace(verdict, largest_error=found.largest_error)
        if proof:
            kind: Kind = "proved" if proof.outcome == "proved" else "equivalent"
            return replace(verdict, kind=kind, reason=f"{self._with_tally(proof)}; {reason}")
        if self._settings.is_thorough:
            is_covered = all(self._proofs.of[region].holds for region in self.regions)
            reason += f"; {self._proofs.tally(self._test.regions.partition)}"
            reason += ", but it may fail in code outside them, or on inputs that it took before" * is_covered
        return replace(verdict, kind="tested", reason=reason)

    def on_finding(self, finding: Finding, found: Findings | None = None) -> Verdict:
        """The verdict, with the culprits of this fault and of any other that was found."""
        found = found or Findings([finding])
        verdict = verdict_on(finding, self._named(finding.sample), self._oracle)
        verdict = replace(verdict, notes=[*verdict.notes, *found.notes], trials=found.agreed + 1, regions=self.regions)
        if not self._settings.is_thorough or finding.cause is Cause.SIGNATURE:
            return verdict
        if finding.is_compiled:
            edits = [
                node for each in finding.regions for node in each.before or [old.source for old, _ in each.outputs]
            ]
            return replace(verdict, partings=[Parting(node) for node in edits[-_MOST_SUSPECTS:]])
        budget, draws = self._test.budgets.before(finding.sample).times(11), self._pair.draws
        whole = CulpritSearch(self._pair.diff, [draws, draws], finding.sample.values, budget)
        faulty = self._test.faulty()
        partings = [
            each for region, its in faulty.items() if not region.is_whole for each in self._partings(region, its)
        ]
        unique = {each.node: each for each in reversed(partings or whole.partings())}
        return replace(verdict, partings=list(reversed(unique.values())), node_errors=whole.node_errors())

    def _partings(self, region: Region, finding: Finding) -> list[Parting]:
        test, (old, new) = self._test.regions.tests[region], region.excerpts
        inputs = test.inputs(self._test.values_of(finding.sample))
        search = CulpritSearch(region.diff, test.draws, inputs, self._test.budgets.before(finding.sample).times(11))
        found = [
            replace(each, node=old.original(each.node), counterpart=new.originals.get(each.counterpart or each.node))
            for each in search.partings()
            if old.original(each.node) in self._pair.before.flow.operands
        ]
        is_edited = (each.node in region.before or each.node in self._pair.diff.edited[0] for each in found)
        if region.before and not any(is_edited):
            # What the search found is only bypassed, as when two nodes are merged across it. The edit is to blame too.
            return [*found[:2], Parting(region.before[-1])]
        if found:
            return found
        # Something was put in, so the fault shows at what reads it.
        flow = self._pair.before.flow
        readers = [user for port, _ in region.outputs for user, _ in flow.users.get(port.source, ())]
        edited = [user for user in readers if any(_reads(self._pair, user, each) for _, each in region.outputs)]
        return [Parting(node, self._pair.diff.matching.get(node)) for node in edited[:1]]

    def _prove_regions(self) -> Proof | None:
        """What the proofs of the regions add up to, if they cover the whole."""
        if not self._settings.is_thorough:
            return None
        self._proofs.extend(partition := self._test.regions.partition)
        return None if self._alignment.is_narrowed else self._proofs.outcome(partition)

    def _with_tally(self, proof: Proof) -> str:
        tally = self._proofs.tally(self._test.regions.partition)
        return f"{tally}: {proof.reason}" if self.regions else proof.reason

    def _leads(self) -> Iterator[Sample]:
        """Inputs aimed by the solver. They are asked for after the others, which may have refined the regions."""
        self._prove_regions()
        if not self._proofs.refuted or self._generator.stays_in_range:  # The solver knows nothing of that range.
            return
        starts = islice(self._generator.typical(), MOST_FAILED_TRIALS)
        if start := next((each for each in starts if self._test.values_of(each)), None):
            budget = self._test.budgets.before(start)
            for region, proof in self._proofs.refuted[:_MOST_LEADS]:
                if lead := work_back(self._pair, region, proof, start, self._generator.roles, budget):
                    yield lead

    def _aim_inputs(self) -> None:
        flows = self._pair.diff.flows
        sides = [[*own, *literals_of(flow, flow.nodes)] for own, flow in zip(self._literals, flows, strict=True)]
        edited = [
            literal
            for region in self.regions
            for flow, nodes in zip(flows, (region.before, region.after), strict=True)
            for literal in literals_of(flow, nodes)
        ]
        self._generator.literals = Literals.of_pair(sides[0], sides[1], edited)
        self._generator.stays_in_range = self._test.comparator.least_unit > 0

    def _named(self, sample: Sample) -> dict[str, Value]:
        return dict(zip(input_names(self._pair.before.flow.module), sample.values, strict=True))


def verdict_on(finding: Finding, counterexample: dict[str, Value], oracle: Oracle | None) -> Verdict:
    return Verdict(
        "invalid" if finding.cause is Cause.SIGNATURE else "differs",
        finding.reason
        + (
            f"; {oracle.name} confirms it"
            if oracle and finding.is_confirmed and oracle.name not in finding.reason
            else ""
        ),
        [finding.note] if finding.note else [],
        counterexample,
        finding.results,
        largest_error=finding.error,
        trials=1,
        is_confirmed=finding.is_confirmed,
        cause=finding.cause,
    )


def _reads(pair: ProgramPair, old_user: Expr, port: Port) -> bool:
    new_user = pair.diff.matching.get(old_user)
    return new_user is not None and port in pair.after.flow.operands.get(new_user, ())


def _shared_draws(diff: Diff) -> dict[Expr, int]:
    """A number for each random operator, the same for two that stand for each other."""
    olds, news = ([node for node in flow.nodes if is_random(node)] for flow in diff.flows)
    draws = {node: number for number, node in enumerate(olds)}
    unmatched = (draws[old] for old in olds if diff.matching.get(old) not in news)
    for new in news:
        old = diff.inverse.get(new)
        draws[new] = draws[old] if old in olds and old is not None else next(unmatched, len(draws))
    return draws

"""Proving each region of a step, with its neighbours where it cannot be proved alone, and what that adds up to."""

from collections import defaultdict

from workbench.analysis import alpha_equal, structural_hash
from workbench.debug.diff.differences import name_node
from workbench.debug.diff.regions import Partition, Region
from workbench.debug.prove.provers import STRUCTURE, is_exhaustive, prove
from workbench.debug.prove.theories import Proof
from workbench.wording import count_text

_MOST_GROWTHS = 3
_LARGEST_GROWN = 400  # Nodes, of both sides together.
_PATIENCE = 8  # Once so many regions have grown in vain, no more do.


class RegionProofs:
    """Sets the `kind` and the `reason` of each region that it is shown."""

    def __init__(self) -> None:
        self.of: dict[Region, Proof] = {}
        self.refuted: list[tuple[Region, Proof]] = []
        """For each region that failed, the one furthest grown for which the solver has values."""
        self._by_form: dict[tuple[int, ...], list[tuple[Region, Proof]]] = defaultdict(list)
        self._failures = 0
        self._whole: Proof | None = None

    def extend(self, partition: Partition) -> None:
        fresh = [region for region in partition.regions if region not in self.of]
        for region in fresh:
            self.of[region] = self._with_growth(region)
        failed = [region for region in fresh if not self.of[region].holds]
        if failed and (whole := self._of_whole(partition)) and whole.holds:  # Some cut point was false.
            self.of.update(dict.fromkeys(failed, whole._replace(reason=f"{whole.reason}, as part of the whole")))
        for region in fresh:
            proof = self.of[region]
            region.kind, region.reason = proof.outcome if proof.holds else "unchecked", proof.reason

    def outcome(self, partition: Partition) -> Proof | None:
        """Of the two programs, if the proofs cover them."""
        proofs = [self.of[region] for region in partition.regions]
        if not all(each.holds for each in proofs) or not is_exhaustive(partition):
            return None
        inexact = [each for each in proofs if each.outcome == "equivalent"]
        reasons = dict.fromkeys(each.reason for each in inexact or proofs)
        longest = [each for each in reasons if not any(other != each and other.startswith(each) for other in reasons)]
        return Proof("equivalent" if inexact else "proved", "; ".join(longest) or STRUCTURE)

    def tally(self, partition: Partition) -> str:
        """How many regions are proved, and why the first of the others is not."""
        regions = partition.regions
        failed = [region for region in regions if not self.of[region].holds]
        text = f"{len(regions) - len(failed)} of {count_text(len(regions), 'region')} proved"
        if failed and (nodes := failed[0].before or failed[0].after):
            return f"{text}; not the one at {name_node(nodes[-1])}: {failed[0].reason}"
        return f"{text}: {failed[0].reason}" if failed else text

    def _with_growth(self, region: Region) -> Proof:
        first = self._proof(region)
        lead, grown = (region, first), None if first.holds or region.is_whole else region
        for _ in range(_MOST_GROWTHS if self._failures < _PATIENCE else 0):
            if not (grown := grown and grown.grown()) or sum(len(cone.nodes) for cone in grown.cones) > _LARGEST_GROWN:
                break
            if (proof := self._proof(grown)).holds:
                return proof
            lead = (grown, proof) if proof.outcome == "refuted" else lead
        self._failures += not first.holds
        if lead[1].outcome == "refuted":
            self.refuted.append(lead)
        return first

    def _of_whole(self, partition: Partition) -> Proof | None:
        pair = partition.pair
        if self._whole is None and partition.cuts and len(pair.before.nodes) + len(pair.after.nodes) <= _LARGEST_GROWN:
            results = list(zip(pair.before.results, pair.after.results, strict=True))
            self._whole = self._proof(whole := Region(partition, results, partition.holders))
            if self._whole.outcome == "refuted":
                self.refuted.insert(0, (whole, self._whole))
        return self._whole

    def _proof(self, region: Region) -> Proof:
        """Regions of the same form are proved once."""
        modules = [each.module for each in region.excerpts]
        alike = self._by_form[tuple(map(structural_hash, modules))]
        for other, proof in alike:
            if _types(other) == _types(region) and all(
                map(alpha_equal, modules, (each.module for each in other.excerpts))
            ):
                return proof
        alike.append((region, proof := prove(region)))
        return proof


def _types(region: Region) -> list[object]:
    return [param.checked_type for param in region.excerpts[0].module["main"].params]

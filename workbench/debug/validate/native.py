"""Asking the programs' own checker and runtime, which see what our import cannot, and may overrule the interpreter."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from workbench.debug.frontend import NativeRun, Outcome
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.comparator import coarsest_unit, float_dtypes
from workbench.debug.validate.findings import Finding
from workbench.debug.validate.signature import SignaturePairing
from workbench.debug.validate.verdict import Cause, Verdict
from workbench.debug.validate.writes import run_natively
from workbench.errors import LimitError
from workbench.inputs import InputGenerator, NoInputs, Sample
from workbench.interpreter.probes import Budget, Probe, is_random
from workbench.interpreter.rounding import difference_beyond_rounding
from workbench.interpreter.values import Value
from workbench.ir import Constant
from workbench.numerics.comparison import Discrepancy, Mismatch, working_magnitude
from workbench.wording import first_line

_TOLERANCE = 1e-3  # A runtime's fused kernels approximate, so only what is plain counts. The interpreter sees the rest.
_SMALL_PROGRAM = 2**22  # Bytes of weights.
_TRIALS, _TRIALS_IF_LARGE, _MOST_LOOKED_AT = 10, 2, 40


@dataclass
class Oracle:
    """For two snapshots that both have an artefact."""

    before: Snapshot
    after: Snapshot
    pairing: SignaturePairing
    agreed: int = 0
    """On how many inputs `find_fault` saw the runtime give the same results."""

    @property
    def name(self) -> str:
        return " with ".join(dict.fromkeys(each.frontend.runtime for each in (self.before, self.after)))

    def confirm(self, finding: Finding) -> Finding | str:
        """The finding, confirmed if the runtime can tell, or else why it does not stand."""
        old, new = self._run(finding.sample.values)
        if old.outcome is Outcome.FAILS:
            return f"the original fails in {self.name}: {first_line(old.reason)}"
        if old.outcome is not Outcome.RETURNS or new is None or new.outcome is Outcome.NO_RUNTIME:
            return finding
        if new.outcome is not Outcome.RETURNS:
            return replace(finding, is_confirmed=True)
        if not self._is_repeatable:
            return finding
        if _shows(finding.where, old.result, new.result):
            return replace(finding, is_confirmed=True)
        if finding.cause is not Cause.FAILURE and not self._computes_as_written:
            return finding
        return f"our interpreter sees a difference that {self.name} does not"

    def find_fault(self, generator: InputGenerator, most_trials: int, tolerance: float | None) -> Finding | None:
        """One that only the runtime shows, on the user's inputs or on ordinary ones of several sizes."""
        weights = sum(each.data.nbytes for each in self.before.flow.exprs if isinstance(each, Constant))
        left = min(most_trials, _TRIALS if weights < _SMALL_PROGRAM else _TRIALS_IF_LARGE)
        for sample in _ordinary(generator):
            if not sample.is_given and left <= 0:
                break
            old, new = self._run(sample.values)
            if old.outcome in (Outcome.NO_RUNTIME, Outcome.DOES_NOT_LOAD):
                break
            if new is None:
                continue
            sample.did_run, left = True, left - (not sample.is_given)
            if new.outcome is Outcome.NO_RUNTIME:
                break
            if (finding := self._judge(sample, old, new, tolerance)) and self._is_valid(sample):
                return finding
        return None

    def _judge(self, sample: Sample, old: NativeRun, new: NativeRun, tolerance: float | None) -> Finding | None:
        if new.outcome is not Outcome.RETURNS:
            reason = f"the original returns, but {self.name} now fails: {first_line(new.reason)}"
            return Finding(sample, Cause.FAILURE, reason, (old.result, None), is_confirmed=True)
        if not self._is_repeatable or coarsest_unit(self.after.flow) > coarsest_unit(self.before.flow):
            return None
        if found := self._difference(sample, old.result, new.result, tolerance):
            return Finding(sample, Cause.VALUES, found, (old.result, new.result), is_confirmed=True)
        self.agreed += 1
        return None

    def _is_valid(self, sample: Sample) -> bool:
        """A runtime may skip a check and return garbage, as ONNX Runtime does for a Concat with an empty operand."""
        if sample.is_given:
            return True
        error = Probe(self.before.module).probe(sample.values, Budget.in_full()).error
        return error is None or isinstance(error, LimitError)

    def _difference(self, sample: Sample, old: Value, new: Value, tolerance: float | None) -> str | None:
        tolerance = max(tolerance or 0, _TOLERANCE, 16 * coarsest_unit(self.before.flow))
        if _error_where_defined(old, new) <= tolerance:
            return None
        return difference_beyond_rounding(self.before.module, sample.values, old, new, tolerance)

    def _run(self, values: Sequence[Value]) -> tuple[NativeRun, NativeRun | None]:
        """`after` is run only if `before` returns."""
        old = run_natively(self.before, dict(zip(self.before.convention.inputs, values, strict=True)))
        if old.outcome is not Outcome.RETURNS:
            return old, None
        names, places = self.after.convention.inputs, zip(self.pairing.inputs, values, strict=True)
        new = run_natively(self.after, {names[index]: value for index, value in places if index is not None})
        return old, new._replace(result=self.pairing.arranged(new.result)) if new.outcome is Outcome.RETURNS else new

    @property
    def _is_repeatable(self) -> bool:
        return not any(is_random(node) for each in (self.before, self.after) for node in each.flow.nodes)

    @property
    def _computes_as_written(self) -> bool:
        sides = (self.before, self.after)
        return all(each.frontend.computes_in(dtype) for each in sides for dtype in float_dtypes(each.flow))


def _ordinary(generator: InputGenerator) -> Iterator[Sample]:
    try:
        yield from itertools.islice(generator.samples(is_ordinary=True), _MOST_LOOKED_AT)
    except NoInputs:
        return


def _shows(where: Discrepancy | None, old: Value, new: Value) -> bool:
    """Whether two native results differ where the interpreter's do, and by about as much."""
    with suppress(Mismatch):
        if where:
            ours, theirs = where.gaps(where.expected, where.found), where.gaps(old, new)
            return bool((theirs > np.fmin(ours / 4, np.abs(where.numbers(old)) / 100)).any())
    return _error_where_defined(old, new) >= _TOLERANCE


def _error_where_defined(old: Value, new: Value) -> float:
    """The largest difference, over the largest element of its tensor, where `old` is a number."""
    try:
        left = Discrepancy(old, new)
    except Mismatch:
        return math.inf
    left.excuse(np.isnan(left.numbers(old)))
    sizes = left.by_tensor(lambda _, tensor: working_magnitude(tensor))
    sizes = np.maximum(sizes, np.nan_to_num(np.abs(left.numbers(old)), posinf=0))
    return float((left.gaps(old, new) / np.where(sizes > 0, sizes, 1)).max(initial=0))


def judge_validity(before: Snapshot, after: Snapshot, notes: list[str]) -> Verdict | None:
    """A program that its checker refuses is invalid only if its runtime does not know better."""
    if after.artefact is None or after.artefact is before.artefact:
        return None
    frontend = after.frontend
    complaint = None if before.frontend is frontend and after.complaint and before.complaint else after.complaint
    loaded = frontend.run(after, None)
    is_refused = loaded.outcome is Outcome.DOES_NOT_LOAD
    if is_refused and before.frontend is frontend and frontend.run(before, None).outcome is Outcome.RETURNS:
        reason = f"{frontend.runtime} no longer loads it: {first_line(loaded.reason)}"
        return Verdict("invalid", reason, is_confirmed=True, cause=Cause.REFUSED)
    if complaint and (is_refused or (after.read_error and loaded.outcome is Outcome.NO_RUNTIME)):
        return Verdict("invalid", f"{frontend.name}'s checker refuses it: {complaint}", cause=Cause.REFUSED)
    if complaint:
        though = f", though {frontend.runtime} loads it" if loaded.outcome is Outcome.RETURNS else ""
        notes.append(f"{frontend.name}'s checker refuses it{though}: {complaint}.")
    return None

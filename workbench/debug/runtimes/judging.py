"""Differential testing of one program on two backends."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from workbench.backends.backend import as_backend
from workbench.debug.frontend import Outcome
from workbench.debug.runtimes.running import LoadedProgram, RunFailure
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.comparator import coarsest_unit
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.verdict import Cause, Verdict
from workbench.errors import WorkbenchError
from workbench.inputs import InputGenerator, NoInputs, Sample
from workbench.interpreter.probes import Budget, DomainProbe, is_random
from workbench.interpreter.rounding import difference_beyond_rounding
from workbench.interpreter.values import Value, owned_result
from workbench.ir import Constant, is_static
from workbench.numerics.comparison import Mismatch, relative_error, tensors_in, unequal, zip_tensors
from workbench.wording import count_text, first_line

_TOLERANCE = 1e-4
_SMALL_PROGRAM = 2**22  # Bytes of weights.
_TRIALS, _TRIALS_IF_LARGE, _MOST_LOOKED_AT = 12, 3, 40
_STAND_INS = (0, 101, -101)


def judge_backends(before: Snapshot, after: Snapshot, settings: Settings) -> Verdict:
    """The verdict on two snapshots that differ only in their backends. It names no culprits."""
    if any(map(is_random, before.flow.nodes)):
        return Verdict("unchecked", "the program draws random numbers, and each backend has its own")
    runners: list[LoadedProgram | RunFailure] = []
    for snapshot, name in zip((before, after), backend_names(before, after), strict=True):
        try:
            runners.append(LoadedProgram(snapshot, as_backend(snapshot.backend or "")))
        except RunFailure as failure:
            if not runners:
                return Verdict("unchecked", f"{name} fails to load the program: {_one_line(failure)}")
            runners.append(failure)  # It is a fault only if the program has a meaning on some input.
        except WorkbenchError as error:
            return Verdict("unchecked", f"{name} cannot be tried: {first_line(str(error))}")
    return _BackendComparison(before, after, settings, *runners).verdict()


def backend_names(before: Snapshot, after: Snapshot) -> tuple[str, str]:
    old, new = before.backend_name, after.backend_name
    return (old, new) if old != new else (f"the reference {old}", f"the suspect {new}")


class _BackendComparison:
    def __init__(
        self, before: Snapshot, after: Snapshot, settings: Settings, reference: Any, suspect: LoadedProgram | RunFailure
    ) -> None:
        self._program, self._settings, self._reference, self._suspect = before, settings, reference, suspect
        self._names = backend_names(before, after)
        usual = max(_TOLERANCE, 16 * coarsest_unit(before.flow))  # A runtime may skip a cast to a narrow float.
        self._tolerance = usual if settings.tolerance is None else settings.tolerance
        self._why_not = "no inputs can be generated for it"

    def verdict(self) -> Verdict:
        weights = sum(each.data.nbytes for each in self._program.flow.exprs if isinstance(each, Constant))
        left = min(self._settings.most_trials, _TRIALS if weights < _SMALL_PROGRAM else _TRIALS_IF_LARGE)
        errors = []
        for sample in self._samples():
            if not sample.is_given and left <= 0:
                break
            if isinstance(outcome := self._try(sample), Verdict):
                if not self._has_invalid_sizes(sample):
                    return outcome
            elif outcome is not None:
                errors.append(outcome)
                left -= not sample.is_given
        if not errors:
            return Verdict("unchecked", f"no input counts, as {self._why_not}")
        reason = f"{' and '.join(self._names)} agree on {count_text(len(errors), 'input')}"
        return Verdict("tested", reason, largest_error=max(errors), trials=len(errors))

    def _samples(self) -> Iterator[Sample]:
        """Ordinary inputs only. A runtime's approximations do not suit extreme values, and it may refuse size 0."""
        generator = InputGenerator(self._program.flow, given=self._settings.samples_for(self._program))
        with suppress(NoInputs):
            for sample in itertools.islice(generator.samples(is_ordinary=True), _MOST_LOOKED_AT):
                if sample.style != "resized" or all(each.size for each in tensors_in(tuple(sample.values))):
                    yield sample
            if self._program.convention.inputs:
                yield from (each for _ in range(_TRIALS) for each in itertools.islice(generator.typical(), 1))

    def _try(self, sample: Sample) -> Verdict | float | None:
        """A bad verdict, or the error, or None if the input does not count."""
        try:
            expected = self._reference(sample.values)
        except RunFailure as failure:
            self._why_not = f"{self._names[0]} fails: {_one_line(failure)}"
            return None
        sample.did_run = True
        if isinstance(self._suspect, RunFailure):
            reason = f"{self._names[1]} fails to load the program: {_one_line(self._suspect)}"
            return (
                None
                if self._undefined_somewhere(sample)
                else self._bad(sample, reason, Cause.EXCEPTION, expected, None)
            )
        try:
            found = self._suspect(sample.values)
        except RunFailure as failure:
            if self._undefined_somewhere(sample):
                return None
            reason = f"{self._names[0]} returns, but {self._names[1]} fails: {_one_line(failure)}"
            return self._bad(sample, reason, Cause.EXCEPTION if failure.is_crash else Cause.FAILURE, expected, None)
        module, masked = self._program.module, found
        if difference := difference_beyond_rounding(module, sample.values, expected, found, self._tolerance):
            if (masked := self._where_defined(sample, expected, found)) is None:
                return None
            if masked is not found:
                difference = difference_beyond_rounding(module, sample.values, expected, masked, self._tolerance)
        if difference:
            reason = f"from {self._names[0]} to {self._names[1]}, {difference}"
            return self._bad(sample, reason, Cause.VALUES, expected, found)
        return relative_error(expected, masked)

    def _bad(self, sample: Sample, reason: str, cause: Cause, expected: Value, found: Value) -> Verdict:
        return Verdict(
            "crashed" if cause is Cause.EXCEPTION else "differs",
            reason,
            counterexample=dict(zip(self._program.convention.inputs, sample.values, strict=True)),
            results=(expected, found),
            largest_error=np.inf if found is None else relative_error(expected, found),
            trials=1,
            cause=cause,
        )

    def _has_invalid_sizes(self, sample: Sample) -> bool:
        """Our import may take sizes that the format forbids, such as a bias with more rows than a Gemm's product."""
        program = self._program
        if sample.is_given or all(is_static(each.checked_type) for each in program.module["main"].params):
            return False
        run = program.frontend.run(program, dict(zip(program.convention.inputs, sample.values, strict=True)))
        if run.outcome is Outcome.FAILS:
            self._why_not = f"the program's own runtime rejects it, with no optimisations: {first_line(run.reason)}"
        return run.outcome is Outcome.FAILS

    def _undefined_somewhere(self, sample: Sample) -> bool:
        probe = DomainProbe(self._program.module)
        probe.probe(sample.values, Budget.in_full())
        if probe.outside_domain:
            self._why_not = f"it is outside the domain of {probe.outside_domain.op_name}"
        return probe.outside_domain is not None

    def _where_defined(self, sample: Sample, expected: Value, found: Value) -> Value | None:
        """`found`, with `expected` wherever the program has no meaning, since a backend may give anything there."""
        probe, results = DomainProbe(self._program.module), list[Value]()
        for probe.stand_in in _STAND_INS:
            run = probe.probe(sample.values, Budget.in_full())
            if not results and (probe.makes_nan or probe.makes_infinity) and not sample.is_given:
                self._why_not = "the program overflows or computes 0/0"
                return None  # A later maximum or comparison may hide where.
            if not results and (run.error or not (probe.outside_domain or probe.makes_nan or probe.makes_infinity)):
                return found
            results.append(run.result)
        masked = owned_result(found)
        try:
            for wanted, target, first, *others in zip_tensors(expected, masked, *results):
                is_open = unequal(first, others[0]) | unequal(first, others[1]) | (first != first)
                np.copyto(target, wanted, "unsafe", where=is_open)
        except Mismatch:
            return None if probe.outside_domain else found
        return masked


def _one_line(failure: RunFailure) -> str:
    """The whole message on one line. A runtime's first line is often only a place in its source."""
    text = " ".join(str(failure).split())
    return text if len(text) < 400 else f"{text[:100]} … {text[-300:]}"

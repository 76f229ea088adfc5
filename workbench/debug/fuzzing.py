"""Running passes or backends over random programs, and reducing whatever goes wrong."""

import pickle
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from workbench.analysis import op_counts
from workbench.backends.backend import Backend, as_backend
from workbench.debug.frontend import NativePass, Outcome, Subject, find_frontend, frontend_named, module_frontend
from workbench.debug.reduction.case import ReducedCase, shrink, start_search
from workbench.debug.reduction.search import Case, failure_key
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.running import Progress, as_called
from workbench.debug.tracing.step import Step
from workbench.debug.tracing.trace import Passes, Trace, flat_passes
from workbench.debug.validate.settings import Settings, settings_for
from workbench.errors import PassError, WorkbenchError
from workbench.limits import limits
from workbench.transform import Pass

Programs = Callable[[int], Subject]
_TOOL_SECONDS = 60  # The programs are small, so a tool that takes longer hangs.
_TRIALS = 24
_QUEUED = 256


class _Symptom(NamedTuple):
    """A failure in brief, so that it can come back from another process."""

    passes: int
    """How many of the passes ran."""
    key: Hashable
    operators: set[str]


_Finding = _Symptom | str | None
"""A text says why the program does not open."""


@dataclass(frozen=True)
class _FuzzTarget:
    passes: list[Pass]
    backends: tuple[Backend, Backend] | None
    programs: Programs
    tolerance: float | None

    def open(self, seed: int) -> Snapshot:
        return Snapshot.open(self.programs(seed))

    def first_bad(self, seed: int, first: Snapshot) -> Step | None:
        settings = replace(settings_for(first, None, self.tolerance), is_thorough=False)
        if self.backends:
            return Trace.of_backends(f"seed {seed}", first, *self.backends, settings).first_bad
        whole = as_called(self.passes)  # One call of a tool clears most programs.
        if len(whole) < len(self.passes) and not _first_bad(seed, first, whole, replace(settings, most_trials=_TRIALS)):
            return None
        return _first_bad(seed, first, self.passes, settings)


def fuzz(
    passes: Passes = (),
    count: int = 100,
    *,
    backends: tuple[Backend | str, Backend | str] | None = None,
    seed: int = 0,
    seconds: float | None = None,
    executor: Executor | None = None,
    programs: Programs | str | None = None,
    tolerance: float | None = None,
    progress: Progress | None = None,
) -> list[ReducedCase]:
    """Trace `count` programs, made by `programs(seed)`, `programs(seed + 1)` …, and give the failures, reduced.

    In place of passes, `backends` may be a reference and a suspect to compare. `programs` may be the name of a format;
    by default it is the one that the first pass or the suspect takes. A failure is passed over if an earlier case
    goes wrong alike and needs no other operators. The result is the same with any `executor`. An interrupt, or the end
    of `seconds`, gives what was found so far. A program that does not open gets a warning, and it is an error if none
    opens.
    """
    flat = flat_passes(passes)
    if bool(flat) == (backends is not None) or (backends is not None and len(backends) != 2):
        raise WorkbenchError("fuzz takes either some passes, or backends=(reference, suspect)")
    pair = backends and (as_backend(backends[0]), as_backend(backends[1]))
    target = _FuzzTarget(flat, pair, programs if callable(programs) else _programs_of(programs, flat, pair), tolerance)
    end, cases, refusals = time.monotonic() + (seconds or 0), list[ReducedCase](), list[str]()
    known, done = defaultdict[Hashable, list[set[str]]](list), 0
    sweep = _sweep(range(seed, seed + count), executor, target)
    with suppress(KeyboardInterrupt), closing(sweep), _patience():
        for done, symptom in enumerate(sweep, start=1):
            if isinstance(symptom, str):
                refusals.append(f"the program of seed {seed + done - 1} does not open: {symptom}")
            elif symptom and not any(each <= symptom.operators for each in known[symptom.key]):
                cases.append(_reduced(target, seed + done - 1, symptom))
                known[symptom.key].append(set(op_counts(cases[-1].module)) & symptom.operators or symptom.operators)
            if progress:
                progress(f"{done} of {count} programs, {len(cases)} failures")
            if seconds is not None and time.monotonic() > end:
                break
    if refusals and len(refusals) == done:
        raise WorkbenchError(refusals[0])
    if refusals:
        warnings.warn(f"{len(refusals)} of {done} programs were skipped; {refusals[0]}", stacklevel=2)
    return cases


def _programs_of(name: str | None, passes: list[Pass], backends: tuple[Backend, Backend] | None) -> Programs:
    if name is None:
        first = passes[0] if passes else None
        taken = backends[1].formats if backends else [first.frontend] if isinstance(first, NativePass) else []
        name = next(iter(taken), module_frontend().name)
    return partial(_random_program, frontend_named(name).name)


def _random_program(frontend: str, seed: int) -> Subject:
    return find_frontend(frontend).random_program(seed)


def _patience() -> AbstractContextManager[None]:
    return limits.override(tool_seconds=min(limits.tool_seconds, _TOOL_SECONDS))


def _sweep(seeds: range, executor: Executor | None, target: _FuzzTarget) -> Generator[_Finding, None, None]:
    if executor is None:
        yield from (_screen(target, seed) for seed in seeds)
        return
    if isinstance(executor, ProcessPoolExecutor):
        try:
            pickle.dumps(target)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise PassError(
                f"the passes cannot be sent to another process; define them in a module ({error})"
            ) from error
    submitted = (executor.submit(_screen, target, seed) for seed in seeds)
    futures = deque(islice(submitted, _QUEUED))
    try:
        while futures:
            futures.extend(islice(submitted, 1))
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()


def _first_bad(seed: int, first: Snapshot, passes: list[Pass], settings: Settings) -> Step | None:
    traced = Trace.of_passes(f"seed {seed}", first, passes, settings)
    if traced.was_interrupted:
        raise KeyboardInterrupt
    step = traced.first_bad
    return step if step and step.event.applied else None


def _screen(target: _FuzzTarget, seed: int) -> _Finding:
    try:
        first = target.open(seed)
    except WorkbenchError as error:
        return str(error)
    if (step := target.first_bad(seed, first)) is None:
        return None
    if step.verdict.kind == "crashed" and first.frontend.run(first, None).outcome is Outcome.DOES_NOT_LOAD:
        return None  # Its own runtime lacks a kernel for it, so a tool that is built on that runtime must refuse it.
    count = sum(each.event.applied is not None for each in step.trace.steps[: step.index + 1])
    return _Symptom(count, (step.name, failure_key(step.event, step.verdict)), set(op_counts(step.trace.modules[0])))


def _reduced(target: _FuzzTarget, seed: int, symptom: _Symptom) -> ReducedCase:
    if step := target.first_bad(seed, first := target.open(seed)):
        with suppress(WorkbenchError):
            search = start_search(step)
            shrink(search, step)
            return ReducedCase(f"seed {seed}", search.case)
    # It did not fail in the same way again, so it is given unreduced.
    passes = target.passes[: symptom.passes]
    return ReducedCase(f"seed {seed}", Case(first, None, passes, tolerance=target.tolerance, backends=target.backends))

"""Applying passes one at a time, and keeping every version of the program."""

import time
import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from workbench.child_process import ChildError
from workbench.debug.frontend import Frontend, NativePass, NotApplicable, Subject, ToolStep, find_frontend
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.event import EXPORT, Event, Failure
from workbench.debug.weights import WeightPool
from workbench.errors import PassError
from workbench.ir import IRModule, paused_gc
from workbench.transform import Pass
from workbench.wording import reason_of

Progress = Callable[[str], object]


def run_passes(
    first: Snapshot, passes: Sequence[Pass], pool: WeightPool, progress: Progress | None = None
) -> tuple[list[Snapshot], list[Event]]:
    """A snapshot before each step and after the last, and an event for each. It stops if a step leaves no program."""
    snapshots, events = [first], list[Event]()

    def take_step(
        name: str, applied: Pass | None, frontend: Frontend | None, in_run: Any = None, index: int = 0
    ) -> bool:
        if progress:
            progress(name)
        before = snapshots[-1]
        prepare = partial(in_run, index, before) if in_run else partial(_work, applied, frontend, before)
        snapshot, seconds, failure = _attempt(prepare, applied, frontend, before, pool)
        snapshots.append(snapshot)
        events.append(Event(name, seconds, failure, applied, index > 0))
        return not failure and not snapshot.type_error

    for run in in_runs(passes):
        frontend = find_frontend(run[0].frontend) if isinstance(run[0], NativePass) else None
        is_foreign = snapshots[-1].frontend is not frontend
        if frontend and is_foreign and not take_step(EXPORT + frontend.name, None, frontend):
            break
        if snapshots[-1].read_error and not frontend:
            break
        whole_fails = cache(partial(_failure_of_whole, run, snapshots[-1]))
        in_run = run[0].start_run(snapshots[-1], run) if isinstance(run[0], ToolStep) else None
        for index, applied in enumerate(run):
            is_sound = take_step(applied.name, applied, frontend, in_run, index)
            failure = events[-1].failure
            if failure and (index == len(run) - 1 or events[-1].is_interrupt or failure.cause == whole_fails()):
                return snapshots, events
        if not is_sound:
            break
    return snapshots, events


def in_runs(passes: Sequence[Pass]) -> list[list[Any]]:
    """Group the passes: the steps of one run of an outside tool together, and any other pass alone."""
    runs: list[list[Any]] = []
    for each in passes:
        if runs and isinstance(each, ToolStep) and isinstance(runs[-1][0], ToolStep) and each.continues(runs[-1]):
            runs[-1].append(each)
        else:
            runs.append([each])
    return runs


def as_called(passes: Sequence[Pass]) -> list[Pass]:
    """The same passes, with the steps of each run of an outside tool joined into one call of it."""
    return [run[-1].whole_run(run) if isinstance(run[-1], ToolStep) else run[0] for run in in_runs(passes)]


def _failure_of_whole(run: Sequence[ToolStep], given: Snapshot) -> str | None:
    """The cause of the tool's failure with all these steps on. None if it succeeds: users then meet no crash."""
    try:
        run[-1].whole_run(run).prepare(given)()
    except Exception as error:
        return _failure(error, run[-1]).cause
    return None


def _attempt(
    prepare: Callable[[], Callable[[], Subject | None]],
    applied: Pass | None,
    frontend: Frontend | None,
    before: Snapshot,
    pool: WeightPool,
) -> tuple[Snapshot, float, Failure | None]:
    start = time.perf_counter()
    try:
        work = prepare()
        start = time.perf_counter()
        result = work()
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        return before, time.perf_counter() - start, _failure(error, applied)
    seconds = time.perf_counter() - start
    try:
        if result is None or (isinstance(result, IRModule) and result.contents() == before.module.contents()):
            return before, seconds, None
        return frontend.open(result, pool, before) if frontend else Snapshot.of_module(result), seconds, None
    except KeyboardInterrupt:
        failure = Failure("unchecked", "reading its result was interrupted", "", KeyboardInterrupt.__name__)
        return before, seconds, failure


def _work(applied: Pass | None, frontend: Frontend | None, before: Snapshot) -> Callable[[], Subject | None]:
    if isinstance(applied, NativePass):
        return applied.prepare(before)
    if applied is not None:
        return paused_gc()(lambda: applied.unchecked(before.module))
    assert frontend is not None
    return lambda: frontend.export(before.module)


def _failure(error: BaseException, applied: Pass | None) -> Failure:
    cause = error.__cause__ if type(error) is PassError and error.__cause__ else error
    if isinstance(cause, NotApplicable):
        return Failure("unchecked", str(cause), "", "")
    if isinstance(cause, ChildError):
        return Failure("crashed", f"the pass failed with {cause}", cause.traceback, cause.cause)
    text, name = "".join(traceback.format_exception(cause)), type(cause).__name__
    if isinstance(cause, KeyboardInterrupt):
        return Failure("crashed" if applied else "unchecked", "it was interrupted", text, name)
    if applied is None:
        return Failure("unchecked", f"the program cannot be exported: {reason_of(cause)}", text, name)
    return Failure("crashed", f"the pass raised {name}: {cause}".removesuffix(": "), text, name)

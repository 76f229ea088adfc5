"""Applying passes one at a time, and keeping every version of the program."""

import time
import traceback
from collections.abc import Callable, Sequence

from workbench.child_process import ChildError
from workbench.debug.frontend import Frontend, NativePass, NotApplicable, Subject, find_frontend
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
    """There is one snapshot more than there are events. It stops at a step that leaves nothing to go on with."""
    snapshots, events = [first], list[Event]()

    def take_step(name: str, applied: Pass | None, frontend: Frontend | None) -> bool:
        if progress:
            progress(name)
        snapshot, seconds, failure = _attempt(applied, frontend, snapshots[-1], pool)
        snapshots.append(snapshot)
        events.append(Event(name, seconds, failure, applied))
        return not failure and not snapshot.type_error

    for applied in passes:
        frontend = find_frontend(applied.frontend) if isinstance(applied, NativePass) else None
        if (
            frontend
            and snapshots[-1].frontend is not frontend
            and not take_step(EXPORT + frontend.name, None, frontend)
        ):
            break
        if (snapshots[-1].read_error and not frontend) or not take_step(applied.name, applied, frontend):
            break
    return snapshots, events


def _attempt(
    applied: Pass | None, frontend: Frontend | None, before: Snapshot, pool: WeightPool
) -> tuple[Snapshot, float, Failure | None]:
    start = time.perf_counter()
    try:
        work = _work(applied, frontend, before)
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

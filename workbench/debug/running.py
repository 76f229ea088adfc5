"""Applying passes one at a time, and keeping every version of the program."""

import time
import traceback
from collections.abc import Callable, Sequence
from functools import lru_cache

from workbench.debug.outside import OnnxPass
from workbench.debug.snapshot import Snapshot
from workbench.debug.step import EXPORT, Event, Failure
from workbench.debug.stored_model import StoredModel, WeightPool
from workbench.debug.worker import WorkerError
from workbench.errors import PassError
from workbench.ir import paused_gc
from workbench.transform import Pass
from workbench.wording import reason_of

Progress = Callable[[str], object]


def run_passes(
    first: Snapshot, passes: Sequence[Pass], pool: WeightPool, progress: Progress | None = None
) -> tuple[list[Snapshot], list[Event]]:
    """There is one snapshot more than there are events. It stops at a step that leaves nothing to go on with."""
    snapshots, events = [first], list[Event]()
    serialised = lru_cache(1)(lambda model: model.restore().SerializeToString())  # Most steps change nothing.

    def take_step(applied: Pass | None) -> bool:
        name = applied.name if applied else EXPORT
        if progress:
            progress(name)
        snapshot, seconds, failure = _attempt(applied, snapshots[-1], pool, serialised)
        snapshots.append(snapshot)
        events.append(Event(name, seconds, failure, applied))
        return not failure and not snapshot.type_error

    for applied in passes:
        is_outside = isinstance(applied, OnnxPass)
        if is_outside and snapshots[-1].model is None and not take_step(None):
            break
        if (snapshots[-1].read_error and not is_outside) or not take_step(applied):
            break
    return snapshots, events


def _attempt(
    applied: Pass | None, before: Snapshot, pool: WeightPool, serialised: Callable[[StoredModel], bytes]
) -> tuple[Snapshot, float, Failure | None]:
    model = before.model if isinstance(applied, OnnxPass) else None
    if model and model.is_too_large:
        return before, 0.0, Failure("unchecked", "a ModelProto of over 2 GiB cannot be handed to it", "", "")
    start = time.perf_counter()
    try:
        finish = _apply(applied, before, pool, serialised(model) if model else b"")
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        return before, time.perf_counter() - start, _failure(error, applied)
    seconds = time.perf_counter() - start
    try:
        return finish(), seconds, None
    except KeyboardInterrupt:
        return (
            before,
            seconds,
            Failure("unchecked", "reading its result was interrupted", "", KeyboardInterrupt.__name__),
        )


def _apply(applied: Pass | None, before: Snapshot, pool: WeightPool, given: bytes) -> Callable[[], Snapshot]:
    """Do the pass's own work, and give back ours, so that neither its time nor its errors are laid to the pass."""
    if applied is None:
        from workbench.formats.onnx import to_onnx

        exported = to_onnx(before.module)
        return lambda: Snapshot.of_model(exported, pool, before)
    if isinstance(applied, OnnxPass):
        import onnx

        if (result := applied.transform_model(given)) == given:
            return lambda: before
        model = onnx.load_from_string(result)
        return lambda: Snapshot.of_model(model, pool, before)
    with paused_gc():
        module = applied.unchecked(before.module)
    return lambda: before if module.contents() == before.module.contents() else Snapshot.of_module(module)


def _failure(error: BaseException, applied: Pass | None) -> Failure:
    cause = error.__cause__ if type(error) is PassError and error.__cause__ else error
    if isinstance(cause, WorkerError):
        return Failure("crashed", f"the pass failed with {cause}", cause.traceback, cause.cause)
    text, name = "".join(traceback.format_exception(cause)), type(cause).__name__
    if isinstance(cause, KeyboardInterrupt):
        return Failure("crashed" if applied else "unchecked", "it was interrupted", text, name)
    if applied is None:
        return Failure("unchecked", f"the program cannot be exported: {reason_of(cause)}", text, name)
    return Failure("crashed", f"the pass raised {name}: {cause}".removesuffix(": "), text, name)

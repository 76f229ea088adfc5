"""What was seen as a step ran, and the verdict that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.debug.diff.differences import Diff
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.evidence import validate
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.verdict import Cause, Kind, Verdict
from workbench.transform import Pass

EXPORT = "export to "


@dataclass(frozen=True)
class Failure:
    """Why a step gave no program."""

    kind: Kind
    reason: str
    traceback: str
    cause: str
    """The name of the exception, by which a reduction knows the same crash again."""


@dataclass(frozen=True)
class Event:
    name: str
    seconds: float | None = None
    failure: Failure | None = None
    applied: Pass | None = None
    continues_run: bool = False
    """Whether it belongs to the same run of an outside tool as the step before."""

    @property
    def is_interrupt(self) -> bool:
        return self.failure is not None and self.failure.cause == KeyboardInterrupt.__name__

    def judge(
        self, before: Snapshot, after: Snapshot, settings: Settings, diff: Callable[[], Diff] | None = None
    ) -> Verdict:
        if failure := self.failure:
            return Verdict(failure.kind, failure.reason, cause=Cause.EXCEPTION if failure.kind == "crashed" else None)
        if self.applied and not self.applied.keeps_results and not after.type_error:
            return Verdict("unchecked", f"{self.name} is meant to change what the program returns")
        if after.backend:
            return _judge_backends(before, after, settings)
        verdict = validate(before, after, settings, diff)
        # An export may change the signature, as when the format lacks tuples. No pass is to blame for that.
        if self.applied is None and self.name.startswith(EXPORT) and verdict.kind == "invalid":
            return Verdict("unchecked", f"the export cannot be compared with its source, as {verdict.reason}")
        return verdict


def _judge_backends(before: Snapshot, after: Snapshot, settings: Settings) -> Verdict:
    """The imports are late because culprits come from a reduction, which calls `Event.judge` in turn."""
    from workbench.debug.runtimes.culprits import with_culprits
    from workbench.debug.runtimes.judging import judge_backends

    verdict = judge_backends(before, after, settings)
    return with_culprits(verdict, before, after, settings) if verdict.bad and settings.is_thorough else verdict

"""What an optimiser makes with its first k steps on, for each k, in as few runs of the tool as its reports allow."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from workbench.child_process import ChildError
from workbench.debug.frontend import Subject


class RunResult(NamedTuple):
    digest: bytes
    model: Subject | None
    """None if the caller knew the digest already."""
    idle: Collection[str] | None
    """The steps that changed nothing in this run, if the tool reports that."""


class StepResults:
    """A step needs no run of its own if a longer run reports that it changed nothing, and gave the same bytes.

    Equal bytes alone are not enough, since one step may undo what another did.
    `run(k, known)` runs the tool with the steps up to k on. `known` holds the digests whose models are not wanted.
    """

    def __init__(self, run: Callable[[int, Collection[bytes]], RunResult], steps: list[str], given: bytes) -> None:
        self._run, self._steps, self._current = run, steps, given
        self._digests: dict[int, bytes | None] = {}  # None where the tool failed.
        self._idle: dict[int, Collection[str]] = {}
        self._ahead: dict[bytes, Subject] = {}

    def result(self, step: int) -> Subject | None:
        """The model after this step, or None if the step changes nothing. Ask for the steps in order."""
        while step not in self._digests and (probe := self._next_probe(step)) != step:
            if probe is None:
                return None
            try:
                self._try(probe)
            except ChildError:
                self._digests[probe] = None
        if (digest := self._digests.get(step)) != self._current and digest not in self._ahead:
            digest = self._try(step)  # It has not run, or it failed, or its model was handed out before.
        if digest is None or digest == self._current:
            return None
        self._current = digest
        return self._ahead.pop(digest)

    def _next_probe(self, step: int) -> int | None:
        """The run that says most about this step. None if it is known to change nothing."""
        longer = min((each for each in self._digests if each > step), default=None)
        if longer is None:
            return len(self._steps) - 1 if self._idle else step
        idle = self._idle.get(longer, ())
        active = next((each for each in range(step, longer + 1) if self._steps[each] not in idle), None)
        if active is not None:
            return max(step, active - 1)
        # If the bytes differ, a step made a change without reporting it, and bisection finds that step.
        return None if self._digests[longer] == self._current else (step - 1 + longer) // 2

    def _try(self, step: int) -> bytes:
        digest, model, idle = self._run(step, {self._current, *self._ahead})
        self._digests[step] = digest
        if model is not None:
            self._ahead[digest] = model
        if idle is not None:
            self._idle[step] = idle
        return digest

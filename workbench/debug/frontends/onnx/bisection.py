"""Finding the few steps of an optimiser that change a large model, without a run of the tool for each step."""

from collections.abc import Callable, Collection

from workbench.child_process import ChildError
from workbench.debug.frontend import Subject

Run = Callable[[int, Collection[bytes]], tuple[bytes, Subject | None]]
"""The digest of the result with the steps up to this one on, and that result unless its digest is among those given."""


class Bisection:
    """Where two runs give the same bytes, the steps between them are taken to change nothing. Ask for them in order."""

    def __init__(self, run: Run, count: int, given: bytes) -> None:
        self._run, self._last = run, count - 1
        self._digests: dict[int, bytes | None] = {-1: given}  # None where the tool failed.
        self._ahead: dict[bytes, Subject] = {}
        self._current = given

    def result(self, step: int) -> Subject | None:
        """None if it is the same as the last one."""
        while step not in self._digests:
            above = min((each for each in self._digests if each > step), default=None)
            if above is not None and self._digests[above] == self._current:
                return None
            probe = self._last if above is None else (step - 1 + above) // 2
            try:
                self._try(probe)
            except ChildError:
                self._digests[probe] = None
                if probe == step:
                    raise
        if (digest := self._digests[step]) != self._current and digest not in self._ahead:
            digest = self._try(step)  # To raise its error, or because the model has gone back to an earlier form.
        if digest is None or digest == self._current:
            return None
        self._current = digest
        return self._ahead.pop(digest)

    def _try(self, step: int) -> bytes:
        digest, result = self._run(step, {self._current, *self._ahead})
        self._digests[step] = digest
        if result is not None:
            self._ahead[digest] = result
        return digest

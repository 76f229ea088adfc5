"""The steps of one run of an outside tool are judged together, since its users see only the end of that run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.event import Event
from workbench.debug.validate.evidence import validate
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.verdict import Verdict


class ToolRun:
    """`events[k]` leads from `snapshots[k]` to the next. Some step is bad exactly when the whole run is."""

    def __init__(self, snapshots: Sequence[Snapshot], events: Sequence[Event], settings: Settings) -> None:
        self._snapshots, self._events, self._settings = snapshots, events, settings
        self._from_start: dict[Snapshot, Verdict] = {}

    def judge(self, index: int, on_its_own: Callable[[], Verdict]) -> Verdict:
        own, (before, after) = on_its_own(), self._snapshots[index : index + 2]
        if self._events[index].failure:
            is_last = all(each.failure for each in self._events[index:])
            return own if is_last else self._as_note(own, "with the later steps on, it does not happen")
        if before is after:
            return own
        if before is self._snapshots[0] and own.bad:
            self._from_start[after] = own
        if (own.bad or before.read_error or before.type_error) and self._is_undone(after, own):
            return self._as_note(own, "the run mends that by its end")
        may_add_up = own.kind in ("equivalent", "tested", "unchecked")  # An exact step cannot be where a fault begins.
        if may_add_up and before is not self._snapshots[0] and index == self._lasting_fault:
            whole = validate(self._snapshots[0], after, self._settings)
            notes = [*whole.notes, "It shows against the program that the tool was given, not against the last step's."]
            return replace(whole, notes=notes, partings=[], node_errors={}, regions=[])
        return own

    @cached_property
    def _results(self) -> list[Snapshot]:
        """The distinct programs that the steps gave, from the last to the first."""
        gave = (each for each, event in zip(self._snapshots[1:], self._events, strict=True) if not event.failure)
        return list(dict.fromkeys(reversed(list(gave))))

    @cached_property
    def _lasting_fault(self) -> int | None:
        """The step after which the program is never right again."""
        found = None
        for snapshot in self._results:
            if not self._against_start(snapshot).bad:
                break
            found = self._snapshots.index(snapshot) - 1
        return found

    def _against_start(self, snapshot: Snapshot) -> Verdict:
        if snapshot not in self._from_start:
            settings = replace(self._settings, is_thorough=False)
            self._from_start[snapshot] = validate(self._snapshots[0], snapshot, settings)
        return self._from_start[snapshot]

    def _is_undone(self, faulty: Snapshot, own: Verdict) -> bool:
        """Whether a later step mends the fault. Its counterexample is tried too, as generated inputs may miss it."""
        first, found = self._snapshots[0], own.counterexample if own.function == "main" else None
        for snapshot in self._results[: self._results.index(faulty) + 1]:
            verdict = self._against_start(snapshot)
            if verdict.bad or (verdict.kind == "unchecked" and snapshot is not self._results[0]):
                continue
            if not found or not found.keys() >= set(first.convention.inputs):
                return True
            sample = {**{name: found[name] for name in first.convention.inputs}, **found}
            if not validate(first, snapshot, replace(self._settings, given=[sample], most_trials=0)).bad:
                return True
        return False

    def _as_note(self, own: Verdict, why: str) -> Verdict:
        notes = [f"On its own this step is {own.kind}, but {why}: {own.reason.splitlines()[0]}."]
        is_unchecked = self._against_start(self._results[0]).kind == "unchecked"
        return Verdict("unchecked" if is_unchecked else "tested", "judged with the later steps of its run", notes)


def tool_runs(
    snapshots: Sequence[Snapshot], events: Sequence[Event], settings: Settings
) -> dict[int, tuple[ToolRun, int]]:
    """For each step of a run of several, that run and the step's place in it."""
    starts = [index for index, event in enumerate(events) if not (index and event.continues_run)]
    found = {}
    for start, end in zip(starts, [*starts[1:], len(events)], strict=False):
        if end - start > 1:
            run = ToolRun([snapshots[index] for index in range(start, end + 1)], events[start:end], settings)
            found.update({index: (run, index - start) for index in range(start, end)})
    return found

"""`reduce`, and the small case that it gives."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.backends.backend import as_backend
from workbench.debug.frontend import ToolStep, module_frontend
from workbench.debug.reduction.cutting import shrink_by_values
from workbench.debug.reduction.repro import case_files, files_of_script, workbench_script
from workbench.debug.reduction.search import Case, NamedInputs, Search, counterexample_by
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.event import Event
from workbench.debug.tracing.running import Progress, in_runs
from workbench.debug.tracing.step import Step
from workbench.debug.tracing.trace import Trace
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.verdict import Verdict
from workbench.errors import FormatError, WorkbenchError
from workbench.formats.atomic import write_text
from workbench.formats.tensors import write_tensors
from workbench.inputs import ordinary_inputs
from workbench.ir import Expr, IRModule
from workbench.transform import Pass

_VERBS = {"differs": "changes the result", "invalid": "makes an invalid program", "crashed": "crashes"}


class ReducedCase:
    """A small program and its inputs, with the passes that miscompile it or with a second program that differs."""

    def __init__(self, name: str, case: Case) -> None:
        self.name, self._case = name, case
        self.passes, self.tolerance = list(case.passes), case.tolerance

    @cached_property
    def inputs(self) -> NamedInputs:
        """By name: those on which the small program shows the fault best."""
        own = self._case.inputs or {}
        return {**own, **counterexample_by(list(own), self.trace.steps[-1].snapshots[0], self.verdict)} if own else own

    @property
    def module(self) -> IRModule:
        """The reduced program."""
        return self._case.first.module.snapshot()

    @property
    def model(self) -> Any:
        """The program in the user's own format, such as a `ModelProto` cut from theirs. None for a Relay program."""
        return self._case.first.frontend.restore(self._case.first)

    @cached_property
    def trace(self) -> Trace:
        """The trace of the reduced program, whose last step is the bad one."""
        case = self._case
        settings = Settings([] if case.inputs is None else [case.inputs], case.tolerance)
        if case.backends:  # All that is left of the program is at fault, so there is nothing more to cut.
            return Trace.of_backends(self.name, case.first, *case.backends, replace(settings, is_thorough=False))
        if case.second:
            return Trace(self.name, [case.first, case.second], [Event("before → after")], settings)
        return Trace.of_passes(self.name, case.first, case.passes, settings)

    @property
    def verdict(self) -> Verdict:
        """The verdict of the bad step on the reduced program."""
        return self.trace.steps[-1].verdict

    @property
    def summary(self) -> str:
        """One line: the size of the case, and what goes wrong in it."""
        culprit = self.passes[-1].name if self.passes else "the step"
        culprit = self.trace.steps[-1].name if self._case.backends else culprit
        return f"{self._case.describe_size()}: {culprit} {_VERBS.get(self.verdict.kind, 'is sound')}"

    def with_passes(self, passes: Sequence[Pass]) -> "ReducedCase":
        """The same program and inputs, through other passes."""
        if not passes:
            raise WorkbenchError("a case needs at least one pass")
        return ReducedCase(
            self.name, replace(self._case, passes=list(passes), second=None, whole_run=None, backends=None)
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the program, or both of a pair, `inputs.npz`, and a `repro.py` that fails while the fault lasts."""
        folder, case = Path(folder).expanduser(), replace(self._case, inputs=self._case.inputs and self.inputs)
        case = case.as_called()
        verdict = self.verdict if case.passes == self.passes else ReducedCase(self.name, case).verdict
        scripts = (each.frontend.script(case, verdict) for each in (case.first, case.second) if each)
        script = next(filter(None, scripts), None) or workbench_script(case)
        programs = {name: each for name, each in case_files(case).items() if each not in script.built}
        _prepare_folder(folder, {*programs, "inputs.npz", "repro.py"})
        for name, snapshot in programs.items():
            snapshot.frontend.save(snapshot, folder / name)
        write_tensors(folder / "inputs.npz", script.arrays)
        write_text(folder / "repro.py", script.text)

    def __repr__(self) -> str:
        return f"<ReducedCase of {self.name}, {self.summary}>"

    def __str__(self) -> str:
        modules = "\n".join(str(each.module) for each in case_files(self._case).values())
        return f"{self.summary}\n{modules}\n{self.verdict}"


def _prepare_folder(folder: Path, names: set[str]) -> None:
    """Refuse to overwrite a file that is not from an earlier case, such as the user's own `model.onnx`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        taken = [name for name in sorted(names - files_of_script(folder / "repro.py")) if (folder / name).exists()]
    except OSError as error:
        raise FormatError(f"cannot make the folder {folder}: {error.strerror}") from error
    if taken:
        raise FormatError(f"{folder / taken[0]} is not from an earlier case and would be lost; choose another folder")


def reduce(subject: Trace | Step | Verdict, *, progress: Progress | None = None) -> ReducedCase:
    """The smallest case found in which a bad step, or a trace's first, goes wrong in the same way.

    A step with no pass to run again, as of two files or a loaded trace, reduces to a pair of programs.
    `progress` is told of each gain. An interrupt ends the search, and gives the best case so far.
    """
    step = _bad_step(subject)
    search = start_search(step, progress)
    with suppress(KeyboardInterrupt):
        shrink(search, step)
    return ReducedCase(step.trace.name, search.case)


def _bad_step(subject: Trace | Step | Verdict) -> Step:
    if not isinstance(subject, Trace | Step | Verdict):
        raise WorkbenchError(f"reduce takes a trace, a step or a verdict, not a {type(subject).__name__}")
    step = (
        subject.first_bad if isinstance(subject, Trace) else subject.step if isinstance(subject, Verdict) else subject
    )
    if step is None or not step.verdict.bad:
        raise WorkbenchError("there is nothing to reduce: no bad step was found")
    if step.event.is_interrupt:
        raise WorkbenchError(f"{step.name} was interrupted, so there is no failure to keep while reducing")
    if not step.can_reduce:
        raise WorkbenchError(f"{step.name} left no program, and its pass is not at hand; make a trace with `trace`")
    return step


def start_search(step: Step, progress: Progress | None = None) -> Search:
    trace, tolerance = step.trace, step.trace.settings.tolerance
    if step.event.applied is None:
        first, second = step.snapshots
        case = Case(first, _starting_inputs(step, first), (), second, tolerance)
        if second.backend:
            backends = as_backend(first.backend or ""), as_backend(second.backend)
            case = replace(case, first=replace(first, backend=None), second=None, backends=backends)
        return Search(case, step.event, step.verdict, progress)
    steps, first = trace.steps[: step.index + 1], trace.snapshots[0]
    passes = [each.event.applied for each in steps if each.event.applied]
    active = [each.event.applied for each in steps if each.event.applied and not each.is_noop]
    inputs = _starting_inputs(step, first)
    for whole_run in dict.fromkeys([_whole_run(step, len(passes)), None]):
        search = Search(Case(first, inputs, passes, None, tolerance, whole_run), step.event, step.verdict, progress)
        if any(map(search.try_passes, (passes[-1:], active or passes, passes))):
            return search
    raise WorkbenchError(f"{step.name} did not go wrong in the same way when it was run again, so it cannot be reduced")


def _whole_run(step: Step, count: int) -> Pass | None:
    """If the `count`th pass is a step of an outside tool: the tool's whole run, as one pass."""
    if not isinstance(applied := step.event.applied, ToolStep):
        return None
    for run in in_runs(step.trace.passes or ()):
        if (count := count - len(run)) <= 0:
            return applied.whole_run(run)
    return None


def shrink(search: Search, step: Step) -> None:
    first, second = search.case.first, search.case.second
    if second is None:
        first.frontend.shrink(search, _suspects(step))
        search.shrink_passes()
    elif first.frontend is second.frontend:
        first.frontend.shrink_pair(search, step.verdict)
    elif module_frontend() in (first.frontend, second.frontend):
        module_frontend().shrink_pair(search, step.verdict)
    else:
        shrink_by_values(search, step.verdict)
    search.simplify_inputs()


def _starting_inputs(step: Step, first: Snapshot) -> NamedInputs | None:
    names = list(first.convention.inputs)
    try:
        inputs = counterexample_by(names, step.snapshots[0], step.verdict)
        if not inputs.keys() >= set(names) or not names:
            usual = ordinary_inputs(first.flow, step.trace.settings.samples_for(first))
            inputs = {**dict(zip(names, usual, strict=True)), **inputs}
        return {**{name: inputs[name] for name in names}, **inputs}
    except WorkbenchError:
        return None


def _suspects(step: Step) -> list[Expr]:
    """The nodes of the trace's first program that the culprits came from."""
    nodes = step.verdict.culprits
    for earlier in reversed(step.trace.steps[: step.index]):
        nodes = earlier.carry(nodes, is_forward=False)
    return nodes

"""`reduce`, and the small case that it gives."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.debug.inputs import ordinary_inputs
from workbench.debug.reduction import shrink_relay
from workbench.debug.reduction.repro import files_of_case, write_script
from workbench.debug.reduction.search import NamedInputs, Search, counterexample_by, describe_size, failure_key
from workbench.debug.running import Progress
from workbench.debug.settings import Settings
from workbench.debug.snapshot import Snapshot
from workbench.debug.step import Step
from workbench.debug.tracing import Trace
from workbench.debug.verdict import Verdict
from workbench.errors import FormatError, WorkbenchError
from workbench.formats.atomic import atomic_write, write_text
from workbench.formats.files import save_module
from workbench.formats.tensors import write_tensors
from workbench.ir import Expr, IRModule, Op
from workbench.transform import Pass

if TYPE_CHECKING:
    from onnx import ModelProto


class ReducedCase:
    """A program, its inputs and some passes, of which the last goes wrong."""

    def __init__(
        self, name: str, first: Snapshot, inputs: NamedInputs | None, passes: list[Pass], tolerance: float | None
    ) -> None:
        self.name, self._first, self.passes, self.tolerance = name, first, passes, tolerance
        self.inputs = inputs or {}
        self._given = [] if inputs is None else [inputs]

    @property
    def module(self) -> IRModule:
        return self._first.module.snapshot()

    @property
    def model(self) -> "ModelProto | None":
        """The ONNX model, cut from the user's own. None for a Relay program."""
        return self._first.model.restore() if self._first.model else None

    @cached_property
    def trace(self) -> Trace:
        return Trace.of_passes(self.name, self._first, self.passes, Settings(self._given, self.tolerance))

    @property
    def verdict(self) -> Verdict:
        return self.trace.steps[-1].verdict

    @property
    def summary(self) -> str:
        return f"{describe_size(self._first, self.passes)}: {self.passes[-1].name} {_VERBS.get(self.verdict.kind, '')}"

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `model.onnx` or `model.relay`, `inputs.npz`, and a `repro.py` that fails while the fault lasts."""
        folder = Path(folder).expanduser()
        operators = [expr for expr in self._first.flow.exprs if isinstance(expr, Op)]
        model = self.model
        script, arrays = write_script(self.passes, operators, self.inputs, model is not None, self.tolerance)
        _prepare_folder(folder, {"model.onnx" if model else "model.relay", "inputs.npz", "repro.py"})
        if model:
            with atomic_write(folder / "model.onnx") as file:
                file.write(model.SerializeToString())
        else:
            save_module(self.module, folder / "model.relay")
        write_tensors(folder / "inputs.npz", arrays)
        write_text(folder / "repro.py", script)

    def __repr__(self) -> str:
        return f"<ReducedCase of {self.name}, {self.summary}>"

    def __str__(self) -> str:
        return f"{self.summary}\n{self.module}\n{self.verdict}"


_VERBS = {"differs": "changes the result", "invalid": "makes an invalid program", "crashed": "crashes"}


def _prepare_folder(folder: Path, names: set[str]) -> None:
    """A user's whole model is often called `model.onnx` too, and must not give way to two nodes of it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        taken = [name for name in sorted(names - files_of_case(folder / "repro.py")) if (folder / name).exists()]
    except OSError as error:
        raise FormatError(f"cannot make the folder {folder}: {error.strerror}") from error
    if taken:
        raise FormatError(f"{folder / taken[0]} is not from an earlier case and would be lost; choose another folder")


def reduce(subject: Trace | Step, *, progress: Progress | None = None) -> ReducedCase:
    """The smallest case found in which a bad step, or a trace's first, goes wrong in the same way.

    `progress` is told of each gain. An interrupt ends the search, and gives the best case so far.
    """
    step = _bad_step(subject)
    search = start_search(step, progress)
    with suppress(KeyboardInterrupt):
        shrink(search, step)
    return ReducedCase(step.trace.name, search.first, search.inputs, search.passes, step.trace.settings.tolerance)


def _bad_step(subject: Trace | Step) -> Step:
    if not isinstance(subject, Trace | Step):
        raise WorkbenchError(f"reduce takes a trace or a step, not a {type(subject).__name__}")
    step = subject.first_bad if isinstance(subject, Trace) else subject
    if step is None or not step.verdict.bad:
        raise WorkbenchError("there is nothing to reduce: no bad step was found")
    if step.event.applied is None:
        raise WorkbenchError(
            f"reducing runs the pass again, and the step {step.name} has none; make a trace with `trace`"
        )
    if step.event.is_interrupt:
        raise WorkbenchError(f"{step.name} was interrupted, so there is no failure to keep while reducing")
    return step


def start_search(step: Step, progress: Progress | None = None) -> Search:
    trace, first = step.trace, step.trace.snapshots[0]
    steps = trace.steps[: step.index + 1]
    passes = [each.event.applied for each in steps if each.event.applied]
    inputs = _starting_inputs(step)
    settings = replace(trace.settings, given=[])
    search = Search(first, inputs, passes, failure_key(step.event, step.verdict), settings, progress)
    active = [each.event.applied for each in steps if each.event.applied and not each.is_noop]
    if not any(map(search.try_passes, (passes[-1:], active or passes, passes))):
        raise WorkbenchError(
            f"{step.name} did not go wrong in the same way when it was run again, so it cannot be reduced"
        )
    return search


def shrink(search: Search, step: Step) -> None:
    suspects = _suspects(step)
    if search.first.model:
        from workbench.debug.reduction import shrink_onnx

        origins = {origin for node in suspects for origin in node.origin}
        shrink_onnx.shrink_graph(search, origins)
        search.shrink_passes()
        shrink_onnx.shrink_shapes(search)
        if step.verdict.kind == "differs":
            shrink_onnx.shrink_graph(search, origins, forgets_sizes=True)
    elif "main" in search.first.module.functions:
        search.first = shrink_relay.name_inputs_apart(search.first)
        shrink_relay.shrink_graph(search, suspects)
        search.shrink_passes()
        shrink_relay.shrink_shapes(search)
    search.shrink_passes()
    search.simplify_inputs()


def _starting_inputs(step: Step) -> NamedInputs | None:
    first = step.trace.snapshots[0]
    try:
        inputs = counterexample_by(first.input_names(), step.snapshots[0], step.verdict)
        if len(inputs) < len(first.input_names()):
            usual = ordinary_inputs(first, step.trace.settings)
            inputs = {**dict(zip(first.input_names(), usual, strict=True)), **inputs}
        return {name: inputs[name] for name in first.input_names()}
    except WorkbenchError:
        return None


def _suspects(step: Step) -> list[Expr]:
    """The nodes of the trace's first program that the culprits came from."""
    nodes = step.verdict.culprits
    for earlier in reversed(step.trace.steps[: step.index]):
        nodes = earlier.carry(nodes, is_forward=False)
    return nodes

"""Stepping through what each pass did."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import traitlets

from workbench import debug, transform
from workbench.debug import ReducedCase, Step, Trace, Verdict
from workbench.draw import StepView, html_report
from workbench.draw.steps.evidence import partings_of
from workbench.draw.steps.stepping import PipelineEntry, Stepping
from workbench.errors import WorkbenchError
from workbench.formats.atomic import InputFiles, write_text
from workbench.ir import Expr
from workbench.transform import Pass
from workbench.transform.catalogue import find_pass, pass_names, with_default_options
from workbench.widgets.base import Widget, action

_REDUCED = "Reduced case"


class PassStepper(Widget):
    """Before and after each step of a trace, with its verdict.

    Give it a `Trace`, a `Verdict`, or the arguments of `wb.trace`. With no `passes` it runs the default pipeline.
    `more_passes` are offered under "Add a pass". Once it is on the screen, verdicts are computed in the background.
    """

    script = "stepper.js"

    mode = traitlets.Enum(("graph", "text"), "graph").tag(sync=True)
    hide_unchanged = traitlets.Bool(False).tag(sync=True)
    _rail: Any = traitlets.List().tag(sync=True)
    _step: Any = traitlets.Dict().tag(sync=True)
    _text: Any = traitlets.Dict().tag(sync=True)
    _context: Any = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        subject: Any,
        passes: Pass | Iterable[Pass] | None = None,
        inputs: Any = None,
        *,
        step: int | None = None,
        more_passes: Iterable[Pass] = (),
        on_accuracy: Callable[[Step], object] | None = None,
        height: int = 600,
    ) -> None:
        self._files = InputFiles()
        if isinstance(subject, Verdict) and subject.step:
            subject, step = subject.step.trace, subject.step.index if step is None else step
        if not isinstance(subject, Trace):
            with self._files:
                subject = debug.trace(subject, transform.default_pipeline() if passes is None else passes, inputs)
        elif passes is not None or inputs is not None:
            raise WorkbenchError("a trace has its passes and inputs already; use trace.retrace(passes) for others")
        self._levels = [("", Stepping(subject, step))]  # The trace, then rewrites or reduced cases opened from it.
        self._own_passes = {each.name: each for each in (*(subject.passes or ()), *more_passes)}
        self._offered = sorted({*pass_names(), *self._own_passes})
        self._checker: threading.Thread | None = None
        self._is_watched, self._is_paused, self._notice = False, False, ""
        self.reduced: ReducedCase | None = None
        """The last case that was reduced, with the edits to its passes."""
        self.on_swap: Callable[[Trace], object] | None = None
        """Called with the new trace after Swap."""
        self.on_accuracy = on_accuracy
        """Called with the step when Accuracy is pressed. With None there is no such button."""
        super().__init__(height=height)
        self.hide_unchanged = len(subject.steps) > 12
        self._publish()

    @property
    def trace(self) -> Trace:
        """The trace that is shown: with the edits to its passes, or that of a step's rewrites or of a reduced case."""
        return self._stepping.trace

    @property
    def step(self) -> Step:
        """The `Step` that is shown."""
        return self._stepping.step

    @property
    def view(self) -> StepView:
        """The `StepView` of the step that is shown."""
        return self._stepping.view

    @property
    def selection(self) -> Expr | None:
        """The selected node, of `step.before` or `step.after`. It follows its value from step to step."""
        return self._stepping.selection

    @selection.setter
    def selection(self, node: Expr | None) -> None:
        with self._changing() as stepping:
            stepping.select("before" if node in stepping.view.before.graph.place else "after", node)

    @action
    def go_to(self, index: int) -> None:
        """Show the step with this index."""
        with self._changing() as stepping:
            stepping.go_to(index)

    @action
    def compare(self, first: int, last: int) -> None:
        """Show any two snapshots: 0 is the input, and `n` the program after `n` steps."""
        with self._changing() as stepping:
            stepping.compare(first, last)

    @action
    def go_to_change(self, index: int) -> None:
        """Show one of the current step's changes."""
        with self._changing() as stepping:
            stepping.select("before", None)
            stepping.view.go_to_change(index)

    @action
    def go_to_culprit(self, index: int = 0) -> None:
        with self._changing() as stepping:
            stepping.view.go_to_culprit(index)
            for parting in partings_of(stepping.step)[index : index + 1]:
                stepping.select("before", parting.node)

    @action(busy="Checking the passes…")
    def go_to_first_bad(self) -> Step | None:
        """Check the steps in order, and show the first bad one. Returns it, or None."""
        with self._changing() as stepping:
            bad = stepping.go_to_first_bad()
            if bad is None:
                unchecked = sum(step.verdict.kind == "unchecked" for step in self.trace.steps)
                self._notice = "No pass is bad" + (f", but {unchecked} could not be checked." if unchecked else ".")
        return bad

    @action
    def show_whole(self, whole: bool = True) -> None:
        """Show the whole programs, or only the neighbourhood of the changes."""
        with self._changing() as stepping:
            stepping.show_whole(whole)

    @action(busy="Running both programs…")
    def open_accuracy(self) -> None:
        if self.on_accuracy:
            self.on_accuracy(self.step)

    @action(busy="Timing both programs…")
    def measure(self) -> None:
        """Time the current step's two programs in the VM, and show the times."""
        self.require_seen("before")
        with self._changing() as stepping:
            stepping.measure()

    @action(busy="Running the passes…")
    def switch_pass(self, index: int, on: bool) -> None:
        """Switch one of the pipeline's passes off, or on again."""
        entries = self._entries(index)
        entries[index] = replace(entries[index], is_on=on)
        self._retrace(entries)

    @action(busy="Running the passes…")
    def move_pass(self, index: int, to: int) -> None:
        """Move the pass at `index` to the position `to`, and trace again."""
        entries = self._entries(index)
        entries.insert(to, entries.pop(index))
        self._retrace(entries)

    @action(busy="Running the passes…")
    def add_pass(self, new: Pass | str, index: int | None = None) -> None:
        """Add a pass, or an offered one by its name, at `index` or at the end."""
        if isinstance(new, str):
            new = with_default_options(self._own_passes.get(new) or find_pass(new))
        entries, added = self._entries(), PipelineEntry(new)
        entries.insert(len(entries) if index is None else index, added)
        self._retrace(entries, show=added)

    @action(busy="Comparing…")
    def swap(self) -> None:
        """Compare a pair of programs the other way round."""
        with self._changing():
            self._levels = [("", Stepping(self._levels[0][1].trace.swapped()))]
        if self.on_swap:
            self.on_swap(self.trace)

    @action(busy="Replaying the rewrites…")
    def open_rewrites(self) -> None:
        """Step through this pass rewrite by rewrite, until `go_back`."""
        self.require_seen("before")
        with self._changing() as stepping:
            self._levels.append(
                (f"Rewrites of {stepping.step.name}", Stepping(stepping.step.rewrites(), 0, on_demand=True))
            )

    @action
    def reduce(self) -> ReducedCase:
        """Shrink this bad step to a small case, and show that until `go_back`."""
        self.require_seen("before")
        with self._changing() as stepping, self.working("Reducing…"):
            self.reduced = debug.reduce(stepping.step, progress=lambda text: setattr(self, "busy", f"Reducing: {text}"))
            self._levels.append((_REDUCED, Stepping(self.reduced.trace)))
            self._stepping.go_to_first_bad()
            self._notice = self.reduced.summary
        return self.reduced

    @action
    def go_back(self) -> None:
        """Leave a step's rewrites or a reduced case, and return to the trace that it came from."""
        with self._changing():
            del self._levels[max(len(self._levels) - 1, 1) :]

    @action(busy="Saving…")
    def save_case(self, folder: str | os.PathLike[str] | None = None) -> None:
        """Save the reduced case, by default in a new folder beside the notebook."""
        if self.reduced is None:
            raise WorkbenchError("there is no reduced case yet")
        names = (Path(f"reduced-case-{number}") for number in itertools.count(1))
        path = Path(folder) if folder else next(name for name in names if not name.exists())
        with self._changing(), self._files:
            self.reduced.save(path)
            self._notice = f"Saved in {path}: {', '.join(sorted(each.name for each in path.iterdir()))}"

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the trace that is shown as one HTML file."""
        self._files.check(path)
        write_text(path, self.report())

    @action(busy="Checking every pass for the report…")
    def report(self) -> str:
        """The current trace as one HTML page."""
        with self._changing() as stepping:
            return html_report(stepping.trace)

    @action
    def start_checking(self) -> None:
        """Compute sizes and verdicts in the background. The browser asks for this after its first paint."""
        with self._changing():
            self._is_watched = True

    def color_pane(self, pane: str, by: str) -> None:
        with self._changing() as stepping:
            stepping.color(by)

    def selected(self, pane: str, expr: Expr | None) -> None:
        with self._changing() as stepping:
            stepping.select("before" if pane == "before" else "after", expr)

    def picture(self) -> str:
        with self._lock:
            self.view.show_verdict()
            return self.view.svg()

    def left_screen(self) -> None:
        self._is_watched = False

    def close(self) -> None:
        """Close the widget, and stop checking steps in the background."""
        self._is_watched = False
        super().close()

    @property
    def _stepping(self) -> Stepping:
        return self._levels[-1][1]

    @property
    def _is_checking(self) -> bool:
        return self._is_watched and not self._is_paused

    def _entries(self, index: int = 0) -> list[PipelineEntry]:
        entries = self._stepping.entries
        if entries is None:
            raise WorkbenchError("this trace was loaded, not run, so its passes cannot be changed")
        if not -len(entries) <= index < len(entries):
            raise WorkbenchError(f"there is no pass {index}; the pipeline has {len(entries)}")
        return list(entries)

    def _retrace(self, entries: list[PipelineEntry], show: PipelineEntry | None = None) -> None:
        with self._changing() as stepping:
            stepping.retrace(entries, show)
            if self.reduced and self._levels[-1][0] == _REDUCED:
                self.reduced = self.reduced.with_passes([entry.step for entry in entries if entry.is_on])

    @contextmanager
    def _changing(self) -> Iterator[Stepping]:
        with self._lock:
            self._is_paused, self._notice = False, ""
            try:
                yield self._stepping
            finally:
                self._publish()

    def _receive(self, *message: Any) -> None:
        with self._lock:
            super()._receive(*message)

    @traitlets.observe("mode")
    def _change_mode(self, _change: object) -> None:
        if self.drawings:
            with self.working("Comparing…"):
                self._publish()

    def _publish(self) -> None:
        with self._lock, self.hold_sync():
            stepping = self._stepping
            stepping.view.show_verdict()
            for side, drawing in stepping.view.drawings.items():
                self.show(drawing, side)
            self._rail, self._step = stepping.rail_state(), stepping.step_state()
            with self.reporting():
                self._text = stepping.view.text_state if self.mode == "text" else {}
            is_reduced = self._levels[-1][0] == _REDUCED
            self._context = {
                "canReduce": stepping.step.can_reduce and not is_reduced,
                "canSwap": stepping.trace.is_pair and len(self._levels) == 1,
                "canOpenAccuracy": self.on_accuracy is not None and stepping.step.lowers_precision,
                "level": self._levels[-1][0],
                "isReduced": is_reduced,
                "notice": self._notice or " ".join(stepping.trace.notes),
                "offered": self._offered if stepping.entries is not None else [],
                "isLive": True,
            }
            if self._is_checking and self._checker is None and stepping.next_chore():
                self._checker = self.start_thread(self._check, "workbench verdicts", self._pause)

    def _pause(self) -> None:
        self._is_paused, self._notice = True, "Checking was interrupted. It resumes when you next use the stepper."

    def _check(self) -> None:
        with self.reporting():
            while True:
                with self._lock:
                    chore = self._stepping.next_chore()
                    if chore is None or not self._is_checking:
                        self._checker = None
                        return
                chore()
                self._publish()
        self._checker, self._is_watched = None, False

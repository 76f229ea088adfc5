"""The accuracy view: which nodes a lower precision damaged, and which to keep in float32."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import traitlets

from workbench.debug import Step
from workbench.debug.accuracy import words
from workbench.debug.accuracy.measures import Metric
from workbench.debug.accuracy.ranking import RankedNode
from workbench.debug.accuracy.report import AccuracyReport, Repair, accuracy
from workbench.debug.accuracy.samples import Data
from workbench.debug.frontend import Subject
from workbench.draw import Drawing
from workbench.draw.accuracy import AccuracyPicture, accuracy_html, kept_state, overview
from workbench.errors import WorkbenchError
from workbench.formats.atomic import InputFiles, write_text
from workbench.ir import Expr
from workbench.widgets.base import action
from workbench.widgets.jobs import Jobs
from workbench.widgets.uploads import UploadingWidget, download_reply

_GENERATED = "These inputs are generated, and may be nothing like yours. Press Data… to upload your own."
_TELL_SECONDS = 0.25


class AccuracyView(UploadingWidget):
    """The graph coloured by what each node costs, the ranking, the evidence, and ticks that keep nodes in float32.

    Give it what `wb.accuracy` takes, or its report, or a trace's step. Long work runs in the background.
    """

    script = "accuracy_view.js"

    _overview: Any = traitlets.Dict().tag(sync=True)
    _ranking: Any = traitlets.Dict().tag(sync=True)
    _detail: Any = traitlets.Dict().tag(sync=True)
    _kept: Any = traitlets.Dict().tag(sync=True)
    _curve: Any = traitlets.List().tag(sync=True)
    _activity = traitlets.Unicode().tag(sync=True)
    _is_live = traitlets.Bool(True).tag(sync=True)

    def __init__(
        self,
        subject: AccuracyReport | Step | Subject,
        after: Subject = None,
        data: Data | None = None,
        *,
        metric: Metric | None = None,
        height: int = 560,
    ) -> None:
        self._files, is_generated = InputFiles(), False
        with self._files:
            if isinstance(subject, Step):
                is_generated = data is None and not subject.trace.settings.given
                subject = subject.accuracy(data, metric=metric)
            elif not isinstance(subject, AccuracyReport):
                if after is None or data is None:
                    raise WorkbenchError("give an accuracy report, a trace's step, or before, after and data")
                subject = accuracy(subject, after, data, metric=metric)
        self._stop, self._told = threading.Event(), 0.0
        self._jobs = Jobs(self, self._show_activity, self.stop)
        super().__init__(height=height)
        self._open(subject, _GENERATED if is_generated else "")

    @property
    def kept(self) -> list[str]:
        """The names of the ticked nodes. Set it to tick others."""
        self.wait()
        return [self.report.ranking[rank].name for rank in sorted(self._ticked)]

    @kept.setter
    def kept(self, names: Iterable[str]) -> None:
        self.wait()
        self._tick({self._rank_named(name) for name in names})

    @property
    def selection(self) -> RankedNode | None:
        """The node whose evidence is shown. Set it to a node or a name."""
        self.wait()
        return self.report.ranking[self._detail["rank"]] if self._detail else None

    @selection.setter
    def selection(self, node: RankedNode | str) -> None:
        self.wait()
        self.choose(self._rank_named(node if isinstance(node, str) else node.name))

    def repaired(self) -> Repair:
        """The model with the ticked nodes put back, checked on the data."""
        names = self.kept
        return self._jobs.perform("Checking…", lambda: self.report.keep(names))

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write an HTML file that needs no kernel or network."""
        with self._files:
            write_text(path, self._html())

    def wait(self) -> None:
        """Wait until the work in the background is done."""
        self._jobs.wait()

    @action
    def repair(self, target: float | None = None) -> None:
        """Tick the fewest nodes that bring the error down to `target`."""

        def work() -> None:
            found = self.report.find_repair(target)
            self._ticked = {rank for rank, node in enumerate(self.report.ranking) if node in found.kept}
            self._show_kept(found.error, "" if found.is_reached and not found.was_interrupted else str(found))

        self._start("Repairing…", work)

    @action
    def stop(self) -> None:
        """End the work in the background, with the best that it has found."""
        self._jobs.drop_waiting()
        self._stop.set()

    @action
    def choose(self, rank: int) -> None:
        """Select the node at this place in the ranking."""
        with self._lock, self.hold_sync():
            picture = self._ranked()
            self._detail = picture.detail(rank)
            picture.drawing.select(picture.expr_of(picture.ranking[rank]))
            self.show(picture.drawing)

    @action
    def tick(self, ranks: list[int], is_ticked: bool) -> None:
        """Tick or untick the nodes at these places in the ranking."""
        self._tick(self._ticked | set(ranks) if is_ticked else self._ticked - set(ranks))

    @action
    def tick_worst(self, count: int) -> None:
        """Tick just this many, from the top of the ranking."""
        self._tick(range(count))

    @action
    def measure_curve(self) -> None:
        self._start("Measuring the curve…", lambda: setattr(self, "_curve", words.curve_summary(self.report.curve())))

    @action
    def rank_again(self) -> None:
        """Finish a ranking that was stopped."""
        self.wait()
        self.report.forget_ranking()
        self._open(self.report, self._overview["notice"])

    @action(busy="Running the data…")
    def open_data(self, names: list[str]) -> None:
        self.stop()
        self.wait()
        with self.uploaded(names) as paths:
            data = paths if all(path.suffix.lower() == ".npz" for path in paths) else paths[0].parent
            report = accuracy(self.report.before, self.report.after, data, metric=self.report.metric)
        self._open(report)

    @action(busy="Saving…")
    def download(self, what: str) -> dict[str, str]:
        stem = Path(self.report.after.name or "model").stem
        if what == "report":
            return download_reply(f"{stem}.accuracy.html", self._html().encode())
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"model{self.report.after.frontend.suffixes[0]}")
            self.repaired().save(path)
            return download_reply(f"{stem}.repaired{path.suffix}", path.read_bytes())

    def selected(self, pane: str, expr: Expr | None) -> None:
        if self._picture and (rank := self._picture.rank_of(expr)) is not None:
            self._detail = self._picture.detail(rank)

    def close(self) -> None:
        """Stop the work in the background, and close the widget."""
        if self.comm:
            self.stop()
        super().close()

    def _open(self, report: AccuracyReport, notice: str = "") -> None:
        self.report, self._ticked = report, set[int]()
        self._picture: AccuracyPicture | None = None
        with self.hold_sync():
            self._overview = {**overview(report), "notice": notice}
            self._ranking, self._detail, self._kept, self._curve = {}, {}, {}, []
        if report.is_ranked:
            self._show_ranking()
        else:
            self.show(Drawing(report.before.module, color_by="none"))
            self._start("Ranking…", self._show_ranking)

    def _show_ranking(self) -> None:
        picture, repair = AccuracyPicture(self.report), self.report.last_repair
        self._stop.clear()
        state = {**picture.state(), "wasInterrupted": self.report.was_interrupted}
        with self._lock, self.hold_sync():
            self._picture, self._ranking = picture, state
            self._ticked = {rank for rank, node in enumerate(picture.ranking) if repair and node in repair.kept}
            if picture.ranking:
                self.choose(0)
            self._show_kept(repair.error if repair else self.report.error)

    def _tick(self, ranks: Collection[int]) -> None:
        def measure() -> None:
            ticked = self._ticked
            error = self.report.error_with(self.report.ranking[rank].name for rank in ticked)
            if ticked is self._ticked:
                self._show_kept(error)

        self._ticked = set(ranks)
        self._show_kept(None)
        self._start("Measuring…", measure)

    def _show_kept(self, error: float | None, note: str = "") -> None:
        with self._lock, self.hold_sync():
            picture = self._ranked()
            self._kept = kept_state(self.report, self._ticked, error, note)
            picture.mark_kept(self._ticked)
            self.show(picture.drawing)

    def _html(self) -> str:
        if self.kept or self.report.last_repair:
            self.repaired()
        return self._jobs.perform("Writing the report…", lambda: accuracy_html(self.report))

    def _ranked(self) -> AccuracyPicture:
        if self._picture is None:
            raise WorkbenchError("the nodes have not been ranked yet")
        return self._picture

    def _rank_named(self, name: str) -> int:
        for rank, node in enumerate(self._ranked().ranking):
            if name in node.nodes:
                return rank
        raise WorkbenchError(f"{name!r} is not the name of a node that was lowered")

    def _start(self, activity: str, work: Callable[[], object]) -> None:
        def run() -> None:
            self._stop.clear()
            report, own = self.report, self.report.progress
            report.progress = self._tell
            try:
                with suppress(KeyboardInterrupt):
                    work()
            finally:
                report.progress = own

        self._jobs.add(activity, run)

    def _tell(self, text: str) -> None:
        if self._stop.is_set():
            raise KeyboardInterrupt
        if self._activity and time.monotonic() - self._told > _TELL_SECONDS:
            self._activity, self._told = f"{text}…", time.monotonic()

    def _show_activity(self) -> None:
        self._activity = next(iter(self._jobs.activities), "")

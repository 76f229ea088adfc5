"""What every widget shares: actions that the browser calls, errors, the busy state and graph panes."""

import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any, ClassVar, TypeVar, overload

import anywidget
import traitlets

from workbench.api import load
from workbench.debug.frontend import is_foreign
from workbench.debug.snapshot import Snapshot
from workbench.draw import Drawing
from workbench.draw.render.assets import linked_script
from workbench.draw.render.svg import page_styles
from workbench.errors import WorkbenchError
from workbench.ir import Expr, IRModule, Program, as_module, post_order, roots_of
from workbench.widgets import interrupts
from workbench.widgets.still import display_with_still

Subject = Program | str | os.PathLike[str]
Method = TypeVar("Method", bound=Callable[..., Any])
_LARGE_PROGRAM = 1000  # Nodes.
_DRAWINGS_KEPT = 4  # For each pane. A click may have been made on one that has since been replaced.
_OVERTAKEN = "the program changed before your click arrived, so the click was ignored; click again"


def read_program(subject: Subject) -> IRModule:
    """What a widget is given: a module, an expression, a path, or a program that some front end recognises."""
    if isinstance(subject, str | os.PathLike):
        return load(subject)
    return Snapshot.open(subject).module if is_foreign(subject) else as_module(subject)


def is_large(program: Program) -> bool:
    """Whether a widget should paint it before doing anything slow with it."""
    return sum(len(post_order(root)) for root in roots_of(program)) >= _LARGE_PROGRAM


@overload
def action(method: Method, /) -> Method: ...
@overload
def action(*, busy: str) -> Callable[[Method], Method]: ...
def action(method: Any = None, /, *, busy: str = "") -> Any:
    """Let the browser call this method, with keyword arguments. `busy` is shown while it runs."""

    def mark(method: Any) -> Any:
        method.busy_text = busy
        return method

    return mark(method) if method else mark


class Widget(anywidget.AnyWidget):
    """A subclass names its `script`, which is a file in the `widgets` folder."""

    script: ClassVar[str]

    error = traitlets.Unicode().tag(sync=True)
    busy = traitlets.Unicode().tag(sync=True)
    height = traitlets.Int(520, min=120).tag(sync=True)
    _pictures: Any = traitlets.Dict().tag(sync=True)
    _selections: Any = traitlets.Dict().tag(sync=True)
    _drawing_numbers: Any = traitlets.Dict().tag(sync=True)
    _id = traitlets.Unicode().tag(sync=True)
    _is_previewing = traitlets.Bool(False).tag(sync=True)
    _needs_polling = traitlets.Bool(False).tag(sync=True)
    _opening: tuple[str, Callable[[], None]] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        """The browser may draw a widget before it has taken any update, so it is opened only once it is whole."""
        super().__init_subclass__(**options)
        build = cls.__init__

        @wraps(build)
        def build_and_open(self: Widget, *args: Any, **named: Any) -> None:
            is_outermost = type(self) is cls  # Checked first, since anywidget changes the class as it adds traits.
            build(self, *args, **named)
            if is_outermost:
                self._id = self._model_id = uuid.uuid4().hex
                self.open()

        cls.__init__ = build_and_open  # type: ignore[method-assign]

    def __init__(self, **traits: Any) -> None:
        self._esm, self._css = linked_script(self.script), page_styles()
        self.drawings: dict[str, Drawing] = {}
        self._numbered: dict[tuple[str, int], Drawing] = {}
        self._seen: dict[str, int] = {}  # The numbers of the drawings on the screen when this action was asked for.
        self._workers: list[threading.Thread] = []
        self._unsent: set[str] = set()
        self._lock = threading.RLock()  # Background work and the browser's actions both draw.
        super().__init__(**traits)
        self.on_msg(self._receive)
        interrupts.listen()

    def open(self) -> None:
        if self._id:
            super().open()

    def show(self, drawing: Drawing, pane: str = "graph") -> None:
        """Put a drawing in a pane, or bring the pane up to date with it."""
        with self._lock, self.reporting(WorkbenchError), self.hold_sync():
            self.drawings[pane] = drawing
            number = self._drawing_numbers.get(pane, 0)
            if self._numbered.get((pane, number)) is not drawing:
                self._numbered[pane, number + 1] = drawing
                self._numbered.pop((pane, number + 1 - _DRAWINGS_KEPT), None)
                self._drawing_numbers = {**self._drawing_numbers, pane: number + 1}
            self._pictures = {**self._pictures, pane: drawing.picture_state()}
            self._selections = {**self._selections, pane: drawing.selection_state()}

    def require_seen(self, pane: str = "graph") -> None:
        """Refuse an action that names something by its place in a drawing that has since been replaced."""
        if self._seen_drawing(pane) is not self.drawings[pane]:
            raise WorkbenchError(_OVERTAKEN)

    def start_thread(
        self, work: Callable[[], object], name: str, on_interrupt: Callable[[], None] = lambda: None
    ) -> threading.Thread:
        """Do `work` in the background, and show what it raises. The notebook's Interrupt calls `on_interrupt`."""

        def run() -> None:
            with interrupts.on_interrupt(on_interrupt), self.reporting():
                work()

        thread = threading.Thread(target=run, name=name, daemon=True)
        self._workers = [*(each for each in self._workers if each.is_alive()), thread]
        self._needs_polling = "google.colab" in sys.modules  # Colab drops what a thread sends.
        interrupts.listen()
        thread.start()
        return thread

    def send_state(self, key: Any = None) -> None:
        if self._needs_polling and threading.current_thread() in self._workers:
            self._unsent.update(self.keys if key is None else [key] if isinstance(key, str) else key)
        else:
            super().send_state(key)

    def open_with(self, program: Program, busy: str, work: Callable[[], None]) -> None:
        """Do the `work` that fills the widget. For a large program it waits until a preview has been painted.

        Whatever needs its outcome sooner calls `finish_opening`.
        """
        if not is_large(program):
            return work()
        self._opening, self._is_previewing = (busy, work), True
        self.show(Drawing(program), "preview")

    @action
    def finish_opening(self) -> None:
        opening, self._opening = self._opening, None
        if opening is None:
            return
        try:
            with self.working(opening[0]):
                opening[1]()
        except BaseException:  # After an interrupt or an error, the next use tries again.
            self._opening = opening
            raise
        del self.drawings["preview"], self._numbered["preview", 1]
        self._is_previewing = False

    @action
    def left_screen(self) -> None:
        """Called when the widget's last view is removed, as when its cell is run again."""

    def selected(self, pane: str, expr: Expr | None) -> None:
        """Called when the user selects a node in a pane, or with None when what is selected is no node."""

    def picture(self) -> str:
        """The SVG that a viewer with no kernel shows."""
        return next(iter(self.drawings.values())).svg() if self.drawings else ""

    @contextmanager
    def working(self, text: str) -> Iterator[None]:
        """Show that the widget is busy until the end of a `with` block."""
        earlier, self.busy = self.busy, text
        try:
            yield
        finally:
            self.busy = earlier

    @contextmanager
    def reporting(self, kind: type[Exception] = Exception) -> Iterator[None]:
        """Show in the widget what a `with` block raises. From a callback it would reach only the kernel's log."""
        try:
            yield
        except kind as error:
            self.error = str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"

    @action
    def select_in_pane(self, pane: str, id: str | None) -> None:
        if pane not in self.drawings:  # The preview has just given way.
            return
        with self._lock, self.hold_sync():
            drawing, seen = self.drawings[pane], self._seen_drawing(pane) if id else self.drawings[pane]
            seen.select_id(id)
            if seen is not drawing:
                if seen.selection not in drawing.graph.place:
                    raise WorkbenchError(_OVERTAKEN)
                drawing.select(seen.selection)
            self.show(drawing, pane)
            if not self._is_previewing:
                self.selected(pane, drawing.selection)

    @action
    def toggle_in_pane(self, pane: str, id: str) -> None:
        self.require_seen(pane)
        self.drawings[pane].toggle_id(id)
        self.show(self.drawings[pane], pane)

    @action(busy="Laying out…")
    def unfold_pane(self, pane: str) -> None:
        self.drawings[pane].unfold()
        self.show(self.drawings[pane], pane)

    @action
    def fold_pane(self, pane: str) -> None:
        self.drawings[pane].fold()
        self.show(self.drawings[pane], pane)

    @action
    def color_pane(self, pane: str, by: str) -> None:
        self.drawings[pane].color_by = by
        self.show(self.drawings[pane], pane)

    @action
    def search_pane(self, pane: str, text: str) -> dict[str, Any]:
        return self.drawings[pane].search_state(text)

    def _seen_drawing(self, pane: str) -> Drawing:
        if pane not in self._seen:
            return self.drawings[pane]
        if (pane, self._seen[pane]) not in self._numbered:
            raise WorkbenchError(_OVERTAKEN)
        return self._numbered[pane, self._seen[pane]]

    def _catch_up(self) -> None:
        is_working = any(each.is_alive() for each in self._workers)
        if unsent := [self._unsent.pop() for _ in range(len(self._unsent))]:
            self.send_state(unsent)
        self._needs_polling = is_working

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        if message["action"] == "catch_up":
            return self._catch_up()
        result, seen = None, message.get("seen", {})
        self._seen = seen.get("drawings") or {}
        # An action clears the error only if the user had seen that error when they clicked.
        if seen.get("error", self.error) == self.error and message["action"] != "left_screen":
            self.error = ""
        try:
            with self.reporting():
                # An override need not repeat the mark.
                marked = (vars(each).get(message["action"]) for each in type(self).__mro__)
                busy = next((each.busy_text for each in marked if each and hasattr(each, "busy_text")), None)
                if busy is None:
                    raise WorkbenchError(f"{type(self).__name__} has no action named {message['action']}")
                with self.working(busy) if busy else nullcontext():
                    result = getattr(self, message["action"])(**message["args"])
        except KeyboardInterrupt:
            self.error = "Interrupted."
        self._seen = {}
        # An action that is also plain Python may return something that is of no use to the browser.
        is_plain = isinstance(result, dict | list | str | int | float)
        self.send({"reply": message.get("id"), "result": result if is_plain else None})

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        with self.reporting(WorkbenchError):
            if svg := self.picture():
                data = {**data, "image/svg+xml": svg}
        return data, metadata

    def _ipython_display_(self) -> None:
        display_with_still(*self._repr_mimebundle_())

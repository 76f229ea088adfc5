"""What every widget shares: actions that the browser calls, errors, the busy state and graph panes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar, TypeVar, overload

import anywidget
import traitlets

from workbench.draw import Drawing
from workbench.draw.render.assets import linked_script
from workbench.draw.render.svg import page_styles
from workbench.errors import WorkbenchError
from workbench.ir import Expr, Program, post_order, roots_of

Method = TypeVar("Method", bound=Callable[..., Any])
_LARGE_PROGRAM = 1000  # Nodes.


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
    """A subclass names its `script` and `styles`, which are files in the `widgets` folder."""

    script: ClassVar[str]
    styles: ClassVar[tuple[str, ...]] = ()

    error = traitlets.Unicode().tag(sync=True)
    busy = traitlets.Unicode().tag(sync=True)
    height = traitlets.Int(520, min=120).tag(sync=True)
    _pictures: Any = traitlets.Dict().tag(sync=True)
    _selections: Any = traitlets.Dict().tag(sync=True)
    _is_previewing = traitlets.Bool(False).tag(sync=True)
    _opening: tuple[str, Callable[[], None]] | None = None

    def __init__(self, **traits: Any) -> None:
        self._esm, self._css = linked_script(self.script), page_styles(*self.styles)
        self.drawings: dict[str, Drawing] = {}
        super().__init__(**traits)
        self.on_msg(self._receive)

    def show(self, drawing: Drawing, pane: str = "graph") -> None:
        """Put a drawing in a pane, or bring the pane up to date with it."""
        self.drawings[pane] = drawing
        with self.reporting(WorkbenchError), self.hold_sync():
            self._pictures = {**self._pictures, pane: drawing.picture_state()}
            self._selections = {**self._selections, pane: drawing.selection_state()}

    def open_with(self, program: Program, busy: str, work: Callable[[], None]) -> None:
        """Do the `work` that fills the widget. For a large program it waits until a preview has been painted.

        Whatever needs its outcome sooner calls `finish_opening`.
        """
        if sum(len(post_order(root)) for root in roots_of(program)) < _LARGE_PROGRAM:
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
        del self.drawings["preview"]
        self._is_previewing = False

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
        drawing = self.drawings[pane]
        with self.hold_sync():
            drawing.select_id(id)
            self.show(drawing, pane)
            if not self._is_previewing:
                self.selected(pane, drawing.selection)

    @action
    def toggle_in_pane(self, pane: str, id: str) -> None:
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

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        result, self.error = None, ""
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

"""A trace as registered nodes, for a `.wbir` archive. Verdicts are not stored: they are worked out again."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from workbench.backends.backend import Backend, backend_class
from workbench.debug.frontend import Artefact, find_frontend
from workbench.debug.reduction.introspection import changed_options
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.event import Event, Failure
from workbench.debug.validate.settings import Settings
from workbench.errors import FormatError, TypeCheckError, WorkbenchError
from workbench.formats import save_archive
from workbench.interpreter.values import ConstructorValue, Value, fold_value
from workbench.ir import Call, Constant, Constructor, Expr, IRModule, Op, Term, Tuple, post_order
from workbench.ir.node import Node, node


@node("workbench.Snapshot")
class SavedSnapshot(Node):
    module: IRModule
    model: Artefact | None = None
    type_error: str | None = None
    read_error: str | None = None
    backend: str | None = None
    backend_options: str | None = None
    """As JSON."""


@node("workbench.Failure")
class SavedFailure(Node):
    kind: Literal["crashed", "unchecked"]
    reason: str
    traceback: str
    cause: str


@node("workbench.Step")
class SavedStep(Node):
    name: str
    after: SavedSnapshot
    seconds: float | None = None
    failure: SavedFailure | None = None
    continues_run: bool = False


@node("workbench.Trace")
class SavedTrace(Node):
    name: str
    first: SavedSnapshot
    steps: Sequence[SavedStep]
    samples: Sequence[Tuple] = ()
    tolerance: float | None = None
    notes: Sequence[str] = ()
    sample_names: Sequence[Sequence[str]] = ()
    """The names of each sample's values, if any of them overrides a default."""

    def snapshots(self) -> list[Snapshot]:
        saved = [self.first, *(step.after for step in self.steps)]
        opened = {each: _open_snapshot(each) for each in dict.fromkeys(saved)}
        return [opened[each] for each in saved]

    def events(self) -> list[Event]:
        return [
            Event(step.name, step.seconds, _converted(step.failure, Failure), None, step.continues_run)
            for step in self.steps
        ]

    def inputs(self) -> list[list[Value]]:
        return [list(_value_of(sample)) for sample in self.samples]


def save_trace(
    path: Path,
    name: str,
    snapshots: Sequence[Snapshot],
    events: Sequence[Event],
    settings: Settings,
    notes: Sequence[str],
    copy_weights: bool,
) -> None:
    if path.suffix.lower() != ".wbir":
        raise FormatError(f"{path}: a trace is saved as a .wbir file")
    saved = {
        each: SavedSnapshot(
            each.module,
            each.artefact,
            str(each.type_error or "") or None,
            each.read_error,
            *_saved_backend(each.backend),
        )
        for each in snapshots
    }
    steps = [
        SavedStep(
            event.name,
            saved[snapshots[index]],
            event.seconds,
            _converted(event.failure, SavedFailure),
            event.continues_run,
        )
        for index, event in enumerate(events, start=1)
    ]
    samples = [expression_of(tuple(sample.values())) for sample in settings.given]
    is_plain = all(len(sample) == len(snapshots[0].convention.inputs) for sample in settings.given)
    names = [] if is_plain else [list(sample) for sample in settings.given]
    trace = SavedTrace(name, saved[snapshots[0]], steps, samples, settings.tolerance, notes, names)  # type: ignore[arg-type]
    save_archive(trace, path, copy_weights=copy_weights)


def _saved_backend(backend: Backend | str | None) -> tuple[str | None, str | None]:
    """Its name and its options. If they would not make the same backend again, the name is one that no backend has."""
    if backend is None or isinstance(backend, str):
        return backend, None
    is_named = Backend._classes.get(backend.name) is type(backend)
    options = changed_options(type(backend), vars(backend)) if is_named else None
    if options is None or not _are_safe(options, type(backend)):
        return f"{backend.name} (with settings that a saved trace does not hold)", None
    return backend.name, json.dumps(options) if options else None


def _opened_backend(saved: SavedSnapshot) -> Backend | str | None:
    if saved.backend is None or saved.backend_options is None:
        return saved.backend
    try:
        maker, options = backend_class(saved.backend), json.loads(saved.backend_options)
        if not _are_safe(options, maker):
            raise WorkbenchError("a saved trace may not set them")
        return maker(**options)
    except (WorkbenchError, ValueError, TypeError) as error:  # The trace still opens, and its step is unchecked.
        return f"{saved.backend} with the options {saved.backend_options} ({error})"


def _are_safe(options: Any, maker: type[Backend]) -> bool:
    return isinstance(options, dict) and all(
        name in maker.saved_options and isinstance(value, str | int | float | None) for name, value in options.items()
    )


def _converted(failure: Failure | SavedFailure | None, twin: type[Any]) -> Any:
    return None if failure is None else twin(**vars(failure))


def expression_of(value: Value) -> Expr:
    """An expression that evaluates to `value`."""

    def leaf(array: Value) -> Expr:
        if not isinstance(array, np.ndarray):
            raise FormatError(f"an input that is a {type(array).__name__} cannot be stored")
        return Constant(array)

    found: Expr = fold_value(
        value, leaf, lambda old, parts: Tuple(parts) if isinstance(old, tuple) else Call(old.constructor, parts)
    )
    return found


def _value_of(root: Expr) -> Value:
    values: dict[Term, Value] = {}
    for term in post_order(root):
        if isinstance(term, Constant):
            values[term] = term.data
        elif isinstance(term, Tuple):
            values[term] = tuple(values.get(field) for field in term.fields)
        elif isinstance(term, Call) and isinstance(term.op, Constructor):
            values[term] = ConstructorValue(term.op, [values.get(arg) for arg in term.args])
        elif not isinstance(term, Constructor | Op):
            raise FormatError(f"a stored input holds a {type(term).__name__}")
    return values[root]


def _open_snapshot(saved: SavedSnapshot) -> Snapshot:
    if saved.model:
        find_frontend(saved.model.frontend).check_stored(saved.model)
    snapshot = Snapshot.of_module(saved.module)
    snapshot.artefact, snapshot.read_error, snapshot.backend = saved.model, saved.read_error, _opened_backend(saved)
    snapshot.is_stand_in = bool(saved.read_error or (saved.type_error and not snapshot.type_error))
    if saved.type_error and not snapshot.type_error:
        snapshot.type_error = TypeCheckError(saved.type_error)
    return snapshot

"""One version of a program: the user's own artefact, its module, and its calling convention."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.analysis import alpha_equal, infer_types
from workbench.analysis.dataflow import Dataflow
from workbench.debug.frontend import (
    Artefact,
    Convention,
    Frontend,
    Subject,
    as_subject,
    find_frontend,
    frontend_for,
    module_frontend,
)
from workbench.debug.weights import WeightPool
from workbench.errors import TypeCheckError
from workbench.ir import IRModule

if TYPE_CHECKING:
    from workbench.backends import Backend


@dataclass(eq=False)
class Snapshot:
    module: IRModule
    """Typed, unless there is a `type_error`."""
    artefact: Artefact | None = None
    """What `module` was imported from."""
    type_error: TypeCheckError | None = None
    read_error: str | None = None
    is_stand_in: bool = False
    """Whether nothing could be read, so that `module` is the previous snapshot's."""
    is_verified: bool = True
    """False while we have only a pass's word for the types."""
    name: str = ""
    """Of its file or its graph."""
    run_seconds: float | None = None
    backend: "Backend | str | None" = None
    """What runs it, in a comparison of backends. In a trace that was loaded, it is a name."""

    @classmethod
    def of_module(cls, module: IRModule) -> "Snapshot":
        try:
            return cls(infer_types(module), is_verified=not module.is_typed)
        except TypeCheckError as error:
            return cls(module.snapshot(), type_error=error.with_traceback(None))

    @classmethod
    def open(
        cls, subject: Subject, pool: WeightPool | None = None, previous: "Snapshot | None" = None, inputs: Any = None
    ) -> "Snapshot":
        """The first snapshot must be a sound program. A later one may be ill-typed. `inputs` are the user's."""
        if isinstance(subject, Snapshot):
            return subject
        subject = as_subject(subject)
        frontend = frontend_for(subject)
        opened = frontend.open(
            subject if inputs is None else frontend.with_example(subject, inputs), pool or WeightPool(), previous
        )
        opened.name = subject.name if isinstance(subject, Path) else opened.name
        return opened

    def unreadable(self, reason: str, artefact: Artefact | None = None) -> "Snapshot":
        """The next version, of which no module could be made."""
        return Snapshot(self.module, artefact, read_error=reason, is_stand_in=True)

    @property
    def frontend(self) -> Frontend:
        return find_frontend(self.artefact.frontend) if self.artefact else module_frontend()

    @cached_property
    def convention(self) -> Convention:
        return self.frontend.convention(self)

    @cached_property
    def complaint(self) -> str | None:
        return self.frontend.complaint(self)

    @cached_property
    def flow(self) -> Dataflow:
        return Dataflow(self.module)

    @property
    def backend_name(self) -> str:
        """Empty outside a comparison of backends."""
        return self.backend if isinstance(self.backend, str) else self.backend.name if self.backend else ""

    def verify(self) -> None:
        """Infer the types afresh, if a pass only claimed that they were right."""
        if not self.is_verified:
            try:
                infer_types(self.module.replace())
            except TypeCheckError as error:
                self.type_error = error.with_traceback(None)
            self.is_verified = True

    def is_same_as(self, other: "Snapshot") -> bool:
        if self.type_error or self.read_error or self.backend is not other.backend:
            return False
        return self.module.contents() == other.module.contents() or alpha_equal(self.module, other.module)

    def sources_among(self, names: list[str]) -> list[str] | None:
        """For each input, which of an earlier version's it stands for. Optimisers drop the ones that are unused."""
        ours = list(self.convention.inputs)
        return ours if set(ours) <= set(names) else names if len(names) == len(ours) else None

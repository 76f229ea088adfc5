"""One version of the program in a trace."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from workbench.analysis import alpha_equal, infer_types
from workbench.debug.flow import Flow
from workbench.debug.probe import Run
from workbench.debug.stored_model import StoredModel, WeightPool
from workbench.errors import TypeCheckError, WorkbenchError
from workbench.formats.files import load_module
from workbench.ir import Expr, IRModule, TupleWrapper, as_module
from workbench.wording import reason_of

if TYPE_CHECKING:
    from onnx import ModelProto

Subject: TypeAlias = "IRModule | Expr | ModelProto | str | os.PathLike[str]"


@dataclass(eq=False)
class Snapshot:
    module: IRModule
    """Typed, unless there is a `type_error`. Where nothing could be read, the previous snapshot's stands in."""
    model: StoredModel | None = None
    """The ONNX model that `module` was imported from."""
    type_error: str | None = None
    read_error: str | None = None
    is_verified: bool = True
    """False while we have only a pass's word for the types."""
    runs: dict[Hashable, Run] = field(default_factory=dict)
    """By input, since the `after` of one step is the `before` of the next."""
    run_seconds: float | None = None

    @classmethod
    def of_module(cls, module: IRModule) -> "Snapshot":
        try:
            return cls(infer_types(module), is_verified=not module.is_typed)
        except TypeCheckError as error:
            return cls(module.snapshot(), type_error=str(error))

    @classmethod
    def of_model(cls, model: "ModelProto", pool: WeightPool, previous: "Snapshot | None") -> "Snapshot":
        """This takes `model` apart. Unless it is the first, a failure to import it is for the verdict to judge."""
        from workbench.formats.onnx import from_onnx

        try:
            module = infer_types(from_onnx(model))
        except Exception as error:
            if previous is None:
                raise
            return cls(previous.module, pool.store(model), read_error=reason_of(error))
        stored = pool.store(model)
        return cls(pool.share(module), stored)

    @classmethod
    def open(cls, subject: Subject, pool: WeightPool, previous: "Snapshot | None" = None) -> "Snapshot":
        """The first snapshot must be a sound program. A later one may be ill-typed."""
        if isinstance(subject, IRModule | Expr | TupleWrapper):
            return cls.of_module(as_module(subject)) if previous else cls(infer_types(subject))
        if isinstance(subject, str | os.PathLike):
            if "\n" in str(subject):
                raise WorkbenchError("a text here is the name of a file; read a program from text with parse")
            return cls._of_file(Path(subject).expanduser(), pool, previous)
        import onnx

        if not isinstance(subject, onnx.ModelProto):
            kind = type(subject).__name__
            raise WorkbenchError(f"a program is a module, an expression, a ModelProto or a path, not a {kind}")
        copy = onnx.ModelProto()
        copy.CopyFrom(subject)
        return cls.of_model(copy, pool, previous)

    @classmethod
    def _of_file(cls, path: Path, pool: WeightPool, previous: "Snapshot | None") -> "Snapshot":
        if path.suffix.lower() == ".onnx":
            from workbench.formats.onnx import read_model

            return cls.of_model(read_model(path), pool, previous)
        try:
            module = load_module(path)
        except TypeCheckError as error:
            if previous is None:
                raise
            return cls(previous.module, type_error=str(error))
        found = cls.open(module, pool, previous)
        return found if found.type_error else cls(pool.share(found.module))

    def verify(self) -> None:
        """Infer the types afresh, if a pass only claimed that they were right."""
        if not self.is_verified:
            try:
                infer_types(self.module.replace())
            except TypeCheckError as error:
                self.type_error = str(error)
            self.is_verified = True

    def is_same_as(self, other: "Snapshot") -> bool:
        if self.type_error or self.read_error:
            return False
        return self.module.contents() == other.module.contents() or alpha_equal(self.module, other.module)

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.module)

    def input_names(self) -> list[str]:
        """Those of `main`, made distinct."""
        names: dict[str, None] = {}
        for param in self.module["main"].params:
            name = param.name_hint
            while name in names:
                name += "_"
            names[name] = None
        return list(names)

    def sources_among(self, names: list[str]) -> list[str] | None:
        """For each input, which of an earlier version's it stands for. Optimisers drop the ones that are unused."""
        ours = self.input_names()
        return ours if set(ours) <= set(names) else names if len(names) == len(ours) else None

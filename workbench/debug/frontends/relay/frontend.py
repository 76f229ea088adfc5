"""Relay behind the debugger's seam. The module is the program, so there is no artefact and no other runtime."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.analysis import infer_types
from workbench.analysis.cost import op_calls
from workbench.debug.frontend import Frontend, Subject
from workbench.debug.frontends.relay import shrinking, tvm_log
from workbench.debug.frontends.relay.programs import revealing_program
from workbench.debug.reduction.search import Search
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.verdict import Verdict
from workbench.debug.weights import WeightPool
from workbench.errors import TypeCheckError
from workbench.formats.files import load_module, save_module
from workbench.formats.reading import read_text
from workbench.ir import Expr, IRModule, Provenance, TupleWrapper, as_module, rewrite


class RelayFrontend(Frontend):
    name = "Relay"
    suffixes = (".relay", ".wbir", ".json", ".txt")

    def recognises(self, subject: Subject) -> bool:
        return isinstance(subject, Path | IRModule | Expr | TupleWrapper)

    def open(self, subject: Subject, pool: WeightPool, previous: Snapshot | None) -> Snapshot:
        if not isinstance(subject, Path):
            return Snapshot.of_module(as_module(subject)) if previous else Snapshot(infer_types(subject))
        try:
            found = self.open(load_module(subject), pool, previous)
        except TypeCheckError as error:
            if previous is None:
                raise
            return Snapshot(previous.module, type_error=error, is_stand_in=True)
        return found if found.type_error else Snapshot(pool.share(found.module))

    def is_log(self, path: Path) -> bool:
        return path.suffix.lower() not in (".wbir", ".json") and tvm_log.is_log(read_text(path))

    def read_log(self, path: Path, notes: list[str]) -> Iterator[tuple[str, Snapshot]]:
        return tvm_log.read_log(path, notes)

    def random_program(self, seed: int) -> IRModule:
        return revealing_program(seed)

    def with_lasting_origins(self, snapshot: Snapshot) -> Snapshot:
        numbers: dict[Expr, int] = {call: number for number, call in enumerate(op_calls(snapshot.module))}

        def numbered(old: Expr, new: Expr) -> Expr:
            return new.replace(provenance=Provenance(origin=[str(numbers[old])])) if old in numbers else new

        functions = {name: rewrite(each, numbered) for name, each in snapshot.module.functions.items()}
        return Snapshot.of_module(snapshot.module.with_functions(functions))

    def shrink(self, search: Search, suspects: Sequence[Expr]) -> None:
        shrinking.shrink(search, suspects)

    def shrink_pair(self, search: Search, verdict: Verdict) -> None:
        """To the first faulty region that fails alone."""
        for region in verdict.regions:
            if region.counterexample is not None and not region.is_whole:
                old, new = (each.module.replace() for each in region.excerpts)
                values = region.values_on(list(region.counterexample.values()))
                names = [param.name_hint for param in old["main"].params]
                if search.try_pair(old, new, dict(zip(names, values, strict=True))):
                    return

    def save(self, snapshot: Snapshot, path: Path) -> None:
        save_module(snapshot.module, path)

"""ONNX behind the debugger's seam. onnx itself is imported only once a model is at hand."""

import copy
import importlib.util
import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from workbench.analysis import infer_types
from workbench.backends import Backend
from workbench.backends.exported import OnnxBackend
from workbench.child_process import ChildError
from workbench.debug.frontend import Artefact, Convention, Cutter, Frontend, NativeRun, Outcome, Subject
from workbench.debug.frontends.onnx.optimizers import onnxoptimizer, onnxruntime, onnxscript, onnxslim
from workbench.debug.frontends.onnx.script import onnx_script
from workbench.debug.frontends.onnx.stored_model import StoredModel, stored_model
from workbench.debug.frontends.onnx.worker import STANDALONE, call_script
from workbench.debug.reduction.repro import Script, ScriptWriter
from workbench.debug.reduction.search import Case, Search
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.verdict import Verdict
from workbench.debug.weights import WeightPool
from workbench.formats.atomic import FilePath, atomic_write
from workbench.formats.files import ONNX_FILES, format_of
from workbench.inputs.literals import Literal
from workbench.interpreter.values import Value
from workbench.ir import Expr, IRModule, leaf_types
from workbench.numerics.dtypes import NARROW_DTYPES, element_type
from workbench.numerics.mapping import check_unchanged
from workbench.wording import first_line, reason_of

if TYPE_CHECKING:
    from onnx import ModelProto

    from workbench.debug.accuracy.pairing import Pairing

_OUTCOMES = {"returns": Outcome.RETURNS, "fails": Outcome.FAILS, "does not load": Outcome.DOES_NOT_LOAD}
_LARGEST_TABLE = 2**16  # Bytes of a tensor in an attribute.


class OnnxFrontend(Frontend):
    name = "ONNX"
    suffixes = (".onnx", ".pb", ".onnxtxt", ".textproto")
    runtime = "ONNX Runtime"
    optimizers: ClassVar = {each.__name__: each for each in (onnxoptimizer, onnxruntime, onnxscript, onnxslim)}

    def recognises(self, subject: Subject) -> bool:
        if isinstance(subject, Path):
            return format_of(subject) is ONNX_FILES
        return "onnx" in sys.modules and isinstance(subject, sys.modules["onnx"].ModelProto)

    def open(self, subject: Subject, pool: WeightPool, previous: Snapshot | None) -> Snapshot:
        from workbench.debug.frontends.onnx.references import Received, folder_of
        from workbench.formats.onnx import from_onnx, read_model

        model_file: FilePath | None = None
        if isinstance(subject, Path):
            model, model_file = read_model(subject, mapped=True), subject
        else:
            model = subject.model if isinstance(subject, Received) else copy.deepcopy(subject)
        try:
            model_file = model_file or folder_of(model)
            module = infer_types(from_onnx(model, model_file=model_file))
        except Exception as error:
            if previous is None:
                raise
            return previous.unreadable(reason_of(error), StoredModel.of(model, pool, model_file))
        stored = StoredModel.of(model, pool, model_file)
        return Snapshot(pool.share(module), stored, name=model.graph.name)

    def export(self, module: IRModule) -> "ModelProto":
        from workbench.formats.onnx.exporter import split_model

        return split_model(module, keep_defaults=False).inlined()  # It must be called as the module is.

    def restore(self, snapshot: Snapshot) -> "ModelProto":
        return stored_model(snapshot).restore()

    def check_stored(self, artefact: Artefact) -> None:
        assert isinstance(artefact, StoredModel)
        artefact.check()

    def convention(self, snapshot: Snapshot) -> Convention:
        from workbench.formats.onnx.graphs import used_names

        model = stored_model(snapshot).outline()
        graph = model.graph
        stored = {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
        inputs = [each.name for each in graph.input if each.name not in stored]
        inputs = inputs if snapshot.is_stand_in else [param.name_hint for param in snapshot.module["main"].params]
        outputs = [each.name for each in graph.output]
        # Until IR version 4 every initializer had to be listed as an input, and was a constant all the same.
        defaults = [each.name for each in graph.input if each.name not in inputs and model.ir_version >= 4]
        used = {*outputs, *(name for node in graph.node for name in used_names(node))} if defaults else set()
        return Convention(inputs, outputs, [name for name in defaults if name in used], is_by_name=True)

    def with_defaults_as_inputs(self, snapshot: Snapshot, names: Collection[str]) -> tuple[Snapshot, dict[str, Value]]:
        from workbench.debug.frontends.onnx.references import folder_of, imported
        from workbench.formats.onnx import input_defaults

        model = stored_model(snapshot).lent()
        defaults = input_defaults(model, folder_of(model))
        for index in reversed(range(len(model.graph.input))):
            if (name := model.graph.input[index].name) in defaults and name not in names:
                del model.graph.input[index], defaults[name]
        return Snapshot(infer_types(imported(model, defaults_as_params=True)), snapshot.artefact), defaults

    def literals(self, snapshot: Snapshot) -> Iterator[Literal]:
        from onnx import numpy_helper

        from workbench.formats.onnx.graphs import nested_nodes

        for node in nested_nodes(stored_model(snapshot).outline().graph.node):
            for attribute in node.attribute:
                yield from (text.decode(errors="replace") for text in attribute.strings)
                if node.domain == "ai.onnx.ml":  # Trees and tables keep their thresholds and keys in attributes.
                    yield from (*attribute.floats, *attribute.ints, *([attribute.f] if attribute.HasField("f") else ()))
                    if attribute.HasField("t") and 0 < attribute.t.ByteSize() < _LARGEST_TABLE:
                        with suppress(ValueError):  # Its data was taken out, as a weight's is.
                            yield from numpy_helper.to_array(attribute.t).ravel().tolist()

    def complaint(self, snapshot: Snapshot) -> str | None:
        from workbench.debug.frontends.onnx.standalone.lending import place_of
        from workbench.debug.frontends.onnx.standalone.reproduce import checker_complaint

        model = stored_model(snapshot).lent(for_worker=True)
        for tensor in filter(place_of, model.graph.initializer):
            tensor.external_data[0].value = "#lent"  # ONNX's mark for data that the checker is not to look for.
        complaint = checker_complaint(model)
        return complaint and first_line(complaint)

    def run(self, snapshot: Snapshot, inputs: Mapping[str, Value] | None) -> NativeRun:
        stored, main = stored_model(snapshot), snapshot.module["main"]
        ends = leaf_types(each.checked_type for each in (*main.params, main.body))
        is_passable = inputs is None or not any(getattr(each, "dtype", None) in NARROW_DTYPES for each in ends)
        if not is_passable or importlib.util.find_spec("onnxruntime") is None:
            return NativeRun(Outcome.NO_RUNTIME)
        try:
            reply = call_script("serve", "run_kept", stored.key, None, inputs)
            reply = reply or call_script("serve", "run_kept", stored.key, stored.serialised(for_worker=True), inputs)
        except ChildError as error:
            return NativeRun(Outcome.DOES_NOT_LOAD if inputs is None else Outcome.FAILS, reason=str(error))
        finally:
            check_unchanged(each.data for each in stored.weights)  # The runtime maps the same files.
        if (outcome := _OUTCOMES[reply[0]]) is not Outcome.RETURNS:
            return NativeRun(outcome, reason=reply[1])
        return NativeRun(outcome, reply[1][0] if len(reply[1]) == 1 else reply[1])

    def load_on(self, backend: Backend, snapshot: Snapshot) -> Callable[..., Any]:
        from workbench.debug.frontends.onnx.references import folder_of

        if not isinstance(backend, OnnxBackend) or type(backend).load is not OnnxBackend.load:
            return super().load_on(backend, snapshot)  # A user's own `load` expects every weight inside the model.
        model = stored_model(snapshot).with_references(math.inf)
        return backend.load(model, folder_of(model))

    def computes_in(self, dtype: str) -> bool:
        return element_type(dtype).bits >= 32  # Its CPU provider widens the others.

    def pair_precisions(self, before: Snapshot, after: Snapshot) -> "Pairing":
        from workbench.debug.frontends.onnx.precision.pairing import OnnxPairing

        return OnnxPairing(before, after)

    def random_program(self, seed: int) -> "ModelProto":
        from workbench.debug.frontends.onnx.programs import random_model

        return random_model(seed)

    def count_nodes(self, snapshot: Snapshot) -> int:
        return len(stored_model(snapshot).outline().graph.node)

    def with_lasting_origins(self, snapshot: Snapshot) -> Snapshot:
        """A node with no name is known by its position, which a cut changes."""
        from workbench.formats.onnx import node_names

        outline = stored_model(snapshot).outline()
        if (names := list(node_names(outline))) == [node.name for node in outline.graph.node]:
            return snapshot
        model = self.restore(snapshot)
        for node, name in zip(model.graph.node, names, strict=True):
            node.name = name
        return self.open(model, WeightPool.holding(snapshot.module), None)

    def shrink(self, search: Search, suspects: Sequence[Expr]) -> None:
        from workbench.debug.frontends.onnx.shrinking import shrink

        shrink(search, {origin for node in suspects for origin in node.origin})

    def shrink_pair(self, search: Search, verdict: Verdict) -> None:
        from workbench.debug.frontends.onnx.pair_shrinking import shrink_pair

        shrink_pair(search, verdict)

    def cutter(self, snapshot: Snapshot, inputs: Mapping[str, Value]) -> Cutter | None:
        from workbench.debug.frontends.onnx.cutter import OnnxCutter

        cutter = OnnxCutter(stored_model(snapshot).lent(), inputs)
        return cutter if cutter.values else None

    def runner_source(self, writer: ScriptWriter, file: str) -> tuple[str, Sequence[str]]:
        writer.include(STANDALONE / "file_runner.py")
        return f"lambda inputs: run_onnx_file({file}, inputs)", ["onnxruntime"]

    def save(self, snapshot: Snapshot, path: Path) -> None:
        from workbench.debug.frontends.onnx.references import folder_of
        from workbench.formats.onnx.files import write_model

        model = stored_model(snapshot).lent()
        if folder := folder_of(model):
            return write_model(model, path, folder)
        with atomic_write(path) as file:
            file.write(model.SerializeToString())

    def script(self, case: Case, verdict: Verdict) -> Script | None:
        return onnx_script(case, verdict)

"""ONNX Runtime sessions, for models of any size."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from workbench.extras import import_extra
from workbench.formats.atomic import FilePath
from workbench.formats.onnx.exporter import split_model
from workbench.formats.onnx.external import refer_to
from workbench.formats.onnx.functions import opsets_of
from workbench.formats.onnx.types import DTYPE_OF_CODE, ELEMENT_CODES
from workbench.formats.onnx.weights import SplitModel
from workbench.ir import Array, Program
from workbench.numerics.dtypes import NARROW_DTYPES, STRING_DTYPE, dtype_name, widened
from workbench.numerics.mapping import check_unchanged, mapped_file


def plain_options() -> Any:
    """One thread, no optimisation and no log, so that a session computes just what its model says."""
    runtime = import_extra("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def open_session(
    source: ModelProto | Program,
    options: Any = None,
    model_file: FilePath | None = None,
    providers: Sequence[Any] = ("CPUExecutionProvider",),
) -> "OnnxRuntimeSession":
    """A session on a model, whose external data lies beside `model_file`, or on the export of a program.

    Mapped weights are used from their own files, and others past protobuf's limit go through a temporary one.
    """
    options, model = options or plain_options(), split_model(source, model_file, keep_defaults=False)
    folder, referred = _refer_to_own_files(model)
    rest = SplitModel(model.skeleton, {at: each for at, each in model.weights.items() if at not in referred})
    if rest.fits_one_file:
        return OnnxRuntimeSession(rest.inlined(), options, providers, folder, list(referred.values()))
    # The session maps the file, and so outlives its name.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        with Path(scratch, "weights").open("wb") as file:
            skeleton = model.write_data(file, "weights")
        return OnnxRuntimeSession(skeleton, options, providers, Path(scratch), [])


def _refer_to_own_files(model: SplitModel) -> tuple[Path | None, dict[int, Array]]:
    """ONNX Runtime takes external data from one folder only."""
    folder, referred = None, {}
    for position, weight in model.weights.items():
        if isinstance(weight, np.ndarray) and (file := mapped_file(weight)) and file.is_in_place:
            folder = folder or file.path.parent
            if file.path.is_relative_to(folder):
                location = str(file.path.relative_to(folder))
                refer_to(model.skeleton.graph.initializer[position], location, file.offset_of(weight), weight.nbytes)
                referred[position] = weight
    return folder, referred


class OnnxRuntimeSession:
    """Runs as an `InferenceSession` does, but takes and gives arrays of every dtype of ours.

    ONNX Runtime exchanges only NumPy's own types with Python, so the narrow ones cross in a wider type.
    """

    def __init__(
        self, model: ModelProto, options: Any, providers: Sequence[Any], folder: Path | None, mapped: list[Array]
    ) -> None:
        self.input_names = [each.name for each in model.graph.input]
        self._output_names = [each.name for each in model.graph.output]
        self._output_dtypes = {each.name: _dtype(each) for each in model.graph.output}
        self._outer_names, self._mapped = _cast_at_the_edges(model), mapped
        if folder:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        runtime = import_extra("onnxruntime")
        self.native = runtime.InferenceSession(model.SerializeToString(), options, providers=list(providers))

    def run(self, output_names: Sequence[str] | None, feed: Mapping[str, Any]) -> list[Any]:
        check_unchanged(self._mapped)
        outer = self._outer_names
        given = {outer.get(("input", name), name): _for_runtime(value) for name, value in feed.items()}
        wanted = output_names or self._output_names
        results = self.native.run([outer.get(("output", name), name) for name in wanted], given)
        check_unchanged(self._mapped)
        dtypes = (self._output_dtypes.get(name) for name in wanted)
        return [
            value.astype(dtype) if dtype in (*NARROW_DTYPES, STRING_DTYPE) else value
            for value, dtype in zip(results, dtypes, strict=True)
        ]


def _dtype(value: ValueInfoProto) -> str | None:
    return DTYPE_OF_CODE.get(value.type.tensor_type.elem_type)


def _for_runtime(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_for_runtime, value))
    return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "U" else widened(value)


def _cast_at_the_edges(model: ModelProto) -> dict[tuple[str, str], str]:
    """The new name of each input and output that is now of a wider type."""
    graph, names = model.graph, {}
    stored = {each.name for each in graph.initializer}
    edges = [("input", each) for each in graph.input if each.name not in stored]
    for side, value in [*edges, *(("output", each) for each in graph.output)]:
        if (dtype := _dtype(value)) not in NARROW_DTYPES:
            continue
        names[side, value.name] = outer = f"{value.name} as a wider {side}"
        wider = ELEMENT_CODES[dtype_name(widened(np.empty(0, dtype)).dtype)]
        graph.value_info.append(value)  # So that a value which is not of its declared type is still refused.
        if side == "input":
            graph.node.insert(0, helper.make_node("Cast", [outer], [value.name], to=ELEMENT_CODES[dtype]))
        else:
            graph.node.append(helper.make_node("Cast", [value.name], [outer], to=wider))
        value.name, value.type.tensor_type.elem_type = outer, wider
    if names and "" not in opsets_of(model):
        model.opset_import.add(domain="", version=21)
    return names

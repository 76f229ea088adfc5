"""ONNX Runtime sessions, for models of any size."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from workbench.extras import import_extra
from workbench.formats.atomic import FilePath
from workbench.formats.onnx.exporter import split_model
from workbench.formats.onnx.external import refer_to
from workbench.formats.onnx.weights import SplitModel
from workbench.ir import Array, Program
from workbench.numerics.mapping import check_unchanged, mapped_file


def plain_options() -> Any:
    """One thread, no optimisation and no log, so that a session computes just what its model says."""
    runtime = import_extra("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def open_session(source: ModelProto | Program, options: Any = None, model_file: FilePath | None = None) -> Any:
    """An `InferenceSession` on the CPU. A model's external data lies beside `model_file`.

    Mapped weights are used from their own files, and others past protobuf's limit go through a temporary one.
    """
    options, model = options or plain_options(), split_model(source, model_file)
    folder, referred = _refer_to_own_files(model)
    rest = SplitModel(model.skeleton, {at: each for at, each in model.weights.items() if at not in referred})
    if rest.fits_one_file:
        return _session(rest.inlined(), options, folder, list(referred.values()))
    # The session maps the file, and so outlives its name.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        with Path(scratch, "weights").open("wb") as file:
            skeleton = model.write_data(file, "weights")
        return _session(skeleton, options, Path(scratch), [])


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


def _session(model: ModelProto, options: Any, folder: Path | None, mapped: list[Array]) -> Any:
    class Session(import_extra("onnxruntime").InferenceSession):  # type: ignore[misc]
        def run(self, *args: Any, **keywords: Any) -> Any:
            check_unchanged(mapped)
            return super().run(*args, **keywords)

    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    return Session(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

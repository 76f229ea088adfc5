"""OpenVINO as a backend."""

import importlib
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import chdir
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from workbench.backends.exported import OnnxBackend, Session
from workbench.errors import WorkbenchError
from workbench.extras import import_extra
from workbench.formats.atomic import FilePath
from workbench.ir import Call, leaf_types

_PRECISIONS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_DTYPES = {"bool", "float16", "float32", "int8", "int16", "int32", "int64", "uint8", "uint16"}
_CONVERTER = "openvino.tools.ovc"


class OpenVINO(OnnxBackend):
    """OpenVINO, on one of its devices. `config` holds further properties for `compile_model`.

    Left to itself, it would compute in bfloat16 or float16 wherever the hardware can.
    """

    name, title = "openvino", "OpenVINO"
    saved_options = ("device", "precision", "threads")

    def __init__(
        self,
        device: str = "CPU",
        precision: str = "float32",
        threads: int = 1,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if precision not in _PRECISIONS:
            raise WorkbenchError(f"OpenVINO's precision is one of {', '.join(_PRECISIONS)}, not {precision!r}")
        try:
            _core().get_property(device, "SUPPORTED_PROPERTIES")
        except RuntimeError:
            available = ", ".join(_core().available_devices)
            raise WorkbenchError(f"this OpenVINO has no device {device}; it has: {available}") from None
        self.device, self.precision, self.threads = device, precision, threads
        self.config = dict(config) if config else None

    @property
    def properties(self) -> dict[str, Any]:
        """All that `compile_model` is given."""
        found: dict[str, Any] = {"INFERENCE_PRECISION_HINT": _PRECISIONS[self.precision]}
        if self.precision == "float32":  # Or it would quantise activations and key-value caches on its own.
            found["EXECUTION_MODE_HINT"] = "ACCURACY"
        if self.device == "CPU":
            found |= {"INFERENCE_NUM_THREADS": self.threads, "ENABLE_CPU_PINNING": False}
        return found | (self.config or {})

    def supports(self, call: Call) -> bool:
        """False for float64 and the wide unsigned types, which it would load but compute in 32 bits."""
        types = leaf_types(each.checked_type for each in (call, *call.args))
        return all(getattr(each, "dtype", None) in _DTYPES for each in types) and super().supports(call)

    def open_session(self, source: Any, model_file: FilePath | None) -> Session:
        model, read = _read(source, model_file)
        compiled = _core().compile_model(read, self.device, self.properties)
        defaults = {each.name for each in model.graph.initializer}
        names = [each.name for each in model.graph.input if each.name not in defaults]
        # It drops an input that nothing reads.
        places = [next(at for at, name in enumerate(names) if name in port.get_names()) for port in compiled.inputs]

        def run(inputs: Sequence[Any]) -> Sequence[Any]:
            return compiled.create_infer_request().infer([np.array(inputs[at]) for at in places]).to_tuple()  # type: ignore[no-any-return]

        return run


def _read(source: Any, model_file: FilePath | None) -> tuple[Any, Any]:
    """The ONNX model, perhaps without its weights, and OpenVINO's reading of the whole."""
    from workbench.formats.onnx.exporter import split_model
    from workbench.formats.onnx.weights import SplitModel

    split = split_model(source, model_file)
    inline: dict[int, Any] = {at: each for at, each in split.weights.items() if not isinstance(each, np.ndarray)}
    if model_file and SplitModel(split.skeleton, inline).fits_one_file:
        # For a model that is given as bytes, it maps external data from the working folder. It follows no links.
        with chdir(Path(model_file).parent):
            return source, _core().read_model(source.SerializeToString())
    if split.fits_one_file:
        return split.skeleton, _core().read_model(split.inlined().SerializeToString())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # The mapping outlives the file's name.
        with Path(scratch, "weights").open("wb") as file:
            Path(scratch, "model.onnx").write_bytes(split.write_data(file, "weights").SerializeToString())
        return split.skeleton, _core().read_model(Path(scratch, "model.onnx"))


@cache
def _core() -> Any:
    """`import openvino` imports its model converter, which sends a telemetry event. The runtime itself sends none."""
    if "openvino" in sys.modules:
        return import_extra("openvino", "openvino").Core()
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        openvino = import_extra("openvino", "openvino")
    finally:
        del sys.modules[_CONVERTER]
    openvino.__getattr__ = _converter_on_demand
    return openvino.Core()


def _converter_on_demand(name: str) -> Any:
    """Import the converter only when the user's own code asks for `openvino.convert_model`."""
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    return importlib.import_module(_CONVERTER).convert_model

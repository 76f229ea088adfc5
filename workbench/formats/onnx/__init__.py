"""ONNX models to modules and back."""

from workbench.formats.onnx.exporter import to_onnx
from workbench.formats.onnx.files import model_download, read_model
from workbench.formats.onnx.graphs import node_names
from workbench.formats.onnx.importer import from_onnx, input_defaults

__all__ = ["from_onnx", "input_defaults", "model_download", "node_names", "read_model", "to_onnx"]

"""How each operator of the table is written as ONNX nodes."""

from workbench.formats.onnx.exporters import (  # noqa: F401 (importing them registers the exporters)
    arithmetic,
    carried,
    indexing,
    layers,
    packed,
    rows,
    shapes,
    windows,
)
from workbench.formats.onnx.exporters.writer import EXPORTERS, GraphValue, GraphWriter, Inexpressible, value_infos

__all__ = ["EXPORTERS", "GraphValue", "GraphWriter", "Inexpressible", "value_infos"]

"""One converter for each ONNX operator that has no function body, or whose body would hide what Relay names."""

from workbench.formats.onnx.converters import (  # noqa: F401 (importing them registers the converters)
    arithmetic,
    control,
    indexing,
    layers,
    quantized,
    runtime,
    shapes,
    signals,
    windows,
)
from workbench.formats.onnx.converters.build import Unsupported, call, item, typed
from workbench.formats.onnx.converters.registry import CONVERTERS, Body, convert, has_converter
from workbench.formats.onnx.converters.runtime.blocked import through_blocks
from workbench.formats.onnx.converters.widths import rounding_once

__all__ = [
    "CONVERTERS",
    "Body",
    "Unsupported",
    "call",
    "convert",
    "has_converter",
    "item",
    "rounding_once",
    "through_blocks",
    "typed",
]

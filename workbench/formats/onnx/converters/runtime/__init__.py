"""ONNX Runtime's own operators, which its optimiser and its quantisers write, as the operators that define them."""

from workbench.formats.onnx.converters.runtime import (  # noqa: F401 (importing them registers the converters)
    attention,
    blocked,
    fused,
    quantized,
)

"""The operators that ONNX needs beyond the core table. They are NumPy only: nothing here imports onnx."""

from workbench.op.onnx import (  # noqa: F401 (importing them defines the operators)
    detection,
    dynamic,
    external,
    interpolation,
    numeric,
    quantized,
    recurrent,
    rows,
    scattering,
)

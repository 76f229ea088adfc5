"""How each operator is made of kernels. Importing this package fills the registry."""

from workbench.vm.kernels.operators import (  # noqa: F401
    convolution,
    indexing,
    matmul,
    movement,
    noise,
    ordering,
    pointwise,
    pooling,
    recurrent,
    reductions,
    resample,
)
from workbench.vm.kernels.operators.registry import LOWERINGS, POINTWISE, LoweringSite

__all__ = ["LOWERINGS", "POINTWISE", "LoweringSite"]

"""Compiled kernels for tensor operators. See docs/kernels.md."""

from workbench.vm.kernels.planner import Planner, constant_weights, structure_of

__all__ = ["Planner", "constant_weights", "structure_of"]

"""Compiled kernels for tensor operators. See docs/kernels.md."""

from workbench.vm.kernels.planner import Planner

__all__ = ["Planner"]

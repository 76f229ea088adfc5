"""Shrinking a failure: the graph, then the shapes and the list of passes, for as long as it stays the same failure."""

from workbench.debug.reduction.reduced_case import ReducedCase, reduce

__all__ = ["ReducedCase", "reduce"]

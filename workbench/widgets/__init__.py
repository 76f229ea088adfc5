"""Notebook widgets. They are thin: all that one can do, plain Python can do first."""

from workbench.widgets.graph_view import GraphView

__all__ = ["GraphView"]

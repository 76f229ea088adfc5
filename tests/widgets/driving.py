"""Calling a widget as the browser does."""

from workbench.widgets.lab import shipped_notebooks

DATA = shipped_notebooks() / "data"


def call(widget, action, **args):
    """The text of the error bar afterwards."""
    widget._receive(widget, {"action": action, "args": args}, [])
    if jobs := getattr(widget, "_jobs", None):
        jobs.wait(0 if action == "_start" else 60)
    return widget.error


def click(widget, node):
    return call(widget, "select_in_pane", pane="graph", id=widget.drawings["graph"].graph.place[node].id)

"""Runs Graphviz for `layout.py`, in a process of its own: it holds the GIL, ignores interrupts and can crash."""

import pygraphviz


def draw(dot: str, format_: str) -> bytes:
    drawn: bytes = pygraphviz.AGraph(string=dot).draw(format=format_, prog="dot")
    return drawn

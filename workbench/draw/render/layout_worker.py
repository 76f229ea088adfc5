"""Runs Graphviz for `layout.py`, in a process of its own: it holds the GIL, ignores interrupts and can crash.

Each line that comes in is a JSON request, and each line that goes out is the result in base64.
"""

import base64
import json
import signal
import sys

import pygraphviz


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it too, and decides.
    for line in sys.stdin.buffer:
        request = json.loads(line)
        result = pygraphviz.AGraph(string=request["dot"]).draw(format=request["format"], prog="dot")
        print(base64.b64encode(result).decode(), flush=True)


if __name__ == "__main__":
    main()

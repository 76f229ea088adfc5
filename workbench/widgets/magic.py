"""The `%%relay` cell magic."""

import keyword
from typing import Any

from workbench.analysis import infer_types
from workbench.errors import WorkbenchError
from workbench.formats import parse
from workbench.ir import IRModule

_USAGE = "write %%relay NAME, with --quiet to show nothing; NAME is a Python name, and mod by default"


def register(shell: Any) -> None:
    line_of_magic = 1

    def note_cell(info: Any) -> None:
        nonlocal line_of_magic
        before, magic, _ = (info.raw_cell or "").partition("%%relay")  # IPython drops the blank lines above it.
        line_of_magic = 1 + before.count("\n") if magic else 1

    def relay(line: str, cell: str) -> IRModule | None:
        """%%relay [NAME] [--quiet]

        Parse and type the cell as Relay text, and keep the module in the variable NAME, by default `mod`.
        """
        words = line.split()
        name, *extra = [word for word in words if word not in ("--quiet", "-q")] or ["mod"]
        try:
            if extra or not name.isidentifier() or keyword.iskeyword(name):
                raise WorkbenchError(_USAGE)
            # Empty lines stand for those above the text, so that an error's line number is the cell's.
            module = infer_types(parse("\n" * line_of_magic + cell, "cell"))
        except WorkbenchError as error:
            lines = f"{type(error).__name__}: {error}".split("\n")
            vars(error)["_render_traceback_"] = lambda: lines  # The fault is in the cell, not in our frames.
            raise
        shell.user_ns[name] = module
        return None if {"--quiet", "-q"} & set(words) else module

    shell.events.register("pre_run_cell", note_cell)
    shell.register_magic_function(relay, magic_kind="cell")

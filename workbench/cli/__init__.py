"""The `workbench` command. See docs/cli.md."""

from workbench.cli.commands import main

__all__ = ["main"]

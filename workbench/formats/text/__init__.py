"""The parser of Relay text."""

from workbench.formats.text.program import parse

__all__ = ["parse"]

"""The core of ATen in our operators. Importing these files fills the table."""

from workbench.formats.torch.converters import layers, pointwise, recurrent, reductions, shapes  # noqa: F401
from workbench.formats.torch.converters.registry import Converter, Result, find_converter

__all__ = ["Converter", "Result", "find_converter"]

"""The core of ATen in our operators. Importing these files fills the table."""

from workbench.formats.torch.converters import layers, pointwise, recurrent, reductions, shapes  # noqa: F401
from workbench.formats.torch.converters.registry import AtenConverter, FakeCall, find_converter

__all__ = ["AtenConverter", "FakeCall", "find_converter"]

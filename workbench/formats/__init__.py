"""Reading and writing programs: Relay text, TVM's JSON, ONNX, and the `.wbir` archive of any registered nodes."""

from workbench.formats.archive import load_archive, save_archive
from workbench.formats.atomic import atomic_write
from workbench.formats.text import parse

__all__ = ["atomic_write", "load_archive", "parse", "save_archive"]

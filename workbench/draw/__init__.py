"""Pictures of programs and of what passes did to them. None of it needs a notebook."""

from workbench.draw.coloring import Mark
from workbench.draw.display import module_bundle, to_svg
from workbench.draw.drawing import Drawing

__all__ = ["Drawing", "Mark", "module_bundle", "to_svg"]

"""Pictures of programs and of what passes did to them. None of it needs a notebook."""

from workbench.draw.accuracy import accuracy_html
from workbench.draw.drawing import Drawing
from workbench.draw.render.coloring import Mark
from workbench.draw.steps.listings import text_diff
from workbench.draw.steps.report import html_report
from workbench.draw.steps.step_view import StepView

__all__ = ["Drawing", "Mark", "StepView", "accuracy_html", "html_report", "text_diff"]

"""Notebook widgets. They are thin: all that one can do, plain Python can do first."""

from workbench.widgets.accuracy_view import AccuracyView
from workbench.widgets.bench import Workbench
from workbench.widgets.builder.widget import Builder
from workbench.widgets.graph_view import GraphView
from workbench.widgets.partition_view.widget import PartitionView
from workbench.widgets.pass_stepper import PassStepper
from workbench.widgets.vm_panel.widget import VMPanel

__all__ = ["AccuracyView", "Builder", "GraphView", "PartitionView", "PassStepper", "VMPanel", "Workbench"]

"""The pass debugger: which pass broke the program, at which node, on which input, in the smallest case."""

from workbench.debug.differences import Diff
from workbench.debug.fuzzing import fuzz
from workbench.debug.inputs import valid_inputs
from workbench.debug.loading import load_trace
from workbench.debug.outside import onnx_pass
from workbench.debug.reduction import ReducedCase, reduce
from workbench.debug.step import Change, Size, Step
from workbench.debug.tracing import Trace, assert_same_program, compare, trace
from workbench.debug.verdict import Parting, Verdict

__all__ = [
    "Change",
    "Diff",
    "Parting",
    "ReducedCase",
    "Size",
    "Step",
    "Trace",
    "Verdict",
    "assert_same_program",
    "compare",
    "fuzz",
    "load_trace",
    "onnx_pass",
    "reduce",
    "trace",
    "valid_inputs",
]

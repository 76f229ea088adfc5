"""The pass debugger: which pass broke the program, at which node, on which input, in the smallest case."""

from workbench.debug.diff.differences import Diff
from workbench.debug.diff.regions import Region
from workbench.debug.frontends.onnx.passes import onnx_pass
from workbench.debug.frontends.torch.passes import fx_pass
from workbench.debug.fuzzing import fuzz
from workbench.debug.reduction.case import ReducedCase, reduce
from workbench.debug.tracing.loading import load_trace
from workbench.debug.tracing.step import Change, Size, Step
from workbench.debug.tracing.trace import Trace, assert_same_program, compare, compare_backends, trace
from workbench.debug.validate.verdict import Parting, Verdict
from workbench.inputs import valid_inputs

__all__ = [
    "Change",
    "Diff",
    "Parting",
    "ReducedCase",
    "Region",
    "Size",
    "Step",
    "Trace",
    "Verdict",
    "assert_same_program",
    "compare",
    "compare_backends",
    "fuzz",
    "fx_pass",
    "load_trace",
    "onnx_pass",
    "reduce",
    "trace",
    "valid_inputs",
]

"""ONNX Runtime's graph optimiser, by transformer and by rewrite rule. `load` is what no option switches off."""

import functools
import pickle
import re
import runpy
from pathlib import Path
from typing import Any

import onnx

_run = runpy.run_path(str(Path(__file__).with_name("entry_points.py")))["run_onnxruntime"]
_LEVELS = {"basic": "ORT_ENABLE_BASIC", "extended": "ORT_ENABLE_EXTENDED", "all": "ORT_ENABLE_ALL"}
_LEVEL = "graph_optimization_level"
_ALWAYS_ON = ("RemoveDuplicateCastTransformer", "CastFloat16Transformer", "MemcpyTransformer")
# The log names transformers but not their rules. A rule that is missing here runs in its transformer's own step.
_RULES = {
    "Level1_RuleBasedTransformer": [
        *("EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout", "ExpandElimination"),
        *("CastElimination", "PreShapeNodeElimination", "NoopElimination", "DivMulFusion", "FuseReluClip"),
        *("GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion", "ConvAddFusion", "ConvMulFusion", "ConvBNFusion"),
        *("Pad_Fusion", "MatMul_BatchNormalization_Fusion", "LabelEncoderFusion"),
    ],
    "Level2_RuleBasedTransformer": ["ClipQuantRewrite", "ReluQuantRewrite"],
}


def default_steps(options: dict[str, Any]) -> list[str]:
    steps = [each for name in _transformers(pickle.dumps(options)) for each in (name, *_RULES.get(name, ()))]
    return ["load", *(each for each in steps if each not in (*_ALWAYS_ON, *options.get("disabled_optimizers", ())))]


def all_steps(options: dict[str, Any]) -> list[str]:
    return [*_LEVELS, *default_steps(options)]


def call_for(steps: list[str], options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    levels = [{**options, _LEVEL: level} for name, level in _LEVELS.items() if name in steps]
    if levels and set(steps) <= set(_LEVELS):
        return "run_onnxruntime", levels[-1]
    on = {"load", *steps, *(default_steps(levels[-1]) if levels else ())}
    on |= {transformer for transformer, rules in _RULES.items() if on.intersection(rules)}
    if off := [each for each in default_steps(options) if each not in on]:
        options = {**options, "disabled_optimizers": [*options.get("disabled_optimizers", ()), *off]}
    return "run_onnxruntime", options


def run_and_report(model: onnx.ModelProto, options: dict[str, Any]) -> tuple[onnx.ModelProto, set[str]]:
    """The optimised model, and the steps that changed nothing."""
    result, log = _logged_run(model, options)
    idle = {name for name, _ in log} - {name for name, has_modified in log if has_modified}
    return result, idle.union(*(_RULES.get(name, ()) for name in idle))


@functools.cache
def _transformers(pickled_options: bytes) -> list[str]:
    """The transformers that a session with these options runs, in order."""
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> g (float x) => (float y) { y = Relu(x) }')
    if not (names := [name for name, _ in _logged_run(model, pickle.loads(pickled_options))[1]]):
        raise RuntimeError("its log names no transformer")
    first = next((index for index, name in enumerate(names) if name in _RULES), 0)  # Those before it are always on.
    return list(dict.fromkeys(names[first:]))


def _logged_run(model: onnx.ModelProto, options: dict[str, Any]) -> tuple[onnx.ModelProto, list[tuple[str, bool]]]:
    """The optimised model, and for each call of a transformer its name and whether it modified the graph."""
    with open(2, "rb", buffering=0, closefd=False) as errors:  # In the worker, this is a file that can be read back.
        start = errors.tell()
        result = _run(model, **{**options, "log_severity_level": 1})
        errors.seek(start)
        calls = re.findall(r"GraphTransformer (\S+) modified: (\S+)", errors.read().decode(errors="replace"))
    return result, [(name, flag != "0") for name, flag in calls]

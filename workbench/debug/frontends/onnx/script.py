"""A `repro.py` that needs only onnx, ONNX Runtime and the optimiser."""

from pathlib import Path

import numpy as np

from workbench.debug.frontends.onnx.passes import OnnxPass
from workbench.debug.frontends.onnx.worker import STANDALONE
from workbench.debug.reduction.repro import Script, ScriptWriter, script_tolerance
from workbench.debug.reduction.search import Case
from workbench.debug.validate.comparator import float_dtypes
from workbench.debug.validate.verdict import Cause, Verdict
from workbench.ir import Array
from workbench.numerics import comparison
from workbench.numerics.dtypes import element_type, widened


def onnx_script(case: Case, verdict: Verdict) -> Script | None:
    passes = [each for each in case.passes if isinstance(each, OnnxPass)]
    if len(passes) < len(case.passes) or (case.second and case.second.frontend is not case.first.frontend):
        return None
    writer = ScriptWriter()
    listed = [writer.or_asking(each, each.as_function) for each in passes]
    for path in (Path(comparison.__file__), STANDALONE / "judge.py", STANDALONE / "reproduce.py"):
        writer.include(path)
    if case.second:
        models = 'onnx.load(folder / "before.onnx"), onnx.load(folder / "after.onnx")'
    else:
        writer.list_passes(listed)
        models = 'through_passes(folder / "model.onnx", PASSES)'
    flows = [each.flow for each in (verdict.step.snapshots if verdict.step else ())]
    is_narrow = any(element_type(dtype).bits < 32 for flow in flows for dtype in float_dtypes(flow))
    by_reference = is_narrow and not verdict.is_confirmed and verdict.cause is not Cause.REFUSED
    tolerance, is_pooled = script_tolerance(case, verdict)
    main = [
        "folder = Path(__file__).parent",
        f"before, after = {models}",
        'inputs = load_inputs(folder / "inputs.npz", before)',
        f"raise SystemExit(reproduce(before, after, inputs, {tolerance:.3g}, {is_pooled}, {by_reference}))",
    ]
    if case.inputs is None:
        main[2] = 'inputs = None  # None were found, so folder / "inputs.npz" is empty.'
    needs = ["onnx", "onnxruntime", *(tool for each in passes for tool in each.needs)]
    return Script(writer.text(needs, main, is_pair=case.second is not None), dict(_arrays(case)))


def _arrays(case: Case) -> list[tuple[str, Array]]:
    """As `load_inputs` reads them."""
    found = []
    for name, value in (case.inputs or {}).items():
        if isinstance(value, dict):
            found += [(f"{name}/keys", np.array(list(value))), (f"{name}/values", np.array(list(value.values())))]
        elif isinstance(value, list):
            found += [(f"{name}/{index}", each) for index, each in enumerate(value)]
        elif value is not None:
            found.append((name, widened(value)))
    return found

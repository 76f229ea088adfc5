"""A `repro.py` that needs only onnx, ONNX Runtime and the optimiser."""

from pathlib import Path
from typing import Any

import numpy as np

from workbench.backends import OnnxRuntime, OpenVINO
from workbench.debug.frontends.onnx.passes import OnnxPass
from workbench.debug.frontends.onnx.worker import STANDALONE
from workbench.debug.reduction.repro import Script, ScriptWriter, script_tolerance
from workbench.debug.reduction.search import Case
from workbench.debug.validate.comparator import float_dtypes
from workbench.debug.validate.verdict import Cause, Verdict
from workbench.interpreter.values import flattened
from workbench.ir import Array
from workbench.numerics import comparison
from workbench.numerics.dtypes import element_type, widened

_NO_TELEMETRY = 'os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")'


def onnx_script(case: Case, verdict: Verdict) -> Script | None:
    if case.backends:
        return _runtimes_script(case, verdict)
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
    writer.imports["import os"] = None
    main = [
        _NO_TELEMETRY,
        "folder = Path(__file__).parent",
        f"before, after = {models}",
        'inputs = load_inputs(folder / "inputs.npz", before)',
        f"raise SystemExit(reproduce(before, after, inputs, {tolerance:.3g}, {is_pooled}, {by_reference}))",
    ]
    if case.inputs is None:
        main[3] = 'inputs = None  # None were found, so folder / "inputs.npz" is empty.'
    needs = ["onnx", "onnxruntime", *(tool for each in passes for tool in each.needs)]
    return Script(writer.text(needs, main, case), dict(_arrays(case)))


def _runtimes_script(case: Case, verdict: Verdict) -> Script | None:
    """The results of a reference that is no outside runtime are saved with the inputs."""
    assert case.backends
    writer, arrays = ScriptWriter(), dict(_arrays(case))
    reference, suspect = (_runtime_call(each, writer) for each in case.backends)
    expected = list(flattened(verdict.results[0])) if verdict.results else []
    if suspect is None or case.inputs is None or not all(isinstance(each, np.ndarray) for each in expected):
        return None
    if reference is None:
        arrays |= {f"expected output {index}": widened(each) for index, each in enumerate(expected)}
        saved = f'[np.load(folder / "inputs.npz")[f"expected output {{index}}"] for index in range({len(expected)})]'
        reference = f"lambda model, inputs: {saved}"
    writer.include(Path(comparison.__file__))
    writer.include(STANDALONE / "reproduce.py", "load_inputs")
    writer.include(STANDALONE / "runtimes.py", "compare_runtimes")
    writer.imports["import os"] = None
    tolerance, is_pooled = script_tolerance(case, verdict)
    main = [
        _NO_TELEMETRY,
        "folder = Path(__file__).parent",
        'model = onnx.load(folder / "model.onnx")',
        'inputs = load_inputs(folder / "inputs.npz", model)',
        f"reference = {reference}",
        f"suspect = {suspect}",
        f"raise SystemExit(compare_runtimes(model, inputs, reference, suspect, {tolerance:.3g}, {is_pooled}))",
    ]
    needs = ["onnx", *(each.name for each in case.backends if type(each) in (OnnxRuntime, OpenVINO))]
    return Script(writer.text(needs, main, case), arrays)


def _runtime_call(backend: Any, writer: ScriptWriter) -> str | None:
    if type(backend) is OnnxRuntime:
        options = {"providers": [(backend.provider, backend.provider_options or {})], "optimize": backend.optimize}
    elif type(backend) is OpenVINO:
        options = {"device": backend.device, "properties": backend.properties}
    else:
        return None
    writer.include(STANDALONE / "runtimes.py", f"in_{backend.name}")
    arguments = ", ".join(f"{name}={writer.expression(value)}" for name, value in options.items())
    return f"lambda model, inputs: in_{backend.name}(model, inputs, {arguments})"


def _arrays(case: Case) -> list[tuple[str, Array]]:
    """The entries of `inputs.npz`, in the form that `load_inputs` reads."""
    found = []
    for name, value in (case.inputs or {}).items():
        if isinstance(value, dict):
            found += [(f"{name}/keys", np.array(list(value))), (f"{name}/values", np.array(list(value.values())))]
        elif isinstance(value, list):
            found += [(f"{name}/{index}", each) for index, each in enumerate(value)]
        elif value is not None:
            found.append((name, widened(value)))
    return found

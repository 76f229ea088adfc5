"""The main part of a `repro.py` for ONNX models. It calls the functions of `judge` and of the comparison."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

if TYPE_CHECKING:
    from workbench.debug.frontends.onnx.standalone.judge import open_session, run_session
    from workbench.numerics.comparison import difference


def through_passes(path: Path, passes: list[Callable[..., Any]]) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The model before the last pass, and after it."""
    before = after = onnx.load(path)
    for apply in passes:
        before, copy = after, onnx.load_from_string(after.SerializeToString())
        after = apply(copy) or copy
    return before, after


def load_inputs(path: Path, model: onnx.ModelProto) -> dict[str, Any]:
    """A type that NumPy lacks was saved as float32, a sequence as its tensors, and a map as its keys and values."""
    saved, inputs = dict(np.load(path)), dict[str, Any]()
    for value in model.graph.input:
        name, kind = value.name, value.type.tensor_type.elem_type
        if name in saved:
            is_number = kind not in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING)
            inputs[name] = saved[name].astype(onnx.helper.tensor_dtype_to_np_dtype(kind)) if is_number else saved[name]
        elif value.type.HasField("map_type"):
            inputs[name] = dict(zip(*(saved[f"{name}/{part}"].tolist() for part in ("keys", "values")), strict=True))
        elif value.type.HasField("sequence_type"):
            inputs[name] = [array for key, array in saved.items() if key.rpartition("/")[0] == name]
    return inputs


def convention_change(before: onnx.ModelProto, after: onnx.ModelProto, inputs: dict[str, Any]) -> str | None:
    """Why `after` cannot be called as `before` was."""
    (old, old_defaults), (new, new_defaults) = (
        ({each.name: each for each in model.graph.input}, {each.name for each in model.graph.initializer})
        for model in (before, after)
    )
    if needed := (new.keys() - new_defaults) - (old.keys() - old_defaults):
        return f"it needs the new inputs {sorted(needed)}"
    used = {name for node in before.graph.node for name in node.input}
    if before.ir_version >= 4 and (fixed := (old.keys() & old_defaults & used) - new.keys()):
        return f"the inputs {sorted(fixed)} can no longer be overridden"
    if gone := {each.name for each in before.graph.output} - {each.name for each in after.graph.output}:
        return f"the outputs {sorted(gone)} are gone"
    sizes: dict[str, int] = {}
    for name in new.keys() & old.keys() & inputs.keys():
        if 0 != old[name].type.tensor_type.elem_type != new[name].type.tensor_type.elem_type:
            return f"the input {name} has another type"
        for dim, size in zip(new[name].type.tensor_type.shape.dim, getattr(inputs[name], "shape", ()), strict=False):
            wanted = sizes.setdefault(dim.dim_param, size) if dim.dim_param else dim.dim_value or size
            if wanted != size:
                return f"it refuses the input {name} of shape {inputs[name].shape}"
    return None


def checker_complaint(model: onnx.ModelProto) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return str(error)
    return None


def run_model(model: onnx.ModelProto, inputs: dict[str, Any] | None, by_reference: bool) -> tuple[str, Any]:
    """As `run_session` does, with the outputs by name. Random operators get seeds, in order."""
    model = onnx.load_from_string(model.SerializeToString())
    for seed, node in enumerate(each for each in model.graph.node if each.op_type.startswith(("Random", "Bernoulli"))):
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", float(seed)))
    if not by_reference:
        status, outputs = run_session(open_session(model.SerializeToString()), inputs)
    elif inputs is None:
        status, outputs = "returns", ()
    else:
        try:
            with np.errstate(all="ignore"):
                status, outputs = "returns", ReferenceEvaluator(model).run(None, inputs)
        except Exception as error:
            status, outputs = "fails", repr(error)
    if status != "returns":
        return status, outputs
    arrays = (np.asarray(each) if isinstance(each, np.generic) else each for each in outputs)
    return status, dict(zip((each.name for each in model.graph.output), arrays, strict=False))


def reproduce(
    before: onnx.ModelProto,
    after: onnx.ModelProto,
    inputs: dict[str, Any] | None,
    tolerance: float,
    is_pooled: bool,
    has_narrow_floats: bool,
) -> str | None:
    """Says what is wrong with `after`, if anything is."""
    for label, model in (("before", before), ("after", after)):
        print(f"{label}:\n{onnx.printer.to_text(model.graph)}\n")
    print(f"inputs: {inputs}")
    if change := convention_change(before, after, inputs or {}):
        return f"FAILED: {change}"
    loads = [run_model(model, None, False) for model in (before, after)]
    if loads[1][0] != "returns" and loads[0][0] == "returns":
        return f"FAILED: ONNX Runtime no longer loads the model: {loads[1][1]}"
    if loads[1][0] != "returns" and (complaint := checker_complaint(after)) and not checker_complaint(before):
        return f"FAILED: ONNX's checker refuses the model: {complaint}"
    # On a CPU, ONNX Runtime computes most float16 nodes in float32, which hides an overflow.
    by_reference = has_narrow_floats or run_model(before, inputs, False)[0] != "returns"
    (status, expected), (new_status, found) = (run_model(model, inputs, by_reference) for model in (before, after))
    if status != "returns":
        return f"Nothing is shown, since the original {status}: {expected}"
    if new_status != "returns":
        return f"FAILED: the model now {new_status}: {found}"
    print(f"expected: {expected}\nfound:    {found}")
    for name, wanted in expected.items():
        if getattr(wanted, "dtype", None) != getattr(found[name], "dtype", None) and wanted.dtype.kind not in "OU":
            return f"FAILED: the output {name} has another type"
        if text := difference(wanted, found[name], tolerance, is_pooled, (f"the output {name}",)):
            return f"FAILED: {text}"
    return None

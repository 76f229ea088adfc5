"""The main part of a `repro.py` for passes on ONNX models."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import onnx


def reproduce(passes: list[Callable[..., Any]], run_model: Callable[..., Any], tolerance: float | None) -> str | None:
    """Compare the model before the last pass with the model after it. Says what is wrong, if anything is."""
    folder = Path(__file__).parent
    inputs = dict(numpy.load(folder / "inputs.npz"))
    before = after = onnx.load(folder / "model.onnx")
    for apply in passes:
        before, copy = after, onnx.load_from_string(after.SerializeToString())
        after = apply(copy) or copy
    print(f"before:\n{onnx.printer.to_text(before)}\n\nafter:\n{onnx.printer.to_text(after)}\n\ninputs: {inputs}")
    (status, expected), (new_status, found) = run_model(before, inputs), run_model(after, inputs)
    if status != "returns":
        return f"Nothing is shown, since the original {status} in ONNX Runtime: {expected}"
    if new_status != "returns":
        return f"FAILED: after the pass, the model {new_status}: {found}"
    print(f"expected: {expected}\nfound:    {found}")
    if [(each.shape, each.dtype) for each in expected] != [(each.shape, each.dtype) for each in found]:
        return "FAILED: the pass changed the outputs' shapes or types"
    for wanted, got in zip(expected, found, strict=True):
        if wanted.dtype.kind != "f":
            is_same = numpy.array_equal(wanted, got)
        else:
            size = numpy.abs(wanted[numpy.isfinite(wanted) & ((wanted != got) | (abs(wanted) < 1e4))]).max(initial=0)
            accepted = {2: 1e-2, 4: 1e-4, 8: 1e-9}[wanted.itemsize] if tolerance is None else tolerance
            is_same = numpy.allclose(wanted, got, rtol=0, atol=accepted * float(size), equal_nan=True)
        if not is_same:
            return "FAILED: the pass changed the result"
    names = [{each.name for each in model.graph.input} for model in (before, after)]
    return f"FAILED: the pass added the inputs {names[1] - names[0]}" if names[1] - names[0] else None

"""The main part of a `repro.py` that compares a PyTorch program with its export to another format."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from workbench.debug.frontends.torch.standalone.reproduce import mismatch, observe


def reproduce_export(
    module: Any,
    exported: Callable[[list[Any]], Any],
    inputs: Sequence[Any],
    taken: Sequence[int],
    written: Sequence[int],
    state: Mapping[str, Any],
    tolerance: float,
    is_pooled: bool,
) -> str | None:
    """Says what the export gets wrong, if anything.

    It takes the inputs at the positions in `taken`. After its outputs, it must return the last value of each input in
    `written` and of each buffer in `state`.
    """
    print(f"PyTorch: {module.graph}\n\ninputs: {inputs}")
    try:
        expected = observe(module, inputs, state)
    except Exception as error:
        return f"FAILED: PyTorch fails: {error!r}"
    try:
        results = [torch.from_numpy(np.array(each)) for each in exported([np.asarray(inputs[at]) for at in taken])]
    except Exception as error:
        return f"FAILED: the export fails: {error}"
    unwritten = {f"input {index} after the call" for index in range(len(inputs)) if index not in written}
    expected = {name: value for name, value in expected.items() if name not in unwritten}
    if len(results) != len(expected):
        return f"FAILED: the export has {len(results)} results, and PyTorch has these: {', '.join(expected)}"
    return mismatch(expected, dict(zip(expected, results, strict=True)), tolerance, is_pooled)

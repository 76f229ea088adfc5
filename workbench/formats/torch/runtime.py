"""Running opaque calls through PyTorch."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.errors import ExecutionError
from workbench.extras import import_extra
from workbench.wording import reason_of

torch = import_extra("torch", "torch")  # A saved module may bring us here on a machine that lacks it.

from workbench.formats.torch.eager import run_graph  # noqa: E402
from workbench.formats.torch.encoding import decode_graph  # noqa: E402
from workbench.formats.torch.tensors import array_of, is_plain, tensor_of  # noqa: E402


@lru_cache(maxsize=1024)
def _decoded(model: str) -> tuple[Any, dict[str, Any]]:
    document = json.loads(model)
    return decode_graph(document, {}), document


def run_opaque(inputs: Sequence[Any], name: str, results: Sequence[str], model: str) -> tuple[Any, ...]:
    """What we have no type for, such as a complex tensor, stays PyTorch's."""
    try:
        module, document = _decoded(model)
        # An operator may write to an argument without saying so, and ours may be the user's weights.
        tensors = [(each if isinstance(each, torch.Tensor) else tensor_of(each)).clone() for each in inputs]
        with torch.random.fork_rng([], enabled="is_random" in document):
            if "is_random" in document:
                torch.default_generator.manual_seed(int(tensors.pop().item() * 2**53))
            outputs = run_graph(module, tensors)
    except Exception as error:
        raise ExecutionError(f"{name} failed in PyTorch", detail=reason_of(error)) from error
    if len(outputs) != len(results):
        raise ExecutionError(f"{name} gave {len(outputs)} results, but the program declares {len(results)}")
    return tuple(map(as_value, outputs))


def as_value(result: Any) -> Any:
    if not isinstance(result, torch.Tensor):
        return np.asarray(result)
    return np.asarray(array_of(result), order="C") if is_plain(result) else result

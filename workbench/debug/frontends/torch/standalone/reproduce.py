"""The main part of a `repro.py` for PyTorch programs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

if TYPE_CHECKING:
    from workbench.debug.frontends.torch.standalone.apply import apply_pass
    from workbench.formats.torch.eager import copy_module, flat, named_tensors, run_graph
    from workbench.numerics.comparison import difference


class TorchCompile(NamedTuple):
    """As the last of the passes: `torch.compile` with these options."""

    options: dict[str, Any]
    dynamic: bool = False


def stored(name: str, dtype: Any) -> Any:
    folder = Path(__file__).parent
    with np.load(folder / "inputs.npz") as arrays:
        return torch.from_numpy(arrays[name]).to(dtype)


def emit(graph: Any, name: str, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    return graph.create_node("call_function", target, args, kwargs, name)


def fresh(module: Any, inputs: Sequence[Any]) -> tuple[Any, list[Any]]:
    copies = [each.clone() if isinstance(each, torch.Tensor) else each for each in inputs]
    return copy_module(module, lambda name, tensor: tensor.clone()), copies


def observe(module: Any, inputs: Sequence[Any], state: Mapping[str, Any], compiler: Any = None) -> dict[str, Any]:
    """Each output, and the last value of each input and of each buffer in `state`, which has their first values."""
    module, inputs = fresh(module, inputs)
    tensors = named_tensors(module)
    with torch.no_grad():
        for name in state.keys() & tensors.keys():
            tensors[name].copy_(state[name])
        outputs = flat(torch.compile(module, **compiler._asdict())(*inputs)) if compiler else run_graph(module, inputs)
    seen = {f"output {index}": each for index, each in enumerate(outputs)}
    seen |= {f"input {index} after the call": each for index, each in enumerate(inputs) if torch.is_tensor(each)}
    seen |= {f"the buffer {name} after the call": tensors.get(name, first) for name, first in state.items()}
    return {name: torch.as_tensor(value).detach() for name, value in seen.items()}


def through_passes(
    module: Any, passes: Sequence[Callable[..., Any]], inputs: Sequence[Any], fake_mode: Any
) -> tuple[Any, Any]:
    """The module before the last pass, and after it."""
    before = after = module
    with torch.no_grad():
        FakeTensorProp(module, fake_mode).propagate(*inputs)  # Passes read `meta["val"]`.
    for each in passes:
        before, after = after, each if isinstance(each, TorchCompile) else apply_pass(each, fresh(after, [])[0])
    return before, after


def reproduce(
    before: Any, after: Any, inputs: Sequence[Any], state: Mapping[str, Any], tolerance: float, is_pooled: bool
) -> str | None:
    """Says what is wrong with `after`, if anything is."""
    compiler = after if isinstance(after, TorchCompile) else None
    print(f"before: {before.graph}\n\nafter: {compiler or after.graph}\n\ninputs: {inputs}")
    try:
        expected = observe(before, inputs, state)
    except Exception as error:
        return f"Nothing is shown, since the original fails: {error!r}"
    if not compiler:
        after.graph.lint()
        if len(after.graph.find_nodes(op="placeholder")) != len(inputs):
            return "FAILED: it takes other inputs"
    found = observe(before if compiler else after, inputs, state, compiler)
    return mismatch(expected, found, tolerance, is_pooled)


def mismatch(expected: Mapping[str, Any], found: Mapping[str, Any], tolerance: float, is_pooled: bool) -> str | None:
    if found.keys() != expected.keys():
        return "FAILED: it has other outputs"
    for name, wanted in expected.items():
        if wanted.dtype != found[name].dtype:
            return f"FAILED: {name} was {wanted.dtype} and is {found[name].dtype}"
        old, new = (each.double() if each.is_floating_point() else each for each in (wanted, found[name]))
        if text := difference(old.numpy(), new.numpy(), tolerance, is_pooled, (name,)):
            return f"FAILED: {text}\nexpected: {wanted}\nfound:    {found[name]}"
    return None

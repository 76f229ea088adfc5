"""Copying an fx graph, and running it in eager PyTorch.

This file imports only torch, because its text is also copied into `repro.py`.
"""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch


def attribute(module: Any, path: str) -> Any:
    for name in path.split("."):
        module = getattr(module, name)
    return module


def named_tensors(module: Any) -> dict[str, Any]:
    """Parameters, buffers and constants, under each name that they have."""
    found = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    for path, part in module.named_modules(remove_duplicate=False):
        plain = ((name, value) for name, value in vars(part).items() if isinstance(value, torch.Tensor))
        found.update({f"{path}.{name}".lstrip("."): value for name, value in plain})
    return found


def copy_module(module: Any, change: Callable[[str, Any], Any], memo: dict[int, Any] | None = None) -> Any:
    """A module with a graph of its own, over `change(name, tensor)` for each tensor. Tied weights stay tied."""
    if memo is None:
        memo = {}
        for name, tensor in named_tensors(module).items():
            if id(tensor) not in memo:
                new, is_parameter = change(name, tensor.detach()), isinstance(tensor, torch.nn.Parameter)
                memo[id(tensor)] = torch.nn.Parameter(new, tensor.requires_grad) if is_parameter else new
    if not isinstance(module, torch.fx.GraphModule):
        return copy.deepcopy(module, memo)
    held = {node.target for node in module.graph.nodes if node.op in ("get_attr", "call_module")}
    parts = {path: copy_module(attribute(module, path), change, memo) for path in sorted(held)}
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns about its own pytree classes.
        twin = torch.fx.GraphModule(parts, copy.deepcopy(module.graph))
    twin.training, twin.meta = module.training, dict(module.meta)
    return twin


def flat(value: Any) -> list[Any]:
    """The tensors and numbers in a result."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in flat(part)]
    return [value] if isinstance(value, torch.Tensor | bool | int | float) else []


def run_graph(module: Any, inputs: Sequence[Any]) -> list[Any]:
    """On one value for each placeholder. It writes to the module's buffers and to `inputs` as the graph says."""
    interpreter = torch.fx.Interpreter(module)
    interpreter.extra_traceback = False
    with torch.no_grad():
        return flat(interpreter.run(*inputs, enable_io_processing=False))

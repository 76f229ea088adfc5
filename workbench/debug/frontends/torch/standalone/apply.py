"""Calling an fx pass in the ways that people write them."""

from collections.abc import Callable
from typing import Any

import torch


def apply_pass(fn: Callable[[Any], Any], module: Any) -> Any:
    """The module that it leaves. What else it returns, such as a count of matches, says that it edited its own."""
    result = fn(module)
    result = getattr(result, "graph_module", result) if isinstance(result, tuple) else result
    if isinstance(result, torch.export.ExportedProgram):
        return result.module(check_guards=False)
    if isinstance(result, torch.fx.Graph):
        return module if result is module.graph else torch.fx.GraphModule(result.owning_module or module, result)
    if isinstance(result, torch.nn.Module) and not isinstance(result, torch.fx.GraphModule):
        raise TypeError(f"an fx pass must return a GraphModule, not a {type(result).__name__}")
    return result if isinstance(result, torch.fx.GraphModule) else module

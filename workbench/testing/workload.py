"""Seeded values for a network's weights, scaled so that activations neither vanish nor overflow."""

import math
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import numpy as np

from workbench.analysis import infer_types
from workbench.errors import WorkbenchError
from workbench.ir import Array, Function, IRModule, TensorType, Var, bind

Workload = tuple[IRModule, dict[str, Array]]
Arguments = ParamSpec("Arguments")


def create_workload(net: Function, seed: int = 0) -> Workload:
    """A typed module, and a value by name for each parameter that is not an input. Inputs' names start with `data`."""
    rng = np.random.default_rng(seed)
    weights = {each.name_hint: _weight(each, rng) for each in net.params if not each.name_hint.startswith("data")}
    return infer_types(net), weights


def with_weights(net: Function, seed: int = 0) -> IRModule:
    """A typed module in which the weights of `create_workload` are constants, as in an imported model."""
    module, weights = create_workload(net, seed)
    return infer_types(bind(module["main"], weights))


def workload_of(get_net: Callable[Arguments, Function]) -> Callable[Arguments, Workload]:
    """The `get_workload` that goes with a `get_net`."""

    @wraps(get_net, assigned=("__module__",))
    def get_workload(*args: Arguments.args, **options: Arguments.kwargs) -> Workload:
        """The typed module of `get_net`, and seeded values for its weights by name."""
        return create_workload(get_net(*args, **options))

    return get_workload


def _weight(param: Var, rng: np.random.Generator) -> Array:
    type_ = param.type_annotation
    if not isinstance(type_, TensorType) or not type_.is_static:
        raise WorkbenchError(f"the weight {param.name_hint} needs a tensor type with a fixed shape")
    shape = type_.concrete_shape
    noise = 2 * rng.random(shape, dtype=np.float32) - 1
    if param.name_hint.endswith(("gamma", "var")):
        return np.asarray(1 + 0.1 * noise, type_.dtype)
    scale = math.sqrt(4.5 / max(math.prod(shape[1:]), 1)) if len(shape) > 1 else 0.1
    return np.asarray(scale * noise, type_.dtype)

"""The operator table. Every operator is an attribute of this package: `op.add`, `op.nn.conv2d`, `op.dyn.reshape`."""

from typing import Any

from workbench.ir import Effect, Fusion, Op, RelationError, all_ops, find_op
from workbench.ir import get_op as get
from workbench.op import (  # noqa: F401 (importing them defines the operators)
    annotation,
    convolution,
    creation,
    cumulative,
    derived,
    dynamic,
    elementwise,
    indexing,
    interpolation,
    layers,
    linear,
    loop_rows,
    low_bit,
    opaque_calls,
    ordering,
    packed,
    pooling,
    qnn,
    random_numbers,
    recurrent,
    reductions,
    resample,
    reshaping,
    roi_align,
    scattering,
    suppression,
)
from workbench.op.builders import BUILDERS
from workbench.op.define import register

__all__ = ["Effect", "Fusion", "Op", "RelationError", "all_ops", "get", "register"]


class Namespace:
    """The operators whose names start with one prefix, as attributes. It sees those registered later too."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        full_name = self._prefix + name
        if found := BUILDERS.get(full_name) or find_op(full_name):
            return found
        if full_name == "qnn.op":  # Relay has the same functions under both names.
            return self
        if name in dir(self):
            return Namespace(f"{full_name}.")
        raise AttributeError(f"there is no operator {full_name}")

    def __str__(self) -> str:
        return self._prefix.removesuffix(".")

    def __dir__(self) -> list[str]:
        names = (op.name.removeprefix(self._prefix) for op in all_ops() if op.name.startswith(self._prefix))
        return sorted({name.partition(".")[0] for name in names})


operators = Namespace("")
# These submodules have the names of Relay's namespaces, which are what `op.qnn` and the like must give.
del annotation, qnn


def __getattr__(name: str) -> Any:
    return getattr(operators, name)


def __dir__() -> list[str]:
    return [*__all__, *dir(operators)]

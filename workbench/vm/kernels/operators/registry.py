"""Kernels register against operator names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from workbench.numerics.dtypes import working_dtype
from workbench.vm.kernels.lazy import LazyGraph, Tensor
from workbench.vm.kernels.schedule import NoKernel
from workbench.vm.kernels.sinks import Sink
from workbench.vm.kernels.views import Shape


@dataclass(frozen=True)
class LoweringSite:
    """One call of an operator, as its lowering sees it. `shape` and `dtype` are those of its first result."""

    graph: LazyGraph
    name: str
    attrs: Any
    shapes: Sequence[Shape]
    dtype: str
    contents: Sequence[tuple[Any, ...] | None]  # Of each small argument whose elements are known.

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def defer(self, run: Callable[[Sink], None]) -> Tensor:
        return self.graph.defer(self.dtype, self.shape, run)


Lowering = Callable[..., Tensor | tuple[Tensor, ...]]
LOWERINGS: dict[str, Lowering] = {}
POINTWISE: set[str] = set()
_Registered = TypeVar("_Registered", bound=Lowering)


def lowers(*names: str, is_pointwise: bool = False) -> Callable[[_Registered], _Registered]:
    """Register `fn(site, *arguments)`, which gives the call's result as a lazy tensor, or raises `NoKernel`.

    Say `is_pointwise` if each element of the result depends on the same element of each input, after broadcasting.
    The operator is then fused with its neighbours, and works in whatever layout they do.
    """

    def register(lowering: _Registered) -> _Registered:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        POINTWISE.update(names if is_pointwise else ())
        return lowering

    return register


def require(condition: object) -> None:
    if not condition:
        raise NoKernel


def widened(graph: LazyGraph, tensor: Tensor) -> Tensor:
    """The tensor in its working dtype, for the intermediates of an operator that rounds only its result."""
    return graph.cast(tensor, working_dtype(tensor.dtype))


def axes_between(source: str, destination: str) -> list[int]:
    """The transposition from one layout, such as NCHW, to another."""
    require(sorted(source) == sorted(destination) and source.isalpha() and source.isupper())
    return [source.index(letter) for letter in destination]


def channels_last(layout: str) -> str:
    return "N" + "".join(letter for letter in "DHW" if letter in layout) + "C"


def along(graph: LazyGraph, vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along one axis of a tensor of this rank."""
    return graph.reshape(vector, [*vector.shape, *[1] * (rank - 1 - axis % rank)])

"""Recognises, among the lazy tensors of one fused call, a product whose left operand is a softmax of a product."""

from typing import NamedTuple, TypeVar

from workbench.vm.kernels.lazy import Deferred, Graph, Tensor
from workbench.vm.kernels.library import attention, elementwise
from workbench.vm.kernels.library.attention import Stage
from workbench.vm.kernels.operators.registry import Site
from workbench.vm.kernels.sinks import Formula, Sink, Step
from workbench.vm.kernels.views import View


class Product(NamedTuple):
    """The recipe of a matrix product that is still to be computed."""

    left: View
    right: View


class Softmax(NamedTuple):
    """The recipe of a softmax along the last axis."""

    scores: Tensor


_Recipe = TypeVar("_Recipe", Product, Softmax)


def attended(site: Site, weights: Tensor, values: View) -> Tensor | None:
    """`weights @ values` by one kernel, if the weights are those of attention."""
    graph = site.graph
    if values.dtype != "float32" or len(values.shape) < 2 or not values.size or weights.shape[:-1] != site.shape[:-1]:
        return None
    if not (second := _formula_of(graph, weights, Softmax)) or not (
        first := _formula_of(graph, second[0].scores, Product)
    ):
        return None
    if first[0].left.dtype != "float32":
        return None
    stages = [
        Stage(
            formula,
            tuple(
                elementwise.with_dense_rows(graph.schedule, graph.view(each).broadcast(weights.shape))
                for each in operands
            ),
        )
        for _, formula, operands in (first, second)
    ]

    def attend(direct: Sink) -> None:
        attention.attend(graph.schedule, *first[0], values, stages, direct)

    return site.defer(lambda sink: elementwise.produce(graph.schedule, sink.taking("float32"), site.shape, attend))


def _formula_of(graph: Graph, tensor: Tensor, kind: type[_Recipe]) -> tuple[_Recipe, Formula, list[Tensor]] | None:
    """If the tensor is a formula of a kernel of this kind: its recipe, the formula in float32, and the other inputs."""
    formula, (lead, *operands) = graph.flatten(graph.cast(tensor, "float32"), is_only_looking=True)
    if not (isinstance(lead, Deferred) and isinstance(lead.recipe, kind) and lead.shape == tensor.shape):
        return None
    if lead.dtype == "float16":
        formula = Formula(("float32",), (Step("cast", "float16", (0,)),)).then(formula)
    return (lead.recipe, formula, operands) if formula.inputs[0] == "float32" and formula.vectorises else None

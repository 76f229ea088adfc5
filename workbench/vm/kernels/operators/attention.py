"""Recognises, among the lazy tensors of one fused call, a product whose left operand is a softmax of a product."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from workbench.numerics.dtypes import working_dtype
from workbench.vm.kernels.lazy import Deferred, LazyGraph, Merged, Tensor, size
from workbench.vm.kernels.library import attention, elementwise
from workbench.vm.kernels.library.attention import ScoreStage
from workbench.vm.kernels.operators.registry import LoweringSite
from workbench.vm.kernels.sinks import Formula, FormulaStep, Sink
from workbench.vm.kernels.views import View


class ProductRecipe(NamedTuple):
    """The recipe of a matrix product that is still to be computed."""

    left: View
    right: Tensor


class SoftmaxRecipe(NamedTuple):
    """The recipe of a softmax along the last axis."""

    scores: Tensor


_Recipe = TypeVar("_Recipe", ProductRecipe, SoftmaxRecipe)


def attended(site: LoweringSite, weights: Tensor, values: Tensor) -> Tensor | None:
    """`weights @ values` by one kernel, if the weights are those of attention."""
    graph = site.graph
    is_float32 = working_dtype(site.dtype) == "float32"
    if not (is_float32 and len(values.shape) > 1 and size(values) and weights.shape[:-1] == site.shape[:-1]):
        return None
    second = _formula_of(graph, weights, SoftmaxRecipe)
    if not (
        second and (first := _formula_of(graph, second[0].scores, ProductRecipe)) and first[0].left.dtype == "float32"
    ):
        return None
    (queries, keys), batch = first[0], site.shape[:-2]
    recipes = [getattr(each, "recipe", None) for each in (keys, values)]
    shared = [each.view for each in recipes if isinstance(each, Merged) and each.view.dtype == "float32"]
    if len(shared) == 2 and shared[0].shape[-4:-2] == shared[1].shape[-4:-2] and keys.shape[-3] == batch[-1]:
        # Heads share their keys and values in groups. With an axis for the groups, those are read where they lie.
        batch = (*batch[:-1], *shared[0].shape[-4:-2])
    else:
        shared = [graph.view(graph.cast(each, "float32")) for each in (keys, values)]

    def by_batch(view: View, matrix: Sequence[int]) -> View:
        return view.broadcast([*site.shape[:-2], *matrix]).reshaped([*batch, *matrix])

    def stage(formula: Formula, operands: list[Tensor]) -> ScoreStage:
        views = (
            elementwise.with_dense_rows(graph.schedule, graph.view(each)) if each.shape else graph.view(each)
            for each in operands
        )
        return ScoreStage(formula, tuple(by_batch(view, weights.shape[-2:]) for view in views))

    stages = [stage(*first[1:]), stage(*second[1:])]

    def attend(direct: Sink) -> None:
        attention.attend(graph.schedule, by_batch(queries, queries.shape[-2:]), shared[0], shared[1], stages, direct)

    shape = [*batch, *site.shape[-2:]]
    return site.defer(lambda sink: elementwise.produce(graph.schedule, sink.taking("float32"), shape, attend))


def _formula_of(graph: LazyGraph, tensor: Tensor, kind: type[_Recipe]) -> tuple[_Recipe, Formula, list[Tensor]] | None:
    """If the tensor is a formula of a kernel of this kind: its recipe, the formula in float32, and the other inputs."""
    formula, (lead, *operands) = graph.flatten(graph.cast(tensor, "float32"), is_only_looking=True)
    if not (isinstance(lead, Deferred) and isinstance(lead.recipe, kind) and lead.shape == tensor.shape):
        return None
    if lead.dtype == "float16":
        formula = Formula(("float32",), (FormulaStep("cast", "float16", (0,)),)).then(formula)
    return (lead.recipe, formula, operands) if formula.inputs[0] == "float32" and formula.vectorises else None

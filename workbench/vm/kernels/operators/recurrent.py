"""Recurrent layers: one matrix product for the inputs of all steps, and then the time loop."""

from workbench.numerics.dtypes import working_dtype
from workbench.op.recurrent import CELLS, activations_of
from workbench.vm.kernels.lazy import Tensor, size
from workbench.vm.kernels.library import elementwise, product, recurrent
from workbench.vm.kernels.operators.registry import LoweringSite, lowers, require
from workbench.vm.kernels.sinks import Sink
from workbench.vm.kernels.views import View


@lowers("nn.rnn", "nn.gru", "nn.lstm")
def _recurrent(
    site: LoweringSite, data: Tensor, weight: Tensor, recurrence: Tensor, *extra: Tensor
) -> tuple[Tensor, ...]:
    require(size(data) and size(recurrence))
    graph, schedule, dtype = site.graph, site.graph.schedule, working_dtype(site.dtype)
    given, cell = dict(zip(site.attrs.given, extra, strict=True)), _cell(site)
    steps, directions, batch, units = site.shape
    columns = weight.shape[1]

    def packed(matrices: View) -> View:
        return product.pack(schedule, matrices.moved(1, 2), 1)

    def dense(role: str, shape: list[int], dtype: str = dtype, default: int = 0) -> View:
        return graph.dense(given.get(role) or graph.scalar(default, dtype).broadcast(shape), dtype)

    incoming = schedule.scratch(dtype, [directions, steps * batch, columns])
    rows = graph.dense(data, dtype).broadcast([directions, *data.shape])
    product.multiply(schedule, rows, 2, packed(graph.view(weight)), Sink.plain(incoming))
    cuts = [(0, 2 * units), (2 * units, None)] if cell.resets_first else [(0, None)]
    panels = [packed(graph.view(recurrence).sliced(1, *cut)) for cut in cuts]
    bands = recurrent.bands_of(schedule, batch, dtype, panels)
    views = {
        "incoming": incoming,
        "outputs": schedule.scratch(dtype, site.shape),
        "bias": dense("bias", [directions, 2 * columns]),
        "peepholes": dense("peepholes", [directions, 3 * units]),
        "lengths": dense("lengths", [batch], "int64", steps),
    }
    for role in ("hidden", "cell"):
        views[role] = schedule.scratch(dtype, [directions, bands.count * bands.height, units])
        first = dense(role, [directions, batch, units])
        elementwise.pad(schedule, first, [0, 0, 0], graph.scalar(0, dtype), Sink.plain(views[role]))
    recurrent.recur(schedule, cell, panels, views, site.attrs.direction == "reverse")
    has_steps = graph.apply("greater", views["lengths"].reshaped([batch, 1]), 0, dtype="bool")
    states = (views[role].sliced(1, 0, batch) for role in CELLS[site.name].states)
    last = (graph.apply("where", has_steps, state, graph.scalar(0, dtype), dtype=dtype) for state in states)
    results: list[Tensor] = [views["outputs"], *last]
    return tuple(graph.cast(each, site.dtype) for each in results)


def _cell(site: LoweringSite) -> recurrent.RecurrentCell:
    attrs, defaults = site.attrs, CELLS[site.name].default_activations
    named = activations_of(attrs.activations or defaults * 2, attrs.activation_alpha, attrs.activation_beta)
    forward, backward = named[: len(defaults)], named[len(defaults) : 2 * len(defaults)]
    require(attrs.direction != "bidirectional" or forward == backward)
    return recurrent.RecurrentCell(site.name.removeprefix("nn."), tuple(forward), attrs.clip, attrs.variant)

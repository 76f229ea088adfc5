"""Operators that only rearrange or repeat elements. Most are views, and cost nothing until something reads them."""

from collections.abc import Sequence

from workbench.vm.kernels.lazy import Tensor
from workbench.vm.kernels.operators.registry import LoweringSite, axes_between, lowers, require
from workbench.vm.kernels.sinks import Sink


@lowers("reshape", "reshape_like", "squeeze", "expand_dims", "nn.batch_flatten", "widen")
@lowers("dyn.reshape", "dyn.squeeze", "dyn.unsqueeze")
def _reshape(site: LoweringSite, data: Tensor, *_: Tensor) -> Tensor:
    return site.graph.reshape(data, site.shape)


@lowers("annotation.stop_fusion")
def _unchanged(site: LoweringSite, data: Tensor) -> Tensor:
    return data


@lowers("transpose")
def _transpose(site: LoweringSite, data: Tensor) -> Tensor:
    rank = len(data.shape)
    return site.graph.transpose(data, [axis % rank for axis in site.attrs.axes or reversed(range(rank))])


@lowers("layout_transform")
def _layout_transform(site: LoweringSite, data: Tensor) -> Tensor:
    return site.graph.transpose(data, axes_between(site.attrs.src_layout, site.attrs.dst_layout))


@lowers("broadcast_to", "broadcast_to_like", "dyn.broadcast_to", "dyn.expand", "full", "dyn.full")
def _broadcast(site: LoweringSite, data: Tensor, *_: Tensor) -> Tensor:
    return site.graph.view(site.graph.cast(data, site.dtype)).broadcast(site.shape)


@lowers("full_like")
def _full_like(site: LoweringSite, _: Tensor, filler: Tensor) -> Tensor:
    return site.graph.view(site.graph.cast(filler, site.dtype)).broadcast(site.shape)


@lowers("zeros", "zeros_like", "ones", "ones_like")
def _filled(site: LoweringSite, *_: Tensor) -> Tensor:
    return site.graph.scalar(site.name.startswith("ones"), site.dtype).broadcast(site.shape)


@lowers("shape_of")
def _shape_of(site: LoweringSite, data: Tensor) -> Tensor:
    return site.graph.cast(site.graph.schedule.table(data.shape), site.dtype)


@lowers("reverse")
def _reverse(site: LoweringSite, data: Tensor) -> Tensor:
    return site.graph.view(data).sliced(site.attrs.axis or 0, None, None, -1)


@lowers("split")
def _split(site: LoweringSite, data: Tensor) -> tuple[Tensor, ...]:
    view, axis, cuts = site.graph.view(data), site.attrs.axis, site.attrs.indices_or_sections
    if isinstance(cuts, int):
        cuts = [site.shape[axis] * piece for piece in range(1, cuts)]
    return tuple(view.sliced(axis, start, stop) for start, stop in zip([0, *cuts], [*cuts, None], strict=True))


@lowers("strided_slice")
def _strided_slice(site: LoweringSite, data: Tensor) -> Tensor:
    require(len(site.attrs.begin) == len(site.attrs.end))
    return _slice(site, data, site.attrs.begin, site.attrs.strides)


@lowers("dyn.strided_slice")
def _known_strided_slice(site: LoweringSite, data: Tensor, starts: Tensor, stops: Tensor, _: Tensor) -> Tensor:
    require(starts.shape == stops.shape)
    return _slice(site, data, site.contents[1] or (), site.contents[3])


def _slice(site: LoweringSite, data: Tensor, begin: Sequence[int], strides: Sequence[int] | None) -> Tensor:
    """The result's shape already says where each slice ends."""
    view = site.graph.view(data)
    for at, axis in enumerate(range(len(begin)) if site.attrs.axes is None else site.attrs.axes):
        step = strides[at] if strides and at < len(strides) and site.attrs.slice_mode == "end" else 1
        view = view.sliced(axis, begin[at], None, step).sliced(axis, 0, site.shape[axis])
    return view


@lowers("concatenate")
def _concatenate(site: LoweringSite, pieces: Sequence[Tensor]) -> Tensor:
    axis = site.attrs.axis

    def run(sink: Sink) -> None:
        start = 0
        for piece in pieces:
            site.graph.feed(piece, sink.sliced(axis, start, start + piece.shape[axis]))
            start += piece.shape[axis]

    return site.defer(run)


@lowers("stack")
def _stack(site: LoweringSite, pieces: Sequence[Tensor]) -> Tensor:
    shape = list(site.shape)
    shape[site.attrs.axis] = 1
    return _concatenate(site, [site.graph.reshape(piece, shape) for piece in pieces])


@lowers("tile", "dyn.tile")
def _tile(site: LoweringSite, data: Tensor, *_: Tensor) -> Tensor:
    view = site.graph.view(data)
    view = view.reshaped([1] * (len(site.shape) - len(view.shape)) + list(view.shape))
    pairs = [(total // max(1, extent), extent) for total, extent in zip(site.shape, view.shape, strict=True)]
    strides = [each for stride in view.strides for each in (0, stride)]
    return site.graph.reshape(view.restrided([each for pair in pairs for each in pair], strides), site.shape)


@lowers("repeat")
def _repeat(site: LoweringSite, data: Tensor) -> Tensor:
    view = site.graph.view(data)
    repeated = view.restrided([*view.shape, site.attrs.repeats], [*view.strides, 0])
    axis = (site.attrs.axis or 0) % len(view.shape)
    repeated = repeated.moved(-1, axis + 1)
    return site.graph.merged(repeated) if axis == len(view.shape) - 3 else site.graph.reshape(repeated, site.shape)


@lowers("nn.depth_to_space")
def _depth_to_space(site: LoweringSite, data: Tensor) -> Tensor:
    graph, block, layout = site.graph, site.attrs.block_size, site.attrs.layout
    data = graph.transpose(graph.view(data), axes_between(layout, "NCHW"))
    images, depth, height, width = data.shape
    channels = depth // block**2
    if site.attrs.mode == "DCR":
        split, order = [block, block, channels], [0, 3, 4, 1, 5, 2]
    else:
        split, order = [channels, block, block], [0, 1, 4, 2, 5, 3]
    spread = graph.transpose(graph.reshape(data, [images, *split, height, width]), order)
    merged = graph.reshape(spread, [images, channels, height * block, width * block])
    return graph.transpose(merged, axes_between("NCHW", layout))


@lowers("nn.space_to_depth")
def _space_to_depth(site: LoweringSite, data: Tensor) -> Tensor:
    graph, block, layout = site.graph, site.attrs.block_size, site.attrs.layout
    data = graph.transpose(graph.view(data), axes_between(layout, "NCHW"))
    images, channels, height, width = data.shape
    split = graph.reshape(data, [images, channels, height // block, block, width // block, block])
    shape = [images, channels * block**2, height // block, width // block]
    order = [0, 3, 5, 1, 2, 4] if site.attrs.mode == "DCR" else [0, 1, 3, 5, 2, 4]
    merged = graph.reshape(graph.transpose(split, order), shape)
    return graph.transpose(merged, axes_between("NCHW", layout))

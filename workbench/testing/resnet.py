"""ResNet with pre-activation units (He et al., 2016)."""

from collections.abc import Sequence

from workbench.errors import WorkbenchError
from workbench.ir import Expr, Function
from workbench.testing.layers import apply, batch_norm, classifier, conv, typed_var
from workbench.testing.workload import workload_of

__all__ = ["get_net", "get_workload"]

_UNITS_BY_DEPTH = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}


def get_net(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    """A function of `data` and then the weights. As in Relay, images of up to 28 rows get the three-stage form."""
    if layout != "NCHW":
        raise WorkbenchError(f"resnet is built in the layout NCHW, not {layout}")
    units, stem, has_bottlenecks = _plan(num_layers, image_shape[1])
    data = batch_norm(typed_var("data", (batch_size, *image_shape), dtype), "bn_data", scale=False)
    if image_shape[1] <= 32:
        data = conv(data, "conv0", stem, (3, 3))
    else:
        data = _activated(conv(data, "conv0", stem, (7, 7), stride=2), "bn0")
        data = apply("nn.max_pool2d", data, pool_size=3, strides=2, padding=1)
    for stage, count in enumerate(units):
        channels = stem * 2**stage * (4 if has_bottlenecks else 1)
        for unit in range(count):
            stride = 2 if stage and not unit else 1
            data = _unit(data, f"stage{stage + 1}_unit{unit + 1}", channels, stride, not unit, has_bottlenecks)
    return classifier(apply("nn.global_avg_pool2d", _activated(data, "bn1")), "fc1", num_classes)


def _plan(num_layers: int, height: int) -> tuple[Sequence[int], int, bool]:
    """The units in each stage, the stem's channels, and whether the units are bottlenecks."""
    if height > 28:
        if num_layers not in _UNITS_BY_DEPTH:
            raise WorkbenchError(f"num_layers is one of {', '.join(map(str, _UNITS_BY_DEPTH))}, not {num_layers}")
        return _UNITS_BY_DEPTH[num_layers], 64, num_layers >= 50
    has_bottlenecks = num_layers >= 164
    count, rest = divmod(num_layers - 2, 9 if has_bottlenecks else 6)
    if rest or count < 1:
        raise WorkbenchError(f"on small images num_layers is 6n + 2, or 9n + 2 from 164 on, not {num_layers}")
    return [count] * 3, 16, has_bottlenecks


def _activated(data: Expr, name: str) -> Expr:
    return apply("nn.relu", batch_norm(data, name))


def _unit(data: Expr, name: str, channels: int, stride: int, is_first: bool, is_bottleneck: bool) -> Expr:
    convolutions = [(channels // 4, 1), (channels // 4, 3), (channels, 1)] if is_bottleneck else [(channels, 3)] * 2
    entry = body = _activated(data, f"{name}_bn1")
    for number, (width, size) in enumerate(convolutions, 1):
        body = body if number == 1 else _activated(body, f"{name}_bn{number}")
        body = conv(body, f"{name}_conv{number}", width, (size, size), stride if number == 1 else 1)
    return apply("add", body, conv(entry, f"{name}_sc", channels, (1, 1), stride) if is_first else data)


get_workload = workload_of(get_net)

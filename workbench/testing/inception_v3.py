"""Inception v3 (Szegedy et al., 2015), for images of about 299 by 299."""

from collections.abc import Sequence

from workbench.analysis.annotate import retyped
from workbench.ir import Expr, Function, Tuple
from workbench.testing.layers import apply, batch_norm, classifier, conv, typed_var
from workbench.testing.workload import workload_of

__all__ = ["get_net", "get_workload"]

_Kernel = tuple[int, int]
_POINT, _SQUARE, _ROW, _COLUMN = (1, 1), (3, 3), (1, 7), (7, 1)


def get_net(
    batch_size: int = 1, num_classes: int = 1000, image_shape: Sequence[int] = (3, 299, 299), dtype: str = "float32"
) -> Function:
    """A function of `data` and then the weights."""
    data = _stem(typed_var("data", (batch_size, *image_shape), dtype))
    for name, pooled in (("mixed", 32), ("mixed_1", 64), ("mixed_2", 64)):
        data = _five_by_five_block(data, name, pooled)
    data = _first_reduction(data, "mixed_3")
    for number, width in enumerate((128, 160, 160, 192), 4):
        data = _seven_by_seven_block(data, f"mixed_{number}", width)
    data = _second_reduction(data, "mixed_8")
    data = _forked_block(_forked_block(data, "mixed_9", "avg"), "mixed_10", "max")
    return classifier(apply("nn.avg_pool2d", data, pool_size=8, count_include_pad=True), "fc1", num_classes)


def _unit(data: Expr, name: str, channels: int, kernel: _Kernel, stride: int = 1, is_padded: bool = True) -> Expr:
    data = conv(data, f"{name}_conv1", channels, kernel, stride, is_padded)
    return apply("nn.relu", batch_norm(data, f"{name}_bn", scale=False))


def _tower(data: Expr, name: str, *units: tuple[int, _Kernel], halved_to: int = 0) -> Expr:
    """Units in a row, and with `halved_to` a last one of that many channels that halves the image."""
    names = [f"{name}_conv", *(f"{name}_conv_{number}" for number in range(1, len(units) + 1))]
    for unit_name, (channels, kernel) in zip(names, units, strict=False):
        data = _unit(data, unit_name, channels, kernel)
    return _unit(data, names[-1], halved_to, _SQUARE, stride=2, is_padded=False) if halved_to else data


def _pooled_tower(data: Expr, name: str, channels: int, kind: str = "avg") -> Expr:
    options = {"count_include_pad": True} if kind == "avg" else {}
    pooled = apply(f"nn.{kind}_pool2d", data, pool_size=3, padding=1, **options)
    return _tower(pooled, f"{name}_tower_2", (channels, _POINT))


def _halved(data: Expr) -> Expr:
    return apply("nn.max_pool2d", data, pool_size=3, strides=2)


def _joined(*towers: Expr) -> Expr:
    return apply("concatenate", retyped(Tuple(towers)), axis=1)


def _stem(data: Expr) -> Expr:
    data = _unit(data, "conv", 32, _SQUARE, stride=2, is_padded=False)
    data = _unit(data, "conv_1", 32, _SQUARE, is_padded=False)
    data = _halved(_unit(data, "conv_2", 64, _SQUARE))
    data = _unit(data, "conv_3", 80, _POINT)
    return _halved(_unit(data, "conv_4", 192, _SQUARE, is_padded=False))


def _five_by_five_block(data: Expr, name: str, pooled: int) -> Expr:
    return _joined(
        _tower(data, name, (64, _POINT)),
        _tower(data, f"{name}_tower", (48, _POINT), (64, (5, 5))),
        _tower(data, f"{name}_tower_1", (64, _POINT), (96, _SQUARE), (96, _SQUARE)),
        _pooled_tower(data, name, pooled),
    )


def _first_reduction(data: Expr, name: str) -> Expr:
    return _joined(
        _tower(data, name, halved_to=384),
        _tower(data, f"{name}_tower", (64, _POINT), (96, _SQUARE), halved_to=96),
        _halved(data),
    )


def _seven_by_seven_block(data: Expr, name: str, width: int) -> Expr:
    deep = [(width, _POINT), (width, _COLUMN), (width, _ROW), (width, _COLUMN), (192, _ROW)]
    return _joined(
        _tower(data, name, (192, _POINT)),
        _tower(data, f"{name}_tower", (width, _POINT), (width, _ROW), (192, _COLUMN)),
        _tower(data, f"{name}_tower_1", *deep),
        _pooled_tower(data, name, 192),
    )


def _second_reduction(data: Expr, name: str) -> Expr:
    return _joined(
        _tower(data, f"{name}_tower", (192, _POINT), halved_to=320),
        _tower(data, f"{name}_tower_1", (192, _POINT), (192, _ROW), (192, _COLUMN), halved_to=192),
        _halved(data),
    )


def _forked_block(data: Expr, name: str, pool: str) -> Expr:
    def forked(tower: str, *units: tuple[int, _Kernel]) -> tuple[Expr, Expr]:
        trunk = _tower(data, tower, *units)
        return _unit(trunk, f"{tower}_mixed_conv", 384, (1, 3)), _unit(trunk, f"{tower}_mixed_conv_1", 384, (3, 1))

    return _joined(
        _tower(data, name, (320, _POINT)),
        *forked(f"{name}_tower", (384, _POINT)),
        *forked(f"{name}_tower_1", (448, _POINT), (384, _SQUARE)),
        _pooled_tower(data, name, 192, pool),
    )


get_workload = workload_of(get_net)

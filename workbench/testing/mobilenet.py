"""MobileNet v1 (Howard et al., 2017)."""

from collections.abc import Sequence

from workbench.ir import Expr, Function
from workbench.testing.layers import apply, batch_norm, classifier, conv, typed_var
from workbench.testing.workload import workload_of

__all__ = ["get_net", "get_workload"]

# The output channels and the stride of each separable block.
_BLOCKS = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))


def get_net(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    alpha: float = 1.0,
) -> Function:
    """A function of `data` and then the weights. `alpha` scales the number of channels."""
    width = max(int(32 * alpha), 1)
    data = _unit(typed_var("data", (batch_size, *image_shape), dtype), "stem", width, 3, stride=2)
    for number, (channels, stride) in enumerate(_BLOCKS, 1):
        data = _unit(data, f"block{number}_depthwise", width, 3, stride, groups=width)
        width = max(int(channels * alpha), 1)
        data = _unit(data, f"block{number}_pointwise", width, 1)
    return classifier(apply("nn.global_avg_pool2d", data), "fc", num_classes)


def _unit(data: Expr, name: str, channels: int, size: int, stride: int = 1, groups: int = 1) -> Expr:
    data = conv(data, f"{name}_conv", channels, (size, size), stride, groups=groups)
    return apply("nn.relu", batch_norm(data, f"{name}_bn", epsilon=1e-5))


get_workload = workload_of(get_net)

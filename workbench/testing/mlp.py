"""A perceptron of three layers."""

from collections.abc import Sequence

from workbench.ir import Function
from workbench.testing.layers import apply, dense, network, typed_var
from workbench.testing.workload import workload_of

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int = 1, num_classes: int = 10, image_shape: Sequence[int] = (1, 28, 28), dtype: str = "float32"
) -> Function:
    """A function of `data` and then the weights."""
    data = apply("nn.batch_flatten", typed_var("data", (batch_size, *image_shape), dtype))
    data = apply("nn.relu", dense(data, "fc1", 128))
    data = apply("nn.relu", dense(data, "fc2", 64))
    return network(apply("nn.softmax", dense(data, "fc3", num_classes)))


get_workload = workload_of(get_net)

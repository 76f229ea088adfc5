"""Layers that make their own weights, as variables whose shapes follow from the data's."""

from collections.abc import Sequence
from typing import Any

from workbench import op
from workbench.analysis.annotate import retyped
from workbench.errors import WorkbenchError
from workbench.ir import Dim, Expr, Function, TensorType, Var, free_vars


def typed_var(name: str, shape: Sequence[Dim | str], dtype: str) -> Var:
    type_ = TensorType(shape, dtype)
    return Var(name, type_, known_type=type_)


def apply(name: str, *args: Any, **attrs: Any) -> Expr:
    """A typed call of an operator, with the defaults of Relay's Python function."""
    builder: Any = op
    for part in name.split("."):
        builder = getattr(builder, part)
    return retyped(builder(*args, **attrs))  # type: ignore[no-any-return]


def tensor_type(data: Expr) -> TensorType:
    if not isinstance(data.known_type, TensorType):
        raise WorkbenchError(f"the network cannot be built at this size: {data!r} does not fit its input")
    return data.known_type


def weight(name: str, shape: Sequence[Dim], like: Expr) -> Var:
    return typed_var(name, shape, tensor_type(like).dtype)


def conv(
    data: Expr,
    name: str,
    channels: int,
    kernel: tuple[int, int],
    stride: int = 1,
    is_padded: bool = True,
    groups: int = 1,
) -> Expr:
    """With `is_padded`, a stride of 1 keeps the image's size."""
    filters = weight(f"{name}_weight", (channels, tensor_type(data).dims[1] // groups, *kernel), data)
    padding = [size // 2 if is_padded else 0 for size in kernel]
    options = {"strides": stride, "padding": padding, "groups": groups, "channels": channels, "kernel_size": kernel}
    return apply("nn.conv2d", data, filters, **options)


def batch_norm(data: Expr, name: str, epsilon: float = 2e-5, scale: bool = True) -> Expr:
    shape = tensor_type(data).dims[1:2]
    statistics = [weight(f"{name}_{part}", shape, data) for part in ("gamma", "beta", "moving_mean", "moving_var")]
    return retyped(retyped(op.get("nn.batch_norm")(data, *statistics, epsilon=epsilon, scale=scale))[0])


def dense(data: Expr, name: str, units: int) -> Expr:
    matrix = weight(f"{name}_weight", (units, tensor_type(data).dims[-1]), data)
    product = apply("nn.dense", data, matrix, units=units)
    return apply("nn.bias_add", product, weight(f"{name}_bias", (units,), data), axis=-1)


def classifier(features: Expr, name: str, num_classes: int) -> Function:
    """The whole network that ends in a softmax over `features`."""
    return network(apply("nn.softmax", dense(apply("nn.batch_flatten", features), name, num_classes)))


def network(output: Expr) -> Function:
    return Function(free_vars(output), output)

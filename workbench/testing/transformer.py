"""A transformer encoder of any depth, with the normalisation before each sublayer."""

import math

from workbench.errors import WorkbenchError
from workbench.ir import Expr, Function, const
from workbench.testing.layers import apply, dense, network, tensor_type, typed_var, weight
from workbench.testing.workload import workload_of

__all__ = ["get_net", "get_workload"]


def get_net(
    num_layers: int = 2,
    batch_size: int = 1,
    seq_len: int = 16,
    num_hidden: int = 64,
    num_heads: int = 4,
    dtype: str = "float32",
) -> Function:
    """A function of `data`, of shape (batch, sequence, hidden), and then the weights. A layer has 37 calls."""
    if num_heads < 1 or num_hidden % num_heads:
        raise WorkbenchError(f"{num_hidden} hidden units cannot be divided among {num_heads} heads")
    shape = (batch_size, seq_len, num_hidden)
    data = apply("reshape", typed_var("data", shape, dtype), (-1, num_hidden))
    for layer in range(num_layers):
        attended = _attention(_normalised(data, f"layer{layer}_norm1"), f"layer{layer}", shape, num_heads)
        data = apply("add", data, attended)
        wide = dense(_normalised(data, f"layer{layer}_norm2"), f"layer{layer}_expand", 4 * num_hidden)
        data = apply("add", data, dense(_gelu(wide), f"layer{layer}_contract", num_hidden))
    return network(apply("reshape", _normalised(data, "norm"), shape))


def _normalised(data: Expr, name: str) -> Expr:
    shape = tensor_type(data).dims[-1:]
    return apply("nn.layer_norm", data, weight(f"{name}_gamma", shape, data), weight(f"{name}_beta", shape, data))


def _attention(data: Expr, name: str, shape: tuple[int, int, int], heads: int) -> Expr:
    batch, length, hidden = shape
    width = hidden // heads

    def by_head(role: str) -> Expr:
        split = apply("reshape", dense(data, f"{name}_{role}", hidden), (batch, length, heads, width))
        return apply("reshape", apply("transpose", split, (0, 2, 1, 3)), (-1, length, width))

    scores = _scaled(apply("nn.batch_matmul", by_head("query"), by_head("key")), 1 / math.sqrt(width))
    mixed = apply("nn.batch_matmul", apply("nn.softmax", scores), by_head("value"), transpose_b=False)
    merged = apply("transpose", apply("reshape", mixed, (batch, heads, length, width)), (0, 2, 1, 3))
    return dense(apply("reshape", merged, (-1, hidden)), f"{name}_output", hidden)


def _gelu(data: Expr) -> Expr:
    gate = apply("add", apply("erf", _scaled(data, 1 / math.sqrt(2))), const(1, tensor_type(data).dtype))
    return apply("multiply", _scaled(data, 0.5), gate)


def _scaled(data: Expr, factor: float) -> Expr:
    return apply("multiply", data, const(factor, tensor_type(data).dtype))


get_workload = workload_of(get_net)

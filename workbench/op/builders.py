"""Relay's Python functions, where they differ from the operator that they call in arguments, defaults or result."""

from collections.abc import Callable, Sequence
from typing import Any

from workbench.ir import Call, Expr, TupleWrapper, as_expr, const, get_op
from workbench.op.window import both_sides, per_axis

BUILDERS: dict[str, Callable[..., Any]] = {}


def _builds(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda fn: BUILDERS.setdefault(name, fn)


def _spelling_out_windows(name: str, rank: int) -> Callable[..., Call]:
    """As in Relay, so that a built call equals a parsed one."""

    def build(*args: Any, **attrs: Any) -> Call:
        call = get_op(name)(*args, **attrs)
        given = call.attrs.as_dict()
        for key in ("strides", "dilation", "pool_size", "kernel_size"):
            if given.get(key):
                given[key] = per_axis(given[key], rank, key)
        return call.replace(attrs={**given, "padding": both_sides(given["padding"], rank)})

    return build


for _rank in (1, 2, 3):
    for _name in (f"nn.conv{_rank}d", f"nn.conv{_rank}d_transpose", f"nn.max_pool{_rank}d", f"nn.avg_pool{_rank}d"):
        BUILDERS[_name] = _spelling_out_windows(_name, _rank)


@_builds("nn.batch_norm")
def batch_norm(*args: Any, **attrs: Any) -> TupleWrapper:
    """The normalised data, the mean and the variance."""
    return TupleWrapper(get_op("nn.batch_norm")(*args, **attrs), 3)


@_builds("nn.dropout")
def dropout(data: Expr, rate: float = 0.5) -> Expr:
    return get_op("nn.dropout")(data, rate)[0]


@_builds("nn.batch_matmul")
def batch_matmul(
    tensor_a: Expr, tensor_b: Expr, out_dtype: str = "", transpose_a: bool = False, transpose_b: bool = True
) -> Expr:
    return get_op("nn.batch_matmul")(tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)


@_builds("nn.leaky_relu")
def leaky_relu(data: Expr, alpha: float = 0.01) -> Expr:
    return get_op("nn.leaky_relu")(data, alpha)


@_builds("nn.pad")
def pad(data: Expr, pad_width: Sequence[Sequence[int]], pad_value: Any = 0, pad_mode: str = "constant") -> Expr:
    return get_op("nn.pad")(data, as_expr(pad_value, [data]), pad_width, pad_mode)


@_builds("split")
def split(data: Expr, indices_or_sections: int | Sequence[int], axis: int = 0) -> TupleWrapper:
    call = get_op("split")(data, indices_or_sections, axis)
    cuts = call.attrs.indices_or_sections
    return TupleWrapper(call, cuts if isinstance(cuts, int) else len(cuts) + 1)


@_builds("topk")
def topk(*args: Any, **attrs: Any) -> Expr | TupleWrapper:
    call = get_op("topk")(*args, **attrs)
    return TupleWrapper(call, 2) if call.attrs.ret_type == "both" else call


@_builds("variance")
def variance(
    data: Expr,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Expr:
    mean = with_mean or get_op("mean")(data, axis, True, exclude)
    return get_op("variance")(data, mean, axis, keepdims, exclude, unbiased)


@_builds("gather")
def gather(data: Expr, axis: int, indices: Expr) -> Expr:
    return get_op("gather")(data, indices, axis)


@_builds("arange")
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: str = "float32") -> Expr:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    return get_op("arange")(*(each if isinstance(each, Expr) else const(each, dtype) for each in bounds), dtype)


@_builds("reshape")
def reshape(data: Expr, newshape: Any, allowzero: bool = False) -> Expr:
    return get_op("dyn.reshape" if isinstance(newshape, Expr) else "reshape")(data, newshape, allowzero)


@_builds("broadcast_to")
def broadcast_to(data: Expr, shape: Any) -> Expr:
    return get_op("dyn.broadcast_to" if isinstance(shape, Expr) else "broadcast_to")(data, shape)


@_builds("tile")
def tile(data: Expr, reps: Any) -> Expr:
    return get_op("dyn.tile" if isinstance(reps, Expr) else "tile")(data, reps)


@_builds("full")
def full(fill_value: Any, shape: Any = (), dtype: str = "") -> Expr:
    return get_op("dyn.full" if isinstance(shape, Expr) else "full")(fill_value, shape, dtype)


@_builds("strided_slice")
def strided_slice(
    data: Expr, begin: Any, end: Any, strides: Any = None, axes: Sequence[int] | None = None, slice_mode: str = "end"
) -> Expr:
    bounds = (begin, end, [1] if strides is None else strides)
    name = "dyn.strided_slice" if any(isinstance(bound, Expr) for bound in bounds) else "strided_slice"
    return get_op(name)(data, *bounds, axes, slice_mode)

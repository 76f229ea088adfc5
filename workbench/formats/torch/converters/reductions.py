"""Operators that combine or order the elements along some axes."""

from collections.abc import Sequence
from typing import Any

from workbench.formats.onnx.converters.build import Unsupported, call, cast, dtype_of, item, tensor
from workbench.formats.torch.converters.pointwise import binary
from workbench.formats.torch.converters.registry import FakeCall, converts
from workbench.formats.torch.converters.shapes import size_product
from workbench.ir import Expr

Axes = int | Sequence[int] | None


def _axes(x: Expr, axes: Axes) -> list[int]:
    """To PyTorch, no axes mean all of them."""
    rank, listed = tensor(x).rank, [axes] if isinstance(axes, int) else axes
    return sorted(axis % rank for axis in listed) if listed and rank else list(range(rank))


def reduced(name: str, x: Expr, axes: Axes, keeps: bool) -> Expr:
    return call(name, x, axis=_axes(x, axes) or None, keepdims=bool(keeps))


def _define(ours: str, whole: str, along_axes: str) -> None:
    converts(whole)(lambda out, x: reduced(ours, cast(x, out.dtype), None, False))
    converts(along_axes)(lambda out, x, axes, keeps: reduced(ours, cast(x, out.dtype), axes, keeps))


_define("sum", "sum.default", "sum.dim_IntList")
_define("mean", "mean.default", "mean.dim")
_define("prod", "prod.default", "prod.dim_int")
_define("max", "max.default", "amax")
_define("min", "min.default", "amin")


def _define_by_direction(truth: str, extreme: str) -> None:
    @converts(truth)
    def truth_of(out: FakeCall, x: Expr, axes: Axes = None, keeps: bool = False) -> Expr:
        return cast(x, "bool") if axes == [] else reduced(truth, cast(x, "bool"), axes, keeps)

    @converts(f"arg{extreme}")
    def place_of(out: FakeCall, x: Expr, axis: int | None, keeps: bool) -> Expr:
        return reduced(f"arg{extreme}", x, axis, keeps)

    @converts(f"{extreme}.dim")
    def with_place(out: FakeCall, x: Expr, axis: int, keeps: bool) -> list[Expr]:
        return [reduced(extreme, x, axis, keeps), place_of(out, x, axis, keeps)]


_define_by_direction("any", "max")
_define_by_direction("all", "min")


@converts("var_mean.correction", widens=True)
def variance_and_mean(out: FakeCall, x: Expr, axes: Axes, correction: Any, keeps: bool) -> list[Expr]:
    centred = call("subtract", x, reduced("mean", x, axes, True))
    squares = call("multiply", centred, centred)
    if correction == 0:
        variance = reduced("mean", squares, axes, keeps)
    else:
        count = size_product([out.argument_shape(0)[axis] for axis in _axes(x, axes)])
        freedom = call("maximum", binary("subtract", dtype_of(x), count, 1 if correction is None else correction), 0)
        variance = call("divide", reduced("sum", squares, axes, keeps), freedom)
    return [variance, reduced("mean", x, axes, keeps)]


@converts("var.correction", widens=True)
def variance(out: FakeCall, x: Expr, axes: Axes, correction: Any, keeps: bool) -> Expr:
    return variance_and_mean(out, x, axes, correction, keeps)[0]


@converts("softmax.int _softmax")
def softmax(out: FakeCall, x: Expr, axis: int) -> Expr:
    return call("nn.softmax", cast(x, out.dtype), axis=axis)


@converts("log_softmax.int _log_softmax")
def log_softmax(out: FakeCall, x: Expr, axis: int) -> Expr:
    return call("nn.log_softmax", cast(x, out.dtype), axis=axis)


@converts("cumsum")
def running_sum(out: FakeCall, x: Expr, axis: int) -> Expr:
    return call("cumsum", cast(x, out.dtype), axis=axis, dtype=out.dtype)


@converts("cumprod")
def running_product(out: FakeCall, x: Expr, axis: int) -> Expr:
    return call("cumprod", cast(x, out.dtype), axis=axis, dtype=out.dtype)


@converts("topk")
def top(out: FakeCall, x: Expr, count: Any, axis: int, is_largest: bool, is_sorted: bool) -> list[Expr]:
    if isinstance(count, Expr) or not count or not is_sorted:
        raise Unsupported
    both = call("topk", x, k=count, axis=axis, is_ascend=not is_largest, dtype="int64")
    return [item(both, 0), item(both, 1)]


@converts("sort.default")
def sort(out: FakeCall, x: Expr, axis: int, is_descending: bool) -> list[Expr]:
    order = call("argsort", x, axis=axis, is_ascend=not is_descending, dtype="int64")
    return [call("gather", x, order, axis=axis), order]


@converts("sort.stable")
def stable_sort(out: FakeCall, x: Expr, is_stable: bool, axis: int, is_descending: bool) -> list[Expr]:
    return sort(out, x, axis, is_descending)

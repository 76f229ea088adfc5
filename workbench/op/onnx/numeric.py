"""Elementary functions, running totals, determinants and Fourier transforms."""

from typing import Any, Literal

import numpy as np

from workbench.ir import ANY, FLOAT_DTYPES, UNKNOWN_DTYPE, Array, Attrs, DType, Fusion, TensorType
from workbench.op.define import register
from workbench.op.elementwise import unary
from workbench.op.linear import accumulating
from workbench.op.relations import NUMBER_DTYPES, agree, always, axis_of, listed_dims, require, require_dtype, with_dim


def _within_one(attrs: Attrs, data: Array) -> Any:
    return ~(np.abs(data) > 1)


unary("tan", np.tan)
unary("asin", np.arcsin, domain=_within_one)
unary("acos", np.arccos, domain=_within_one)
unary("atan", np.arctan)
unary("sinh", np.sinh)
unary("cosh", np.cosh)
unary("asinh", np.arcsinh)
unary("acosh", np.arccosh, domain=lambda attrs, data: ~(data < 1))
unary("atanh", np.arctanh, domain=_within_one)
unary("log1p", np.log1p, domain=lambda attrs, data: ~(data < -1))
unary("expm1", np.expm1)
unary("round_even", np.rint)


def _reinterpret_type(attrs: Attrs, data: TensorType) -> TensorType:
    if data.dtype != UNKNOWN_DTYPE:
        agree(np.dtype(data.dtype).itemsize, np.dtype(attrs.dtype).itemsize, "the bytes of the two dtypes")
    return TensorType(data.shape, attrs.dtype)


@register("reinterpret", _reinterpret_type, fusion=Fusion.ELEMENTWISE, flops=lambda *ignored: 0)
def reinterpret(data: Array, *, dtype: DType) -> Array:
    """The same bits as another dtype of the same width."""
    return data.view(np.uint8) != 0 if dtype == "bool" else data.view(dtype)


def _running(kind: str, data: Array, axis: int, exclusive: bool) -> Array:
    combine, identity = (np.add, 0) if kind == "sum" else (np.multiply, 1)
    (data,) = accumulating(None, np.moveaxis(data, axis, 0))
    if exclusive:
        data = np.concatenate([np.full_like(data[:1], identity), data[:-1]])
    return np.moveaxis(combine.accumulate(data, 0, data.dtype), 0, axis)


def _running_type(attrs: Attrs, data: TensorType) -> TensorType:
    dtype = attrs.dtype or data.dtype
    require(dtype != "bool", "the totals cannot be bool; give a dtype")
    if attrs.axis is None:
        return TensorType([data.size], dtype)
    axis_of(attrs.axis, data.rank)
    return TensorType(data.shape, dtype)


def _define_running(kind: str) -> None:
    @register(f"cum{kind}", _running_type)
    def running(data: Array, *, axis: int | None = None, dtype: DType | None = None, exclusive: bool = False) -> Array:
        """Running totals along `axis`, or through all elements. An `exclusive` total leaves its own element out."""
        data = data.astype(dtype or data.dtype, copy=False)
        return _running(kind, data.ravel() if axis is None else data, axis or 0, exclusive)


_define_running("sum")
_define_running("prod")


def _cumulative_type(attrs: Attrs, data: TensorType, axis: TensorType) -> TensorType:
    require_dtype(data, NUMBER_DTYPES)
    agree(axis.size, 1, "the size of the axis and 1")
    return TensorType(data.shape, data.dtype)


@register("dyn.cumulative", _cumulative_type, may_fail=always)
def cumulative(
    data: Array, axis: Array, *, kind: Literal["sum", "prod"] = "sum", exclusive: bool = False, reverse: bool = False
) -> Array:
    """`cumsum` or `cumprod` along an axis that is computed, from either end."""
    along = axis_of(axis.item(), data.ndim)
    if reverse:
        return np.flip(_running(kind, np.flip(data, along), along, exclusive), along)
    return _running(kind, data, along, exclusive)


def _determinant_type(attrs: Attrs, data: TensorType) -> TensorType:
    require_dtype(data, FLOAT_DTYPES)
    require(data.rank >= 2, f"a matrix cannot have rank {data.rank}")
    agree(data.dims[-2], data.dims[-1], "the rows and the columns")
    return TensorType(data.dims[:-2], data.dtype)


@register("det", _determinant_type, flops=lambda attrs, result, data: data.size * data.dims[-1])
def det(data: Array) -> Any:
    """The determinants of the matrices in the last two axes."""
    return np.linalg.det(*accumulating(None, data))


def _fourier_type(attrs: Attrs, data: TensorType, length: TensorType, axis: TensorType) -> TensorType:
    require_dtype(data, FLOAT_DTYPES)
    require(data.rank >= 2, f"a signal cannot have rank {data.rank}")
    parts = data.dims[-1]
    require(not isinstance(parts, int) or parts in (1, 2), f"a number has one part or two, not {parts}")
    [size], [along] = listed_dims(length, "the length"), listed_dims(axis, "the axis")
    tail = 1 if attrs.onesided and attrs.inverse else 2
    if not isinstance(along, int):
        return TensorType([*[ANY] * (data.rank - 1), tail], data.dtype)
    require(axis_of(along, data.rank) < data.rank - 1, "the last axis holds the real and imaginary parts")
    size = size // 2 + 1 if attrs.onesided and not attrs.inverse else size
    return TensorType(with_dim([*data.dims[:-1], tail], along % data.rank, size), data.dtype)


@register("fourier", _fourier_type, may_fail=always)
def fourier(data: Array, length: Array, axis: Array, *, inverse: bool = False, onesided: bool = False) -> Array:
    """The discrete Fourier transform of a signal cut or padded to `length`. The last axis is (real[, imaginary])."""
    signal = data[..., 0].astype(np.float64) + (1j * data[..., 1] if data.shape[-1] == 2 else 0)
    size, along = length.item(), axis.item() % data.ndim
    if inverse and onesided:
        return np.fft.irfft(signal, size, along)[..., None]
    result = (np.fft.ifft if inverse else np.fft.fft)(signal, size, along)
    result = result.take(range(size // 2 + 1), along) if onesided else result
    return np.stack([result.real, result.imag], -1)

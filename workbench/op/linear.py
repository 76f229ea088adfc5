"""Linear algebra: matrix products, determinants and the Fourier transform."""

from typing import Any

import numpy as np

from workbench.ir import (
    ANY,
    FLOAT_DTYPES,
    Array,
    Attrs,
    Dim,
    DType,
    Fusion,
    TensorType,
    TupleType,
    product,
)
from workbench.numerics.dtypes import working_dtype
from workbench.op.define import register
from workbench.op.relations import (
    NUMBER_DTYPES,
    agree,
    always,
    axis_of,
    broadcast_dims,
    broadcast_shapes,
    fields_of,
    listed_dims,
    require,
    require_dtype,
    require_rank,
    same_dtype,
    with_dim,
)


def accumulating(out_dtype: str | None, *arrays: Array) -> list[Array]:
    """The operands in the dtype in which their sums are taken: `out_dtype`, but no float narrower than float32."""
    return [array.astype(working_dtype(out_dtype or arrays[0].dtype), copy=False) for array in arrays]


def _product_dtype(attrs: Attrs, lhs: TensorType, rhs: TensorType) -> str:
    require_dtype(lhs, NUMBER_DTYPES)
    return attrs.out_dtype or same_dtype(lhs, rhs)


def _oriented(tensor: TensorType, is_transposed: bool) -> tuple[Dim, ...]:
    return (*tensor.dims[:-2], tensor.dims[-1], tensor.dims[-2]) if is_transposed else tensor.dims


def _product_flops(attrs: Attrs, result: TensorType, lhs: TensorType, rhs: TensorType) -> Dim:
    return 2 * result.size * _oriented(lhs, getattr(attrs, "transpose_a", False))[-1]


_PRODUCT: dict[str, Any] = {"fusion": Fusion.OUT_ELEMENTWISE_FUSABLE, "flops": _product_flops}


def _rows_by_matrix(attrs: Attrs, lhs: TensorType, rhs: TensorType, transpose_a: bool, transpose_b: bool) -> TensorType:
    require(lhs.rank > transpose_a, f"the data cannot have rank {lhs.rank}")
    require_rank(rhs, 2, "the weight")
    (*rows, depth), (rhs_depth, units) = _oriented(lhs, transpose_a), _oriented(rhs, transpose_b)
    agree(depth, rhs_depth, "the last dimensions" if transpose_b and not transpose_a else "the inner dimensions")
    if attrs.units is not None:
        units = agree(units, attrs.units, "the weight's outputs and the attribute units")
    return TensorType([*rows, units], _product_dtype(attrs, lhs, rhs))


def _multiply(lhs: Array, rhs: Array, out_dtype: str | None, transpose_a: bool, transpose_b: bool) -> Any:
    lhs, rhs = accumulating(out_dtype, lhs, rhs)
    lhs, rhs = lhs.swapaxes(-1, -2) if transpose_a else lhs, rhs.swapaxes(-1, -2) if transpose_b else rhs
    if lhs.dtype.kind in "iu" and lhs.size and rhs.size and _peak(lhs) * _peak(rhs) * lhs.shape[-1] < 2**53:
        # NumPy has no BLAS for integers, and float64 holds every one of these sums exactly.
        return (lhs.astype(np.float64) @ rhs.astype(np.float64)).astype(np.int64).astype(lhs.dtype)
    return lhs @ rhs


def _peak(integers: Array) -> int:
    return max(int(integers.max()), -int(integers.min()))


@register(
    "nn.dense",
    lambda attrs, data, weight: _rows_by_matrix(attrs, data, weight, False, True),
    weight_shape=lambda attrs, data: None if attrs.units is None else [attrs.units, *data.dims[-1:]],
    **_PRODUCT,
)
def dense(data: Array, weight: Array, *, units: int | None = None, out_dtype: DType | None = None) -> Any:
    """`data @ weight.T`."""
    return _multiply(data, weight, out_dtype, False, True)


@register(
    "nn.matmul", lambda attrs, a, b: _rows_by_matrix(attrs, a, b, attrs.transpose_a, attrs.transpose_b), **_PRODUCT
)
def nn_matmul(
    tensor_a: Array,
    tensor_b: Array,
    *,
    units: int | None = None,
    out_dtype: DType | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    return _multiply(tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)


def _batch_matmul_type(attrs: Attrs, lhs: TensorType, rhs: TensorType) -> TensorType:
    require_rank(lhs, 3, "tensor_a")
    require_rank(rhs, 3, "tensor_b")
    batch, rows, depth = _oriented(lhs, attrs.transpose_a)
    rhs_batch, rhs_depth, columns = _oriented(rhs, attrs.transpose_b)
    agree(depth, rhs_depth, "the inner dimensions")
    return TensorType([broadcast_dims(batch, rhs_batch), rows, columns], _product_dtype(attrs, lhs, rhs))


@register("nn.batch_matmul", _batch_matmul_type, **_PRODUCT)
def batch_matmul(
    tensor_a: Array,
    tensor_b: Array,
    *,
    out_dtype: DType | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    return _multiply(tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)


def _matmul_type(attrs: Attrs, lhs: TensorType, rhs: TensorType) -> TensorType:
    require(lhs.rank and rhs.rank, "a scalar is not a matrix")
    agree(lhs.dims[-1], rhs.dims[-min(rhs.rank, 2)], "the inner dimensions")
    columns = rhs.dims[-1:] if rhs.rank > 1 else ()
    shape = [*broadcast_shapes(lhs.dims[:-2], rhs.dims[:-2]), *lhs.dims[-2:-1], *columns]
    return TensorType(shape, _product_dtype(attrs, lhs, rhs))


@register("matmul", _matmul_type, **_PRODUCT)
def matmul(lhs: Array, rhs: Array, *, out_dtype: DType | None = None) -> Any:
    """NumPy's `@`: the leading axes broadcast, and either side may be a vector."""
    return _multiply(lhs, rhs, out_dtype, False, False)


def _einsum_sizes(equation: str, data: TupleType) -> tuple[dict[str, Dim], list[Dim], str]:
    """Each letter's size, the shape that `...` stands for, and the output's subscripts."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms, tensors = left.split(","), fields_of(data)
    require(len(terms) == len(tensors), f"the equation has {len(terms)} operands, not {len(tensors)}")
    sizes: dict[str, Dim] = {}
    elided: list[Dim] = []
    for term, tensor in zip(terms, tensors, strict=True):
        head, dots, tail = term.partition("...")
        spare = tensor.rank - len(head + tail)
        require(spare >= 0 if dots else spare == 0, f"{term!r} does not suit rank {tensor.rank}")
        elided = broadcast_shapes(elided, tensor.dims[len(head) : len(head) + spare])
        for letter, dim in zip(head + tail, tensor.dims[: len(head)] + tensor.dims[len(head) + spare :], strict=True):
            require(letter.isascii() and letter.isalpha(), f"{letter!r} is not a subscript")
            sizes[letter] = broadcast_dims(sizes.get(letter, 1), dim)
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in sizes if left.count(letter) == 1))
    require(set(output) <= {*sizes, "."}, f"the output {output!r} has a subscript that no operand has")
    return sizes, elided, output


def _einsum_type(attrs: Attrs, data: TupleType) -> TensorType:
    sizes, elided, output = _einsum_sizes(attrs.equation, data)
    shape = [dim for letter in output.replace("...", ".") for dim in (elided if letter == "." else [sizes[letter]])]
    return TensorType(shape, same_dtype(*fields_of(data)))


def _einsum_flops(attrs: Attrs, result: TensorType, data: TupleType) -> Dim:
    sizes, elided, _ = _einsum_sizes(attrs.equation, data)
    return len(data.fields) * product([*sizes.values(), *elided])


@register("einsum", _einsum_type, fusion=Fusion.INJECTIVE, flops=_einsum_flops)
def einsum(data: tuple[Array, ...], *, equation: str) -> Any:
    return np.einsum(equation, *accumulating(None, *data), optimize=True)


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

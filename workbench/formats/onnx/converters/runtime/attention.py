"""ONNX Runtime's fused parts of transformers, as its CPU provider computes them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.formats.onnx.converters.build import (
    HALF_DTYPES,
    Unsupported,
    along,
    call,
    cast,
    count_up,
    dtype_of,
    ints,
    item,
    scalar,
    size_of,
    tensor,
)
from workbench.formats.onnx.converters.quantized import dequantize
from workbench.formats.onnx.converters.registry import NodeSite, converts, wants_output
from workbench.formats.onnx.converters.runtime.fused import DOMAIN, with_bias
from workbench.formats.onnx.converters.runtime.quantized import matmul_to_float
from workbench.ir import Expr
from workbench.numerics.dtypes import element_type
from workbench.op.relations import axis_of

_SWAP_HEADS = [0, 2, 1, 3]


def _heads(x: Expr, count: int) -> Expr:
    """From (batch, sequence, hidden) to (batch, head, sequence, size)."""
    hidden = tensor(x).dims[2]
    size = hidden // count if isinstance(hidden, int) else -1
    return call("transpose", call("reshape", x, newshape=[0, 0, count, size]), axes=_SWAP_HEADS)


def _visible(mask: Expr, query: Expr, keys: Expr) -> Expr:
    """Which keys each query may see, from ones and zeros or from the length of each sequence."""
    if tensor(mask).rank == 1:
        if tensor(mask).dims != tensor(query).dims[:1]:  # It has where each sequence starts as well, or may have.
            raise Unsupported
        return call("less", keys, along(cast(mask, "int64"), 0, 4))
    if tensor(mask).rank > 3:
        raise Unsupported
    return call("expand_dims", call("greater", mask, 0), axis=1, num_newaxis=4 - tensor(mask).rank)


def _attend(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    bias: Expr | None,
    past: Sequence[Expr],
    *,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: int = 0,
) -> list[Expr]:
    """The result, and all the keys and values so far. A mask is added, so a hidden key still has a trace of weight."""
    if past:
        key, value = (call("concatenate", list(pair), axis=2) for pair in zip(past, (key, value), strict=True))
    size, dtype = tensor(query).dims[3], dtype_of(query)
    if not isinstance(size, int):
        raise Unsupported
    products = call("matmul", query, call("transpose", key, axes=[0, 1, 3, 2]))
    scores, keys = call("multiply", products, scale or 1 / math.sqrt(size)), count_up(size_of(key, 2))
    if mask:
        hidden = cast(call("logical_not", _visible(mask, query, keys)), dtype)
        scores = call("add", scores, call("multiply", hidden, max(mask_filter_value, element_type(dtype).lowest)))
    scores = with_bias(scores, bias)
    if unidirectional:
        last = call("add", count_up(size_of(query, 2)), size_of(past[0], 2) if past else ints(0))
        scores = call("where", call("less_equal", keys, along(last, 0, 2)), scores, _lowest(scores))
    mixed = call("matmul", call("nn.softmax", scores), value)
    return [call("reshape", call("transpose", mixed, axes=_SWAP_HEADS), newshape=[0, 0, -3]), key, value]


def _lowest(like: Expr) -> Expr:
    return scalar(element_type(dtype_of(like)).lowest, like)


def _self_attention(
    projected: Expr,
    mask: Expr | None,
    past: Expr | None,
    bias: Expr | None,
    *,
    site: NodeSite,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> list[Expr]:
    if do_rotary or past_present_share_buffer:
        raise Unsupported
    cuts = np.cumsum(qkv_hidden_sizes)[:2].tolist() if qkv_hidden_sizes else 3
    parts = call("split", projected, indices_or_sections=cuts, axis=2)
    query, key, value = (_heads(item(parts, index), num_heads) for index in range(3))
    earlier = [call("take", past, ints(index), axis=0, mode="fast") for index in (0, 1)] if past else []
    result, *present = _attend(query, key, value, mask, bias, earlier, **options)
    return [result, call("stack", present, axis=0)] if wants_output(site, 1) else [result]


@converts("Attention", domain=DOMAIN)
def attention(
    x: Expr,
    weight: Expr,
    bias: Expr,
    mask: Expr | None = None,
    past: Expr | None = None,
    score_bias: Expr | None = None,
    *,
    site: NodeSite,
    **options: Any,
) -> list[Expr]:
    return _self_attention(with_bias(call("matmul", x, weight), bias), mask, past, score_bias, site=site, **options)


@converts("QAttention", domain=DOMAIN)
def quantized_attention(
    x: Expr,
    weight: Expr,
    bias: Expr,
    x_scale: Expr,
    w_scale: Expr,
    mask: Expr | None = None,
    x_zero: Expr | None = None,
    w_zero: Expr | None = None,
    past: Expr | None = None,
    *,
    site: NodeSite,
    **options: Any,
) -> list[Expr]:
    projected = matmul_to_float(x, weight, x_scale, w_scale, x_zero, w_zero, bias)
    return _self_attention(projected, mask, past, None, site=site, **options)


@converts("MultiHeadAttention", domain=DOMAIN)
def multi_head_attention(
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    score_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> list[Expr]:
    inputs = [query, key, value]
    if any(tensor(each).rank != 3 for each in inputs) or (past_key is None) != (past_value is None):
        raise Unsupported
    if bias:
        width: Any = tensor(query).dims[2]
        biases = call("split", bias, indices_or_sections=[width, 2 * width])
        inputs = [with_bias(each, item(biases, index)) for index, each in enumerate(inputs)]
    query, key, value = (_heads(each, num_heads) for each in inputs)
    return _attend(query, key, value, mask, score_bias, list(filter(None, (past_key, past_value))), **options)


@converts("EmbedLayerNormalization", domain=DOMAIN)
def embed(
    ids: Expr,
    segments: Expr | None,
    words: Expr,
    places: Expr,
    segment_table: Expr | None,
    gamma: Expr,
    beta: Expr,
    mask: Expr | None = None,
    positions: Expr | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Expr]:
    def rows(table: Expr | None, indices: Expr) -> Expr:
        return call("take", table, indices, axis=0, mode="fast")

    total = call("add", rows(words, ids), rows(places, positions or count_up(size_of(ids, 1))))
    total = with_bias(total, segments and rows(segment_table, segments))
    ones = cast(call("equal", mask, 1), "int32") if mask else call("zeros_like", ids)
    return [call("nn.layer_norm", total, gamma, beta, epsilon=epsilon), call("sum", ones, axis=1), total]


@converts("QEmbedLayerNormalization", domain=DOMAIN)
def quantized_embed(ids: Expr, segments: Expr | None, *inputs: Any, epsilon: float = 1e-12) -> list[Expr]:
    triples = zip(inputs[:5], inputs[6:11], inputs[11:16], strict=True)
    words, places, segment_table, gamma, beta = (each[0] and dequantize(*each) for each in triples)
    return embed(ids, segments, words, places, segment_table, gamma, beta, inputs[5], epsilon=epsilon)[:2]


@converts("SimplifiedLayerNormalization")
def rms_norm(x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Expr:
    working = cast(x, "float32") if dtype_of(x) in HALF_DTYPES else x
    axes = [-1] if axis == -1 else list(range(axis_of(axis, tensor(x).rank), tensor(x).rank))
    squares = call("mean", call("multiply", working, working), axis=axes, keepdims=True)
    normal = call("divide", working, call("sqrt", call("add", squares, epsilon)))
    result = call("multiply", normal, cast(scale, dtype_of(working)))
    if tensor(x).shape is not None and (tensor(result).rank > tensor(x).rank or _widens(x, result)):
        raise Unsupported
    return cast(result, dtype_of(scale))


def _widens(x: Expr, result: Expr) -> bool:
    """ONNX Runtime broadcasts the scale to the data, and never the data to the scale."""
    return any(old == 1 and new != 1 for old, new in zip(tensor(x).dims, tensor(result).dims, strict=True))


@converts("SkipSimplifiedLayerNormalization", domain=DOMAIN)
def skip_rms_norm(
    x: Expr, skip: Expr, gamma: Expr, bias: Expr | None = None, *, site: NodeSite, epsilon: float = 1e-12
) -> list[Expr | None]:
    if wants_output(site, 1) or wants_output(site, 2) or tensor(gamma).rank != 1:
        raise Unsupported
    total = with_bias(call("add", x, skip), bias)
    return [rms_norm(total, gamma, epsilon=epsilon), None, None, total]

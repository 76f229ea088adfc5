"""Decompositions for the operators where PyTorch has none, or a misleading one. Each may return `NotImplemented`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from workbench.formats.torch import private


def _dropout(x: Any, rate: float, is_training: bool) -> Any:
    """In eager it returns its own input, so that a later write to one is a write to both."""
    if not is_training or not rate:
        return x
    return x * (torch.rand_like(x) > rate) * (0.0 if rate == 1 else 1 / (1 - rate))


def _view(x: Any, shape: Any) -> Any:
    """A decomposed graph has views that the strides do not allow, and means a reshape by them."""
    return NotImplemented if isinstance(shape, torch.dtype) else x.reshape(shape)


def _lstm_cell(x: Any, state: Any, w_input: Any, w_hidden: Any, b_input: Any, b_hidden: Any) -> Any:
    """Eager writes to each gate through a view."""
    gates = functional.linear(x, w_input, b_input) + functional.linear(state[0], w_hidden, b_hidden)
    enter, forget, candidate, leave = gates.chunk(4, -1)
    cell = forget.sigmoid() * state[1] + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * cell.tanh(), cell


def _gru_cell(x: Any, hidden: Any, w_input: Any, w_hidden: Any, b_input: Any, b_hidden: Any) -> Any:
    incoming = functional.linear(x, w_input, b_input).chunk(3, -1)
    recurring = functional.linear(hidden, w_hidden, b_hidden).chunk(3, -1)
    reset, update = ((incoming[gate] + recurring[gate]).sigmoid() for gate in (0, 1))
    candidate = (incoming[2] + reset * recurring[2]).tanh()
    return candidate + update * (hidden - candidate)


def _onednn_linear(x: Any, weight: Any, bias: Any, activation: str, *_: Any) -> Any:
    return functional.linear(x, weight, bias) if activation == "none" else NotImplemented


def _onednn_convolution(
    x: Any, weight: Any, bias: Any, padding: Any, strides: Any, dilation: Any, groups: int, activation: str, *_: Any
) -> Any:
    if activation != "none":
        return NotImplemented
    return torch.convolution(x, weight, bias, strides, padding, dilation, False, [0] * len(padding), groups)


_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "dropout": _dropout,
    "view": _view,
    "_unsafe_view": _view,
    "lstm_cell": _lstm_cell,
    "gru_cell": _gru_cell,
    "lift_fresh": lambda x: x.clone(),
    # Inductor's freezing calls these.
    "mkl._mkl_linear.default": lambda x, packed, weight, bias, rows: functional.linear(x, weight, bias),
    "mkldnn._linear_pointwise.default": _onednn_linear,
    "mkldnn._convolution_pointwise.default": _onednn_convolution,
}


def own_decomposition(op: Any) -> Callable[..., Any] | None:
    namespace, name, _ = private.operator_name(op)
    return _DECOMPOSITIONS.get(name if namespace == "aten" else str(op))

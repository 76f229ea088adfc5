"""Recurrent layers, whole. PyTorch's decompositions unroll them, which fixes the length of the sequence."""

from collections.abc import Sequence
from typing import Any

import torch

from workbench.formats.onnx.converters.build import Unsupported, call, item, reshaped, tensor
from workbench.formats.torch.converters.registry import FakeCall, converts
from workbench.formats.torch.converters.shapes import filled, reshape_to, sliced
from workbench.ir import Expr

# Our operator, where each of its gates is among PyTorch's, and its attributes for one direction.
_KINDS: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    "lstm": ("nn.lstm", (0, 3, 1, 2), {}),
    "gru": ("nn.gru", (1, 0, 2), {"variant": True}),
    "rnn_tanh": ("nn.rnn", (0,), {}),
    "rnn_relu": ("nn.rnn", (0,), {"activations": ("Relu", "Relu")}),
}
_ONEDNN_LSTM = 2  # Among oneDNN's kinds of cell.


def _fake_results(x: Any, state: Any, *rest: Any) -> tuple[Any, ...]:
    states, is_bidirectional = state if isinstance(state, list | tuple) else [state], rest[5]
    width = states[0].shape[2] * (1 + is_bidirectional)
    is_batch_first = rest[6]
    steps = x.new_empty([x.shape[is_batch_first], x.shape[not is_batch_first], width])
    return steps.transpose(0, 1) if is_batch_first else steps, *map(torch.empty_like, states)


def _layer(kind: str, x: Expr, weights: Sequence[Sequence[Expr]], states: Sequence[Expr], direction: str) -> Expr:
    """`weights` has for each direction the two matrices, and then the two biases if there are any."""
    name, gates, attrs = _KINDS[kind]

    def in_our_order(weight: Expr) -> Expr:
        size: Any = tensor(weight).dims[0] // len(gates)
        parts = [sliced(weight, 0, gate * size, (gate + 1) * size) for gate in gates]
        return call("concatenate", parts) if len(gates) > 1 else weight

    ordered = [list(map(in_our_order, each)) for each in weights]
    operands = [call("stack", [each[index] for each in ordered]) for index in (0, 1)]
    given = ["hidden", "cell"][: len(states)]
    if len(ordered[0]) > 2:
        operands.append(call("stack", [call("concatenate", each[2:]) for each in ordered]))
        given.insert(0, "bias")
    return call(name, x, *operands, *states, given=given, direction=direction, **attrs)


def _define(kind: str) -> None:
    @converts(f"{kind}.input", widens=True, fake=_fake_results)
    def layers(
        out: FakeCall,
        x: Expr,
        state: Any,
        weights: Sequence[Expr],
        has_biases: bool,
        count: int,
        dropout: float,
        is_training: bool,
        is_bidirectional: bool,
        is_batch_first: bool,
    ) -> list[Expr]:
        ways, each = 1 + is_bidirectional, 4 if has_biases else 2
        if (dropout and is_training and count > 1) or len(weights) != count * ways * each:  # It has projections.
            raise Unsupported
        states, last = state if isinstance(state, list) else [state], []
        x = call("transpose", x, axes=[1, 0, 2]) if is_batch_first else x
        for layer in range(count):
            own = [weights[index * each : (index + 1) * each] for index in range(layer * ways, (layer + 1) * ways)]
            first = [sliced(part, 0, layer * ways, (layer + 1) * ways) if count > 1 else part for part in states]
            made = _layer(kind, x, own, first, "bidirectional" if is_bidirectional else "forward")
            x = reshaped(call("transpose", item(made, 0), axes=[0, 2, 1, 3]), 0, 0, -3)
            last.append([item(made, 1 + index) for index in range(len(states))])
        joined = [call("concatenate", list(parts)) if count > 1 else parts[0] for parts in zip(*last, strict=True)]
        return [call("transpose", x, axes=[1, 0, 2]) if is_batch_first else x, *joined]


for _kind in _KINDS:
    _define(_kind)


@converts("mkldnn_rnn_layer.default", widens=True)
def onednn_lstm_layer(out: FakeCall, x: Expr, *arguments: Any) -> list[Expr]:
    """One direction of one layer, which is how Inductor traces an LSTM on the CPU. The last result is a workspace."""
    *weights, hidden, cell, is_reverse, batch_sizes, mode, _, _, has_biases, _, is_batch_first, is_training = arguments
    if mode != _ONEDNN_LSTM or batch_sizes or is_batch_first or is_training:
        raise Unsupported
    states = [reshape_to(each, [1, *out.shape[1:]]) for each in (hidden, cell)]
    made = _layer("lstm", x, [weights if has_biases else weights[:2]], states, "reverse" if is_reverse else "forward")
    results = [reshape_to(item(made, index), out.shape_of(index)) for index in range(3)]
    return [*results, filled(0, [0], "uint8")]

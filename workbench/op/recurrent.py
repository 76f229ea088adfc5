"""Recurrent layers over whole sequences, with ONNX's weight layouts and attributes. Time is the first axis."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from workbench.ir import FLOAT_DTYPES, INTEGER_DTYPES, Array, Attrs, Dim, Floats, TensorType, TupleType
from workbench.op.define import register
from workbench.op.elementwise import logistic
from workbench.op.linear import accumulating
from workbench.op.ordering import checked_lengths
from workbench.op.relations import agree_shapes, require, require_dtype, require_rank, same_dtype

Direction = Literal["forward", "reverse", "bidirectional"]
Names = tuple[str, ...]
OPTIONAL_INPUTS = ("bias", "lengths", "hidden", "cell", "peepholes")

# Each activation of (x, alpha, beta), with the defaults of the parameters that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Any], Floats]] = {
    "Relu": (lambda x: np.maximum(x, 0), ()),
    "Tanh": (np.tanh, ()),
    "Sigmoid": (logistic, ()),
    "Softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "Softplus": (lambda x: np.logaddexp(x, 0), ()),
    "LeakyRelu": (lambda x, alpha: np.where(x >= 0, x, alpha * x), (0.01,)),
    "ThresholdedRelu": (lambda x, alpha: np.where(x > alpha, x, 0), (1.0,)),
    "Elu": (lambda x, alpha: np.where(x >= 0, x, alpha * np.expm1(x)), (1.0,)),
    "Affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "ScaledTanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "HardSigmoid": (lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
}


def activations_of(names: Names, alphas: Floats, betas: Floats) -> list[tuple[str, Floats]]:
    """Each name with its parameters. The alphas and betas go, in order, to the activations that take them."""
    given = (iter(alphas), iter(betas))
    return [(name, tuple(map(next, given, ACTIVATIONS[name][1]))) for name in names]


class _RnnCell:
    """One direction's weights. `step` gives the next state from the input's projection and the last state."""

    gates = 1
    states: Names = ("hidden",)
    default_activations: Names = ("Tanh",)

    def __init__(
        self, weights: dict[str, Array], activations: Sequence[Any], clip: float | None, variant: bool
    ) -> None:
        self.recurrence, self.bias = weights["recurrence"].T, np.split(weights["bias"], 2)[1]
        self.peepholes = np.split(weights["peepholes"], 3)
        self.activations, self.clip, self.variant = activations, clip, variant

    def activate(self, index: int, gate: Array, is_clipped: bool = True) -> Any:
        name, parameters = self.activations[index]
        return ACTIVATIONS[name][0](
            gate.clip(-self.clip, self.clip) if is_clipped and self.clip is not None else gate, *parameters
        )

    def step(self, incoming: Array, state: list[Array]) -> list[Array]:
        return [self.activate(0, incoming + state[0] @ self.recurrence + self.bias)]


class _GruCell(_RnnCell):
    gates = 3
    default_activations = ("Sigmoid", "Tanh")

    def step(self, incoming: Array, state: list[Array]) -> list[Array]:
        (hidden,), last = state, 2 * len(self.recurrence)
        recurring = hidden @ self.recurrence + self.bias
        update, reset = np.split(self.activate(0, (incoming + recurring)[:, :last]), 2, 1)
        if self.variant:
            kept = reset * recurring[:, last:]
        else:
            kept = (reset * hidden) @ self.recurrence[:, last:] + self.bias[last:]
        return [(1 - update) * self.activate(1, incoming[:, last:] + kept) + update * hidden]


class _LstmCell(_RnnCell):
    gates = 4
    states = ("hidden", "cell")
    default_activations = ("Sigmoid", "Tanh", "Tanh")

    def step(self, incoming: Array, state: list[Array]) -> list[Array]:
        hidden, cell = state
        enter, leave, forget, candidate = np.split(incoming + hidden @ self.recurrence + self.bias, 4, 1)
        enter = self.activate(0, enter + self.peepholes[0] * cell)
        forget = 1 - enter if self.variant else self.activate(0, forget + self.peepholes[2] * cell)
        cell = forget * cell + enter * self.activate(1, candidate)
        return [self.activate(0, leave + self.peepholes[1] * cell) * self.activate(2, cell, is_clipped=False), cell]


def _optional_shapes(cell: type[_RnnCell], directions: int, batch: Any, size: Any) -> dict[str, list[Any]]:
    state = [directions, batch, size]
    return {
        "bias": [directions, 2 * cell.gates * size],
        "lengths": [batch],
        "peepholes": [directions, 3 * size],
        **dict.fromkeys(cell.states, state),
    }


def _define(name: str, cell_class: type[_RnnCell]) -> None:
    def relation(attrs: Attrs, data: TensorType, weight: TensorType, recurrence: TensorType, *rest: Any) -> TupleType:
        require_dtype(data, FLOAT_DTYPES)
        require_rank(data, 3, "the data")
        require_rank(recurrence, 3, "the recurrence")
        (steps, batch, width), size = data.dims, recurrence.dims[2]
        directions = 2 if attrs.direction == "bidirectional" else 1
        agree_shapes(weight.dims, [directions, cell_class.gates * size, width], "the weight and the layer")
        agree_shapes(recurrence.dims, [directions, cell_class.gates * size, size], "the recurrence and the layer")
        wanted = directions * len(cell_class.default_activations)
        require(not attrs.activations or len(attrs.activations) >= wanted, f"there must be {wanted} activations")
        require(set(attrs.activations) <= ACTIVATIONS.keys(), f"the activations are {', '.join(ACTIVATIONS)}")
        shapes = _optional_shapes(cell_class, directions, batch, size)
        require(len(rest) == len(attrs.given) and set(attrs.given) <= shapes.keys(), "given must name each extra input")
        for role, tensor in zip(attrs.given, rest, strict=True):
            require_dtype(tensor, INTEGER_DTYPES if role == "lengths" else FLOAT_DTYPES, role)
            if tensor.shape is not None:
                agree_shapes(tensor.dims, shapes[role], f"the {role} and the layer")
        dtype = same_dtype(data, weight, recurrence)
        states = [TensorType(shapes[state], dtype) for state in cell_class.states]
        return TupleType([TensorType([steps, directions, batch, size], dtype), *states])

    def flops(attrs: Attrs, result: Any, data: TensorType, weight: Any, recurrence: Any, *rest: Any) -> Dim:
        count: Dim = 2 * data.dims[0] * data.dims[1] * (weight.size + recurrence.size)
        return count

    @register(name, relation, flops=flops, may_fail=lambda attrs, *inputs: "lengths" in attrs.given)
    def layer(
        data: Array,
        weight: Array,
        recurrence: Array,
        *extra: Array,
        given: Names = (),
        direction: Direction = "forward",
        activations: Names = (),
        activation_alpha: Floats = (),
        activation_beta: Floats = (),
        clip: float | None = None,
        variant: bool = False,
    ) -> tuple[Array, ...]:
        """Every step's output, and the last state. `given` names the extra inputs: bias, lengths, hidden, cell and
        peepholes. `variant` is a GRU's `linear_before_reset`, and an LSTM's `input_forget`.
        """
        data, weight, recurrence = accumulating(None, data, weight, recurrence)
        (steps, batch, _), (directions, _, size) = data.shape, recurrence.shape
        shapes = _optional_shapes(cell_class, directions, batch, size)
        inputs = {role: np.zeros(shape, data.dtype) for role, shape in shapes.items()}
        inputs |= {"lengths": np.full(batch, steps), "recurrence": recurrence, **dict(zip(given, extra, strict=True))}
        lengths, count = checked_lengths(inputs.pop("lengths"), steps)[:, None], len(cell_class.default_activations)
        functions = activations_of(activations or cell_class.default_activations * 2, activation_alpha, activation_beta)
        outputs, last_states = np.zeros((steps, directions, batch, size), data.dtype), []
        for way in range(directions):
            own = {role: value[way].astype(data.dtype, copy=False) for role, value in inputs.items()}
            cell = cell_class(own, functions[way * count :], clip, variant)
            incoming = data @ weight[way].T + np.split(own["bias"], 2)[0]
            state = [own[role] for role in cell.states]
            for time in reversed(range(steps)) if way or direction == "reverse" else range(steps):
                following = cell.step(incoming[time], state)
                state = [np.where(time < lengths, new, old) for new, old in zip(following, state, strict=True)]
                outputs[time, way] = np.where(time < lengths, state[0], 0)
            last_states.append([np.where(lengths > 0, each, 0) for each in state])
        return outputs, *(np.stack(each) for each in zip(*last_states, strict=True))


CELLS = {"nn.rnn": _RnnCell, "nn.gru": _GruCell, "nn.lstm": _LstmCell}
for _name, _cell_class in CELLS.items():
    _define(_name, _cell_class)

"""An unrolled LSTM. As in Relay, each step calls a cell function of its own, with its own weights."""

from workbench import op
from workbench.errors import WorkbenchError
from workbench.ir import Expr, Function, TensorType, Tuple, TupleType, Var, var
from workbench.ir.scope_builder import ScopeBuilder
from workbench.testing.layers import network
from workbench.testing.workload import workload_of

__all__ = ["get_net", "get_workload"]


def get_net(iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32") -> Function:
    """A function of each step's input (`data`, `data1`, ...) and weights, which gives the last hidden state."""
    if iterations < 1:
        raise WorkbenchError(f"an LSTM needs at least one iteration, not {iterations}")
    hidden, builder = TensorType((batch_size, num_hidden), dtype), ScopeBuilder()
    zeros = builder.let("zeros", op.zeros(hidden.shape, dtype))
    states = builder.let("init_states", Tuple([zeros, zeros]))
    for step in range(iterations):
        data = Var(f"data{step or ''}", hidden)
        result = builder.let(f"call_{step}", _cell(hidden)(data, states, *_weights(hidden, f"_{step}")))
        output = builder.let(f"out_{step}", result[0])
        states = builder.let(f"states_{step}", result[1])
    builder.ret(output)
    return network(builder.get())


def _weights(hidden: TensorType, suffix: str = "") -> list[Var]:
    size = hidden.dims[1]
    return [
        var(f"{source}{suffix}_{part}", shape=shape, dtype=hidden.dtype)
        for source in ("i2h", "h2h")
        for part, shape in (("weight", (4 * size, size)), ("bias", (4 * size,)))
    ]


def _cell(hidden: TensorType) -> Function:
    """From an input and the state (h, c) to the next h and the next state."""
    inputs, states, weights = Var("inputs", hidden), Var("states", TupleType([hidden, hidden])), _weights(hidden)
    builder = ScopeBuilder()

    def projected(name: str, data: Expr, matrix: Var, bias: Var) -> Expr:
        return builder.let(name, op.nn.bias_add(op.nn.dense(data, matrix, units=4 * hidden.dims[1]), bias, axis=-1))

    gates = builder.let("gates", projected("i2h", inputs, *weights[:2]) + projected("h2h", states[0], *weights[2:]))
    parts = builder.let("slice_gates", op.split(gates, 4, axis=1).astuple())
    in_gate = builder.let("in_gate", op.sigmoid(parts[0]))
    forget_gate = builder.let("forget_gate", op.sigmoid(parts[1]))
    in_transform = builder.let("in_transform", op.tanh(parts[2]))
    out_gate = builder.let("out_gate", op.sigmoid(parts[3]))
    next_c = builder.let("next_c", forget_gate * states[1] + in_gate * in_transform)
    next_h = builder.let("next_h", out_gate * op.tanh(next_c))
    builder.ret(builder.let("ret", Tuple([next_h, Tuple([next_h, next_c])])))
    return Function([inputs, states, *weights], builder.get())


get_workload = workload_of(get_net)

import numpy as np
import pytest

import workbench as wb
from tests.vm.kernels.guarded import ROUNDS, check, op, sizes, tensor
from workbench.op.recurrent import ACTIVATIONS, CELLS


def layer_inputs(rng, name, directions, dtype, batch):
    steps, width, size = *sizes(rng, 2, 7), int(rng.choice([1, 5, 16, 43]))
    columns = CELLS[name].gates * size
    shapes = {"data": (steps, batch, width), "weight": (directions, columns, width)}
    shapes |= {"recurrence": (directions, columns, size), "bias": (directions, 2 * columns)}
    shapes |= dict.fromkeys(CELLS[name].states, (directions, batch, size))
    shapes |= {"peepholes": (directions, 3 * size)} if name == "nn.lstm" else {}
    inputs = {role: tensor(rng, shape, dtype) / 4 for role, shape in shapes.items()}
    inputs["lengths"] = rng.integers(0, steps + 1, batch).astype(np.int32)
    return {role: array for at, (role, array) in enumerate(inputs.items()) if at < 3 or rng.random() < 0.7}


@pytest.mark.parametrize("variant", [False, True])
@pytest.mark.parametrize("name", CELLS)
def test_layers(build, rng, monkeypatch, name, variant):
    monkeypatch.setattr("workbench.vm.kernels.schedule._CYCLES_BETWEEN_INTERRUPTS", 2000)
    for direction, batch in [(rng.choice(["forward", "reverse"]), 1), ("bidirectional", 11)] * ROUNDS:
        dtype = rng.choice(["float32", "float32", "float16", "float64"])
        inputs = layer_inputs(rng, name, 1 + (direction == "bidirectional"), dtype, batch)
        attrs = {"given": list(inputs)[3:], "direction": str(direction), "variant": variant}
        attrs["clip"] = 0.5 if rng.random() < 0.3 else None
        check(rng, lambda *x, attrs=attrs: op(name)(*x, **attrs), *inputs.values())


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(rng, activation):
    inputs = tensor(rng, (3, 1, 4)), tensor(rng, (1, 9, 4)), tensor(rng, (1, 9, 9)) / 3
    attrs = {"activations": [activation], "activation_alpha": [0.3], "activation_beta": [0.7]}
    check(rng, lambda *x: op("nn.rnn")(*x, **attrs), *inputs)


@pytest.mark.parametrize("steps", [5, "steps"])
def test_layers_of_one_shape_keep_their_own_weights(rng, steps):
    result = x = wb.var("x", shape=(steps, 1, 32))
    for _ in range(2):
        weights = [wb.const(tensor(rng, (1, 128, 32)) / 4) for _ in range(2)]
        result = op("squeeze")(wb.TupleGetItem(op("nn.lstm")(op("nn.relu")(result), *weights), 0), axis=[1])
    # Inside a tuple, the input keeps its size dynamic.
    packed = wb.Var("packed", wb.TupleType([x.type_annotation]))
    module, data = wb.Function([packed], wb.Let(x, wb.TupleGetItem(packed, 0), result)), tensor(rng, (5, 1, 32))
    executable = wb.vm.compile(module)
    actual = wb.vm.VirtualMachine(executable).invoke("main", (data,))
    np.testing.assert_allclose(actual, wb.run(module, [(data,)], executor="interpreter"), atol=1e-5)
    assert executable.fallbacks == []

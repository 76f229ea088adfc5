import numpy as np
import pytest

import workbench as wb


@pytest.fixture
def machine():
    x, weight = wb.var("x", shape=(8, 64)), wb.var("weight", shape=(48, 64))
    return wb.vm.VirtualMachine(wb.vm.compile(wb.Function([x, weight], wb.nn.relu(wb.nn.dense(x, weight)))))


@pytest.fixture
def inputs():
    return [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(8, 64), (48, 64)]]


def launches(machine, inputs):
    (site,) = machine.executable.program_to_repeat("main", inputs).sites
    return [launch.kernel.name for launch in site.plan.launches]


def test_a_weight_that_comes_again_is_packed_once_and_gives_the_same_bits(machine, inputs):
    first = machine.invoke("main", *inputs)
    assert launches(machine, inputs) == ["Product"]
    np.testing.assert_array_equal(machine.invoke("main", *inputs), first)


@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_weight_that_is_changed_in_place_is_never_stale(machine, inputs, is_read_only):
    x, weight = inputs
    given = weight.view()
    given.flags.writeable = not is_read_only
    for step in range(30):
        weight[-1, -1] += step % 12 == 3
        np.testing.assert_allclose(machine.invoke("main", x, given), np.maximum(x @ weight.T, 0), atol=1e-4)
        assert machine.invoke("main", np.eye(64, dtype=np.float32)[-8:], given)[-1, -1] == max(weight[-1, -1], 0)


def test_new_arrays_are_never_copied(machine, inputs):
    for _ in range(3):
        assert len(launches(machine, [inputs[0], inputs[1].copy()])) > 1

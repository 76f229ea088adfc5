"""Fused functions as they run: with sizes that are found late, when they fail, and with large results."""

import gc

import numpy as np
import pytest

import workbench as wb

SELECTED = """
def @main(%x: Tensor[(40), float32]) {
  %0 = cast(argwhere(%x > 0f), dtype="float32");
  tanh(power(%0 * 0.1f, 2f) - 1f)
}
"""


def test_a_fused_function_runs_as_one_kernel_on_sizes_that_depend_on_the_data():
    module = wb.parse(SELECTED)
    machine = wb.vm.VirtualMachine(wb.vm.compile(module))
    for count in (7, 0, 40, 7):
        x = np.float32(np.arange(40) < count)
        profile = machine.profile("main", x)
        np.testing.assert_allclose(profile.result, wb.run(module, [x], executor="interpreter"), rtol=1e-5)
    assert any("multiply" in row.name and "tanh" in row.name for row in profile.rows)
    assert machine.executable.fallbacks == []


@pytest.mark.parametrize(("y", "z", "blamed"), [([1, 0], [1, 1], "divide"), ([1, 1], [0, 1], "floor_mod")])
def test_a_division_by_zero_is_blamed_on_its_own_operator(y, z, blamed):
    vector = "Tensor[(2), int32]"
    module = wb.parse(f"def @main(%x: {vector}, %y: {vector}, %z: {vector}) {{ abs(floor_mod(%x / %y + %x, %z)) }}")
    executable = wb.vm.compile(module)
    assert len(executable.program.sites) == 1
    with pytest.raises(wb.ExecutionError, match="division by zero") as caught:
        wb.vm.VirtualMachine(executable).invoke("main", np.int32([5, 6]), np.int32(y), np.int32(z))
    assert caught.value.node.op_name == blamed


def test_large_results_are_the_callers_own():
    module = wb.parse(
        "def @main(%x: Tensor[(200, 200), float32]) { %0 = -%x; (%0, reshape(%0, newshape=[-1]), abs(%x)) }"
    )
    machine, x = wb.vm.VirtualMachine(wb.vm.compile(module)), np.ones((200, 200), np.float32)
    negative, flat, size = machine.invoke("main", x)
    machine.invoke("main", 5 * x)
    del machine
    gc.collect()
    negative += 3
    assert (negative == 2).all() and (flat == -1).all() and (size == 1).all()


def test_a_running_total_along_a_given_axis_has_a_kernel():
    module = wb.parse("def @main(%x: Tensor[(2, 3), int32], %axis: int64) { dyn.cumulative(%x, %axis) }")
    machine, x = wb.vm.VirtualMachine(wb.vm.compile(module)), np.arange(6, dtype=np.int32).reshape(2, 3)
    for axis in (0, -1, 0):
        np.testing.assert_array_equal(machine.invoke("main", x, axis), x.cumsum(axis))
    assert machine.executable.fallbacks == []

"""The machine on seeded programs over the whole language."""

import pytest

import workbench as wb
from tests.vm.programs import assert_same, machine


@pytest.mark.parametrize("seed", range(24))
def test_bytecode_agrees_with_the_interpreter(seed):
    module = wb.testing.random_program(seed, size=8)
    args = wb.testing.random_inputs(module, seed)
    expected = wb.run(module, args, executor="interpreter")
    assert_same(machine(module, None if seed % 2 else []).invoke("main", *args), expected, rtol=1e-3)

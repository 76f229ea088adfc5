from random import Random

import pytest

import workbench as wb
from tests.transform.support import EVERY_PASS, checked


@pytest.mark.parametrize("seed", range(12))
def test_every_pass_keeps_types_and_results(seed):
    """Alone, and after the others in a shuffled order, so that each also meets what the others leave."""
    module = latest = wb.testing.random_program(seed)
    inputs = wb.testing.random_inputs(module, seed)
    for step in Random(seed).sample(list(EVERY_PASS.values()), len(EVERY_PASS)):
        checked(step, module, inputs)
        latest = checked(step, latest, inputs)

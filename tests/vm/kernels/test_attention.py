import numpy as np
import pytest

import workbench as wb
from tests.vm.kernels.guarded import ROUNDS, assert_close, module_of, op, plan_of, run_function, sizes, tensor
from workbench.vm.passes import FuseKernels


def attention(query, key, value, mask, dtype):
    """As PyTorch exports it, from (batch, position, head, depth)."""
    query, value = (op("transpose")(each, axes=[0, 2, 1, 3]) for each in (query, value))
    scale, hidden, zero = (wb.const(np.array(number, dtype)) for number in (0.3, -np.inf, 0))
    scores = op("matmul")(query, op("transpose")(key, axes=[0, 2, 3, 1])) * scale
    weights = op("nn.softmax")(op("where")(mask, scores, hidden), axis=-1)
    return op("transpose")(op("matmul")(op("where")(op("isnan")(weights), zero, weights), value), axes=[0, 2, 1, 3])


def fused(inputs):
    module = module_of(lambda query, key, value, mask: attention(query, key, value, mask, inputs[0].dtype), inputs)
    return module, FuseKernels()(module)["main"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_attention_is_one_kernel(build, rng, dtype):
    for queries, shared in [(1, False), (3, True), (int(rng.integers(4, 30)), False)] * ROUNDS:
        keys, depth, columns = *sizes(rng, 2, 70, 2), int(rng.choice([7, 32, 48, 50]))
        shapes = (2, queries, 3, depth), (2, keys, 1 if shared else 3, depth), (2, keys, 1 if shared else 3, columns)
        mask = tensor(rng, (2, 1, queries, keys), "bool")
        mask[0, 0, 0] = False
        inputs = [*(tensor(rng, shape, dtype, specials=1) for shape in shapes), mask]
        module, function = fused(inputs)
        assert plan_of(function.body).launches[-1].kernel.name == "Attention"
        actual = run_function(function, inputs, threads=int(rng.choice([1, 2, 16])))
        assert_close(actual, wb.run(module, inputs, executor="interpreter"))


def test_the_scores_are_never_stored():
    inputs = [np.zeros((1, 4096, 2, 32), np.float32)] * 3 + [np.zeros((1, 1, 1, 4096), bool)]
    assert plan_of(fused(inputs)[1].body).scratch_bytes < 3 * inputs[0].nbytes


@pytest.mark.parametrize("axis", [-1, 0])
def test_weights_that_are_used_again_are_still_computed(rng, axis):
    def both(query, key, value):
        weights = op("nn.softmax")(op("matmul")(query, key), axis=axis)
        return wb.Tuple([op("matmul")(weights, value), weights])

    inputs = [tensor(rng, shape) for shape in [(9, 5), (5, 12), (12, 16)]]
    module = module_of(both, inputs)
    assert_close(run_function(FuseKernels()(module)["main"], inputs), wb.run(module, inputs, executor="interpreter"))

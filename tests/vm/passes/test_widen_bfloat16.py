import ml_dtypes
import numpy as np

import workbench as wb
from tests.vm.kernels.guarded import check, op, tensor


def narrow(rng, *shape):
    return tensor(rng, shape).astype(ml_dtypes.bfloat16)


def test_rounding_is_to_nearest_even():
    rng = np.random.default_rng(0)
    ties = (rng.integers(0, 2**16, 2000, np.uint32) << 16) + rng.choice([0x7FFF, 0x8000, 0x8001], 2000).astype(
        np.uint32
    )
    bits = np.concatenate([ties, np.uint32([0x7F7FFFFF, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0x7F800000, 1])])
    with np.errstate(invalid="ignore"):
        check(rng, op("packed.round_bfloat16"), bits.view(np.float32), tolerance=0)


def test_every_operator_still_rounds():
    rng = np.random.default_rng(0)
    x = wb.var("x", shape=(6, 8), dtype="bfloat16")
    first, second = (wb.TupleGetItem(op("split")(x * x + x, indices_or_sections=2, axis=1), at) for at in range(2))
    joined = op("concatenate")(
        [first / second, op("cast")(op("cast")(second, dtype="float32") * 0.3, dtype="bfloat16")]
    )
    module, inputs = wb.Function([x], joined - wb.const(narrow(rng, 4))), [narrow(rng, 6, 8)]
    executable = wb.vm.compile(module)
    actual = wb.vm.VirtualMachine(executable).invoke("main", *inputs)
    assert actual.tobytes() == wb.run(module, inputs, executor="interpreter").tobytes()
    assert executable.fallbacks == ["cast"]


def test_a_language_model_has_no_fallback_and_keeps_its_weights_narrow():
    rng, tokens = np.random.default_rng(0), wb.var("tokens", shape=(5,), dtype="int64")
    x = op("take")(wb.const(narrow(rng, 30, 64)), tokens, axis=0)
    mixed = op("matmul")(op("nn.softmax")(op("matmul")(x, op("transpose")(x))), x)
    module = wb.Function([tokens], op("cast")(op("nn.dense")(mixed, wb.const(narrow(rng, 96, 64))), dtype="float32"))
    executable, inputs = wb.vm.compile(module), [rng.integers(0, 30, 5)]
    actual = wb.vm.VirtualMachine(executable).invoke("main", *inputs)
    np.testing.assert_allclose(actual, wb.run(module, inputs, executor="interpreter"), rtol=2**-7)
    assert executable.fallbacks == []
    assert [each.dtype for each in executable.program.constants if each.ndim == 3] == [np.uint16]

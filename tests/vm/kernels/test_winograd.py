"""Each output must be within rounding of its own window's terms, whatever lies around that window."""

import numpy as np
import pytest

import workbench as wb
from tests.vm.kernels.guarded import ROUNDS, module_of, op, run_function, sizes, tensor
from tests.vm.kernels.test_products import check_lowered
from workbench.vm.passes import lowering_pipeline

IMAGE = (2, 20, 14, 11)


@pytest.fixture(params=[4, 6])
def span(request, monkeypatch):
    monkeypatch.setattr("workbench.vm.passes.winograd._best_span", lambda *_: request.param)


def convolution(weight, data):
    return module_of(lambda x: op("nn.conv2d")(x, wb.const(weight), padding=1), [data])


def lowered(module):
    return wb.transform.Sequential(lowering_pipeline())(module)


def in_float64(weight, data):
    return wb.run(convolution(np.float64(weight), np.float64(data)), [np.float64(data)], executor="interpreter")


def with_pixel(data, value, channels=3):
    data[1, channels, 5, 6] = value
    return data


DATA = {
    "large element": lambda x, rng: with_pixel(x, 1e4),
    "large pixel": lambda x, rng: with_pixel(x, 1e3, slice(None)),
    "largest float": lambda x, rng: with_pixel(x, -3.4e38),
    "infinity": lambda x, rng: with_pixel(x, np.inf),
    "nan": lambda x, rng: with_pixel(x, np.nan),
    "impulse": lambda x, rng: with_pixel(0 * x, 1),
    "mask": lambda x, rng: rng.random(IMAGE) < 0.003,
    "zeros beside data": lambda x, rng: x * (np.arange(11) > 4),
    "faint beside bright": lambda x, rng: x * np.where(np.arange(14) > 6, 1e-5, 1)[:, None],
    "all scales": lambda x, rng: x * 10 ** rng.uniform(-9, 9, IMAGE[2:]),
    "huge": lambda x, rng: x * 1e37,
    "tiny": lambda x, rng: x * 1e-33,
}


def test_random_shapes(build, rng, span):
    for _ in range(2 * ROUNDS):
        inputs, outputs = sizes(rng, 2, 140, 12)
        data = tensor(rng, [*sizes(rng, 1, 2), inputs, *sizes(rng, 2, 33, 3)], specials=2)
        weight = tensor(rng, (outputs, inputs, 3, 3))

        def layer(x, weight=weight):
            y = op("nn.conv2d")(x, wb.const(weight), padding=sizes(rng, 4, 3, 0))
            return wb.nn.relu(op("nn.bias_add")(y, wb.const(tensor(rng, len(weight)))))

        check_lowered(rng, layer, [data], "packed.winograd_conv2d", tolerance=5e-5)


@pytest.mark.parametrize("kind", DATA)
def test_error_is_that_of_the_own_window(rng, span, kind):
    weight, data = tensor(rng, (19, 20, 3, 3)) / 16, np.float32(DATA[kind](tensor(rng, IMAGE), rng))
    module = lowered(convolution(weight, data))
    assert wb.analysis.op_counts(module)["packed.winograd_conv2d"]
    actual, expected = run_function(module["main"], [data], threads=3), in_float64(weight, data)
    finite, terms = np.isfinite(expected), in_float64(np.abs(weight), np.abs(data))
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    bound = weight[0].size * 2.0**-24  # That of a direct sum with this many terms.
    assert (np.abs(actual[finite] - expected[finite]) <= bound * terms[finite]).all()
    if kind == "impulse":
        np.testing.assert_array_equal(actual, expected)


def test_ordinary_data_keeps_winograds_result(rng, span):
    weight, data = tensor(rng, (19, 20, 3, 3)), np.abs(tensor(rng, IMAGE))
    module = convolution(weight, data)
    direct = run_function(wb.transform.Sequential(lowering_pipeline(winograd=False))(module)["main"], [data])
    is_repaired = (run_function(lowered(module)["main"], [data]) == direct).all(axis=1)
    assert not is_repaired.any()


WEIGHTS = {
    "ones": np.ones_like,
    "integers": lambda w: np.ceil(np.abs(w) * 1000),
    "float16 values": np.float16,
    "integers in a few channels": lambda w: np.where(np.arange(20)[:, None, None] < 3, np.ceil(np.abs(w)), w),
    "pruned": lambda w: w * (np.abs(w) > 0.2),
    "a faint tap": lambda w: w * np.where(np.arange(9).reshape(3, 3), 1, 1e-6),
    "nearly the identity": lambda w: w * 1e-4 + np.eye(19, 20)[..., None, None] * (np.arange(9) == 4).reshape(3, 3),
    "huge": lambda w: w * 1e37,
    "tiny": lambda w: w * 1e-37,
    "a nan": lambda w: np.where(w == w.max(), np.nan, w),
}


@pytest.mark.parametrize("kind", WEIGHTS)
def test_unsuitable_weights_are_convolved_directly(rng, span, kind):
    weight = np.float32(WEIGHTS[kind](tensor(rng, (19, 20, 3, 3))))
    assert wb.analysis.op_counts(lowered(convolution(weight, tensor(rng, IMAGE))))["packed.conv2d"] == 1

import numpy as np
import pytest

import workbench as wb
from tests.vm.kernels.guarded import ROUNDS, as_one_call, check, op, run_call, sizes, tensor


def random_reduction(rng, low=1):
    shape = [int(rng.choice([low, 2, 3, 5, 19, 37])) for _ in range(rng.integers(1, 4))]
    axis = [axis - len(shape) * int(rng.integers(2)) for axis in range(len(shape)) if rng.random() < 0.5]
    return shape, {"axis": axis or None, "keepdims": rng.random() < 0.5, "exclude": rng.random() < 0.2}


@pytest.mark.parametrize("name", ["sum", "max"])
def test_reductions_of_a_formula(build, rng, name):
    for _ in range(5 * ROUNDS):
        shape, attrs = random_reduction(rng, low=int(rng.random() < 0.8))
        inputs = tensor(rng, shape, specials=int(rng.integers(2))), tensor(rng, shape[-1:])
        check(rng, lambda x, y, attrs=attrs: -op(name)(x * y, **attrs), *inputs)


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "min", "argmax", "argmin", "any", "all"])
def test_reductions_of_each_kind_of_dtype(rng, name):
    for dtype in (["bool"] if name in ("any", "all") else ["float32", "float16", "int8", "uint64"]) * ROUNDS:
        shape, attrs = random_reduction(rng)
        if name.startswith("arg"):
            attrs["select_last_index"] = rng.random() < 0.5
        data = tensor(rng, shape, dtype, specials=2)
        if name == "prod" and data.dtype.kind == "f":
            data = np.sign(data)
        check(rng, lambda x, attrs=attrs: op(name)(x, **attrs), data)


def test_columns_beyond_one_strip(build, rng):
    check(rng, lambda x: op("sum")(x, axis=[1]), tensor(rng, (2, 3, 4100), specials=2))


def test_a_long_sum_keeps_its_accuracy(rng):
    check(rng, op("sum"), np.full(3_000_000, 0.1, np.float32), tolerance=1e-6)


def test_variance(rng):
    def variance(x):
        return op("variance")(x, op("mean")(x, axis=[1], keepdims=True), axis=[1], unbiased=True)

    check(rng, variance, tensor(rng, (3, 21, 5)) + 100)


def test_float16_is_rounded_only_at_the_end(rng):
    def run(build, *inputs):
        return run_call(as_one_call(build, inputs)["main"].body, inputs)[0]

    spike = np.float16([300] + [0] * 99)  # Its square is past the largest float16.
    assert run(op("variance"), spike, np.float16([0])) == 900
    data, *vectors = (np.float16(each) for each in ([[40_000]], [1], [0], [-40_000], [16]))
    assert run(lambda *inputs: wb.TupleGetItem(op("nn.batch_norm")(*inputs), 0), data, *vectors) == 20_000
    large, small = np.full((5, 4), 1e6, np.float32), np.full((3, 4), 1e-6, np.float32)
    assert (run(lambda a, b: op("nn.dense")(a, b, out_dtype="float16"), large, small) == 4).all()


@pytest.mark.parametrize("name", ["nn.softmax", "nn.log_softmax", "nn.layer_norm"])
def test_row_normalisations(build, rng, name):
    for dtype in ["float32", "float32", rng.choice(["float16", "float64"])] * ROUNDS:
        shape = [*sizes(rng, 2, 9, 3), int(rng.choice([1, 7, 16, 53, 5000]))]
        axis = int(rng.choice([-1, -1, 0, 1]))
        vectors = [tensor(rng, shape[axis], dtype) for _ in range(op(name).num_inputs - 1)]
        data = tensor(rng, shape, dtype, specials=3) * 5
        check(rng, lambda *inputs, axis=axis: op(name)(*inputs, axis=axis), data, *vectors)


def test_softmax_of_masked_rows(rng):
    check(rng, op("nn.softmax"), np.array([[0, -np.inf, 1], [-np.inf] * 3, [-3e38, 3e38, 0]], np.float32))


def test_channel_normalisations(rng):
    data, vectors = tensor(rng, (2, 6, 5, 7), specials=1), [tensor(rng, 6), tensor(rng, 6)]
    check(rng, op("nn.instance_norm"), data, *vectors)
    check(rng, lambda *inputs: op("nn.group_norm")(*inputs, num_groups=3, center=False), data, *vectors)
    for attrs in ({"size": 5, "alpha": 0.3}, {"size": 4, "axis": 3, "bias": 0.0, "beta": 2.0}):
        check(rng, lambda x, attrs=attrs: op("nn.lrn")(x, **attrs), data)


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pools(build, rng, kind):
    for _ in range(4 * ROUNDS):
        rank = int(rng.choice([1, 2, 2, 3]))
        size, dilation = sizes(rng, rank, 7 if rank < 3 else 3), sizes(rng, rank, 2)
        image = [(extent - 1) * step + int(rng.integers(1, 9)) for extent, step in zip(size, dilation, strict=True)]
        layout, channels = rng.choice(["NC{}", "N{}C"]).format("DHW"[-rank:]), sizes(rng, 1, 40)
        attrs = {"pool_size": size, "dilation": dilation, "strides": sizes(rng, rank, 3), "layout": layout}
        attrs |= {"padding": sizes(rng, rng.choice([1, rank, 2 * rank]), 2, 0), "ceil_mode": rng.random() < 0.5}
        if kind == "avg":
            attrs["count_include_pad"] = rng.random() < 0.5
        dtype = rng.choice(["float32", "float32", "float16", "int8" if kind == "max" else "float64"])
        data = tensor(rng, [2, *(channels + image if layout[1] == "C" else image + channels)], dtype, specials=3)
        check(rng, lambda x, name=f"nn.{kind}_pool{rank}d", attrs=attrs: op(name)(x, **attrs), data)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_global_and_adaptive_pools(rng, layout):
    data = tensor(rng, (2, 19, 7, 21), specials=2)
    for name in ("nn.global_avg_pool2d", "nn.global_max_pool2d"):
        check(rng, lambda x, name=name: op(name)(x, layout=layout), data)
    for size in ((1, 1), (3, 5), (9, 2)):
        check(rng, lambda x, size=size: op("nn.adaptive_avg_pool2d")(x, output_size=size, layout=layout), data)

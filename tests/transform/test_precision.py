"""Neither an operator nor a pass may compute in too narrow a type, or re-associate into overflow or cancellation."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench import transform
from workbench.analysis import op_counts
from workbench.ir import get_op

EXECUTORS = pytest.mark.parametrize("executor", ["interpreter", "vm"])


def module_of(build, *arrays):
    params = [wb.var(f"x{index}", shape=each.shape, dtype=each.dtype) for index, each in enumerate(arrays)]
    return wb.IRModule.from_expr(wb.Function(params, build(*params)))


def batch_norm(data, *vectors):
    return wb.nn.batch_norm(data, *vectors)[0]


def assert_rounded_once(result, exact, dtype):
    assert result.dtype == dtype
    np.testing.assert_allclose(result.astype(np.float64), exact, rtol=4 * float(ml_dtypes.finfo(dtype).eps), atol=1e-6)


@EXECUTORS
@pytest.mark.parametrize("are_constants", [True, False])
@pytest.mark.parametrize(
    ("dtype", "mean", "variance"),
    [
        ("float16", 20, 0.01),
        ("bfloat16", 20, 1),
        ("float16", 300, 0),
        ("float16", 0, 1e-7),
        ("float32", 1e6, 0.01),
        ("float32", 3e38, 0),
    ],
)
def test_batch_norm_with_a_large_mean(dtype, mean, variance, are_constants, executor):
    vectors = [np.array([each], dtype) for each in (1.5, 0.25, mean, variance)]
    x = (mean + np.sqrt(variance) * np.array([[[-1, 0, 0.5, 2]]])).astype(dtype)
    inputs = [x] if are_constants else [x, *vectors]
    module = module_of(lambda data, *given: batch_norm(data, *(given or map(wb.const, vectors))), *inputs)
    exact = (x.astype(float) - vectors[2]) / np.sqrt(vectors[3].astype(float) + 1e-5) * 1.5 + 0.25
    assert_rounded_once(wb.run(module, inputs, executor), exact, dtype)


def test_only_a_well_conditioned_batch_norm_is_folded_into_its_layer():
    def folded(mean):
        x, vectors = np.float32([[mean + 0.125]]), [wb.const(np.float32([each])) for each in (1, 0, mean, 0.01)]
        module = module_of(lambda data: batch_norm(wb.nn.dense(data, wb.const(np.float32([[1]]))), *vectors), x)
        module = transform.Sequential(transform.default_pipeline())(module)
        np.testing.assert_allclose(wb.run(module, [x], "interpreter"), 0.125 / np.sqrt(0.01001), rtol=1e-5)
        return op_counts(module).total()

    assert (folded(2), folded(1e6)) == (2, 4)


@pytest.mark.parametrize(
    ("dtype", "x", "weight", "bias", "scale"),
    [("float16", 1e4, 1e-3, 0, 1e-4), ("float32", 1e30, 1e-30, 0, 1e-20), ("float32", 1e6 + 0.125, 1, -1e6, 3.3)],
)
def test_a_scale_is_not_folded_where_digits_would_be_lost(dtype, x, weight, bias, scale):
    x, weight, bias, scale = (np.array([[each]], dtype) for each in (x, weight, bias, scale))
    module = module_of(lambda data: (wb.nn.dense(data, wb.const(weight)) + wb.const(bias)) * wb.const(scale), x)
    result = wb.run(transform.FoldScaleAxis()(module), [x], "interpreter")
    np.testing.assert_allclose(result, (x * weight + bias) * scale, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "dtype", "x", "first", "second"),
    [
        ("add", "float32", 1e8, -1e8, 0.5),
        ("add", "float32", 1.3, 3 * 2**22, -3 * 2**22),  # A well-known way to round.
        ("add", "float16", 100, -100, 0.01),
        ("multiply", "float32", 1e38, 1e-30, 1e-30),
        ("multiply", "float16", 6e4, 1e-4, 1e-4),
    ],
)
def test_constants_are_not_merged_where_digits_would_be_lost(name, dtype, x, first, second):
    op, (x, first, second) = getattr(wb, name), (np.array(each, dtype) for each in (x, first, second))
    module = module_of(lambda data: op(op(data, wb.const(first)), wb.const(second)), x)
    assert wb.run(transform.SimplifyExpr()(module), [x], "interpreter") == wb.run(module, [x], "interpreter")


def test_expanded_layer_norm_rounds_once():
    x, gamma, beta = np.float16([[-300, 300]]), np.float16([6e4, 1]), np.float16([6e4, 0])
    module = module_of(lambda data: wb.nn.layer_norm(data, wb.const(gamma), wb.const(beta)), x)
    assert wb.run(transform.SimplifyInference()(module), [x], "interpreter").tolist() == [[0, 1]]


CASES = {
    "l2_normalize": (lambda x: wb.nn.l2_normalize(x, eps=1e-6), np.full(1024, 10, np.float16), 1 / 32),
    "variance": (wb.variance, np.float16([300, -300, *[0] * 98]), 1800),
    "prod": (wb.prod, np.float16([[1024, 1], [1024, 1], [2**-12, 1]]), 256),
    "integer_mean": (wb.mean, np.int8([100, 120, 110]), 110),
    "integer_pool": (lambda x: wb.nn.avg_pool2d(x, pool_size=(2, 2)), np.full((1, 1, 2, 2), 200, np.uint8), 200),
    "outer_sum": (lambda x: wb.sum(x, axis=0), np.float32([[2**24] * 2, *[[1, 1]] * 100]), 2**24 + 100),
    "dense": (lambda x: wb.nn.dense(x, x), np.ones((1, 4096), np.float16), 4096),
    "convolution": (lambda x: wb.nn.conv2d(x, x), np.ones((1, 1, 64, 64), np.float16), 4096),
}


@EXECUTORS
@pytest.mark.parametrize("name", CASES)
def test_an_operator_does_not_overflow_or_stall_on_the_way(name, executor):
    build, x, expected = CASES[name]
    result = wb.run(module_of(build, x), [x], executor)
    assert result.dtype == x.dtype and (result == expected).all()


@EXECUTORS
def test_float16_coordinates_do_not_lose_their_digits(executor):
    image, grid = np.float16(np.arange(4001) % 2).reshape(1, 1, 1, -1), np.float16([[[[0.75 + 2**-11, 0]]]])
    module = module_of(lambda *args: get_op("image.sample_grid")(*args, align_corners=True), image, grid)
    assert wb.run(module, [image, grid], executor).item() == 2000 * 2**-11
